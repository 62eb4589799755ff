"""A sweep: cut into blocks, solved, and put together again."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from functools import cache
from itertools import product
from typing import Any

import numpy as np
from msgspec import Struct, structs

from hetsim.core.errors import InputError, located
from hetsim.core.plan import Timings
from hetsim.core.progress import Progress
from hetsim.core.strategy import Strategy
from hetsim.core.system import System, parameters
from hetsim.core.workload import HostStep, Merge, Phase, Step, Workload
from hetsim.core.workload.files import load_workload
from hetsim.kernel_costs.analysis import Analysis
from hetsim.kernel_costs.timings import timings_for
from hetsim.prediction.configurations import Configuration
from hetsim.prediction.search import Objective
from hetsim.studies.whatif.axes import MAX_POINTS, Axis, keys_in
from hetsim.studies.whatif.blocks import Block, Method, Range, Solved, boxes
from hetsim.studies.whatif.traces import solve_here, traces_in
from hetsim.studies.whatif.workers import Workers, solve_all

MAX_SIMULATED = 100_000
MAX_CASES = 5_000
"""The most combinations of workload, system and structural values: each needs plans of its own."""
BLOCK = {"closed": 1 << 19, "simulator": 64}
CHECKS = 24
HERE = Workers(jobs=1)
"""This process, which remembers its plans from one small sweep to the next."""


class Sweep(Struct, frozen=True, kw_only=True):
    """Each of `workloads` is the one in `declared` with other parameters.

    `fixed` has, by the names of a workload and a contender, a strategy to keep at every point.
    `weights`, by name, are those of the workloads in their mean. A closed sweep is always `thrifty`
    (see `Block`). `analyses`, by name, keep what is learnt from each workload's source.
    """

    workloads: Sequence[Workload]
    declared: Sequence[Workload]
    contenders: Sequence[Configuration]
    axes: Sequence[Axis] = ()
    objective: Objective = "time"
    method: Method = "simulator"
    fixed: dict[tuple[str, str], Strategy] = {}
    alone: bool = True
    energy: bool = False
    intervals: bool = True
    checks: int = CHECKS
    thrifty: bool = False
    weights: dict[str, float] = {}
    analyses: dict[str, Analysis] = {}

    def timings(self, row: int, workload: Workload, contender: Configuration) -> Timings:
        """The kernel costs of `workload`, which is the one in `row` with any parameters."""
        analysis = self.analyses.get(workload.name)
        return timings_for(workload, self.declared[row], contender.target, self.alone, analysis)

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.workloads), len(self.contenders), *(len(a.values) for a in self.axes)

    def require_within_limits(self) -> None:
        points = math.prod(self.shape)
        cases = math.prod(self.shape[:2]) * math.prod(
            len(a.values) for a in self.axes if a.structural
        )
        for size, what, limit in (
            (points, "points", MAX_POINTS),
            (points * (self.method == "simulator"), "points to simulate", MAX_SIMULATED),
            (cases, "combinations of workloads, systems and what changes their plans", MAX_CASES),
        ):
            if size > limit:
                raise InputError(f"the sweep has {size:,} {what}; the limit is {limit:,}")


class Grid(Struct, frozen=True):
    """Arrays by workload, contender and then each axis. NaN marks what cannot run or is unknown.

    `columns` has `seconds` and `plan` (an index in `plans`, or -1) and, where they were worked
    out, `joules`, `low`, `high` and `limit` (an index in `limits`). `errors` are the closed
    form's against the simulator at sampled points. `skipped` says why anything cannot run.
    With a contender's index, `left_out` says why some modes were not among those that a workload's
    best plan was chosen from, and `warnings` what was assumed of its kernels' costs.
    """

    sweep: Sweep
    columns: dict[str, Any]
    plans: list[Strategy] = []
    limits: list[str] = []
    errors: list[float] = []
    skipped: dict[str, str] = {}
    left_out: dict[tuple[int, str], str] = {}
    warnings: list[tuple[int, str]] = []

    @property
    def seconds(self) -> Any:
        return self.columns["seconds"]

    def add_notes(self, contender: int, block: Block, skipped: Mapping[str, str]) -> None:
        """Of the reasons why the same modes are left out at several points, the first is kept."""
        name = block.workload.name
        for reason in dict.fromkeys(skipped.values()):
            modes = ", ".join(mode for mode in skipped if skipped[mode] == reason)
            subject = f"left out for {name}: {modes}"
            self.left_out.setdefault((contender, subject), f"{subject}, because {reason}")
        whose = f"{name}: " if self.sweep.workloads[1:] else ""
        self.warnings.extend((contender, whose + note) for note in block.timings.notes)

    def add(self, where: tuple[Any, ...], shape: tuple[int, ...], solved: Solved) -> None:
        self.errors.extend(solved.errors)
        if solved.why:
            sweep = self.sweep
            case = f"{sweep.workloads[where[0]].name} on {sweep.contenders[where[1]].name}"
            self.skipped[case] = min(self.skipped.get(case, solved.why), solved.why)
        named: dict[str, tuple[list[Any], list[Any]]] = {
            "plan": (self.plans, solved.plans),
            "limit": (self.limits, solved.limits),
        }
        for name, data in solved.columns.items():
            values = np.frombuffer(data).reshape(shape)
            if name in named:
                known, own = named[name]
                known.extend([item for item in own if item not in known])
                values = np.array([known.index(item) for item in own])[values.astype(int)]
            if name not in self.columns:
                self.columns[name] = np.full(self.sweep.shape, -1 if name in named else np.nan)
            self.columns[name][where] = values


def run_sweep(sweep: Sweep, workers: Workers = HERE, keep: bool = False) -> Grid:
    """With `keep`, an interrupted run resumes."""
    return run_sweeps([sweep], workers, keep)[0]


def run_sweeps(sweeps: Sequence[Sweep], workers: Workers, keep: bool) -> list[Grid]:
    """Sweeps of the same workloads share their workers, and the plans that those have built."""
    grids, places, blocks = [], [], []
    for sweep in sweeps:
        sweep.require_within_limits()
        placed = list(_blocks(sweep))
        checks = np.diff(np.linspace(0, sweep.checks, len(placed) + 1).round().astype(int))
        blank = {"seconds": np.full(sweep.shape, np.nan), "plan": np.full(sweep.shape, -1, "i4")}
        grids.append(grid := Grid(sweep, blank))
        for (where, block), count in zip(placed, checks, strict=True):
            places.append((grid, where))
            blocks.append(structs.replace(block, checks=int(count)))
    here = traces_in(sweeps[0].workloads)
    solving = solve_here(blocks, workers.progress) if here else solve_all(blocks, workers, keep)
    skipped: dict[int, dict[str, str]] = {}
    with closing(solving) as results:
        for index, solved in results:
            grid, where = places[index]
            grid.add(where, blocks[index].shape, solved)
            skipped[index] = solved.skipped
    for index, (grid, where) in enumerate(places):  # in order, whichever block ended first
        grid.add_notes(where[1], blocks[index], skipped[index])
    return grids


def _blocks(sweep: Sweep) -> Iterator[tuple[tuple[Any, ...], Block]]:
    """Each block and its place. Along an axis that does not touch it, one value fills the grid."""

    @cache
    def sized(index: int, params: tuple[tuple[str, float], ...]) -> Workload:
        workload = sweep.workloads[index]
        return workload if traces_in([workload]) else load_workload(workload, dict(params))

    axes = sweep.axes
    for (w, base), (c, contender) in product(
        enumerate(sweep.workloads), enumerate(sweep.contenders)
    ):
        ranges = [_range(axis, contender.target.system) for axis in axes]
        stepped = [
            i for i, axis in enumerate(axes) if axis.structural and touches(axis, base, contender)
        ]
        for indices in product(*(range(len(axes[i].values)) for i in stepped)):
            at = dict(zip(stepped, indices, strict=True))
            values = [(axes[i], float(axes[i].values[index])) for i, index in at.items()]
            workload = sized(w, tuple(_param(a, v, base) for a, v in values if a.kind == "param"))
            chosen: Any = {
                a.key: int(v) if a.whole else v for a, v in values if a.kind == "setting"
            }
            whole = Block(
                workload=_without_code(workload),
                timings=sweep.timings(w, workload, contender),
                system=_changed(contender.target.system, values),
                ranges=tuple(ranges),
                settings=structs.replace(contender.settings, **chosen),
                fixed=sweep.fixed.get((base.name, contender.name)),
                objective=sweep.objective,
                method=sweep.method,
                energy=sweep.energy,
                intervals=sweep.intervals,
                checks=0,
                thrifty=sweep.thrifty or sweep.method == "closed",
            )
            for end in (0, -1):
                with located("--vary"):
                    parameters.checked(whole.at([end] * len(axes)))
            for box in boxes(whole.shape, BLOCK[sweep.method]):
                parts = [
                    structs.replace(r, values=r.values[s]) for r, s in zip(ranges, box, strict=True)
                ]
                place = [
                    slice(at[i], at[i] + 1) if i in at else side if ranges[i].keys else slice(None)
                    for i, side in enumerate(box)
                ]
                yield (w, c, *place), structs.replace(whole, ranges=tuple(parts))


def with_analyses(sweep: Sweep, progress: Progress) -> Sweep:
    """The sweep with an analysis of each workload that knows which values its parameters take."""
    analyses = {}
    for workload in sweep.workloads:
        analysis = analyses[workload.name] = Analysis(workload, progress)
        for axis in sweep.axes:
            if axis.kind == "param" and axis.key in workload.params:
                analysis.sweep(axis.key, (_param(axis, float(v), workload)[1] for v in axis.values))
    return structs.replace(sweep, analyses=analyses)


def touches(axis: Axis, workload: Workload, contender: Configuration) -> bool:
    if axis.kind == "param":
        return axis.key in workload.params
    if axis.kind == "setting":
        return contender.settings.has_meaning(axis.key)
    return bool(keys_in(contender.target.system, axis.key))


def _range(axis: Axis, system: System) -> Range:
    keys = [] if axis.structural else keys_in(system, axis.key)
    scales = [parameters.get(system, key) if axis.relative else 1.0 for key in keys]
    return Range(tuple(keys), tuple(scales), axis.values if keys else np.zeros(1))


def _param(axis: Axis, value: float, workload: Workload) -> tuple[str, float]:
    own = workload.params[axis.key]
    value *= own if axis.relative else 1
    return axis.key, max(round(value), axis.relative) if isinstance(own, int) else value


def _changed(system: System, values: Sequence[tuple[Axis, float]]) -> System:
    changes: dict[str, Any] = {}
    for axis, value in values:
        for key in keys_in(system, axis.key) if axis.kind in ("figure", "switch") else ():
            scaled = value * (parameters.get(system, key) if axis.relative else 1)
            changes[key] = bool(value) if axis.kind == "switch" else round(scaled)
    return parameters.replaced(system, parameters.with_derived(system, changes))


def _without_code(workload: Workload) -> Workload:
    """Predicting calls none of a workload's functions, and they cannot be sent to a worker."""

    def merges(given: Sequence[Merge]) -> list[Merge]:
        return [structs.replace(m, how=sum) if callable(m.how) else m for m in given]

    def bare(step: Step) -> Step:
        if isinstance(step, Phase):
            return structs.replace(step, steps=[*map(bare, step.steps)], merge=merges(step.merge))
        return structs.replace(step, function=None) if isinstance(step, HostStep) else step

    steps, merge = [*map(bare, workload.steps)], merges(workload.merge)
    return structs.replace(workload, steps=steps, merge=merge, inputs=None, reference=None)
