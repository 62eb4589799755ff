"""The shape of a plan as the closed form wants it: what follows what, and what may overlap.

A lane is one kind of work on one device (uploads, downloads, kernels), served in issue order.
None of this depends on a system's figures, so it is worked out once for a whole grid.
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
    """A command, which costs the same as `Shape.distinct[cost]` but for being a first launch.

    It may run beside commands of the `rivals` lanes. `phase` counts the host's waits before it.
    """

    command: Command
    cost: int
    lane: str
    weight: int
    phase: int = 0
    rivals: tuple[str, ...] = ()


Load = tuple[tuple[tuple[str, tuple[str, ...], int], int], ...]
"""For a lane, its rivals and a cost: how many such commands there are."""


class Shape(Struct, frozen=True):
    """`steps` has two iterations of each loop, with a 0 before the second and, after it, the
    number of iterations left out. `loads` has an entry for each phase."""

    steps: list[Step | int]
    distinct: list[Command]
    loads: list[Load]


def shape_of(plan: Plan, one_copy_lane: bool = False) -> Shape:
    """With `one_copy_lane`, the GPU's copies go in issue order whatever their direction."""
    if len(plan.threads) != 1:
        raise NotApplicableError("closed forms need a plan with one host thread")
    costs: dict[Hashable, int] = {}
    distinct: list[Command] = []

    def walk(program: ThreadCommands, weight: int) -> Iterator[Step | int]:
        for item in program:
            if not isinstance(item, Repeat):
                again = structs.replace(item, first=False) if isinstance(item, Launch) else item
                cost = costs.setdefault(cost_key(again), len(costs))
                distinct.extend([again] * (cost == len(distinct)))
                yield Step(item, cost, _lane(item, one_copy_lane), weight)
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


def _lane(command: Command, one_copy_lane: bool) -> str:
    if isinstance(command, Copy):
        return f"{command.device} {'copy' if one_copy_lane else command.direction}"
    return f"{command.device} kernel" if isinstance(command, Launch | Fill) else ""


def _load(phase: list[Step]) -> Load:
    """Note each step's rivals: lanes with a command that comes neither before nor after it."""
    if len({step.command.queue for step in phase}) < 2:
        return ()
    lanes: dict[str, list[dict[str, int]]] = {step.lane: [] for step in phase}
    latest: dict[object, dict[str, int]] = {}
    clocks = []
    for step in phase:
        # Of each lane, how many commands must have come by the time that this one has.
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
        own = step.lane
        step.rivals = tuple(
            lane
            for lane, theirs in lanes.items()
            if lane != own and clock[lane] < len(theirs) and theirs[clock[lane]][own] < clock[own]
        )
        if step.rivals:
            load[own, step.rivals, step.cost] += step.weight
    return tuple(load.items())
