"""Hardware. Each number is a figure: it has a dotted key, a unit, a source and a spread."""

from collections.abc import Mapping
from typing import Literal

from msgspec import Struct

from hetsim.core.errors import NotApplicableError
from hetsim.core.system.quantities import (
    Bandwidth,
    CacheSize,
    Capacity,
    CapacityOrZero,
    Cost,
    Count,
    CountOrZero,
    Delay,
    Dollars,
    Flops,
    Frequency,
    Operations,
    Penalty,
    Ratio,
    Seconds,
    WastedBytes,
    Watts,
)
from hetsim.core.system.scheduler import Scheduler
from hetsim.core.workload import DeviceKind, Precision

Source = Literal["measured", "imported", "datasheet", "assumed"]


class Origin(Struct, frozen=True):
    """Where a figure came from. Nine times in ten it is within a factor of 1 + `spread`."""

    source: Source
    spread: float = 0.0
    note: str = ""


class Memory(Struct, frozen=True):
    """`capacity` is what programs may use; `bandwidth` is shared by all who touch it."""

    capacity: Capacity
    bandwidth: Bandwidth


class Cache(Struct, frozen=True):
    """The last-level cache: a GPU's L2, or a CPU's L3."""

    capacity: CacheSize
    bandwidth: Bandwidth
    left_over: CapacityOrZero | None = None  # of earlier commands' data, for a GPU kernel to evict


class Enqueue(Struct, frozen=True):
    """The host thread's time to issue one command, and to ask after one queue.

    A command costs `first_use` more for each allocation that no earlier command has named, and
    `first_queue` more if it is the first in its queue. A launch costs `first_launch` more the first
    time that it is issued with its arguments, and `buffer` more for each of those past the first.
    """

    copy: Seconds
    launch: Seconds
    map: Seconds
    wait: Seconds
    first_use: Seconds
    first_queue: Seconds = 0.0
    first_launch: Seconds = 0.0
    buffer: Seconds = 0.0


class Latency(Struct, frozen=True):
    """From an issue to the start, from one engine to another, and from the end to the host."""

    start: Seconds
    handoff: Seconds
    wake: Seconds


class Overhead(Struct, frozen=True):
    """The device's time for a command that does nothing, and for mapping each GiB.

    A copy holds its engine for `switch` more if that last served another queue, and for `row`
    more for each row of a strided copy. Where those rows lie on different pages of the host's
    memory, each takes as long again, but at most `page` more.
    """

    copy: Seconds
    launch: Seconds
    map: Seconds
    map_gib: Seconds
    switch: Seconds = 0.0
    row: Seconds = 0.0
    page: Seconds = 0.0


class Groups(Struct, frozen=True):
    """How work-groups run.

    `rate` of them start each second. A unit holds `resident` work-items and needs `saturating`
    for its full speed. The last unit finishes `tail` waves after the others.

    Where they are known, a unit also has so many 32-bit `registers`, bytes of `local_memory` and
    `slots` for work-groups, and it hands out room to a `warp` of work-items at a time. With a
    `carveout_step`, it carves local memory from its first cache in such steps, and only when idle.
    """

    rate: Frequency
    resident: Count
    saturating: Count
    tail: Penalty
    registers: Count | None = None
    local_memory: Capacity | None = None
    slots: Count | None = None
    warp: Count | None = None
    carveout_step: Capacity | None = None
    schedulers: Count | None = None  # warp schedulers in a unit


def schedulers(fp32: float, units: float, clock: float, warp: float | None) -> float:
    """The warp schedulers that a unit needs for its peak rate, at one warp a cycle each."""
    return max(1, round(fp32 / (2 * units * clock * (warp or 32))))


class Kernels(Struct, frozen=True):
    """How kernels fall short of the roofline.

    Ordinary code reaches `efficiency` of the peak rate. Arithmetic and memory time combine as a
    norm with the exponent `norm_exponent`: 1 is their sum, and a large one their maximum. A
    profiler reports `floor` for a kernel that does nothing, among others like it.
    """

    efficiency: Ratio
    norm_exponent: Ratio
    floor: Seconds


