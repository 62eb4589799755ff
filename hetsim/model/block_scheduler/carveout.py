"""The split of an SM's on-chip memory between L1 and shared memory.

From Volta on, L1 and shared memory are one array, and the part that serves as shared memory is the
carve-out. The first kernel to arrive on an idle SM sets it, and it stays until the SM is idle
again. A later kernel that needs a larger carve-out must wait for the SM to drain. One that can run
has to make do with the L1 that is left. A GPU with no `gpu.groups.carveout_step` has no such split.
"""

import math

from msgspec import Struct

from hetsim.core.features import LINE
from hetsim.core.plan import Work
from hetsim.core.system import Processor
from hetsim.core.system.scheduler import Scheduler
from hetsim.model.kernel.occupancy import shared_memory_per_block


class Carveout(Struct, frozen=True):
    """A kernel's carve-out. Sizes are fractions of the SM's largest possible carve-out."""

    required: float = 1.0  # the smallest size at which the kernel reaches its full occupancy
    preferred: float = 1.0  # the size that the kernel sets when it arrives on an idle SM
    l1_lines: float = math.inf  # left beside the preferred size, in lines as requests are counted


def carveout_of(work: Work, blocks_per_sm: int, gpu: Processor) -> Carveout:
    """The carve-out of a kernel of which `blocks_per_sm` blocks fit on an SM.

    The driver reserves more than the kernel needs, which lets other kernels join it. With h for
    `gpu.scheduler.carveout_headroom` and n for `blocks_per_sm`, it reserves enough for h n + 1
    blocks, up to the fraction `gpu.scheduler.carveout_spare_limit` of the largest carve-out.
    """
    sm, rules = gpu.groups, gpu.scheduler or Scheduler()
    if not (sm.local_memory and sm.carveout_step):
        return Carveout()
    largest, step = sm.local_memory, sm.carveout_step

    def with_headroom(blocks: float) -> float:
        return min(rules.carveout_headroom * blocks + 1, sm.slots or math.inf)

    def fraction_for(size: float) -> float:
        return _supported_size(min(size, largest), largest, step, rules.smallest_carveout) / largest

    per_block = shared_memory_per_block(work.local_memory, sm)
    needed = blocks_per_sm * per_block
    spare = min(with_headroom(blocks_per_sm) * per_block, rules.carveout_spare_limit * largest)
    # Blocks that declare no shared memory may still take the driver's reserved bytes.
    reserved = with_headroom(sm.resident // work.group_size) * shared_memory_per_block(0, sm)
    preferred = fraction_for(max(needed, spare, reserved))
    # The whole array is taken to be the next multiple of the step above the largest carve-out:
    # 256 KiB on an H100, whose largest is 228 KiB.
    array = (largest // step + 1) * step
    return Carveout(fraction_for(needed), preferred, (array - preferred * largest) / LINE)


def _supported_size(wanted: float, largest: float, step: float, smallest_in_steps: float) -> float:
    """The smallest carve-out, in bytes, that the SM supports and that holds `wanted` bytes.

    Small sizes double from the smallest up to two steps. Large ones lie whole steps below the
    largest. On an H100 that gives 8, 16, 32, 64, 100, 132, 164, 196 and 228 KiB.
    """
    size = smallest_in_steps * step
    while 0 < size <= 2 * step:
        if size >= wanted:
            return min(size, largest)
        size *= 2
    return largest - (largest - wanted) // step * step
