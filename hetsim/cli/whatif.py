"""`hetsim whatif`."""

import sys
from collections.abc import Iterable
from typing import Annotated, Any

from typer import Argument, Option

from hetsim.cli import options as o
from hetsim.cli import trace_options as t
from hetsim.cli.html import Html, write_page
from hetsim.cli.output import print_csv, print_json, print_table, progress_bar, warn_beside_csv
from hetsim.core.errors import InputError
from hetsim.report.tables import Table, warning_lines


def _study(name: str, metavar: str | None, text: str, panel: str = "Study") -> Any:
    return Option(name, metavar=metavar, help=text, rich_help_panel=panel, show_default=False)


def _several(name: str, metavar: str, panel: str = "Hardware") -> Any:
    return _study(name, metavar, "Give it again to compare.", panel)


def print_tables(tables: Iterable[Table]) -> None:
    for index, table in enumerate(tables):
        sys.stdout.write("\n" * (index > 0))
        print_table(table)


Systems = Annotated[list[str] | None, _several("--system", "NAME|FILE")]
Archs = Annotated[list[str] | None, _several("--arch", "discrete|integrated")]
Gpus = Annotated[list[str] | None, _several("--gpu", "NAME|FILE")]
_VARY = "LO..HI, LO..HI:N, a list, or a key alone: a figure, a parameter, chunks or streams."


def whatif(
    workloads: Annotated[
        list[str] | None,
        Argument(help="Names or files, or one study or saved subset.", show_default="pipeline"),
    ] = None,
    vary: Annotated[list[str] | None, _study("--vary", "KEY=VALUES", _VARY)] = None,
    points: Annotated[int | None, _study("--points", "N", "Values in each range.")] = None,
    fixed: Annotated[bool, _study("--fixed", None, "Keep the plan that is best now.")] = False,
    objective: Annotated[str | None, _study("--for", "time|energy", "What to minimise.")] = None,
    reach: Annotated[str | None, _study("--reach", "10ms", "Find what reaches this.")] = None,
    sensitivity: Annotated[bool, _study("--sensitivity", None, "Rank what buys most.")] = False,
    pareto: Annotated[bool, _study("--pareto", None, "Weigh time, energy and price.")] = False,
    cost: Annotated[
        list[str] | None, _study("--cost", "KEY=500USD", "The price of doubling a varied figure.")
    ] = None,
    method: Annotated[
        str | None, _study("--method", "simulator|closed", "By default, closed for large grids.")
    ] = None,
    jobs: Annotated[int | None, _study("--jobs", "N", "Processes; one a core by default.")] = None,
    scheduler: Annotated[
        str | None, _study("--scheduler", "ADDRESS", "Run on this Dask cluster.")
    ] = None,
    system: Systems = None,
    arch: Archs = None,
    gpu: Gpus = None,
    set_: o.Set = None,
    param: o.Param = None,
    size: o.Size = None,
    mode: Annotated[list[str] | None, _several("--mode", "MODE", "How to run")] = None,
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
) -> None:
    """Vary hardware and problem size, compare systems, and find break-evens."""
    from hetsim.report.whatif import whatif_tables
    from hetsim.report.whatif_points import csv_parts, json_parts
    from hetsim.studies.whatif import study

    varied = {key.strip(): values for key, _, values in (v.partition("=") for v in vary or ())}
    if len(varied) < len(vary or ()):
        raise InputError("--vary names a key twice; give its values as one list")
    with progress_bar() as progress:
        done = study.whatif(
            *workloads or (),
            vary=varied,
            points=points,
            fixed=fixed or None,
            objective=objective,
            reach=reach,
            sensitivity=sensitivity or None,
            pareto=pareto or None,
            cost=o.pairs("--cost", cost),
            method=method,
            jobs=jobs,
            scheduler=scheduler,
            progress=progress,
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
            mode=mode,
            host_memory=host_memory,
            streams=streams,
            chunks=chunks,
            order=order,
            cpu_share=cpu_share,
            gpu_mode=gpu_mode,
        )
    if as_json:
        print_json(json_parts(done))
    elif as_csv:
        print_csv(csv_parts(done))
        warn_beside_csv(warning_lines(done.warnings))
    else:
        print_tables(whatif_tables(done))
    if plot:
        from hetsim.report.plots import save
        from hetsim.report.whatif_plots import whatif_figure

        save(whatif_figure(done), plot)
    write_page(html, done)


COMMANDS = (whatif,)
