"""`hetsim workloads`."""

import hetsim
from hetsim.cli import options as o
from hetsim.cli.output import emit


def workloads(formats: o.TextFormats) -> None:
    """List the built-in workloads."""
    from hetsim.report.listings import workloads_table

    found = hetsim.workloads()
    rows = [
        {"name": name, "description": w.description, "divide": w.divide, "params": dict(w.params)}
        for name, w in found.items()
    ]
    emit(
        found,
        formats,
        tables=workloads_table,
        records=lambda _: rows,
        data=lambda _: {"workloads": rows},
    )
