"""`hetsim tune`."""

from typing import Annotated

from typer import Argument, Option

from hetsim.cli import options as o
from hetsim.cli import trace_options as t
from hetsim.cli.html import Html, write_page
from hetsim.cli.output import emit, progress_bar


def tune(
    workload: Annotated[str, Argument(help="A built-in name, a TOML or Python file, or a trace.")],
    objective: Annotated[
        str, Option("--for", metavar="time|energy", help="What to minimise.")
    ] = "time",
    verify: Annotated[
        bool, Option("--verify", help="Run the top few for real on this machine.")
    ] = False,
    system: o.System = None,
    arch: o.Arch = None,
    gpu: o.Gpu = None,
    set_: o.Set = None,
    device: o.Devices = None,
    halves: o.Halves = False,
    rounds: o.Rounds = None,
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
    """Find the best way to run a workload. Settings that you give stay fixed."""
    from hetsim.report.tune import tuning_figure, tuning_records, tuning_table
    from hetsim.studies import tune as study

    with progress_bar() as progress:
        done = study.tune(
            workload,
            system=system,
            arch=arch,
            gpu=gpu,
            set=o.pairs("--set", set_),
            params=o.pairs("--param", param),
            size=size,
            recorded_on=recorded_on,
            footprint=footprint,
            host_scale=host_scale,
            kernel_scale=kernel_scale,
            objective=objective,
            verify=verify,
            device=device or (),
            halves=halves,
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
    emit(as_json, as_csv, lambda: tuning_table(done), done.to_dict, lambda: tuning_records(done))
    if timeline:
        from hetsim.report.perfetto import write_timelines

        write_timelines(timeline, {r.label: r.timeline for r in done.answer.results})
    if plot:
        from hetsim.report.plots import save

        save(tuning_figure(done), plot)
    write_page(html, done)


COMMANDS = (tune,)
