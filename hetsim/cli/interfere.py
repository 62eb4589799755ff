"""`hetsim interfere`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from hetsim.cli import options as o
from hetsim.cli.html import Html, write_page
from hetsim.cli.output import progress_bar, warn
from hetsim.cli.several import emit_tables
from hetsim.core.errors import InputError


def _question(name: str, text: str, metavar: str | None = None) -> Any:
    return Option(name, help=text, metavar=metavar, rich_help_panel="Question", show_default=False)


def interfere(
    inputs: Annotated[
        list[str] | None,
        Argument(help="Workloads, or tables of resource requests.", show_default=False),
    ] = None,
    separate: Annotated[bool, _question("--separate", "They are separate processes.")] = False,
    measure: Annotated[bool, _question("--measure", "Run them; -o writes the pairs.")] = False,
    evaluate: Annotated[
        bool, _question("--evaluate", "Score classifiers on tables of pairs; -o saves a model.")
    ] = False,
    model: Annotated[Path | None, _question("--model", "Ask a saved model too.", "FILE")] = None,
    system: o.System = None,
    arch: o.Arch = None,
    gpu: o.Gpu = None,
    settings: o.Set = None,
    device: o.Devices = None,
    halves: o.Halves = False,
    param: o.Param = None,
    size: o.Size = None,
    rounds: o.Rounds = None,
    seed: o.Seed = None,
    output: o.Output = None,
    as_json: o.Json = False,
    as_csv: o.Csv = False,
    plot: o.Plot = None,
    timeline: o.Timeline = None,
    html: Html = None,
) -> None:
    """Say whether kernels that share a GPU overlap, and what that costs."""
    from hetsim.report import interfere as report
    from hetsim.studies.interfere import study
    from hetsim.studies.interfere.results import PairScores

    if timeline and (evaluate or separate):
        raise InputError("--timeline has no meaning with --evaluate or --separate")
    with progress_bar() as progress:
        done = study.interfere(
            *inputs or (),
            system=system,
            arch=arch,
            gpu=gpu,
            set=o.pairs("--set", settings),
            params=o.pairs("--param", param),
            size=size,
            separate=separate,
            model=model,
            measure=measure,
            device=device or (),
            halves=halves,
            rounds=rounds,
            evaluate=evaluate,
            seed=seed or 0,
            output=output,
            progress=progress,
        )
    if isinstance(done, PairScores):
        tables, records = report.evaluation_tables(done), done.to_dict()["scores"]
    else:
        tables, records = report.interfere_tables(done), report.interfere_records(done)
    emit_tables(as_json, as_csv, tables, done.to_dict, lambda: records)
    for note in done.notes if as_csv else ():
        warn(note)
    if plot:
        from hetsim.report.interfere_plots import interfere_figure
        from hetsim.report.plots import save

        save(interfere_figure(done), plot)
    if timeline and not isinstance(done, PairScores):
        from hetsim.report.perfetto import write_timelines

        if not done.results[0].timeline.spans:
            raise InputError("--timeline needs every kernel's time")
        write_timelines(timeline, {", ".join(r.kernels): r.timeline for r in done.results})
    write_page(html, done)


COMMANDS = (interfere,)
