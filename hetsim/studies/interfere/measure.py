"""Workloads' kernels run for real: each alone, and together on a queue each."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

from msgspec import Struct, structs

from hetsim.core.plan import Allocation, Command, Fill, Launch, Plan, Wait, unrolled
from hetsim.core.profile import Profile
from hetsim.core.progress import Progress, silent
from hetsim.core.timeline import Timeline
from hetsim.core.workload import Workload
from hetsim.measure.harness import Harness, Trial
from hetsim.measure.rounds import Rule, rounds
from hetsim.opencl.executor import Job
from hetsim.opencl.memory import Arena, Block
from hetsim.strategies.planner import solo_plan
from hetsim.studies.interfere.results import Order
from hetsim.studies.interfere.together import Joint, dealt, joint


class Runs(Struct, frozen=True):
    """Each workload's solo times and what the driver `told` of it, and each order's rounds."""

    profiles: Sequence[Profile]
    told: Sequence[Mapping[str, tuple[int, int]]]
    orders: Sequence[tuple[Order, Sequence[Joint]]]


class _Arenas(Arena):
    """The memory of several trials, under names that keep them apart."""

    def __init__(self, harness: Harness) -> None:
        super().__init__(harness.machine, {})
        self._owners: dict[Block, Arena] = {}

    def adopt(self, prefix: str, arena: Arena, allocation: Allocation) -> Allocation:
        renamed = structs.replace(allocation, name=prefix + allocation.name)
        block = self._blocks[renamed] = arena.block(allocation)
        self._owners[block] = arena
        return renamed

    def restore(self, block: Block) -> None:
        self._owners[block].restore(block)


class Bench:
    """Workloads with their data on the GPU, as one whole run of each has left it."""

    def __init__(self, harness: Harness) -> None:
        self.harness, self.trials, self._arenas = harness, list[Trial](), _Arenas(harness)
        self._programs: list[tuple[list[Launch | Fill], list[Allocation]]] = []
        self._jobs: dict[Order, Job] = {}

    def add(self, workload: Workload) -> None:
        trial, prefix = Trial(self.harness, workload), f"{len(self.trials)}/"
        plan = solo_plan(workload, "gpu")
        apart = {
            prefix + k: structs.replace(a, name=prefix + k) for k, a in plan.allocations.items()
        }
        self._arenas.require_room(Plan((), apart))
        trial.add_solo("gpu")
        allocations = [
            self._arenas.adopt(prefix, trial.arena, a) for a in plan.allocations.values()
        ]
        commands: list[Launch | Fill] = []
        for command in unrolled(plan.threads[0]):
            if isinstance(command, Launch) and command.call:
                args = tuple(prefix + a if isinstance(a, str) else a for a in command.call.args)
                commands.append(
                    structs.replace(command, call=structs.replace(command.call, args=args))
                )
            elif isinstance(command, Fill):  # a kernel may count on a counter's being cleared
                commands.append(
                    structs.replace(command, allocation=f"{prefix}{command.allocation}")
                )
        self.trials.append(trial)
        self._programs.append((commands, allocations))

    def trace(self, order: Order) -> Timeline:
        """One run, in which the workload in place n has the queue `gpu.n`."""
        if order not in self._jobs:
            queues = _queues(order)
            commands: tuple[Command, ...] = dealt(
                [structs.replace(c, queue=queue, after=()) for c in self._programs[index][0]]
                for queue, index in zip(queues, order, strict=True)
            )
            allocations = {a.name: a for index in order for a in self._programs[index][1]}
            plan = Plan(((*commands, Wait(name="wait", queues=queues)),), allocations)
            self._jobs[order] = Job(plan, self._arenas)
        return self._jobs[order].trace(self.harness.clock_scales)

    def measure(self, orders: Sequence[Order], rule: Rule, progress: Progress = silent) -> Runs:
        """Each workload alone and each of the `orders`, in shuffled rounds."""
        runtime = self.harness.machine["gpu"]
        steps = [
            {c.step: c.call for c in commands if isinstance(c, Launch) and c.call}
            for commands, _ in self._programs
        ]
        told = [{step: runtime.request(call) for step, call in own.items()} for own in steps]
        joints: dict[Order, list[Joint]] = {(index,): [] for index in range(len(self.trials))}
        joints |= {order: [] for order in orders}

        def once(order: Order) -> float:
            joints[order].append(joint(self.trace(order).spans, _queues(order)))
            return joints[order][-1].seconds

        timers = [timer for trial in self.trials for timer in trial.timers()]
        timers += [partial(once, order) for order in joints]
        times: dict[Callable[[], float], list[float]] = {timer: [] for timer in timers}
        for done, shuffled in enumerate(rounds(times, rule)):
            progress("timing", done / rule.most)
            for timer in shuffled:
                times[timer].append(timer())
        return Runs([trial.profile() for trial in self.trials], told, list(joints.items()))


def _queues(order: Order) -> tuple[str, ...]:
    return tuple(f"gpu.{place}" for place in range(len(order)))
