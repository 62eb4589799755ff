"""`hetsim map`."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Context, Option

from hetsim.cli import options as o
from hetsim.cli.html import Html, write_page
from hetsim.cli.output import emit, progress_bar, warn
from hetsim.cli.several import emit_tables
from hetsim.core.errors import InputError

if TYPE_CHECKING:
    from hetsim.studies.map.scoring import Evaluation

_OUTPUTS = ("as_json", "as_csv", "plot", "html", "explain")
_TAKES = {
    "--train": "table features cpu gpu time group ignore seed",
    "--from": "record evaluate system workloads",
    "--evaluate": "evaluate workloads cases rounds seed system device halves output",
    "a workload": "workloads system arch gpu set_ param size host_memory gpu_mode no_split vary "
    "timeline",
}


def _option(name: str, metavar: str | None, text: str, panel: str) -> Any:
    return Option(name, metavar=metavar, help=text, rich_help_panel=panel, show_default=False)


_HOW, _EVALUATE, _TRAIN = "How to run", "Evaluation", "Your own table"


def map(
    context: Context,
    workloads: Annotated[
        list[str] | None,
        Argument(help="A name or a file; any number with --evaluate.", show_default=False),
    ] = None,
    system: o.System = None,
    arch: o.Arch = None,
    gpu: o.Gpu = None,
    set_: o.Set = None,
    param: o.Param = None,
    size: o.Size = None,
    host_memory: o.HostMemory = None,
    gpu_mode: Annotated[
        str | None, _option("--gpu-mode", "MODE", "Only copy, streams or zero-copy.", _HOW)
    ] = None,
    no_split: Annotated[bool, _option("--no-split", None, "One device only.", _HOW)] = False,
    vary: Annotated[
        str | None, _option("--vary", "NAME", "Seek the flips along this parameter.", _HOW)
    ] = None,
    evaluate: Annotated[
        bool, _option("--evaluate", None, "Score ways of choosing on real runs.", _EVALUATE)
    ] = False,
    cases: Annotated[int | None, _option("--cases", "N", "160 by default.", _EVALUATE)] = None,
    record: Annotated[
        Path | None, _option("--from", "RECORD", "Score stored runs; needs no device.", _EVALUATE)
    ] = None,
    rounds: o.Rounds = None,
    seed: o.Seed = None,
    device: o.Devices = None,
    halves: o.Halves = False,
    output: o.Output = None,
    table: Annotated[
        Path | None, _option("--train", "TABLE", "Train on features and times.", _TRAIN)
    ] = None,
    features: Annotated[
        Path | None, _option("--features", "TABLE", "The features, if they are apart.", _TRAIN)
    ] = None,
    cpu: Annotated[
        str | None,
        _option("--cpu", "NAME", "The CPU's column or device; --gpu names the GPU's.", _TRAIN),
    ] = None,
    time: Annotated[
        str | None, _option("--time", "COLUMN", "The times, beside a device column.", _TRAIN)
    ] = None,
    group: Annotated[
        str | None, _option("--group", "COLUMN", "Hold out whole values of this.", _TRAIN)
    ] = None,
    ignore: Annotated[
        list[str] | None, _option("--ignore", "COLUMN", "Leave this column out.", _TRAIN)
    ] = None,
    as_json: o.Json = False,
    as_csv: o.Csv = False,
    plot: o.Plot = None,
    html: Html = None,
    timeline: o.Timeline = None,
) -> None:
    """Say where to run a workload: CPU, GPU or a split, and at what size that flips."""
    job = "--train" if table else "--from" if record else "--evaluate" if evaluate else "a workload"
    _refuse_others(context, job)
    if job != "a workload":
        # The matrices are small, and threads that wait for a busy core only slow them down.
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
        from hetsim.studies.map.evaluate import evaluate_map
        from hetsim.studies.map.train import train_map

        with progress_bar() as progress:
            if table:
                scored = train_map(
                    table,
                    features=features,
                    cpu=cpu,
                    gpu=gpu,
                    time=time,
                    group=group,
                    ignore=ignore or (),
                    seed=seed or 0,
                    progress=progress,
                )
            else:
                scored = evaluate_map(
                    *workloads or (),
                    cases=cases,
                    rounds=rounds,
                    seed=seed,
                    system=system,
                    device=device or (),
                    halves=halves,
                    output=output,
                    record=record,
                    progress=progress,
                )
        _show_evaluation(scored, as_json, as_csv, plot, html)
        return
    if not workloads or workloads[1:]:
        raise InputError("name one workload, or give --evaluate or --train")
    from hetsim.report.map import placement_records, placement_table
    from hetsim.studies.map import study

    with progress_bar() as progress:
        done = study.map(
            workloads[0],
            system=system,
            arch=arch,
            gpu=gpu,
            set=o.pairs("--set", set_),
            params=o.pairs("--param", param),
            size=size,
            host_memory=host_memory,
            gpu_mode=gpu_mode,
            split=not no_split,
            vary=vary,
            progress=progress,
        )
    emit(
        as_json,
        as_csv,
        lambda: placement_table(done),
        done.to_dict,
        lambda: placement_records(done),
    )
    if timeline:
        from hetsim.report.perfetto import write_timelines

        write_timelines(timeline, {r.label: r.timeline for r in done.answer.results})
    if plot:
        from hetsim.report.map_plots import placement_figure
        from hetsim.report.plots import save

        save(placement_figure(done), plot)
    write_page(html, done)


def _refuse_others(context: Context, job: str) -> None:
    """An option of another job would otherwise be ignored in silence."""
    for option in context.command.params:
        value = context.params[option.name or ""]
        given = value is not None and value is not False and value not in ((), [])
        if given and option.name not in (*_TAKES[job].split(), *_OUTPUTS):
            name = option.opts[0] if option.opts[0].startswith("-") else "a workload"
            raise InputError(f"{name} has no meaning with {job}")


def _show_evaluation(
    done: "Evaluation", as_json: bool, as_csv: bool, plot: Path | None, html: Path | None
) -> None:
    from hetsim.report.map import evaluation_records, evaluation_tables

    tables = evaluation_tables(done)
    emit_tables(as_json, as_csv, tables, done.to_dict, lambda: evaluation_records(done))
    for note in done.notes if as_csv else ():
        warn(note)
    if plot:
        from hetsim.report.map_plots import evaluation_figure
        from hetsim.report.plots import save

        save(evaluation_figure(done), plot)
    write_page(html, done)


COMMANDS = (map,)
