"""How many of a kernel's waiting groups each unit gets. Units that are alike are only counted."""

import math
from collections.abc import Sequence

ROUNDS = 10
"""Sets `heap_depth`: 10 makes it 2.2 for one group of two warps a scheduler to each unit."""
UNEVEN = 7
"""Behind a kernel that streams at the memory's full rate, room opens so many times as slowly."""


def deal(groups: int, counts: Sequence[int], rooms: Sequence[int]) -> list[tuple[int, int]]:
    """Deal `groups` to `counts` of units that have `rooms`, each to the one with the most left.

    For each count: the groups on every one of its units, and how many of them get one more.
    Ties go to the earliest. The groups must fit.
    """
    if len(counts) == 1:
        return [divmod(groups, counts[0])]
    level = max(rooms)
    while level and groups >= (
        step := sum(c for c, r in zip(counts, rooms, strict=True) if r >= level)
    ):
        drop = min(groups // step, level - max((r for r in rooms if r < level), default=0))
        groups, level = groups - drop * step, level - drop
    dealt = []
    for count, own in zip(counts, rooms, strict=True):
        more = min(groups, count) if own >= level else 0
        groups -= more
        dealt.append((max(0, own - level), more))
    return dealt


def piled(
    groups: int, counts: Sequence[int], rooms: Sequence[int], heap: int, own: Sequence[bool]
) -> list[list[tuple[int, int]]]:
    """Like `deal`, but a unit gets a `heap` of groups, or all that it holds, before the next.

    Of those with the same room, units that have the kernel's `own` groups come first.
    For each count: numbers of its units, with the groups on each. Nothing if they do not fit so.
    """
    parts: list[list[tuple[int, int]]] = [[] for _ in counts]
    for index in sorted(range(len(counts)), key=lambda index: (-rooms[index], not own[index])):
        if each := min(heap, rooms[index]):
            full = min(counts[index], groups // each)
            rest = (groups - full * each) * (full < counts[index])
            parts[index], groups = [(full, each), (1, rest)], groups - full * each - rest
    return [] if groups else parts


def heap_depth(groups_per_unit: float, warps: float, crowded: float) -> float:
    """How deep groups land that have waited behind a kernel that is so `crowded` in the memory.

    Room opens on one unit after another, and each round gives a group to all that have any. So
    the first gets one in every round, and d rounds place a number that grows as d squared.
    """
    return math.sqrt(ROUNDS * (1 + (UNEVEN - 1) * crowded) * groups_per_unit / warps)


def last_wave(groups: int, places: int, layer: int) -> int:
    """The groups that have not ended when the last one starts, if they end a `layer` at a time."""
    return groups if groups <= places else places - (places - groups) % min(layer, places)
