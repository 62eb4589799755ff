"""Scales a kernel's measured time to parameters at which it was not measured."""

import math
from collections.abc import Sequence
from itertools import combinations

from msgspec import structs

from hetsim.core.plan import AnalysedStep, Timing, Work
from hetsim.core.system import Processor
from hetsim.model.arithmetic import norm
from hetsim.model.kernel.from_source import from_source
from hetsim.model.kernel.roofline import Times
from hetsim.model.kernel.time import body_of, kernel_time, with_body

SCALING_ERROR = 0.6
"""If the model scales a time by r, the true factor lies within r^(1 ± SCALING_ERROR)."""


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


def blended(timings: Sequence[Timing], work: Work, measured: Sequence[float] = ()) -> Timing:
    """One timing for `work`, from a kernel's `timings` at several sizes on one machine.

    Using the nearest would make the time jump wherever another becomes the nearest. Instead, each
    timing gives an estimate with bounds (see `SCALING_ERROR`), which are tight if it is near and
    loose if it is far. The first timing's estimate is clipped to all the bounds. Every bound grows
    with the work, so the result does too.

    Where bounds conflict, the earlier timing wins, which smooths over noise. But if the `measured`
    times (seconds above the launch floor, before any scaling) are given, the result passes through
    all of them: the bounds are widened until they meet, which interpolates between the timings.
    """
    # Partly filled work-groups are left to the model, so that the adjustment changes smoothly.
    work = structs.replace(work, groups=work.groups / work.rounding, rounding=1.0)
    estimates = [
        math.log(kernel_time(work, each, each.processor, each.processor.bandwidth, None).seconds)
        for each in timings
    ]
    bodies = measured or [body_of(each) for each in timings]
    # From here on, times and scale factors are logarithms.
    points = [(at, at - math.log(body)) for at, body in zip(estimates, bodies, strict=True)]
    error = SCALING_ERROR
    if measured:
        points.sort(key=lambda point: abs(point[1]))
        for (one, one_scale), (other, other_scale) in combinations(points, 2):
            if one_scale or other_scale:
                error = max(error, abs(one - other) / (abs(one_scale) + abs(other_scale)))
    result = estimates[0]
    for estimate, scale in reversed(points):
        # However wide the bounds, more work is never faster than what was measured.
        low, high = sorted((estimate - scale * min(error, 1), estimate + scale * error))
        result = min(max(result, low), high)
    return with_body(timings[0], body_of(timings[0]) * math.exp(result - estimates[0]))
