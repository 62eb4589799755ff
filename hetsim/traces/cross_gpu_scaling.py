"""Scales a recorded kernel's time to another GPU.

The change of GPU multiplies the time of a kernel's arithmetic by a factor a, and that of its memory
traffic by a factor m. The kernel's own factor depends on what is known about it:

    with its source    the kernel model's time on the new GPU over its time on the old one
    a matrix kernel    max(a, r * m) / max(1, r), the roofline
    any other kernel   a * (1 - s) + m * s

Here r is the kernel's memory time over its arithmetic time on the old GPU, and s is the share that
`MEMORY_SHARES` gives its class. A small fixed part of every kernel follows only the clock. No
kernel does its known operations or moves its known bytes faster than the new GPU's peak.
"""

import math

from msgspec import Struct

from hetsim.core.plan import KernelClass, Launch, Recorded, Timing, Work
from hetsim.core.system import Processor, Recordings, System, Warps
from hetsim.core.workload import Precision
from hetsim.model.arithmetic import norm
from hetsim.model.kernel.from_source import costs_of, is_gpu_like
from hetsim.model.kernel.time import rescale, transferable
from hetsim.model.uncertainty import Bound, kernel_scale
from hetsim.traces.kernel_classes import load_bytes
from hetsim.traces.kernel_work import TracedWork

MEMORY_SHARES: dict[KernelClass, tuple[float, float, float]] = {
    "memory": (0.5, 0.9, 1.0),
    "unknown": (0.0, 0.5, 1.0),
}
"""The least, the likely and the largest share of a kernel's time that follows the memory."""
EXPLAINED = 0.3
"""Tensor shapes show a kernel's bottleneck if they explain this share of its time at peak rates."""
REREAD = 2.0
"""A matrix kernel may move up to this many times the bytes that its shapes or tiles need."""
DIFFERENT = 1.25
"""A kernel's bottleneck matters if its possible times differ by more than this factor."""
FEWEST_LANES = 8
"""A work-group with fewer work-items than this leaves most lanes of its warp idle."""
ERROR_EXPONENT = 0.15
"""A time that is scaled by a factor f is uncertain by the factor f ** ERROR_EXPONENT."""
OTHER_GPU = 0.05
OTHER_VENDOR = 0.5
"""The extra relative errors of scaling to another GPU, and to another vendor's GPU."""
OTHER_TILING = 0.5
"""The extra error for a matrix kernel on another SM count, where libraries pick other tiles."""
MATRIX_RATES: tuple[Precision, ...] = ("fp16", "bf16", "tf32")


class SystemChange(Struct, frozen=True):
    """The system that a trace was recorded on, and the one to predict it on."""

    source: System
    target: System
    error: float = 0.0  # the relative error of `source` as a description of the real machine
    kernel_scale: float = 1.0  # the user's own factor on every kernel's time
    known: bool = True  # false if the rates of `source` are those of a stand-in GPU


def rate_is_missing(system: System, precision: Precision) -> bool:
    """Whether a matrix rate is missing only because a calibration cannot measure it."""
    lacks = precision in MATRIX_RATES and getattr(system.processor("gpu"), precision) is None
    return lacks and bool(system.machine)


def spread(system: System, key: str) -> float:
    """The relative error of one of the system's parameters."""
    origin = system.origins.get(key)
    return origin.spread if origin else 0.0


def too_few_work_items(work: Work, gpu: Processor) -> bool:
    """Whether a launch leaves some of a GPU's SMs idle, or most of the lanes in each warp."""
    small = work.groups < gpu.units or work.group_size < FEWEST_LANES
    return small and work.groups > 0 and is_gpu_like(gpu)


class _Factors(Struct, frozen=True):
    """The factors on the times of a kernel's two parts. Each list starts with the likely value."""

    arithmetic: list[float]
    memory: list[float]
    least: float  # the factor if a memory-bound kernel's traffic ran at the new peak bandwidth
    spread: float  # the relative error of these factors


