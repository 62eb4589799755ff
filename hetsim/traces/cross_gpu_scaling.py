"""What other hardware does to a recorded kernel's time.

A kernel's arithmetic changes by one factor and its memory traffic by another. A matrix kernel
follows the roofline: it takes as long as the slower of the two. Other kernels follow a mix that
their class sets. No kernel does its known operations or moves its known bytes faster than the peak.
"""

import math

from msgspec import Struct

from hetsim.core.features import SECTOR
from hetsim.core.plan import KernelClass, Launch, Recorded, Timing, Work
from hetsim.core.system import Processor, System, Warps
from hetsim.core.workload import Precision
from hetsim.model.arithmetic import norm
from hetsim.model.kernel.from_source import costs_of
from hetsim.model.kernel.time import kernel_time
from hetsim.model.uncertainty import kernel_scale
from hetsim.traces.kernel_classes import load_bytes
from hetsim.traces.kernel_work import TracedWork

ON_MEMORY: dict[KernelClass, tuple[float, float, float]] = {
    "memory": (0.5, 0.9, 1.0),
    "unknown": (0.0, 0.5, 1.0),
}
"""The least, the likely and the most share of a kernel's time that follows the memory."""
FLOOR = 2e-6
"""So much of a kernel's time is its start and its end, which follow the clock."""
EXPLAINED = 0.3
"""Shapes show what limits a kernel if they account for this share of its time at the peak rates."""
REREAD = 2.0
"""A matrix kernel may move up to so many times the bytes that its shapes or its tiles need."""
DIFFERENT = 1.25
"""It matters what limits a kernel if the possible times differ by more than this factor."""
MATRIX_GAIN = 8.0
"""Matrix units whose rate a system does not give are taken to be so much faster than fp32."""
FEWEST_LANES = 8
"""A GPU's work-group of fewer work-items leaves most lanes of its warp idle."""
IN_FLIGHT = 2
"""A memory-bound kernel's thread is taken to wait for so many loads at once."""
CARRIED = 0.15
"""A time carried across a factor f is uncertain by f to this power."""
OTHER_GPU = 0.05
OTHER_VENDOR = 0.5
"""The further spreads of a time that is carried to another GPU, and to another vendor's."""
OTHER_TILING = 0.5
"""The spread of a matrix kernel on a GPU of another size, for which a library picks other tiles."""
MATRIX_RATES: tuple[Precision, ...] = ("fp16", "bf16", "tf32")


class Move(Struct, frozen=True):
    """From the system that a trace was recorded on, `then`, to `now`.

    `doubt` is the spread of the match between `then` and the real machine. Kernels take
    `kernel_scale` times as long again. Unless `known`, the rates of `then` are a stand-in's.
    """

    then: System
    now: System
    doubt: float = 0.0
    kernel_scale: float = 1.0
    known: bool = True


def vendor(gpu: str) -> str:
    name = gpu.lower()
    marks = ("nvidia", "geforce", "tesla", "quadro")
    return "nvidia" if any(mark in name for mark in marks) else name.partition(" ")[0]


def unrated(system: System, precision: Precision) -> bool:
    """Whether a matrix rate is missing only because a calibration cannot measure it."""
    lacks = precision in MATRIX_RATES and getattr(system.processor("gpu"), precision) is None
    return lacks and bool(system.machine)


def spread(system: System, key: str) -> float:
    origin = system.origins.get(key)
    return origin.spread if origin else 0.0


def too_few_work_items(work: Work, gpu: Processor) -> bool:
    """Whether a launch leaves some of a GPU's units idle, or most of the lanes in each."""
    small = work.groups < gpu.units or work.group_size < FEWEST_LANES
    return small and work.groups > 0 and isinstance(costs_of(gpu), Warps)


class _Factors(Struct, frozen=True):
    """What a move does to the time of a kernel's parts. The first of each list is the likely."""

    arithmetic: list[float]
    memory: list[float]
    least: float  # for the share of the old bandwidth that the kernel is taken to have used
    spread: float


