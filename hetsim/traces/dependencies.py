"""What each command and each wait of a trace waited for.

Most of it is recorded. Where a profiler left it out, a wait is taken to be for the command that
ended last before the waiting did. Recorded start times serve for that, and for nothing else.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable
from operator import attrgetter

from msgspec import Struct

from hetsim.core.trace import NO_CALL, SMALL_COPY, Activity, HostCall, Trace

NEVER = float("-inf")
PROMPT = 30e-6
"""With CUDA and HIP, what follows an end within so many seconds was waiting for that end."""
SLOWER_DRIVER = {"OpenCL": 10.0}
"""How many times longer every such delay may be with another driver."""
CLOCK_SKEW = 5e-6
FULL_QUEUE = 500
"""A slow launch with so many commands outstanding was waiting for room in the driver's queue."""


class Step(Struct, gc=False):
    """A command, a stream's wait (no `activity`) or the host's wait (no `stream` either).

    It follows `previous` in its stream, and `after`. In the recording those had ended at `ready`,
    and it ended at `end`. A command may have started `late` for no cause that the trace shows.
    """

    call: HostCall
    activity: Activity | None
    stream: str | None
    previous: "Step | None"
    after: "tuple[Step, ...]"
    ready: float
    end: float
    blocking: bool = False
    late: float = 0.0
    label: str | None = None


_END, _CALL, _START = attrgetter("end"), attrgetter("call.id"), attrgetter("start")


class Dependencies:
    """The `steps` of a trace in the order of their calls.

    So many `inferred` waits were not recorded, and `unissued` commands have no host call.
    """

    def __init__(self, trace: Trace) -> None:
        self.steps: list[Step] = []
        self.inferred = self.unissued = 0
        self.prompt = PROMPT * SLOWER_DRIVER.get(trace.api, 1.0)
        self._streams: dict[str, list[Step]] = defaultdict(list)
        self._last_stream: dict[int, str] = {}
        self._unresolved: set[int] = set()
        self._hides_waits = trace.api != "OpenCL"
        for call, activities in self._calls(trace):
            for activity in activities:
                self._command(call, activity)
            if activities or not self.steps:
                continue
            if call.action == "stream wait":
                self._stream_wait(call)
            elif call.action not in ("issue", "blocking"):
                self._host_wait(call, self._synchronised(call))

    def _calls(self, trace: Trace) -> Iterable[tuple[HostCall, list[Activity]]]:
        """Each call with what it issued. A command without a call goes with the one before it."""
        calls = sorted(trace.calls, key=_START)
        known = {call.id for call in calls} - {NO_CALL}
        activities = sorted(trace.activities, key=_START)
        self.unissued = sum(activity.call not in known for activity in activities)
        if self.unissued == len(activities):
            return _without_host(activities, self.prompt)
        issued: dict[int, list[Activity]] = {}
        latest: dict[str, list[Activity]] = {}
        earlier: list[Activity] = []
        for activity in activities:
            if activity.call in known:
                latest[activity.stream] = issued.setdefault(activity.call, [])
            latest.get(activity.stream, earlier).append(activity)
        if earlier:
            # These were issued before the recording began, and so before every recorded call.
            first = next(call for call in calls if call.id in issued)
            start = min(first.start, earlier[0].start)
            calls = sorted(
                [HostCall(NO_CALL, "issue", first.thread, start, start), *calls], key=_START
            )
            issued[NO_CALL] = earlier
        return ((call, issued.pop(call.id, [])) for call in calls)

    def _command(self, call: HostCall, activity: Activity) -> None:
        stream = self._streams[activity.stream]
        previous = stream[-1] if stream else None
        after = self._marked(call.awaits) if call.awaits else ()
        ready = previous.end if previous else NEVER
        if after:
            ready = max(ready, *map(_END, after))
        blocking = activity.kind != "kernel" and _blocks(call, activity)
        free = max(ready, call.start if blocking else call.end)
        late = 0.0
        told = self._unresolved and call.thread in self._unresolved
        if told or activity.start - free > self.prompt / 3:
            self._unresolved.discard(call.thread)
            other = self._ended_by(activity.start, activity.stream)
            held = other and other.end > free and activity.start - other.end <= self.prompt
            if other and (
                told or (held and self._hides_waits and not _one_engine(other, activity))
            ):
                after, ready = (*after, other), max(ready, other.end)
                self.inferred += 1
            delay = activity.start - max(free, ready)
            if not (held or blocking) and delay > 3 * self.prompt:
                late = delay
        if call.end - call.start > self.prompt and not blocking and len(stream) > FULL_QUEUE:
            done = bisect_right(stream, call.end, key=_END)
            if done and len(stream) - done >= FULL_QUEUE and stream[done - 1].end > call.start:
                self._host_wait(call, (stream[done - 1],))
        name = activity.stream
        step = Step(call, activity, name, previous, after, ready, activity.end, blocking, late)
        stream.append(step)
        self.steps.append(step)
        self._last_stream[call.thread] = name

    def _stream_wait(self, call: HostCall) -> None:
        if call.stream is None or call.awaits is None:
            self._unresolved.add(call.thread)
        elif after := self._marked(call.awaits):
            stream = self._streams[call.stream]
            end = max(map(_END, (*after, *stream[-1:])))
            step = Step(call, None, call.stream, stream[-1] if stream else None, after, end, end)
            stream.append(step)
            self.steps.append(step)

    def _host_wait(self, call: HostCall, after: tuple[Step, ...]) -> None:
        if after:
            self.steps.append(Step(call, None, None, None, after, max(map(_END, after)), call.end))

    def _synchronised(self, call: HostCall) -> tuple[Step, ...]:
        """What the host waited for in `call`."""
        if call.awaits is not None:
            return self._marked(call.awaits)
        if call.stream is not None:
            return tuple(self._streams[call.stream][-1:])
        if call.action == "event sync":
            self.inferred += 1
            other = self._ended_by(call.end)
            return (other,) if other else ()
        tails = tuple(stream[-1] for stream in self._streams.values() if stream)
        done = tuple(tail for tail in tails if tail.end <= call.end + CLOCK_SKEW)
        if call.action == "free":
            return tails if len(done) == len(tails) else ()
        if call.action == "device sync" or len(tails) == 1:
            return tails
        self.inferred += 1
        last = max(done, key=_END, default=None)
        own = tuple(tail for tail in done if tail.stream == self._last_stream.get(call.thread))
        return (last,) if last and (last.end > call.start or not own) else own

    def _marked(self, awaits: Iterable[tuple[str, int]]) -> tuple[Step, ...]:
        """The last step of each stream up to the call with that id."""
        streams = [(self._streams[name], number) for name, number in awaits]
        places = [(stream, bisect_right(stream, number, key=_CALL)) for stream, number in streams]
        return tuple(stream[place - 1] for stream, place in places if place)

    def _ended_by(self, time: float, but: str | None = None) -> Step | None:
        """The step that ended last by `time`, of those issued so far to streams other than one."""
        latest = None
        for name, stream in self._streams.items():
            if name != but and (done := bisect_right(stream, time + CLOCK_SKEW / 5, key=_END)):
                step = stream[done - 1]
                latest = step if latest is None or step.end > latest.end else latest
        return latest


