"""Numbers as tables hold them: with a decimal point or comma, grouped digits, or a unit."""

import math
import re
from collections.abc import Iterable, Sequence

from hetsim.core.errors import InputError
from hetsim.core.units import is_unit

MISSING = frozenset(("", "-", "--", "–", "—", "?", "na", "n/a", "nan", "null", "none", "#n/a"))
"""Cells that mean that there is no value, in lower case."""

_GROUPERS = " '\u2019\u00a0\u202f"
"""Besides the point and the comma, the characters that separate thousands."""
_NUMBER = re.compile(
    rf"([-+−]?)[$€£]?((?:\d+(?:[.,]\d+|[{_GROUPERS}]\d{{3}}(?!\d))*[.,]?|[.,]\d+)(?:[eE][-+]?\d+)?)"
    r"(\s*)([^\d\s.,:/+-]\S{0,30})?"
)
_LEVEL = re.compile(r"(?:idle|low|mid|high|max)\s*\((\d+)\)", re.IGNORECASE)
"""nvprof gives a utilisation as a level, such as `High (8)`."""


def _decimal(mark: str, other: str) -> re.Pattern[str]:
    """A pattern for the numbers that make sense only if `mark` is the decimal mark."""
    digits = rf"\d[\d{_GROUPERS}]*"
    return re.compile(
        rf"^[-+−]?[$€£]?(?:(?:{digits})?[{mark}](?:\d{{1,2}}|\d{{4,}}|\d+[eE][-+]?\d+)"
        rf"|(?:0?|\d{{4,}}|\d+(?:[{other}{_GROUPERS}]\d{{3}})+)[{mark}]\d+"
        rf"|\d{{1,3}}(?:[{other}]\d{{3}}){{2,}})(?:[ ]?[^\d\s.,:-]\S*)?$",
        re.MULTILINE,
    )


_PROOFS = {".": _decimal(".", ","), ",": _decimal(",", ".")}
_GROUPED = {
    mark: re.compile(
        rf"(?:\d*|\d{{1,3}}(?:[{other}{_GROUPERS}]\d{{2,3}})+)(?:[{mark}]\d*)?(?:e.+)?"
    )
    for mark, other in (".,", ",.")
}


def decimal_marks(cells: Iterable[str]) -> dict[str, str]:
    """Each decimal mark that some cell proves, with that cell. `1,234` proves neither."""
    text = "\n".join(cells)
    return {m: found[0] for m in ".," if m in text and (found := _PROOFS[m].search(text))}


def table_decimal_mark(cells: Sequence[str], separator: str) -> str | None:
    """The decimal mark of a whole table, or None if it has both or might have either."""
    if marks := decimal_marks(cells):
        return next(iter(marks)) if len(marks) == 1 else None
    has_commas = any("," in cell and split_cell(cell) for cell in cells)
    return None if has_commas or separator == ";" else "."


def split_cell(cell: str) -> tuple[str, str] | None:
    """The number in a cell, as written, and its unit. A name such as `3mm` holds no number."""
    if parts := _NUMBER.fullmatch(cell):
        sign, digits, space, unit = parts.groups()
        if not unit or space or is_unit(unit):
            return sign.replace("−", "-") + digits, unit or ""
    level = _LEVEL.fullmatch(cell)
    return (level[1], "") if level else None


def read_cell(cell: str, mark: str | None) -> tuple[float, str]:
    """A cell's number and unit. With no known decimal `mark`, both marks must agree on it."""
    written, unit = split_cell(cell) or ("", "")
    readings = {_read_number(written, each) for each in mark or ".,"} if written else set()
    numbers = sorted(n for n in readings if n is not None and math.isfinite(n))
    if not numbers:
        raise InputError(f"'{cell[:60]}' is not a finite number; correct it, or leave it empty")
    if len(numbers) > 1:
        raise InputError(
            f"'{cell}' could be {numbers[0]:g} or {numbers[1]:g}; "
            "save the table with commas between cells, decimal points and no thousands separators"
        )
    return numbers[0], unit


def _read_number(written: str, mark: str) -> float | None:
    """The number, or None if the grouping of its digits does not fit this decimal `mark`."""
    if not _GROUPED[mark].fullmatch(written.lstrip("+-").lower()):
        return None
    dropped = _GROUPERS + (".,".replace(mark, ""))
    return float(written.translate(str.maketrans(mark, ".", dropped)))
