"""A CPU: a core runs a work-group as a loop over its work-items, in vectors if the driver can."""

from hetsim.core.kernel_counts import KernelCounts
from hetsim.core.plan import Work
from hetsim.core.system import Cores, Processor
from hetsim.model.arithmetic import larger, norm, smaller
from hetsim.model.kernel.occupancy import Times, in_waves, padded_share, past_cache

CACHE_LINE = 64
PRICED_APART = ("special", "int_div", "barrier", "atomic")


def on_cores(work: Work, processor: Processor, costs: Cores, bandwidth: float) -> Times:
    code = work.counts
    assert code is not None
    if code.issued.get("fp64"):
        processor.rate("fp64")
    cycles = padded_share(work) * _cycles(code, processor, costs)
    compute = cycles / (processor.units * processor.clock) + work.groups / processor.groups.rate
    reads, writes, scattered = past_cache(work, code, processor.cache.capacity, CACHE_LINE)
    # A cache fetches a line before it writes part of it.
    traffic = reads + writes * (1 + code.blind / max(code.written, 1)) + scattered
    cached = work.share * code.moved / processor.cache.bandwidth
    memory = larger(traffic / bandwidth, cached)
    return in_waves(work, processor, compute, memory, traffic, costs.norm_exponent)


def _cycles(code: KernelCounts, processor: Processor, costs: Cores) -> float:
    counts = code.instructions
    plain = sum(count for kind, count in counts.items() if kind not in PRICED_APART)
    issue = plain * (costs.vectorised if code.straight else costs.instruction)
    issue = issue + counts.get("barrier", 0.0) * costs.barrier
    longer = sum(n * getattr(costs.functions, name) for name, n in code.calls.items())
    longer = longer + counts.get("int_div", 0.0) * costs.division
    waits = 0.0
    for gather in code.gathers:
        near = smaller(1, costs.private / gather.reach)
        far = 1 - smaller(1, processor.cache.capacity / gather.reach)
        each = (1 - near) * (1 - far) * costs.cache + far * costs.memory * processor.clock
        waits = waits + gather.lines * each
    # A core runs other instructions while it waits, but not while it calls or holds a lock.
    cycles = norm(larger(issue, _chains(code, costs)) + longer, waits, costs.norm_exponent)
    return cycles + counts.get("atomic", 0.0) * costs.atomic + code.atomics * costs.shared


def _chains(code: KernelCounts, costs: Cores) -> float:
    """Cycles of the chains through loops' iterations, less what neighbouring work-items overlap."""
    counts = code.instructions
    total = max(sum(counts.values()), 1.0)
    steps = code.carried * code.active
    slow = min(steps, sum(counts.get(kind, 0.0) for kind in ("fp32", "fp64", "int_mul")))
    between_barriers = total / (code.items + counts.get("barrier", 0.0))
    exposed = smaller(1, between_barriers / costs.window)
    return exposed * (slow * costs.float_step + (steps - slow) * costs.step)
