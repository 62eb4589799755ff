"""What zero-copy and co-running give a suite of workloads, in time, dollars and joules."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial

from msgspec import structs

from hetsim.core.errors import HetsimError, InputError, NotApplicableError, located, unknown
from hetsim.core.expressions import Expression
from hetsim.core.progress import Progress, silent
from hetsim.core.runtime import uncollected
from hetsim.core.strategy import Strategy
from hetsim.core.system import System, parameters
from hetsim.core.system.files import SystemLike
from hetsim.core.system.target import Target
from hetsim.core.workload import Workload
from hetsim.core.workload.files import WorkloadLike, load_workload, suite
from hetsim.kernel_costs.analysis import Analysis
from hetsim.kernel_costs.timings import timings_for
from hetsim.model.energy import energy
from hetsim.model.uncertainty import interval
from hetsim.prediction.configurations import choose_configurations, stale_costs
from hetsim.prediction.parallel import side_by_side
from hetsim.prediction.predictor import Predictor
from hetsim.prediction.results import TRANSFERS
from hetsim.prediction.search_space import Settings
from hetsim.studies.bench.results import (
    Bench,
    Score,
    Scores,
    Way,
    dollars_of,
    score_of,
    with_means,
    with_shares,
)
from hetsim.studies.subset.saved import saved_among
from hetsim.studies.whatif.spec import several


def bench(
    *workloads: WorkloadLike,
    system: SystemLike | Sequence[SystemLike] | None = None,
    arch: str | Sequence[str] | None = None,
    gpu: SystemLike | Sequence[SystemLike] | None = None,
    set: Mapping[str, object] | None = None,
    params: Mapping[str, Expression] | None = None,
    size: str | None = None,
    weights: Mapping[str, float] | None = None,
    measure: bool = False,
    device: Sequence[str] = (),
    halves: bool = False,
    rounds: int | None = None,
    time_limit: float | None = None,
    progress: Progress = silent,
) -> Bench:
    """Predict the workloads on each system or, with `measure`, run them on this machine.

    `weights` gives each workload, by name, its weight in the means. Without `workloads`, those
    that it names are taken, or else the whole suite. A saved subset gives both. A measured
    workload is given up if one build or one run takes over `time_limit` seconds.
    """
    systems = several(system)
    if saved := saved_among(workloads):
        workloads, weights = tuple(saved.workloads), weights or saved.weights
        size = size or saved.size
    declared = [load_workload(each) for each in workloads or weights or suite()]
    sized = [load_workload(w, params, size) if params or size else w for w in declared]
    _check([workload.name for workload in sized], weights)
    if measure:
        if arch or gpu or len(systems) > 1:
            raise InputError("--measure runs on this machine: no --arch or --gpu, and one --system")
        # Imported here, so that predicting loads no OpenCL library.
        from hetsim.studies.bench.measure import measured

        found = [
            measured(sized, systems[0], set or {}, device, halves, rounds, progress, time_limit)
        ]
    else:
        if device or halves or rounds is not None or time_limit is not None:
            raise InputError(
                "--device, --halves, --rounds and --time-limit have a meaning only with --measure"
            )
        chosen = choose_configurations(
            systems, several(arch), several(gpu), [Settings()], set or {}
        )
        analyses = [Analysis(workload, progress) for workload in sized]
        for analysis, workload in zip(analyses, sized, strict=True):
            with suppress(HetsimError):  # Workers inherit the result, and report a failure.
                analysis.features(workload)
        cases = list(zip(sized, declared, analyses, strict=True))
        targets = [(c.name, target) for c in chosen for target in _with_twin(c.target)]
        alone = len(systems) < 2
        calls = [partial(_predicted, t, *case, alone) for _, t in targets for case in cases]
        outcomes = iter(side_by_side(calls, partial(progress, "predicting")))
        found = [_scores(*each, {w.name: next(outcomes) for w in sized}) for each in targets]
    if not any(each.scores for each in found):
        raise NotApplicableError("; ".join(f"{w}: {why}" for w, why in found[0].unusable.items()))
    return Bench(with_means(found, weights), measure, weights)


def _check(names: Sequence[str], weights: Mapping[str, float] | None) -> None:
    if twice := [name for name in names if names.count(name) > 1]:
        raise InputError(f"two workloads are named '{twice[0]}'; give each once")
    if weights is None:
        return
    with located("weights"):
        if strangers := [name for name in weights if name not in names]:
            raise unknown("workload", strangers[0], names)
        if wrong := [name for name in names if not 0 < weights.get(name, 0) < math.inf]:
            raise InputError(f"'{wrong[0]}' needs a weight above zero")


def _with_twin(target: Target) -> list[Target]:
    """A system rewired to share its GPU's memory is followed by one that shares the host's."""
    if target.slow_memory is None:
        return [target]
    rate = target.slow_memory.memory_of("cpu")[1].bandwidth / 1e9
    note = f"as above, but the one memory is only as fast as the host's {rate:.3g} GB/s"
    slow = structs.replace(target.slow_memory, notes=(note, *target.system.notes[-1:]))
    return [target, structs.replace(target, system=slow, title=f"{target.title}, slow memory")]


def _predicted(
    target: Target, workload: Workload, declared: Workload, analysis: Analysis, alone: bool
) -> Score | str:
    """The workload's score, or why it cannot run."""
    system, timings = target.system, timings_for(workload, declared, target, alone, analysis)
    dollars = dollars_of(system.price, system.link is not None)[0]
    try:
        with uncollected():
            return _score(Predictor(workload, system, timings), dollars)
    except NotApplicableError as error:
        return str(error)


