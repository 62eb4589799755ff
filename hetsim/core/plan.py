"""Commands in the order that host threads issue them. The simulator and the executor both run this.

A command carries its own demands, so a plan simulates without source or data. The regions, calls
and functions that only the executor needs are optional.
"""

import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, Literal

from msgspec import Struct, structs

from hetsim.core.expressions import Number
from hetsim.core.features import Features
from hetsim.core.kernel_counts import KernelCounts
from hetsim.core.system import Processor
from hetsim.core.workload import Arrays, DeviceKind, Precision, element_size
from hetsim.core.workload.build_options import BuildOptions

Place = Literal["pageable", "pinned", "mapped", "device"]
"""Plain host memory, pinned host memory, host memory that kernels address, or a device's own."""
Direction = Literal["h2d", "d2h", "d2d"]
"""From the host to a device, from a device to the host, or inside a device."""
KernelClass = Literal["matrix", "memory", "collective", "unknown"]
"""A recorded kernel is bound by arithmetic, by memory or by other GPUs, or nobody knows."""


class Allocation(Struct, frozen=True):
    """Memory for `buffer`, from index `start` along `axis`.

    If `preloaded`, it holds the input when the clock starts; if `mutable` too, a run changes that.
    """

    name: str
    buffer: str
    place: Place
    device: DeviceKind | None
    type: str
    shape: tuple[int, ...]
    axis: int = 0
    start: int = 0
    preloaded: bool = False
    mutable: bool = False

    @property
    def bytes(self) -> int:
        return math.prod(self.shape) * element_size(self.type)


class Region(Struct, frozen=True):
    """`rows` runs of `length` bytes, `pitch` bytes apart, from `offset` in an allocation."""

    allocation: str
    offset: int
    length: int
    rows: int = 1
    pitch: int = 0


class Piece(Struct, frozen=True):
    """Indices `start` to `stop` of an output, along its axis, end the run in this allocation."""

    allocation: str
    start: int
    stop: int


class Work(Struct, frozen=True, kw_only=True):
    """What a launch asks of a device. A demand of zero is one that nobody stated.

    `bytes` is traffic to memory and `footprint` the distinct bytes touched. Of the footprint,
    `mapped` bytes lie in host memory, and `mapped_inputs` of those are read. There, work-groups
    read `mapped_reads` and write `mapped_writes` bytes in all, in runs of which so many are
    `misaligned`, and with so many `sparse` sectors, which cross a link without the rest of their
    line; they are `mapped_loads` of all its loads. A part whose last work-groups are not full has
    `padding` times its share of them. Where its source has been counted, the launch does `share` of
    that `counts`. So many `parts` take turns in the device's cache.

    Each work-item holds `registers` 32-bit registers, and each work-group `local_memory` bytes.
    """

    groups: float
    group_size: int
    flops: float = 0.0
    precision: Precision = "fp32"
    bytes: float = 0.0
    footprint: float = 0.0
    mapped: float = 0.0
    mapped_reads: float = 0.0
    mapped_writes: float = 0.0
    mapped_inputs: float = 0.0
    misaligned_reads: float = 0.0
    misaligned_writes: float = 0.0
    sparse_reads: float = 0.0
    sparse_writes: float = 0.0
    mapped_loads: float = 1.0
    padding: float = 1.0
    rounding: float = 1.0  # the undivided work-groups, over the fraction that the size needs
    counts: KernelCounts | None = None
    share: float = 1.0
    parts: int = 1
    registers: int = 0
    local_memory: int = 0


class Timing(Struct, frozen=True):
    """`work` took `seconds` alone on `processor`. `source` says who timed it.

    It is `resized` if the workload then had other parameters than it has now.
    """

    seconds: float
    work: Work
    processor: Processor
    source: Literal["given", "profiled", "recorded"]
    spread: float = 0.0
    resized: bool = False


class AnalysedStep(Struct, frozen=True):
    """A kernel step's `features`, and the `work` of the undivided launch that they describe.

    Where they were extracted, the rows of the `straddling` buffers were not whole cache lines.
    """

    features: Features
    work: Work
    counts: KernelCounts | None  # None if the counts rest on invented loop counts
    straddling: frozenset[str] = frozenset()


class Timings(Struct, frozen=True):
    """Known solo times of a workload's steps, and their features, by step key.

    `notes` says what had to be assumed to get them. Every answer that uses them shows these first.
    """

    kernels: Mapping[tuple[str, DeviceKind], Timing] = {}
    host: Mapping[str, float] = {}
    features: Mapping[str, AnalysedStep] = {}
    notes: tuple[str, ...] = ()
    unpriced: Mapping[DeviceKind, str] = {}  # devices on which a kernel's cost is unknown, and why


class Recorded(Struct, frozen=True, gc=False):
    """A command of a trace took `seconds`, and `share` of the engine or the units that it ran on.

    A kernel's `nature` says what limits it. A copy's host memory was `pageable` or not, and the
    host spent `staging` seconds on that before the copy could start.
    """

    seconds: float
    share: float = 1.0
    nature: KernelClass = "unknown"
    precision: Precision = "fp32"
    pageable: bool = False
    staging: float = 0.0


class Call(Struct, frozen=True):
    """How to really launch a kernel. An argument that is a string names an allocation."""

    source: Path
    kernel: str
    defines: tuple[tuple[str, Number | str], ...]
    args: tuple[str | Number, ...]
    global_size: tuple[int, ...]
    local_size: tuple[int, ...] | None
    options: BuildOptions = BuildOptions()

    @property
    def build(self) -> tuple[Path, BuildOptions]:
        """The source, and the options with the defines. Equal builds share a compiled program."""
        return self.source, self.options.defining(self.defines)


