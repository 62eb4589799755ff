"""`hetsim calibrate`."""

from pathlib import Path
from typing import Annotated

from msgspec import structs
from typer import Option

import hetsim
from hetsim.cli import options as o
from hetsim.cli.output import emit, progress_bar, warn


def calibrate(
    quick: Annotated[bool, Option("--quick", help="Fewer probes and rounds.")] = False,
    device: o.Devices = None,
    halves: o.Halves = False,
    output: o.Output = None,
    samples: Annotated[
        Path | None,
        Option("--from", metavar="SAMPLES", help="Fit stored samples; needs no device."),
    ] = None,
    arch: Annotated[
        str | None,
        Option(
            metavar="integrated|discrete",
            help="Whether the GPU shares the host's memory.",
            show_default="measured",
        ),
    ] = None,
    as_json: o.Json = False,
) -> None:
    """Measure this machine, and write its system file and the raw samples."""
    from hetsim.report.listings import calibration_table, system_data

    with progress_bar() as progress:
        done = hetsim.calibrate(
            quick=quick,
            device=device or (),
            halves=halves,
            output=output,
            samples=samples,
            arch=arch,
            progress=progress,
        )
    for problem in done.problems:
        warn(f"a probe failed: {problem}")
    files = {"file": str(done.file), "samples": str(done.samples_file)}
    table = calibration_table(done.system, files)
    emit(
        as_json,
        False,
        lambda: structs.replace(table, below=[*done.findings, *table.below]),
        lambda: system_data(done.system) | files | {"findings": list(done.findings)},
        list,
    )


COMMANDS = (calibrate,)
