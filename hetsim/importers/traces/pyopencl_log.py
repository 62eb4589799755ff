"""The log of pyopencl calls that `hetsim record` collects, as a trace."""

import math
from collections import defaultdict
from itertools import accumulate

import msgspec
from msgspec import Struct, structs

from hetsim.core.trace import (
    Action,
    Activity,
    ActivityKind,
    Argument,
    Gpu,
    HostCall,
    Invocation,
    Trace,
    of_busiest_gpu,
)
from hetsim.importers.traces.recorded_sources import Build, with_headers

USUAL_GROUP = 256
"""The work-group size that is assumed where the program left the choice to the driver."""
FASTEST_LINK = 100e9
"""In bytes a second. A map that seems faster than this copied nothing."""
DROPPED_EVENT = 200e-6
"""If the host's next call comes within this many seconds of a long copy's end, it was waiting."""
_MAP_READS, _MAP_WRITES = 1 | 2, 2 | 4
"""Of CL_MAP_READ (1), CL_MAP_WRITE (2) and CL_MAP_WRITE_INVALIDATE_REGION (4): the flags with
which a map copies to the host, and those with which the unmap copies back."""
_KINDS: dict[str, ActivityKind] = {
    "kernel": "kernel",
    "h2d": "h2d",
    "d2h": "d2h",
    "d2d": "d2d",
    "fill": "fill",
    "map": "map",
    "unmap": "map",
}


class _Row(Struct, gc=False):
    """One host call, or, with the kind "queue", the description of a command queue."""

    kind: str  # a key of `_KINDS`, or "create", "wait", "finish", "marker" or "queue"
    id: int
    start: float = 0.0  # of the call, in seconds on the host's clock
    end: float = 0.0
    overhead: float = 0.0  # seconds spent so far in the recorder itself
    building: float = 0.0  # seconds spent so far in building programs
    thread: int = 0
    queue: int = -1
    event: int = 0  # the event that the call returned
    awaits: tuple[int, ...] = ()  # the events in its wait list
    times: tuple[int, int, int] | None = None  # queued, start and end, in the device's nanoseconds
    blocking: bool = False
    bytes: int = 0  # copied, mapped or filled; for a queue, the device's memory
    offset: int = 0  # bytes into the buffer
    pinned: bool = False  # whether a copy's host memory is pinned
    flags: int = 0  # of a map
    name: str = ""  # of the kernel, or of a queue's device
    source: int = 0  # the kernel's program, as an index into `_Log.sources`
    sizes: tuple[int, ...] = ()  # the global work size
    local: tuple[int, ...] | None = None  # the work-group size, if the program gave one
    arguments: tuple[Argument, ...] = ()  # the kernel's arguments, or the buffers of a copy
    device: int = 0  # the rest describe a queue
    units: int = 0  # the device's compute units
    unified: bool = False  # whether the device shares the host's memory
    is_cpu: bool = False
    unordered: bool = False  # whether the queue is out-of-order


class _Log(Struct):
    rows: list[_Row]
    sources: list[Build]  # each build of a program
    unrecorded: list[str]  # the names of the calls that the recorder cannot follow


def read_log(content: bytes) -> Trace:
    log = msgspec.json.decode(content, type=_Log)
    queues = {row.id: row for row in log.rows if row.kind == "queue"}
    rows = sorted((row for row in log.rows if row.kind != "queue"), key=lambda row: row.id)
    streams = {number: f"queue {index}" for index, number in enumerate(queues)}
    devices = list(dict.fromkeys(queue.device for queue in queues.values()))
    activities = _activities(
        rows, streams, {q.id: devices.index(q.device) for q in queues.values()}
    )
    # A program that is built again and again is kept once.
    sources = [with_headers(build) for build in log.sources]
    numbers = {source: number for number, source in enumerate(dict.fromkeys(sources))}
    notes = []
    if log.unrecorded:
        names = ", ".join(name.strip("_") for name in log.unrecorded)
        notes.append(f"these calls were not recorded, and count as the host's time: {names}")
    if lost := sum(row.kind in _KINDS and row.times is None for row in rows):
        notes.append(f"{lost:,} commands had no times when the program ended, and are left out")
    if any(queue.unordered for queue in queues.values()):
        notes.append("out-of-order queues are simulated as if they ran in order")
    if any(row.kind == "create" for row in rows):
        notes.append("assumed: a buffer made with COPY_HOST_PTR is uploaded while it is made")
    trace = Trace(
        tool="pyopencl recording",
        api="OpenCL",
        activities=list(activities.values()),
        calls=_calls(rows, streams, activities),
        partial=bool(log.unrecorded or lost),
        notes=tuple(notes),
        sources=list(numbers),
        invocations=_invocations(rows, [numbers[source] for source in sources]),
    )
    gpus = {
        devices.index(q.device): Gpu(q.name, q.units, q.bytes, unified=q.unified, is_cpu=q.is_cpu)
        for q in queues.values()
    }
    return structs.replace(of_busiest_gpu(trace, gpus, {}), peak_memory=_peak(rows))


