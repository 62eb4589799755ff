"""Builds the plan that runs a workload with a strategy.

Every mode makes the same walk over the workload's steps. Modes differ only in how the work is split
into parts (`partition.py`) and where the parts' buffers live (`allocations.py`). The copies follow
from that (`coherence.py`), and `issue_order.py` puts the commands in order.
"""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence

from msgspec import structs

from hetsim.core.errors import InputError, NotApplicableError, located
from hetsim.core.expressions import Number, evaluate_count
from hetsim.core.plan import Allocation, Fill, Host, Plan, Region, Repeat, Timings
from hetsim.core.strategy import Strategy
from hetsim.core.units import Dimension, parse_quantity
from hetsim.core.workload import DeviceKind, HostStep, Kernel, Merge, Phase, Workload, step_key
from hetsim.strategies.allocations import Storage, extent, region
from hetsim.strategies.coherence import Coherence
from hetsim.strategies.issue_order import MAX_COMMANDS, Schedule
from hetsim.strategies.launches import Launcher, Use
from hetsim.strategies.partition import Part, combiner, divide, neutral
from hetsim.strategies.passes import reuse_allocations, without_unused

Counters = Mapping[str, Number]
"""The current values of the counters of the enclosing loops."""


def build_plan(workload: Workload, strategy: Strategy, timings: Timings | None = None) -> Plan:
    """The plan that runs `workload` as `strategy` says, with known `timings` on its commands.

    Raises `NotApplicableError` if dividing it that way would change what it computes, or if a
    kernel's cost on one of the strategy's devices is unknown.
    """
    timings = timings or Timings()
    for device in strategy.devices:
        if device in timings.unpriced:
            raise NotApplicableError(timings.unpriced[device])
    plan = _Planner(workload, strategy, timings, resident=False).plan()
    return reuse_allocations(plan) if strategy.reuse else plan


def solo_plan(workload: Workload, device: DeviceKind, timings: Timings | None = None) -> Plan:
    """The plan that runs each step alone and undivided, on data that is already on `device`."""
    strategy = Strategy("copy" if device == "gpu" else "cpu")
    return _Planner(workload, strategy, timings or Timings(), resident=True).plan()


