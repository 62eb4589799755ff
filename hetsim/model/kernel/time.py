"""How long a launch takes alone, and on what it spends that time.

A kernel whose source has been counted is priced from that, and a measured time corrects the
price by a factor that does not depend on the processor at hand. Without source, a
measured time is split into what the memory traffic explains and the rest, and each is rescaled.
With neither, the kernel is a roofline.

Each of these grows with the work and shrinks with the hardware's rates, and so do the physical
bounds that are applied last. That is why more hardware or less work is never slower.
"""

from msgspec import Struct, structs

from hetsim.core.plan import Timing, Work
from hetsim.core.system import Link, Processor, Warps
from hetsim.model.arithmetic import TINY, ceiling, larger, norm, remainder, smaller
from hetsim.model.kernel.from_source import costs_of, from_source
from hetsim.model.kernel.gpu import resident_groups
from hetsim.model.kernel.occupancy import Times, in_waves, misses, padded_share, wave_quantisation
from hetsim.model.kernel.zero_copy import crossing

LEAST_BODY = 0.05
"""The share of a measured time that is taken to be work, even under the profiler's floor."""


class KernelTime(Struct, frozen=True):
    """Seconds that each resource would need if the kernel filled the device, and `seconds` in all.

    `occupied` is the time for which it takes the whole device; a partial wave makes that less than
    `seconds`. `traffic` is the bytes that reach the device's memory.
    """

    seconds: float
    occupied: float
    compute: float
    memory: float
    traffic: float
    h2d: float = 0.0
    d2h: float = 0.0


def _memory(work: Work, processor: Processor, bandwidth: float) -> tuple[float, float]:
    """Seconds spent on the memory system, and the bytes that get past the cache."""
    rereads = larger(0, work.bytes - work.footprint)
    hits = rereads * (1 - misses(work.footprint, processor.cache.capacity))
    traffic = work.bytes - hits
    if not processor.caches_mapped:
        traffic = larger(traffic, work.mapped_reads + work.mapped_writes)
    # A hit is never slower than a miss, even if only the memory has been made faster.
    return traffic / bandwidth + hits / larger(processor.cache.bandwidth, bandwidth), traffic


def _amount(work: Work, was: Work) -> float:
    if was.flops and work.flops:
        return work.flops / was.flops
    return work.groups * work.group_size / (was.groups * was.group_size) / work.padding


def body_of(timing: Timing) -> float:
    """A measured time above the profiler's floor."""
    return larger(timing.seconds - timing.processor.kernels.floor, LEAST_BODY * timing.seconds)


def with_body(timing: Timing, body: float) -> Timing:
    """`timing`, with the time whose `body_of` is `body`."""
    seconds = min(body + timing.processor.kernels.floor, body / LEAST_BODY)
    return structs.replace(timing, seconds=seconds)


def _roofline(work: Work, processor: Processor, bandwidth: float) -> Times:
    """From the flops and bytes that the step states."""
    memory, traffic = _memory(work, processor, bandwidth)
    arithmetic = work.flops / (processor.rate(work.precision) * processor.kernels.efficiency)
    compute = larger(arithmetic * work.rounding, work.groups / processor.groups.rate) * work.padding
    return in_waves(work, processor, compute, memory, traffic, processor.kernels.norm_exponent)


def _rescaled(
    work: Work, timing: Timing, body: float, processor: Processor, bandwidth: float
) -> Times:
    """From a measured time, split by the flops and bytes that the step states.

    `body` is what the measured launch would have taken if spread evenly over a full device.
    """
    was, then = timing.work, timing.processor
    exponent = then.kernels.norm_exponent
    explained = larger(_memory(was, then, then.bandwidth)[0], TINY)
    peak = then.rate(was.precision)
    compute = larger(remainder(body, explained, exponent), smaller(was.flops / peak, body))

    waiting = smaller(remainder(body, compute, exponent), explained) / explained
    # Arithmetic may hide the traffic altogether; it is still there when the arithmetic shrinks.
    share = larger(waiting, smaller(1, 0.5 * body / explained))
    compute = smaller(compute, remainder(body, share * explained, exponent))

    amount = _amount(work, was) * work.padding * work.rounding / was.rounding
    compute = compute * amount * peak / processor.rate(work.precision)
    memory, traffic = _memory(work, processor, bandwidth)
    return in_waves(
        work, processor, compute, memory * share, traffic, processor.kernels.norm_exponent
    )


