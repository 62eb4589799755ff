"""What a curve says: where the winner changes, where a goal is reached, and why it is flat.

Findings come from the simulator, along one axis at a time, with the others as they stand.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import Any, Literal

import numpy as np
from msgspec import Struct, structs

from hetsim.core.units import Dimension, format_quantity
from hetsim.studies.whatif.axes import Axis
from hetsim.studies.whatif.grid import Grid, run_sweep, touches

MEAN = "geometric mean"
LEAD = 1.005
"""A contender takes the lead once it is this many times better."""
FLAT = 1.03
ZOOMS, ZOOMED = 2, 7


class Finding(Struct, frozen=True, kw_only=True):
    """`text` says it. `value` is on the axis `key`; for a break-even, `system` wins above it."""

    kind: Literal["break-even", "winner", "reach", "flat"]
    workload: str
    system: str
    key: str
    value: float | None
    text: str


def row_names(grid: Grid) -> list[str]:
    names = [workload.name for workload in grid.sweep.workloads]
    return names + [MEAN] * (len(names) > 1)


def column(grid: Grid, name: str) -> Any:
    """A column with a row for each of `row_names`."""
    values = grid.columns[name] if name in grid.columns else np.full(grid.sweep.shape, np.nan)
    if len(values) == 1:
        return values
    weights = [grid.sweep.weights.get(workload.name, 1.0) for workload in grid.sweep.workloads]
    mean = np.exp(np.average(np.log(values), axis=0, weights=weights, keepdims=True))
    return np.concatenate([values, mean])


def scores(grid: Grid) -> Any:
    """The objective's `column`, which is infinite where nothing can run."""
    values = column(grid, "joules" if grid.sweep.objective == "energy" else "seconds")
    return np.where(np.isnan(values), np.inf, values)


def score_text(grid: Grid, value: float) -> str:
    by_energy = grid.sweep.objective == "energy"
    return format_quantity(value, Dimension.ENERGY if by_energy else Dimension.TIME)


def findings(line: Grid, goal: float | None) -> Iterator[Finding]:
    """Of a simulated grid with one axis: with several workloads, of their mean first."""
    rows = list(range(len(row_names(line))))
    for row in rows[-1:] + rows[:-1]:
        reader = _Reader(line, row)
        yield from reader.break_evens()
        for index in range(len(line.sweep.contenders)):
            if goal is not None:
                yield reader.reach(index, goal)
            yield from reader.flat(index)


