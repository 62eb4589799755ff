"""Numbers as tables hold them: with either decimal mark, grouped digits, a unit or a level."""

import re
from collections.abc import Iterable

MISSING = frozenset(("", "-", "--", "–", "—", "?", "na", "n/a", "nan", "null", "none", "#n/a"))

_GROUPERS = " '\u2019\u00a0\u202f"
_NUMBER = re.compile(
    rf"([-+−]?)[$€£]?((?:\d+(?:[.,]\d+|[{_GROUPERS}]\d{{3}}(?!\d))*[.,]?|[.,]\d+)(?:[eE][-+]?\d+)?)"
    r"(\s*)([^\d\s.,:/+-]\S{0,30})?"
)
_LEVEL = re.compile(r"(?:idle|low|mid|high|max)\s*\((\d+)\)", re.IGNORECASE)
_PREFIXED = re.compile(r"([nuµμmkKMGTP]?)(i?)(.+)")
_SECONDS = re.compile(r"[nuµμm]?(s|sec|seconds?)")
_POWERS = dict(zip("numKMGTP", (-3, -2, -1, 1, 2, 3, 4, 5), strict=True))
_POWERS |= {"": 0, "k": 1, "µ": -2, "μ": -2}
_BASES = {
    spelling: base
    for base, spellings in {
        "s": "s sec second seconds",
        "B": "B byte bytes",
        "Hz": "Hz hz",
        "W": "W watt",
        "J": "J",
        "FLOP": "FLOP flop",
        "FLOP/s": "FLOPS",
        "cycle": "cycle cycles",
        "inst": "inst",
        "x": "x ×",
    }.items()
    for spelling in spellings.split()
}
_WHOLE = {"%": (0.01, "%"), "min": (60.0, "s"), "h": (3600.0, "s")}


def _decimal(mark: str, other: str) -> re.Pattern[str]:
    """Matches a line that is a number only if `mark` is the decimal mark."""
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


def unit_scale(unit: str, kilo: float = 1000.0) -> tuple[float, str]:
    """A unit's size in its base unit, and that base unit. An unknown one is its own base."""
    top, per, bottom = unit.strip().partition("/")
    if per:
        (above, of), (below, by) = unit_scale(top, kilo), unit_scale(bottom, kilo)
        return above / below, f"{of}/{by}".replace("cycle/s", "Hz")
    if _SECONDS.fullmatch(top.lower()):  # a heading in capitals means milliseconds by MS
        top = top.lower()
    if top in _BASES:
        return 1.0, _BASES[top]
    parts = _PREFIXED.fullmatch(top)
    if parts and parts[3] in _BASES and top not in _WHOLE:
        step = 1024.0 if parts[2] else kilo if _BASES[parts[3]] == "B" else 1000.0
        return step ** _POWERS[parts[1]], _BASES[parts[3]]
    return _WHOLE.get(top, (1.0, top))


def is_unit(text: str) -> bool:
    return unit_scale(text)[1].partition("/")[0] in (*_BASES.values(), "%")


def split_cell(cell: str) -> tuple[str, str] | None:
    """The number in a cell, as written, and its unit. A name such as `3mm` holds no number."""
    if parts := _NUMBER.fullmatch(cell):
        sign, digits, space, unit = parts.groups()
        if not unit or space or is_unit(unit):
            return sign.replace("−", "-") + digits, unit or ""
    level = _LEVEL.fullmatch(cell)
    return (level[1], "") if level else None


def read_number(written: str, mark: str) -> float | None:
    """None if the digits are grouped in a way that does not go with this decimal `mark`."""
    if not _GROUPED[mark].fullmatch(written.lstrip("+-").lower()):
        return None
    dropped = _GROUPERS + (".,".replace(mark, ""))
    return float(written.translate(str.maketrans(mark, ".", dropped)))