def _activities(
    rows: list[_Row], streams: dict[int, str], devices: dict[int, int]
) -> dict[int, Activity]:
    """The device's commands by the id of their call, with times on the host's clock.

    Each device has a clock of its own. No command is queued before its call begins, so the offset
    between the clocks is taken as the smallest difference between those two times.
    """
    offsets: dict[int, float] = {}
    origins: dict[int, int] = {}
    timed = [(row, row.times) for row in rows if row.times and row.kind in _KINDS]
    for row, (queued, _, _) in timed:
        if row.kind not in ("map", "unmap") or len(timed) == 1:
            device = devices[row.queue]
            ahead = (queued - origins.setdefault(device, queued)) * 1e-9 - row.start
            offsets[device] = min(offsets.get(device, ahead), ahead)
    launched = {a.buffer for row in rows if row.kind == "kernel" for a in row.arguments}
    activities = {}
    for row, (queued, began, ended) in timed:
        device, seconds = devices[row.queue], max(0, ended - began) * 1e-9
        start = (began - origins.get(device, began)) * 1e-9 - offsets.get(device, -row.start)
        regions = [a for a in dict.fromkeys(row.arguments) if a.buffer]
        kind = _KINDS[row.kind]
        if kind == "map":
            # A map that moves nothing may report the times of an older command.
            if began < queued or start < row.start or (row.blocking and start > row.end):
                start, seconds = row.end, 0.0
            moves = row.flags & (_MAP_READS if row.kind == "map" else _MAP_WRITES)
            if (
                moves
                and launched >= {region.buffer for region in regions}
                and seconds * FASTEST_LINK > row.bytes > 1 << 20
            ):
                kind = "d2h" if row.kind == "map" else "h2d"
        size = math.prod(row.local or (USUAL_GROUP,))
        activities[row.id] = Activity(
            kind,
            row.name or {"map": "map", "unmap": "unmap", "fill": "fill"}.get(row.kind, "copy"),
            streams[row.queue],
            start,
            start + seconds,
            row.id,
            device,
            bytes=sum(region.bytes for region in regions) if kind == "kernel" else row.bytes,
            pageable=row.kind in ("h2d", "d2h") and not row.pinned,
            groups=math.ceil(math.prod(row.sizes) / size) if kind == "kernel" else 0,
            group_size=size if kind == "kernel" else 0,
            buffers=tuple(region.buffer for region in regions),
            offset=row.offset + regions[0].offset if regions else 0,
        )
    # A buffer created with COPY_HOST_PTR is uploaded to the device that first uses it.
    users = {b: activity for activity in reversed(activities.values()) for b in activity.buffers}
    for row in rows:
        if row.kind == "create" and (user := users.get(row.arguments[0].buffer)):
            activities[row.id] = structs.replace(
                Activity("h2d", "create", "new buffers", row.start, row.end, row.id, user.device),
                bytes=row.bytes,
                pageable=True,
                buffers=(row.arguments[0].buffer,),
            )
    return activities


def _calls(
    rows: list[_Row], streams: dict[int, str], activities: dict[int, Activity]
) -> list[HostCall]:
    event_calls: dict[
        int, tuple[str, int]
    ] = {}  # by event, the stream and the call that returned it
    latest: dict[int, HostCall] = {}  # by thread
    threads: dict[int, int] = {}
    calls = []
    for row in rows:
        stream, thread = streams.get(row.queue), threads.setdefault(row.thread, len(threads))
        awaits = tuple(event_calls[event] for event in row.awaits if event in event_calls)
        before = latest.get(thread)
        copy = activities.get(before.id) if before and before.action == "issue" else None
        # If the program drops a copy's event, pyopencl waits for the copy without a visible call.
        if before and copy and copy.kind in ("h2d", "d2h"):
            waited = copy.end - before.end > 4 * DROPPED_EVENT
            if waited and 0 <= row.start - copy.end < DROPPED_EVENT:
                before.action, before.end = "blocking", copy.end
        waits: dict[str, Action] = {
            "wait": "event sync",
            "finish": "stream sync",
            "marker": "stream wait",
        }
        action = waits.get(
            row.kind, "blocking" if row.blocking or row.kind == "create" else "issue"
        )
        call = HostCall(
            row.id, action, thread, row.start, row.end, stream, awaits, row.overhead, row.building
        )
        call.awaits = None if row.kind == "finish" else awaits
        if row.event and stream:
            event_calls[row.event] = stream, row.id
        if row.blocking and row.id in activities and activities[row.id].kind == "map":
            # A blocking map is a command that costs the host nothing, and then a wait for it.
            calls.append(structs.replace(call, action="issue", end=row.start))
            call = structs.replace(call, id=-row.id - 2, action="stream sync", awaits=None)
        calls.append(call)
        latest[thread] = call
    return calls


def _invocations(rows: list[_Row], sources: list[int]) -> list[Invocation]:
    """The distinct kernel launches, each with the calls that repeat it."""
    calls: dict[Invocation, list[int]] = defaultdict(list)
    for row in rows:
        if row.kind == "kernel":
            launch = Invocation(
                sources[row.source], row.name, row.sizes, row.local, row.arguments, ()
            )
            calls[launch].append(row.id)
    return [structs.replace(launch, calls=tuple(ids)) for launch, ids in calls.items()]


def _peak(rows: list[_Row]) -> float | None:
    """The peak bytes in use, if each buffer lives from its first use to its last."""
    lifetimes: dict[tuple[str, int], list[int]] = {}
    on_device = {
        a.buffer for row in rows if row.kind not in ("map", "unmap") for a in row.arguments
    }
    for index, row in enumerate(rows):
        for argument in row.arguments:
            if argument.buffer and argument.buffer in on_device:
                whole = argument.buffer, argument.parent_bytes or argument.bytes
                lifetimes.setdefault(whole, [index, index])[1] = index
    changes = [0] * (len(rows) + 1)
    for (_, size), (first, last) in lifetimes.items():
        changes[first] += size
        changes[last + 1] -= size
    return max(accumulate(changes)) or None
