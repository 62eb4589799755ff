"""Which plans are worth their cost on a large grid, judged by its sampled points.

A plan's worth is the root mean square, over the points, of the share of the score that it saves.
"""

from bisect import bisect, insort
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from itertools import islice
from operator import itemgetter

import numpy as np
from msgspec import structs

from hetsim.core.strategy import Strategy
from hetsim.studies.search import Search, Values

WORTH = 0.003
"""A plan that is worth less is not tried, and not kept."""

Tried = list[tuple[float, Values]]
"""CPU shares, each with its scores."""


def _worth(scores: Values, best: Values) -> Values:
    return np.sqrt(np.mean(np.maximum(0, 1 - scores / best) ** 2, axis=-1))


class ThriftySearch(Search):
    """Leaves out a co-run that is worth little, by the scores of the same plan at other shares."""

    @cached_property
    def _seen(self) -> set[Strategy]:
        """What was worth little once stays so."""
        return set()

    def _try(self, strategies: Iterable[Strategy]) -> bool:
        return super()._try(self._promising(strategies))

    def _promising(self, strategies: Iterable[Strategy]) -> Iterator[Strategy]:
        best, noted, tried = np.inf, 0, defaultdict[Strategy, Tried](list)
        for strategy in (s for s in strategies if s not in self._seen):
            self._seen.add(strategy)
            if strategy in self.outcomes:
                continue
            for known, scores in islice(self.scores.items(), noted, None):
                best = np.minimum(best, scores)
                insort(tried[_unshared(known)], (known.cpu_share, scores), key=itemgetter(0))
            noted, share, own = len(self.scores), strategy.cpu_share, tried[_unshared(strategy)]
            place = bisect(own, share, key=itemgetter(0))
            floors = [*_floors(share, own[:place][::-1]), *_floors(share, own[place:])]
            if not floors or _worth(np.max(floors, axis=0), best) >= WORTH:
                yield strategy


def _unshared(strategy: Strategy) -> Strategy:
    return structs.replace(strategy, cpu_share=0.0)


def _floors(share: float, side: Tried) -> Iterator[Values]:
    """What a score at `share` is not under, by those on one `side` of it, nearest first."""
    # Neither processor's time shrinks by more than its work does.
    for near, scores in side[:1]:
        yield scores * (share / near if share < near else (1 - share) / (1 - near))
        # And the longer of two times that follow the share in straight lines is convex in it.
        for far, theirs in side[1:2]:
            yield scores + (scores - theirs) * (share - near) / (near - far)


def worth_keeping(scores: Mapping[Strategy, Values]) -> list[Strategy]:
    """A few strategies, beside which all the others together are worth little."""
    strategies, table = list(scores), np.array(list(scores.values()))
    least, best, kept = table.min(axis=0), np.inf, list[Strategy]()
    while not kept or _worth(least, best) > WORTH:
        index = int(_worth(least, np.minimum(table, best)).argmin())
        kept.append(strategies[index])
        best = np.minimum(best, table[index])
    return kept
