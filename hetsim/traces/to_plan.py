"""A trace as a plan: host gaps, commands with their durations, and what waits for what."""

from collections.abc import Iterator, Mapping
from math import frexp, ldexp
from operator import attrgetter
from typing import Any

from msgspec import Struct, structs

from hetsim.core.plan import (
    Command,
    Copy,
    Fill,
    KernelClass,
    Launch,
    Map,
    Opaque,
    Plan,
    Recorded,
    Region,
    Wait,
    Work,
)
from hetsim.core.system import Processor
from hetsim.core.trace import Activity, Trace
from hetsim.core.workload import Precision
from hetsim.traces.dependencies import Dependencies, Step
from hetsim.traces.driver_latencies import COPIES, Delays, crowds, delays_of, programs_of
from hetsim.traces.kernel_classes import classify
from hetsim.traces.kernel_work import work_of
from hetsim.traces.rewrites import Sampled, placeholder, until_last_command, without_overhead

LONG = 30_000
"""A trace of more GPU commands than this has its durations rounded to within 0.4%."""
NOTABLE = 0.01
"""The least share of a trace's span that the profiler must have taken, to be left out."""
STREAMING = 0.5
"""A kernel that covers its buffers at this share of the memory's bandwidth is bound by memory."""


class Replay(Struct, frozen=True):
    """A trace's `plan`, which took `seconds` when recorded. The counts are `Dependencies`'.

    If the profiler's `overhead` on the host is notable, there is an `unprofiled` plan too.
    `unexplained` has how late each command started for which no cause was found. The plan `keeps`
    those delays only if the trace shows in some other way that the GPU waited for more than it has,
    or if it is a recording, which is never sampled: there the driver was busy.
    """

    plan: Plan
    unprofiled: Plan | None
    overhead: float
    delays: Delays
    seconds: float
    inferred: int
    unissued: int
    unexplained: list[float]
    keeps: bool


def replay_of(
    trace: Trace, gpu: Processor, sampled: Mapping[int, Sampled], host_scale: float = 1.0
) -> Replay:
    """The plans of a trace from `gpu`, whose copies all have a size and a kind of memory.

    `sampled` has what the source says of kernels, by the id of their call.
    """
    found = Dependencies(trace)
    builder = _Builder(trace, found, gpu, sampled, host_scale)
    seconds, (programs, overheads) = builder.last_end - builder.origin, builder.programs()
    overhead = sum(overheads.values())
    notable = overhead > NOTABLE * seconds * host_scale
    bare = [
        [without_overhead(c, overheads.get(id(c))) for c in each] for each in programs if notable
    ]
    return Replay(
        until_last_command(programs),
        until_last_command(bare) if notable else None,
        overhead,
        builder.delays,
        seconds,
        found.inferred,
        found.unissued,
        [step.late for step in found.steps if step.late],
        builder.keeps,
    )


