"""The CSV of `nvprof --print-gpu-trace --csv`, which has no host calls."""

import csv
import io
import math
import re

from hetsim.core.errors import InputError, unknown
from hetsim.core.trace import MIGRATION, Activity, Gpu, Trace, of_busiest_gpu
from hetsim.importers.traces.cuda_names import copy_kind, stream_name
from hetsim.importers.traces.page_migrations import with_migrations

HEADER = re.compile(
    r"(?:^|(?<=\r))(?=[^\r\n]{0,2000}\bduration\b)[^\r\n]{0,2000}?"
    r'(?:\bstart *"? *([,;\t|])|([,;\t|]) *"? *start\b)',
    re.IGNORECASE | re.MULTILINE,
)
_TIMES = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1.0}
_SIZES = {"b": 1.0, "kb": 2.0**10, "mb": 2.0**20, "gb": 2.0**30}
"""nvprof's megabyte is a mebibyte."""


def read_nvprof(text: str) -> Trace:
    header = HEADER.search(text)
    assert header is not None
    above, separator = len(text[: header.start()].splitlines()), header[1] or header[2]
    lines = io.StringIO(text[header.start() :], newline=None)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    rows = (row for row in reader if "".join(row).strip() and not row[0].startswith("=="))
    try:
        table = _Table(next(rows), next(rows, []), comma_decimals=separator != ",")
        found = [table.activity(row) for row in rows]
    except (InputError, csv.Error) as error:
        problem = f"the file is truncated or damaged: {error}"
        problem = problem if isinstance(error, csv.Error) else str(error)
        raise InputError(f"line {above + reader.line_num}: {problem}") from None
    activities = [activity for activity in found if activity and activity.name != MIGRATION]
    migrations = [activity for activity in found if activity and activity.name == MIGRATION]
    left_out = found.count(None)
    note = f"{left_out:,} rows without a stream (host calls, page faults) are left out"
    trace = Trace(tool="nvprof GPU trace", activities=activities, notes=(note,) * bool(left_out))
    trace = with_migrations(trace, migrations)
    return of_busiest_gpu(trace, dict(enumerate(map(Gpu, table.names()))), {})


def _whole(cells: dict[str, str], column: str) -> int:
    if not (match := re.fullmatch(r"(\d{1,18})([.,]00?)?", cells[column])):
        raise InputError(f"{column} is '{cells[column][:40]}', which is no plain whole number")
    return int(match[1])


class _Table:
    def __init__(self, names: list[str], units: list[str], comma_decimals: bool) -> None:
        self.columns = [name.strip().lower() for name in names]
        if missing := {"stream", "name"} - set(self.columns):
            raise InputError(
                f"no column '{min(missing).title()}'; record with nvprof --print-gpu-trace --csv"
            )
        self.comma_decimals = comma_decimals
        self.devices: dict[str, int] = {}
        given = dict(zip(self.columns, (unit.strip().lower() for unit in units), strict=False))
        if not given.get("start", "").isalpha():
            raise InputError("the row of units that nvprof puts under the header is missing")
        self.scales: dict[str, float] = {}
        for column, scales in (("start", _TIMES), ("duration", _TIMES), ("size", _SIZES)):
            if unit := given.get(column, ""):
                if unit not in scales:
                    raise unknown(f"unit of {column}", unit, scales)
                self.scales[column] = scales[unit]
        if given.get("unified memory") in _SIZES:
            self.scales["unified memory"] = _SIZES[given["unified memory"]]

    def names(self) -> list[str]:
        return [re.sub(r"\s*\(\d+\)$", "", device) for device in self.devices]

    def number(self, cells: dict[str, str], column: str) -> float:
        text = cells[column]
        try:
            value = float(text.replace(",", ".") if self.comma_decimals else text)
        except ValueError:
            value = math.nan
        if not 0 <= value < math.inf:
            raise InputError(f"{column} is '{text[:40]}', which is no plain number of zero or more")
        if column in ("duration", "size") and column not in self.scales:
            raise InputError(f"the column '{column.title()}' has no unit")
        return value * self.scales.get(column, 1.0)

    def activity(self, row: list[str]) -> Activity | None:
        if len(row) <= self.columns.index("name"):
            raise InputError("the row is cut short; the file is truncated")
        if "".join(row[len(self.columns) :]).strip():
            raise InputError("the row has more cells than the header")
        cells = dict(zip(self.columns, (" ".join(cell.split()) for cell in row), strict=False))
        migrates = "[unified memory memcpy" in cells["name"].lower()
        if cells["stream"] in ("", "-") and not migrates:
            return None
        name, start = re.sub(r" \[\d+\]$", "", cells["name"]), self.number(cells, "start")
        activity = Activity(
            "kernel",
            name,
            "" if migrates else stream_name(_whole(cells, "stream")),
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
            activity.grid = tuple(_whole(cells, f"grid {axis}") for axis in "xyz")
            activity.groups = math.prod(activity.grid)
            activity.group_size = math.prod(_whole(cells, f"block {axis}") for axis in "xyz")
        return activity
