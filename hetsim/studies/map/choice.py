"""The best way to use each device at one size, which of them wins, and why."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Literal

from msgspec import Struct, structs

from hetsim.core.errors import NotApplicableError
from hetsim.core.strategy import Strategy
from hetsim.core.timeline import Timeline
from hetsim.core.units import format_time
from hetsim.model.costs.commands import D2H, H2D, HOST_THREAD, OVERHEAD, STAGING
from hetsim.prediction.predictor import Predictor
from hetsim.prediction.results import Result
from hetsim.prediction.search import Search
from hetsim.prediction.search_space import Settings, ranked

Place = Literal["cpu", "gpu", "split"]
DEVICES: tuple[Place, ...] = ("cpu", "gpu")
PLACES: tuple[Place, ...] = (*DEVICES, "split")


class Verdict(Struct, frozen=True):
    """`choice` is `margin` times as fast as its `rival`; it is `close` if their intervals overlap.

    A device's rival is the other one, and a split's is the better of the two.
    """

    choice: Place
    rival: Place | None
    margin: float | None
    close: bool


def place_of(strategy: Strategy) -> Place:
    return "cpu" if strategy.mode == "cpu" else "split" if strategy.mode == "co-run" else "gpu"


class DeviceComparison:
    """`best` has a strategy for each place that can run the workload, and `skipped` the others.

    The GPU is used as `settings` allow. Given `among`, only those strategies are tried.
    Raises `NotApplicableError` if neither device can run it.
    """

    def __init__(
        self, predictor: Predictor, settings: Settings, split: bool, among: Iterable[Strategy] = ()
    ) -> None:
        self.predictor, self._settings, self._split = predictor, settings, split
        self._results: dict[Place, Result] = {}
        scores: dict[Strategy, float] = {}
        why: Mapping[str, str] = {}
        for strategy in among:
            with suppress(NotApplicableError):
                scores[strategy] = self._score(strategy)
        if not scores:
            search = Search(settings, self._score, predictor.system.copies_in_one_queue)
            scores, why = search.scores, search.skipped
        self.effort = predictor.commands_simulated
        self.best = {
            place: ranked({s: t for s, t in scores.items() if place_of(s) == place})[0]
            for place in dict.fromkeys(map(place_of, scores))
        }
        self._scores = scores
        modes = {"cpu": "cpu", "gpu": settings.gpu_mode or "copy", "split": "co-run"}
        self.skipped: dict[Place, str] = {
            place: why.get(modes[place], "no share of the work gains")
            for place in (PLACES if split else DEVICES)
            if place not in self.best
        }

    def _score(self, strategy: Strategy) -> float:
        if strategy.on_gpu not in ("cpu", self._settings.gpu_mode or strategy.on_gpu) or (
            strategy.mode == "co-run" and not self._split
        ):
            raise NotApplicableError("not asked for")
        return self.predictor.seconds(strategy)

    def result(self, place: Place) -> Result:
        if place not in self._results:
            self._results[place] = self.predictor.result(self.best[place])
        return self._results[place]

    def settle(self) -> None:
        """Work out every result, and let go of the plans and timelines behind them."""
        blank = Timeline(0.0)
        self._results = {p: structs.replace(self.result(p), timeline=blank) for p in self.best}
        del self.predictor

    def ranked(self, places: Sequence[Place]) -> list[Place]:
        """Best first. A split must gain enough to be worth its trouble."""
        among = {s: seconds for s, seconds in self._scores.items() if place_of(s) in places}
        return list(dict.fromkeys(map(place_of, ranked(among))))

    def verdict(self, places: Sequence[Place] = PLACES) -> Verdict:
        choice, *others = self.ranked(places)
        rival = next((place for place in others if place != "split"), None)
        if rival is None:
            return Verdict(choice, None, None, False)
        won, lost = self.result(choice), self.result(rival)
        return Verdict(choice, rival, lost.seconds / won.seconds, lost.low <= won.high)

    def reason(self) -> str:
        verdict = self.verdict()
        if verdict.rival is None:
            other: Place = "gpu" if verdict.choice == "cpu" else "cpu"
            return f"the {other.upper()} cannot run it: {self.skipped[other]}"
        cpu, gpu = self.result("cpu"), self.result("gpu")
        on_cpu = f"the CPU needs {format_time(cpu.seconds)}, limited by {cpu.bottleneck}"
        if verdict.choice == "split":
            return (
                f"each can do part of the work while the other is busy: alone, {on_cpu}, and the "
                f"GPU {format_time(gpu.seconds)}, limited by {gpu.bottleneck}"
            )
        costs = {
            "moving the data": gpu.seconds * _share(gpu, H2D, D2H, STAGING),
            "issuing commands": gpu.seconds * _share(gpu, HOST_THREAD, OVERHEAD),
        }
        cost = max(costs, key=costs.__getitem__)
        spent = f"{format_time(costs[cost])} of its {format_time(gpu.seconds)} {cost}"
        if costs[cost] < gpu.seconds - sum(costs.values()):
            return f"{on_cpu}, and the GPU {format_time(gpu.seconds)}, limited by {gpu.bottleneck}"
        if verdict.choice == "cpu":
            return f"the GPU spends {spent}, and {on_cpu}"
        return f"{on_cpu}, so the GPU is ahead though it spends {spent}"


def _share(result: Result, *causes: str) -> float:
    return sum(result.critical_path.get(cause, 0.0) for cause in causes)
