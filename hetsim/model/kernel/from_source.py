"""A launch's time from the features of its source. docs/kernel-model.md gives the formulas."""

from collections import deque
from functools import cache

from msgspec import structs

from hetsim.core.errors import NotApplicableError
from hetsim.core.files import convert
from hetsim.core.plan import Work
from hetsim.core.system import Cores, Processor, Warps
from hetsim.core.system.files import nested, part
from hetsim.model.kernel.cpu import on_cores
from hetsim.model.kernel.gpu import on_warps
from hetsim.model.kernel.occupancy import Times


@cache
def typical_warps() -> Warps:
    return convert(nested(part("gpu").values)["gpu"]["warps"], Warps)


@cache
def typical_cores() -> Cores:
    return convert(nested(part("cpu").values)["cpu"]["cores"], Cores)


def costs_of(processor: Processor) -> Warps | Cores:
    """What the processor pays for each operation: its own figures, or else those of its kind."""
    if own := processor.cores or processor.warps:
        return own
    # Only a CPU's unit is kept busy by a single work-item.
    saturating = processor.groups.saturating
    is_cpu = isinstance(saturating, int | float) and saturating <= 1
    return typical_cores() if is_cpu else typical_warps()


def as_built(work: Work, processor: Processor) -> Work:
    """The launch as this processor's driver compiles it. Without fp64, literals become floats.

    Raises `NotApplicableError` if the source needs fp64 and the processor has none.
    """
    if processor.fp64 is not None or work.counts is None:
        return work
    if work.counts.needs_fp64:
        raise NotApplicableError(f"{processor.name} has no fp64, and {work.counts.needs_fp64}")
    return structs.replace(work, counts=work.counts.without_fp64 or work.counts)


_latest: deque[tuple[Work, Processor, float, Times]] = deque(maxlen=8)
"""One launch's cost asks the same few questions several times, and so does its next part's."""


def from_source(work: Work, processor: Processor, bandwidth: float) -> Times:
    """`work` has its `code`, and the processor gets `bandwidth` from its memory."""
    for was, there, rate, times in tuple(_latest):
        if there is processor and rate is bandwidth and was == work:
            return times
    costs, built = costs_of(processor), as_built(work, processor)
    if isinstance(costs, Cores):
        times = on_cores(built, processor, costs, bandwidth)
    else:
        times = on_warps(built, processor, costs, bandwidth)
    _latest.append((work, processor, bandwidth, times))
    return times
