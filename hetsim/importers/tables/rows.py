"""Cutting the lines of a CSV file into rows of cells.

This is the part of the table reader that traces use too. It needs no NumPy, and keeps no rows.
"""

import csv
from collections import Counter
from collections.abc import Iterator, Sequence

from hetsim.core.errors import InputError

SEPARATORS = "\t;,|"
SAMPLED = 200
"""This many rows decide the separator, the header and whether a column holds numbers."""

Row = tuple[int, list[str]]
"""A line's number and its cells."""


def read_rows(
    lines: Sequence[str], lines_above: int = 0, strict: bool = False
) -> tuple[str, Iterator[Row]]:
    """The separator, and the rows that are not empty, with their cells stripped.

    `lines_above` is the number of the file's lines that come before these. With `strict`, a quote
    that is misplaced or still open at the end is an error.
    """
    # Profilers' messages and Markdown's fences stand on lines of their own.
    lines = ["\n" if line.startswith(("==", '"==', "```")) else f"{line}\n" for line in lines]
    separator = max(SEPARATORS, key=lambda each: _regularity(lines[:SAMPLED], each))

    def rows() -> Iterator[Row]:
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
        previous = lines_above
        try:
            for unstripped in reader:
                line, cells = lines_above + reader.line_num, list(map(str.strip, unstripped))
                spans_lines, previous = line > previous + 1, line
                if spans_lines and any("\n" in c and c.count(separator) > 1 for c in cells):
                    raise InputError(f"a quote that runs to line {line} swallows rows; close it")
                if any(cells):
                    yield line, cells
        except csv.Error as error:
            raise InputError(
                f"line {lines_above + reader.line_num}: truncated, or not a table of text "
                f"({error}); look for an open quote"
            ) from None

    return separator, rows()


def _regularity(lines: list[str], separator: str) -> int:
    """How many lines the separator cuts into the same number of cells."""
    try:
        widths = Counter(map(len, csv.reader(lines, delimiter=separator, skipinitialspace=True)))
    except csv.Error:  # with the wrong separator, a long line is one cell that is too long
        return -1
    return max((count for width, count in widths.items() if width > 1), default=0)
