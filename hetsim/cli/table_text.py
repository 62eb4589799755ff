"""A table as lines of text that fit a terminal."""

import sys
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import zip_longest

from hetsim.cli.terminal import as_shown, columns_of, width_of, wrapped
from hetsim.report.tables import NOTE, Table

GAP = "  "
NARROW, NARROWEST = 18, 10
"""A column of text is wrapped down to `NARROW`, or further if that keeps the table in one piece."""
MOST_NOTES = 3
ALWAYS_SHOWN = "left out"
"""A note with these words names what a ranking or a mean lacks, and is never hidden."""


def table_text(table: Table, all_notes: bool) -> str:
    """The table for stdout. Numbers are never wrapped or cut, however narrow the terminal is."""
    room = columns_of(sys.stdout)
    below = table.below if all_notes else _with_few_notes(table.below)
    blocks = [_prose(table.above, room), *_grids(table, room), _prose(below, room)]
    return "\n\n".join("\n".join(block) for block in blocks if block) + "\n"


def _with_few_notes(lines: Sequence[str]) -> list[str]:
    """Reports list their notes with the most important first."""
    notes = list(dict.fromkeys(line for line in lines if line.startswith(NOTE)))
    needed = [note for note in notes if ALWAYS_SHOWN in note.lower()]
    others = [note for note in notes if note not in needed]
    hidden = others[max(0, MOST_NOTES - len(needed)) :]
    kept = [line for line in lines if not line.startswith(NOTE)]
    kept += [note for note in notes if note not in hidden]
    if hidden:
        kept.append(f"--explain shows {len(hidden)} more note{'s' * (len(hidden) > 1)}.")
    return kept


def _prose(lines: Sequence[str], room: int) -> list[str]:
    shown = (as_shown(line, sys.stdout) for line in lines)
    return [
        piece
        for line in shown
        for piece in wrapped(line, room, " " * (2 + len(line) - len(line.lstrip())))
    ]


def _grids(table: Table, room: int) -> Iterator[list[str]]:
    """Columns that still do not fit once wrapped go below, beside the rows' names again."""
    if not table.rows:
        return
    rows = [[as_shown(cell, sys.stdout) for cell in row] for row in (table.columns, *table.rows)]
    cells = list(zip(*rows, strict=True))
    right = [column in table.right for column in table.columns]
    full = [max(map(width_of, column)) for column in cells]
    least = list(map(partial(_least_width, NARROWEST), cells, right))
    if _total(least) > room:
        least = list(map(partial(_least_width, NARROW), cells, right))
    naming = _naming_columns(table, least, room)
    for part in _parts(least, naming, room):
        widths = {i: full[i] for i in part}
        while _total(list(widths.values())) > room:
            spare = [i for i in part if widths[i] > least[i]]
            if not spare:
                break
            widths[max(spare, key=widths.__getitem__)] -= 1
        rule = [as_shown("─", sys.stdout) * widths.get(i, 0) for i in range(len(cells))]
        lines = []
        body = [row for row in rows[1:] if naming in part or any(row[i] for i in part[naming:])]
        for row in (rows[0], rule, *(body or rows[1:])):
            wraps = [wrapped(row[i], width) for i, width in widths.items()]
            for pieces in zip_longest(*wraps, fillvalue=""):
                padded = (_pad(p, widths[i], right[i]) for i, p in zip(part, pieces, strict=True))
                lines.append(GAP.join(padded).rstrip())
        yield lines


def _least_width(narrow: int, column: Sequence[str], numeric: bool) -> int:
    """A heading wraps between its words, and so does text down to `narrow`."""
    widest = max(map(width_of, column[1:]))
    word = min(NARROW, max(map(width_of, " ".join(column).split()), default=0))
    return max(word, widest if numeric else min(widest, narrow))


def _naming_columns(table: Table, widths: Sequence[int], room: int) -> int:
    """How many of the first columns it takes to tell the rows apart, within half of the room."""
    count = 1
    while (
        count < len(widths)
        and len({tuple(row[:count]) for row in table.rows}) < len(table.rows)
        and _total(widths[: count + 1]) <= room // 2
    ):
        count += 1
    return count


def _parts(widths: Sequence[int], naming: int, room: int) -> Iterator[list[int]]:
    """Groups of columns that fit the room. Each starts with the `naming` columns."""
    part = list(range(naming))
    for column in range(naming, len(widths)):
        if len(part) > naming and _total([widths[i] for i in (*part, column)]) > room:
            yield part
            part = list(range(naming))
        part.append(column)
    yield part


def _total(widths: Sequence[int]) -> int:
    return sum(widths) + len(GAP) * (len(widths) - 1)


def _pad(text: str, width: int, right: bool) -> str:
    padding = " " * (width - width_of(text))
    return padding + text if right else text + padding
