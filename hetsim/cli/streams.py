"""`hetsim streams`."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from hetsim.cli import options as o
from hetsim.cli.html import Html, write_page
from hetsim.cli.output import progress_bar
from hetsim.cli.several import emit_tables
from hetsim.cli.whatif import Archs, Gpus, Systems
from hetsim.core.errors import InputError


def _numbers(option: str, text: str | None, kind: Callable[[str], float]) -> list[float] | None:
    try:
        return None if text is None else [kind(word) for word in text.split(",")]
    except ValueError:
        raise InputError(f"{option} takes a list such as 1,2,4, not '{text}'") from None


def streams(
    workloads: Annotated[
        list[str] | None, Argument(help="Names or files.", show_default="weighted matrices")
    ] = None,
    counts: Annotated[
        str | None, Option("--streams", metavar="1,2,4", help="The numbers of streams.")
    ] = None,
    intensity: Annotated[
        str | None, Option(metavar="0.5,1,2", help="Kernel times over transfer time.")
    ] = None,
    dial: Annotated[
        str | None, Option(metavar="PARAM", help="The parameter that sets the kernel's work.")
    ] = None,
    measure: Annotated[bool, Option("--measure", help="Run it on this machine too.")] = False,
    record: Annotated[
        Path | None, Option("--from", metavar="RECORD", help="Take measured times from this.")
    ] = None,
    system: Systems = None,
    arch: Archs = None,
    gpu: Gpus = None,
    set_: o.Set = None,
    device: o.Devices = None,
    halves: o.Halves = False,
    param: o.Param = None,
    size: o.Size = None,
    rounds: o.Rounds = None,
    chunks: o.Chunks = None,
    host_memory: o.HostMemory = None,
    order: o.Order = None,
    output: o.Output = None,
    as_json: o.Json = False,
    as_csv: o.Csv = False,
    plot: o.Plot = None,
    html: Html = None,
) -> None:
    """Speed-up against number of streams and compute intensity, and GPUs side by side."""
    from hetsim.report.streams import streams_figure, streams_records, streams_tables
    from hetsim.studies.streams import study

    chosen: dict[str, Any] = {
        "counts": _numbers("--streams", counts, int),
        "intensities": _numbers("--intensity", intensity, float),
        "rounds": rounds,
        "chunks": chunks,
        "host_memory": host_memory,
        "order": order,
    }
    with progress_bar() as progress:
        done = study.streams(
            *workloads or (),
            system=system,
            arch=arch,
            gpu=gpu,
            set=o.pairs("--set", set_),
            params=o.pairs("--param", param),
            size=size,
            dial=dial,
            measure=measure,
            device=device or (),
            halves=halves,
            output=output,
            record=record,
            progress=progress,
            **{key: value for key, value in chosen.items() if value is not None},
        )
    emit_tables(as_json, as_csv, streams_tables(done), done.to_dict, lambda: streams_records(done))
    if plot:
        from hetsim.report.plots import save

        save(streams_figure(done), plot)
    write_page(html, done)


COMMANDS = (streams,)
