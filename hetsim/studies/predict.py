"""How long a workload takes on a system, in each mode, and why."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, overload

from msgspec import structs

from hetsim.core.errors import NotApplicableError
from hetsim.core.expressions import Expression
from hetsim.core.progress import Progress, silent
from hetsim.core.runtime import uncollected
from hetsim.core.strategy import Strategy
from hetsim.core.system.files import SystemLike
from hetsim.core.system.target import Target, choose_target
from hetsim.core.trace import Trace
from hetsim.core.workload import Workload
from hetsim.core.workload.files import WorkloadLike, load_workload, suite
from hetsim.kernel_costs.analysis import Analysis
from hetsim.kernel_costs.timings import timings_for
from hetsim.model.simulator.streams import simulate
from hetsim.prediction.comparison import Comparison, compare
from hetsim.prediction.predictor import Predictor
from hetsim.prediction.results import Answer, Result, judged
from hetsim.prediction.search_space import Settings

if TYPE_CHECKING:
    from hetsim.importers.traces.formats import TraceLike

DEFAULT_WORKLOAD = "pipeline"


@overload
def predict(
    workload: "WorkloadLike | TraceLike | None" = None,
    *,
    system: list[SystemLike] | tuple[SystemLike, ...],
    **options: Any,
) -> Comparison: ...
@overload
def predict(
    workload: "WorkloadLike | TraceLike | None" = None,
    *,
    system: SystemLike | None = None,
    **options: Any,
) -> Answer: ...
def predict(
    workload: "WorkloadLike | TraceLike | None" = None,
    *,
    system: SystemLike | list[SystemLike] | tuple[SystemLike, ...] | None = None,
    arch: str | None = None,
    gpu: SystemLike | None = None,
    set: Mapping[str, object] | None = None,
    params: Mapping[str, Expression] | None = None,
    size: str | None = None,
    recorded_on: SystemLike | None = None,
    footprint: str | float | None = None,
    host_scale: float | None = None,
    kernel_scale: float | None = None,
    progress: Progress = silent,
    **settings: Any,
) -> Answer | Comparison:
    """Every mode side by side, or the one that `mode` names. Needs no OpenCL driver.

    With a list of systems, the result is a `Comparison` that has an answer for each.

    `settings` are the fields of `Settings`: `mode`, `host_memory`, `streams`, `chunks`, `order`,
    `cpu_share` and `gpu_mode`. hetsim searches for the best value of those that are left out.

    `workload` may be a trace. That was recorded on the system `recorded_on` and needs `footprint`
    of GPU memory; its host gaps and its kernels take `host_scale` and `kernel_scale` times as long.
    """
    scales = {"host_scale": host_scale, "kernel_scale": kernel_scale}
    options = {"recorded_on": recorded_on, "footprint": footprint, **scales}
    several = isinstance(system, list | tuple) and len(system) > 1
    with uncollected():
        answer_on = None
        if _may_be_trace(workload) or any(value is not None for value in options.values()):
            # These take as long to load as a workload takes to predict.
            from hetsim.prediction.trace_program import forms_for, predict_trace
            from hetsim.prediction.trace_variants import as_traced, refuse

            if traced := as_traced(workload, options):
                refuse("a trace", {"param": params or None, "size": size})
                forms = forms_for(**{"mode": None, **settings})

                def answer_on(one: SystemLike | None) -> Answer:
                    target = traced.recording.target(one, arch, gpu, set)
                    answer = predict_trace(traced.recording, target, forms)
                    notes = [*answer.notes, *_slow_memory_note(target)]
                    return structs.replace(answer, notes=notes)
            else:
                refuse("a workload", options)
        if answer_on is None:
            assert not isinstance(workload, Trace)
            fixed, declared = Settings(**settings), load_workload(workload or DEFAULT_WORKLOAD)
            loaded = load_workload(declared, params, size)
            analysis = Analysis(loaded, progress=progress)

            def answer_on(one: SystemLike | None) -> Answer:
                target = choose_target(one, arch, gpu, set)
                timings = timings_for(loaded, declared, target, not several, analysis)
                return _answer(target, Predictor(loaded, target.system, timings), fixed)

        return compare(system, answer_on) if isinstance(system, list | tuple) else answer_on(system)


def _may_be_trace(source: object) -> bool:
    built_in = isinstance(source, str) and source in suite()
    return not (source is None or built_in or isinstance(source, Workload))


def _answer(target: Target, predictor: Predictor, settings: Settings) -> Answer:
    system, workload = target.system, predictor.workload
    strategies, skipped = predictor.strategies(settings)
    results = [predictor.result(strategy) for strategy in strategies]
    if slow := target.slow_memory:
        times = [simulate(predictor.simulated(s)[0], slow).seconds for s in strategies]
        results = [
            structs.replace(r, seconds_at_host_bandwidth=t)
            for r, t in zip(results, times, strict=True)
        ]
    copies: dict[str, float] = {}
    with suppress(NotApplicableError):
        copies = {m: predictor.seconds(Strategy("copy", m)) for m in ("pinned", "pageable")}
    return Answer(
        system=system.name,
        title=target.title,
        workload=workload.name,
        params=workload.params,
        results=judged(results, copies),
        skipped=skipped,
        kernel_times=predictor.kernel_times(strategies),
        warnings=predictor.timings.notes,
        notes=[*_no_split_note(results, settings), *_slow_memory_note(target), *system.notes],
    )


def _no_split_note(results: Sequence[Result], settings: Settings) -> list[str]:
    if settings.cpu_share is None and any(result.unsplit for result in results):
        return ["no split between the CPU and the GPU helps, so the co-run uses only one of them"]
    return []


def _slow_memory_note(target: Target) -> list[str]:
    if not (target.slow_memory and target.slow_memory.memory):
        return []
    rate = target.slow_memory.memory.bandwidth / 1e9
    return [
        f"'slow memory' is the time if that memory is only as fast as the host's {rate:.3g} GB/s"
    ]
