"""A GPU kernel's time from its instruction and traffic counts.

Three things can limit a kernel: the throughput of the SMs' pipes and L1, the throughput of L2 and
DRAM, and the latency of a single warp, which other resident warps hide. They combine as p-norms
whose exponent grows with occupancy. docs/model/kernels.md gives the formulas.
"""

from hetsim.core.features import SECTOR, WARP
from hetsim.core.kernel_counts import KernelCounts
from hetsim.core.plan import Work
from hetsim.core.system import Cache, Processor, Warps
from hetsim.model.arithmetic import ceiling, larger, logarithm, norm, smaller
from hetsim.model.kernel.occupancy import blocks_per_sm, padded_share, warps_per_block
from hetsim.model.kernel.pipes import pipe_demands
from hetsim.model.kernel.roofline import Times, miss_rate, past_cache

REFERENCE_BLOCKS = 8
"""`Warps.norm_exponent` is defined as the exponent with this many blocks resident on an SM."""


def on_warps(work: Work, gpu: Processor, costs: Warps, bandwidth: float) -> Times:
    """The times of a launch that has counts, on a GPU that gets `bandwidth` from its memory."""
    counts, sms, cycle = work.counts, gpu.units, 1 / gpu.clock
    assert counts is not None
    share, resident = padded_share(work), blocks_per_sm(work, gpu)
    demands = pipe_demands(work, gpu, costs)

    # The more that share a resource, the less often it idles. With n of them the exponent is
    # n^growth, so the times of a single one add up. A block's warps load together, but take turns
    # in the pipes.
    growth = logarithm(costs.norm_exponent) / logarithm(REFERENCE_BLOCKS)
    block_exponent = resident**growth
    warp_exponent = (resident * warps_per_block(work, gpu)) ** growth

    # The throughput of the SMs.
    in_sms = share * norm(demands.alone * demands.slot, demands.l1, warp_exponent)
    dispatch = work.groups / gpu.groups.rate

    # The throughput of L2 and DRAM.
    cache = gpu.cache
    reads, writes, scattered = past_cache(work, counts, cache.capacity, costs.burst, cache.sector)
    traffic, to_l2 = reads + writes + scattered, _share_to_l2(work, counts, gpu, resident)
    in_l2 = work.share * (to_l2 * demands.l2 + _atomic_cycles(counts, costs, sms) * cycle)
    dram_bytes = traffic + _write_backs(counts, reads, writes, cache) + writes * (costs.write - 1)
    memory = norm(dram_bytes / bandwidth, in_l2, warp_exponent)

    # The latency of one warp. A batch of loads waits for its slowest, so any miss counts in full.
    l2_misses = reads + scattered * SECTOR / costs.burst
    l2_bytes = larger(work.share * counts.moved * to_l2, 1)
    reach_dram = smaller(1, counts.in_flight * l2_misses / l2_bytes)
    reach_l2 = smaller(1, counts.in_flight * to_l2)
    loads = _load_cycles(counts, costs, reach_l2, reach_dram, gpu.clock) * counts.load_imbalance
    others = _other_cycles(counts, costs, demands.alone) * counts.warp_imbalance
    per_warp = share / (work.groups * ceiling(work.group_size / WARP))  # of the warps counted
    lifetime = (costs.latency.start + per_warp * (loads + others)) * cycle
    stalled = lifetime - per_warp * demands.alone * cycle

    def compute_time(imbalance: float, waves: float) -> float:
        throughput = norm(in_sms * imbalance, dispatch, block_exponent)
        return larger(norm(throughput, stalled * waves, block_exponent), lifetime * waves)

    waves = work.groups / (sms * resident)
    compute = compute_time(1, waves)
    # Wave quantisation: the busiest SM sets the pace, and a partial wave stalls like a full one.
    busiest = ceiling(work.groups / sms) * sms / work.groups
    quantised = compute_time(busiest, ceiling(waves) + counts.group_imbalance - 1)
    stretch = norm(quantised, memory, block_exponent) / norm(compute, memory, block_exponent)
    return Times(compute, memory, traffic, stretch, block_exponent)


def _share_to_l2(work: Work, counts: KernelCounts, gpu: Processor, resident: float) -> float:
    """The share of the blocks' traffic that reaches L2. The rest rereads a table that is in L1.

    L1 is taken to be the on-chip memory that the resident blocks do not use as shared memory.
    """
    if gpu.groups.local_memory is None:
        return 1.0
    l1_capacity = gpu.groups.local_memory - resident * counts.local_memory
    hits = 0.0
    for table in counts.tables:
        rereads = larger(0, table.moved - gpu.units * table.footprint / work.share)
        hits = hits + rereads * (1 - miss_rate(table.footprint, l1_capacity))
    return 1 - hits / max(counts.moved, 1)


def _write_backs(counts: KernelCounts, reads: float, writes: float, l2: Cache) -> float:
    """The dirty bytes that reading new inputs evicts from L2, less those that the launch leaves."""
    if l2.dirty is None or counts.fresh <= counts.read / 2:
        return 0.0
    left_dirty = writes / larger(reads + writes, 1)
    evicted = smaller(reads, l2.capacity if l2.left_over is None else l2.left_over)
    return evicted * larger(0, l2.dirty - left_dirty)


def _atomic_cycles(counts: KernelCounts, costs: Warps, sms: float) -> float:
    """Cycles of global atomics: spread over L2, or serialised at one line or one address."""
    each = costs.atomics
    serialised = larger(counts.hottest_line * each.line, counts.hottest_word * each.word)
    return larger(counts.atomics * each.sector / sms, serialised)


def _load_cycles(
    counts: KernelCounts, costs: Warps, reach_l2: float, reach_dram: float, clock: float
) -> float:
    """The cycles for which all warps wait for global loads.

    Of the batches of loads that miss their block's own data, a share `reach_l2` goes to L2, and a
    share `reach_dram` of those goes on to DRAM.
    """
    latency = costs.latency
    miss_penalty = latency.l2 - latency.l1 + reach_dram * latency.memory * clock
    return counts.rounds * latency.l1 + counts.leaving * reach_l2 * miss_penalty


def _other_cycles(counts: KernelCounts, costs: Warps, slots: float) -> float:
    """The rest of the cycles that all warps would take if each had an SM to itself."""
    latency, issued = costs.latency, counts.issued
    barriers = issued.get("barrier", 0.0)
    # Shared-memory loads between two branches or barriers are in flight together.
    shared = min(issued.get("local", 0.0), issued.get("branch", 0.0) + barriers) * latency.local
    return shared + barriers * latency.barrier + larger(counts.chain * latency.alu, slots)
