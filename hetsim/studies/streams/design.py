"""Which runs make up the study."""

import math
from collections.abc import Callable, Sequence
from functools import cache

from msgspec import Struct

from hetsim.core.errors import unknown
from hetsim.core.strategy import Strategy
from hetsim.core.workload import Workload
from hetsim.core.workload.files import load_workload
from hetsim.kernel_costs.analysis import Analysis
from hetsim.prediction.predictor import Predictor
from hetsim.prediction.results import TRANSFERS

DIALS = ("passes", "intensity")
MOST_DIAL = 1 << 24


class Design(Struct, frozen=True):
    """The `strategies`, one stream first, and the `intensities` to which a `dial` is turned."""

    strategies: Sequence[Strategy]
    intensities: Sequence[float]
    dial: str | None

    def dial_of(self, workload: Workload) -> str | None:
        if self.dial and self.dial not in workload.params:
            raise unknown(f"parameter of {workload.name}", self.dial, workload.params)
        return self.dial or next((name for name in DIALS if name in workload.params), None)

    def analysis(self, workload: Workload) -> Analysis:
        """The analysis of a workload whose dial will be turned."""
        analysis = Analysis(workload)
        if dial := self.dial_of(workload):
            analysis.sweep(dial, [1 << n for n in range(MOST_DIAL.bit_length())])
        return analysis

    def turned(self, workload: Workload, model: Callable[[Workload], Predictor]) -> list[Workload]:
        """The workload at the whole values of its dial that come nearest to the intensities."""
        dial = self.dial_of(workload)
        if dial is None:
            return [workload]

        @cache
        def intensity(value: int) -> float:
            turned = model(load_workload(workload, {dial: value}))
            return intensity_of(turned, Strategy("copy", self.strategies[0].host_memory))

        def miss(value: int, wanted: float) -> float:
            return math.log(intensity(value) / wanted)

        values = set()
        for wanted in self.intensities:
            low, high = 1, 2
            while high < MOST_DIAL and miss(high, wanted) < 0:
                low, high = high, 4 * high
            while high > max(low + 1, 1.03 * low):
                middle = max(low + 1, round(math.sqrt(low * high)))
                low, high = (middle, high) if miss(middle, wanted) < 0 else (low, middle)
            values.add(min(low, high, key=lambda value: abs(miss(value, wanted))))
        return [load_workload(workload, {dial: value}) for value in sorted(values)]


def intensity_of(predictor: Predictor, strategy: Strategy) -> float:
    timeline = predictor.simulated(strategy)[1]
    return timeline.busy("kernel") / max(timeline.busy(*TRANSFERS), 1e-12)
