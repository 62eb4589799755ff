"""`hetsim record`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from hetsim.cli.output import warn


def record(
    command: Annotated[list[str], Argument(help="The program, after --, as in: -- python app.py")],
    output: Annotated[
        Path,
        Option("--output", "-o", metavar="FILE", help="The trace to write; .gz compresses it."),
    ],
) -> None:
    """Record an unmodified pyopencl program for predict, passing on its output and status."""
    from hetsim.studies import record as study

    outcome = study.record(command, output)
    if outcome.trace:
        count = len(outcome.trace.activities)
        warn(f"recorded {count:,} commands; next: hetsim predict {output}")
    else:
        warn(study.NOTHING_RECORDED)
    raise Exit(outcome.status)
