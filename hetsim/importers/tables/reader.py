"""A table of text as a spreadsheet or a tool saves it.

The separator, the header, the decimal mark and the units are found here, once for every reader.
What could be read in two ways is refused, with its line.
"""

import csv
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
from hetsim.importers.tables.numbers import (
    MISSING,
    decimal_marks,
    is_unit,
    read_number,
    split_cell,
    unit_scale,
)

SAMPLED = 200
"""So many rows decide the separator, the header and whether a column holds numbers."""

Row = tuple[int, list[str]]
"""A line's number and its cells."""


def split_header(rows: list[Row]) -> tuple[list[str], list[str], list[Row]]:
    """The header, the row of units if there is one, and the rows below them."""
    if not rows:
        raise InputError("is empty")
    sample = [cells for _, cells in rows[:SAMPLED]]
    filled = Counter(i for cells in sample for i, cell in enumerate(cells) if cell)
    # A title leaves columns empty. Only the first, which names the rows, may have no header.
    used = [i for i, count in filled.items() if i and 2 * count >= len(sample)]
    holes = [sum(i >= len(cells) or not cells[i] for i in used) for cells in sample]
    numeric = [any(map(split_cell, cells)) for cells in sample]
    start = next(i for i, count in enumerate(holes) if count == min(holes))
    if start and numeric[start] and not numeric[start - 1] and 2 * holes[start - 1] < len(used):
        start -= 1
    line, header = rows[start]
    labels = [parts[0] for cell in header if (parts := split_cell(cell)) and not parts[1]]
    counted = all(map(str.isdecimal, labels)) and labels == sorted({*labels}, key=int)
    if 2 * len(labels) >= len(header) and not counted:
        raise InputError(f"line {line} should name the columns, but holds numbers; add a header")
    if start + 2 < len(sample) and not numeric[start + 1] and numeric[start + 2]:
        below = sample[start + 1]
        grouped = len({*filter(None, header)}) < len([*filter(None, header)])
        if (
            (grouped or numeric[start])
            and all(below)
            and 2 * sum(map(_is_unit, below)) < len(below)
        ):
            return below, [], rows[start + 2 :]
        if below[0].lower() in ("", "unit", "units") or any(map(_is_unit, below[1:])):
            units = [cell * (cell.lower() not in MISSING) for cell in below[1:]]
            return header, ["", *units], rows[start + 2 :]
    return header, [], rows[start + 1 :]


def _is_unit(cell: str) -> bool:
    return cell.startswith(("[", "(")) or (len(cell) > 1 and is_unit(cell)) or cell == "%"


MAX_CHARACTERS, MAX_LINES, MAX_CELLS = 1 << 27, 1_000_000, 20_000_000
SEPARATORS = "\t;,|"

_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")  # .xlsx and .ods; .xls
_SUMMARY = re.compile(
    r"(grand )?totals?:?|sum|average|avg|median|(geo|g|geometric |arithmetic )?mean", re.IGNORECASE
)
_SUMMARIES: dict[str, Callable[[Any], Any]] = {"sum": np.sum, "mean": np.mean, "median": np.median}


def key(name: str) -> str:
    """What is left of a column's name when letter case and spacing do not count."""
    return "_".join(unicodedata.normalize("NFKC", name).casefold().replace("_", " ").split())


