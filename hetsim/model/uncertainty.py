"""How wrong a prediction may be.

The plan is simulated twice more: once with every parameter and kernel at the slow end of its range,
and once with all at the fast end. `System.uncertainty` adds the errors of the model itself.
"""

import math
from enum import IntEnum
from functools import partial

from hetsim.core.features import SECTOR
from hetsim.core.plan import Copy, Launch, Plan, Timing
from hetsim.core.system import Spreads, System, parameters
from hetsim.model.arithmetic import TINY
from hetsim.model.kernel.occupancy import wave_quantisation
from hetsim.model.simulator.streams import simulate

NEGLIGIBLE_SHARE = 0.05
"""Rereads and sparse accesses widen an interval once they pass this share of the mapped bytes."""


class Bound(IntEnum):
    """An end of an interval, or the prediction itself.

    The value is an exponent: a time with a relative error e is `(1 + e) ** bound` times as long.
    """

    FAST = -1
    NOMINAL = 0
    SLOW = 1

    def of(self, spreads: Spreads) -> float:
        """The relative error on this side of the prediction."""
        return spreads.above if self is Bound.SLOW else spreads.below


ENDS = (Bound.FAST, Bound.SLOW)


def interval(plan: Plan, system: System, seconds: float) -> tuple[float, float]:
    """Bounds that hold the measured time nine times in ten, around the predicted `seconds`."""
    low, high = (
        simulate(plan, at_bound, partial(kernel_scale, system, bound)).seconds
        for bound, at_bound in _systems_at_ends(system)
    )
    below, above = least_spreads(plan, system)
    return min(low, seconds / (1 + below)), max(high, seconds * (1 + above))


def least_spreads(plan: Plan, system: System) -> tuple[float, float]:
    """The least relative distance from a prediction to the low and the high end of its interval."""
    errors = system.uncertainty
    commands = [command for command, _ in plan.commands()]
    launches = [command for command in commands if isinstance(command, Launch)]
    on_gpu = [launch for launch in launches if launch.device == "gpu"]
    chunked = len({launch.queue for launch in on_gpu}) > 1
    if system.link and any(isinstance(c, Copy) and c.pageable for c in commands):
        least = errors.chunked_pageable if chunked else Spreads(errors.pageable, errors.pageable)
    elif chunked:
        least = errors.chunked
    else:
        least = Spreads(errors.repeat, errors.shared_link if system.link else errors.repeat)
    if not 0 < len(on_gpu) < len(launches):
        return least.below, least.above
    link_is_busy = system.link and (chunked or any(launch.work.mapped for launch in on_gpu))
    co_run_above = errors.busy_co_run if link_is_busy else errors.co_run.above
    return max(least.below, errors.co_run.below), max(least.above, co_run_above)


_last_ends: list[tuple[System, list[tuple[Bound, System]]]] = []


def _systems_at_ends(system: System) -> list[tuple[Bound, System]]:
    """The system at both bounds. The last answer is kept, as most calls in a row are alike."""
    for known, ends in _last_ends[:]:
        if known is system:
            return ends
    ends = [(bound, _system_at(system, bound)) for bound in ENDS]
    _last_ends[:] = [(system, ends)]
    return ends


def _system_at(system: System, bound: Bound) -> System:
    """The system with each parameter moved by its spread towards `bound`."""
    values = {}
    for key, origin in system.origins.items():
        slower, value = parameters.kinds()[key].slower, parameters.get(system, key)
        # An untimed kernel's own bounds cover the efficiency, and a timed one does not use it.
        if not (origin.spread and slower) or value is None or "efficiency" in key:
            continue
        spread = origin.spread
        if "enqueue" in key.split("."):
            spread = max(spread, bound.of(system.uncertainty.enqueue))
        value *= (1 + spread) ** (bound * slower)
        if parameters.is_share(key):
            value = min(value, 1.0)
        elif key.endswith("norm_exponent"):
            value = max(value, 1.0)
        values[key] = value
    return parameters.replaced(system, values)


