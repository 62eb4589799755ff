"""`hetsim validate`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import hetsim
from hetsim.cli import options as o
from hetsim.cli.html import Html, write_page
from hetsim.cli.output import emit, progress_bar


def validate(
    workloads: Annotated[
        list[str] | None, Argument(help="Names or files.", show_default="the suite")
    ] = None,
    quick: Annotated[bool, Option("--quick", help="Eight sizes and seven rounds.")] = False,
    seed: o.Seed = None,
    sizes: Annotated[
        int | None, Option(metavar="N", help="Sizes to draw; each runs in every mode.")
    ] = None,
    rounds: o.Rounds = None,
    mode: Annotated[
        list[str] | None, Option("--mode", metavar="MODE", help="Only these modes.")
    ] = None,
    system: o.System = None,
    device: o.Devices = None,
    halves: o.Halves = False,
    output: o.Output = None,
    record: Annotated[
        Path | None,
        Option("--from", metavar="RECORD", help="Score a stored record; needs no device."),
    ] = None,
    export: Annotated[
        Path | None,
        Option(
            metavar="FILE",
            help="Also write the calibration and the record, without personal details, to share.",
        ),
    ] = None,
    time_limit: o.TimeLimit = None,
    as_json: o.Json = False,
    as_csv: o.Csv = False,
    plot: o.Plot = None,
    html: Html = None,
    timeline: o.Timeline = None,
) -> None:
    """Compare predictions with real runs, on cases that calibration never saw."""
    from hetsim.report.validate import validation_table, worst_timelines

    with progress_bar() as progress:
        done = hetsim.validate(
            *workloads or (),
            quick=quick,
            seed=seed,
            sizes=sizes,
            rounds=rounds,
            modes=mode or (),
            system=system,
            device=device or (),
            halves=halves,
            output=output,
            record=record,
            export=export,
            time_limit=time_limit,
            progress=progress,
        )
    emit(
        as_json,
        as_csv,
        lambda: validation_table(done),
        done.to_dict,
        lambda: done.to_dict()["cases"],
    )
    if timeline:
        from hetsim.report.perfetto import write_timelines

        write_timelines(timeline, worst_timelines(done))
    if plot:
        from hetsim.report.plots import save, validation_figure

        save(validation_figure(done), plot)
    write_page(html, done)


COMMANDS = (validate,)