class Sheet:
    """Named `columns` over `rows` of equal length, each from one of the file's `lines`.

    `units` is the row of units below the header, or empty cells. `notes` say what was passed over.
    """

    def __init__(self, path: Path, separator: str, rows: list[Row]) -> None:
        self.path, self.separator, self.notes = path, separator, list[str]()
        header, units, body = split_header(rows)
        width = len(header)
        if width * len(body) > MAX_CELLS:
            raise InputError(f"has more cells than the limit of {MAX_CELLS:,}")
        self.columns, self.units = header, (units + [""] * width)[:width]
        self.lines: list[int] = []
        self.rows: list[list[str]] = []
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
        """A last row called `sum`, `mean` or `median` may be a kernel: its numbers decide."""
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
        self, column: int, rows: Iterable[int] | None = None, kilo: float = 1000.0
    ) -> tuple[NDArray[np.float64], str]:
        """`numbers`, in these `rows`, and their one base unit. A kB has `kilo` bytes."""
        rows = range(len(self.rows)) if rows is None else list(rows)
        cells = [self.rows[row][column] for row in rows]
        # NFKC turns the full-width brackets of Chinese and Japanese keyboards into plain ones.
        heading = unicodedata.normalize("NFKC", self.columns[column])
        stated = unicodedata.normalize("NFKC", self.units[column]).strip("[]()")
        if not stated and (named := re.search(r"[(\[]([^(\[]+)[)\]]$", heading)):
            stated = named[1] * is_unit(named[1])
        if (plain := _plain_numbers(cells, self._mark)) is not None:
            scale, base = unit_scale(stated, kilo)
            return plain * scale, base
        marks = decimal_marks(cells)
        mark = next(iter(marks)) if len(marks) == 1 else self._mark
        values, bases = np.full(len(cells), np.nan), dict[str, str]()
        for index, (row, cell) in enumerate(zip(rows, cells, strict=True)):
            if cell.lower() in MISSING or (cell.startswith("#") and cell.endswith(("!", "?"))):
                continue
            try:
                number, unit = _number(cell, mark, marks)
                scale, base = unit_scale(unit or stated, kilo)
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
        """The decimal mark of the whole table, unless it has both or might have either."""
        marks = decimal_marks(chain.from_iterable(self.rows))
        if marks:
            return next(iter(marks)) if len(marks) == 1 else None
        commas = any("," in cell and split_cell(cell) for row in self.rows for cell in row)
        return None if commas or self.separator == ";" else "."


def _summary_label(cells: list[str]) -> str:
    words = [cell.lower() for cell in cells if cell and not split_cell(cell)]
    return words[0] if words and _SUMMARY.fullmatch(words[0]) else ""


def _plain_numbers(cells: list[str], mark: str | None) -> NDArray[np.float64] | None:
    """The quick way, for cells with no unit and no grouping."""
    if mark == "," and "." not in "".join(cells):
        cells = [cell.replace(",", ".") for cell in cells]
    elif mark != ".":
        return None
    try:
        values = np.array([cell or "nan" for cell in cells], dtype=float)
    except ValueError:
        return None
    return None if np.isinf(values).any() else values


def _number(cell: str, mark: str | None, marks: dict[str, str]) -> tuple[float, str]:
    if len(marks) > 1:
        raise InputError(f"'{marks['.']}' and '{marks[',']}' have different decimal marks")
    written, unit = split_cell(cell) or ("", "")
    readings = {read_number(written, each) for each in mark or ".,"} if written else set()
    numbers = sorted(n for n in readings if n is not None and math.isfinite(n))
    if not numbers:
        raise InputError(f"'{cell[:60]}' is not a finite number; correct it, or leave it empty")
    if len(numbers) > 1:
        raise InputError(
            f"'{cell}' could be {numbers[0]:g} or {numbers[1]:g}; "
            "save the table with commas between cells, decimal points and no thousands separators"
        )
    return numbers[0], unit


def read_table(path: Path, landmarks: Sequence[str] = ()) -> Sheet:
    """The table in a text file, which is gzipped if its name ends in `.gz`.

    The first line with a cell among the `landmarks` is the header, whatever stands above it.
    """
    with located(path):
        lines = _lines(path)
        names = "|".join(map(re.escape, landmarks)) or "(?!)"
        landmark = re.compile(rf'[{SEPARATORS}][ "]*({names})[ "]*[{SEPARATORS}]', re.IGNORECASE)
        first = next((i for i, line in enumerate(lines) if landmark.search(f",{line[:2000]}")), 0)
        # Profilers' messages and Markdown's fences stand on lines of their own.
        lines = ["\n" if line.startswith(("==", "```")) else line for line in lines[first:]]
        try:
            separator = max(SEPARATORS, key=lambda each: _regularity(lines[:SAMPLED], each))
            reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
            rows = [(first + reader.line_num, list(map(str.strip, cells))) for cells in reader]
        except csv.Error as error:
            raise InputError(f"not a table of text ({error}); look for an open quote") from None
        for line, cells in rows if len(rows) < len(lines) else ():
            if any(cell.count("\n") > 0 and cell.count(separator) > 1 for cell in cells):
                raise InputError(f"a quote that runs to line {line} swallows rows; close it")
        return Sheet(path, separator, [row for row in rows if any(row[1])])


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
    return [f"{line}\n" for line in text.split("\n")]


def _regularity(lines: list[str], separator: str) -> int:
    """How many lines the separator cuts into the same number of cells."""
    try:
        widths = Counter(map(len, csv.reader(lines, delimiter=separator, skipinitialspace=True)))
    except csv.Error:  # with the wrong separator, a long line is one cell that is too long
        return -1
    return max((count for width, count in widths.items() if width > 1), default=0)