class Carrier:
    """Recorded kernels' times after a move, as likely (`way` 0), or slow (1) or fast (-1)."""

    def __init__(self, move: Move, way: int) -> None:
        self.move, self.way = move, way
        self.old, self.new = move.then.processor("gpu"), move.now.processor("gpu")
        self.clock = self.old.clock / self.new.clock
        self.bandwidths = _bandwidth(move.then), _bandwidth(move.now)
        self.same = self.old == self.new and self.bandwidths[0] == self.bandwidths[1]
        self._sampled: dict[int, tuple[float, bool]] = {}
        self._factors: dict[object, _Factors] = {}

    def carried(self, recorded: Recorded, launch: Launch, seconds: float) -> tuple[float, bool]:
        """The new time of a kernel that took `seconds`, and whether memory then limits it."""
        if timing := launch.timing:
            if id(timing) not in self._sampled:
                self._sampled[id(timing)] = self._from_source(timing)
            factor, on_memory = self._sampled[id(timing)]
            floor = min(seconds, FLOOR)
            return floor * self.clock + (seconds - floor) * factor, on_memory
        balances = self._balances(recorded, launch.work, seconds)
        if self.same:
            return seconds, balances[0] > 1 if balances else recorded.nature == "memory"
        factors = self._factors_of(recorded, launch)
        factor, *ends = _outcomes(recorded.nature, factors, balances)
        if self.way:
            carrying = math.expm1(CARRIED * abs(math.log(factor)))
            factor = (max if self.way > 0 else min)(factor, *ends)
            factor *= self.lean(carrying, factors.spread)
        on_memory = recorded.nature == "memory"
        if balances:
            on_memory = balances[0] * factors.memory[0] > factors.arithmetic[0]
        floor = min(seconds, FLOOR)
        carried = floor * self.clock + (seconds - floor) * factor
        computing, moving = self._bounds(launch.work, recorded.precision, seconds)
        return max(carried, computing, moving), on_memory or moving > max(carried, computing)

    def limit_is_unknown(self, launch: Launch) -> bool:
        """Whether the trace leaves open what limits a kernel, and that matters for this move."""
        recorded = launch.recorded
        if not recorded or launch.timing or recorded.nature in ("memory", "collective"):
            return False
        balances = self._balances(recorded, launch.work, recorded.seconds)
        if balances and not min(balances) < 1 < max(balances) and _shaped(launch.work):
            return False
        factors = self._factors_of(recorded, launch)
        likely = _Factors(factors.arithmetic[:1], factors.memory[:1], factors.least, 0.0)
        outcomes = _outcomes(recorded.nature, likely, balances)
        return max(outcomes) > DIFFERENT * min(outcomes)

    def lean(self, *spreads: float) -> float:
        return float((1 + math.hypot(*spreads)) ** self.way)

    def _balances(self, recorded: Recorded, work: Work, seconds: float) -> tuple[float, ...]:
        """A matrix kernel's memory time over its arithmetic time when it was recorded.

        The likely value comes first, then the least and the most. Other kernels have none.
        """
        intensity = work.intensity if isinstance(work, TracedWork) else None
        if recorded.nature == "memory" or not (intensity or _shaped(work)):
            return ()
        rate, seconds = self.old.rate(recorded.precision), max(seconds, 1e-9)
        if unrated(self.move.then, recorded.precision):
            rate *= MATRIX_GAIN
        ridge, moving = rate / self.bandwidths[0], work.bytes / self.bandwidths[0] / seconds
        if intensity:
            # The known bytes count against arithmetic that took at most the whole time.
            least, likely, most = (
                max(moving, ridge / value if value else math.inf)
                for value in (intensity.most, intensity.likely, intensity.least)
            )
            sure = self.move.known
        else:
            least = likely = most = ridge * work.bytes / work.flops
            sure = self.move.known and max(moving, work.flops / rate / seconds) >= EXPLAINED
        return (likely, least, most * REREAD) if sure else (likely, 0.0, math.inf)

    def _bounds(self, work: Work, precision: Precision, seconds: float) -> tuple[float, float]:
        """The least times for a kernel's known operations, and for its known bytes."""
        if not (self.move.known and (work.flops or work.bytes)):
            return 0.0, 0.0
        computing, (before, after) = 0.0, self.bandwidths
        if not (unrated(self.move.then, precision) or unrated(self.move.now, precision)):
            done = min(work.flops, seconds * self.old.rate(precision))
            computing = done / self.new.rate(precision)
        # What did not pass through the memory in that time was in L2, which may now be smaller.
        moved = min(work.bytes, seconds * before)
        if work.bytes - self.old.cache.capacity <= moved:
            moved = max(moved, work.bytes - self.new.cache.capacity)
        return computing, moved / after

    def _factors_of(self, recorded: Recorded, launch: Launch) -> _Factors:
        work, groups, items, width = launch.work, math.inf, math.inf, 0
        if work.groups:
            groups = work.groups if work.groups < self.old.units else groups
            if recorded.nature == "memory" and not launch.allocations:
                items, width = work.groups * work.group_size, load_bytes(launch.name)
        key = recorded.nature, recorded.precision, groups, items, width
        if key not in self._factors:
            self._factors[key] = self._by_class(*key)
        return self._factors[key]

    def _by_class(
        self, nature: KernelClass, precision: Precision, groups: float, items: float, width: int
    ) -> _Factors:
        """The kernel's `items` threads each load `width` bytes at a time; 0 if nobody knows."""
        then, now, old, new = self.move.then, self.move.now, self.old, self.new
        # More units are of no use to a kernel that left some idle.
        idle = min(1.0, groups / old.units) / min(1.0, groups / new.units)
        arithmetic = [idle * old.rate(precision) / new.rate(precision)]
        if unrated(then, precision) or unrated(now, precision):
            arithmetic.insert(0, idle * old.fp32 / new.fp32)
        used = _within_reach(then, groups)
        memory = [used / _within_reach(now, groups)]
        if width and items:
            per_byte = max(1 / used, _per_byte(then, items, width))
            after = max(1 / _within_reach(now, groups), _per_byte(now, items, width))
            memory, used = [after / per_byte, *memory], 1 / per_byte
        spreads = []
        if old.name != new.name:
            key = "gpu.bandwidth" if nature == "memory" else f"gpu.{precision}"
            spreads += [OTHER_GPU, self.move.doubt, spread(now, key), spread(then, key)]
            spreads.append(OTHER_VENDOR * (vendor(old.name) != vendor(new.name)))
            spreads.append(OTHER_TILING * (nature == "matrix" and old.units != new.units))
        return _Factors(arithmetic, memory, used / self.bandwidths[1], math.hypot(*spreads))

    def _from_source(self, timing: Timing) -> tuple[float, bool]:
        now, work = self.move.now, timing.work
        # How a CPU ran the code says nothing of a GPU, so there the source alone counts.
        carried = timing if type(costs_of(self.old)) is type(costs_of(self.new)) else None
        after = kernel_time(work, carried, self.new, self.bandwidths[1], None)
        on_memory = after.memory > after.compute
        if self.same:
            return 1.0, on_memory
        before = kernel_time(work, timing, timing.processor, self.bandwidths[0], None)
        factor = after.seconds / before.seconds
        if self.way:
            scale = kernel_scale(now, self.way, Launch(name="", work=work, timing=carried))
            factor *= scale * self.lean(self.move.doubt)
        return factor, on_memory


