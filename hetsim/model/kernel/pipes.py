"""What a kernel demands of an SM's execution pipes, of L1 and of L2.

The same demands give a kernel's time alone, and what it leaves to a kernel that shares its SMs.
They are in issue slots: the time of one fp32 multiply-add for 32 threads at the peak rate.
"""

from msgspec import Struct

from hetsim.core.features import LINE, SECTOR, WARP
from hetsim.core.kernel_counts import KernelCounts
from hetsim.core.plan import Work
from hetsim.core.system import Pipes, Processor, Warps
from hetsim.model.arithmetic import ceiling, larger, logarithm, smaller
from hetsim.model.kernel.occupancy import warp_size, warps_per_block
from hetsim.model.kernel.roofline import fetched_bytes


class PipeDemands(Struct, frozen=True):
    """The demands of a kernel's undivided launch."""

    issue: float  # slots in which the warp schedulers issue its instructions
    integer: float  # slots of the integer pipe
    fp64: float  # slots of the double-precision pipe
    special: float  # slots of the special function unit, which also converts types
    alone: float  # slots that the busiest pipe takes when the kernel runs alone, with its stalls
    slot: float  # seconds for which one slot takes the whole device
    l1: float  # seconds for which it takes L1 and shared memory on every SM
    l2: float  # seconds for which its L1 misses and its stores take L2


def pipe_demands(work: Work, gpu: Processor, costs: Warps) -> PipeDemands:
    """Raises `NotApplicableError` if the kernel uses fp64 and the GPU has none."""
    counts, pipes = work.counts, gpu.pipes or Pipes()
    assert counts is not None
    peak, slots = _issue_rate(work, gpu, costs), costs.slots

    def issued(kind: str) -> float:
        return counts.issued.get(kind, 0.0)

    simple = sum(n for kind, n in counts.issued.items() if kind not in ("special", "int_div"))
    simple -= counts.joined
    divisions = issued("int_div") * slots.division
    function_time = function_issues = fp64_function_time = 0.0
    for name, calls in counts.functions.items():
        cost = getattr(costs.functions, name)
        function_time = function_time + calls * cost
        function_issues = function_issues + calls * _instructions(name, cost, pipes)
        if name.endswith("64"):
            fp64_function_time = fp64_function_time + calls * cost

    fp64 = 0.0
    if issued("fp64") or any(name.endswith("64") for name in counts.functions):
        # The functions' costs were measured on a GPU where an fp64 operation takes `slots.double`.
        fp64 = (issued("fp64") + fp64_function_time / slots.double) * peak / gpu.rate("fp64")
    wide = counts.wide * (slots.wide - 1)
    multiplications = issued("int_mul") * peak / gpu.rate("int32")
    integer = larger(counts.logical * slots.integer, multiplications) + wide
    conversions = issued("convert") * slots.conversion
    folded = pipes.folded_addresses * min(issued("address"), issued("local"))
    # A function's measured cost already includes its time in the special function unit.
    in_order = simple / gpu.kernels.efficiency + function_time + divisions + wide
    alone = larger(larger(in_order, integer), larger(conversions, fp64))

    cycle = 1 / (gpu.units * gpu.clock)
    l2_bytes = fetched_bytes(counts.moved / SECTOR, counts.requests, gpu.cache.sector)
    return PipeDemands(
        issue=simple - folded + function_issues + divisions,
        integer=integer,
        fp64=fp64,
        special=issued("special") * pipes.special_slots + conversions,
        alone=alone,
        slot=2 * WARP / peak * lanes_per_counted_lane(work, gpu),
        l1=_l1_cycles(counts, costs) * cycle,
        l2=larger(l2_bytes / gpu.cache.bandwidth, counts.requests * costs.l2_request * cycle),
    )


def lanes_per_counted_lane(work: Work, gpu: Processor) -> float:
    """The SIMD lanes that a kernel occupies on this GPU, over those in the warps that were counted.

    Instructions are counted in warps of 32. Full warps that never diverge cost the same at any
    width W. Two things differ:

    - A block is padded to whole warps, so a block of 32 threads wastes half a wavefront of 64.
    - A wider warp diverges more. If a share e of the lanes is active at a width of 32, then
      e^(log W / log 32) is taken to be active at W. That is exact at W = 1, for code that never
      diverges, and for code that only one thread of a warp runs.
    """
    assert work.counts is not None
    width, counted_lanes = warp_size(gpu), ceiling(work.group_size / WARP) * WARP
    padding = warps_per_block(work, gpu) * width / counted_lanes
    active = min(1.0, max(work.counts.active, 1.0) / WARP * counted_lanes / work.group_size)
    # The lanes that a block never fills cannot diverge.
    filled, counted_filled = smaller(width, work.group_size), min(WARP, max(work.group_size, 2))
    divergence: float = active ** (1 - logarithm(filled) / logarithm(counted_filled))
    return padding * divergence


def _issue_rate(work: Work, gpu: Processor, costs: Warps) -> float:
    """The peak rate in which slots are counted. For an int32 kernel it follows the int32 rate."""
    if work.precision == "int32" and gpu.int32 is not None and costs.slots.product is not None:
        return gpu.int32 * costs.slots.product
    return gpu.fp32


def _instructions(function: str, cost: float, pipes: Pipes) -> float:
    """The instructions that one call issues, given that it takes `cost` slots.

    A function that is faster than a pass through the special function unit is computed there, and
    leaves most of its slots free for other warps.
    """
    if function == "native":
        return cost + (pipes.special_slots > 0) * (1 - cost)
    return cost + (cost < pipes.special_slots) * (pipes.special_issues - cost)


def _l1_cycles(counts: KernelCounts, costs: Warps) -> float:
    """SM cycles of the data path that shared memory and L1 have in common."""
    shared = larger(counts.passes * costs.local, counts.local_bytes / LINE * costs.local_transfer)
    atomics = counts.local_atomics * costs.atomics.local
    global_accesses = larger(counts.loads, counts.lines * costs.l1_line)
    return shared + atomics + global_accesses + counts.issued.get("barrier", 0.0) * costs.barrier
