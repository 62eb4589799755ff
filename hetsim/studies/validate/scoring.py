"""Scoring a record of real runs against what the model now predicts."""

import math
import statistics
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import msgspec
from msgspec import Struct, structs

from hetsim.core.expressions import Number
from hetsim.core.profile import fingerprint
from hetsim.core.progress import Progress, silent
from hetsim.core.runtime import Shown
from hetsim.core.system import System
from hetsim.core.system.files import parse_system
from hetsim.core.timeline import Timeline
from hetsim.core.workload import Workload
from hetsim.core.workload.files import listed_workload, load_workload
from hetsim.kernel_costs.timings import from_profile
from hetsim.measure.rounds import repeat_noise
from hetsim.prediction.predictor import WorkloadPredictor
from hetsim.studies.validate.baselines import Baseline, baselines
from hetsim.studies.validate.record import Instance, Record

SHORT = 1e-3
"""Seconds. Shorter runs repeat poorly, so they are scored separately."""
LONG, STEADY_GROUPS = 4e-3, ("copy", "streams", "zero-copy")
"""The groups that depend on neither the host's cores nor staging copies are also scored in two
ranges of length, divided at `LONG` seconds.
"""
CLEAR_LEAD = 1.05
"""A mode counts as the measured winner if every other takes this many times as long."""
GAPS = [0.5e-6 * 1.25**step for step in range(32)]
"""Seconds between two copies. The stream formula is given the best of these values."""


class ScoredCase(Struct, frozen=True, kw_only=True):
    """One strategy of one workload at one size: its prediction beside its measurement."""

    workload: str
    params: Mapping[str, Number]  # the workload's parameters
    group: str  # the mode, followed by ", pageable" for pageable host memory
    settings: str  # the chunks, streams and CPU share, as text
    measured: float  # seconds; the median over the rounds
    predicted: float  # seconds
    low: float  # seconds; the lower end of the 90% interval
    high: float  # seconds; the upper end of the 90% interval
    error: float  # (predicted - measured) / measured
    noise: float  # the relative difference between repeats of the measurement
    baselines: Mapping[str, float] = {}  # the seconds that each simple model predicts
    timelines: tuple[Timeline, ...] = ()  # predicted and measured, for the worst cases only

    @property
    def mode(self) -> str:
        return self.group.partition(",")[0]


class ValidationScore(Struct, frozen=True, kw_only=True):
    """The accuracy of one group of cases. Errors are absolute values, as fractions."""

    group: str  # a mode, or a range of measured times
    cases: int  # how many cases it has
    error: float  # mean error
    p95: float  # 95th percentile of the error
    noise: float  # mean relative difference between repeats of a measurement
    coverage: float  # fraction of the measurements inside their 90% intervals
    width: float  # median of (high - low) / predicted
    baselines: Mapping[str, float]  # mean error of each simple model


class Validation(Shown, frozen=True, kw_only=True):
    """The result of `hetsim.validate`. Index it by the name of a group.

    The errors are those of a calibrated machine on which each kernel was timed alone.
    """

    system: str
    seed: int  # from which the cases were drawn
    rounds: int  # the fewest times that any case was timed
    scores: Sequence[ValidationScore]  # one for each group of cases
    picked: int  # in how many of the `contests` the model picked the fastest mode
    contests: int  # instances in which one mode was measured to lead by 5% or more
    notes: Sequence[str]
    cases: Sequence[ScoredCase]
    record: Record  # the raw measurements
    skipped: Sequence[str] = ()  # each workload or mode that was not measured, with the reason

    def __getitem__(self, group: str) -> ValidationScore:
        return {score.group: score for score in self.scores}[group]

    def to_dict(self) -> dict[str, Any]:
        """Everything but the record and the timelines, as JSON's types."""
        cases = [
            {k: v for k, v in structs.asdict(c).items() if k != "timelines"} for c in self.cases
        ]
        fields = {key: value for key, value in structs.asdict(self).items() if key != "record"}
        data: dict[str, Any] = msgspec.to_builtins(fields | {"cases": cases})
        return data