def kernel_scale(system: System, bound: int, launch: Launch) -> float:
    """The factor on a launch's time at the fast or the slow `Bound`.

    Independent errors add in quadrature.
    """
    bound = Bound(bound)
    zero_copy = _zero_copy_error(system, bound, launch)
    if launch.timing:
        errors = _rescaling_errors(system, launch, launch.timing)
    elif launch.work.counts:
        errors = (launch.work.counts.spread, *_source_errors(system, bound, launch))
    else:
        return _roofline_scale(system, bound, launch) * (1 + zero_copy) ** bound
    return (1 + math.hypot(zero_copy, *errors)) ** bound


def _zero_copy_error(system: System, bound: Bound, launch: Launch) -> float:
    """The error of the traffic that a kernel sends across the link."""
    work, errors = launch.work, system.uncertainty
    if not (system.link and launch.device == "gpu" and work.mapped):
        return 0.0
    irregular = (
        work.mapped_reads > (1 + NEGLIGIBLE_SHARE) * work.mapped_inputs
        or work.misaligned_reads + work.misaligned_writes > 0
        or SECTOR * (work.sparse_reads + work.sparse_writes) > NEGLIGIBLE_SHARE * work.mapped
    )
    error = errors.zero_copy_rereads if irregular else 0.0
    if bound is Bound.SLOW:
        error += errors.counted_traffic if work.counts else errors.declared_traffic
    return error


def _source_errors(system: System, bound: Bound, launch: Launch) -> tuple[float, ...]:
    """The errors of a kernel that is priced from its source alone."""
    processor, errors = system.processor(launch.device), system.uncertainty
    table = "cores" if processor.cores else "warps"
    origin = system.origins.get(f"{launch.device}.{table}.functions.div")
    is_cpu = processor.cores or launch.device == "cpu"
    return (
        errors.idle_units * max(0.0, 1 - launch.work.groups / processor.units),
        bound.of(errors.cpu_source if is_cpu else errors.gpu_source),
        0.0 if origin and origin.source == "measured" else errors.typical_costs,
    )


def _roofline_scale(system: System, bound: Bound, launch: Launch) -> float:
    """The factor on the roofline time of a kernel that has neither a measured time nor source."""
    work, processor, errors = launch.work, system.processor(launch.device), system.uncertainty
    efficiency = processor.kernels.efficiency
    if bound is not Bound.SLOW:
        compute_bound = work.flops * processor.bandwidth > work.bytes * processor.fp32
        return min(efficiency, errors.untimed_fastest) if compute_bound else errors.untimed_fastest
    unstated = 1.0 if work.flops else errors.unstated_flops
    if launch.device == "gpu":
        return errors.untimed_gpu * unstated
    # Code that is not vectorised does about one operation a cycle on each core.
    scalar = work.flops / (processor.units * processor.clock)
    compute = work.flops / processor.rate(work.precision) / efficiency
    roofline = max(compute, work.bytes / processor.bandwidth, TINY)
    return max(errors.untimed_cpu * unstated, scalar / roofline)


def _rescaling_errors(system: System, launch: Launch, timing: Timing) -> tuple[float, ...]:
    """The errors of a measured time that is rescaled to this launch and this processor."""
    source, target, errors = timing.processor, system.processor(launch.device), system.uncertainty
    ratios = target.fp32 / source.fp32, target.bandwidth / source.bandwidth
    distance = max(abs(math.log(ratio)) for ratio in ratios)
    filled = 1 / wave_quantisation(launch.work, target)
    filled_when_timed = 1 / wave_quantisation(timing.work, source)
    return (
        timing.spread,
        errors.underfilled * abs(filled - filled_when_timed),
        math.expm1(errors.rescaling * distance),
        errors.other_processor if target.name != source.name else 0.0,
    )