def _corrected(work: Work, timing: Timing, processor: Processor, bandwidth: float) -> Times:
    """From source, corrected by a measured time.

    The time is first rescaled to this work on the processor that measured it. It then changes by
    the ratio of what the source gives on the two processors.
    """
    then, body, amount = timing.processor, body_of(timing), _amount(work, timing.work)
    was = structs.replace(timing.work, counts=work.counts, share=work.share / amount)
    # A time that is rescaled to less data gains nothing from that data fitting in a cache, so
    # neither may the two times from source that are compared.
    parts = max(work.parts, was.footprint / max(work.footprint, 1))
    as_cold = structs.replace(work, parts=parts)
    as_timed = from_source(was, then, then.bandwidth)
    there = from_source(as_cold, then, then.bandwidth)
    here = from_source(as_cold, processor, bandwidth)
    timed = _rescaled(work, timing, body / as_timed.stretch, then, then.bandwidth)
    compute = timed.compute * (here.compute + TINY) / (there.compute + TINY)
    memory = timed.memory * (here.memory + TINY) / (there.memory + TINY)
    traffic = _memory(work, processor, bandwidth)[1]
    correction = timed.spread_out / there.spread_out

    costs, its_costs = costs_of(processor), costs_of(then)
    if isinstance(costs, Warps) and isinstance(its_costs, Warps):
        # A GPU's waits belong to neither part alone, so the whole time is corrected.
        modelled = max(as_timed.seconds, _memory(was, then, then.bandwidth)[0])
        if amount > 1:  # more data may no longer fit in the cache, which only the source shows
            correction = max(correction, body / modelled)
        times = Times(compute, memory, traffic, here.stretch, timed.norm_exponent)
        times = times.scaled_to(correction * here.seconds)
        # If a kernel measures slower than its source explains, the difference is treated as
        # latency. Every wave pays it, even a partly filled one.
        explained = min(1, modelled / body)
        waves = _waves(work, processor, costs) / _waves(was, then, its_costs)
        times = times.at_least(seconds=explained * times.seconds + (1 - explained) * body * waves)
    else:
        # An error in the arithmetic must not multiply the time of a slower memory.
        times = in_waves(work, processor, compute, memory, traffic, timed.norm_exponent)
        times = times.scaled_to(smaller(times.seconds, correction * here.seconds))
    # However far the model overshot there, the traffic must still pass through the memory.
    passed = smaller(1, body * then.bandwidth / larger(as_timed.traffic, 1))
    return times.at_least(seconds=passed * here.traffic / bandwidth)


def _waves(work: Work, processor: Processor, costs: Warps) -> float:
    """A launch's whole waves, times a work-group's share of the work and the clock's period."""
    waves = ceiling(work.groups / (processor.units * resident_groups(work, processor, costs)))
    return waves * padded_share(work) / work.groups / processor.clock


def _within_peak(work: Work, timing: Timing | None) -> float:
    """The stated flops, or fewer if a measured time shows that so many cannot have been done."""
    if not (timing and timing.work.flops):
        return work.flops
    possible = body_of(timing) * timing.processor.rate(work.precision)
    return work.flops * smaller(1, possible / timing.work.flops)


def _times(work: Work, timing: Timing | None, processor: Processor, bandwidth: float) -> Times:
    if not work.counts:
        if timing:
            body = body_of(timing) / wave_quantisation(timing.work, timing.processor)
            return _rescaled(work, timing, body, processor, bandwidth)
        return _roofline(work, processor, bandwidth)
    if timing:
        times = _corrected(work, timing, processor, bandwidth)
    else:
        times = from_source(work, processor, bandwidth)
    if work.flops:
        times = times.at_least(compute=_within_peak(work, timing) / processor.rate(work.precision))
    if not processor.caches_mapped:
        traffic = larger(times.traffic, work.mapped_reads + work.mapped_writes)
        times = structs.replace(times.at_least(memory=traffic / bandwidth), traffic=traffic)
    return times


def kernel_time(
    work: Work, timing: Timing | None, processor: Processor, bandwidth: float, link: Link | None
) -> KernelTime:
    """`bandwidth` is what the processor gets from its memory; mapped data lies across `link`."""
    local = 1 - work.mapped / work.footprint if link and work.mapped else 1.0
    # Only the local share of the traffic takes the memory's time.
    times = _times(
        work, timing, processor, bandwidth if local == 1 else bandwidth / max(local, 1e-6)
    )
    seconds, occupied = times.seconds, times.spread_out
    h2d = d2h = 0.0
    if link and work.mapped:
        h2d, d2h, on_link = structs.astuple(crossing(work, processor, link))
        assert link.mapped is not None
        seconds = norm(seconds, on_link, link.mapped.norm_exponent)
        occupied = seconds / times.stretch
    return KernelTime(
        seconds, occupied, times.compute, times.memory, times.traffic * local, h2d, d2h
    )
