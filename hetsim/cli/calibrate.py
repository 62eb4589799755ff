"""`hetsim calibrate`."""

from pathlib import Path
from typing import Annotated

from msgspec import structs
from typer import Option

import hetsim
from hetsim.cli import options as o
from hetsim.cli.output import emit, progress_bar, warn


def calibrate(
    *,
    quick: Annotated[bool, o.option("--quick", None, "Use fewer probes and rounds.")] = False,
    devices: o.Devices,
    output: o.Output = None,
    samples: Annotated[
        Path | None, o.option("--from", "SAMPLES", "Fit stored samples; needs no device.")
    ] = None,
    arch: Annotated[
        str | None,
        Option(
            metavar="integrated|discrete",
            help="Whether the GPU shares the host's memory.",
            show_default="measured",
        ),
    ] = None,
    formats: Annotated[o.Formats, o.Without("as_csv", "plot", "html", "timeline")],
) -> None:
    """Measure this machine, and write its system file and the raw samples."""
    from hetsim.report.listings import calibration_table
    from hetsim.report.systems import system_data

    with progress_bar() as progress:
        result = hetsim.calibrate(
            quick=quick, output=output, samples=samples, arch=arch, progress=progress, **devices
        )
    for problem in result.problems:
        warn(f"a probe failed: {problem}")
    files = {"file": str(result.file), "samples": str(result.samples_file)}
    table = calibration_table(result.system, files)
    emit(
        result.system,
        formats,
        tables=lambda _: structs.replace(table, below=[*result.findings, *table.below]),
        data=lambda system: system_data(system) | files | {"findings": list(result.findings)},
    )
