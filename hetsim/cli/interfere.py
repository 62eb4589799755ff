"""`hetsim interfere`."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument

import hetsim
from hetsim.cli import options as o
from hetsim.cli.output import emit, progress_bar
from hetsim.core.errors import InputError

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from hetsim.core.timeline import Timeline
    from hetsim.studies.interfere.results import Interference, PairScores


_question = partial(o.option, panel="Question")


def interfere(
    inputs: Annotated[
        list[str] | None,
        Argument(help="Workloads, or tables of launch configurations.", show_default=False),
    ] = None,
    *,
    separate: Annotated[
        bool, _question("--separate", None, "The kernels belong to separate processes.")
    ] = False,
    measure: Annotated[
        bool, _question("--measure", None, "Run them on this machine; -o writes the pairs.")
    ] = False,
    evaluate: Annotated[
        bool,
        _question("--evaluate", None, "Score classifiers on tables of pairs; -o saves a model."),
    ] = False,
    model: Annotated[
        Path | None, _question("--model", "FILE", "Also ask a model saved by --evaluate.")
    ] = None,
    system: o.System = None,
    hardware: o.Hardware,
    problem: o.Problem,
    measuring: o.Measuring,
    seed: o.Seed = None,
    output: o.Output = None,
    formats: o.Formats,
) -> None:
    """Say whether kernels that share a GPU overlap, and how much they slow each other."""
    from hetsim.report import interfere as report
    from hetsim.studies.interfere.results import PairScores

    if "timeline" in formats and (evaluate or separate):
        raise InputError("--timeline has no meaning with --evaluate or --separate")
    with progress_bar() as progress:
        result = hetsim.interfere(
            *inputs or (),
            system=system,
            separate=separate,
            model=model,
            measure=measure,
            evaluate=evaluate,
            seed=seed or 0,
            output=output,
            progress=progress,
            **hardware,
            **problem,
            **measuring,
        )
    if isinstance(result, PairScores):
        emit(
            result,
            formats,
            tables=report.evaluation_tables,
            records=lambda scores: scores.to_dict()["scores"],
            csv_notes=result.notes,
            figure=_figure,
        )
    else:
        emit(
            result,
            formats,
            tables=report.interfere_tables,
            records=report.interfere_records,
            csv_notes=result.notes,
            timelines=_timelines,
            figure=_figure,
        )


def _timelines(interference: "Interference") -> dict[str, "Timeline"]:
    if not interference.results[0].timeline.spans:
        raise InputError("--timeline needs every kernel's time")
    return {", ".join(result.kernels): result.timeline for result in interference.results}


def _figure(result: "Interference | PairScores") -> "Figure":
    from hetsim.report.interfere_plots import interfere_figure

    return interfere_figure(result)
