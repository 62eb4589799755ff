"""How much lanes that run side by side slow one another, in closed form.

Two lanes with B and B' seconds of work that may overlap, and speeds x and x' while they do,
overlap for O = min(B / x, B' / x'). The first loses O (1 - x), which is spread over those commands.
Three lanes on one resource then take at least as long as it needs for all of them.
"""

from collections import Counter
from functools import cache, partial, reduce
from itertools import combinations
from operator import add
from typing import Any

import numpy as np

from hetsim.core.system import System
from hetsim.model.analytic.dependencies import Load
from hetsim.model.costs.commands import D2H, H2D, MEMORIES, Cost, opposed

Grid = Any
"""A float, or an array that broadcasts against the system's figures."""
Counts = tuple[tuple[int, int], ...]
Stretches = dict[tuple[str, tuple[str, ...]], Grid]
CPU_KERNELS = "cpu kernel"


class _Side:
    """Commands of one lane, as counts of costs: their seconds, and their use of each resource."""

    def __init__(self, counts: Counts, costs: list[Cost]) -> None:
        self._needs: dict[str, list[tuple[Grid, int]]] = {}
        for index, count in counts:
            own = costs[index]
            for name, need in {own.engine: own.seconds, **own.needs}.items():
                self._needs.setdefault(name, []).append((need, count))
        self.resources = set(self._needs)
        self.seconds = _total([(costs[index].seconds, count) for index, count in counts]) + 1e-30
        pinned = [
            (costs[i].round_trip, count) for i, count in counts if costs[i].round_trip is not None
        ]
        self.trips = _total(pinned) / self.seconds if pinned else None
        self._uses: dict[str, Grid] = {}

    def use(self, name: str) -> Grid:
        if name not in self._uses:
            self._uses[name] = _total(self._needs[name]) / self.seconds
        return self._uses[name]


def _total(terms: list[tuple[Grid, int]]) -> Grid:
    return reduce(add, [value if count == 1 else value * count for value, count in terms])


def stretches(load: Load, costs: list[Cost], system: System) -> Stretches:
    """For a lane and its rivals, how many times as long its commands take beside them."""
    side = cache(partial(_Side, costs=costs))
    lanes = sorted({lane for (lane, _, _), _ in load})
    together: dict[tuple[str, ...], dict[str, Counter[int]]] = {}
    for (lane, rivals, index), count in load:
        for others in (*combinations(rivals, 1), *combinations(rivals, 2)):
            group = together.setdefault(tuple(sorted((lane, *others))), {})
            group.setdefault(lane, Counter())[index] += count

    def sides(group: tuple[str, ...]) -> list[_Side]:
        """Of each of these lanes, the work that may overlap with all of the others."""
        own = together.get(group, {})
        return [side(tuple(own[lane].items())) for lane in group] if len(own) == len(group) else []

    lost: dict[tuple[str, ...], Grid] = {}
    for pair in combinations(lanes, 2):
        both = sides(pair)
        if both and both[0].resources & both[1].resources:
            (one, other), (x, y) = both, _speeds(both[0], both[1], system)
            overlap = np.minimum(one.seconds / x, other.seconds / y)
            lost[pair] = overlap * (1 - x) / one.seconds
            lost[pair[::-1]] = overlap * (1 - y) / other.seconds

    def paired(lane: str, rivals: tuple[str, ...]) -> Grid:
        return sum((lost[lane, rival] for rival in rivals if (lane, rival) in lost), 1.0)

    factors = {(lane, rivals): paired(lane, rivals) for (lane, rivals, _), _ in load}
    if system.link and CPU_KERNELS in lanes:
        polled = _polled(load, costs)
        factors |= {
            key: factor + polled for key, factor in factors.items() if key[0] == CPU_KERNELS
        }
    for trio in combinations(lanes, 3):
        three = sides(trio)
        if three and (common := set.intersection(*(s.resources for s in three))):
            lengths = [s.seconds * paired(lane, trio) for lane, s in zip(trio, three, strict=True)]
            needed = reduce(
                np.maximum, [sum(s.use(name) * s.seconds for s in three) for name in common]
            )
            short = np.maximum(1.0, needed / reduce(np.maximum, lengths))
            for lane, rivals in factors:
                if lane in trio and {lane, *rivals}.issuperset(trio):
                    factors[lane, rivals] = factors[lane, rivals] * short
    return factors


def _polled(load: Load, costs: list[Cost]) -> Grid:
    """The share of their time that the CPU's kernels lose to the host while the GPU is busy."""
    alone, slowed, in_turn, side_by_side = 1e-30, 1e-30, 0.0, dict[str, Grid]()
    for (lane, rivals, index), count in load:
        seconds = costs[index].seconds * count
        if lane == CPU_KERNELS:
            alone, slowed = alone + seconds, slowed + seconds * costs[index].oversubscription
        elif lane.startswith("gpu") and CPU_KERNELS in rivals:
            if any(rival.startswith("gpu") for rival in rivals):
                side_by_side[lane] = side_by_side.get(lane, 0.0) + seconds
            else:
                in_turn = in_turn + seconds
    busy = in_turn + reduce(np.maximum, side_by_side.values(), 0.0)
    return np.minimum(1.0, busy / slowed) * (slowed / alone - 1)


def least_seconds(load: Load, costs: list[Cost]) -> Grid:
    """The time that the busiest resource needs for all of a load."""
    counts, needs = Counter[int](), dict[str, list[tuple[Grid, int]]]()
    for (_, _, index), count in load:
        counts[index] += count
    for index, count in counts.items():
        for name, need in costs[index].needs.items():
            needs.setdefault(name, []).append((need, count))
    return reduce(np.maximum, map(_total, needs.values()), 0.0)


def _speeds(one: _Side, other: _Side, system: System) -> tuple[Grid, Grid]:
    """The pace of each of two lanes while both run, where 1 is its pace alone."""
    pull: Grid = 1.0
    common = one.resources & other.resources
    for name in common.difference(MEMORIES):
        pull = np.maximum(pull, one.use(name) + other.use(name))
    speeds = [1 / pull, 1 / pull]
    if system.link:
        ways = (H2D, D2H, system.link.duplex.h2d), (D2H, H2D, system.link.duplex.d2h)
        for index, (mine, theirs) in enumerate(((one, other), (other, one))):
            for way, back, duplex in ways:
                if way in mine.resources - theirs.resources and back in theirs.resources:
                    left = 1 - theirs.use(back) * (1 - duplex)
                    use = np.maximum(mine.use(way), 1e-30)
                    most = left / use
                    if mine.trips is not None:
                        most = 1 / opposed(use, mine.trips, theirs.use(back), left)
                    speeds[index] = np.minimum(speeds[index], most)
    for name in filter(common.__contains__, MEMORIES):
        # Each gets half of a memory, and whatever the other leaves of its own half.
        wants = speeds[0] * one.use(name), speeds[1] * other.use(name)
        for index in (0, 1):
            allowed = np.maximum(0.5, 1 - wants[1 - index])
            speeds[index] = speeds[index] * np.minimum(1.0, allowed / (wants[index] + 1e-30))
    return speeds[0], speeds[1]
