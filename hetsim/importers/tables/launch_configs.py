"""Tables of kernels' launch configurations, and of pairs of kernels that were run together."""

import csv
import io
import math
import re
import sqlite3
import unicodedata
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from statistics import fmean

from msgspec import Struct

from hetsim.core.errors import InputError, located
from hetsim.core.plan import Work
from hetsim.core.units import unit_scale
from hetsim.importers.tables.reader import Sheet, key, read_table

MAX_AMOUNT = 1e18
SIDES = ("first", "second")
_NAMES = ("name", "kernel", "kernel name", "workload")
_TIMES = ("time", "seconds", "solo time", "duration")
_COLUMNS = {
    "groups": ("groups", "work-groups", "blocks", "blocks per grid", "grid", "grid size"),
    "group_size": (
        "group_size", "work-group size", "threads", "threads per block", "block", "block size",
    ),
    "registers": ("registers", "registers per thread", "regs"),
    "local_memory": ("local_memory", "shared memory", "shared memory per block", "shared", "smem"),
    "flops": ("flops",),
    "bytes": ("bytes",),
}  # fmt: skip
"""The headings that each field of a kernel may have, in OpenCL's and in CUDA's terms."""
_NEEDED = ("groups", "group_size")
_PARTS: dict[str, list[tuple[str, ...]]] = {
    "groups": [(f"grid {axis}", f"grid{axis}", f"grd{axis}") for axis in "xyz"],
    "group_size": [(f"block {axis}", f"block{axis}", f"blk{axis}") for axis in "xyz"],
    "local_memory": [
        tuple(f"{kind} {name}" for name in _COLUMNS["local_memory"])
        for kind in ("static", "dynamic")
    ],
}
"""Profilers give a column to each axis of a launch, and to each kind of local memory."""
_TIME_SUFFIXES = ("", "s", "seconds", "ms", "us", "ns")
"""What may follow the name of a column of times, as in `time_ms`."""
_SHAPE = re.compile(r"\d{1,18}( *[x×*] *\d{1,18}){1,2}|[(\[] *\d{1,18}([, ]+\d{1,18}){2} *[)\]]")
_ANSWERS = {"1": True, "yes": True, "true": True, "0": False, "no": False, "false": False}


class Request(Struct, frozen=True):
    """A kernel, described by the resources that its launch requests."""

    name: str
    work: Work  # its grid, registers and shared memory, and any FLOPs and bytes
    seconds: float | None = None  # its time alone on the GPU, if known


class Observed(Struct, frozen=True):
    """What two kernels did when launched together. Each outcome is None if it is not known."""

    first: Request
    second: Request
    overlap: bool | None = None  # whether they ran at the same time
    gain: bool | None = None  # whether that was faster than one after the other
    together: float | None = None  # seconds until both had ended