def _scores(name: str, target: Target, outcomes: Mapping[str, Score | str]) -> Scores:
    system = target.system
    dollars, price_notes = dollars_of(system.price, system.link is not None)
    notes = [*stale_costs(target), *price_notes, *_power_notes(system), *system.notes]
    return Scores(
        system=name,
        title=target.title,
        dollars=dollars,
        price_date=system.price.date if system.price else None,
        scores=[each for each in outcomes.values() if isinstance(each, Score)],
        unusable={workload: why for workload, why in outcomes.items() if isinstance(why, str)},
        notes=notes,
    )


def _score(predictor: Predictor, dollars: float | None) -> Score:
    system = predictor.system
    search = predictor.search(Settings())
    strategies, skipped = with_shares(search), search.skipped

    def describe(strategy: Strategy) -> Way:
        plan, timeline = predictor.simulated(strategy)
        low, high = interval(plan, system, timeline.seconds)
        spent = energy(plan, timeline, system)
        return Way(
            strategy=strategy,
            seconds=timeline.seconds,
            low=low,
            high=high,
            gpu_joules=spent.card if system.gpu else None,
            cpu_joules=spent.cpu,
            joules=spent.total,
        )

    times, share = {strategy: predictor.seconds(strategy) for strategy in strategies}, None
    if Strategy("copy") in times:
        timeline = predictor.simulated(Strategy("copy"))[1]
        share = min(1.0, timeline.busy(*TRANSFERS) / timeline.seconds)
    score = score_of(predictor.workload, times, describe, share, dollars, skipped)
    used = [way.strategy for way in score.ways.values()]
    return structs.replace(
        score, kernel_times=predictor.kernel_times(used), warnings=predictor.timings.notes
    )


def _power_notes(system: System) -> list[str]:
    """Where each part's power comes from, and which parts have none."""
    parts = [part for part in ("gpu", "link", "cpu") if part == "cpu" or getattr(system, part)]
    sources = {
        part: sorted(
            {
                origin.source
                for key, origin in system.origins.items()
                if key.startswith(f"{part}.power") and not key.endswith("limit")
            }
        )
        for part in parts
        if parameters.get(system, f"{part}.power") is not None
    }
    known = "; ".join(f"{part} {' and '.join(s) or 'assumed'}" for part, s in sources.items())
    missing = ", ".join(
        f"{part}.power" if part == "link" else f"{part}.power.idle and .busy"
        for part in parts
        if part not in sources
    )
    return [f"power figures: {known}"] * bool(known) + [
        f"total joules are unknown without {missing}; give them in W with --set"
    ] * bool(missing)
