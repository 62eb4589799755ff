"""How many of a kernel's waiting blocks each SM gets.

SMs are not listed one by one. Those that hold the same blocks form a class, and the functions here
take two lists with an entry for each class: `sm_counts`, the number of SMs in it, and `capacities`,
the number of further blocks that fit on each of those SMs.
"""

import math
from collections.abc import Sequence

from hetsim.core.system.scheduler import Scheduler

Assignment = list[list[tuple[int, int]]]
"""For each class of SMs, pairs of a number of its SMs and the blocks that each of them gets."""


def spread(blocks: int, sm_counts: Sequence[int], capacities: Sequence[int]) -> Assignment:
    """Give each block in turn to the SM with the most free capacity. The blocks must all fit.

    This is the "most-room" policy that Gilman et al. (SIGMETRICS Performance Evaluation Review,
    2020) found in NVIDIA's block scheduler. A tie goes to the first SM, even if that one is busy.
    """
    if len(sm_counts) == 1:
        each, extra = divmod(blocks, sm_counts[0])
        return [[(extra, each + 1), (sm_counts[0] - extra, each)]]
    classes = list(zip(sm_counts, capacities, strict=True))
    # Fill the emptiest SMs until none has more than `level` free places.
    level = max(capacities)
    while level:
        emptiest_sms = sum([count for count, capacity in classes if capacity >= level])
        if blocks < emptiest_sms:
            break
        next_level = max([capacity for capacity in capacities if capacity < level], default=0)
        rounds = min(blocks // emptiest_sms, level - next_level)
        blocks, level = blocks - rounds * emptiest_sms, level - rounds
    # The remaining blocks are too few for a whole round, so only the first SMs get one more.
    assignment = []
    for count, capacity in classes:
        extra = min(blocks, count) if capacity >= level else 0
        blocks -= extra
        each = max(0, capacity - level)
        assignment.append([(extra, each + 1), (count - extra, each)])
    return assignment


def pile_up(
    blocks: int,
    sm_counts: Sequence[int],
    capacities: Sequence[int],
    depth: int,
    runs_kernel: Sequence[bool],
) -> Assignment:
    """Give one SM `depth` blocks, or as many as fit, before moving on to the next.

    SMs with more free capacity come first and, among equals, the classes that already run this
    kernel. The result is empty if the blocks do not all fit at this depth.
    """
    assignment: Assignment = [[] for _ in sm_counts]
    for index in sorted(range(len(sm_counts)), key=lambda i: (-capacities[i], not runs_kernel[i])):
        if each := min(depth, capacities[index]):
            filled_sms = min(sm_counts[index], blocks // each)
            blocks -= filled_sms * each
            on_last_sm = blocks if filled_sms < sm_counts[index] else 0
            blocks -= on_last_sm
            assignment[index] = [(filled_sms, each), (1, on_last_sm)]
    return [] if blocks else assignment


def pile_up_depth(
    blocks_per_sm: float, warps_per_block: float, memory_load: float, rules: Scheduler
) -> float:
    """How many blocks land on one SM when a kernel has had to wait for an earlier one.

    The earlier kernel's blocks do not all end at once, so SMs become free one after another. Each
    round of dispatch gives a block to every SM that is free by then. The first SM gets a block in
    every round, and the number placed in d rounds grows as d squared. Solving for d gives

        d = sqrt(P (1 + M m) g / w)

    g: the waiting blocks for each SM, were they spread evenly (`blocks_per_sm`)
    w: a block's warps for each warp scheduler (`warps_per_block`)
    m: how far memory bandwidth sets the earlier kernel's pace, from 0 to 1 (`memory_load`);
       the blocks of such a kernel end further apart
    P, M: `gpu.scheduler.pile_up` and `gpu.scheduler.pile_up_under_memory_load`
    """
    unevenness = 1 + rules.pile_up_under_memory_load * memory_load
    return math.sqrt(rules.pile_up * unevenness * blocks_per_sm / warps_per_block)


def blocks_in_last_wave(blocks: int, wave_size: int, retired_together: int) -> int:
    """How many blocks are still resident when a kernel's last block starts.

    The GPU holds `wave_size` blocks, and they end in batches of `retired_together`. If whole waves
    end together, this is the usual partly filled last wave. Smaller batches keep the GPU fuller.
    """
    if blocks <= wave_size:
        return blocks
    return wave_size - (wave_size - blocks) % min(retired_together, wave_size)
