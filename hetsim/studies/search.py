"""The search for the best strategy, on one system or on many at once.

It starts from the sensible strategy of each mode and moves one setting at a time. On many systems
it moves the few strategies that between them are best everywhere.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any, Literal, get_args

import numpy as np
from msgspec import Struct, structs

from hetsim.core.errors import NotApplicableError, unknown
from hetsim.core.strategy import MAX_STREAMS, Strategy
from hetsim.studies.settings import Settings, choose_strategies

Objective = Literal["time", "energy"]
Values = Any
"""An array with one number for each system."""

CHUNKS = (2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256, 384, 512)
STREAMS = (2, 3, 4, 8, 16)
FEW_CHUNKS = 16
SHARE_STEPS = (0.95, 1.05, 0.85, 1.18, 0.7, 1.4)
CO_RUN_MUST_GAIN = 1.05
DOUBLING_MUST_GAIN = 1.005
IN_THE_RUNNING = 0.12
"""A mode is refined where it is within this share of the best, for each step of reach."""
AS_GOOD = 1.005


class Outcome(Struct, frozen=True):
    """A strategy's `seconds`, the `score` to minimise, and the commands it took to find out."""

    seconds: Values
    score: Values
    effort: int


def objective_of(name: str) -> Objective:
    if name not in get_args(Objective):
        raise unknown("objective", name, get_args(Objective))
    return "energy" if name == "energy" else "time"


def handicap(strategy: Strategy) -> float:
    """What a strategy's score is multiplied by, so that a near tie goes to the simpler one."""
    doublings = math.log2(strategy.chunks) + math.log2(strategy.streams) / 4
    doublings += (strategy.order == "stage") / 4 + strategy.copies / 8
    doublings += (strategy.host_memory == "pageable") / 8
    return float(DOUBLING_MUST_GAIN**doublings * CO_RUN_MUST_GAIN ** (strategy.mode == "co-run"))


def family(strategy: Strategy) -> tuple[str, str]:
    return strategy.mode, strategy.on_gpu


def cover(scores: Mapping[Strategy, Values]) -> list[Strategy]:
    """A few strategies such that on each system one of them is as good as the best."""
    strategies, table = list(scores), np.array(list(scores.values()))
    good, chosen = table <= AS_GOOD * table.min(axis=0), []
    while good.size:
        counts = good.sum(axis=1)
        index = int(np.where(counts == counts.max(), table.sum(axis=1), np.inf).argmin())
        chosen.append(strategies[index])
        table, good = table[:, ~good[index]], good[:, ~good[index]]
    return chosen