class Functions(Struct, frozen=True):
    """What a call of each function costs. `native` and `other64` stand for all of their kind."""

    div: Cost
    sqrt: Cost
    rsqrt: Cost
    exp: Cost
    log: Cost
    sin: Cost
    tanh: Cost
    erfc: Cost
    pow: Cost
    atan: Cost
    native: Cost
    div64: Cost
    sqrt64: Cost
    other64: Cost


class Slots(Struct, frozen=True):
    """An operation's time in multiply-adds at the peak rate.

    `integer` is logic or a comparison, in their own pipe, and `wide` is one on 64-bit integers.
    `double` is an fp64 multiply-add where functions were priced.
    """

    integer: Cost
    wide: Cost
    division: Cost
    conversion: Cost
    double: Cost
    product: Cost | None = None  # an int32 multiply-add where these were measured


class Atomics(Struct, frozen=True):
    """Cycles of a unit for a `local` pass or a global `sector`.

    Those on one `line` or one `word` queue, at so many cycles each.
    """

    local: Cost
    sector: Cost
    line: Cost
    word: Cost


class Waits(Struct, frozen=True):
    """Cycles for which a lone warp waits: for a result, each level of memory, and to `start`.

    The `memory` has a clock of its own, so that is the time which it adds to the `l2`'s cycles.
    """

    alu: Cost
    local: Cost
    l1: Cost
    l2: Cost
    memory: Delay
    barrier: Cost
    start: Cost


class Room(Struct, frozen=True):
    """What the work-groups that are resident on a unit share, where `Groups` does not say."""

    slots: Count
    registers: Count
    local_memory: Capacity


class Warps(Struct, frozen=True, kw_only=True):
    """What code costs on a GPU. `functions` are in `slots`, and the rest in a unit's cycles.

    Those are for a pass through `local` memory, the `local_transfer` of 128 bytes from there, a
    `l1_line` of the first cache, a `l2_request` to the shared one, and a warp's `barrier`. A lone
    sector costs the memory `burst` bytes, and a written byte `write` read ones. `norm_exponent` is
    as for `Kernels`, with eight work-groups on a unit.
    """

    local: Cost
    local_transfer: Cost
    l1_line: Cost
    l2_request: Cost
    barrier: Cost
    burst: Capacity
    write: Cost
    norm_exponent: Cost
    slots: Slots
    functions: Functions
    atomics: Atomics
    latency: Waits
    room: Room


class Cores(Struct, frozen=True, kw_only=True):
    """What code costs on a CPU, in a core's cycles for one work-item.

    An `instruction` costs less if the driver has `vectorised` it, and in a chain a `step` or a
    `float_step`. A core overlaps work-items within a `window` of instructions. An `atomic` costs
    `shared` more in global memory. A scattered read that misses a core's `private` bytes of cache
    costs `cache` in the shared one, or else the time of `memory`. `norm_exponent` is as for
    `Kernels`.
    """

    instruction: Cost
    vectorised: Cost
    step: Cost
    float_step: Cost
    window: Count
    division: Cost
    barrier: Cost
    atomic: Cost
    shared: Cost
    cache: Cost
    memory: Delay
    private: Capacity
    norm_exponent: Cost
    functions: Functions


class PageableCopies(Struct, frozen=True):
    """What a pageable copy costs beyond a pinned one where there is no link.

    Some drivers stage it through a pinned buffer even though the memory is shared.
    """

    h2d: Penalty  # a host-to-device copy moves its bytes this share slower
    d2h: Penalty  # the same from device to host
    overhead: Seconds  # added to every pageable copy