class KernelScaler:
    """Gives recorded kernels' times on the target, at one end of the interval or as predicted."""

    def __init__(self, change: SystemChange, bound: Bound) -> None:
        self.change, self.bound = change, bound
        self.old, self.new = change.source.processor("gpu"), change.target.processor("gpu")
        self.fixed_time = _assumed(self.old).fixed_time
        self.clock = self.old.clock / self.new.clock
        self.bandwidths = _bandwidth(change.source), _bandwidth(change.target)
        self.same = self.old == self.new and self.bandwidths[0] == self.bandwidths[1]
        self._from_kernel_model: dict[int, tuple[float, bool]] = {}
        self._factors: dict[object, _Factors] = {}

    def scaled(self, recorded: Recorded, launch: Launch, seconds: float) -> tuple[float, bool]:
        """The new time of a kernel that took `seconds`, and whether it is then memory-bound."""
        if timing := launch.timing:
            if id(timing) not in self._from_kernel_model:
                self._from_kernel_model[id(timing)] = self._from_source(timing)
            factor, memory_bound = self._from_kernel_model[id(timing)]
            fixed = min(seconds, self.fixed_time)
            return fixed * self.clock + (seconds - fixed) * factor, memory_bound
        ratios = self._memory_ratios(recorded, launch.work, seconds)
        if self.same:
            return seconds, ratios[0] > 1 if ratios else recorded.kernel_class == "memory"
        factors = self._factors_of(recorded, launch)
        factor, *ends = _possible_factors(recorded.kernel_class, factors, ratios)
        if self.bound:
            scaling_error = math.expm1(ERROR_EXPONENT * abs(math.log(factor)))
            factor = (max if self.bound is Bound.SLOW else min)(factor, *ends)
            factor *= self.margin(scaling_error, factors.spread)
        memory_bound = recorded.kernel_class == "memory"
        if ratios:
            memory_bound = ratios[0] * factors.memory[0] > factors.arithmetic[0]
        fixed = min(seconds, self.fixed_time)
        scaled = fixed * self.clock + (seconds - fixed) * factor
        compute_seconds, memory_seconds = self._bounds(launch.work, recorded.precision, seconds)
        return max(scaled, compute_seconds, memory_seconds), memory_bound or memory_seconds > max(
            scaled, compute_seconds
        )

    def limit_is_unknown(self, launch: Launch) -> bool:
        """Whether the trace hides a kernel's bottleneck, and that matters on the target."""
        recorded = launch.recorded
        if not recorded or launch.timing or recorded.kernel_class in ("memory", "collective"):
            return False
        ratios = self._memory_ratios(recorded, launch.work, recorded.seconds)
        if ratios and not min(ratios) < 1 < max(ratios) and _has_shapes(launch.work):
            return False
        factors = self._factors_of(recorded, launch)
        likely = _Factors(factors.arithmetic[:1], factors.memory[:1], factors.least, 0.0)
        outcomes = _possible_factors(recorded.kernel_class, likely, ratios)
        return max(outcomes) > DIFFERENT * min(outcomes)

    def margin(self, *spreads: float) -> float:
        """The factor that takes a time with these independent relative errors to this bound."""
        return float((1 + math.hypot(*spreads)) ** self.bound)

    def _memory_ratios(self, recorded: Recorded, work: Work, seconds: float) -> tuple[float, ...]:
        """A matrix kernel's memory time over its arithmetic time when it was recorded.

        The likely value comes first, then the least and the most. Other kernels have none.
        """
        intensity = work.intensity if isinstance(work, TracedWork) else None
        if recorded.kernel_class == "memory" or not (intensity or _has_shapes(work)):
            return ()
        rate, seconds = self.old.rate(recorded.precision), max(seconds, 1e-9)
        if rate_is_missing(self.change.source, recorded.precision):
            rate *= _assumed(self.old).matrix_gain
        ridge, memory_seconds = rate / self.bandwidths[0], work.bytes / self.bandwidths[0] / seconds
        if intensity:
            # The known bytes count against arithmetic that took at most the whole time.
            least, likely, most = (
                max(memory_seconds, ridge / value if value else math.inf)
                for value in (intensity.most, intensity.likely, intensity.least)
            )
            sure = self.change.known
        else:
            least = likely = most = ridge * work.bytes / work.flops
            sure = (
                self.change.known and max(memory_seconds, work.flops / rate / seconds) >= EXPLAINED
            )
        return (likely, least, most * REREAD) if sure else (likely, 0.0, math.inf)

    def _bounds(self, work: Work, precision: Precision, seconds: float) -> tuple[float, float]:
        """The least times for a kernel's known operations, and for its known bytes."""
        if not (self.change.known and (work.flops or work.bytes)):
            return 0.0, 0.0
        compute_seconds, (before, after) = 0.0, self.bandwidths
        if not (
            rate_is_missing(self.change.source, precision)
            or rate_is_missing(self.change.target, precision)
        ):
            done = min(work.flops, seconds * self.old.rate(precision))
            compute_seconds = done / self.new.rate(precision)
        # Bytes that the memory could not deliver in that time came from L2, which may shrink.
        moved = min(work.bytes, seconds * before)
        if work.bytes - self.old.cache.capacity <= moved:
            moved = max(moved, work.bytes - self.new.cache.capacity)
        return compute_seconds, moved / after

    def _factors_of(self, recorded: Recorded, launch: Launch) -> _Factors:
        work, groups, items, width = launch.work, math.inf, math.inf, 0
        if work.groups:
            groups = work.groups if work.groups < self.old.units else groups
            if recorded.kernel_class == "memory" and not launch.allocations:
                items, width = work.groups * work.group_size, load_bytes(launch.name)
        key = recorded.kernel_class, recorded.precision, groups, items, width
        if key not in self._factors:
            self._factors[key] = self._by_class(*key)
        return self._factors[key]

    def _by_class(
        self,
        kernel_class: KernelClass,
        precision: Precision,
        groups: float,
        items: float,
        width: int,
    ) -> _Factors:
        """The factors for a kernel whose source is not known.

        `groups` is infinite if the launch filled the old GPU. Each of its `items` threads loads
        `width` bytes at a time, and `width` is 0 if that is unknown.
        """
        source, target, old, new = self.change.source, self.change.target, self.old, self.new
        # More SMs are of no use to a kernel that already left some idle.
        idle = min(1.0, groups / old.units) / min(1.0, groups / new.units)
        arithmetic = [idle * old.rate(precision) / new.rate(precision)]
        if rate_is_missing(source, precision) or rate_is_missing(target, precision):
            arithmetic.insert(0, idle * old.fp32 / new.fp32)
        used = _usable_bandwidth(source, groups)
        memory = [used / _usable_bandwidth(target, groups)]
        if width and items:
            per_byte = max(1 / used, _seconds_per_byte(source, items, width))
            after = max(
                1 / _usable_bandwidth(target, groups), _seconds_per_byte(target, items, width)
            )
            memory, used = [after / per_byte, *memory], 1 / per_byte
        spreads = []
        if old.name != new.name:
            key = "gpu.bandwidth" if kernel_class == "memory" else f"gpu.{precision}"
            spreads += [OTHER_GPU, self.change.error, spread(target, key), spread(source, key)]
            if old.vendor != new.vendor:
                spreads.append(OTHER_VENDOR)
            if kernel_class == "matrix" and old.units != new.units:
                spreads.append(OTHER_TILING)
        return _Factors(arithmetic, memory, used / self.bandwidths[1], math.hypot(*spreads))

    def _from_source(self, timing: Timing) -> tuple[float, bool]:
        """The kernel model's factor on the time, and whether the kernel is then memory-bound."""
        factor, after = rescale(timing, self.bandwidths[0], self.new, self.bandwidths[1])
        memory_bound = after.memory > after.compute
        if self.same:
            return 1.0, memory_bound
        if self.bound:
            launch = Launch(name="", work=timing.work, timing=transferable(timing, self.new))
            factor *= kernel_scale(self.change.target, self.bound, launch)
            factor *= self.margin(self.change.error)
        return factor, memory_bound


