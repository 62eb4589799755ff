"""Which runs make up the streams study."""

import math
from collections.abc import Callable, Sequence
from functools import cache

from msgspec import Struct

from hetsim.core.errors import unknown
from hetsim.core.strategy import Strategy
from hetsim.core.workload import Workload
from hetsim.core.workload.files import load_workload
from hetsim.kernel_costs.analysis import Analysis
from hetsim.prediction.bisection import crossovers
from hetsim.prediction.predictor import WorkloadPredictor
from hetsim.prediction.results import TRANSFERS

INTENSITY_PARAMS = ("passes", "intensity")
"""Workload parameters that are taken to set the kernel's work, unless the user names another."""
MAX_PARAM_VALUE = 1 << 24
PRECISION = 1.03
"""The intensity parameter is found to within this factor."""

PredictorFactory = Callable[[Workload], WorkloadPredictor]


class Design(Struct, frozen=True):
    """The points of the study: every strategy at every compute intensity."""

    strategies: Sequence[Strategy]  # one for each number of streams, starting with one stream
    intensities: Sequence[float]  # the ratios of kernel time to transfer time to aim for
    intensity_param: str | None  # the parameter that sets the kernel's work, if the user named it

    def param_of(self, workload: Workload) -> str | None:
        """The name of this workload's intensity parameter, or None if it has none."""
        named = self.intensity_param
        if named and named not in workload.params:
            raise unknown(f"parameter of {workload.name}", named, workload.params)
        return named or next((name for name in INTENSITY_PARAMS if name in workload.params), None)

    def analysis(self, workload: Workload) -> Analysis:
        """A source analysis that may interpolate between values of the intensity parameter."""
        analysis = Analysis(workload)
        if param := self.param_of(workload):
            analysis.sweep(param, [1 << n for n in range(MAX_PARAM_VALUE.bit_length())])
        return analysis

    def at_intensities(self, workload: Workload, predictor_for: PredictorFactory) -> list[Workload]:
        """The workload at the whole values of its parameter that are nearest each intensity."""
        param = self.param_of(workload)
        if param is None:
            return [workload]

        @cache
        def intensity(value: int) -> float:
            predictor = predictor_for(load_workload(workload, {param: value}))
            return intensity_of(predictor, Strategy("copy", self.strategies[0].host_memory))

        def nearest_value(wanted: float) -> int:
            def reached(value: int) -> bool:
                return intensity(value) >= wanted

            low, high = 1, 2
            while high < MAX_PARAM_VALUE and not reached(high):
                low, high = high, 4 * high
            bracket = next(crossovers((low, False), (high, True), reached, PRECISION, whole=True))
            ends: tuple[int, int] = bracket[:2]
            return min(ends, key=lambda value: abs(math.log(intensity(value) / wanted)))

        values = sorted(set(map(nearest_value, self.intensities)))
        return [load_workload(workload, {param: value}) for value in values]


def intensity_of(predictor: WorkloadPredictor, strategy: Strategy) -> float:
    """Compute intensity: the time spent in kernels divided by the time spent in transfers."""
    timeline = predictor.simulated(strategy)[1]
    return timeline.busy("kernel") / max(timeline.busy(*TRANSFERS), 1e-12)
