"""Fitting text to a terminal: its encoding and its width."""

import codecs
import io
import os
import sys
import textwrap
import unicodedata
from contextlib import suppress
from typing import TextIO

from hetsim.report.tables import printable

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
    """ASCII for characters that an encoding lacks. An escape is the last resort."""
    assert isinstance(error, UnicodeEncodeError)
    text = "".join(_SPELLINGS.get(each, each) for each in error.object[error.start : error.end])
    bare = "".join(c for c in unicodedata.normalize("NFKD", text) if not unicodedata.combining(c))
    return (bare if bare.isascii() else text).encode(
        "ascii", "backslashreplace"
    ).decode(), error.end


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
    """In columns of a terminal. Chinese and Japanese characters take two, and accents none."""
    if text.isascii():
        return len(text)
    letters = (each for each in text if not unicodedata.combining(each))
    return sum(1 + (unicodedata.east_asian_width(each) in "WF") for each in letters)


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
