"""`map --train`: classifiers that choose a device, from the user's table of features and times."""

import re
import statistics
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from hetsim.core.errors import InputError, located, unknown
from hetsim.core.progress import Progress, silent
from hetsim.core.units import unit_scale
from hetsim.importers.tables.reader import Sheet, key, read_table
from hetsim.studies.map.scoring import Evaluation, MappingCase, compare

WORKLOAD = ("workload", "application", "app", "benchmark", "program", "kernel")
"""Usual names of the column of workloads. The next three are for times, sizes and repeats."""
TIME = ("kernel_time", "time", "seconds", "median", "runtime", "duration")
SIZES = ("size", "n", "bytes", "workitems", "work_items", "static.bytes_moved", "static.work_items")
REPEATS = ("run", "repeat", "rep", "repetition", "round", "trial", "sample")
OUTCOMES = {
    "cpu", "gpu", "time", "runtime", "seconds", "speedup", "winner", "label", "oracle", "pick",
}  # fmt: skip
"""A column with one of these words in its name may reveal the answer, so it is no feature."""
UNITS = {"s", "sec", "seconds", "ms", "us", "μs", "ns"}
MAX_CASES, MAX_FEATURES = 20_000, 200

Key = tuple[str | float | None, ...]
"""The values that identify a case."""
Times = dict[Key, tuple[list[float], list[float]]]
"""Each case's times on the CPU and on the GPU."""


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
    """Score classifiers on `table`, and choose a device for each row that lacks a time.

    The table has either two columns of times, which `cpu` and `gpu` name, or a column of times
    named by `time` and a column `device`, of which `cpu` and `gpu` name two values. Its other
    numeric columns are the features, unless `features` names a separate table. Cross-validation
    holds out whole values of the column `group`, which by default is the workload.
    """
    if seed < 0:
        raise InputError("the seed must be zero or more")
    sheet = read_table(Path(table))
    source = sheet if features is None else read_table(Path(features))
    ignored = {key(name) for name in ignore}
    for name in ignore:
        (source if sheet.find(name) is None else sheet).require(name)
    device = sheet.find("device")
    columns, device_times = (
        _times_in_two_columns(sheet, cpu, gpu)
        if device is None
        else _times_by_device_column(sheet, cpu, gpu, time)
    )
    timed = {key(sheet.columns[c]) for c in columns} | {"device"}
    names = [n for n in source.columns if n and key(n) not in timed | ignored]
    left_out = [
        n for n in names if _is_outcome(source, n, device_times if source is sheet else None)
    ]
    names = [name for name in names if name not in left_out]
    shared = [name for name in names if sheet.find(name) is not None]
    workloads = source.texts(source.require(*([group] if group else WORKLOAD)))
    if source is sheet and device is None:
        keys: list[Key] = [(line,) for line in sheet.lines]
        times = _times(keys, device_times)
    elif shared:
        keys, times = _keys(source, shared), _times(_keys(sheet, shared), device_times)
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
    if left_out:
        notes.append(f"left out, as outcomes or repeats: {', '.join(left_out)}")
    if unmatched := len(times.keys() - set(keys)):
        notes.append(f"{unmatched:,} timed cases have no row of features, and are left out")
    known = dict.fromkeys(name for case in measured for name in case.features)
    return compare(
        f"{sheet.path.name}, {cpu} against {gpu}" if cpu and gpu else sheet.path.name,
        measured,
        given={},
        sizes=[name for name in known if _without_unit(name) in SIZES],
        unmeasured=[case for case in cases if not (case.cpu and case.gpu)],
        notes=notes,
        seed=seed,
        progress=progress,
    )


def _folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()


def _without_unit(name: str) -> str:
    """A column's name without its unit."""
    return key(re.sub(r"[(\[].*", "", name))


def _words(name: str) -> set[str]:
    return set(re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()))


def _is_named(column: str, name: str) -> bool:
    return _without_unit(column) in (name, *(f"{name}_{unit}" for unit in UNITS))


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


