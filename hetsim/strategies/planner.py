"""Workload and strategy to plan. Every mode is the same walk over the steps, with other parts."""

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
from hetsim.strategies.coherence import Residency
from hetsim.strategies.issue_order import MAX_COMMANDS, Schedule
from hetsim.strategies.launches import Launcher, Use
from hetsim.strategies.merges import combiner, neutral
from hetsim.strategies.partition import Part, divide
from hetsim.strategies.passes import reuse_allocations, without_unused

Counters = Mapping[str, Number]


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
    def __init__(
        self, workload: Workload, strategy: Strategy, timings: Timings, resident: bool
    ) -> None:
        self.workload, self.timings = workload, timings
        checks = [counted.features.split for counted in timings.features.values()]
        self.division = divide(workload, strategy, [check for check in checks if check])
        self.storage = Storage(workload, self.division, strategy.host_memory, resident)
        together = len({part.device for part in self.division.parts}) > 1
        self.schedule = Schedule(strategy.order, together)
        self.residency = Residency(self.storage, self.schedule)
        self.launchers = {k: Launcher(workload, k, step) for k, step in workload.kernels().items()}
        self.partial: frozenset[str] = frozenset()
        self.last_parts: Sequence[Part] = ()

    def plan(self) -> Plan:
        try:
            self.phase(self.workload.body, "", self.division.parts, {})
            results = () if self.storage.resident else self.residency.results()
        except NotApplicableError:
            raise
        except InputError as error:
            raise InputError(f"{self.workload.where}: {error}") from None
        self.residency.wait()
        program = tuple(self.schedule.program)
        return without_unused(Plan((program,), self.storage.allocations, results))

    def phase(self, phase: Phase, key: str, parts: Sequence[Part], counters: Counters) -> None:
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
        """Write iterations out until one leaves things as it found them; that one repeats.

        The last is written out too, so that each part's download can follow its last kernel.
        """
        program = self.schedule.program
        iteration()
        left = count - 1
        while left > 2:
            self.schedule.flush()
            mark, before = len(program), self.state()
            iteration()
            self.schedule.flush()
            if self.state() == before:
                program[mark:] = [Repeat(left - 1, tuple(program[mark:]))]
                left = 2
            left -= 1
        for _ in range(left):
            iteration()

    def state(self) -> object:
        return self.schedule.state(), self.residency.state(), len(self.last_parts)

    def iteration(self, phase: Phase, key: str, parts: Sequence[Part], counters: Counters) -> None:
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

    def turn_to(self, parts: Sequence[Part]) -> None:
        """An undivided step may overwrite what parts share, so it waits for all of them."""
        if len(parts) < len(self.last_parts):
            self.residency.wait()
        self.last_parts = parts

    def allocation(self, buffer: str, part: Part) -> Allocation:
        return self.storage.of(buffer, part, own=buffer in self.partial)

    def require_whole(self, buffers: Sequence[str]) -> None:
        for buffer in buffers:
            if buffer in self.partial or buffer in self.division.private:
                raise NotApplicableError(
                    f"an undivided step uses '{buffer}', of which each part has its own"
                )

    def kernel(self, step: Kernel, key: str, parts: Sequence[Part], counters: Counters) -> None:
        declared, residency = self.workload.buffers, self.residency
        names = [str(arg) for arg in dict.fromkeys(step.args) if arg in declared]
        reads = [n for n in names if residency.holds_data(n)] if step.reads is None else step.reads
        writes = (
            [n for n in names if declared[n].role != "in"] if step.writes is None else step.writes
        )
        own = self.partial | self.division.private
        if len(parts) == 1:
            self.require_whole(names)
        elif lost := [n for n in writes if n not in own and n not in self.division.sliced]:
            raise NotApplicableError(
                f"every part would write '{lost[0]}', which is not sliced; give it a merge, put "
                "the step in a whole phase, or list the step's 'writes'"
            )
        self.turn_to(parts)
        used = [(part, {name: self.allocation(name, part) for name in names}) for part in parts]
        residency.supply([(part, of[n]) for part, of in used for n in reads if n not in own])
        for part, of in used:
            for allocation in of.values():
                residency.release(part, allocation)
        self.schedule.stage += 1
        on = Counter(part.device for part in parts)
        for part, of in used:
            scope = {**part.scope, **counters}
            timing = self.timings.kernels.get((key, part.device))
            use = Use(of, reads, writes, self.timings.features.get(key), on[part.device])
            command = self.launchers[key](scope, use, timing)
            shares = residency.shared(*(of[name] for name in writes))
            self.schedule.add(part, command, command.allocations, shares)
        for name in writes:
            residency.wrote(name, [(part, of[name]) for part, of in used])

    def host(self, step: HostStep, key: str, counters: Counters) -> None:
        self.require_whole([*step.reads, *step.writes])
        self.residency.bring_home(step.reads, step.writes)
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
        self.residency.wait()
        self.schedule.on_host(
            structs.replace(
                command,
                bytes=sum(a.bytes for a in arrays.values()),
                mapped=sum(a.bytes for a in arrays.values() if a.place == "mapped"),
                arrays={name: allocation.name for name, allocation in arrays.items()},
            )
        )
        for name in writes:
            self.residency.wrote(name, [(self.division.whole, self.storage.home(name))])

    def clear(self, merge: Merge, parts: Sequence[Part]) -> None:
        value = neutral(merge, self.workload.buffers[merge.buffer].type)
        if value is None:
            return
        self.turn_to(parts)
        self.schedule.stage += 1
        copies = [(part, self.allocation(merge.buffer, part)) for part in parts]
        for part, copy in copies:
            fill = Fill(
                name=f"clear {copy.buffer}", bytes=copy.bytes, allocation=copy.name, value=value
            )
            self.schedule.add(part, fill)
        self.residency.wrote(merge.buffer, copies)

    def merge(self, merge: Merge, key: str, parts: Sequence[Part]) -> None:
        stack = self.storage.stack(merge.buffer, len(parts))
        self.schedule.stage += 1
        for row, part in enumerate(parts):
            copy = self.allocation(merge.buffer, part)
            source, target = Region(copy.name, 0, copy.bytes), region(stack, (row, row + 1))
            self.residency.copy(part, "d2h", source, target)
        seconds = self.timings.host.get(key)
        command = Host(
            name=f"merge {stack.buffer}", step=key, seconds=seconds, function=combiner(merge)
        )
        arrays = {"parts": stack, "result": self.storage.home(merge.buffer)}
        self.on_host(command, arrays, [merge.buffer])

    def concatenate(self, buffer: str, into: str, parts: Sequence[Part]) -> None:
        whole, residency = self.division.whole, self.residency
        self.turn_to(parts)
        sources = [(part, self.allocation(buffer, part)) for part in parts]
        target = self.storage.of(into, whole) if len(parts) == 1 else self.storage.home(into)
        declared = self.storage.home(buffer)
        if (target.shape, target.type) != (declared.shape, declared.type):
            raise InputError(
                f"merge: '{into}' must have the whole shape and the type of '{buffer}'"
            )
        residency.supply(sources)
        if len(parts) > 1:
            residency.finish_uploads(into)
        self.schedule.stage += 1
        for part, source in sources:
            residency.release(part, source)
            residency.release(part, target)
            owned = self.storage.indices(buffer, part.owned) if len(parts) > 1 else extent(source)
            regions = region(source, owned), region(target, owned, source.axis)
            residency.copy(part, "d2d" if len(parts) == 1 else "d2h", *regions)
        if len(parts) > 1:
            residency.wait()
        residency.wrote(into, [(whole, target)])
