"""What `interfere` answers with."""

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
from msgspec import Struct, structs

from hetsim.core.runtime import Shown
from hetsim.core.timeline import Timeline

Order = tuple[int, ...]
"""Kernels by their numbers, as they are launched."""
GAINS, NO_GAIN, CLOSE = "gains", "no gain", "too close to call"


class Alone(Struct, frozen=True, kw_only=True):
    """A kernel, or the longest of a workload's `launches`, and the time of them all.

    A unit holds `groups_per_unit` of its work-groups, for its `limit`.
    """

    name: str
    seconds: float | None
    time_from: str
    launches: int
    groups: int
    group_size: int
    registers: int
    registers_from: str
    local_memory: int
    groups_per_unit: int | None = None
    limit: str = ""
    waves: float | None = None


class Outcome(Struct, frozen=True, kw_only=True):
    """`kernels`, launched in this order, take `seconds` from the first start to the last end.

    Times are None if a kernel's own is not known. `gain` is `in_turn_seconds` over `seconds`, and
    `overlap_share` the part of `seconds` in which two or more run. A slowdown includes waiting.
    """

    mode: str
    kernels: Sequence[str]
    seconds: float | None
    low: float | None
    high: float | None
    kernel_seconds: float | None
    in_turn_seconds: float | None
    gain: float
    gain_low: float
    gain_high: float
    verdict: str
    overlap: bool
    overlap_share: float
    slowdowns: Mapping[str, float]
    bottleneck: str
    predicted_seconds: float | None = None
    classified: Mapping[str, bool] = {}
    timeline: Timeline = Timeline(0.0)


class Matrix(Struct, frozen=True):
    """Each row's kernel is launched first, and each column's second."""

    seconds: Sequence[Sequence[float | None]]
    gain: Sequence[Sequence[float | None]]
    overlap: Sequence[Sequence[bool | None]]
    classified: Mapping[str, Sequence[Sequence[bool | None]]] = {}


class Interference(Shown, frozen=True, kw_only=True):
    """The first of the `results` has all the kernels in the order given; a second has another.

    `better_order` is empty if the order makes no difference. With three or more kernels there is
    a `matrix`, and `pairs` that gain, in which no kernel stands twice. `warnings` are the
    assumptions that decide the answer.
    """

    system: str
    title: str
    measured: bool = False
    kernels: Sequence[Alone]
    results: Sequence[Outcome]
    better_order: Sequence[str] = ()
    pairs: Sequence[Outcome] = ()
    matrix: Matrix | None = None
    warnings: Sequence[str] = ()
    notes: Sequence[str] = ()

    def to_dict(self) -> dict[str, Any]:
        """Everything but the timelines, as JSON's types."""
        shown = {
            name: [
                {k: v for k, v in structs.asdict(o).items() if k != "timeline"} for o in outcomes
            ]
            for name, outcomes in (("results", self.results), ("pairs", self.pairs))
        }
        data: dict[str, Any] = msgspec.to_builtins(structs.asdict(self) | shown)
        return data


class Score(Struct, frozen=True):
    """The share of pairs for which `method` is right on `question`, given `inputs`."""

    question: str
    inputs: str
    method: str
    random_folds: float
    unseen_kernels: float | None


class PairScores(Shown, frozen=True, kw_only=True):
    """`counts` has the pairs that answer each question, and `importance` each feature's for it.

    `time_errors` are mean errors of the joint time, given solo times.
    """

    system: str
    title: str
    table: str
    kernels: int
    counts: Mapping[str, int]
    scores: Sequence[Score]
    importance: Mapping[str, Mapping[str, float]]
    time_errors: Mapping[str, float] = {}
    notes: Sequence[str] = ()

    def to_dict(self) -> dict[str, Any]:
        data: dict[str, Any] = msgspec.to_builtins(self)
        return data
