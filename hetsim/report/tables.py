"""Answers as tables. A table is plain cells, so the terminal and CSV show the same thing."""

import csv
import io
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from msgspec import Struct

NOTE = "Note: "
"""A line below a table that starts so is an assumption. A terminal shows only the first few."""
WARNING = "Warning: "
"""A line above a table that starts so is an assumption that decides the answer."""

_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """One line, with control characters spelt out so that a name cannot command the terminal."""
    return _CONTROLS.sub(lambda c: " " if c[0] in "\t\n" else ascii(c[0])[1:-1], text)


class Table(Struct, frozen=True, kw_only=True):
    """Lines `above`, `rows` under `columns`, and lines `below`. `right` columns hold numbers."""

    above: Sequence[str] = ()
    columns: Sequence[str]
    rows: Sequence[Sequence[str]]
    right: Sequence[str] = ()
    below: Sequence[str] = ()

    def without_empty_columns(self) -> "Table":
        kept = [i for i in range(len(self.columns)) if any(row[i] for row in self.rows)]
        return Table(
            above=self.above,
            columns=[self.columns[i] for i in kept],
            rows=[[row[i] for i in kept] for row in self.rows],
            right=self.right,
            below=self.below,
        )


def warning_lines(warnings: Iterable[str]) -> list[str]:
    return [f"{WARNING}{warning.removesuffix('.')}." for warning in warnings]


def percent(share: float | None, digits: int = 1) -> str:
    return "" if share is None else f"{share:.{digits}%}"


def times(ratio: float | None) -> str:
    return "" if ratio is None else f"{float(f'{ratio:.3g}'):g}×"


def csv_text(records: Iterable[Mapping[str, Any]]) -> str:
    """One row a record. A nested mapping becomes dotted columns, and text stays text."""
    rows = [dict(_flat(record, "")) for record in records]
    out = io.StringIO()
    columns = list(dict.fromkeys(key for row in rows for key in row))
    writer = csv.writer(out, lineterminator="\n")
    writer.writerow(map(_inert, columns))
    writer.writerows([_inert(row.get(column)) for column in columns] for row in rows)
    return out.getvalue()


def _flat(record: Mapping[str, Any], prefix: str) -> Iterable[tuple[str, Any]]:
    for key, value in record.items():
        if isinstance(value, Mapping):
            yield from _flat(value, f"{prefix}{key}.")
        else:
            yield (
                f"{prefix}{key}",
                "; ".join(map(str, value)) if isinstance(value, list | tuple) else value,
            )


def _inert(cell: Any) -> Any:
    """A spreadsheet would run text that starts like a formula, and a terminal an escape code."""
    if not isinstance(cell, str):
        return cell
    risky = cell.lstrip().startswith(("=", "+", "-", "@"))
    return "'" * risky + "\n".join(map(printable, cell.split("\n")))