class Copies(Struct, frozen=True):
    """How a device copies.

    With no `engines`, copies take the compute units; with two, each direction has its own.
    An engine takes what is ready or, if `in_issue_order`, strictly what was issued first.
    With more, each copy is a core's work. `bandwidth` is that of a copy that crosses no link; one
    of more than `large` bytes runs at `large_bandwidth`, where it has been seen to differ.
    """

    engines: CountOrZero
    bandwidth: Bandwidth
    in_issue_order: bool = False
    large: Capacity | None = None
    large_bandwidth: Bandwidth | None = None
    pageable: PageableCopies | None = None  # None: as fast as a pinned copy


class Power(Struct, frozen=True):
    """A processor's whole draw when `idle`, and while it runs a typical kernel.

    With `compute` and `memory`, its draw at peak arithmetic and at full memory bandwidth, a
    kernel's power follows what it does. The processor is then `awake` throughout a run that uses
    it, draws `stalled` while full of work-items that only wait, and never passes `limit`.
    """

    idle: Watts
    busy: Watts
    awake: Watts | None = None
    stalled: Watts | None = None
    compute: Watts | None = None
    memory: Watts | None = None
    limit: Watts | None = None


class Processor(Struct, frozen=True, kw_only=True):
    """A GPU or a CPU. `bandwidth` is its own ceiling on its memory. A rate it lacks is None.

    Unless it `caches_mapped` memory, every reread of that goes to the memory. A GPU may use at
    most `capacity` of a memory that it shares. `warps` or `cores` price a kernel from its source.
    """

    name: str
    units: Count
    rated_units: Count | None = None  # with which its memory and link figures were found
    clock: Frequency
    fp32: Flops
    fp64: Flops | None = None
    int32: Operations | None = None
    fp16: Flops | None = None
    bf16: Flops | None = None
    tf32: Flops | None = None
    bandwidth: Bandwidth
    capacity: Capacity | None = None
    zero_copy: bool = True
    mapped_by: str = ""  # how a calibration made mapped buffers, such as "USE_HOST_PTR"
    caches_mapped: bool = True
    memory: Memory | None = None
    cache: Cache
    groups: Groups
    kernels: Kernels
    copies: Copies
    enqueue: Enqueue
    latency: Latency
    overhead: Overhead
    power: Power | None = None
    warps: Warps | None = None
    cores: Cores | None = None
    scheduler: Scheduler | None = None

    @property
    def memory_units(self) -> float:
        """The units over which a launch's use of the memory and the link is spread.

        Idle units take no bandwidth, so adding some must not slow a launch that leaves them idle.
        """
        return self.units if self.rated_units is None else self.rated_units

    def rate(self, precision: Precision) -> float:
        """Peak operations a second. Without a rate of its own, a precision runs at fp32's."""
        rate: float | None = getattr(self, precision)
        if rate is None and precision == "fp64":
            raise NotApplicableError(f"{self.name} has no fp64")
        return self.fp32 if rate is None else rate


class CoRun(Struct, frozen=True):
    """The extra costs of one host thread driving the GPU and the CPU at the same time."""

    kernel_delay: Seconds = 0.0  # added to each CPU kernel
    sync_per_queue: Seconds = 0.0  # added to a wait for both, for each queue past the second
    enqueue_penalty: Penalty = 0.0  # share by which a GPU command takes longer to enqueue


class Host(Struct, frozen=True, kw_only=True):
    """The host thread: its cost to start a step, and its rates on plain and mapped memory.

    A step takes `first_step` more the first time that it runs.
    """

    step: Seconds
    bandwidth: Bandwidth
    mapped_bandwidth: Bandwidth
    first_step: Seconds = 0.0
    co_run: CoRun = CoRun()
    memory: Memory | None = None


class Rates(Struct, frozen=True):
    h2d: Bandwidth
    d2h: Bandwidth


class Ratios(Struct, frozen=True):
    h2d: Ratio
    d2h: Ratio


class Delays(Struct, frozen=True):
    h2d: Seconds
    d2h: Seconds


