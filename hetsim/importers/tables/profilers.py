"""Metric exports of nvprof and Nsight Compute, with an application's kernels combined."""

import re
from collections import defaultdict
from typing import Literal

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from hetsim.core.errors import InputError
from hetsim.core.units import unit_scale
from hetsim.importers.tables.numbers import split_cell
from hetsim.importers.tables.reader import Sheet

Weighting = Literal["time", "instructions", "launches", "equal"]
Values = NDArray[np.float64]

LANDMARKS = ("Metric Name", "Kernel Name")
"""Cells of the header, above which the profiled program may have printed anything."""

_DURATIONS = ("Duration", "gpu__time_duration.sum")
_INSTRUCTIONS = (
    "inst_executed",
    "Executed Instructions",
    "smsp__inst_executed.sum",
    "sm__inst_executed.sum",
)
_COUNT = re.compile(
    r".*_(transactions|bytes|requests)|flop_count_.*|inst_(?!per_|replay_).*|issue_slots"
    r"|(cf|ldst)_(issued|executed)|.*\.sum|Duration|.*(Elapsed|Active) Cycles"
    r"|.*Instructions( Per Scheduler)?"
)
"""Metrics that are counts, as opposed to rates, ratios and levels."""
_ABOUT_THE_RUN = re.compile(
    r"ID|Process ID|Context|Stream|Device|CC|# .*|(device|profiler|numa|nvlink|c2clink)__.*"
    r"|.*Frequency|Dropped Samples|Maximum (Buffer Size|Sampling Interval)"
)
"""Columns that describe the profiling run or the device, and not the kernel."""


class Kernels(Struct, frozen=True):
    """The kernels of one profiled application. Each array has an element for each kernel."""

    metrics: dict[str, Values]  # by name, the value in one launch, in base units; NaN if missing
    launches: Values  # how often the kernel was launched

    def first(self, *names: str) -> Values | None:
        """The first of these metrics that every kernel has."""
        found = (self.metrics[name] for name in names if name in self.metrics)
        return next((v for v in found if np.isfinite(v).all() and v.any()), None)


def read_kernels(sheet: Sheet) -> Kernels | None:
    """The kernels in a profiler's export, or None if the table is not one."""
    if sheet.find("Metric Name") is not None and sheet.find("Invocations") is not None:
        # nvprof prints a million bytes a second as 976.5625KB/s.
        return _from_long_form(sheet, ("Device", "Kernel"), sheet.require("Avg"), binary=True)
    if sheet.find("Kernel Name") is None or sheet.find("Process ID", "Metric Value") is None:
        return None
    if (value := sheet.find("Metric Value", "Average")) is not None:
        return _from_long_form(sheet, ("Process ID", "ID", "Kernel Name"), value, binary=False)
    metrics = {
        name: sheet.numbers(column)
        for column, name in enumerate(sheet.columns)
        if not _ABOUT_THE_RUN.fullmatch(name) and sheet.is_numeric(column)
    }
    return Kernels(metrics, np.ones(len(sheet.rows)))


def _from_long_form(sheet: Sheet, identity: tuple[str, ...], value: int, binary: bool) -> Kernels:
    """From a table with a row for each kernel and metric. The `identity` columns name a kernel."""
    name, unit = sheet.require("Metric Name"), sheet.find("Metric Unit")
    columns = [column for each in identity if (column := sheet.find(each)) is not None]
    kernels: dict[tuple[str, ...], int] = {}
    kernel_of_row = np.array(
        [kernels.setdefault(tuple(r[c] for c in columns), len(kernels)) for r in sheet.rows]
    )
    groups: dict[tuple[str, str], list[int]] = defaultdict(list)
    for index, row in enumerate(sheet.rows):
        if row[name] and not _ABOUT_THE_RUN.fullmatch(row[name]) and split_cell(row[value]):
            groups[row[name], "" if unit is None else row[unit]].append(index)
    metrics: dict[str, Values] = {}
    for (metric, written), rows in groups.items():
        scale, base = unit_scale(written)
        # Nsight Compute has a Memory Throughput in percent, and another in bytes a second.
        label = f"{metric} ({base})" if base == "B/s" and " " in metric else metric
        values = metrics.setdefault(label, np.full(len(kernels), np.nan))
        values[kernel_of_row[rows]] = sheet.quantities(value, rows, binary)[0] * scale
    if not metrics:
        raise InputError(f"{sheet.path}: the export has no metric with a value")
    launches = np.ones(len(kernels))
    if (column := sheet.find("Invocations")) is not None:
        rows = next(iter(groups.values()))
        launches[kernel_of_row[rows]] = np.nan_to_num(sheet.quantities(column, rows)[0], nan=1.0)
    return Kernels(metrics, launches)


def _seconds(kernels: Kernels) -> Values | None:
    """Values in proportion to each kernel's time in one launch.

    nvprof's metrics have no times, but cycles are proportional to
    instructions / (IPC * SM activity).
    """
    if (durations := kernels.first(*_DURATIONS)) is not None:
        return durations
    work, ipc = kernels.first("inst_executed"), kernels.first("executed_ipc", "ipc")
    active = kernels.first("sm_activity", "sm_efficiency")
    if work is None or ipc is None or active is None or not (ipc * active).all():
        return None
    return work / (ipc * active)


def combined(kernels: Kernels, weighting: Weighting) -> tuple[dict[str, float], Weighting]:
    """One value for each metric over all kernels, and the weighting that was used.

    If the export lacks the data for `weighting`, the next one in `Weighting` is used.
    Rates, ratios and levels are weighted means. Counts grow with the input, so each is summed over
    all launches and divided by the instructions executed, where the export has those.
    """
    launches, instructions = kernels.launches, kernels.first(*_INSTRUCTIONS)
    per_launch: dict[Weighting, Values | None] = {
        "time": _seconds(kernels),
        "instructions": instructions,
        "launches": np.ones(len(launches)),
        "equal": 1 / np.maximum(launches, 1),
    }
    candidates = [*per_launch.items()][[*per_launch].index(weighting) :]
    weighting, weights = next((name, w * launches) for name, w in candidates if w is not None)
    values = {}
    for name, metric in kernels.metrics.items():
        known = np.isfinite(metric)
        if not weights[known].sum():
            continue
        if not _COUNT.fullmatch(name):
            values[name] = float(np.average(metric[known], weights=weights[known]))
        elif instructions is None or metric is instructions:
            values[name] = float(metric[known] @ launches[known])
        elif executed := instructions[known] @ launches[known]:
            values[name] = float(metric[known] @ launches[known] / executed)
    return values, weighting
