"""`hetsim bench`."""

from typing import Annotated

from typer import Argument, Option

from hetsim.cli import options as o
from hetsim.cli.html import Html, write_page
from hetsim.cli.output import progress_bar
from hetsim.cli.several import emit_tables
from hetsim.cli.whatif import Archs, Gpus, Systems


def bench(
    workloads: Annotated[
        list[str] | None,
        Argument(help="Names or files, or one saved subset.", show_default="the suite"),
    ] = None,
    system: Systems = None,
    arch: Archs = None,
    gpu: Gpus = None,
    set_: o.Set = None,
    param: o.Param = None,
    size: o.Size = None,
    measure: Annotated[bool, Option("--measure", help="Run for real on this machine.")] = False,
    device: o.Devices = None,
    halves: o.Halves = False,
    rounds: o.Rounds = None,
    time_limit: o.TimeLimit = None,
    as_json: o.Json = False,
    as_csv: o.Csv = False,
    plot: o.Plot = None,
    html: Html = None,
) -> None:
    """The suite's gains from zero-copy and co-running, with performance per dollar and joules."""
    from hetsim.report.bench import bench_records, bench_tables
    from hetsim.studies.bench import study

    with progress_bar() as progress:
        done = study.bench(
            *workloads or (),
            system=system,
            arch=arch,
            gpu=gpu,
            set=o.pairs("--set", set_),
            params=o.pairs("--param", param),
            size=size,
            measure=measure,
            device=device or (),
            halves=halves,
            rounds=rounds,
            time_limit=time_limit,
            progress=progress,
        )
    emit_tables(as_json, as_csv, bench_tables(done), done.to_dict, lambda: bench_records(done))
    if plot:
        from hetsim.report.bench_plots import bench_figure
        from hetsim.report.plots import save

        save(bench_figure(done), plot)
    write_page(html, done)


COMMANDS = (bench,)
