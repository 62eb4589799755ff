"""`hetsim subset`."""

import os
from typing import Annotated, Any

from typer import Argument, Option

from hetsim.cli import options as o
from hetsim.cli.html import Html, write_page
from hetsim.cli.output import progress_bar, warn
from hetsim.cli.several import emit_tables
from hetsim.core.errors import located
from hetsim.core.units import Dimension, parse_quantity


def _choice(name: str, metavar: str, text: str) -> Any:
    return Option(*name.split(), metavar=metavar, help=text, rich_help_panel="Choosing")


def _share(option: str, text: str) -> float:
    with located(option):
        return parse_quantity(text, Dimension.RATIO)


def subset(
    inputs: Annotated[
        list[str] | None,
        Argument(
            help="Tables of metrics, nvprof or Nsight Compute exports, folders, or workloads.",
            show_default="suite",
        ),
    ] = None,
    metrics: Annotated[
        list[str] | None, _choice("--metrics", "PATTERN,...", "As in 'stall_*,!stall_other'.")
    ] = None,
    suite: Annotated[
        list[str] | None, _choice("--suite", "NAME,...", "Take only these suites.")
    ] = None,
    k: Annotated[int | None, _choice("--clusters -k", "N", "Take so many workloads.")] = None,
    coverage: Annotated[
        str | None, _choice("--coverage", "80%", "Take the fewest that cover this much variance.")
    ] = None,
    variance: Annotated[str, _choice("--variance", "SHARE", "What the components keep.")] = "95%",
    linkage: Annotated[
        str, _choice("--linkage", "NAME", "ward, average, complete or single.")
    ] = "ward",
    weighting: Annotated[
        str, _choice("--weighting", "NAME", "Of kernels: time, instructions, launches or equal.")
    ] = "time",
    size: o.Size = None,
    seed: o.Seed = None,
    output: o.Output = None,
    as_json: o.Json = False,
    as_csv: o.Csv = False,
    plot: o.Plot = None,
    html: Html = None,
) -> None:
    """Find the few workloads that stand for many, and the gaps in a suite."""
    # The matrices are small, and threads that wait for a busy core double the time.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    from hetsim.report.subset import subset_records, subset_tables
    from hetsim.studies.subset import study

    with progress_bar() as progress:
        done = study.subset(
            *inputs or (),
            metrics=metrics or (),
            suites=suite or (),
            k=k,
            coverage=None if coverage is None else _share("--coverage", coverage),
            variance=_share("--variance", variance),
            linkage=linkage,
            weighting=weighting,
            size=size,
            seed=seed or 0,
            output=output,
            progress=progress,
        )
    emit_tables(as_json, as_csv, subset_tables(done), done.to_dict, lambda: subset_records(done))
    for note in done.notes if as_csv else ():
        warn(note)
    if plot:
        from hetsim.report.plots import save
        from hetsim.report.subset_plots import subset_figure

        save(subset_figure(done), plot)
    write_page(html, done)


COMMANDS = (subset,)
