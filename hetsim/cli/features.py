"""`hetsim features`."""

from typing import Annotated

from typer import Argument

import hetsim
from hetsim.cli import options as o
from hetsim.cli.output import emit, progress_bar


def features(
    workload: Annotated[str, Argument(help="A built-in name, or a TOML or Python file.")],
    *,
    problem: o.Problem,
    refresh: Annotated[
        bool, o.option("--refresh", None, "Ignore features stored earlier.")
    ] = False,
    time_limit: Annotated[
        float, o.option("--time-limit", "SECONDS", "Give up on a kernel after this long.")
    ] = 10.0,
    output: o.Output = None,
    formats: o.TextFormats,
) -> None:
    """Count each kernel's operations, memory traffic and divergence, from its source."""
    from hetsim.report.features import features_data, features_records, features_tables

    with progress_bar() as progress:
        result = hetsim.features(
            workload,
            refresh=refresh,
            time_limit=time_limit,
            output=output,
            progress=progress,
            **problem,
        )
    emit(result, formats, tables=features_tables, records=features_records, data=features_data)
