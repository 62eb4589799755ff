"""Training on the user's own table of features and times."""

import re
import statistics
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from hetsim.core.errors import InputError, located, unknown
from hetsim.core.progress import Progress, silent
from hetsim.importers.tables.numbers import unit_scale
from hetsim.importers.tables.reader import Sheet, key, read_table
from hetsim.studies.map.scoring import Case, Evaluation, compare

WORKLOAD = ("workload", "application", "app", "benchmark", "program", "kernel")
TIME = ("kernel_time", "time", "seconds", "median", "runtime", "duration")
SIZES = ("size", "n", "bytes", "workitems", "work_items", "static.bytes_moved", "static.work_items")
REPEATS = ("run", "repeat", "rep", "repetition", "round", "trial", "sample")
OUTCOMES = {
    "cpu", "gpu", "time", "runtime", "seconds", "speedup", "winner", "label", "oracle", "pick",
}  # fmt: skip
"""A column with one of these words in its name may give the answer away, so it is no feature."""
UNITS = {"s", "sec", "seconds", "ms", "us", "μs", "ns"}
MAX_CASES, MAX_FEATURES = 20_000, 200

Key = tuple[str | float | None, ...]
Times = dict[Key, tuple[list[float], list[float]]]


def train_map(
    table: str | Path,
    *,
    features: str | Path | None = None,
    cpu: str | None = None,
    gpu: str | None = None,
    time: str | None = None,
    group: str | None = None,
    ignore: Sequence[str] = (),
    seed: int = 0,
    progress: Progress = silent,
) -> Evaluation:
    """Score classifiers on `table`, and pick a device for each row that lacks a time.

    It has a column of times for each of `cpu` and `gpu`, or else a `device` column, in which they
    are names, and a column of `time`. Its other numbers are the features, unless those are in a
    table of their own. Folds hold out whole values of the column `group`.
    """
    if seed < 0:
        raise InputError("the seed must be zero or more")
    sheet = read_table(Path(table))
    source = sheet if features is None else read_table(Path(features))
    ignored = {key(name) for name in ignore}
    for name in ignore:
        (source if sheet.find(name) is None else sheet).require(name)
    device = sheet.find("device")
    columns, sides = _wide(sheet, cpu, gpu) if device is None else _long(sheet, cpu, gpu, time)
    timed = {key(sheet.columns[c]) for c in columns} | {"device"}
    names = [n for n in source.columns if n and key(n) not in timed | ignored]
    left_out = [n for n in names if _gives_away(source, n, sides if source is sheet else None)]
    names = [name for name in names if name not in left_out]
    shared = [name for name in names if sheet.find(name) is not None]
    workloads = source.texts(source.require(*([group] if group else WORKLOAD)))
    if source is sheet and device is None:
        keys: list[Key] = [(line,) for line in sheet.lines]
        times = _times(keys, sides)
    elif shared:
        keys, times = _keys(source, shared), _times(_keys(sheet, shared), sides)
    else:
        raise InputError(f"{source.path}: no column names the cases of {sheet.path}")
    with located(source.path):
        cases = list(_cases(source, names, workloads, keys, times, source is sheet))
    measured = [case for case in cases if case.cpu and case.gpu]
    if 2 * len(measured) < sum(bool(case.cpu or case.gpu) for case in cases) or not measured:
        raise InputError(
            f"{sheet.path}: only {len(measured):,} of {len(cases):,} cases have a time on both "
            "devices; if a column differs between runs of one case, leave it out with --ignore"
        )
    if len({case.workload for case in measured}) < 2:
        raise InputError(f"{source.path}: folds need two or more workloads; see --group")
    notes = [*sheet.notes, *(source.notes if source is not sheet else ())]
    notes += [f"left out, as outcomes or repeats: {', '.join(left_out)}"] * bool(left_out)
    if strays := len(times.keys() - set(keys)):
        notes.append(f"{strays:,} timed cases have no row of features, and are left out")
    known = dict.fromkeys(name for case in measured for name in case.features)
    return compare(
        f"{sheet.path.name}" + f", {cpu} against {gpu}" * bool(cpu and gpu),
        measured,
        given={},
        sizes=[name for name in known if _bare(name) in SIZES],
        unmeasured=[case for case in cases if not (case.cpu and case.gpu)],
        notes=notes,
        seed=seed,
        progress=progress,
    )


def _folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()


def _bare(name: str) -> str:
    """A column's name without its unit."""
    return key(re.sub(r"[(\[].*", "", name))


def _words(name: str) -> set[str]:
    return set(re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()))


def _is(column: str, name: str) -> bool:
    return _bare(column) in (name, *(f"{name}_{unit}" for unit in UNITS))


def _seconds(sheet: Sheet, column: int) -> tuple[NDArray[np.float64], str]:
    values, unit = sheet.quantities(column)
    where = f"{sheet.path}: column '{sheet.columns[column]}'"
    named = UNITS.intersection(re.findall(r"[a-zμ]+", _folded(sheet.columns[column])))
    if not unit and len(named) == 1:
        values, unit = values * unit_scale(named.pop())[0], "s"
    if unit not in ("", "s"):
        raise InputError(f"{where} is in {unit}, but must hold times")
    if (wrong := np.flatnonzero(values <= 0)).size:
        raise InputError(f"{where}, line {sheet.lines[wrong[0]]}: a time must be above zero")
    return values, unit


