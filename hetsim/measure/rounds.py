"""Timing in shuffled rounds, and the statistics that say when to stop."""

import random
import statistics
import time
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from typing import TypeVar

from msgspec import Struct

from hetsim.core.errors import InputError

K = TypeVar("K")
MAX_ROUNDS = 10_000
FEWEST_ROUNDS = 3
"""Rounds that are taken even past the time budget."""
SINGLE_RUN = 0.2
"""The uncertainty that is assumed for a time which was measured only once."""


class Rule(Struct, frozen=True):
    """How many rounds to take."""

    least: int  # rounds to take even if every median is steady
    most: int  # rounds to take if one is not
    steady: float = 0.0  # the uncertainty, as a fraction, at which a median counts as steady
    seconds: float = float("inf")  # the time budget, which wins over `least`
    per_case: bool = False  # whether slow cases drop out early, so that fast ones keep their rounds


def budget(seconds: float, least: int = 11) -> Rule:
    """The rule for a user who chose no number of rounds."""
    return Rule(least, most=21, steady=0.02, seconds=seconds, per_case=True)


def exactly(count: int) -> Rule:
    """The rule for a number of rounds that the user chose."""
    if not 1 <= count <= MAX_ROUNDS:
        raise InputError(f"rounds is {count}, but must be from 1 to the limit of {MAX_ROUNDS:,}")
    return Rule(count, count)


def uncertainty(times: Sequence[float]) -> float:
    """Half the width of a 90% confidence interval for the median, as a fraction of it."""
    ordered, count = sorted(times), len(times)
    # The median's rank is binomial, with a standard deviation of half the root of the count.
    rank = max(0, round((count - 1 - 1.645 * count**0.5) / 2))
    spread = (ordered[-1 - rank] - ordered[rank]) / (2 * statistics.median(ordered))
    # One or two runs are too few to show their own spread.
    return max(spread, SINGLE_RUN / count) if count < 3 else spread


def affordable_runs(costs: Mapping[K, float], rule: Rule) -> dict[K, int]:
    """How many runs of each case fit in the budget, given the seconds that one run costs.

    The cases share the budget equally, and what a fast case does not need goes to the slower
    ones. Every case gets one run, however slow it is.
    """
    runs, left = {}, rule.seconds
    for index, case in enumerate(sorted(costs, key=costs.__getitem__)):
        share = left / (len(costs) - index)
        runs[case] = max(1, int(min(rule.most, share / max(costs[case], 1e-9))))
        left -= runs[case] * costs[case]
    return runs


def repeat_noise(times: Sequence[float]) -> float:
    """How far the medians of the odd and the even rounds are apart, as a fraction."""
    odd, even = statistics.median(times[::2]), statistics.median(times[1::2] or times)
    return abs(odd - even) / statistics.median(times)


def rounds(
    times: Mapping[K, Sequence[float]],
    rule: Rule,
    seed: int = 0,
    clock: Callable[[], float] = time.monotonic,
    on_cpu: Container[K] = (),
) -> Iterator[list[K]]:
    """The cases to time in each round, shuffled. The caller adds to `times` between rounds.

    A case is never timed back to back: a burst of noise then costs every case one sample, and no
    case its median. Past the time budget, three rounds are enough.

    The cases that run `on_cpu` come last. The host thread sleeps through those, and for some
    milliseconds after it wakes, a command costs it up to half as much again.
    """
    shuffler, deadline = random.Random(seed), clock() + rule.seconds
    for done in range(rule.most):
        unsteady = done < rule.least or any(uncertainty(t) > rule.steady for t in times.values())
        if not unsteady or (done >= FEWEST_ROUNDS and clock() > deadline):
            return
        yield sorted(shuffler.sample(list(times), len(times)), key=on_cpu.__contains__)
