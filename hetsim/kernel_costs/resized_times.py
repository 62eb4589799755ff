"""Scales a kernel's measured time to parameters at which it was not measured."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from msgspec import structs

from hetsim.core.plan import AnalysedStep, Timing, Work
from hetsim.core.system import Processor
from hetsim.model.arithmetic import norm
from hetsim.model.kernel.from_source import from_source
from hetsim.model.kernel.roofline import Times
from hetsim.model.kernel.time import body_of, kernel_time, with_body

SCALING_ERROR = 0.6
"""If the model scales a time by r, the true factor lies within r^(1 ± SCALING_ERROR)."""


class _Estimate(NamedTuple):
    """A measured time, scaled by the model to the work in question. Both are logarithms."""

    time: float  # the scaled time
    scale: float  # the factor by which it was scaled


def modelled(step: AnalysedStep, processor: Processor) -> Times:
    """The time of the step's undivided launch, from its source alone."""
    work = structs.replace(step.work, counts=step.counts)
    return from_source(work, processor, processor.bandwidth)


def scaled_by_source(timing: Timing, timed: AnalysedStep, wanted: AnalysedStep) -> Timing:
    """The time that the same processor would take for `wanted`, if `timed` took `timing`.

    The ratio of the measured time to the modelled one is divided between compute and memory, in
    proportion to their shares of the timed launch. So if a kernel was timed while memory-bound,
    any arithmetic that a parameter adds keeps its modelled cost.
    """
    old, new = (modelled(step, timing.processor) for step in (timed, wanted))
    if not old.seconds:
        return timing
    body = body_of(timing)
    ratio, share = body / old.seconds, old.compute / (old.compute + old.memory)
    before, after = (
        norm(t.compute * ratio**share, t.memory * ratio ** (1 - share), t.norm_exponent) * t.stretch
        for t in (old, new)
    )
    seconds = timing.seconds + body * (after / before - 1)
    return structs.replace(timing, seconds=seconds, work=wanted.work)


def blended(
    timings: Sequence[Timing], measured: Sequence[float], work: Work, through_all: bool
) -> Timing:
    """One timing for `work`, from a kernel's `timings` at several sizes on one machine.

    Using the nearest would make the time jump wherever another becomes the nearest. Instead, the
    model scales each timing to `work`, and the estimates are combined so that the result changes
    continuously.

    `measured` has each timing's seconds above the launch floor, before any scaling. Shipped timings
    are smoothed, because they are noisy and close together. A user expects to get their own
    measurements back, so with `through_all` the result passes through each of them.
    """
    # Partly filled work-groups are left to the model, so that the adjustment changes smoothly.
    work = structs.replace(work, groups=work.groups / work.rounding, rounding=1.0)
    estimates = [
        math.log(kernel_time(work, each, each.processor, each.processor.bandwidth, None).seconds)
        for each in timings
    ]
    points = [
        _Estimate(at, at - math.log(body)) for at, body in zip(estimates, measured, strict=True)
    ]
    result = _interpolated(points) if through_all else _smoothed(points)
    return with_body(timings[0], body_of(timings[0]) * math.exp(result - estimates[0]))


def _interpolated(points: Sequence[_Estimate]) -> float:
    """Linear between the nearest smaller and larger measurements; beyond them, the nearest one."""
    nearest, *others = sorted(points, key=lambda point: abs(point.scale))
    opposite = next((point for point in others if point.scale * nearest.scale < 0), None)
    if opposite is None:
        return nearest.time
    share = nearest.scale / (nearest.scale - opposite.scale)
    return nearest.time + share * (opposite.time - nearest.time)


def _smoothed(points: Sequence[_Estimate]) -> float:
    """The first estimate, clipped to every estimate's bounds. If they conflict, the earlier wins.

    The bounds are tight for a near measurement and loose for a far one. Every bound grows with the
    work, so the result does too.
    """
    result = points[0].time
    for point in reversed(points):
        margin = SCALING_ERROR * abs(point.scale)
        result = min(max(result, point.time - margin), point.time + margin)
    return result