def _times_in_two_columns(
    sheet: Sheet, cpu: str | None, gpu: str | None
) -> tuple[list[int], NDArray[np.float64]]:
    """The indices of the two time columns, and each row's CPU time and GPU time."""
    columns = []
    for device, given in (("cpu", cpu), ("gpu", gpu)):
        candidates = [i for i, name in enumerate(sheet.columns) if device in _words(name)]
        plain = {device, "time", "runtime", *UNITS}
        candidates = [i for i in candidates if _words(_without_unit(sheet.columns[i])) <= plain]
        if given is None and len(candidates) != 1:
            raise InputError(
                f"{sheet.path}: name the column of {device.upper()} times with --{device}"
            )
        columns.append(candidates[0] if given is None else sheet.require(given))
    (on_cpu, unit), (on_gpu, other) = (_seconds(sheet, column) for column in columns)
    if columns[0] == columns[1] or unit != other:
        raise InputError(
            f"{sheet.path}: the times must be two columns in one unit, or each must give its "
            "own, as in 'cpu (ms)'"
        )
    return columns, np.column_stack((on_cpu, on_gpu))


def _times_by_device_column(
    sheet: Sheet, cpu: str | None, gpu: str | None, time: str | None
) -> tuple[list[int], NDArray[np.float64]]:
    """The index of the time column, and each row's CPU and GPU times, of which one is NaN."""
    found = [
        i for name in TIME for i, column in enumerate(sheet.columns) if _is_named(column, name)
    ]
    if time is None and not found:
        raise InputError(f"{sheet.path}: name the column of times with --time")
    column = found[0] if time is None else sheet.require(time)
    written = sheet.texts(sheet.require("device"))
    devices, device_times = np.array([key(name) for name in written]), []
    for kind, name in (("cpu", cpu), ("gpu", gpu)):
        device_times.append(devices == key(name or kind))
        if not device_times[-1].any():
            with located(f"{sheet.path}: --{kind}"):
                if name is None:
                    some = ", ".join(list(dict.fromkeys(written))[:20])
                    raise InputError(f"is needed, to name the {kind.upper()} among: {some}")
                raise unknown("device", name, dict.fromkeys(written))
    if (device_times[0] & device_times[1]).any():
        raise InputError("--cpu and --gpu name the same device")
    return [column], np.where(
        np.column_stack(device_times), _seconds(sheet, column)[0][:, None], np.nan
    )


def _is_outcome(sheet: Sheet, name: str, device_times: NDArray[np.float64] | None) -> bool:
    """Whether a column holds a result of the run or counts repeats, and so is not a feature.

    A column whose values mostly differ between the CPU's rows and the GPU's is taken as a result.
    """
    column = sheet.require(name)
    if _words(name) & OUTCOMES or key(name) in REPEATS:
        return True
    if sheet.is_numeric(column) and sheet.quantities(column)[1] == "s":
        return True
    if device_times is None or (~np.isnan(device_times)).all(axis=1).any():
        return False
    texts = np.array(sheet.texts(column))
    cpu, gpu = (set(texts[~np.isnan(side)]) for side in device_times.T)
    return 2 * len(cpu & gpu) < min(len(cpu), len(gpu))


def _keys(sheet: Sheet, names: Sequence[str]) -> list[Key]:
    """The key of each row's case, ignoring how numbers are written and the case of letters."""
    columns: list[Sequence[str | float | None]] = []
    for column in map(sheet.require, names):
        if sheet.is_numeric(column):
            columns.append([None if np.isnan(v) else v for v in sheet.numbers(column).tolist()])
        else:
            columns.append([_folded(text) for text in sheet.texts(column)])
    return list(zip(*columns, strict=True))


def _times(keys: Sequence[Key], device_times: NDArray[np.float64]) -> Times:
    times: Times = {}
    for row, side in zip(*np.nonzero(~np.isnan(device_times)), strict=True):
        times.setdefault(keys[row], ([], []))[side].append(float(device_times[row, side]))
    return times


def _cases(
    sheet: Sheet,
    names: Sequence[str],
    workloads: Sequence[str],
    keys: Sequence[Key],
    times: Times,
    may_repeat: bool,
) -> Iterator[MappingCase]:
    """One case for each distinct key, with the median of its times on each device."""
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
        yield MappingCase(workload, f"{name} (line {sheet.lines[row]})".lstrip(), cpu, gpu, values)
