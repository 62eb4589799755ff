"""A built-in workload's features at any parameters, without analysing its source.

The features shipped for its default parameters are rescaled by the flops or bytes that it states.
That can be wrong: a softmax over 32 columns leaves most of each work-group idle, and a reduction at
the end of a loop does not grow with the loop. For such parameters, features are shipped at a few
more values too.
"""

from bisect import bisect
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from msgspec import Struct, structs

from hetsim.core.expressions import Number
from hetsim.core.features import Features, WorkloadFeatures
from hetsim.core.files import is_file, read_record
from hetsim.core.workload import Workload
from hetsim.kernel_costs.resized_features import (
    by_groups,
    interpolated,
    rescaled,
    states_its_growth,
)
from hetsim.kernel_costs.stored_features import shipped_features

OTHER_VALUES = "features-at-other-values.json"
"""The file beside a built-in workload that holds its `OtherValues`."""


class OtherValues(Struct, frozen=True, forbid_unknown_fields=True):
    """By parameter, features that were extracted with only that one changed from its default."""

    params: Mapping[str, Sequence[WorkloadFeatures]]


class ShippedCounts:
    """A built-in workload's `default` features, and a `file` that may hold `OtherValues`."""

    def __init__(self, default: WorkloadFeatures, file: Path) -> None:
        self.default, self._file = default, file
        # Scaling a profile asks for the same features many times. The keys are parameter values.
        self._stated: dict[object, WorkloadFeatures] = {}
        self._corrected: dict[object, WorkloadFeatures] = {}

    @classmethod
    def of(cls, workload: Workload) -> Self | None:
        """None unless the workload is built in, unchanged, and states how its work grows."""
        default = shipped_features(workload)
        if not (default and workload.origin and states_its_growth(default, workload)):
            return None
        return cls(default, workload.origin.with_name(OTHER_VALUES))

    @cached_property
    def _others(self) -> Mapping[str, Sequence[WorkloadFeatures]]:
        """The features at other values, by parameter, unless they are out of date."""
        stored = read_record(self._file, OtherValues).params if is_file(self._file) else {}
        key = self.default.fingerprint
        return {
            name: records
            for name, records in stored.items()
            if all(record.fingerprint == key for record in records)
        }

    def as_stated(self, workload: Workload) -> WorkloadFeatures:
        """The features if the work follows the stated flops or bytes."""
        if (key := tuple(workload.params.items())) not in self._stated:
            self._stated[key] = rescaled(self.default, workload)
        return self._stated[key]

    def unusual(self, workload: Workload) -> list[str]:
        """The parameters at whose values the stated flops or bytes are known to mislead."""
        return [
            name
            for name, value in workload.params.items()
            if value != self.default.params[name]
            and name in self._others
            and not (ends := self._usual(workload, name))[0] <= value <= ends[1]
        ]

    def extracted_at(self, workload: Workload) -> list[Mapping[str, Number]]:
        """The parameters of the extractions that the workload's features may draw on."""
        others = (record for name in self.unusual(workload) for record in self._others[name])
        return [record.params for record in (self.default, *others)]

    def at(self, workload: Workload) -> WorkloadFeatures:
        """The features. Each unusual parameter corrects them as much as it would by itself."""
        if (params := tuple(workload.params.items())) in self._corrected:
            return self._corrected[params]
        record = self.as_stated(workload)
        for name in self.unusual(workload):
            alone = workload.with_params({**self.default.params, name: workload.params[name]})
            true, stated = self._along(alone, name).steps, self.as_stated(alone).steps
            steps = {
                key: _corrected(step, true[key], stated[key]) for key, step in record.steps.items()
            }
            record = structs.replace(record, steps=steps)
        self._corrected[params] = record
        return record

    def _usual(self, workload: Workload, name: str) -> tuple[float, float]:
        """The values between which the stated flops or bytes are trusted.

        They span the default and the parameter's `ranges`. But if features had to be shipped for
        a value within that span, only the default is trusted.
        """
        default = self.default.params[name]
        values = default, *workload.ranges.get(name, ())
        low, high = min(values), max(values)
        if any(low <= record.params[name] <= high for record in self._others[name]):
            return default, default
        return low, high

    def _along(self, workload: Workload, name: str) -> WorkloadFeatures:
        """The features of a workload that differs from the default in one parameter only."""
        ends = [
            self.as_stated(workload.with_params({name: v})) for v in self._usual(workload, name)
        ]
        known = sorted([*ends, *self._others[name]], key=lambda record: record.params[name])
        above = bisect(known, workload.params[name], key=lambda record: record.params[name])
        if 0 < above < len(known):
            return interpolated(known[above - 1], known[above], workload, name)
        if above:
            return rescaled(known[-1], workload)
        return rescaled(known[0], workload, by_groups)  # less work leaves more of a group idle


def _corrected(features: Features, true: Features, stated: Features) -> Features:
    """`features` with each count multiplied by its ratio between `true` and `stated`."""
    scale = features.groups / stated.groups

    def changed(value: Any, right: Any, wrong: Any) -> Any:
        if value is None or right is None or wrong is None:
            return value
        if isinstance(value, Struct):
            return type(value)(**changed(*map(structs.asdict, (value, right, wrong))))
        if isinstance(value, Mapping):
            return {
                key: changed(value[key], count, wrong[key])
                if key in value and key in wrong
                else count
                for key, count in right.items()
            }
        return value * right / wrong if wrong else value + right * scale

    names = ("amounts", "buffers", "warp_imbalance", "load_imbalance", "group_imbalance")
    return structs.replace(
        features, **{n: changed(*(getattr(f, n) for f in (features, true, stated))) for n in names}
    )