def _assumed(gpu: Processor) -> Recordings:
    return gpu.recordings or Recordings()


def _has_shapes(work: Work) -> bool:
    """Whether the operator's tensor shapes give both the kernel's operations and its bytes."""
    return work.flops > 0 and work.bytes > 0


def _possible_factors(
    kernel_class: KernelClass, factors: _Factors, ratios: tuple[float, ...]
) -> list[float]:
    """The likely factor on a kernel's time, and then the extremes of those that are possible."""
    pairs = [(a, m) for a in factors.arithmetic for m in factors.memory]
    if ratios:
        # A kernel that keeps both busy is hurt by the loss of either, so it is an extreme too.
        both = (1.0,) if min(ratios) < 1 < max(ratios) else ()
        return [max(a / b, m) if b > 1 else max(a, b * m) for a, m in pairs for b in ratios + both]
    least, likely, most = MEMORY_SHARES.get(kernel_class, MEMORY_SHARES["unknown"])
    mixes = [a * (1 - on) + m * on for a, m in pairs for on in (likely, least, most)]
    if kernel_class == "memory":
        mixes[0] = max(mixes[0], factors.least)
    return mixes


def _usable_bandwidth(system: System, groups: float) -> float:
    """The bandwidth that this many work-groups can use. An SM receives one sector a cycle."""
    gpu = system.processor("gpu")
    return min(_bandwidth(system), min(groups, gpu.units) * gpu.cache.sector * gpu.clock)


def _bandwidth(system: System) -> float:
    return min(system.processor("gpu").bandwidth, system.memory_of("gpu")[1].bandwidth)


def _seconds_per_byte(system: System, items: float, width: int) -> float:
    """The time per byte for `items` threads that each load `width` bytes at a time.

    By Little's law, their bandwidth is at most the bytes in flight over the memory's latency.
    """
    gpu = system.processor("gpu")
    if not isinstance(costs := costs_of(gpu), Warps):
        return 1 / _bandwidth(system)
    wait = costs.latency.l2 / gpu.clock + costs.latency.memory
    in_flight = min(items, gpu.units * gpu.groups.resident) * _assumed(gpu).loads_in_flight * width
    return norm(1 / _bandwidth(system), wait / in_flight, costs.norm_exponent)
