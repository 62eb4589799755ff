"""How a GPU hands blocks to its SMs, and how kernels that share an SM slow one another.

`hetsim.model.block_scheduler` has the formulas in which these parameters are used.
"""

from msgspec import Struct

from hetsim.core.system.quantities import Cost


class Scheduler(Struct, frozen=True, kw_only=True):
    """The behaviour of a GPU's block and warp schedulers. A rule whose parameter is 0 is off.

    With every rule off, blocks spread evenly over the SMs, and the kernels on an SM share its
    pipes in proportion to their demand.
    """

    pile_up: Cost = 0.0  # blocks that had to wait land about sqrt(this) deep on the first free SMs
    pile_up_under_memory_load: Cost = 0.0  # `pile_up` is 1 + this times larger behind a DRAM stream
    pile_up_worst_case: Cost = 0.0  # `pile_up` at the slow end of a prediction's interval
    oldest_first: Cost = 0.0  # fraction of a pipe that older warps can keep from younger ones
    dependency_distance: Cost = 0.0  # instructions that it takes to hide an arithmetic dependency
    yield_interval: Cost = 0.0  # instructions after which a warp usually yields the warp scheduler
    scattered_lines: Cost = 0.0  # lines missed by each load at which loads block L1 for all others
    l1_overflow: Cost = 0.0  # multiple of L1's lines that, requested at once, also blocks L1
    l1_miss_latencies: Cost = 0.0  # memory latencies for which a miss holds a line of L1
    queue_latencies: Cost = 0.0  # memory latencies, at most, behind another kernel's loads in L2
    smallest_carveout: Cost = 0.0  # of shared memory, as a fraction of `groups.carveout_step`
    carveout_headroom: Cost = 0.0  # multiple of a kernel's resident blocks that an SM reserves for
    carveout_spare_limit: Cost = 0.0  # fraction of the largest carve-out that headroom may reach
