"""The features of one workload's kernels, at whichever parameters a study asks for."""

import math
from bisect import bisect
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, TypeVar

from msgspec import structs

from hetsim.core.errors import HetsimError
from hetsim.core.expressions import Number
from hetsim.core.features import LINE, WorkloadFeatures
from hetsim.core.kernel_counts import counts_of
from hetsim.core.plan import AnalysedStep
from hetsim.core.progress import Progress, silent
from hetsim.core.workload import Workload, element_size
from hetsim.core.workload.files import load_workload
from hetsim.kernel_costs.assumptions import counts_are_known
from hetsim.kernel_costs.keys import data_key, launch_key
from hetsim.kernel_costs.resized_features import (
    agrees,
    interpolated,
    same_shape,
)
from hetsim.kernel_costs.shipped_features import ShippedCounts
from hetsim.kernel_costs.stored_features import TIME_LIMIT, extract, stored_features
from hetsim.strategies.solo import distance, solo_work

RESIZED = 0.15
"""The relative uncertainty of counts that are scaled, when a parameter changes by a factor of e."""
MADE_UP = 1.0
"""The relative uncertainty of counts that depend on invented data."""
MAX_RATIO = 20_000
"""The largest ratio between two values of a parameter that are interpolated between."""
POWERS = (1, 2, 3, 0, 0.5, -1)
"""The powers of a parameter that work may be linear in, in the order tried. 0 is its logarithm."""

T = TypeVar("T")


