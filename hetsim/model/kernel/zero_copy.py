"""A kernel that works on host memory across a link."""

from msgspec import Struct

from hetsim.core.errors import NotApplicableError
from hetsim.core.features import LINE, SECTOR, WARP
from hetsim.core.plan import Work
from hetsim.core.system import Link, Processor, Warps
from hetsim.model.arithmetic import larger, norm
from hetsim.model.kernel.from_source import costs_of
from hetsim.model.kernel.gpu import resident_groups


class Crossing(Struct, frozen=True):
    """Seconds for which a kernel holds each direction, and `seconds` that it needs for both."""

    h2d: float
    d2h: float
    seconds: float


def crossing(work: Work, processor: Processor, link: Link) -> Crossing:
    """Raises `NotApplicableError` if kernels cannot reach across `link`."""
    if link.mapped is None:
        raise NotApplicableError("this GPU cannot work on host memory in place")
    mapped = link.mapped
    lone = mapped.request or mapped.misaligned
    reads = work.mapped_reads + work.misaligned_reads * mapped.misaligned.h2d
    writes = work.mapped_writes + work.misaligned_writes * mapped.misaligned.d2h
    reads = reads + work.sparse_reads * larger(0, lone.h2d - SECTOR)
    writes = writes + work.sparse_writes * larger(0, lone.d2h - SECTOR)
    distinct = larger(work.mapped_inputs, 1)
    rereads = larger(0, 1 - distinct / larger(work.mapped_reads, 1))
    # The first work-group on each unit finds its cache empty.
    units = processor.memory_units
    later = larger(0, 1 - units / work.groups)
    missed = 1 - rereads * later * mapped.cache / (mapped.cache + distinct)
    h2d, d2h = reads * missed / mapped.bandwidth.h2d, writes / mapped.bandwidth.d2h
    in_turn = work.groups / _resident(work, processor)
    # Each read is asked for in the direction that writes take.
    asked = missed * _requests(work.mapped_reads, work.misaligned_reads, work.sparse_reads)
    sent = _requests(work.mapped_writes, work.misaligned_writes, work.sparse_writes)
    asking = asked * LINE * (1 / mapped.duplex - 1) / mapped.bandwidth.d2h
    # However short they are, requests of both kinds leave one at a time.
    sending = (asked + sent) * lone.d2h / mapped.bandwidth.d2h
    outward = norm(d2h + asking, sending, mapped.norm_exponent) if work.mapped_reads else d2h
    both = norm(h2d, outward * (work.mapped_writes > 0), mapped.norm_exponent)
    # The two directions overlap, but for the first reads and the last writes.
    rounds = _rounds(work)
    turns = larger(1, in_turn / units) * max(1.0, rounds * _crossing_share(work))
    busy = both + larger(0, h2d + d2h - both) / turns
    # The first wave waits for its replies in step. Later ones wait while the link serves others.
    waiting = rounds * missed * mapped.latency * (work.mapped_reads > 0)
    flushing = mapped.latency * (work.mapped_writes > 0)
    later_waves = larger(0, in_turn / processor.units - 1)
    return Crossing(h2d, d2h, larger(busy, waiting * later_waves) + waiting + flushing)


def _requests(size: float, misaligned: float, sparse: float) -> float:
    """One for each line that is touched, each time."""
    return size / LINE + misaligned + (1 - SECTOR / LINE) * sparse


def _resident(work: Work, processor: Processor) -> float:
    if work.counts and isinstance(costs := costs_of(processor), Warps):
        return resident_groups(work, processor, costs)
    return larger(1, processor.groups.resident / work.group_size)


def _crossing_share(work: Work) -> float:
    """The share of the counted traffic to mapped buffers that the step really moves.

    Counts that are scaled by flops grow with the arithmetic, even where the traffic does not.
    """
    if not (work.counts and work.counts.resized):
        return 1.0
    counted = work.share * work.counts.moved * work.mapped_loads
    return min(1.0, (work.mapped_reads + work.mapped_writes) / max(counted, 1.0))


def _rounds(work: Work) -> float:
    """How often a warp waits for loads that cross the link: once, unless its source says more."""
    if work.counts is None:
        return 1.0
    warps = work.groups * -(-work.group_size // WARP)
    return max(1.0, work.share * work.padding * work.counts.leaving * work.mapped_loads / warps)
