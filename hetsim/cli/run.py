"""`hetsim run`."""

from typing import Annotated

from typer import Argument

import hetsim
from hetsim.cli import options as o
from hetsim.cli.output import progress_bar
from hetsim.cli.predict import emit_answer


def run(
    workload: Annotated[str, Argument(help="A built-in name, or a TOML or Python file.")],
    *,
    system: o.System = None,
    problem: o.Problem,
    measuring: o.Measuring,
    mode: o.Mode = None,
    settings: o.Settings,
    formats: o.Formats,
) -> None:
    """Run a workload on this machine, check its output, and store its kernels' times."""
    with progress_bar() as progress:
        answer = hetsim.run(
            workload,
            system=system,
            mode=mode,
            progress=progress,
            **problem,
            **measuring,
            **settings,
        )
    emit_answer(answer, formats)
