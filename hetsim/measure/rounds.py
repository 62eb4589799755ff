"""The one timing loop: shuffled rounds, and the statistics that say when to stop."""

import math
import random
import statistics
import time
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from typing import TypeVar

from msgspec import Struct, structs

from hetsim.core.errors import InputError
from hetsim.core.progress import Progress, silent

K = TypeVar("K")
MAX_ROUNDS = 10_000
FEWEST_ROUNDS = 3
"""Rounds that are taken even past the time budget."""
SINGLE_RUN = 0.2
"""The uncertainty that is assumed for a time which was measured only once."""
REPORT_SECONDS = 0.5
"""The least time between two reports of progress."""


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
    # The median's rank is binomial, with a standard deviation of sqrt(count) / 2. 90% of a normal
    # distribution lies within 1.645 standard deviations.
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
    """Yield the cases to time in each round, shuffled. The caller appends to `times`.

    A case is never timed back to back, so a burst of noise spoils one sample of every case and the
    median of none. Once the time budget is spent, three rounds are enough.

    The cases in `on_cpu` come last. The host thread sleeps while they run, and for some
    milliseconds after it wakes, enqueueing a command takes up to 50% longer.
    """
    shuffler, deadline = random.Random(seed), clock() + rule.seconds
    for done in range(rule.most):
        unsteady = done < rule.least or any(uncertainty(t) > rule.steady for t in times.values())
        if not unsteady or (done >= FEWEST_ROUNDS and clock() > deadline):
            return
        yield sorted(shuffler.sample(list(times), len(times)), key=on_cpu.__contains__)


def pilot(run: Callable[[], float], runs: int = 3) -> float:
    """A rough time to choose sizes or settings by: the fastest of a few back-to-back runs."""
    return min(run() for _ in range(runs))


def time_cases(
    cases: Mapping[K, Callable[[], float | None]],
    rule: Rule,
    progress: Progress = silent,
    *,
    seed: int = 0,
    on_cpu: Container[K] = (),
    earlier: Mapping[K, Sequence[float]] | None = None,
    after_round: Callable[[], None] = lambda: None,
    clock: Callable[[], float] = time.monotonic,
) -> dict[K, list[float]]:
    """Time the cases in shuffled rounds until `rule` says to stop, and return each one's seconds.

    Each case is a function that runs once and returns its seconds. If it returns None it has
    failed: it is not run again, and is left out of the result. `on_cpu` are the cases that use the
    CPU device, and `earlier` are times that some cases have already, which count as their first.
    """
    times = {case: list((earlier or {}).get(case, ())) for case in cases}
    # A run's cost to the budget includes restoring its inputs, which its measured time leaves out.
    costs = {case: list(seconds) for case, seconds in times.items()}
    overall = structs.replace(rule, seconds=math.inf) if rule.per_case else rule
    fewest = 1 if rule.per_case else FEWEST_ROUNDS
    started, reported = clock(), -math.inf
    for done, order in enumerate(rounds(times, overall, seed, clock, on_cpu)):
        due = _within_budget(order, costs, rule) if rule.per_case else order
        for position, case in enumerate(due):
            if clock() - reported > REPORT_SECONDS:
                reported, rounds_done = clock(), done + position / len(due)
                by_time = min((reported - started) / max(rule.seconds, 1e-9), rounds_done / fewest)
                progress("timing", min(1.0, max(rounds_done / rule.most, by_time)))
            before = clock()
            seconds = cases[case]()
            if seconds is None:
                del times[case], costs[case]
            else:
                times[case].append(seconds)
                costs[case].append(clock() - before)
        after_round()
    return times


def _within_budget(order: list[K], costs: Mapping[K, Sequence[float]], rule: Rule) -> list[K]:
    """The cases that have never been timed or, once all have, those with time left."""
    if untimed := [case for case in order if not costs[case]]:
        return untimed
    allowed = affordable_runs({case: statistics.fmean(costs[case]) for case in costs}, rule)
    return [case for case in order if len(costs[case]) < allowed[case]]
