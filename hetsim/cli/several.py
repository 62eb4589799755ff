"""Printing a result that has several tables."""

import sys
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from hetsim.cli.output import emit, print_table, warn_beside_csv
from hetsim.report.tables import Table


def emit_tables(
    as_json: bool,
    as_csv: bool,
    tables: Iterable[Table],
    data: Callable[[], Any],
    records: Callable[[], Iterable[Mapping[str, Any]]],
) -> None:
    *first, last = tables
    for table in () if as_json or as_csv else first:
        print_table(table)
        sys.stdout.write("\n")
    if as_csv:
        warn_beside_csv(line for table in first for line in table.above)
    emit(as_json, as_csv, lambda: last, data, records)