def score_instance(
    instance: Instance, workload: Workload, system: System, notes: list[str] | None = None
) -> list[tuple[ScoredCase, dict[str, Baseline]]]:
    """Each case with its baselines. The assumptions behind the kernel costs go to `notes`."""
    predictor = WorkloadPredictor(
        workload, system, from_profile(workload, instance.profile, system)
    )
    if notes is not None:
        notes += [f"{workload.name}: {note}" for note in predictor.timings.notes]
    scored = []
    for case in instance.cases:
        strategy = case.strategy
        result, measured = predictor.result(strategy), statistics.median(case.times)
        entry = ScoredCase(
            workload=workload.name,
            params=workload.params,
            group=f"{strategy.mode}, pageable"
            if strategy.host_memory == "pageable"
            else strategy.mode,
            settings=result.settings,
            measured=measured,
            predicted=result.seconds,
            low=result.low,
            high=result.high,
            error=result.seconds / measured - 1,
            noise=repeat_noise(case.times),
            timelines=(result.timeline, case.timeline) if case.timeline else (),
        )
        scored.append((entry, baselines(predictor, strategy)))
    return scored


def score(
    record: Record, workloads: Mapping[str, Workload] | None = None, progress: Progress = silent
) -> Validation:
    """Predict every case of `record`. Workloads that are not given are loaded by their names."""
    system, notes = parse_system(record.system), list(record.skipped)
    declared = dict(workloads or {})
    named = list(declared.values())
    scored, picked, contests = [], 0, 0
    for done, instance in enumerate(record.instances):
        progress("scoring", done / len(record.instances))
        if instance.workload not in declared:
            declared[instance.workload] = listed_workload(instance.workload, named)
        workload = load_workload(declared[instance.workload], instance.profile.params)
        if fingerprint(workload) != instance.profile.fingerprint:
            notes.append(f"{workload.name} has changed since it was measured")
        entries = score_instance(instance, workload, system, notes)
        scored += entries
        by_time = sorted((case for case, _ in entries), key=lambda case: case.measured)
        rivals = [case for case in by_time if case.mode != by_time[0].mode]
        if rivals and rivals[0].measured >= CLEAR_LEAD * by_time[0].measured:
            contests += 1
            picked += min(by_time, key=lambda case: case.predicted).mode == by_time[0].mode
    groups = list(dict.fromkeys(case.group for case, _ in scored))
    cases = [
        case
        for group in groups
        for case in _with_baselines([s for s in scored if s[0].group == group])
    ]
    long, short = (
        [case for case in cases if (case.measured >= SHORT) == is_long] for is_long in (True, False)
    )
    parts = {group: [case for case in long if case.group == group] for group in groups}
    steady = [case for case in long if case.group in STEADY_GROUPS]
    parts["GPU alone, 4 ms or more"] = [case for case in steady if case.measured >= LONG]
    parts["GPU alone, 1 to 4 ms"] = [case for case in steady if case.measured < LONG]
    parts |= {"all of 1 ms or more": long, "all under 1 ms": short}

    return Validation(
        system=system.name,
        seed=record.seed,
        rounds=min((len(case.times) for i in record.instances for case in i.cases), default=0),
        scores=[summary(name, members) for name, members in parts.items() if members],
        picked=picked,
        contests=contests,
        notes=[*system.notes, *dict.fromkeys(notes)],
        cases=cases,
        record=record,
        skipped=record.skipped,
    )


def _with_baselines(
    group: Sequence[tuple[ScoredCase, dict[str, Baseline]]],
) -> Iterable[ScoredCase]:
    """Add baseline times. The stream formula's gap is fitted to these cases, in its favour."""

    def total_error(gap: float) -> float:
        return sum(
            abs(model(gap) / case.measured - 1)
            for case, models in group
            for model in models.values()
        )

    gap = min(GAPS, key=total_error)
    for case, models in group:
        yield structs.replace(case, baselines={name: model(gap) for name, model in models.items()})


def summary(group: str, cases: Sequence[ScoredCase]) -> ValidationScore:
    errors = sorted(abs(case.error) for case in cases)
    common = [name for name in cases[0].baselines if all(name in case.baselines for case in cases)]
    return ValidationScore(
        group=group,
        cases=len(cases),
        error=statistics.fmean(errors),
        p95=errors[math.ceil(95 * len(errors) / 100) - 1],
        noise=statistics.fmean(case.noise for case in cases),
        coverage=statistics.fmean(case.low <= case.measured <= case.high for case in cases),
        width=statistics.median((case.high - case.low) / case.predicted for case in cases),
        baselines={
            name: statistics.fmean(abs(case.baselines[name] / case.measured - 1) for case in cases)
            for name in common
        },
    )
