"""A matrix of workloads by metrics, read from tables, profilers' exports or folders of them."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
from msgspec import Struct, structs

from hetsim.core.errors import InputError
from hetsim.importers.tables.profilers import LANDMARKS, Values, Weighting, combined, read_kernels
from hetsim.importers.tables.reader import Sheet, key, read_table

MAX_WORKLOADS, MAX_METRICS = 10_000, 5_000
# The headings of the columns that name the workload, name its suite, or only number the rows.
NAMES = ("workload", "application", "app", "benchmark", "program", "name", "kernel", "kernel name")
SUITES = ("suite", "benchmark suite")
ROW_NUMBERS = ("column_1", "#", "id", "index", "no", "no.", "row", "unnamed:_0")

_ENDING = re.compile(r"\.(csv|tsv)(\.gz)?$", re.IGNORECASE)


class Metrics(Struct, frozen=True):
    """The value of each metric for each workload."""

    workloads: Sequence[str]
    suites: Sequence[str]  # the suite of each workload
    metrics: Sequence[str]
    values: Values  # a row for each workload and a column for each metric; NaN if missing
    notes: Sequence[str] = ()


def metrics_of(rows: Mapping[str, Mapping[str, float]], suites: Sequence[str]) -> Metrics:
    names = list(dict.fromkeys(name for row in rows.values() for name in row))
    values = np.array([[row.get(name, np.nan) for name in names] for row in rows.values()], float)
    return Metrics(list(rows), suites, names, values)


def joined(parts: Sequence[Metrics]) -> Metrics:
    """The tables as one. A workload name in two suites gets its suite in front: `shoc/bfs`."""
    labels = {key(name): name for part in reversed(parts) for name in part.metrics}
    columns = {name: index for index, name in enumerate(labels)}
    suites = [suite for part in parts for suite in part.suites]
    for count, what, most in (
        (len(suites), "workloads", MAX_WORKLOADS),
        (len(labels), "metrics", MAX_METRICS),
    ):
        if count > most:
            raise InputError(f"there are {count:,} {what}; the limit is {most:,}")
    values, row = np.full((len(suites), len(labels)), np.nan), 0
    for part in parts:
        part_columns = [columns[key(name)] for name in part.metrics]
        values[row : row + len(part.workloads), part_columns] = part.values
        row += len(part.workloads)
    names = [name for part in parts for name in part.workloads]
    counts = Counter(names)
    names = [f"{s}/{n}" if counts[n] > 1 and s else n for n, s in zip(names, suites, strict=True)]
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"two workloads are named '{twice[0]}'; give each once")
    notes = list(dict.fromkeys(note for part in parts for note in part.notes))
    return Metrics(names, suites, list(labels.values()), values, notes)


def read_metrics(paths: Sequence[Path], weighting: Weighting = "time") -> Metrics:
    """A profiler's export is one workload. Any other table has a workload in each row."""
    tables: list[Metrics] = []
    profiles: dict[Path, dict[str, float]] = {}
    weightings, notes = Counter[Weighting](), []
    for path, in_folder in dict(table_files(paths)).items():
        sheet = read_table(path, LANDMARKS)
        if kernels := read_kernels(sheet):
            profiles[path], used = combined(kernels, weighting)
            weightings[used] += 1
        elif (table := _from_table(sheet)).metrics:
            tables.append(table)
        elif in_folder:
            notes.append(f"{path.name} has no column of numbers, and is left out")
        else:
            raise InputError(f"{path}: no column of numbers stands beside the workloads' names")
    for (path, values), (name, suite) in zip(profiles.items(), _named([*profiles]), strict=True):
        tables.append(metrics_of({name: values}, [suite or path.absolute().parent.name]))
    if not tables:
        raise InputError(f"{paths[0]}: holds no table of metrics")
    for used, count in weightings.items():
        lacking = f", which lack what weighting by {weighting} needs" if used != weighting else ""
        how = "equally" if used == "equal" else f"by {used}"
        notes.append(f"kernels are weighted {how} in {count} of the profiles{lacking}")
    if profiles:
        notes.append("profilers' counts are taken per executed instruction, where that is given")
    whole = joined(tables)
    return structs.replace(whole, notes=[*whole.notes, *notes])


def table_files(paths: Sequence[Path]) -> Iterator[tuple[Path, bool]]:
    """Each file, and whether it was found in a folder."""
    for path in paths:
        if not path.is_dir():
            yield path, False
            continue
        for file in sorted(path.rglob("*")):
            hidden = any(part.startswith(".") for part in file.relative_to(path).parts)
            if _ENDING.search(file.name) and file.is_file() and not hidden:
                yield file, True


def _named(files: Sequence[Path]) -> list[tuple[str, str]]:
    """Each export's workload name, and its suite if all are called `[WORD_]SUITE_NAME`."""
    stems = [_ENDING.sub("", file.name) for file in files]
    words = [stem.split("_") for stem in stems]
    if len({each[0] for each in words}) == 1:
        words = [each[1:] for each in words]
    alike = len({file.parent for file in files}) == 1 and all(len(each) > 1 for each in words)
    if alike and 1 < len({each[0] for each in words}) <= len(files) / 2:
        return [("_".join(each), each[0]) for each in words]
    return [(stem, "") for stem in stems]


def _from_table(sheet: Sheet) -> Metrics:
    """From a table with a row for each workload. Every column of numbers is a metric."""
    if len(sheet.rows) > MAX_WORKLOADS:
        raise InputError(
            f"{sheet.path}: has {len(sheet.rows):,} rows; the limit is {MAX_WORKLOADS:,}"
        )
    suite, name = sheet.find(*SUITES), sheet.find(*NAMES)
    rest = [c for c in range(len(sheet.columns)) if c not in (suite, name)]
    numeric = [column for column in rest if sheet.is_numeric(column)]
    words = [column for column in rest if column not in numeric and any(sheet.texts(column))]
    labels = [name or f"column {index + 1}" for index, name in enumerate(sheet.columns)]
    counters = [column for column in numeric if key(labels[column]) in ROW_NUMBERS]
    numeric = [column for column in numeric if column not in counters]
    if not numeric:
        return Metrics([], [], [], np.empty((0, 0)))
    if name is None:
        if not words + counters:
            raise InputError(f"{sheet.path}: no column names the workloads; call one 'workload'")
        name = max(words or counters, key=lambda column: len(set(sheet.texts(column))))
    names, metrics = sheet.texts(name), [labels[column] for column in numeric]
    suites = [_ENDING.sub("", sheet.path.name)] * len(names)
    if suite is not None:
        suites = [
            given or default for given, default in zip(sheet.texts(suite), suites, strict=True)
        ]
    seen: dict[tuple[str, str], int] = {}
    for line, workload in zip(sheet.lines, zip(suites, names, strict=True), strict=True):
        if not workload[1]:
            raise InputError(f"{sheet.path}: line {line} has no name; give it one, or delete it")
        if (first := seen.setdefault(workload, line)) != line:
            raise InputError(f"{sheet.path}: lines {first} and {line} are both '{workload[1]}'")
    if twice := [metric for metric, count in Counter(map(key, metrics)).items() if count > 1]:
        raise InputError(f"{sheet.path}: two columns are named '{twice[0]}'")
    notes = list(sheet.notes)
    others = [c for c in rest if c not in (name, *numeric) and (sheet.columns[c] or c in words)]
    if others:
        notes.append(f"not used as metrics: {', '.join(labels[c] for c in others)}")
    values = np.column_stack([sheet.numbers(column) for column in numeric])
    return Metrics(names, suites, metrics, values, [f"{sheet.path.name}: {n}" for n in notes])
