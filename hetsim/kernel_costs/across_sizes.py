"""One time for a kernel that was profiled at several sizes, which never falls as the work grows.

Taking the nearest profile would make the time jump wherever another becomes the nearest. Instead,
each profile bounds the time: if the model scales a profile's time by r, the true factor is taken
to lie between r^(1 - DOUBT) and r^(1 + DOUBT). So near profiles bound it tightly and far ones
loosely. Every bound grows with the work, and so does an estimate that is clipped to them in turn.
"""

from collections.abc import Sequence

from msgspec import structs

from hetsim.core.plan import AnalysedStep, Timing
from hetsim.model.kernel.time import body_of, kernel_time, with_body

DOUBT = 0.6


def blended(timings: Sequence[Timing], now: AnalysedStep) -> Timing:
    """The first of `timings`, adjusted so that it scales to a time for `now` that suits them all.

    Where they disagree, an earlier one wins.
    """
    # Partly filled work-groups are left to the model, so that the adjustment changes smoothly.
    groups = now.work.groups / now.work.rounding
    work = structs.replace(now.work, counts=now.counts, groups=groups, rounding=1.0)
    estimates = [
        kernel_time(work, each, each.processor, each.processor.bandwidth, None).seconds
        for each in timings
    ]
    seconds = estimates[0]
    for timing, estimate in reversed(list(zip(timings, estimates, strict=True))):
        ratio = estimate / body_of(timing)
        low, high = sorted(estimate * ratio**power for power in (-DOUBT, DOUBT))
        seconds = min(max(seconds, low), high)
    return with_body(timings[0], body_of(timings[0]) * seconds / estimates[0])