class Search:
    """`scores` has the handicapped score of each usable strategy that the `settings` allow.

    `measure` raises `NotApplicableError` for an unusable one, and so does this if all are.
    A setting moves up to `reach` steps at a time, until `budget` commands have been measured.
    """

    def __init__(
        self,
        settings: Settings,
        measure: Callable[[Strategy], Outcome],
        strict_engine: bool,
        budget: int,
        reach: int,
    ) -> None:
        self._reach = reach
        self.settings, self._measure, self._left = settings, measure, budget
        self.outcomes: dict[Strategy, Outcome] = {}
        self.scores: dict[Strategy, Values] = {}
        self._failures: dict[Strategy, NotApplicableError] = {}
        _, self.skipped = choose_strategies(settings, self._typical_seconds, strict_engine)
        if not self.scores:
            raise NotApplicableError("; ".join(f"{m}: {why}" for m, why in self.skipped.items()))
        if settings.mode == "co-run":
            # Its seeds come from how each processor does alone.
            with suppress(NotApplicableError):
                alone = structs.replace(settings, mode=None)
                choose_strategies(alone, self._typical_seconds, strict_engine)
        self._refine("streams")
        self._try(self._co_runs())
        self._refine("co-run")

    def ranked(self, system: int = 0) -> list[Strategy]:
        return sorted(self.scores, key=lambda strategy: self.scores[strategy][system])

    def _outcome(self, strategy: Strategy) -> Outcome:
        if strategy in self._failures:
            raise self._failures[strategy]
        if strategy not in self.outcomes:
            try:
                outcome = self.outcomes[strategy] = self._measure(strategy)
            except NotApplicableError as error:
                self._failures[strategy] = error
                raise
            self._left -= outcome.effort
            if self._allowed(strategy):
                self.scores[strategy] = outcome.score * handicap(strategy)
        return self.outcomes[strategy]

    def _typical_seconds(self, strategy: Strategy) -> float:
        return float(np.exp(np.log(self._outcome(strategy).seconds).mean()))

    def _allowed(self, strategy: Strategy) -> bool:
        """A fixed setting binds the modes that have it. Pageable memory cannot be mapped."""
        fixed = self.settings.fixed
        binding = ["mode", *["host_memory"] * strategy.copies]
        binding += ["streams", "chunks", "order"] * (strategy.on_gpu == "streams")
        binding += ["cpu_share", "gpu_mode"] * (strategy.mode == "co-run")
        if "streams" in fixed:
            fixed["streams"] = min(fixed["streams"], strategy.chunks)
        if strategy.on_gpu == "zero-copy" and fixed.get("host_memory") == "pageable":
            return False
        if fixed.get("mode") == "co-run" and fixed.keys() & {"streams", "chunks", "order"}:
            fixed["gpu_mode"] = "streams"
        return all(getattr(strategy, name) == fixed[name] for name in binding if name in fixed)

    def _try(self, strategies: Iterable[Strategy]) -> bool:
        """Measure those that are new, while the budget lasts. Says whether there were any."""
        known = len(self.outcomes)
        for strategy in strategies:
            if self._left > 0 and self._allowed(strategy):
                try:
                    self._outcome(strategy)
                except NotApplicableError:
                    continue
        return len(self.outcomes) > known

    def _leaders(self, mode: str) -> Iterator[Strategy]:
        """Of each family in this mode, those that are best where it is in the running."""
        best = np.min(list(self.scores.values()), axis=0)
        for kind in sorted({family(s) for s in self.scores if s.mode == mode}):
            own = {s: score for s, score in self.scores.items() if family(s) == kind}
            near = np.min(list(own.values()), axis=0) <= (1 + IN_THE_RUNNING * self._reach) * best
            if near.any():
                yield from cover({s: score[near] for s, score in own.items()})

    def _refine(self, mode: str) -> None:
        while self._try(
            [other for s in self._leaders(mode) for other in neighbours(s, self._reach)]
        ):
            pass

    def _co_runs(self) -> Iterator[Strategy]:
        """Each good way to use the GPU, with the shares at which both sides finish together."""
        on_cpu, fixed = self.outcomes.get(Strategy("cpu")), self.settings.cpu_share
        for mode in ("copy", "zero-copy", "streams"):
            own = {
                s: outcome.seconds
                for s, outcome in self.outcomes.items()
                if s.mode == mode and self._allowed(_shared(s, fixed or 0.0))
            }
            # The host issues the CPU's share last, so a co-run does best with fewer chunks.
            own = {s: t for s, t in own.items() if s.chunks <= FEW_CHUNKS} or own
            for alone in cover(own) if own and (on_cpu or fixed is not None) else ():
                shares = [] if fixed is None else [fixed]
                if on_cpu and fixed is None:
                    even = own[alone] / (own[alone] + on_cpu.seconds)
                    even = even[(even > CO_RUN_MUST_GAIN - 1) & (even < 1 / CO_RUN_MUST_GAIN)]
                    picks = np.quantile(even, np.linspace(0, 1, 7)) if even.size else ()
                    shares = sorted({_rounded(0.95 * share) for share in picks})
                yield from (_shared(alone, share) for share in shares)


def _shared(alone: Strategy, share: float) -> Strategy:
    return structs.replace(alone, mode="co-run", gpu_mode=alone.mode, cpu_share=share)


def _rounded(share: float) -> float:
    step = 0.005 if share < 0.1 else 0.01
    return min(0.99, max(step, round(round(float(share) / step) * step, 4)))


def _beside(value: int, ladder: tuple[int, ...], reach: int) -> list[int]:
    return [n for n in ladder if n < value][-reach:] + [n for n in ladder if n > value][:reach]


def neighbours(strategy: Strategy, reach: int) -> Iterator[Strategy]:
    """The strategies that differ from this one by up to `reach` steps in one setting."""
    if strategy.mode == "co-run":
        odds = strategy.cpu_share / max(1 - strategy.cpu_share, 1e-3)
        for step in SHARE_STEPS[: 2 + 2 * reach]:
            yield structs.replace(strategy, cpu_share=_rounded(odds * step / (1 + odds * step)))
    if strategy.on_gpu != "streams":
        return
    chunks, streams, by_stage = strategy.chunks, strategy.streams, strategy.order == "stage"
    for count in _beside(chunks, CHUNKS, reach):
        queues = count if by_stage and streams == chunks else min(streams, count)
        yield structs.replace(strategy, chunks=count, streams=min(queues, MAX_STREAMS))
    if strategy.mode == "co-run" and reach == 1:
        return
    for count in _beside(streams, STREAMS, reach):
        yield structs.replace(strategy, streams=min(count, chunks))
    if not strategy.reuse:
        yield structs.replace(strategy, order="chunk" if by_stage else "stage")
        yield structs.replace(strategy, order="stage", streams=min(chunks, MAX_STREAMS))
