"""A table of text as a spreadsheet or a tool saves it.

The separator, the header, the decimal mark and the units are found here, once for every reader.
A cell that could be read in two ways is refused, with its line number.
"""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from itertools import chain, takewhile
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hetsim.core.errors import InputError, located, unknown
from hetsim.core.files import decode_text, read_bytes
from hetsim.core.units import is_unit, unit_scale
from hetsim.importers.tables.numbers import (
    MISSING,
    decimal_marks,
    read_cell,
    split_cell,
    table_decimal_mark,
)
from hetsim.importers.tables.rows import SAMPLED, SEPARATORS, Row, read_rows

MAX_CHARACTERS, MAX_LINES, MAX_CELLS = 1 << 27, 1_000_000, 20_000_000

_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")  # .xlsx and .ods; .xls
_SUMMARY = re.compile(
    r"(grand )?totals?:?|sum|average|avg|median|(geo|g|geometric |arithmetic )?mean", re.IGNORECASE
)
_SUMMARIES: dict[str, Callable[[Any], Any]] = {"sum": np.sum, "mean": np.mean, "median": np.median}


def key(name: str) -> str:
    """A column's name in a form for comparing, in which letter case and spacing do not count."""
    return "_".join(unicodedata.normalize("NFKC", name).casefold().replace("_", " ").split())


