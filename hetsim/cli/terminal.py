"""Fitting text and tables to a terminal's encoding and width."""

import codecs
import io
import os
import sys
import textwrap
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import zip_longest
from typing import TextIO

from hetsim.report.tables import NOTE, Table, printable

GAP = "  "
"""What separates two columns."""
NARROW, NARROWEST = 18, 10
"""A column of text is wrapped down to `NARROW` characters, or to `NARROWEST` if the whole table
then fits."""
MOST_NOTES = 3
"""How many notes follow a table without `--explain`."""
ALWAYS_SHOWN = "left out"
"""A note with these words names what is missing from a ranking or a mean, and is never hidden."""

_ERRORS = "hetsim.spell"
_SPELLINGS = {
    "─": "-",
    "–": "-",
    "—": "-",
    "−": "-",
    "×": "x",
    "·": "*",
    "µ": "u",
    "μ": "u",
    "±": "+/-",
    "…": "...",
    "→": "->",
    "≈": "~",
    "≤": "<=",
    "≥": ">=",
    "²": "^2",
    "³": "^3",
    "∞": "inf",
    "ß": "ss",
    "®": "(R)",
    "™": "(TM)",
}


def _spell(error: UnicodeError) -> tuple[str, int]:
    """The codec error handler: spell in ASCII what an encoding lacks, or else escape it."""
    assert isinstance(error, UnicodeEncodeError)
    text = "".join(_SPELLINGS.get(each, each) for each in error.object[error.start : error.end])
    bare = "".join(c for c in unicodedata.normalize("NFKD", text) if not unicodedata.combining(c))
    spelt = bare if bare.isascii() else text.encode("ascii", "backslashreplace").decode()
    return spelt, error.end


codecs.register_error(_ERRORS, _spell)


def spell_missing_characters() -> None:
    """Make stdout and stderr write `12 us` where their encoding has no µ, and so on."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors=_ERRORS)


def as_shown(text: str, stream: TextIO) -> str:
    """One line as `stream` will show it, so that its width can be measured."""
    encoding = stream.encoding or "utf-8"
    return printable(text).encode(encoding, _ERRORS).decode(encoding)


def width_of(text: str) -> int:
    """The width in terminal columns. Chinese and Japanese characters take two, accents none."""
    if text.isascii():
        return len(text)
    letters = (each for each in text if not unicodedata.combining(each))
    return sum(2 if unicodedata.east_asian_width(each) in "WF" else 1 for each in letters)


def columns_of(stream: TextIO) -> int:
    """`COLUMNS`, or else the terminal's width. A file or a pipe has no limit."""
    with suppress(KeyError, ValueError):
        return max(int(os.environ["COLUMNS"]), 0) or sys.maxsize
    with suppress(OSError, ValueError):
        return os.get_terminal_size(stream.fileno()).columns or 80
    return sys.maxsize


