"""The CSV of `nvprof --print-gpu-trace --csv`, which has no host calls."""

import math
import re
from itertools import chain, islice

from hetsim.core.errors import InputError
from hetsim.core.trace import MIGRATION, Activity, Gpu, Trace, of_busiest_gpu
from hetsim.core.units import unit_scale
from hetsim.importers.tables.numbers import read_cell, table_decimal_mark
from hetsim.importers.tables.rows import SAMPLED, read_rows
from hetsim.importers.traces.cuda_names import copy_kind, stream_name
from hetsim.importers.traces.page_migrations import with_migrations

HEADER = re.compile(
    r"(?:^|(?<=\r))(?=[^\r\n]{0,2000}\bduration\b)[^\r\n]{0,2000}?"
    r'(?:\bstart *"? *[,;\t|]|[,;\t|] *"? *start\b)',
    re.IGNORECASE | re.MULTILINE,
)
"""A line with the columns Start and Duration. The program's own output may stand above it."""
_NEEDED = {"start", "duration", "stream", "name"}
_BASE_UNITS = {"start": "s", "duration": "s", "size": "B", "unified memory": "B"}


def read_nvprof(text: str) -> Trace:
    header = HEADER.search(text)
    assert header is not None
    lines_above = text.count("\n", 0, header.start())
    separator, rows = read_rows(text[header.start() :].split("\n"), lines_above, strict=True)
    sample = list(islice(rows, SAMPLED))
    table = _Table([cells for _, cells in sample], separator)
    found = []
    for line, cells in chain(sample[2:], rows):
        try:
            found.append(table.activity(cells))
        except InputError as error:
            raise InputError(f"line {line}: {error}") from None
    activities = [activity for activity in found if activity and activity.name != MIGRATION]
    migrations = [activity for activity in found if activity and activity.name == MIGRATION]
    left_out = found.count(None)
    note = f"{left_out:,} rows without a stream (host calls, page faults) are left out"
    trace = Trace(tool="nvprof GPU trace", activities=activities, notes=(note,) if left_out else ())
    trace = with_migrations(trace, migrations)
    return of_busiest_gpu(trace, dict(enumerate(map(Gpu, table.gpu_names()))), {})


class _Table:
    """The columns, units and decimal mark of a trace, found from its first rows."""

    def __init__(self, sample: list[list[str]], separator: str) -> None:
        self.columns = [name.lower() for name in sample[0]]
        if missing := _NEEDED - set(self.columns):
            raise InputError(
                f"no column '{min(missing).title()}'; record with nvprof --print-gpu-trace --csv"
            )
        self.last_needed = max(map(self.columns.index, _NEEDED))
        units = dict(zip(self.columns, sample[1], strict=False)) if sample[1:] else {}
        if not units.get("start", "").isalpha():
            raise InputError("the row of units that nvprof puts under the header is missing")
        self.scales: dict[str, float] = {}  # by column, in seconds or bytes
        for column, expected in _BASE_UNITS.items():
            unit = units.get(column, "")
            # nvprof's MB is a MiB.
            scale, base = unit_scale(unit.upper() if expected == "B" else unit, binary=True)
            if base == expected:
                self.scales[column] = scale
            elif unit and column != "unified memory":  # that one may hold counts of page faults
                raise InputError(
                    f"the column '{column.title()}' has the unknown unit '{unit[:40]}'"
                )
        self.mark = table_decimal_mark([*chain.from_iterable(sample[2:])], separator)
        self.devices: dict[str, int] = {}  # each GPU's number, in the order of appearance

    def gpu_names(self) -> list[str]:
        return [re.sub(r"\s*\(\d+\)$", "", device) for device in self.devices]

    def number(self, cells: dict[str, str], column: str) -> float:
        """A cell's value, in seconds or bytes if its column has a unit."""
        text = cells[column]
        digits = text.replace(".", "", 1) if self.mark == "." else text
        if len(text) < 20 and digits.isdecimal():
            value, unit = float(text), ""  # the fast path, for a number as nvprof writes it
        else:
            try:
                value, unit = read_cell(text, self.mark)
            except InputError as error:
                raise InputError(f"{column}: {error}") from None
        if value < 0 or unit:
            raise InputError(f"{column} is '{text[:40]}', which is no plain number of zero or more")
        if column in _BASE_UNITS and column not in self.scales:
            raise InputError(f"the column '{column.title()}' has no unit")
        return value * self.scales.get(column, 1.0)

    def whole(self, cells: dict[str, str], column: str) -> int:
        value = self.number(cells, column)
        if value % 1 or value >= 1e18:
            raise InputError(f"{column} is '{cells[column][:40]}', which is no plain whole number")
        return int(value)

    def activity(self, row: list[str]) -> Activity | None:
        """The GPU command in a row, or None for a host call or a page fault."""
        if len(row) <= self.last_needed:
            raise InputError("the row is cut short; the file is truncated")
        if any(row[len(self.columns) :]):
            raise InputError("the row has more cells than the header")
        cells = dict(zip(self.columns, (" ".join(cell.split()) for cell in row), strict=False))
        migrates = "[unified memory memcpy" in cells["name"].lower()
        if cells["stream"] in ("", "-") and not migrates:
            return None
        if not cells["name"]:
            raise InputError("the row has no name, so it could be a kernel or a copy")
        name, start = re.sub(r" \[\d+\]$", "", cells["name"]), self.number(cells, "start")
        activity = Activity(
            "kernel",
            name,
            "" if migrates else stream_name(self.whole(cells, "stream")),
            start,
            start + self.number(cells, "duration"),
            device=self.devices.setdefault(cells.get("device", ""), len(self.devices)),
        )
        if migrates:
            activity.kind = "d2h" if copy_kind(name)[0] == "d2h" else "h2d"
            activity.name = MIGRATION
            if "unified memory" in self.scales:
                activity.bytes = self.number(cells, "unified memory")
        elif "[cuda mem" in name.lower():
            memories = cells.get("srcmemtype", "") + cells.get("dstmemtype", "")
            activity.kind, activity.pageable = copy_kind(name + memories)
            activity.kind = "fill" if "memset" in name.lower() else activity.kind
            activity.bytes = self.number(cells, "size") if cells.get("size") else None
        elif all(cells.get(f"{part} {axis}") for part in ("grid", "block") for axis in "xyz"):
            activity.grid = tuple(self.whole(cells, f"grid {axis}") for axis in "xyz")
            activity.groups = math.prod(activity.grid)
            activity.group_size = math.prod(self.whole(cells, f"block {axis}") for axis in "xyz")
        return activity