class _Planner:
    """Walks over a workload's steps once, and writes their commands into a `Schedule`."""

    def __init__(
        self, workload: Workload, strategy: Strategy, timings: Timings, resident: bool
    ) -> None:
        self.workload, self.timings = workload, timings
        checks = [step.features.split for step in timings.features.values()]
        self.division = divide(workload, strategy, [check for check in checks if check])
        self.storage = Storage(workload, self.division, strategy.host_memory, resident)
        in_co_run = len({part.device for part in self.division.parts}) > 1
        self.schedule = Schedule(strategy.order, in_co_run)
        self.coherence = Coherence(self.storage, self.schedule)
        self.launchers = {k: Launcher(workload, k, step) for k, step in workload.kernels().items()}
        self.partial: frozenset[str] = frozenset()  # buffers whose partial results await a merge
        self.last_parts: Sequence[Part] = ()  # the parts that ran the previous step

    def plan(self) -> Plan:
        try:
            self.phase(self.workload.body, "", self.division.parts, {})
            results = () if self.storage.resident else self.coherence.results()
        except NotApplicableError:
            raise
        except InputError as error:
            raise InputError(f"{self.workload.where}: {error}") from None
        self.coherence.wait()
        commands = tuple(self.schedule.commands)
        return without_unused(Plan((commands,), self.storage.allocations, results))

    def phase(self, phase: Phase, key: str, parts: Sequence[Part], counters: Counters) -> None:
        """Plan all the iterations of a phase. One with a counter is unrolled."""
        parts = (self.division.whole,) if phase.whole else parts
        count = evaluate_count(phase.repeat, {**self.division.whole.scope, **counters})
        if phase.counter is None:
            self.repeat(count, lambda: self.iteration(phase, key, parts, counters))
            return
        if count * len(parts) > MAX_COMMANDS:
            raise InputError(
                f"{key}: a phase with a counter is written out, and {count * len(parts):,} "
                f"launches pass the limit of {MAX_COMMANDS:,} commands in a plan"
            )
        for index in range(count):
            self.iteration(phase, key, parts, {**counters, phase.counter: index})

    def repeat(self, count: int, iteration: Callable[[], None]) -> None:
        """Unroll iterations until one leaves the planner's state unchanged, and loop on that one.

        The last iteration is unrolled too, so that each part's download can follow its last kernel.
        """
        commands = self.schedule.commands
        iteration()
        left = count - 1
        while left > 2:
            self.schedule.flush()
            mark, before = len(commands), self.state()
            iteration()
            self.schedule.flush()
            if self.state() == before:
                commands[mark:] = [Repeat(left - 1, tuple(commands[mark:]))]
                left = 2
            left -= 1
        for _ in range(left):
            iteration()

    def state(self) -> object:
        return self.schedule.state(), self.coherence.state(), len(self.last_parts)

    def iteration(self, phase: Phase, key: str, parts: Sequence[Part], counters: Counters) -> None:
        """Plan one iteration: clear the merged buffers, run the steps, and merge."""
        outer = self.partial
        if len(parts) > 1:
            self.partial |= {merge.buffer for merge in phase.merge if merge.into is None}
        for merge in phase.merge:
            self.clear(merge, parts)
        for position, step in enumerate(phase.steps):
            inner = step_key(key, position)
            if isinstance(step, Phase):
                self.phase(step, inner, parts, counters)
                continue
            with located(inner):
                if isinstance(step, Kernel):
                    self.kernel(step, inner, parts, counters)
                else:
                    self.host(step, inner, counters)
        for merge in phase.merge:
            if merge.into:
                self.concatenate(merge.buffer, merge.into, parts)
            elif len(parts) > 1 or callable(merge.how):
                self.merge(merge, f"{key}.merge.{merge.buffer}".lstrip("."), parts)
        self.partial = outer

    def switch_to(self, parts: Sequence[Part]) -> None:
        """Wait for all parts before an undivided step, which may overwrite what they share."""
        if len(parts) < len(self.last_parts):
            self.coherence.wait()
        self.last_parts = parts

    def allocation(self, buffer: str, part: Part) -> Allocation:
        return self.storage.of(buffer, part, private=buffer in self.partial)

    def require_whole(self, buffers: Sequence[str]) -> None:
        for buffer in buffers:
            if buffer in self.partial or buffer in self.division.private:
                raise NotApplicableError(
                    f"an undivided step uses '{buffer}', of which each part has its own"
                )

    def kernel(self, step: Kernel, key: str, parts: Sequence[Part], counters: Counters) -> None:
        """Plan one launch for each part, after the copies that supply its inputs."""
        coherence, names = self.coherence, self.workload.buffers_of(step)
        reads = [n for n in names if coherence.holds_data(n)] if step.reads is None else step.reads
        writes = self.workload.written_by(step)
        private = self.partial | self.division.private
        if len(parts) == 1:
            self.require_whole(names)
        elif racy := [n for n in writes if n not in private and n not in self.division.sliced]:
            raise NotApplicableError(
                f"every part would write '{racy[0]}', which is not sliced; give it a merge, put "
                "the step in a whole phase, or list the step's 'writes'"
            )
        self.switch_to(parts)
        used = [(part, {name: self.allocation(name, part) for name in names}) for part in parts]
        coherence.supply(
            [(part, memory[n]) for part, memory in used for n in reads if n not in private]
        )
        for part, memory in used:
            for allocation in memory.values():
                coherence.release(part, allocation)
        self.schedule.stage += 1
        parts_on = Counter(part.device for part in parts)
        for part, memory in used:
            scope = {**part.scope, **counters}
            timing = self.timings.kernels.get((key, part.device))
            use = Use(memory, reads, writes, self.timings.features.get(key), parts_on[part.device])
            command = self.launchers[key](scope, use, timing)
            shares = coherence.shared(*(memory[name] for name in writes))
            self.schedule.add(part, command, command.allocations, shares)
        for name in writes:
            coherence.wrote(name, [(part, memory[name]) for part, memory in used])

    def host(self, step: HostStep, key: str, counters: Counters) -> None:
        """Plan a host step, after the downloads that it needs."""
        self.require_whole([*step.reads, *step.writes])
        self.coherence.bring_home(step.reads, step.writes)
        homes = {name: self.storage.home(name) for name in (*step.reads, *step.writes)}
        params, function = {**self.workload.params, **counters}, step.function
        given = parse_quantity(step.time, Dimension.TIME) if step.time else None
        command = Host(
            name=step.name,
            step=key,
            seconds=self.timings.host.get(key, given),
            function=function and (lambda arrays: function(arrays, params)),
        )
        self.on_host(command, homes, step.writes)

    def on_host(
        self, command: Host, arrays: Mapping[str, Allocation], writes: Sequence[str]
    ) -> None:
        """Wait for the devices, and then run `command` on these host arrays."""
        self.coherence.wait()
        self.schedule.on_host(
            structs.replace(
                command,
                bytes=sum(a.bytes for a in arrays.values()),
                mapped=sum(a.bytes for a in arrays.values() if a.place == "mapped"),
                arrays={name: allocation.name for name, allocation in arrays.items()},
            )
        )
        for name in writes:
            self.coherence.wrote(name, [(self.division.whole, self.storage.home(name))])

    def clear(self, merge: Merge, parts: Sequence[Part]) -> None:
        """Fill each part's copy of a merged buffer with the merge's neutral value."""
        value = neutral(merge, self.workload.buffers[merge.buffer].type)
        if value is None:
            return
        self.switch_to(parts)
        self.schedule.stage += 1
        copies = [(part, self.allocation(merge.buffer, part)) for part in parts]
        for part, copy in copies:
            fill = Fill(
                name=f"clear {copy.buffer}", bytes=copy.bytes, allocation=copy.name, value=value
            )
            self.schedule.add(part, fill)
        self.coherence.wrote(merge.buffer, copies)

    def merge(self, merge: Merge, key: str, parts: Sequence[Part]) -> None:
        """Download each part's partial result, and reduce them on the host."""
        stack = self.storage.stack(merge.buffer, len(parts))
        self.schedule.stage += 1
        for row, part in enumerate(parts):
            copy = self.allocation(merge.buffer, part)
            source, target = Region(copy.name, 0, copy.bytes), region(stack, (row, row + 1))
            self.coherence.copy(part, "d2h", source, target)
        seconds = self.timings.host.get(key)
        command = Host(
            name=f"merge {stack.buffer}", step=key, seconds=seconds, function=combiner(merge)
        )
        arrays = {"parts": stack, "result": self.storage.home(merge.buffer)}
        self.on_host(command, arrays, [merge.buffer])

    def concatenate(self, buffer: str, into: str, parts: Sequence[Part]) -> None:
        """Gather the parts' slices of `buffer` into the unsliced buffer `into`."""
        whole, coherence = self.division.whole, self.coherence
        self.switch_to(parts)
        sources = [(part, self.allocation(buffer, part)) for part in parts]
        target = self.storage.of(into, whole) if len(parts) == 1 else self.storage.home(into)
        declared = self.storage.home(buffer)
        if (target.shape, target.type) != (declared.shape, declared.type):
            raise InputError(
                f"merge: '{into}' must have the whole shape and the type of '{buffer}'"
            )
        coherence.supply(sources)
        if len(parts) > 1:
            coherence.finish_uploads(into)
        self.schedule.stage += 1
        for part, source in sources:
            coherence.release(part, source)
            coherence.release(part, target)
            owned = self.storage.indices(buffer, part.owned) if len(parts) > 1 else extent(source)
            regions = region(source, owned), region(target, owned, source.axis)
            coherence.copy(part, "d2d" if len(parts) == 1 else "d2h", *regions)
        if len(parts) > 1:
            coherence.wait()
        coherence.wrote(into, [(whole, target)])
