"""A kernel's time on a CPU, predicted from its source.

An OpenCL driver gives each work-group to one core, as a loop over its work-items. Some drivers,
such as PoCL, vectorise that loop only if the kernel has no loops of its own. Others, such as
Intel's, vectorise loops too, unless the kernel already computes on vector types.
"""

from msgspec import structs

from hetsim.core.features import WARP
from hetsim.core.kernel_counts import KernelCounts
from hetsim.core.plan import Work
from hetsim.core.system import Cores, Functions, Processor
from hetsim.core.system.files import part
from hetsim.model.arithmetic import larger, norm, smaller
from hetsim.model.kernel.occupancy import padded_share
from hetsim.model.kernel.roofline import Times, in_waves, past_cache

PRICED_APART = ("special", "int_div", "barrier", "atomic")
"""The classes of instruction that have a cost of their own."""


def on_cores(work: Work, processor: Processor, costs: Cores, bandwidth: float) -> Times:
    """The launch's compute and memory times, if memory gives it `bandwidth` bytes per second."""
    counts = work.counts
    assert counts is not None
    if counts.issued.get("fp64"):
        processor.rate("fp64")
    executed = counts
    if costs.lanes is not None and counts.vector_arithmetic:
        costs = _one_at_a_time(costs)
    elif costs.lanes is not None:
        executed = _in_simd_lanes(counts, costs)
    cycles = padded_share(work) * _cycles(executed, processor, costs)
    compute = cycles / (processor.units * processor.clock) + work.groups / processor.groups.rate
    reads, writes, scattered = past_cache(
        work, counts, processor.cache.capacity, processor.cache.line
    )
    # Write-allocate: the cache also reads the lines of buffers that the kernel only writes.
    traffic = reads + writes * (1 + counts.blind / max(counts.written, 1)) + scattered
    cache_seconds = work.share * counts.moved / processor.cache.bandwidth
    memory = larger(traffic / bandwidth, cache_seconds)
    return in_waves(work, processor, compute, memory, traffic, costs.norm_exponent)


def _one_at_a_time(costs: Cores) -> Cores:
    """The costs when a vectorising driver leaves a kernel as it is, with its own vector types.

    One work-item then pays the whole latency of each instruction, and for each maths function the
    whole call. Issue is not `lanes` times slower, because a core issues more narrow instructions
    per cycle than full-width ones and needs no gathers, so it takes the typical scalar cost.
    """
    assert costs.lanes is not None
    functions = (cycles * costs.lanes for cycles in structs.astuple(costs.functions))
    return structs.replace(
        costs,
        instruction=part("cpu").values["cpu.cores.instruction"],
        step=costs.step * costs.lanes,
        float_step=costs.float_step * costs.lanes,
        division=costs.division * costs.lanes,
        functions=Functions(*functions),
    )


def _in_simd_lanes(counts: KernelCounts, costs: Cores) -> KernelCounts:
    """The counts for a driver that runs `costs.lanes` work-items in each SIMD instruction.

    Its calibrated costs are per lane of a full vector. As in a GPU's warp, a lane costs the same
    when it is masked off, and a float4 operation takes four instructions. Work-items at the end of
    a work-group's row that fill no vector run one at a time, each at the cost of a whole vector:

        slowdown = (full vectors + leftover work-items) * lanes / work-items in a row
    """
    assert costs.lanes is not None
    vectors, leftover = divmod(counts.row_items, costs.lanes)
    lanes_paid = WARP * (vectors + leftover) * costs.lanes / counts.row_items
    lanes_paid = lanes_paid * (1 + counts.divergent * ((costs.masking or 1.0) - 1))
    instructions = {kind: count * lanes_paid for kind, count in counts.issued.items()}
    # Atomics run one active work-item at a time.
    instructions["atomic"] = counts.instructions.get("atomic", 0.0)
    return structs.replace(
        counts,
        instructions=instructions,
        calls={name: count * lanes_paid for name, count in counts.functions.items()},
        active=lanes_paid,
    )


def _cycles(counts: KernelCounts, processor: Processor, costs: Cores) -> float:
    """Core cycles for the whole launch.

        cycles = norm(max(issue, dependency chains) + long operations, cache misses) + atomics

    `norm` is the p-norm with p = `costs.norm_exponent`: between the larger of the two and their
    sum.
    """
    instructions = counts.instructions
    plain = sum(count for kind, count in instructions.items() if kind not in PRICED_APART)
    issue = plain * (costs.vectorised if counts.straight else costs.instruction)
    issue = issue + instructions.get("barrier", 0.0) * costs.barrier
    long_operations = sum(n * getattr(costs.functions, name) for name, n in counts.calls.items())
    long_operations = long_operations + instructions.get("int_div", 0.0) * costs.division
    miss_cycles = 0.0
    for gather in counts.gathers:
        in_private = smaller(1, costs.private / gather.reach)
        in_memory = 1 - smaller(1, processor.cache.capacity / gather.reach)
        cycles_per_line = (1 - in_private) * (
            1 - in_memory
        ) * costs.cache + in_memory * costs.memory * processor.clock
        miss_cycles = miss_cycles + gather.lines * cycles_per_line
    # Out-of-order execution overlaps cache misses with other instructions, but not with atomics.
    cycles = norm(
        larger(issue, _chains(counts, costs)) + long_operations, miss_cycles, costs.norm_exponent
    )
    return cycles + instructions.get("atomic", 0.0) * costs.atomic + counts.atomics * costs.shared


def _chains(counts: KernelCounts, costs: Cores) -> float:
    """Cycles spent on loop-carried dependency chains.

    If a work-item has fewer instructions between barriers than the core's out-of-order window
    holds, the chains of consecutive work-items overlap, and only that share of them counts.
    """
    instructions = counts.instructions
    total = max(sum(instructions.values()), 1.0)
    steps = counts.carried * counts.active
    float_steps = min(
        steps, sum(instructions.get(kind, 0.0) for kind in ("fp32", "fp64", "int_mul"))
    )
    between_barriers = total / (counts.items + instructions.get("barrier", 0.0))
    exposed = smaller(1, between_barriers / costs.window)
    return exposed * (float_steps * costs.float_step + (steps - float_steps) * costs.step)
