"""Results as tables of text, which the terminal and the HTML page both show, and as CSV."""

import csv
import io
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from msgspec import Struct

NOTE = "Note: "
"""The prefix of a line below a table that states an assumption. A terminal shows only a few."""
WARNING = "Warning: "
"""The prefix of a line above a table that states an assumption on which the answer depends."""

_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """`text` as one line, with control characters escaped so that a terminal does not obey them."""
    return _CONTROLS.sub(lambda c: " " if c[0] in "\t\n" else ascii(c[0])[1:-1], text)


class Table(Struct, frozen=True, kw_only=True):
    """A grid of text, with lines of prose before and after it."""

    above: Sequence[str] = ()  # the lines before the grid
    columns: Sequence[str]  # the headings
    rows: Sequence[Sequence[str]]  # a cell for each column
    right: Sequence[str] = ()  # the headings of the columns of numbers, which are right-aligned
    below: Sequence[str] = ()  # the lines after the grid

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
    """A ratio to three significant digits, such as `1.25×`."""
    return "" if ratio is None else f"{float(f'{ratio:.3g}'):g}×"


def csv_text(records: Iterable[Mapping[str, Any]]) -> str:
    """CSV with a row for each record. A nested mapping becomes columns such as `link.power`."""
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
    """`cell` made harmless: a spreadsheet would run a formula, and a terminal an escape code."""
    if not isinstance(cell, str):
        return cell
    text = "\n".join(map(printable, cell.split("\n")))
    return f"'{text}" if cell.lstrip().startswith(("=", "+", "-", "@")) else text
