"""What a profiler saw of a real program, whichever profiler it was. Times are in seconds."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Annotated, Literal

from msgspec import Meta, Struct, structs

from hetsim.core.errors import InputError

ActivityKind = Literal["kernel", "h2d", "d2h", "d2d", "fill", "map"]
Action = Literal[
    "issue", "blocking", "stream wait", "stream sync", "event sync", "device sync", "free"
]
"""A `blocking` call issues a command and waits for it. In a `stream wait` a stream waits, and in a
`sync` the host does. Freeing memory waits for the device, and then takes time of its own."""

NO_CALL = -1
LONGEST = 1e15
"""Seconds past any clock's reading, and far short of an overflow."""
SMALL_COPY = 64 * 1024
"""Drivers take a pageable upload of up to so many bytes without waiting for its stream."""
MIGRATION = "page migration"
"""The name of a copy that the driver makes to move pages of managed memory."""


class Operator(Struct, frozen=True, array_like=True, gc=False):
    """The least work that a kernel did, by the shapes of the operator that launched it."""

    flops: float  # floating-point operations; zero if they are not known
    bytes: float  # read and written


class Paging(Struct, frozen=True, array_like=True, gc=False):
    """The pages of managed memory that migrated while a kernel ran."""

    h2d: float  # bytes from host to device
    d2h: float  # bytes from device to host
    moving: float  # seconds for which pages were crossing the link
    stalled: float  # seconds that the kernel likely lost, with the handling of its page faults
    most: float  # seconds that it may have lost


class Activity(Struct, array_like=True, gc=False):
    """One command on a GPU, issued by the host call whose id is `call`. None means not recorded."""

    kind: ActivityKind
    name: str
    stream: str
    start: float
    end: float
    call: int = NO_CALL
    device: int = 0
    bytes: float | None = None
    pageable: bool | None = None
    groups: float = 0.0
    group_size: int = 0
    operands: str = ""  # the element type of the operator that launched a kernel
    buffers: tuple[str, ...] = ()  # the buffers that it names; a sub-buffer has its parent's name
    offset: int = 0  # bytes from the start of its buffer to where a copy begins
    grid: tuple[float, ...] = ()  # a kernel's work-groups along each axis
    operator: Operator | None = None
    paging: Paging | None = None


class HostCall(Struct, array_like=True, gc=False):
    """A call of the driver. Ids rise in the order of the calls.

    `stream` is the one that waits or is waited for. Each of `awaits` is a stream as it stood after
    the call with that id. None means not recorded. By the time of the call, the profiler is known
    to have taken `overhead` of the host's time in all.
    """

    id: int
    action: Action
    thread: int
    start: float
    end: float
    stream: str | None = None
    awaits: tuple[tuple[str, int], ...] | None = None
    overhead: float = 0.0


class Gpu(Struct, frozen=True):
    """What a trace says of its device; zero where it says nothing."""

    name: str = ""
    units: int = 0
    capacity: float = 0.0
    bandwidth: float = 0.0
    unified: bool = False
    is_cpu: bool = False

    def __post_init__(self) -> None:
        if self.bandwidth and not 1 <= self.bandwidth <= 1e24:
            raise InputError(f"the GPU's bandwidth of {self.bandwidth:g} B/s is out of range")


class Argument(Struct, frozen=True, omit_defaults=True):
    """A kernel's argument: a `buffer` or `local` memory of so many `bytes`, or a value in `hex`."""

    buffer: str = ""
    local: bool = False
    bytes: int = 0
    hex: str = ""
    offset: int = 0  # bytes from the start of `buffer` to a sub-buffer
    parent_bytes: int = 0  # the size of `buffer`, if the argument is a sub-buffer of it


class Source(Struct, frozen=True):
    """A program's text and build options. It includes `headers[n]` by the name `header-n.h`."""

    text: str
    options: str = ""
    headers: tuple[str, ...] = ()


class Invocation(Struct, frozen=True):
    """How the `calls` with these ids launched a kernel of the source with this index."""

    source: int
    kernel: str
    global_size: tuple[int, ...]
    local_size: tuple[int, ...] | None
    arguments: tuple[Argument, ...]
    calls: tuple[int, ...]


class Trace(Struct, frozen=True, kw_only=True):
    """One GPU's commands and the host's calls, as `tool` recorded them.

    It is `partial` if the program also waited for work that is left out. `peak_memory` is the most
    device memory in use at once. `notes` say what the reader had to leave out or assume. The
    profiler held up the first command by its `setup`.
    """

    tool: str
    name: str = "trace"
    api: Literal["CUDA", "HIP", "SYCL", "OpenCL"] = "CUDA"
    gpu: Gpu = Gpu()
    activities: Sequence[Activity]
    calls: Sequence[HostCall] = ()
    peak_memory: float | None = None
    setup: Annotated[float, Meta(ge=0, le=LONGEST)] = 0.0
    partial: bool = False
    notes: tuple[str, ...] = ()
    sources: Sequence[Source] = ()
    invocations: Sequence[Invocation] = ()


def of_busiest_gpu(trace: Trace, gpus: Mapping[int, Gpu], peaks: Mapping[int, float]) -> Trace:
    """`trace` with the commands, the description and the peak memory of one of its devices."""
    busy: dict[int, float] = defaultdict(float)
    for activity in trace.activities:
        if not 0 <= activity.end - activity.start < LONGEST:
            raise InputError(f"'{activity.name[:60]}' has a negative or endless duration")
        busy[activity.device] += activity.end - activity.start
    if not all(abs(c.start) + abs(c.end) + abs(c.overhead) < LONGEST for c in trace.calls):
        raise InputError("a call's time is out of range")
    if not busy:
        raise InputError(f"this {trace.tool} holds no GPU kernels or copies; record those too")
    device = max(busy, key=busy.__getitem__)
    trace = structs.replace(trace, gpu=gpus.get(device, trace.gpu), peak_memory=peaks.get(device))
    if len(busy) == 1:
        return trace
    note = (
        f"the trace has {len(busy)} GPUs; only the busiest, number {device}, is simulated, and "
        "time spent waiting for the others stays as recorded"
    )
    own = [activity for activity in trace.activities if activity.device == device]
    return structs.replace(trace, activities=own, partial=True, notes=(*trace.notes, note))
