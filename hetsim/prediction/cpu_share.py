"""Which CPU shares of a co-run are worth evaluating: a branch-and-bound search in one variable.

A co-run takes about max(gpu time, cpu time). The first falls and the second rises with the CPU's
share, each roughly in a straight line, so the curve is a V. The points that are already known
bound the curve from below, and the next share to try is the one whose bound is lowest.
"""

import heapq
from bisect import bisect
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import reduce
from itertools import pairwise

from hetsim.model.arithmetic import larger, smaller
from hetsim.prediction.search_space import Score

STEP = 0.01
"""A step of a staircase that is lower than this share of the time is not looked for."""
BENDING = 2.0
"""Contention bends the arms of the V. At a distance d in share, by up to this times d²."""
RISE = 0.03
"""A share that is this much slower than the best one is taken to lie past the lowest step."""
MOST_STEPS = 6
"""The most shares that one look for steps evaluates."""


def combined(on_gpu: Score, on_cpu: Score) -> Score:
    """The time of an ideal co-run, which adds the two processors' rates and has no overhead."""
    return on_gpu * on_cpu / (on_gpu + on_cpu)


def promising_shares(
    shares: Sequence[float],
    known: Mapping[float, Score],
    alone: tuple[Score, Score],
    to_beat: Score,
    saving: Callable[[Score, Score], float],
    tolerance: float,
    cache_effects: bool,
) -> Iterator[float]:
    """Yield `shares` until none is left that could save more than `tolerance`.

    The caller adds the score of each share that is yielded to `known`. `alone` has the scores of
    the GPU and of the CPU when each does all the work. With `cache_effects`, a smaller share may
    fit in a cache, so that a processor's time shrinks by up to the square of its share.
    """
    if saving(combined(*alone), to_beat) <= tolerance:
        return
    if shares and not known:
        yield max(shares, key=lambda share: saving(_without_overhead(share, alone), to_beat))
    # A share's possible saving only falls as more is known, so old values are upper bounds.
    queue = [(-1.0, share) for share in shares if share not in known]
    while queue:
        points, best = sorted(known.items()), reduce(smaller, known.values(), to_beat)
        while queue:
            share = heapq.heappop(queue)[1]
            possible = saving(_lower_bound(share, points, alone, 2 if cache_effects else 1), best)
            if possible <= tolerance:
                continue
            if not queue or possible >= -queue[0][0]:
                yield share
                break
            heapq.heappush(queue, (-possible, share))


def shares_on_steps(
    shares: Sequence[float],
    known: Mapping[float, float],
    alone: tuple[float, float],
    to_beat: float,
) -> Iterator[float]:
    """Yield the middles of the gaps between `known` shares in which a lower step could lie.

    A kernel with few work-groups runs in whole waves (wave quantisation), so its curve is a
    staircase, and `promising_shares` can pass over the lowest step. This assumes only that the
    curve falls and then rises. The caller adds each share's score to `known`.
    """
    for _ in range(MOST_STEPS):
        lowest = min(known, key=known.__getitem__)
        best = min(to_beat, known[lowest])
        higher = [share for share, score in known.items() if score > (1 + RISE) * known[lowest]]
        start = max((share for share in higher if share < lowest), default=0.0)
        stop = min((share for share in higher if share > lowest), default=1.0)
        gaps: list[dict[float, float]] = [{}]  # each has the possible saving, by share
        for share in shares:
            saving = 1 - _without_overhead(share, alone) / best
            if share in known:
                gaps.append({})
            elif start < share < stop and saving > STEP:
                gaps[-1][share] = saving
        if not (gap := list(max(gaps, key=lambda savings: sum(savings.values())))):
            return
        yield gap[len(gap) // 2]


def is_staircase(known: Mapping[float, float]) -> bool:
    """Whether two different shares take the same time, or a share lies well above a chord."""
    points = sorted(known.items())
    for (left, first), (right, second) in pairwise(points):
        if right - left > STEP and abs(second / first - 1) < (right - left) / 8:
            return True
    for (left, first), (middle, second), (right, third) in zip(
        points, points[1:], points[2:], strict=False
    ):
        if second > (1 + STEP) * (first + (third - first) * (middle - left) / (right - left)):
            return True
    return False


def _without_overhead(share: float, alone: tuple[Score, Score]) -> Score:
    """The score if each processor's time were in proportion to its share."""
    return larger(alone[0] * (1 - share), alone[1] * share)


def _lower_bound(
    share: float, points: Sequence[tuple[float, Score]], alone: tuple[Score, Score], power: int
) -> Score:
    bound = larger(alone[0] * (1 - share) ** power, alone[1] * share**power)
    at = bisect(points, share, key=lambda point: point[0])
    for side in (points[:at][::-1], points[at:]):
        if side:
            # Allowing for caches, a time shrinks by at most the square of its share of the work.
            near, score = side[0]
            bound = larger(bound, score * min(share / near, (1 - share) / (1 - near)) ** 2)
        if side[1:]:
            # A V lies above the continuation of any line through two of its points.
            far, further = side[1]
            line = score + (score - further) * (share - near) / (near - far)
            bound = larger(bound, line - BENDING * score * (share - near) ** 2)
    return bound
