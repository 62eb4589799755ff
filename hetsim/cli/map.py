"""`hetsim map`."""

import os
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Context

import hetsim
from hetsim.cli import options as o
from hetsim.cli.output import emit, progress_bar
from hetsim.cli.predict import mode_timelines
from hetsim.core.errors import InputError

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from hetsim.studies.map.scoring import Evaluation
    from hetsim.studies.map.study import Placement


_OPTIONS_BY_JOB = {
    "--train": "table features cpu gpu time group ignore seed",
    "--from": "record evaluate system workloads",
    "--evaluate": "evaluate workloads cases rounds seed system device halves output",
    "a workload": "workloads system arch gpu set params size host_memory gpu_mode no_split vary "
    "timeline",
}
_FOR_EVERY_JOB = ("as_json", "as_csv", "plot", "html", "explain")

_setting = partial(o.option, panel=o.SETTINGS)
_evaluation = partial(o.option, panel="Evaluation")
_training = partial(o.option, panel="Your own table")


def map(
    context: Context,
    workloads: Annotated[
        list[str] | None,
        Argument(help="A name or a file; any number with --evaluate.", show_default=False),
    ] = None,
    *,
    system: o.System = None,
    hardware: o.Hardware,
    problem: o.Problem,
    host_memory: o.HostMemory = None,
    gpu_mode: Annotated[
        str | None,
        _setting("--gpu-mode", "MODE", "Try only copy, streams or zero-copy on the GPU."),
    ] = None,
    no_split: Annotated[bool, _setting("--no-split", None, "Use one device only.")] = False,
    vary: Annotated[
        str | None, _setting("--vary", "NAME", "Look for crossovers along this workload parameter.")
    ] = None,
    evaluate: Annotated[
        bool, _evaluation("--evaluate", None, "Score the model and classifiers on real runs.")
    ] = False,
    cases: Annotated[
        int | None, _evaluation("--cases", "N", "The number of cases; 160 by default.")
    ] = None,
    record: Annotated[
        Path | None, _evaluation("--from", "RECORD", "Score stored runs; needs no device.")
    ] = None,
    measuring: o.Measuring,
    seed: o.Seed = None,
    output: o.Output = None,
    table: Annotated[
        Path | None, _training("--train", "TABLE", "Train classifiers on features and times.")
    ] = None,
    features: Annotated[
        Path | None, _training("--features", "TABLE", "The features, if they are in another file.")
    ] = None,
    cpu: Annotated[
        str | None,
        _training("--cpu", "NAME", "The CPU's column or device; --gpu names the GPU's."),
    ] = None,
    time: Annotated[
        str | None,
        _training("--time", "COLUMN", "The column of times, if another names the device."),
    ] = None,
    group: Annotated[
        str | None,
        _training("--group", "COLUMN", "Hold out together the rows that agree in this column."),
    ] = None,
    ignore: Annotated[
        list[str] | None, _training("--ignore", "COLUMN", "Leave this column out.")
    ] = None,
    formats: o.Formats,
) -> None:
    """Say whether to run a workload on the CPU, the GPU or both, and at what size that changes."""
    from hetsim.report import map as report

    job = "--train" if table else "--from" if record else "--evaluate" if evaluate else "a workload"
    _refuse_options_of_other_jobs(context, job)
    if job == "a workload":
        if not workloads or len(workloads) > 1:
            raise InputError("name one workload, or give --evaluate or --train")
        with progress_bar() as progress:
            placement = hetsim.map(
                workloads[0],
                system=system,
                host_memory=host_memory,
                gpu_mode=gpu_mode,
                split=not no_split,
                vary=vary,
                progress=progress,
                **hardware,
                **problem,
            )
        emit(
            placement,
            formats,
            tables=report.placement_table,
            records=report.placement_records,
            timelines=lambda result: mode_timelines(result.answer),
            figure=_placement_figure,
        )
        return
    # The matrices are small, so more BLAS threads only wait for each other.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    with progress_bar() as progress:
        if table:
            scores = hetsim.train_map(
                table,
                features=features,
                cpu=cpu,
                gpu=hardware.get("gpu"),
                time=time,
                group=group,
                ignore=ignore or (),
                seed=seed or 0,
                progress=progress,
            )
        else:
            scores = hetsim.evaluate_map(
                *workloads or (),
                cases=cases,
                seed=seed,
                system=system,
                output=output,
                record=record,
                progress=progress,
                **measuring,
            )
    emit(
        scores,
        formats,
        tables=report.evaluation_tables,
        records=report.evaluation_records,
        csv_notes=scores.notes,
        figure=_evaluation_figure,
    )


def _refuse_options_of_other_jobs(context: Context, job: str) -> None:
    """Raise `InputError` for an option that this job would otherwise silently ignore."""
    allowed = (*_OPTIONS_BY_JOB[job].split(), *_FOR_EVERY_JOB)
    for option in context.command.params:
        value = context.params[option.name or ""]
        given = value is not None and value is not False and value not in ((), [])
        if given and option.name not in allowed:
            name = option.opts[0] if option.opts[0].startswith("-") else "a workload"
            raise InputError(f"{name} has no meaning with {job}")


def _placement_figure(result: "Placement") -> "Figure":
    from hetsim.report.map_plots import placement_figure

    return placement_figure(result)


def _evaluation_figure(result: "Evaluation") -> "Figure":
    from hetsim.report.map_plots import evaluation_figure

    return evaluation_figure(result)
