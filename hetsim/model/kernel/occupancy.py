"""How far a launch fills a processor's units and its cache."""

from msgspec import Struct, structs

from hetsim.core.features import SECTOR
from hetsim.core.kernel_counts import KernelCounts
from hetsim.core.plan import Work
from hetsim.core.system import Processor
from hetsim.model.arithmetic import TINY, ceiling, larger, norm, smaller


class Times(Struct, frozen=True):
    """Seconds in the units and on memory, were the launch spread evenly over a full device.

    `traffic` is the bytes that reach the memory, and the launch takes `stretch` times longer than
    the two together, which combine as a norm with the exponent `norm_exponent`.
    """

    compute: float
    memory: float
    traffic: float
    stretch: float
    norm_exponent: float

    @property
    def spread_out(self) -> float:
        """The launch's seconds if it filled the device evenly."""
        return norm(self.compute, self.memory, self.norm_exponent)

    @property
    def seconds(self) -> float:
        return self.spread_out * self.stretch

    def scaled_to(self, seconds: float) -> "Times":
        factor = seconds / self.seconds
        return structs.replace(self, compute=self.compute * factor, memory=self.memory * factor)

    def at_least(self, compute: float = 0.0, memory: float = 0.0, seconds: float = 0.0) -> "Times":
        """These times, raised to lower bounds on either part or on the whole launch."""
        whole = larger(larger(self.seconds, seconds), larger(compute, memory))
        compute, memory = larger(self.compute, compute), larger(self.memory, memory)
        # A bound that is raised does not add to the other part, so both may shrink to fit.
        spread = norm(compute, memory, self.norm_exponent)
        fit = smaller(1, whole / spread)
        return Times(
            compute * fit, memory * fit, self.traffic, whole / spread / fit, self.norm_exponent
        )


def padded_share(work: Work) -> float:
    """The share of its counted source that a launch costs, if each work-group costs a full one.

    Counts from this very size already have the partly filled work-groups of the undivided launch.
    """
    assert work.counts is not None
    return work.share * work.padding * (work.rounding if work.counts.resized else 1.0)


def in_waves(
    work: Work, processor: Processor, compute: float, memory: float, traffic: float, overlap: float
) -> Times:
    """A launch's times, with its arithmetic and its traffic each stretched by whole waves."""
    in_units = (compute + TINY) * wave_quantisation(work, processor)
    on_memory = memory * wave_quantisation(work, processor, processor.memory_units)
    both = norm(in_units, on_memory, overlap) / norm(compute + TINY, memory, overlap)
    return Times(compute, memory, traffic, both, overlap)


def wave_quantisation(work: Work, processor: Processor, units: float | None = None) -> float:
    """How much longer whole waves, the tail and too few work-items make a launch."""
    groups, units = processor.groups, processor.units if units is None else units
    waves = ceiling(work.groups / units)
    present = smaller(waves * work.group_size, groups.resident)
    tail = groups.tail * smaller(1, (work.groups - 1) / units)
    return (waves + tail) * units / work.groups * larger(1, groups.saturating / present)


def misses(footprint: float, capacity: float) -> float:
    """The share of rereads that miss: none while the data fits, and all at twice that size."""
    return smaller(1, larger(0, footprint / larger(capacity, 1) - 1))


def past_cache(
    work: Work, code: KernelCounts, capacity: float, burst: float
) -> tuple[float, float, float]:
    """The bytes that are streamed from memory and to it, and those that scattering adds.

    What an earlier kernel left stays in the cache if all that this step touches, in all its parts,
    fits there. A lone sector costs `burst` bytes, and one that is changed in part must be fetched
    as well.
    """
    part = min(work.footprint / code.allocated, work.share * code.moved / _touched(code))
    cold = misses(work.parts * part * _touched(code), capacity)
    scattered = part * cold * code.split * burst
    for gather in code.gathers:
        asked = work.share * larger(gather.sectors * SECTOR, gather.lines * burst)
        again = larger(0, asked * (1 + gather.partial) - part * gather.footprint)
        scattered = scattered + again * (1 - smaller(1, capacity / gather.reach))
    return part * larger(code.fresh, cold * code.read), part * cold * code.written, scattered


def _touched(code: KernelCounts) -> float:
    return max(code.read + code.blind, 1.0)
