"""The choices that nothing else beats on time, energy and price together."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from msgspec import Struct

from hetsim.core.errors import InputError, located, unknown
from hetsim.core.system import System, parameters
from hetsim.core.units import Dimension, parse_quantity
from hetsim.studies.whatif.axes import keys_in
from hetsim.studies.whatif.break_even import column, row_names
from hetsim.studies.whatif.grid import Grid, Sweep

SAME = 1.01
"""A point that is within this factor of another in everything adds nothing to the front."""


class Choice(Struct, frozen=True, kw_only=True):
    """A point of the front. What was left out of the comparison is None."""

    workload: str
    system: str
    at: Mapping[str, float]
    seconds: float
    joules: float | None = None
    dollars: float | None = None


def parse_costs(costs: Mapping[str, object], sweep: Sweep) -> dict[str, float]:
    """The price of each doubling of a varied figure."""
    varied = [axis.key for axis in sweep.axes if axis.kind == "figure"]
    with located("--cost"):
        for key in costs.keys() - set(varied):
            raise unknown("varied figure", key, varied)
        prices = {key: parse_quantity(str(text), Dimension.PRICE) for key, text in costs.items()}
        if any(axis.key in prices and axis.values[0] <= 0 for axis in sweep.axes):
            raise InputError("a figure with a cost must stay above zero")
    return prices


def _parts(system: System) -> list[str]:
    """A GPU that was rewired to share the memory is still paid for."""
    has_card = system.link or parameters.get(system, "price.gpu")
    return ["price.host", "price.gpu"] if has_card else ["price.host"]


def prices(sweep: Sweep, costs: Mapping[str, float]) -> Any:
    """Dollars by contender and then each axis, or NaN where a part has no price."""
    dollars = np.empty(sweep.shape[1:])
    spread = np.ix_(*(axis.values for axis in sweep.axes))
    for index, contender in enumerate(sweep.contenders):
        system = contender.target.system
        parts = {key: parameters.get(system, key) or np.nan for key in _parts(system)}
        for axis, values in zip(sweep.axes, spread, strict=True):
            if axis.kind == "figure" and (keys := keys_in(system, axis.key)):
                own = parameters.get(system, keys[0])
                ratio = values if axis.relative else values / (own or np.nan)
                parts |= {key: parts[key] * ratio for key in keys if key in parts}
                if axis.key in costs:
                    parts[f"cost of {axis.key}"] = costs[axis.key] * np.log2(ratio)
        dollars[index] = sum(parts.values())
    if (dollars <= 0).any():
        raise InputError("--cost: the price falls to nothing at the low end of the range")
    return dollars


def front(table: Any) -> list[int]:
    """The columns of `table` that no other matches in every row, in order of the first row."""
    left, kept = np.lexsort(table[::-1]), []
    table = table[:, left]
    while left.size:
        # Of those that tie on the first row, the one that is best in the others.
        tied = np.searchsorted(table[0], table[0, 0] * SAME, side="right")
        best = int(table[1:, :tied].prod(axis=0).argmin())
        kept.append(int(left[best]))
        better = (table * SAME < table[:, [best]]).any(axis=0)
        left, table = left[better], table[:, better]
    return kept


def choices(grid: Grid, dollars: Any) -> tuple[list[Choice], list[str]]:
    """Each workload's front, and notes on what could not be compared."""
    sweep, found, notes = grid.sweep, [], {}
    seconds, joules = column(grid, "seconds"), column(grid, "joules")
    for row, name in enumerate(row_names(grid)):
        runs = ~np.isnan(seconds[row])
        measures = {"seconds": seconds[row]}
        for what, word, values in (
            ("joules", "energy", joules[row]),
            ("dollars", "price", dollars),
        ):
            lacking = (np.isnan(values) & runs).reshape(len(values), -1).any(axis=1)
            if lacking.any():
                names = "; ".join(
                    c.name for c, lacks in zip(sweep.contenders, lacking, strict=True) if lacks
                )
                notes[what] = f"the front leaves out {word}, which is unknown for {names}"
            else:
                measures[what] = values
        points = np.flatnonzero(runs)
        for index in front(np.array([values[runs] for values in measures.values()])):
            point = np.unravel_index(points[index], runs.shape)
            at = {a.key: float(a.values[i]) for a, i in zip(sweep.axes, point[1:], strict=True)}
            own = {what: float(values[point]) for what, values in measures.items()}
            found.append(
                Choice(workload=name, system=sweep.contenders[point[0]].name, at=at, **own)
            )
    return found, list(notes.values())