def _wide(sheet: Sheet, cpu: str | None, gpu: str | None) -> tuple[list[int], NDArray[np.float64]]:
    """The columns of times, and each row's time on each device."""
    columns = []
    for device, given in (("cpu", cpu), ("gpu", gpu)):
        own = [i for i, name in enumerate(sheet.columns) if device in _words(name)]
        plain = {device, "time", "runtime", *UNITS}
        own = [i for i in own if _words(_bare(sheet.columns[i])) <= plain]
        if given is None and len(own) != 1:
            raise InputError(
                f"{sheet.path}: name the column of {device.upper()} times with --{device}"
            )
        columns.append(own[0] if given is None else sheet.require(given))
    (on_cpu, unit), (on_gpu, other) = (_seconds(sheet, column) for column in columns)
    if columns[0] == columns[1] or unit != other:
        raise InputError(
            f"{sheet.path}: the times must be two columns in one unit, or each must give its "
            "own, as in 'cpu (ms)'"
        )
    return columns, np.column_stack((on_cpu, on_gpu))


def _long(
    sheet: Sheet, cpu: str | None, gpu: str | None, time: str | None
) -> tuple[list[int], NDArray[np.float64]]:
    """As `_wide`, where each row is of one device."""
    found = [i for name in TIME for i, column in enumerate(sheet.columns) if _is(column, name)]
    if time is None and not found:
        raise InputError(f"{sheet.path}: name the column of times with --time")
    column = found[0] if time is None else sheet.require(time)
    written = sheet.texts(sheet.require("device"))
    devices, sides = np.array([key(name) for name in written]), []
    for kind, name in (("cpu", cpu), ("gpu", gpu)):
        sides.append(devices == key(name or kind))
        if not sides[-1].any():
            with located(f"{sheet.path}: --{kind}"):
                if name is None:
                    some = ", ".join(list(dict.fromkeys(written))[:20])
                    raise InputError(f"is needed, to name the {kind.upper()} among: {some}")
                raise unknown("device", name, dict.fromkeys(written))
    if (sides[0] & sides[1]).any():
        raise InputError("--cpu and --gpu name the same device")
    return [column], np.where(np.column_stack(sides), _seconds(sheet, column)[0][:, None], np.nan)


def _gives_away(sheet: Sheet, name: str, sides: NDArray[np.float64] | None) -> bool:
    """Whether a column is a result of the run, or counts runs, and so describes no case."""
    column = sheet.require(name)
    if _words(name) & OUTCOMES or key(name) in REPEATS:
        return True
    if sheet.is_numeric(column) and sheet.quantities(column)[1] == "s":
        return True
    if sides is None or (~np.isnan(sides)).all(axis=1).any():
        return False
    texts = np.array(sheet.texts(column))
    cpu, gpu = (set(texts[~np.isnan(side)]) for side in sides.T)
    return 2 * len(cpu & gpu) < min(len(cpu), len(gpu))


def _keys(sheet: Sheet, names: Sequence[str]) -> list[Key]:
    """What tells each row's case from others, however its numbers and letters are written."""
    columns: list[Sequence[str | float | None]] = []
    for column in map(sheet.require, names):
        if sheet.is_numeric(column):
            columns.append([None if v != v else v for v in sheet.numbers(column).tolist()])
        else:
            columns.append([_folded(text) for text in sheet.texts(column)])
    return list(zip(*columns, strict=True))


def _times(keys: Sequence[Key], sides: NDArray[np.float64]) -> Times:
    times: Times = {}
    for row, side in zip(*np.nonzero(~np.isnan(sides)), strict=True):
        times.setdefault(keys[row], ([], []))[side].append(float(sides[row, side]))
    return times


def _cases(
    sheet: Sheet,
    names: Sequence[str],
    workloads: Sequence[str],
    keys: Sequence[Key],
    times: Times,
    may_repeat: bool,
) -> Iterator[Case]:
    """A case for each key, with the median of its times."""
    columns = {name: sheet.require(name) for name in names}
    numbers = {name: sheet.numbers(c) for name, c in columns.items() if sheet.is_numeric(c)}
    rows: dict[Key, int] = {}
    for row, case in enumerate(keys):
        if rows.setdefault(case, row) != row and not may_repeat:
            lines = f"{sheet.lines[rows[case]]} and {sheet.lines[row]}"
            raise InputError(f"lines {lines} are one case, by the columns that the tables share")
    if not 1 <= len(numbers) <= MAX_FEATURES or len(rows) > MAX_CASES:
        raise InputError(
            f"has {len(numbers):,} columns of features and {len(rows):,} cases; there must be "
            f"from 1 to {MAX_FEATURES}, and at most {MAX_CASES:,}"
        )
    for case, row in rows.items():
        if not (workload := _folded(workloads[row])):
            raise InputError(f"line {sheet.lines[row]} names no workload")
        words = [sheet.rows[row][c] for name, c in columns.items() if name not in numbers]
        cpu, gpu = (statistics.median(t) if t else None for t in times.get(case, ([], [])))
        values = {name: float(v[row]) for name, v in numbers.items() if not np.isnan(v[row])}
        name = " ".join(word for word in words if _folded(word) != workload)
        yield Case(workload, f"{name} (line {sheet.lines[row]})".lstrip(), cpu, gpu, values)