def _shaped(work: Work) -> bool:
    return work.flops > 0 and work.bytes > 0


def _outcomes(nature: KernelClass, factors: _Factors, balances: tuple[float, ...]) -> list[float]:
    """The likely factor on a kernel's time, and then the extremes of those that are possible."""
    pairs = [(a, m) for a in factors.arithmetic for m in factors.memory]
    if balances:
        # A kernel that keeps both busy is hurt by the loss of either, so it is an extreme too.
        both = (1.0,) if min(balances) < 1 < max(balances) else ()
        return [
            max(a / b, m) if b > 1 else max(a, b * m) for a, m in pairs for b in balances + both
        ]
    least, likely, most = ON_MEMORY.get(nature, ON_MEMORY["unknown"])
    mixes = [a * (1 - on) + m * on for a, m in pairs for on in (likely, least, most)]
    if nature == "memory":
        mixes[0] = max(mixes[0], factors.least)
    return mixes


def _within_reach(system: System, groups: float) -> float:
    """The bandwidth that so many work-groups can use: a unit receives a sector in each cycle."""
    gpu = system.processor("gpu")
    return min(_bandwidth(system), min(groups, gpu.units) * SECTOR * gpu.clock)


def _bandwidth(system: System) -> float:
    return min(system.processor("gpu").bandwidth, system.memory_of("gpu")[1].bandwidth)


def _per_byte(system: System, items: float, width: int) -> float:
    """By Little's law, a kernel gets no more than its bytes in flight in each wait for memory."""
    gpu = system.processor("gpu")
    if not isinstance(costs := costs_of(gpu), Warps):
        return 1 / _bandwidth(system)
    wait = costs.latency.l2 / gpu.clock + costs.latency.memory
    in_flight = min(items, gpu.units * gpu.groups.resident) * IN_FLIGHT * width
    return norm(1 / _bandwidth(system), wait / in_flight, costs.norm_exponent)