class _Reader:
    def __init__(self, line: Grid, row: int) -> None:
        self.line, self.row, self.sweep = line, row, line.sweep
        self.axis, self.names = line.sweep.axes[0], [c.name for c in line.sweep.contenders]
        self.scores, seconds = scores(line)[row], column(line, "seconds")[row]
        # An interval of the time serves for the energy too, in proportion.
        self.low, self.high = (
            self.scores * column(line, e)[row] / seconds for e in ("low", "high")
        )
        self.own = slice(row, row + 1) if row < len(self.sweep.workloads) else slice(None)

    def finding(self, kind: Any, index: int, value: float | None, text: str) -> Finding:
        return Finding(
            kind=kind,
            workload=row_names(self.line)[self.row],
            system=self.names[index],
            key=self.axis.key,
            value=value,
            text=text,
        )

    def span(self, first: int, last: int) -> str:
        low, high = (self.axis.text(self.axis.values[i]) for i in (first, last))
        return f"at {low}" if first == last else f"from {low} to {high}"

    def limit(self, index: int, point: int) -> str:
        if self.row == len(self.sweep.workloads) or "limit" not in self.line.columns:
            return ""
        limit = self.line.columns["limit"][self.row, index, point]
        return f", limited by {self.line.limits[limit]}" if limit >= 0 else ""

    def is_varied_memory(self, limit: str) -> bool:
        """The model names a memory as the limit even where a processor cannot use all of it."""
        whose, _, figure = self.axis.key.rpartition("memory.")
        names = "by memory", f"by {whose.rstrip('.')} memory"
        return figure == "bandwidth" and limit.lower().endswith(names)

    def crossing(self, point: int, who: Sequence[int], ratio: Callable[[Any], Any]) -> float:
        """Where, after `point`, the `ratio` of those contenders' scores passes 1."""
        axis: Axis = self.axis
        values, ratios = axis.values[point : point + 2], ratio(self.scores[who, point : point + 2])
        for _ in range(ZOOMS * (axis.kind != "switch")):
            finer = structs.replace(
                self.sweep,
                workloads=self.sweep.workloads[self.own],
                declared=self.sweep.declared[self.own],
                contenders=[self.sweep.contenders[i] for i in who],
                axes=[axis.between(values[0], values[1], ZOOMED)],
                intervals=False,
            )
            inside = ratio(scores(run_sweep(finer))[-1])
            inside[[0, -1]] = ratios
            first = int(np.argmax((inside <= 1) != (inside[0] <= 1))) or len(inside) - 1
            values, ratios = (
                finer.axes[0].values[first - 1 : first + 1],
                inside[first - 1 : first + 1],
            )
        if axis.whole or not (np.isfinite(ratios).all() and ratios.all()) or ratios[0] == ratios[1]:
            return float(values[1])
        share = np.clip((1 - ratios[0]) / (ratios[1] - ratios[0]), 0, 1)
        return float(values[0] + share * (values[1] - values[0]))

    def break_evens(self) -> Iterator[Finding]:
        runs = np.flatnonzero(np.isfinite(self.scores.min(axis=0)))
        if len(self.names) < 2 or not runs.size:
            return
        first = leader = int(self.scores[:, runs[0]].argmin())
        changed, key = False, self.axis.key
        for point in runs:
            best = int(self.scores[:, point].argmin())
            if self.scores[leader, point] > LEAD * self.scores[best, point]:
                ahead = np.flatnonzero(self.scores[leader, :point] <= self.scores[best, :point])
                before = int(ahead[-1]) if ahead.size else int(point) - 1
                with np.errstate(invalid="ignore"):
                    value = self.crossing(before, [leader, best], lambda s: s[0] / s[1])
                above = "from there up" if self.axis.whole else "above"
                text = f"{self.names[leader]} wins below {key} = {self.axis.text(value)}"
                text += f", and {self.names[best]} {above}{self.doubt(leader, best)}"
                yield self.finding("break-even", best, value, text)
                leader, changed = best, True
        if not changed:
            others = np.delete(self.scores, first, axis=0)[:, runs].min(axis=0)
            leads = others / self.scores[first, runs]
            rival = int(np.argsort(self.scores[:, runs[leads.argmin()]])[:2].sum() - first)
            verb = "wins" if leads.max() > LEAD else f"ties with {self.names[rival]}"
            text = f"{self.names[first]} {verb} at every {key} {self.span(runs[0], runs[-1])}"
            if np.isfinite(leads).all() and leads.max() > LEAD:
                ends = dict.fromkeys(f"{lead:.3g}×" for lead in (leads.min(), leads.max()))
                text += f", by {' to '.join(ends)}{self.doubt(first, rival)}"
            yield self.finding("winner", first, None, text)

    def doubt(self, one: int, other: int) -> str:
        overlap = (self.low[one] <= self.high[other]) & (self.low[other] <= self.high[one])
        close = np.flatnonzero(overlap)
        return f"; too close to call {self.span(close[0], close[-1])}" if close.size else ""

    def reach(self, index: int, goal: float) -> Finding:
        own, name, key = self.scores[index], self.names[index], self.axis.key
        met, wanted = own <= goal, score_text(self.line, goal)
        if not met.any():
            best = int(own.argmin())
            text = f"{name} does not reach {wanted} at any {key} {self.span(0, len(own) - 1)}"
            if np.isfinite(own[best]):
                text += f": at best {score_text(self.line, own[best])}{self.limit(index, best)}"
            return self.finding("reach", index, None, text)
        edges = [i for i, (a, b) in enumerate(pairwise(met)) if a != b]
        value, where = None, f"at every {key} {self.span(0, len(own) - 1)}"
        if edges:
            edge = edges[0] if met[0] else edges[-1] if met[-1] else edges[0]
            value = self.crossing(edge, [index], lambda s: s[0] / goal)
            where = f"{'below' if met[edge] else 'from'} {key} = {self.axis.text(value)}"
            where += ", though not at every value" * (len(edges) > 1)
        sure = np.flatnonzero(self.high[index] <= goal)
        if len(sure) < met.sum() or edges:
            where += (
                f"; even the slow end of its interval does {self.span(sure[0], sure[-1])}"
                if sure.size
                else ", but the slow end of its interval never does"
            )
        return self.finding("reach", index, value, f"{name} reaches {wanted} {where}")

    def flat(self, index: int) -> Iterator[Finding]:
        """The plateau at the better end of a curve."""
        own, contender = self.scores[index], self.sweep.contenders[index]
        touched = any(touches(self.axis, w, contender) for w in self.sweep.workloads[self.own])
        order = np.arange(len(own))[:: 1 if own[0] * FLAT < own[-1] else -1]
        if not (touched and np.isfinite(own[order[0]])):
            return
        ratios = own[order] / own[order[0]]
        level = order[np.cumprod((ratios <= FLAT) & (ratios >= 1 / FLAT)).astype(bool)]
        low, high = self.axis.values[[level.min(), level.max()]]
        if len(level) > 1 and high >= 1.5 * low:
            text = (
                f"{contender.name} is flat in {self.axis.key} {self.span(level.min(), level.max())}"
            )
            limit = self.limit(index, order[0])
            if self.is_varied_memory(limit):
                limit = ", limited by what the processor's units and cache can draw from it"
            text += f": {score_text(self.line, own[order[0]])}{limit}"
            yield self.finding("flat", index, float(self.axis.values[level[-1]]), text)
