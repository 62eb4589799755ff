"""`hetsim streams`."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from typer import Argument

import hetsim
from hetsim.cli import options as o
from hetsim.cli.output import emit, progress_bar
from hetsim.core.errors import InputError


def streams(
    workloads: Annotated[
        list[str] | None, Argument(help="Names or files.", show_default="weighted matrices")
    ] = None,
    *,
    counts: Annotated[
        str | None, o.option("--streams", "1,2,4", "The numbers of streams to try.")
    ] = None,
    intensity: Annotated[
        str | None, o.option("--intensity", "0.5,1,2", "Ratios of kernel time to transfer time.")
    ] = None,
    intensity_param: Annotated[
        str | None,
        o.option("--intensity-param", "PARAM", "The parameter that sets the kernel's work."),
    ] = None,
    measure: Annotated[bool, o.option("--measure", None, "Run it on this machine too.")] = False,
    record: Annotated[
        Path | None, o.option("--from", "RECORD", "Take measured times from a stored record.")
    ] = None,
    hardware: o.HardwareAlternatives,
    problem: o.Problem,
    measuring: o.Measuring,
    settings: o.StreamSettings,
    output: o.Output = None,
    formats: o.FormatsWithoutTimeline,
) -> None:
    """Show how the speed-up depends on the number of streams and on compute intensity."""
    from hetsim.report.streams import streams_figure, streams_records, streams_tables

    axes: dict[str, Any] = {}
    if counts is not None:
        axes["counts"] = _numbers("--streams", counts, int)
    if intensity is not None:
        axes["intensities"] = _numbers("--intensity", intensity, float)
    with progress_bar() as progress:
        result = hetsim.streams(
            *workloads or (),
            intensity_param=intensity_param,
            # Only JSON and CSV show the intervals, which take half the time.
            intervals=bool(formats.get("as_json") or formats.get("as_csv")),
            measure=measure,
            output=output,
            record=record,
            progress=progress,
            **axes,
            **hardware,
            **problem,
            **measuring,
            **settings,
        )
    emit(result, formats, tables=streams_tables, records=streams_records, figure=streams_figure)


def _numbers(option: str, text: str, kind: Callable[[str], float]) -> list[float]:
    try:
        return [kind(word) for word in text.split(",")]
    except ValueError:
        raise InputError(f"{option} takes a list such as 1,2,4, not '{text}'") from None
