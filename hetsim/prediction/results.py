"""What `predict` and `run` answer with."""

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
from msgspec import Struct, structs

from hetsim.core.expressions import Number
from hetsim.core.runtime import Shown
from hetsim.core.strategy import Strategy
from hetsim.core.timeline import Timeline
from hetsim.model.attribution import Breakdown

TRANSFERS = ("h2d", "d2h", "d2d")
_OF_TRACES = ("trace", "gain_over_recorded", "breakdown")


class Result(Struct, frozen=True, kw_only=True):
    """One way of running. The time lies between `low` and `high` nine times in ten.

    `kernel_seconds` and `transfer_seconds` are how long at least one of each was running.
    `gain` is the pinned copy's time over this one, and `gain_over_pageable` the pageable copy's.
    A trace's result also has a `gain_over_recorded` and a `breakdown`.
    """

    mode: str
    seconds: float
    low: float
    high: float
    kernel_seconds: float
    transfer_seconds: float
    bottleneck: str
    settings: str = ""
    strategy: Strategy | None = None
    critical_path: Mapping[str, float] = {}
    gain: float | None = None
    gain_over_pageable: float | None = None
    gain_over_recorded: float | None = None
    breakdown: Breakdown | None = None
    verdict: str = ""
    seconds_at_host_bandwidth: float | None = None
    predicted_seconds: float | None = None
    timeline: Timeline = Timeline(0.0)

    @property
    def unsplit(self) -> bool:
        """Whether this is a co-run that leaves all the work to one processor."""
        return bool(self.strategy and self.mode == "co-run" and not self.strategy.splits)

    @property
    def label(self) -> str:
        return f"{self.mode} ({self.settings})" if self.settings else self.mode


class TraceFacts(Struct, frozen=True, kw_only=True):
    """A trace of so many GPU `commands` spans `recorded_seconds`; its replay is off by a share.

    `flaws` has any of `sampled`, `cut`, `no host records`, `collectives` and `driver delays`.
    `kernel_shares` is each class's share of the kernels' time.
    """

    tool: str
    gpu: str
    recorded_on: str | None
    commands: int
    recorded_seconds: float
    replay_error: float
    flaws: Sequence[str]
    kernel_shares: Mapping[str, float]
    unclassified_share: float
    peak_memory: float | None


class Answer(Shown, frozen=True, kw_only=True):
    """Results side by side. `skipped` says why a mode is missing, and `notes` what was assumed.

    `warnings` are the assumptions that decide the answer. They are shown before the results.
    """

    system: str
    title: str
    workload: str
    params: Mapping[str, Number] = {}
    measured: bool = False
    results: Sequence[Result]
    skipped: Mapping[str, str] = {}
    kernel_times: Mapping[str, str] = {}
    warnings: Sequence[str] = ()
    notes: Sequence[str] = ()
    trace: TraceFacts | None = None

    @property
    def fastest(self) -> Result:
        return min(self.results, key=lambda result: (result.seconds, result.unsplit))

    def __getitem__(self, mode: str) -> Result:
        """The first result in this mode."""
        return {result.mode: result for result in reversed(self.results)}[mode]

    def to_dict(self) -> dict[str, Any]:
        """Everything but the timelines, as JSON's types."""
        hidden = {"timeline", *(() if self.trace else _OF_TRACES)}

        def shown(struct: Struct) -> dict[str, Any]:
            return {
                key: value for key, value in structs.asdict(struct).items() if key not in hidden
            }

        rows = [shown(result) for result in self.results]
        data: dict[str, Any] = msgspec.to_builtins(shown(self) | {"results": rows})
        return data


def judged(results: Sequence[Result], copies: Mapping[str, float]) -> list[Result]:
    """The results with their gains over `copies` (seconds by baseline), and a verdict each."""
    rivals = [result for result in results if not result.unsplit] or results
    best = min(rivals, key=lambda result: result.seconds)
    close = [result for result in rivals if result.low <= best.high]

    def verdict(result: Result) -> str:
        if len(results) == 1 or result not in close:
            return ""
        return "fastest" if len(close) == 1 else "too close to call"

    def gain(memory: str, result: Result) -> float | None:
        return copies[memory] / result.seconds if memory in copies and result.seconds else None

    return [
        structs.replace(
            r,
            verdict=verdict(r),
            gain=gain("pinned", r),
            gain_over_pageable=gain("pageable", r),
            gain_over_recorded=gain("recorded", r),
        )
        for r in results
    ]
