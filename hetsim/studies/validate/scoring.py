"""A record against today's model."""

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
from hetsim.prediction.predictor import Predictor
from hetsim.studies.validate.baselines import Baseline, baselines
from hetsim.studies.validate.record import Instance, Record

SHORT = 1e-3
"""Runs under this many seconds repeat poorly, and are scored apart."""
LONG, STEADY_GROUPS = 4e-3, ("copy", "streams", "zero-copy")
"""The groups that do not depend on the host's cores or staging are also scored by length."""
CLEAR_LEAD = 1.05
GAPS = [0.5e-6 * 1.25**step for step in range(32)]


class ScoredCase(Struct, frozen=True, kw_only=True):
    """`error` is (predicted - measured) / measured."""

    workload: str
    params: Mapping[str, Number]
    group: str
    settings: str
    measured: float
    predicted: float
    low: float
    high: float
    error: float
    noise: float
    baselines: Mapping[str, float] = {}
    timelines: tuple[Timeline, ...] = ()

    @property
    def mode(self) -> str:
        return self.group.partition(",")[0]


class Score(Struct, frozen=True, kw_only=True):
    """Absolute errors of a group of cases, as fractions. `baselines` has their mean errors.

    `coverage` is the share of measurements inside their intervals, and `width` the median
    interval over the prediction.
    """

    group: str
    cases: int
    error: float
    p95: float
    noise: float
    coverage: float
    width: float
    baselines: Mapping[str, float]


class Validation(Shown, frozen=True, kw_only=True):
    """Profiled errors. The model picked the fastest mode in `picked` of the `contests` with one.

    `skipped` names each workload or mode that could not be measured, with the reason.
    """

    system: str
    seed: int
    rounds: int
    scores: Sequence[Score]
    picked: int
    contests: int
    notes: Sequence[str]
    cases: Sequence[ScoredCase]
    record: Record
    skipped: Sequence[str] = ()

    def __getitem__(self, group: str) -> Score:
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
    """Each case with its baselines. What the kernels' costs rest on is added to `notes`."""
    predictor = Predictor(workload, system, from_profile(workload, instance.profile, system))
    if notes is not None:
        notes += [f"{workload.name}: {note}" for note in predictor.timings.notes]
    scored = []
    for case in instance.cases:
        strategy = case.strategy
        result, measured = predictor.result(strategy), statistics.median(case.times)
        entry = ScoredCase(
            workload=workload.name,
            params=workload.params,
            group=strategy.mode + ", pageable" * (strategy.host_memory == "pageable"),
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
        ranked = sorted((case for case, _ in entries), key=lambda case: case.measured)
        rivals = [case for case in ranked if case.mode != ranked[0].mode]
        if rivals and rivals[0].measured >= CLEAR_LEAD * ranked[0].measured:
            contests += 1
            picked += min(ranked, key=lambda case: case.predicted).mode == ranked[0].mode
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
    """The stream formula gets the gap that suits these very cases best, which flatters it."""

    def total_error(gap: float) -> float:
        return sum(
            abs(model(gap) / case.measured - 1)
            for case, models in group
            for model in models.values()
        )

    gap = min(GAPS, key=total_error)
    for case, models in group:
        yield structs.replace(case, baselines={name: model(gap) for name, model in models.items()})


def summary(group: str, cases: Sequence[ScoredCase]) -> Score:
    errors = sorted(abs(case.error) for case in cases)
    common = [name for name in cases[0].baselines if all(name in case.baselines for case in cases)]
    return Score(
        group=group,
        cases=len(cases),
        error=statistics.fmean(errors),
        p95=errors[-(-95 * len(errors) // 100) - 1],
        noise=statistics.fmean(case.noise for case in cases),
        coverage=statistics.fmean(case.low <= case.measured <= case.high for case in cases),
        width=statistics.median((case.high - case.low) / case.predicted for case in cases),
        baselines={
            name: statistics.fmean(abs(case.baselines[name] / case.measured - 1) for case in cases)
            for name in common
        },
    )
