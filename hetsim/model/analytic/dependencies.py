"""The dependency graph of a plan for the closed form: what follows what, and what may overlap.

A *lane* is one kind of work on one device: host-to-device copies, device-to-host copies, or
kernels. The closed form serves each lane in issue order. A *phase* is the commands between two
waits of the host thread. None of this depends on a system's parameters, so it is worked out once
for a whole grid of systems.
"""

from collections import Counter
from collections.abc import Hashable, Iterator

from msgspec import Struct, structs

from hetsim.core.errors import NotApplicableError
from hetsim.core.plan import (
    Command,
    Copy,
    Fill,
    Launch,
    Plan,
    Repeat,
    ThreadCommands,
    Wait,
    counted,
)
from hetsim.model.costs.commands import cost_key


class Step(Struct):
    """One command of the plan, with its place in the graph."""

    command: Command
    cost: int  # the index in `Shape.distinct` of a command that costs the same
    lane: str  # empty if the command needs no engine
    weight: int  # how many executions of the command this step stands for
    phase: int = 0  # the number of the host's waits before it
    concurrent: tuple[str, ...] = ()  # the other lanes with a command that may run beside it


Load = tuple[tuple[tuple[str, tuple[str, ...], int], int], ...]
"""How many commands a phase has for each combination of lane, concurrent lanes and cost."""


class Shape(Struct, frozen=True):
    """A plan as the closed form reads it.

    `steps` has the first two iterations of each loop. The number 0 marks the start of the second
    iteration, and the loop's count less one marks its end.
    """

    steps: list[Step | int]
    distinct: list[Command]  # one command for each different cost; launches are not `first`
    loads: list[Load]  # one for each phase


def shape_of(plan: Plan, copies_in_one_queue: bool = False) -> Shape:
    """The graph of `plan`. With `copies_in_one_queue`, both copy directions share one lane."""
    if len(plan.threads) != 1:
        raise NotApplicableError("closed forms need a plan with one host thread")
    costs: dict[Hashable, int] = {}
    distinct: list[Command] = []

    def walk(commands: ThreadCommands, weight: int) -> Iterator[Step | int]:
        for item in commands:
            if not isinstance(item, Repeat):
                repeated = structs.replace(item, first=False) if isinstance(item, Launch) else item
                cost = costs.setdefault(cost_key(repeated), len(costs))
                if cost == len(distinct):
                    distinct.append(repeated)
                yield Step(item, cost, _lane(item, copies_in_one_queue), weight)
            elif item.count:
                yield from walk(item.body, weight)
                if item.count > 1:
                    waits = any(isinstance(command, Wait) for command, _ in counted(item.body))
                    yield 0
                    yield from walk(item.body, weight if waits else weight * (item.count - 1))
                    yield item.count - 1

    steps = list(walk(plan.threads[0], 1))
    phases: list[list[Step]] = [[]]
    for step in steps:
        if isinstance(step, Step):
            step.phase = len(phases) - 1
            if isinstance(step.command, Wait):
                phases.append([])
            elif step.lane:
                phases[-1].append(step)
    return Shape(steps, distinct, [_load(phase) for phase in phases])


def _lane(command: Command, copies_in_one_queue: bool) -> str:
    if isinstance(command, Copy):
        return f"{command.device} {'copy' if copies_in_one_queue else command.direction}"
    return f"{command.device} kernel" if isinstance(command, Launch | Fill) else ""


def _load(phase: list[Step]) -> Load:
    """Set each step's `concurrent` lanes, and count the steps that have any.

    A lane is concurrent with a step if it has a command that is ordered neither before nor after
    the step. Vector clocks give that order.
    """
    if len({step.command.queue for step in phase}) < 2:
        return ()
    lanes: dict[str, list[dict[str, int]]] = {step.lane: [] for step in phase}
    latest: dict[object, dict[str, int]] = {}
    clocks = []
    for step in phase:
        # For each lane, how many of its commands must have ended by the time this one has.
        command, clock = step.command, dict.fromkeys(lanes, 0)
        for key in (("lane", step.lane), ("queue", command.queue), *command.after):
            for lane, count in latest.get(key, {}).items():
                clock[lane] = max(clock[lane], count)
        clock[step.lane] += 1
        latest["lane", step.lane] = latest["queue", command.queue] = latest[command.label] = clock
        lanes[step.lane].append(clock)
        clocks.append(clock)
    load = Counter[tuple[str, tuple[str, ...], int]]()
    for step, clock in zip(phase, clocks, strict=True):
        step.concurrent = tuple(
            lane
            for lane, lane_clocks in lanes.items()
            if lane != step.lane
            and clock[lane] < len(lane_clocks)
            and lane_clocks[clock[lane]][step.lane] < clock[step.lane]
        )
        if step.concurrent:
            load[step.lane, step.concurrent, step.cost] += step.weight
    return tuple(load.items())