class _Columns:
    """A table whose columns are found whatever unit follows their names.

    `side` is "first" or "second" in a table of pairs, whose headings start with that word.
    """

    def __init__(self, path: Path) -> None:
        self.sheet: Sheet = read_table(path)
        self.names = [unicodedata.normalize("NFKC", name) for name in self.sheet.columns]
        self.bare = [key(name.partition("(")[0].partition("[")[0]) for name in self.names]
        self.used: set[int] = set()

    def find(self, names: Sequence[str], side: str = "") -> int | None:
        keys = {key(f"{side} {name}") for name in names}
        found = [column for column, name in enumerate(self.bare) if name and name in keys]
        if len(found) > 1:
            one, other = (self.sheet.columns[column] for column in found[:2])
            raise InputError(f"{self.sheet.path}: '{one}' and '{other}' mean the same; keep one")
        self.used.update(found)
        return found[0] if found else None

    def fault(self, row: int, column: int, problem: str) -> InputError:
        sheet = self.sheet
        where = f"{sheet.path}: line {sheet.lines[row]}, column '{sheet.columns[column]}'"
        return InputError(f"{where}: '{sheet.rows[row][column]}' {problem}")

    def amounts(self, name: str, side: str) -> list[float]:
        """One field of `_COLUMNS` for every row. An optional field that is missing is zero."""
        if (column := self.find(_COLUMNS[name], side)) is not None:
            return self._amounts(name, column)
        columns = [self.find(names, side) for names in _PARTS.get(name, ())]
        if parts := [self._amounts(name, column) for column in columns if column is not None]:
            joined = [(math.prod if name in _NEEDED else sum)(r) for r in zip(*parts, strict=True)]
            if max(joined) > MAX_AMOUNT:
                raise InputError(f"{self.sheet.path}: {name} is past the limit of {MAX_AMOUNT:g}")
            return joined
        if name in _NEEDED:
            self.sheet.require(f"{side}_{name}".lstrip("_"))
        return [0.0] * len(self.sheet.rows)

    def _amounts(self, name: str, column: int) -> list[float]:
        needed = name in _NEEDED
        for cells in self.sheet.rows:
            if needed and _SHAPE.fullmatch(cells[column]):  # such as 16x16 or (16, 16, 1)
                cells[column] = str(math.prod(map(int, re.findall(r"\d+", cells[column]))))
        # Local memory comes in powers of two, and its tools write KB for KiB.
        values = self.sheet.quantities(column, binary=name == "local_memory")[0]
        amounts = [0.0 if math.isnan(value) else value for value in values.tolist()]
        whole, least = needed or name == "registers", 1 if needed else 0
        for row, value in enumerate(amounts):
            if not least <= value <= MAX_AMOUNT or (whole and value % 1):
                kind = "a whole number" if whole else "a number"
                raise self.fault(row, column, f"must be {kind} from {least} to {MAX_AMOUNT:g}")
        return amounts

    def times(self, names: Sequence[str], side: str = "") -> list[float | None]:
        column = self.find([f"{name} {unit}" for name in names for unit in _TIME_SUFFIXES], side)
        if column is None:
            return [None] * len(self.sheet.rows)
        values, base = self.sheet.quantities(column)
        suffix = key(self.names[column].replace("(", " ").replace("[", " ")).rstrip(")]")
        suffix = suffix.rpartition("_")[2]
        if not base:
            scale, base = unit_scale(suffix)
            values = values * scale
        times = values.tolist()
        for row, time in enumerate(times):
            if base != "s" and not math.isnan(time):
                raise self.fault(row, column, "needs a unit of time, as in '2 ms' or 'time (ms)'")
            if time < 1e-12 or time > 1e9:
                raise self.fault(row, column, "must be a time from 1e-12 to 1e9 seconds")
        return [None if math.isnan(time) else time for time in times]

    def answers(self, *names: str) -> list[bool | None]:
        if (column := self.find(names)) is None:
            return [None] * len(self.sheet.rows)
        cells = [cell.lower() for cell in self.sheet.texts(column)]
        for row, cell in enumerate(cells):
            if cell and cell not in _ANSWERS:
                raise self.fault(row, column, "must be yes, no, or empty")
        return [_ANSWERS.get(cell) for cell in cells]

    def requests(self, side: str = "") -> list[Request]:
        amounts = [self.amounts(name, side) for name in _COLUMNS]
        column = self.find([*_NAMES, ""], side)
        names = self.sheet.texts(column) if column is not None else [""] * len(self.sheet.rows)
        return [
            Request(name or ("" if side else f"line {line}"), _work(*fields), seconds)
            for name, line, seconds, *fields in zip(
                names, self.sheet.lines, self.times(_TIMES, side), *amounts, strict=True
            )
        ]

    def notes(self) -> list[str]:
        unused = [n for c, n in enumerate(self.sheet.columns) if n and c not in self.used]
        ignored = [f"these columns are not read: {', '.join(unused)}"] if unused else []
        return [f"{self.sheet.path.name}: {note}" for note in (*self.sheet.notes, *ignored)]


