"""Tables of systems: all of them, one in full, and two side by side."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import msgspec

from hetsim.core.system import Origin, System, parameters
from hetsim.core.units import format_quantity, format_size
from hetsim.model.capacity import gpu_capacity
from hetsim.report.tables import Table, times

SECTIONS = {
    "GPU": "gpu.units gpu.clock gpu.fp gpu.int gpu.bf gpu.tf gpu.copies.engines",
    "Memory": "memory. gpu.memory. gpu.capacity gpu.bandwidth host.memory. cpu.bandwidth",
    "Link": "link.bandwidth link.duplex link.pageable.bandwidth link.mapped.bandwidth",
    "CPU": "cpu.units cpu.clock cpu.fp cpu.int cpu.bf cpu.tf chip.",
    "Power and price": "gpu.power cpu.power link.power price.",
    "GPU in detail": "gpu.",
    "Link in detail": "link.",
    "Host and CPU in detail": "",
}
"""A figure is in the first section that has the start of its key."""
OF_CODE = ("gpu.warps.", "gpu.cores.", "cpu.warps.", "cpu.cores.")
"""What code costs. These are dozens of figures, which are shown only when asked for."""
FIGURE_COLUMNS = ("key", "value", "spread", "source", "note")
_UNKNOWN = Origin("assumed")


def _quantity(system: System, key: str, digits: int = 3) -> str:
    value = parameters.get(system, key)
    if isinstance(value, bool):
        return str(value).lower()
    return (
        "" if value is None else format_quantity(value, parameters.kinds()[key].dimension, digits)
    )


def systems_table(systems: Mapping[str, System]) -> Table:
    """Discrete systems first, and the slowest of each kind first."""
    rows = []
    for name, system in systems.items():
        lead = "gpu" if system.gpu else "cpu"
        size = gpu_capacity(system) if system.gpu else system.memory_of("cpu")[1].capacity
        row = [
            name,
            system.arch,
            parameters.get(system, f"{lead}.name"),
            _quantity(system, f"{lead}.fp32"),
            format_size(size),
            _quantity(system, f"{lead}.bandwidth"),
            _quantity(system, "link.bandwidth.h2d"),
            system.origins.get(f"{lead}.bandwidth", _UNKNOWN).source,
        ]
        rows.append(((lead == "cpu", system.arch, parameters.get(system, f"{lead}.fp32")), row))
    numbers = ["fp32", "memory", "bandwidth", "link"]
    return Table(
        columns=["system", "kind", "processor", *numbers, "source"],
        rows=[row for _, row in sorted(rows)],
        right=numbers,
        below=["Rates are achieved ones, and memory is what the processor may use."],
    )


def _keys() -> list[str]:
    return [key for key, kind in parameters.schema().items() if kind is not str]


def _folded(rows: Mapping[str, Sequence[str]]) -> Iterator[tuple[str, Sequence[str]]]:
    """Both directions share a row where nothing tells them apart."""
    for key, cells in rows.items():
        both, _, way = key.rpartition(".")
        if rows.get(f"{both}.h2d") != rows.get(f"{both}.d2h") or way not in ("h2d", "d2h"):
            yield key, cells
        elif way == "h2d":
            yield both, cells


def _in_sections(rows: Mapping[str, Sequence[str]]) -> list[list[str]]:
    left, table = dict(_folded(rows)), list[list[str]]()
    for heading, starts in SECTIONS.items():
        keys = [key for key in left if key.startswith(tuple(starts.split(" ")))]
        if keys:
            blank = [""] * len(left[keys[0]])
            table += [["", *blank]] * bool(table) + [[heading, *blank]]
            table += [[f"  {key}", *left.pop(key)] for key in keys]
    return table


def _abridged(
    rows: Mapping[str, Sequence[str]], full: bool
) -> tuple[Mapping[str, Sequence[str]], list[str]]:
    """The rows to show, and a line about any others."""
    shown = {key: cells for key, cells in rows.items() if full or not key.startswith(OF_CODE)}
    more = len(rows) - len(shown)
    return shown, [f"--all adds {more} of the figures that price kernels from source."] * bool(more)


def figure_rows(system: System) -> dict[str, list[str]]:
    """The value, spread, source and note of each key that the system has."""
    rows = {}
    for key in _keys():
        if value := _quantity(system, key, 4):
            origin = system.origins.get(key, _UNKNOWN)
            spread = f"±{float(f'{100 * origin.spread:.2g}'):g}%" if origin.spread else ""
            rows[key] = [value, spread, origin.source * (key in parameters.kinds()), origin.note]
    return rows


def system_table(system: System, title: str, full: bool = True) -> Table:
    """The figures under the keys that `--set` takes, those that matter most first."""
    processors = [
        f"{kind}: {p.name}" for kind, p in (("GPU", system.gpu), ("CPU", system.cpu)) if p
    ]
    dated = [f"Prices are of {system.price.date}."] if system.price else []
    rows, more = _abridged(figure_rows(system), full)
    return Table(
        above=[f"System: {title}", *filter(None, [system.description]), *processors],
        columns=FIGURE_COLUMNS,
        rows=_in_sections(rows),
        right=["value", "spread"],
        below=[*more, *dated, *(f"Note: {note}." for note in system.notes)],
    ).without_empty_columns()


def differences(first: System, second: System) -> list[dict[str, Any]]:
    """Each key whose values differ. `faster` names a system only if their spreads keep apart."""
    found = []
    for key in _keys():
        a, b, kind = (
            parameters.get(first, key),
            parameters.get(second, key),
            parameters.kinds().get(key),
        )
        if _quantity(first, key, 4) == _quantity(second, key, 4):
            continue
        ratio, faster = b / a if kind and a and b else None, None
        if kind and kind.slower and ratio:
            doubt = sum(math.log1p(s.origins.get(key, _UNKNOWN).spread) for s in (first, second))
            if abs(math.log(ratio)) > doubt:
                faster = first.name if (ratio > 1) == (kind.slower > 0) else second.name
        found.append({"key": key, "first": a, "second": b, "ratio": ratio, "faster": faster})
    return found


def difference_table(first: System, second: System, full: bool = True) -> Table:
    rows = {
        (key := row["key"]): [
            *(_quantity(system, key, 4) or "none" for system in (first, second)),
            times(row["ratio"]),
            row["faster"] or "",
        ]
        for row in differences(first, second)
    }
    above = [
        f"{s.name}: {s.arch}, {' + '.join(p.name for p in (s.gpu, s.cpu) if p)}"
        for s in (first, second)
    ]
    shown, more = _abridged(rows, full)
    columns = [first.name, f"{second.name} ", "ratio"]
    key = "A ratio is the second over the first. Neither is called faster within their spreads."
    return Table(
        above=above,
        columns=["key", *columns, "faster"],
        rows=_in_sections(shown),
        right=columns,
        below=[*more, key if rows else "No figure differs."],
    )


def figure_records(system: System) -> list[dict[str, Any]]:
    """A row of CSV for each figure, in base units."""
    return [
        {"key": key, "value": value, "unit": parameters.kinds()[key].dimension.value}
        | msgspec.structs.asdict(system.origins.get(key, _UNKNOWN))
        for key, value in parameters.figures(system).items()
    ]


def system_data(system: System, origins: bool = True) -> dict[str, Any]:
    """A system as JSON's types, with its figures in base units."""
    data = {"name": system.name, "arch": system.arch, "figures": parameters.figures(system)}
    if not origins:
        return data
    return data | {"origins": msgspec.to_builtins(system.origins), "notes": list(system.notes)}