class Analysis:
    """Analyses the source of `workload` when that is needed, and remembers it for one study.

    A built-in workload has `shipped` features, and is not analysed unless `exact` is true. Any
    other is analysed at the very parameters asked for, except along a `sweep`.

    Raises `InputError` if a source file cannot be read.
    """

    def __init__(
        self, workload: Workload, progress: Progress = silent, exact: bool = False
    ) -> None:
        self.has_source = workload.has_source
        self.launch_key = launch_key(workload) if self.has_source else ""
        self.shipped = ShippedCounts.of(workload) if self.has_source and not exact else None
        self._params, self._progress = workload.params, progress
        self._swept: dict[str, list[Number]] = {}
        self._memo: dict[Hashable, Any] = {}

    def sweep(self, name: str, values: Iterable[Number]) -> None:
        """Allow interpolation along a parameter, of which a study will visit these `values`.

        A range is analysed at its ends and at two values between them. If interpolation gives
        those two, it gives the rest of the range too; otherwise the range is halved. So the result
        depends neither on the order of the questions nor on what is cached.
        """
        self._swept[name] = sorted(set(values))

    def features(self, workload: Workload) -> WorkloadFeatures | None:
        """None if no kernel has source. Raises `HetsimError` if the analysis fails."""
        if self.shipped:
            return self.shipped.at(workload)
        return self._interpolating(tuple(self._swept), workload) if self.has_source else None

    def counted(self, workload: Workload) -> dict[str, AnalysedStep]:
        """Each kernel's features with the counts that the model prices, by step key."""
        if (record := self.features(workload)) is None:
            return {}
        return self.for_plans(record, workload)

    def for_plans(self, record: WorkloadFeatures, workload: Workload) -> dict[str, AnalysedStep]:
        """Like `counted`, from a `record` of features at the workload's parameters."""
        params = self.shipped.default.params if self.shipped else workload.params
        resized = RESIZED * math.sqrt(distance(params, workload))
        sources = self.shipped.extracted_at(workload) if self.shipped else [params]
        straddling = frozenset[str]().union(*map(_straddling, map(workload.with_params, sources)))
        counted, in_cache = {}, set[str]()
        for key, work in solo_work(workload).items():
            if features := record.steps.get(key):
                made_up = MADE_UP if features.inputs == "assumed" else 0.0
                counts = counts_of(
                    features, in_cache, math.hypot(2 * features.error, resized, made_up)
                )
                counted[key] = (
                    AnalysedStep(features, work, counts, straddling)
                    if counts_are_known(workload, features)
                    else AnalysedStep(structs.replace(features, buffers={}), work, None)
                )
                in_cache.update(features.buffers)
        return counted

    def data_key(self, workload: Workload) -> str:
        return self._memoised("data", workload, lambda: data_key(workload))

    def _memoised(self, what: Hashable, workload: Workload, compute: Callable[[], T]) -> T:
        """The result of `compute`. Failures are kept too: one may take the whole time limit."""
        key = what, *workload.params.values()
        if key not in self._memo:
            try:
                self._memo[key] = compute()
            except HetsimError as error:
                self._memo[key] = error
        found: T = self._memo[key]
        if isinstance(found, HetsimError):
            raise found.with_traceback(None)
        return found

    def _interpolating(self, names: tuple[str, ...], workload: Workload) -> WorkloadFeatures:
        """The features, which may be interpolated along the parameters in `names`."""

        def compute() -> WorkloadFeatures:
            if not names:
                return stored_features(workload) or extract(workload, TIME_LIMIT, self._progress)
            name, value = names[0], workload.params[names[0]]
            values = self._swept[name] if value != self._params[name] else []
            while len(values) > 2 and values[0] < value < values[-1]:
                middle, checked = _checkpoints(values)
                if value in checked:
                    break
                # Rows that are whole cache lines are fetched differently from rows that are not.
                rows = {_straddling(workload.with_params({name: v})) for v in (value, *checked)}
                power = self._power(names, workload, checked) if len(rows) == 1 else None
                if power is not None:
                    above = bisect(checked, value)
                    low, high = (self._at(names, workload, checked[i]) for i in (above - 1, above))
                    return interpolated(low, high, workload, name, power)
                values = values[: middle + 1] if value < values[middle] else values[middle:]
            return self._interpolating(names[1:], workload)

        return self._memoised(names, workload, compute)

    def _at(self, names: tuple[str, ...], workload: Workload, value: Number) -> WorkloadFeatures:
        """The features at a value of the first parameter that is not interpolated."""
        moved = workload.with_params({names[0]: value})
        return self._memoised(
            ("at", names), moved, lambda: self._interpolating(names[1:], load_workload(moved))
        )

    def _power(
        self, names: tuple[str, ...], workload: Workload, values: Sequence[Number]
    ) -> float | None:
        """The one of `POWERS` with which the ends of `values` predict the rest, if any does."""
        name = names[0]

        def fit() -> float | None:
            low, high = (self._at(names, workload, values[end]) for end in (0, -1))
            powers: Sequence[float] = POWERS if values[0] > 0 else (1,)
            for value in values[1:-1]:
                if not (powers and same_shape(low, high)):
                    return None
                found, there = self._at(names, workload, value), workload.with_params({name: value})
                if not same_shape(low, found):
                    return None
                powers = [
                    p for p in powers if agrees(interpolated(low, high, there, name, p), found)
                ]
            return next(iter(powers), None)

        if values[0] > 0 and values[-1] > MAX_RATIO * values[0]:
            return None
        try:
            return self._memoised((names, *values), workload.with_params({name: values[0]}), fit)
        except HetsimError:  # it is reported if the study asks for the value that fails
            return None


def _checkpoints(values: Sequence[Number]) -> tuple[int, list[Number]]:
    """The position of the middle value, and the values at which a range is analysed.

    A logarithmic sweep's middle value is close to its low end, so the value nearest to the
    arithmetic middle is analysed too. Without it, a jump in the upper half could go unnoticed.
    """
    middle, halfway = len(values) // 2, (values[0] + values[-1]) / 2
    others = [value for value in values[1:-1] if value != values[middle]] or [values[middle]]
    nearest = min(others, key=lambda value: abs(value - halfway))
    return middle, sorted({values[0], values[middle], nearest, values[-1]})


def _straddling(workload: Workload) -> frozenset[str]:
    """The buffers whose rows are not whole cache lines."""
    return frozenset(
        name
        for name, buffer in workload.buffers.items()
        if buffer.shape[1:] and workload.shape_of(name)[-1] * element_size(buffer.type) % LINE
    )


def counted_steps(workload: Workload) -> dict[str, AnalysedStep]:
    """`Analysis.counted`, for a single use. Raises `HetsimError` if the analysis fails."""
    return Analysis(workload).counted(workload)
