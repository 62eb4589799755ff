"""Local memory on units that carve it from their first cache, and change that only when idle."""

import math

from hetsim.core.features import LINE
from hetsim.core.system import Groups

WORD = 4
RESERVED = 1024
"""Bytes that a group takes beyond its own, on a unit that has more than whole steps for that."""
SMALL = (0.25, 0.5, 1, 2)
"""The sizes, in steps, that a unit can carve below those that lie whole steps under its most."""


def taken(local_memory: int, unit: Groups) -> int:
    """The bytes that a group takes, in whole words: NVIDIA's driver reports one byte for none."""
    reserves = unit.carveout_step and (unit.local_memory or 0) % unit.carveout_step
    return local_memory // WORD * WORD + RESERVED * bool(reserves)


def carvings(local_memory: int, group_size: int, held: int, unit: Groups) -> tuple[float, float]:
    """As shares of a unit's most: the least that a kernel runs in, and what it sets up when first.

    The least is for the groups that the unit has `held`. An idle unit prepares for one more than
    twice as many, as long as that leaves half for the cache, and for as many that ask for nothing.
    """
    if not (unit.local_memory and unit.carveout_step):
        return 1.0, 1.0
    most, step, slots = unit.local_memory, unit.carveout_step, unit.slots or math.inf

    def share(wanted: float) -> float:
        if wanted > SMALL[-1] * step:
            return 1 - (most - wanted) // step * step / most
        return min(1.0, *(size * step / most for size in SMALL if size * step >= wanted))

    each, bare = taken(local_memory, unit), taken(0, unit)
    spare = min(min(2 * held + 1, slots) * each, most / 2)
    others = min(2 * (unit.resident // group_size) + 1, slots) * bare
    return share(held * each), share(min(most, max(held * each, spare, others)))


def cache_lines(carved: float, unit: Groups) -> float:
    """The lines that a unit's first cache keeps beside this share of its most local memory.

    Together they are the next whole step above that most.
    """
    if not (unit.local_memory and unit.carveout_step):
        return math.inf
    whole = (unit.local_memory // unit.carveout_step + 1) * unit.carveout_step
    return (whole - carved * unit.local_memory) / LINE
