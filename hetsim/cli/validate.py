"""`hetsim validate`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument

import hetsim
from hetsim.cli import options as o
from hetsim.cli.output import emit, progress_bar

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from hetsim.studies.validate.scoring import Validation


def validate(
    workloads: Annotated[
        list[str] | None, Argument(help="Names or files.", show_default="the suite")
    ] = None,
    *,
    quick: Annotated[bool, o.option("--quick", None, "Use eight sizes and seven rounds.")] = False,
    seed: o.Seed = None,
    sizes: Annotated[
        int | None, o.option("--sizes", "N", "The number of random sizes; each runs in every mode.")
    ] = None,
    system: o.System = None,
    measuring: o.Measuring,
    mode: Annotated[list[str] | None, o.option("--mode", "MODE", "Run only these modes.")] = None,
    output: o.Output = None,
    record: Annotated[
        Path | None, o.option("--from", "RECORD", "Score a stored record; needs no device.")
    ] = None,
    export: Annotated[
        Path | None,
        o.option(
            "--export",
            "FILE",
            "Also write the calibration and the record, without personal details, to share.",
        ),
    ] = None,
    time_limit: o.TimeLimit = None,
    formats: o.Formats,
) -> None:
    """Compare predictions with real runs, on cases that calibration never saw."""
    from hetsim.report.validate import validation_table, worst_timelines

    with progress_bar() as progress:
        result = hetsim.validate(
            *workloads or (),
            quick=quick,
            seed=seed,
            sizes=sizes,
            modes=mode or (),
            system=system,
            output=output,
            record=record,
            export=export,
            time_limit=time_limit,
            progress=progress,
            **measuring,
        )
    emit(
        result,
        formats,
        tables=validation_table,
        records=lambda validation: validation.to_dict()["cases"],
        timelines=worst_timelines,
        figure=_figure,
    )


def _figure(result: "Validation") -> "Figure":
    from hetsim.report.plots import validation_figure

    return validation_figure(result)