def _work(
    groups: float, size: float, registers: float, local: float, flops: float = 0, moved: float = 0
) -> Work:
    return Work(
        groups=groups,
        group_size=int(size),
        registers=int(registers),
        local_memory=math.ceil(local),
        flops=flops,
        bytes=moved,
        footprint=moved,
    )


def is_table(path: str | Path) -> bool:
    return str(path).lower().removesuffix(".gz").endswith((".csv", ".tsv", ".txt", ".db"))


def read_requests(path: Path) -> tuple[list[Request], list[str]]:
    """The kernel in each row, and notes on what was left out."""
    columns = _Columns(path)
    return columns.requests(), columns.notes()


def read_pairs(path: Path) -> tuple[list[Observed], list[str]]:
    """The pairs in a table or in the database of Carvalho et al., and notes on omissions."""
    if path.suffix.lower() == ".db":
        with located(path):
            return _database(path), []
    columns = _Columns(path)
    sides = [columns.requests(side) for side in SIDES]
    outcomes = columns.answers("overlap"), columns.answers("gains"), columns.times(["together"])
    return [Observed(*row) for row in zip(*sides, *outcomes, strict=True)], columns.notes()


def pairs_text(pairs: Sequence[Observed]) -> str:
    """The table that `read_pairs` reads."""
    out, words = io.StringIO(), {True: "yes", False: "no", None: ""}
    writer = csv.writer(out, lineterminator="\n")
    sides = [f"{side}_{name}" for side in SIDES for name in ("name", *_COLUMNS, "seconds")]
    writer.writerow([*sides, "overlap", "gains", "together_seconds"])

    def time(seconds: float | None) -> str:
        return f"{seconds:.4e}" if seconds else ""

    for pair in pairs:
        row: list[object] = []
        for request in (pair.first, pair.second):
            # A spreadsheet would run a name that starts like a formula.
            name = f"'{request.name}" if request.name.startswith(tuple("=+-@")) else request.name
            row += [
                name,
                *(round(getattr(request.work, c)) for c in _COLUMNS),
                time(request.seconds),
            ]
        writer.writerow([*row, words[pair.overlap], words[pair.gain], time(pair.together)])
    return out.getvalue()


def _database(path: Path) -> list[Observed]:
    """The pairs in the database of Carvalho et al., labelled by the authors' rule.

    A pair overlaps if it did so in at least four runs. It then gains if its mean time is less than
    the sum of the two kernels' times alone.
    """
    try:
        with closing(
            sqlite3.connect(f"{path.resolve().as_uri()}?immutable=1&mode=ro", uri=True)
        ) as db:
            kernels = {
                number: Request(name, _work(*fields), nanoseconds * 1e-9)
                for number, name, nanoseconds, *fields in db.execute(
                    "SELECT _id_, mangledName, avgTimeFirst, gridX * gridY * gridZ, "
                    "blockX * blockY * blockZ, registersPerThread, "
                    "staticSharedMemory + dynamicSharedMemory FROM Kernels WHERE avgTimeFirst > 0"
                )
            }
            runs_by_pair: dict[tuple[Request, Request], list[tuple[float, bool]]] = {}
            for one, other, total, shared in db.execute(
                "SELECT id_kernel1, id_kernel2, total_duration, concurrency_duration "
                "FROM concurrent_experiment"
            ):
                runs = runs_by_pair.setdefault((kernels[one], kernels[other]), [])
                runs.append((total * 1e-9, shared > 0))
    except (sqlite3.Error, KeyError, TypeError) as error:
        raise InputError(
            f"not the database of concurrent kernels that is read here ({error})"
        ) from None
    return [
        Observed(a, b, True, fmean(t for t, _ in runs) < (a.seconds or 0) + (b.seconds or 0))
        if sum(overlapped for _, overlapped in runs) >= 4
        else Observed(a, b, False)
        for (a, b), runs in runs_by_pair.items()
    ]