class Command(Struct, frozen=True, kw_only=True, gc=False):
    """What every command has.

    It starts after the command before it in `queue`, and after the latest command issued with
    each label in `after`. Without a queue it runs on the host thread. `issue` replaces the
    system's host cost of issuing it, which otherwise grows with the `first_uses` of allocations
    that it makes. `step` is the key of the workload's step that made it. It is `in_co_run` if its
    host thread drives both processors.

    A command from a trace comes after `gap` seconds of the host's own work, and has `recorded`
    in place of demands.
    """

    name: str
    queue: str | None = None
    device: DeviceKind = "gpu"
    label: str | None = None
    after: tuple[str, ...] = ()
    issue: float | None = None
    first_uses: int = 0
    step: str = ""
    in_co_run: bool = False
    gap: float = 0.0
    recorded: Recorded | None = None


class Copy(Command, frozen=True, kw_only=True):
    """A transfer. If `blocking`, the host thread waits for its end."""

    bytes: float
    direction: Direction
    pageable: bool = False
    blocking: bool = False
    source: Region | None = None
    target: Region | None = None

    @property
    def aligned(self) -> bool:
        """Whether both ends start at the same place in a cache line."""
        return not (self.source and self.target and (self.source.offset - self.target.offset) % 64)

    @property
    def rows(self) -> int:
        return self.source.rows if self.source else 1

    @property
    def pitch(self) -> int:
        """The distance between its rows in the host's memory."""
        host = self.source if self.direction == "h2d" else self.target
        return host.pitch if host and host.rows > 1 else 0


class Fill(Command, frozen=True, kw_only=True):
    bytes: float
    allocation: str | None = None
    value: Number = 0


class Launch(Command, frozen=True, kw_only=True):
    """A kernel. Unless it is the `first` with these arguments, the host has it ready."""

    work: Work
    timing: Timing | None = None
    call: Call | None = None
    allocations: tuple[str, ...] = ()
    first: bool = True


class Map(Command, frozen=True, kw_only=True):
    """Hands a mapped allocation to the host or, if `release`, back to the device."""

    bytes: float
    release: bool = False
    allocation: str | None = None


class Host(Command, frozen=True, kw_only=True):
    """A step on the host thread, which touches `bytes`, of which `mapped` lie in mapped memory.

    `seconds` is its time on ordinary memory, where known. `function` gets the `arrays`, each of
    which names an allocation. Unless this is the `first` run of its step, its code is at hand.
    """

    first: bool = True
    bytes: float = 0.0
    mapped: float = 0.0
    seconds: float | None = None
    function: Callable[[Arrays], None] | None = None
    arrays: Mapping[str, str] = {}


class Wait(Command, frozen=True, kw_only=True):
    """The host thread waits for all that it issued to `queues`, in turn, and for `after`."""

    queues: tuple[str, ...] = ()


class Opaque(Command, frozen=True, kw_only=True):
    """Something that only takes time: in its queue or, without one, on the host thread."""

    seconds: float


class Repeat(Struct, frozen=True):
    count: int
    body: "tuple[Command | Repeat, ...]"


ThreadCommands = tuple[Command | Repeat, ...]


class Plan(Struct, frozen=True):
    """One program a host thread, the memory that they use, and where the outputs end."""

    threads: tuple[ThreadCommands, ...]
    allocations: Mapping[str, Allocation] = {}
    results: tuple[Piece, ...] = ()

    def commands(self) -> Iterator[tuple[Command, int]]:
        """Each command as written, with the number of times that it runs."""
        for program in self.threads:
            yield from counted(program)


def counted(program: Iterable[Command | Repeat], times: int = 1) -> Iterator[tuple[Command, int]]:
    """Each command of `program` as written, with the number of times that it runs."""
    for item in program:
        if isinstance(item, Repeat):
            yield from counted(item.body, times * item.count)
        else:
            yield item, times


def unrolled(program: Iterable[Command | Repeat]) -> Iterator[Command]:
    """Every command of `program`, each time that it runs."""
    for item in program:
        if isinstance(item, Repeat):
            for _ in range(item.count):
                yield from unrolled(item.body)
        else:
            yield item


def kind_of(command: Command) -> str:
    """What a timeline calls this command."""
    if isinstance(command, Copy):
        return command.direction
    return "kernel" if isinstance(command, Launch) else type(command).__name__.lower()


def touched(command: Command) -> Iterator[str]:
    """The names of the allocations that `command` uses."""
    if isinstance(command, Copy):
        yield from (end.allocation for end in (command.source, command.target) if end)
    elif isinstance(command, Fill | Map) and command.allocation:
        yield command.allocation
    elif isinstance(command, Launch):
        yield from command.allocations
    elif isinstance(command, Host):
        yield from command.arrays.values()


def _again(command: Launch | Host) -> Hashable:
    """Equal for commands of which the later finds the host prepared by the earlier."""
    if isinstance(command, Host):
        return command.step, command.name
    return command.call or (command.step, command.allocations)


def marked(command: Command, used: set[Hashable], **changes: Any) -> Command:
    """`command` with these `changes`, and marked with what it is the first to use.

    `used` holds what earlier commands have used, and is brought up to date.
    """
    before = len(used)
    used.update(() if isinstance(command, Host) else touched(command))
    first_uses = len(used) - before
    if isinstance(command, Launch | Host):
        key = _again(command)
        changes["first"] = key not in used
        used.add(key)
    return structs.replace(command, first_uses=first_uses, **changes)
