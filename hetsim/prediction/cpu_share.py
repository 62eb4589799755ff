"""Which CPU shares of a co-run are worth evaluating: a branch-and-bound search in one variable.

A co-run takes about max(gpu time, cpu time). The first falls and the second rises with the CPU's
share, each roughly in a straight line, so the curve is a V. The points that are already known
bound the curve from below, and the next share to try is the one whose bound is lowest.
"""

import heapq
from bisect import bisect
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import reduce

from hetsim.model.arithmetic import larger, smaller
from hetsim.prediction.search_space import Score

STEP = 0.01
"""A step of a staircase that is lower than this share of the time is not looked for."""
FURTHEST = 8
"""The most shares that are skipped at once in looking for such a step."""


def promising_shares(
    shares: Sequence[float],
    known: Mapping[float, Score],
    alone: tuple[Score, Score],
    to_beat: Score,
    saving: Callable[[Score, Score], float],
    tolerance: float,
) -> Iterator[float]:
    """Yield `shares` until none is left that could save more than `tolerance`.

    The caller adds the score of each share that is yielded to `known`. `alone` has the scores of
    the GPU and of the CPU when each does all the work.
    """
    on_gpu, on_cpu = alone
    # Even with no overhead, a co-run only adds the two processors' rates.
    if saving(on_gpu * on_cpu / (on_gpu + on_cpu), to_beat) <= tolerance:
        return
    # A share's possible saving only falls as more is known, so old values are upper bounds.
    queue = [(-1.0, share) for share in shares if share not in known]
    while queue:
        points, best = sorted(known.items()), reduce(smaller, known.values(), to_beat)
        while queue:
            share = heapq.heappop(queue)[1]
            possible = saving(_lower_bound(share, points, alone), best)
            if possible <= tolerance:
                continue
            if not queue or possible >= -queue[0][0]:
                yield share
                break
            heapq.heappush(queue, (-possible, share))


def shares_beside_the_best(
    shares: Sequence[float], known: Mapping[float, float]
) -> Iterator[float]:
    """Yield shares that bisect the gaps on both sides of the best one in `known`.

    A kernel of few work-groups runs in whole waves, so its curve is a staircase, and the bounds
    of a V can pass over its lowest step. The caller adds each share's score to `known`.
    """
    for side in (1, -1):
        start = min(known, key=known.__getitem__)
        beyond = [share for share in shares[::side] if side * (share - start) > 0]
        worse = next((at for at, share in enumerate(beyond) if share in known), len(beyond))
        # One processor loses this much of its work across a gap, so no more than that is gained.
        while worse > 0 and abs(beyond[worse - 1] - start) > STEP * max(start, 1 - start):
            middle = min(worse // 2, FURTHEST)
            yield (share := beyond[middle])
            if known[share] <= known[start] * (1 + STEP / 4):
                start, beyond, worse = share, beyond[middle + 1 :], worse - middle - 1
            else:
                worse = middle


def _lower_bound(
    share: float, points: Sequence[tuple[float, Score]], alone: tuple[Score, Score]
) -> Score:
    if not points:
        return larger(alone[0] * (1 - share), alone[1] * share)
    # A smaller share may fit in a cache, so its time can shrink faster than the work does.
    bound = larger(alone[0] * (1 - share) ** 2, alone[1] * share**2)
    at = bisect(points, share, key=lambda point: point[0])
    for side in (points[:at][::-1], points[at:]):
        if side:
            near, score = side[0]
            bound = larger(bound, score * min(share / near, (1 - share) / (1 - near)) ** 2)
        if side[1:]:
            # A V lies above the continuation of any line through two of its points.
            far, further = side[1]
            bound = larger(bound, score + (score - further) * (share - near) / (near - far))
    return bound
