"""How long a launch takes alone, and on what it spends that time.

A timed kernel is split into the time that its memory traffic explains and the rest, and each is
rescaled to the work and the processor at hand. An untimed one is priced from its source where
that has been counted, and is else a roofline.
"""

from msgspec import Struct, structs

from hetsim.core.plan import Timing, Work
from hetsim.core.system import Link, Processor, Warps
from hetsim.model.arithmetic import ceiling, larger, norm, remainder, smaller
from hetsim.model.in_place import crossing
from hetsim.model.occupancy import Times, misses, stretch
from hetsim.model.source import costs_of, from_source
from hetsim.model.warps import resident_groups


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
    up: float = 0.0
    down: float = 0.0


def _memory(work: Work, processor: Processor, bandwidth: float) -> tuple[float, float]:
    """Seconds spent on the memory system, and the bytes that get past the cache."""
    rereads = larger(0, work.bytes - work.footprint)
    hits = rereads * (1 - misses(work.footprint, processor.cache.capacity))
    traffic = work.bytes - hits
    if not processor.caches_mapped:
        traffic = larger(traffic, work.mapped_reads + work.mapped_writes)
    return traffic / bandwidth + hits / processor.cache.bandwidth, traffic


def _stretch(work: Work, processor: Processor, bandwidth: float) -> float:
    """Source says how many work-items a kernel needs. Without it, it is taken to be as a probe."""
    if work.code:
        return from_source(work, processor, bandwidth).stretch
    return stretch(work, processor)


def _amount(work: Work, was: Work) -> float:
    if was.flops and work.flops:
        return work.flops / was.flops
    return work.groups * work.group_size / (was.groups * was.group_size) / work.padding


def _as_timed(work: Work, timing: Timing) -> tuple[Work, float]:
    """The work that was timed, with this one's `code`, and its seconds above the floor."""
    was = timing.work
    if work.code:
        was = structs.replace(was, code=work.code, share=work.share / _amount(work, was))
    # A kernel shorter than the profiler's floor still does some work.
    return was, larger(timing.seconds - timing.processor.kernels.floor, 0.05 * timing.seconds)


def _filled(work: Work, processor: Processor, costs: Warps) -> float:
    """The share of the room in its waves that a launch's work-groups take."""
    waves = work.groups / (processor.units * resident_groups(work, processor, costs))
    return waves / ceiling(waves)


def _waited(work: Work, timing: Timing, processor: Processor, stretched: float) -> float:
    """The stretch of a GPU's kernel that took longer than its source explains.

    The pipes' rates are well known, so the rest is waiting, which a wave pays however empty it is.
    """
    then = timing.processor
    here, there = costs_of(processor), costs_of(then)
    if not (work.code and isinstance(here, Warps) and isinstance(there, Warps)):
        return stretched
    was, body = _as_timed(work, timing)
    source = from_source(was, then, then.bandwidth)
    waiting = source.stretch * _filled(was, then, there) / _filled(work, processor, here)
    return stretched + larger(0, 1 - source.seconds / body) * larger(0, waiting - stretched)


def _rescaled(
    work: Work, timing: Timing, processor: Processor, memory: float
) -> tuple[float, float]:
    """A timed kernel's compute and memory time for this work, whose traffic needs `memory`."""
    (was, body), then = _as_timed(work, timing), timing.processor
    exponent, amount = then.kernels.overlap, _amount(work, was)
    body = body / _stretch(was, then, then.bandwidth)
    explained = larger(_memory(was, then, then.bandwidth)[0], 1e-30)
    peak = then.rate(was.precision)
    compute = larger(remainder(body, explained, exponent), smaller(was.flops / peak, body))

    waiting = smaller(remainder(body, compute, exponent), explained) / explained
    # Arithmetic may hide the traffic altogether; it is still there when the arithmetic shrinks.
    share = larger(waiting, smaller(1, 0.5 * body / explained))
    compute = smaller(compute, remainder(body, share * explained, exponent))
    return compute * amount * peak / processor.rate(work.precision), memory * share


def _declared(work: Work, timing: Timing | None, processor: Processor, bandwidth: float) -> Times:
    """From a time, or else from the flops and bytes that the step states."""
    memory, traffic = _memory(work, processor, bandwidth)
    stretched = _stretch(work, processor, bandwidth)
    if timing:
        compute, memory = _rescaled(work, timing, processor, memory)
        stretched = _waited(work, timing, processor, stretched)
    else:
        arithmetic = work.flops / (processor.rate(work.precision) * processor.kernels.efficiency)
        compute = larger(arithmetic, work.groups / processor.groups.rate)
    return Times(compute * work.padding, memory, traffic, stretched, processor.kernels.overlap)


def _counted(work: Work, processor: Processor, bandwidth: float) -> Times:
    times = from_source(work, processor, bandwidth)
    if processor.caches_mapped:
        return times
    traffic = larger(times.traffic, work.mapped_reads + work.mapped_writes)
    return structs.replace(times, memory=larger(times.memory, traffic / bandwidth), traffic=traffic)


def _carried(work: Work, timing: Timing, processor: Processor, bandwidth: float) -> Times:
    """A timed launch on other hardware: its time changes as the model from source says."""
    then = timing.processor
    there, here = _counted(work, then, then.bandwidth), _counted(work, processor, bandwidth)
    timed, guess = (
        _declared(work, timing, then, then.bandwidth),
        _declared(work, timing, processor, bandwidth),
    )
    seconds = timed.seconds * here.seconds / there.seconds
    # However far the model overshot there, the traffic must still pass through the memory.
    passed = smaller(1, timed.seconds * then.bandwidth / larger(there.traffic, 1))
    seconds = larger(seconds, passed * here.traffic / bandwidth)
    # Nor can arithmetic pass the peak rate. That of integers is of multiplications alone.
    if work.precision != "int32":
        done = smaller(work.flops, timed.seconds * then.rate(work.precision))
        seconds = larger(seconds, done / processor.rate(work.precision))
    # What limits the launch here follows from how each part has changed.
    compute = timed.compute * (here.compute + 1e-30) / (there.compute + 1e-30)
    memory = timed.memory * (here.memory + 1e-30) / (there.memory + 1e-30)
    factor = seconds / (norm(compute, memory, guess.overlap) * guess.stretch)
    return structs.replace(guess, compute=compute * factor, memory=memory * factor)


def _times(work: Work, timing: Timing | None, processor: Processor, bandwidth: float) -> Times:
    if work.code and not timing:
        return _counted(work, processor, bandwidth)
    if work.code and timing and processor is not timing.processor and not work.at_home:
        return _carried(work, timing, processor, bandwidth)
    return _declared(work, timing, processor, bandwidth)


def kernel_time(
    work: Work, timing: Timing | None, processor: Processor, bandwidth: float, link: Link | None
) -> KernelTime:
    """`bandwidth` is what the processor gets from its memory; mapped data lies across `link`."""
    times = _times(work, timing, processor, bandwidth)
    compute, memory, traffic = times.compute, times.memory, times.traffic
    up = down = on_link = 0.0
    if link and work.mapped:
        up, down, on_link = structs.astuple(crossing(work, processor, link))
        local = 1 - work.mapped / work.footprint
        memory, traffic = memory * local, traffic * local
    occupied = norm(compute, memory, times.overlap)
    seconds = occupied * times.stretch
    if link and link.mapped and work.mapped:
        spread_out = occupied / larger(seconds, 1e-30)
        seconds = norm(seconds, on_link, link.mapped.overlap)
        occupied = seconds * spread_out
    return KernelTime(seconds, occupied, compute, memory, traffic, up, down)
