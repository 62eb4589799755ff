"""`hetsim subset`."""

import os
from functools import partial
from typing import TYPE_CHECKING, Annotated

from typer import Argument

import hetsim
from hetsim.cli import options as o
from hetsim.cli.output import emit, progress_bar
from hetsim.core.errors import located
from hetsim.core.units import Dimension, parse_quantity

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from hetsim.studies.subset.results import Subset


_choice = partial(o.option, panel="Choosing")


def subset(
    inputs: Annotated[
        list[str] | None,
        Argument(
            help="Tables of metrics, nvprof or Nsight Compute exports, folders, or workloads.",
            show_default="suite",
        ),
    ] = None,
    *,
    metrics: Annotated[
        list[str] | None,
        _choice("--metrics", "PATTERN,...", "The metrics to use, as in 'stall_*,!stall_other'."),
    ] = None,
    suite: Annotated[
        list[str] | None, _choice("--suite", "NAME,...", "Take only these suites.")
    ] = None,
    k: Annotated[int | None, _choice("--clusters -k", "N", "Choose this many workloads.")] = None,
    coverage: Annotated[
        str | None, _choice("--coverage", "80%", "Choose the fewest that cover this much variance.")
    ] = None,
    variance: Annotated[
        str, _choice("--variance", "SHARE", "The variance that the principal components keep.")
    ] = "95%",
    linkage: Annotated[
        str, _choice("--linkage", "NAME", "The clustering: ward, average, complete or single.")
    ] = "ward",
    weighting: Annotated[
        str,
        _choice(
            "--weighting",
            "NAME",
            "Weight a program's kernels by time, instructions or launches, or equal.",
        ),
    ] = "time",
    size: o.Size = None,
    seed: o.Seed = None,
    output: o.Output = None,
    formats: o.FormatsWithoutTimeline,
) -> None:
    """Find the few workloads that represent a suite, and the gaps in it."""
    # The matrices are small, so more BLAS threads only wait for each other.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    from hetsim.report.subset import subset_records, subset_tables

    with progress_bar() as progress:
        result = hetsim.subset(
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
    emit(
        result,
        formats,
        tables=subset_tables,
        records=subset_records,
        csv_notes=result.notes,
        figure=_figure,
    )


def _share(option: str, text: str) -> float:
    with located(option):
        return parse_quantity(text, Dimension.RATIO)


def _figure(result: "Subset") -> "Figure":
    from hetsim.report.subset_plots import subset_figure

    return subset_figure(result)