class _Builder:
    def __init__(
        self,
        trace: Trace,
        found: Dependencies,
        gpu: Processor,
        sampled: Mapping[int, Sampled],
        scale: float,
    ) -> None:
        self.steps, self.gpu, self.sampled, self.scale = found.steps, gpu, sampled, scale
        kernels = {activity.name for activity in trace.activities if activity.kind == "kernel"}
        self.keeps = (
            trace.partial
            or trace.api == "OpenCL"
            or 0 < found.unissued < len(trace.activities)
            or any(classify(name)[0] == "collective" for name in kernels)
        )
        self.delays, self.prompt = delays_of(found), found.prompt
        self.origin, self.setup = self.steps[0].call.start, trace.setup
        self.last_end = max(activity.end for activity in trace.activities)
        ordered = sorted(trace.activities, key=attrgetter("start"))
        self.crowds = crowds([a for a in ordered if a.kind not in COPIES])
        self.crowds |= crowds([a for a in ordered if a.kind in COPIES])
        self.parallel = {i for way in COPIES for i in crowds([a for a in ordered if a.kind == way])}
        self.grain = 1 << (8 if len(trace.activities) > LONG else 24)
        self.carried = 0.0
        self.records: dict[object, Recorded] = {}
        self.kernels: dict[object, tuple[KernelClass, Precision, Work]] = {}

    def programs(self) -> tuple[list[list[Command]], dict[int, float]]:
        """The host programs, and the profiler's part of each command's gap, by id."""
        program_of = programs_of(self.steps)
        programs: list[list[Command]] = [[] for _ in set(program_of.values())]
        labels = (f"#{number}" for number in range(len(self.steps)))
        awaited: set[int] = set()

        def elsewhere(step: Step) -> Iterator[Step]:
            """What `step` follows that another program issues."""
            own = program_of[step.call.thread]
            for other in (*step.after, step.previous):
                if other and program_of[other.call.thread] != own:
                    yield other

        several = len(programs) > 1
        for step in self.steps:
            for other in step.after:
                other.label = other.label or next(labels)
            if several:
                awaited.update(map(id, elsewhere(step)))
        # How far into the recording each program has come. What it skips is a gap or a wait.
        reached = [self.origin] * len(programs)
        overheads: dict[int, float] = {}
        least = self.delays.call * self.scale
        counted = self.steps[0].call.overhead - self.setup
        for step in self.steps:
            call, index = step.call, program_of[step.call.thread]
            place = len(programs[index])
            command, reached[index] = self.command(step, reached[index])
            spent, counted = (call.overhead - counted) * self.scale, max(counted, call.overhead)
            if spent > 0 and step is not self.steps[0]:
                # Other threads' calls are counted too, and no call is ever free.
                spent = min(spent, command.gap - min(command.gap, least) / 2)
            # Keeping the recorded order of issue between threads keeps the plan from deadlock.
            if several and (issued := tuple(f"issued {id(other)}" for other in elsewhere(step))):
                programs[index].append(Wait(name="turn", after=issued, issue=0.0, gap=command.gap))
                command = structs.replace(command, gap=0.0)
            if step.late and self.keeps:
                missing = placeholder(command, None, name="unrecorded work", seconds=step.late)
                programs[index].append(missing)
                command = structs.replace(command, gap=0.0)
            programs[index].append(command)
            if spent > 0:
                overheads[id(programs[index][place])] = spent
            if several and id(step) in awaited:
                programs[index].append(Wait(name="turn", label=f"issued {id(step)}", issue=0.0))
        return programs, overheads

    def command(self, step: Step, reached: float) -> tuple[Command, float]:
        """The command, with the host's time since `reached`, and where that leaves the host."""
        call, activity, delays = step.call, step.activity, self.delays
        after = tuple([other.label or "" for other in step.after]) if step.after else ()
        if activity is None and step.stream is None:
            busy = step.ready > call.start
            begun = call.start if busy else min(call.end, call.start + self.prompt)
            resumed = call.end
            if call.action == "free" or self.keeps:
                resumed = min(call.end, step.ready + delays.wake) if busy else begun
            gap = max(0.0, begun - reached) * self.scale
            return Wait(name=call.action, after=after, issue=0.0, gap=gap), max(reached, resumed)
        if activity is None or activity.kind not in COPIES:
            # The rest of a call that outlasts its command's start goes to the next gap.
            issued = call.end
            if activity and activity.start + self.prompt < call.end:
                issued = max(call.start, activity.start - delays.start - delays.between)
            gap = (issued - reached) * self.scale if issued > reached else 0.0
            return self.on_units(step, after, gap), max(reached, issued)
        seconds, issued, resumed = activity.end - activity.start, call.end, call.end
        # Time in the call that is far longer than the copy is no staging, and pinning keeps it.
        most = (seconds + 10 * self.prompt) * bool(activity.pageable)
        if step.blocking:
            # The call's own time is what passed before the copy, if nothing held the copy up.
            issued, resumed = call.start + delays.call, activity.end + delays.wake
            if step.ready <= call.start:
                issued = max(call.start, activity.start - delays.start - delays.between)
            elif activity.pageable and activity.kind == "h2d":
                seconds += delays.restart
            if not activity.pageable:
                resumed = (min if self.keeps else max)(call.end, resumed)
            elif 0 < call.end - resumed <= most and activity.end < self.last_end:
                seconds, resumed = seconds + call.end - resumed, call.end
        staging = issued - max(reached, call.start + delays.call)
        staging = round(staging, 7) if 0 < staging <= most else 0.0
        gap = max(0.0, issued - staging - reached) * self.scale
        return self.transfer(step, after, gap, seconds, staging), max(reached, resumed)

    def on_units(self, step: Step, after: tuple[str, ...], gap: float) -> Command:
        activity, queue, label = step.activity, step.stream, step.label
        if activity is None:
            return Opaque(name="wait", queue=queue, label=label, after=after, gap=gap, seconds=0.0)
        name, size, seconds = activity.name, activity.bytes or 0.0, activity.end - activity.start
        share = 1 / self.crowds.get(id(activity), 1)
        if activity.kind == "kernel":
            (nature, precision, work), timing = self.kernel(activity), None
            if sampled := self.sampled.get(activity.call):
                nature, work, timing = sampled.nature, sampled.timing.work, sampled.timing
            elif activity.buffers:  # the user's own kernel, whose name says nothing
                streams = size >= STREAMING * self.gpu.bandwidth * seconds
                nature = "memory" if streams else "unknown"
            if 0 < activity.groups < self.gpu.units:
                share *= activity.groups / self.gpu.units
            return Launch(
                name=name,
                queue=queue,
                label=label,
                after=after,
                gap=gap,
                recorded=self.recorded(seconds, share, nature, precision),
                work=work,
                timing=timing,
                allocations=activity.buffers,
            )
        common: dict[str, Any] = {"name": name, "queue": queue, "label": label, "after": after}
        if activity.kind == "map":
            return Map(**common, gap=gap, recorded=Recorded(seconds, 0.0), bytes=size)
        common |= {"gap": gap, "recorded": self.recorded(seconds, share, "memory")}
        if activity.kind == "fill":
            return Fill(**common, bytes=size)
        if len(activity.buffers) == 2:
            source, target = (Region(buffer, 0, int(size)) for buffer in activity.buffers)
            common |= {"source": source, "target": target}
        return Copy(**common, bytes=size, direction="d2d")

    def recorded(self, seconds: float, *rest: Any) -> Recorded:
        """Equal commands are priced once. What rounding takes from one goes to the next."""
        owed = seconds + self.carried
        seconds = 0.0
        if owed > 0:
            mantissa, exponent = frexp(owed)
            seconds = ldexp(round(mantissa * self.grain) / self.grain, exponent)
        self.carried = owed - seconds
        key = seconds, rest
        if (known := self.records.get(key)) is None:
            known = self.records[key] = Recorded(seconds, *rest)
        return known

    def kernel(self, activity: Activity) -> tuple[KernelClass, Precision, Work]:
        """A kernel's class and work. Equal launches share them."""
        shape = activity.grid or activity.groups, activity.group_size, activity.bytes
        key = activity.name, activity.operands, activity.operator, activity.paging, shape
        if (known := self.kernels.get(key)) is None:
            nature, precision = classify(activity.name, activity.operands)
            work = work_of(activity, nature, precision, self.gpu.units)
            known = self.kernels[key] = nature, precision, work
        return known

    def transfer(
        self, step: Step, after: tuple[str, ...], gap: float, seconds: float, staging: float
    ) -> Command:
        activity = step.activity
        assert activity is not None
        size, pageable = activity.bytes or 0.0, bool(activity.pageable)
        share = 0.0 if id(activity) in self.parallel else 1 / self.crowds.get(id(activity), 1)
        buffer = (
            Region(activity.buffers[0], activity.offset, int(size)) if activity.buffers else None
        )
        return Copy(
            name=activity.name,
            queue=step.stream,
            label=step.label,
            after=after,
            gap=gap,
            recorded=self.recorded(seconds, share, "unknown", "fp32", pageable, staging),
            bytes=size,
            direction="h2d" if activity.kind == "h2d" else "d2h",
            pageable=pageable,
            blocking=step.blocking,
            source=buffer if activity.kind == "d2h" else None,
            target=buffer if activity.kind == "h2d" else None,
        )
