"""`hetsim predict` and `hetsim run`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument

import hetsim
from hetsim.cli import options as o
from hetsim.cli import trace_options as t
from hetsim.cli.html import Html, write_page
from hetsim.cli.output import emit, progress_bar, warn
from hetsim.cli.whatif import Systems

if TYPE_CHECKING:
    from hetsim.prediction.comparison import Comparison
    from hetsim.prediction.results import Answer

_WORKLOAD = "A built-in name, or a TOML or Python file."
_OR_TRACE = "A built-in name, a TOML or Python file, or a recorded trace."


def _show(
    answer: "Answer", as_json: bool, as_csv: bool, plot: Path | None, timeline: Path | None
) -> None:
    from hetsim.report.predict import answer_records, answer_table

    emit(
        as_json,
        as_csv,
        lambda: answer_table(answer),
        answer.to_dict,
        lambda: answer_records(answer),
    )
    if timeline:
        from hetsim.report.perfetto import write_timelines

        write_timelines(timeline, {result.label: result.timeline for result in answer.results})
    if plot:
        from hetsim.report.plots import answer_figure, save

        save(answer_figure(answer), plot)


def _show_comparison(
    comparison: "Comparison", as_json: bool, as_csv: bool, plot: Path | None, timeline: Path | None
) -> None:
    from hetsim.report.comparison import comparison_records, comparison_table, comparison_timelines

    table = comparison_table(comparison)
    emit(as_json, as_csv, lambda: table, comparison.to_dict, lambda: comparison_records(comparison))
    for name, why in comparison.skipped.items() if as_csv else ():
        warn(f"left out: {name}: {why}")
    if timeline:
        from hetsim.report.perfetto import write_timelines

        write_timelines(timeline, comparison_timelines(comparison))
    if plot:
        from hetsim.report.comparison_plots import comparison_figure
        from hetsim.report.plots import save

        save(comparison_figure(comparison), plot)


def predict(
    workload: Annotated[str | None, Argument(help=_OR_TRACE, show_default="pipeline")] = None,
    system: Systems = None,
    arch: o.Arch = None,
    gpu: o.Gpu = None,
    set_: o.Set = None,
    param: o.Param = None,
    size: o.Size = None,
    mode: o.Mode = None,
    host_memory: o.HostMemory = None,
    streams: o.Streams = None,
    chunks: o.Chunks = None,
    order: o.Order = None,
    cpu_share: o.CpuShare = None,
    gpu_mode: o.GpuMode = None,
    recorded_on: t.RecordedOn = None,
    footprint: t.Footprint = None,
    host_scale: t.HostScale = None,
    kernel_scale: t.KernelScale = None,
    as_json: o.Json = False,
    as_csv: o.Csv = False,
    plot: o.Plot = None,
    html: Html = None,
    timeline: o.Timeline = None,
) -> None:
    """Predict a workload's or a trace's time in every mode, with an interval and its limit."""
    with progress_bar() as progress:
        systems: Any = system[0] if system and len(system) == 1 else system or None
        answer = hetsim.predict(
            workload,
            system=systems,
            arch=arch,
            gpu=gpu,
            set=o.pairs("--set", set_),
            params=o.pairs("--param", param),
            size=size,
            recorded_on=recorded_on,
            footprint=footprint,
            host_scale=host_scale,
            kernel_scale=kernel_scale,
            progress=progress,
            mode=mode,
            host_memory=host_memory,
            streams=streams,
            chunks=chunks,
            order=order,
            cpu_share=cpu_share,
            gpu_mode=gpu_mode,
        )
    show = _show_comparison if isinstance(systems, list) else _show
    show(answer, as_json, as_csv, plot, timeline)
    write_page(html, answer)


def run(
    workload: Annotated[str, Argument(help=_WORKLOAD)],
    system: o.System = None,
    device: o.Devices = None,
    halves: o.Halves = False,
    param: o.Param = None,
    size: o.Size = None,
    rounds: o.Rounds = None,
    mode: o.Mode = None,
    host_memory: o.HostMemory = None,
    streams: o.Streams = None,
    chunks: o.Chunks = None,
    order: o.Order = None,
    cpu_share: o.CpuShare = None,
    gpu_mode: o.GpuMode = None,
    as_json: o.Json = False,
    as_csv: o.Csv = False,
    plot: o.Plot = None,
    html: Html = None,
    timeline: o.Timeline = None,
) -> None:
    """Run a workload on this machine, check its output and keep its kernels' times."""
    with progress_bar() as progress:
        answer = hetsim.run(
            workload,
            system=system,
            device=device or (),
            halves=halves,
            params=o.pairs("--param", param),
            size=size,
            rounds=rounds,
            progress=progress,
            mode=mode,
            host_memory=host_memory,
            streams=streams,
            chunks=chunks,
            order=order,
            cpu_share=cpu_share,
            gpu_mode=gpu_mode,
        )
    _show(answer, as_json, as_csv, plot, timeline)
    write_page(html, answer)


COMMANDS = (predict, run)