def wrapped(text: str, width: int, indent: str = "", whole_words: bool = False) -> list[str]:
    """Lines of at most `width` columns. All but the first start with `indent`."""
    if width_of(text) <= width:
        return [text]
    # textwrap counts characters, so text with wide ones may need a lower limit.
    for limit in range(width, width // 2, -1):
        lines = textwrap.wrap(
            text,
            limit,
            subsequent_indent=indent[: limit // 2],
            break_long_words=not whole_words,
            break_on_hyphens=False,
        )
        if whole_words or all(width_of(line) <= width for line in lines):
            return lines
    return textwrap.wrap(text, max(1, width // 2))


def table_text(table: Table, all_notes: bool) -> str:
    """The table for stdout. Numbers are never wrapped or cut, however narrow the terminal is."""
    max_width = columns_of(sys.stdout)
    below = table.below if all_notes else _with_few_notes(table.below)
    blocks = [_prose(table.above, max_width), *_grids(table, max_width), _prose(below, max_width)]
    return "\n\n".join("\n".join(block) for block in blocks if block) + "\n"


def _with_few_notes(lines: Sequence[str]) -> list[str]:
    """`lines` with only the first few notes. Reports list the most important notes first."""
    notes = list(dict.fromkeys(line for line in lines if line.startswith(NOTE)))
    needed = [note for note in notes if ALWAYS_SHOWN in note.lower()]
    others = [note for note in notes if note not in needed]
    hidden = others[max(0, MOST_NOTES - len(needed)) :]
    kept = [line for line in lines if not line.startswith(NOTE)]
    kept += [note for note in notes if note not in hidden]
    if hidden:
        noun = "note" if len(hidden) == 1 else "notes"
        kept.append(f"--explain shows {len(hidden)} more {noun}.")
    return kept


def _prose(lines: Sequence[str], max_width: int) -> list[str]:
    """The lines above or below a table, wrapped with a hanging indent."""
    shown = (as_shown(line, sys.stdout) for line in lines)
    return [
        piece
        for line in shown
        for piece in wrapped(line, max_width, " " * (2 + len(line) - len(line.lstrip())))
    ]


def _grids(table: Table, max_width: int) -> Iterator[list[str]]:
    """The lines of the table's grid.

    If the columns do not fit even when their text is wrapped, the table is cut into several grids,
    one below another. Each starts with the key columns, which tell the rows apart.
    """
    if not table.rows:
        return
    rows = [[as_shown(cell, sys.stdout) for cell in row] for row in (table.columns, *table.rows)]
    cells = list(zip(*rows, strict=True))
    right = [column in table.right for column in table.columns]
    full = [max(map(width_of, column)) for column in cells]
    minimum = list(map(partial(_minimum_width, NARROWEST), cells, right))
    if _total_width(minimum) > max_width:
        minimum = list(map(partial(_minimum_width, NARROW), cells, right))
    keys = _key_columns(table, minimum, max_width)
    for group in _column_groups(minimum, keys, max_width):
        widths = {i: full[i] for i in group}
        while _total_width(list(widths.values())) > max_width:
            spare = [i for i in group if widths[i] > minimum[i]]
            if not spare:
                break
            widths[max(spare, key=widths.__getitem__)] -= 1
        rule = [as_shown("─", sys.stdout) * widths.get(i, 0) for i in range(len(cells))]
        lines = []
        body = [row for row in rows[1:] if keys in group or any(row[i] for i in group[keys:])]
        for row in (rows[0], rule, *(body or rows[1:])):
            wraps = [wrapped(row[i], width) for i, width in widths.items()]
            for pieces in zip_longest(*wraps, fillvalue=""):
                padded = (_pad(p, widths[i], right[i]) for i, p in zip(group, pieces, strict=True))
                lines.append(GAP.join(padded).rstrip())
        yield lines


def _minimum_width(narrow: int, column: Sequence[str], numeric: bool) -> int:
    """The narrowest that a column can be. Headings and text wrap between words; numbers never."""
    widest = max(map(width_of, column[1:]))
    word = min(NARROW, max(map(width_of, " ".join(column).split()), default=0))
    return max(word, widest if numeric else min(widest, narrow))


def _key_columns(table: Table, widths: Sequence[int], max_width: int) -> int:
    """How many of the first columns it takes to tell the rows apart, within half the width."""
    count = 1
    while (
        count < len(widths)
        and len({tuple(row[:count]) for row in table.rows}) < len(table.rows)
        and _total_width(widths[: count + 1]) <= max_width // 2
    ):
        count += 1
    return count


def _column_groups(widths: Sequence[int], keys: int, max_width: int) -> Iterator[list[int]]:
    """Groups of columns that fit `max_width`. Each starts with the key columns."""
    group = list(range(keys))
    for column in range(keys, len(widths)):
        if len(group) > keys and _total_width([widths[i] for i in (*group, column)]) > max_width:
            yield group
            group = list(range(keys))
        group.append(column)
    yield group


def _total_width(widths: Sequence[int]) -> int:
    return sum(widths) + len(GAP) * (len(widths) - 1)


def _pad(text: str, width: int, right: bool) -> str:
    padding = " " * (width - width_of(text))
    return padding + text if right else text + padding