def _blocks(call: HostCall, activity: Activity) -> bool:
    """Whether the host waited for this copy. Pageable memory makes even asynchronous ones wait."""
    if call.id != activity.call or activity.kind not in ("h2d", "d2h"):
        return False
    if activity.kind == "h2d" and activity.pageable:
        small = (activity.bytes or 0) <= SMALL_COPY and call.action != "blocking"
        return not small and call.end > activity.start
    ended_in_call = activity.pageable is not False and call.end + CLOCK_SKEW >= activity.end
    return call.action == "blocking" or ended_in_call


def _one_engine(other: Step, activity: Activity) -> bool:
    """Whether they only took turns on a copy engine, which the simulator works out for itself."""
    return bool(other.activity and other.activity.kind == activity.kind in ("h2d", "d2h"))


def _without_host(
    activities: list[Activity], prompt: float
) -> Iterable[tuple[HostCall, list[Activity]]]:
    """Calls for a trace that has none.

    The host issues commands at once, until one starts with no end just before it. For that one, it
    is taken to have waited for the last end, and then to have worked.
    """
    ends, issued = sorted(map(_END, activities)), activities[0].start
    for activity in activities:
        done = bisect_right(ends, activity.start + CLOCK_SKEW)
        last = max(issued, ends[done - 1] if done else NEVER)
        if activity.start - last > prompt:
            if last > issued:
                yield HostCall(NO_CALL - 1, "event sync", 0, issued, last), []
            issued = activity.start
        yield HostCall(NO_CALL - 1, "issue", 0, issued, issued), [activity]