class Sheet:
    """A table whose cells are still text."""

    columns: list[str]  # the headings
    units: list[str]  # from a row of units below the header, or else empty strings
    rows: list[list[str]]  # a cell for each column
    lines: list[int]  # each row's line number in the file
    notes: list[str]  # what was left out

    def __init__(self, path: Path, separator: str, rows: list[Row]) -> None:
        self.path, self.separator, self.notes = path, separator, []
        header, units, body = _split_header(rows)
        width = len(header)
        if width * len(body) > MAX_CELLS:
            raise InputError(f"has more cells than the limit of {MAX_CELLS:,}")
        self.columns, self.units = header, (units + [""] * width)[:width]
        self.lines, self.rows = [], []
        for line, cells in body:
            if any(cells[width:]):
                raise InputError(
                    f"line {line} has more cells than the header's {width}; "
                    f"put quotes round any cell that holds a '{separator}'"
                )
            if cells != header:
                self.lines.append(line)
                self.rows.append(cells[:width] + [""] * (width - len(cells)))
        self._drop_summaries()
        if not self.rows:
            raise InputError("has a header but no rows")

    def _drop_summaries(self) -> None:
        """Drop totals and averages at the end.

        A row called `sum`, `mean` or `median` may be a kernel of that name, so it is dropped only
        if most of its numbers really are that summary of the rows above.
        """
        labels = [*takewhile(bool, map(_summary_label, reversed(self.rows)))]
        end = len(self.rows) - len(labels)
        for row, label in zip(range(len(self.rows) - 1, -1, -1), labels, strict=False):
            if label not in _SUMMARIES or self._summarises(row, end, _SUMMARIES[label]):
                del self.rows[row]
                self.notes.append(f"line {self.lines.pop(row)} is a summary, and is left out")

    def _summarises(self, row: int, end: int, summary: Callable[[Any], Any]) -> bool:
        columns = [self.numbers(c) for c in range(len(self.columns)) if self.is_numeric(c)]
        agree = [
            math.isclose(values[row], summary(above), rel_tol=0.01)
            for values in columns
            if np.isfinite(values[row]) and len(above := values[:end][np.isfinite(values[:end])])
        ]
        return 2 * sum(agree) > len(agree)

    def find(self, *names: str) -> int | None:
        """The column of the first of these names that the table has."""
        keys = [key(column) for column in self.columns]
        return next((keys.index(key(name)) for name in names if key(name) in keys), None)

    def require(self, *names: str) -> int:
        """Like `find`, but a missing column is an `InputError`."""
        if (column := self.find(*names)) is None:
            with located(self.path):
                raise unknown("column", names[0], filter(None, self.columns))
        return column

    def texts(self, column: int) -> list[str]:
        return [row[column] for row in self.rows]

    def is_numeric(self, column: int) -> bool:
        """Whether at least half of its values are numbers."""
        cells = self.texts(column)
        given = [c for c in cells[:: 1 + len(cells) // SAMPLED] if c.lower() not in MISSING]
        given = given or [cell for cell in cells if cell.lower() not in MISSING]
        return bool(given) and 2 * sum(split_cell(c) is not None for c in given) >= len(given)

    def numbers(self, column: int) -> NDArray[np.float64]:
        """A column in base units, with NaN for what is missing. 50% is 0.5."""
        return self.quantities(column)[0]

    def quantities(
        self, column: int, rows: Iterable[int] | None = None, binary: bool = False
    ) -> tuple[NDArray[np.float64], str]:
        """The `numbers` of these `rows`, and their base unit. With `binary`, KB means KiB."""
        rows = range(len(self.rows)) if rows is None else list(rows)
        cells = [self.rows[row][column] for row in rows]
        # NFKC turns the full-width brackets of Chinese and Japanese keyboards into plain ones.
        heading = unicodedata.normalize("NFKC", self.columns[column])
        stated = unicodedata.normalize("NFKC", self.units[column]).strip("[]()")
        if not stated and (named := re.search(r"[(\[]([^(\[]+)[)\]]$", heading)):
            stated = named[1] if is_unit(named[1]) else ""
        if (plain := _plain_numbers(cells, self._mark)) is not None:
            scale, base = unit_scale(stated, binary)
            return plain * scale, base
        marks = decimal_marks(cells)
        mark = next(iter(marks)) if len(marks) == 1 else self._mark
        values, bases = np.full(len(cells), np.nan), dict[str, str]()
        for index, (row, cell) in enumerate(zip(rows, cells, strict=True)):
            # A spreadsheet writes its errors as #DIV/0! or #NAME?
            if cell.lower() in MISSING or (cell.startswith("#") and cell.endswith(("!", "?"))):
                continue
            try:
                if len(marks) > 1:
                    point, comma = marks["."], marks[","]
                    raise InputError(f"'{point}' and '{comma}' have different decimal marks")
                number, unit = read_cell(cell, mark)
                scale, base = unit_scale(unit or stated, binary)
                if number or unit:
                    bases.setdefault(base, cell)
                if len(bases) > 1:
                    raise InputError(f"'{cell}' and '{next(iter(bases.values()))}' differ in unit")
            except InputError as error:
                where = f"{self.path}: line {self.lines[row]}, column '{self.columns[column]}'"
                raise InputError(f"{where}: {error}") from None
            values[index] = number * scale
        return values, next(iter(bases), "")

    @cached_property
    def _mark(self) -> str | None:
        return table_decimal_mark([*chain.from_iterable(self.rows)], self.separator)


def _summary_label(cells: list[str]) -> str:
    words = [cell.lower() for cell in cells if cell and not split_cell(cell)]
    return words[0] if words and _SUMMARY.fullmatch(words[0]) else ""


def _plain_numbers(cells: list[str], mark: str | None) -> NDArray[np.float64] | None:
    """The fast path, for cells with no unit and no grouped digits. None if it does not apply."""
    if mark == "," and "." not in "".join(cells):
        cells = [cell.replace(",", ".") for cell in cells]
    elif mark != ".":
        return None
    try:
        values = np.array([cell or "nan" for cell in cells], dtype=float)
    except ValueError:
        return None
    return None if np.isinf(values).any() else values


def read_table(path: Path, landmarks: Sequence[str] = ()) -> Sheet:
    """The table in a text file, which is gzipped if its name ends in `.gz`.

    The first line with a cell among the `landmarks` is the header, whatever stands above it.
    """
    with located(path):
        lines = _lines(path)
        names = "|".join(map(re.escape, landmarks)) or "(?!)"
        landmark = re.compile(rf'[{SEPARATORS}][ "]*({names})[ "]*[{SEPARATORS}]', re.IGNORECASE)
        first = next((i for i, line in enumerate(lines) if landmark.search(f",{line[:2000]}")), 0)
        separator, rows = read_rows(lines[first:], first)
        return Sheet(path, separator, list(rows))


def _lines(path: Path) -> list[str]:
    content = read_bytes(path)
    if content.startswith(_WORKBOOKS):
        raise InputError("is a spreadsheet or an archive, not a table of text; save it as CSV")
    text = decode_text(content)
    if len(text) > MAX_CHARACTERS:
        raise InputError(f"longer than the limit of {MAX_CHARACTERS:,} characters")
    if text.count("\n") > MAX_LINES:
        raise InputError(f"has more lines than the limit of {MAX_LINES:,}")
    if max(map(text.count, SEPARATORS)) > MAX_CELLS:
        raise InputError(f"has more cells than the limit of {MAX_CELLS:,}")
    return text.split("\n")


def _split_header(rows: list[Row]) -> tuple[list[str], list[str], list[Row]]:
    """The header, the row of units if there is one, and the rows below them."""
    if not rows:
        raise InputError("is empty")
    sample = [cells for _, cells in rows[:SAMPLED]]
    filled = Counter(i for cells in sample for i, cell in enumerate(cells) if cell)
    # The header is the first row with the fewest gaps, since a title leaves most columns empty.
    # The first column, which names the rows, often has no heading and does not count.
    used = [i for i, count in filled.items() if i and 2 * count >= len(sample)]
    gaps = [sum(i >= len(cells) or not cells[i] for i in used) for cells in sample]
    numeric = [any(map(split_cell, cells)) for cells in sample]
    start = gaps.index(min(gaps))
    # If that row holds numbers, the row of text above it is a header with a few headings missing.
    if start and numeric[start] and not numeric[start - 1] and 2 * gaps[start - 1] < len(used):
        start -= 1
    line, header = rows[start]
    # Headings may be numbers only if they count upwards, as in 1, 2, 4.
    labels = [parts[0] for cell in header if (parts := split_cell(cell)) and not parts[1]]
    counts_up = all(map(str.isdecimal, labels)) and labels == sorted({*labels}, key=int)
    if 2 * len(labels) >= len(header) and not counts_up:
        raise InputError(f"line {line} should name the columns, but holds numbers; add a header")
    # A second row of text before the numbers is either the real header or a row of units.
    if start + 2 < len(sample) and not numeric[start + 1] and numeric[start + 2]:
        below = sample[start + 1]
        names_groups = len({*filter(None, header)}) < len([*filter(None, header)])
        mostly_units = 2 * sum(map(_looks_like_unit, below)) >= len(below)
        if (names_groups or numeric[start]) and all(below) and not mostly_units:
            return below, [], rows[start + 2 :]
        if below[0].lower() in ("", "unit", "units") or any(map(_looks_like_unit, below[1:])):
            units = ["" if cell.lower() in MISSING else cell for cell in below[1:]]
            return header, ["", *units], rows[start + 2 :]
    return header, [], rows[start + 1 :]


def _looks_like_unit(cell: str) -> bool:
    return cell.startswith(("[", "(")) or (len(cell) > 1 and is_unit(cell)) or cell == "%"
