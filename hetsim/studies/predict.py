"""How long a workload takes on a system, in each mode, and why."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from msgspec import structs

from hetsim.core.collector import uncollected
from hetsim.core.errors import NotApplicableError
from hetsim.core.expressions import Expression
from hetsim.core.strategy import Strategy
from hetsim.core.system_file import SystemLike
from hetsim.core.trace import Trace
from hetsim.core.workload import Workload
from hetsim.core.workload_file import WorkloadLike, load_workload, suite
from hetsim.model.simulator import simulate
from hetsim.studies.features import counted_timings
from hetsim.studies.predictor import Predictor
from hetsim.studies.results import Answer, Result, judged
from hetsim.studies.settings import Settings
from hetsim.studies.target import Target, choose_target
from hetsim.studies.timings import timings_for

if TYPE_CHECKING:
    from hetsim.importers.trace_file import TraceLike

DEFAULT_WORKLOAD = "pipeline"


def predict(
    workload: "WorkloadLike | TraceLike | None" = None,
    *,
    system: SystemLike | None = None,
    arch: str | None = None,
    gpu: SystemLike | None = None,
    set: Mapping[str, object] | None = None,
    params: Mapping[str, Expression] | None = None,
    size: str | None = None,
    recorded_on: SystemLike | None = None,
    footprint: str | float | None = None,
    host_scale: float | None = None,
    kernel_scale: float | None = None,
    **settings: Any,
) -> Answer:
    """Every mode side by side, or the one that `mode` names. Needs no OpenCL driver.

    `settings` are the fields of `Settings`: `mode`, `host_memory`, `streams`, `chunks`, `order`,
    `cpu_share` and `gpu_mode`. Those left out get sensible values.

    `workload` may be a trace. That was recorded on the system `recorded_on` and needs `footprint`
    of GPU memory; its host gaps and its kernels take `host_scale` and `kernel_scale` times as long.
    """
    scales = {"host_scale": host_scale, "kernel_scale": kernel_scale}
    options = {"recorded_on": recorded_on, "footprint": footprint, **scales}
    with uncollected():
        if _may_be_trace(workload) or any(value is not None for value in options.values()):
            # These take as long to load as a workload takes to predict.
            from hetsim.studies.predict_trace import forms_for, predict_trace
            from hetsim.studies.trace_forms import as_traced, refuse

            if traced := as_traced(workload, options, system):
                refuse("a trace", {"param": params or None, "size": size})
                target = traced.recording.target(system, arch, gpu, set)
                forms = forms_for(**{"mode": None, **settings})
                answer = predict_trace(traced.recording, target, forms)
                del traced  # before the collector is back, and goes over it
                return structs.replace(answer, notes=[*answer.notes, *_slow_memory_note(target)])
            refuse("a workload", options)
        assert not isinstance(workload, Trace)
        fixed, target = Settings(**settings), choose_target(system, arch, gpu, set)
        declared = load_workload(workload or DEFAULT_WORKLOAD)
        return predict_on(target, load_workload(declared, params, size), declared, fixed)


def _may_be_trace(source: object) -> bool:
    built_in = isinstance(source, str) and source in suite()
    return not (source is None or built_in or isinstance(source, Workload))


def predict_on(
    target: Target, workload: Workload, declared: Workload, settings: Settings, alone: bool = True
) -> Answer:
    """`predict`, for a workload that is `declared` with other parameters."""
    system = target.system
    timings, uncounted = counted_timings(
        workload, lambda: timings_for(workload, declared, target, alone)
    )
    predictor = Predictor(workload, system, timings)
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
        warnings=[*timings.notes, *uncounted],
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