class Wastes(Struct, frozen=True):
    h2d: WastedBytes
    d2h: WastedBytes


class Pageable(Struct, frozen=True):
    """One driver thread stages pageable copies, a `staging_buffer` at a time, through pinned
    memory.

    A copy waits `latency` for that thread and holds it for `overhead` more than its bytes take. A
    download also waits `ramp` for each of its first pieces. Copies of up to `inline_limit` bytes
    take a short cut: the host thread moves an upload itself, and a download waits `inline_latency`.
    A copy of several pieces stalls its own direction for `tail_stall`: a download if its last piece
    is not full, and an upload if that takes the short cut. Each further row of a copy takes `row`.
    """

    bandwidth: Rates
    latency: Delays
    overhead: Delays
    enqueue: Seconds
    staging_buffer: Capacity
    inline_limit: CacheSize
    inline_latency: Seconds = 0.0
    ramp: Seconds = 0.0
    tail_stall: Delays | None = None
    row: Delays | None = None


class Mapped(Struct, frozen=True):
    """Kernels' access to host memory: `h2d` is their reads and `d2h` their writes.

    Writes keep `duplex` of their rate beside the requests of as many reads. Half the rereads of
    `cache` bytes hit. A misaligned run costs `misaligned` bytes more, and a lone sector `request`
    bytes in all. A reply comes after `latency`. `norm_exponent` is as for `Kernels`.
    """

    bandwidth: Rates
    misaligned: Wastes
    duplex: Ratio
    cache: CacheSize
    norm_exponent: Ratio
    request: Wastes | None = None
    latency: Seconds = 0.0


class Link(Struct, frozen=True, kw_only=True):
    """Between host and GPU memory. Each direction keeps `duplex` of its rate while both run.

    A pinned copy whose two ends are not aligned alike runs at `unaligned` of the rate.
    `power` is what one direction at its full rate adds to the draw of the idle card.
    """

    bandwidth: Rates
    duplex: Ratios
    unaligned: Ratios | None = None
    pageable: Pageable
    mapped: Mapped | None = None
    power: Watts | None = None


class Chip(Struct, frozen=True):
    """Both processors, busy, do `together` times the work of one: 2 if they share nothing."""

    together: Ratio


class Price(Struct, frozen=True):
    """What the parts cost on `date`. An integrated chip is all `host`."""

    date: str
    host: Dollars | None = None
    gpu: Dollars | None = None


class System(Struct, frozen=True, kw_only=True):
    """Discrete if it has a `link`; integrated if both processors use one `memory`.

    `machine` identifies the devices that a calibration measured. `notes` are shown with every
    answer. `origins` has each figure's source and spread, by key.
    """

    name: str
    description: str = ""
    machine: str = ""
    notes: tuple[str, ...] = ()
    host: Host
    memory: Memory | None = None
    chip: Chip | None = None
    link: Link | None = None
    gpu: Processor | None = None
    cpu: Processor | None = None
    price: Price | None = None
    origins: Mapping[str, Origin] = {}
    given: tuple[str, ...] = ()  # keys that the user has set, which no other figure rescales
    before: Mapping[str, float] = {}  # what those, and the figures that follow them, were before

    @property
    def arch(self) -> str:
        return "discrete" if self.link else "integrated" if self.gpu else "CPU only"

    def processor(self, kind: DeviceKind) -> Processor:
        processor = self.gpu if kind == "gpu" else self.cpu
        if processor is None:
            raise NotApplicableError(f"{self.name} has no {kind.upper()} that runs kernels")
        return processor

    def memory_of(self, kind: DeviceKind) -> tuple[str, Memory]:
        """The memory of the GPU, or of the CPU and the host, with the name that reports use."""
        if self.memory:
            return "memory", self.memory
        own = self.processor("gpu").memory if kind == "gpu" else self.host.memory
        assert own is not None
        return "GPU memory" if kind == "gpu" else "host memory", own
