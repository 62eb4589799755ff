"""Working out a block: the best plan at each of its points, simulated or by closed forms."""

from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any

import numpy as np

from hetsim.core.errors import NotApplicableError
from hetsim.core.plan import Plan
from hetsim.core.strategy import Strategy
from hetsim.core.system import System
from hetsim.core.timeline import Timeline
from hetsim.model.analytic.dependencies import Shape, shape_of
from hetsim.model.analytic.recurrence import Costs, closed_seconds
from hetsim.model.attribution import critical_shares
from hetsim.model.capacity import require_fit
from hetsim.model.energy import energy
from hetsim.model.simulator.streams import simulate
from hetsim.model.uncertainty import interval
from hetsim.prediction.search import BLOCK, DEFAULT, GRID, Effort, Search
from hetsim.prediction.search_space import rank, ranked
from hetsim.strategies.planner import build_plan
from hetsim.studies.tune import no_power
from hetsim.studies.whatif.blocks import Block, Box, Solved, boxes, digest
from hetsim.studies.whatif.lattice import Lattice

TILE = 1 << 15
"""So many points are costed together: enough to hide Python, few enough to stay in the cache."""
HEAP = 31 << 20
SAMPLED = 96
"""The points of a tile on which its plans are chosen."""
ROUNDING = 5e-4
"""A large block is costed in single precision, in each tile whose sampled points agree so well."""
MANY_COSTS = 50
"""There, a plan with more commands that differ in cost is worked out on a thin `Lattice`."""
SEARCHED = 16
"""A block of at most so many points gets the search that `predict` makes, at each point."""
CONFIRMED, CONFIRMED_WITHIN = 3, 1.1
"""The simulator tries the closed form's top few, and the best of each mode that comes close."""
REMEMBERED = 100_000
"""The commands of plans that a process keeps for its next block."""

_plans: dict[tuple[str, Strategy], tuple[Plan, Shape]] = {}


def solve(block: Block) -> Solved:
    if sum(len(shape.steps) for _, shape in list(_plans.values())) > REMEMBERED:
        _plans.clear()
    solver = _Solver(block)
    try:
        solver.closed() if block.method == "closed" else solver.simulated()
    except NotApplicableError as error:
        return Solved(why=str(error))
    solver.solved.columns = {name: array.tobytes() for name, array in solver.columns.items()}
    return solver.solved


def _position(items: list[Any], item: object) -> int:
    if item not in items:
        items.append(item)
    return items.index(item)


class _Solver:
    def __init__(self, block: Block) -> None:
        self.block, self.solved, self.strict = block, Solved(), block.system.copies_in_one_queue
        self.case = digest(block.workload, block.timings, self.strict)
        self.columns: dict[str, Any] = {}
        self.random = np.random.default_rng(list(digest(block.ranges).encode()))

    def put(self, where: Any, **values: Any) -> None:
        for name, value in values.items():
            if value is not None:
                if name not in self.columns:
                    self.columns[name] = np.full(self.block.shape, np.nan)
                self.columns[name][where] = value

    def plan(self, strategy: Strategy) -> tuple[Plan, Shape]:
        block = self.block
        for device in strategy.devices:
            block.system.processor(device)
        if (found := _plans.get((self.case, strategy))) is None:
            plan = build_plan(block.workload, strategy, block.timings)
            found = _plans[self.case, strategy] = plan, shape_of(plan, self.strict)
        require_fit(found[0], block.system)
        return found

    def joules(self, plan: Plan, system: System, seconds: Any) -> Any:
        if not (self.block.energy or self.block.objective == "energy"):
            return None
        spent = energy(plan, Timeline(seconds), system)
        if spent.total is None and self.block.objective == "energy":
            raise no_power(system.name, spent.missing)
        return spent.total

    def scores(self, indices: Any, count: int) -> dict[Strategy, Any]:
        """The closed form's score of each strategy worth trying, at `count` points."""
        block, system = self.block, self.block.at(indices)
        costs = Costs(system)

        def score(strategy: Strategy) -> Any:
            plan, shape = self.plan(strategy)
            seconds = np.broadcast_to(closed_seconds(shape, system, costs), count)
            return self.joules(plan, system, seconds) if block.objective == "energy" else seconds

        if block.fixed:
            return {block.fixed: score(block.fixed)}
        return self.search(score, GRID if block.thrifty else BLOCK)

    def search(self, score: Callable[[Strategy], Any], effort: Effort) -> dict[Strategy, Any]:
        search = Search(self.block.settings, score, self.strict, effort)
        self.solved.skipped |= search.skipped
        return search.scores

    def best_simulated(
        self, system: System, estimates: Mapping[Strategy, float]
    ) -> tuple[Strategy, Timeline, float | None]:
        """The best strategy on one system, with its timeline and joules.

        Given the closed form's `estimates`, only the most promising strategies are simulated.
        """
        runs: dict[Strategy, tuple[Timeline, float | None]] = {}

        def score(strategy: Strategy) -> Any:
            plan = self.plan(strategy)[0]
            timeline = simulate(plan, system)
            runs[strategy] = timeline, self.joules(plan, system, timeline.seconds)
            return runs[strategy][1] if self.block.objective == "energy" else timeline.seconds

        if estimates:
            limit = CONFIRMED_WITHIN * min(estimates.values())
            near = [
                s for s in sorted(estimates, key=estimates.__getitem__) if estimates[s] <= limit
            ]
            of_each_mode = {(s.mode, s.on_gpu): s for s in reversed(near)}.values()
            confirmed = dict.fromkeys([*near[:CONFIRMED], *of_each_mode, ranked(estimates)[0]])
            scores = {strategy: score(strategy) for strategy in confirmed}
        else:
            scores = self.search(score, DEFAULT)
        best = ranked(scores)[0]
        return best, *runs[best]

    def simulated(self) -> None:
        block = self.block
        points = list(np.ndindex(*block.shape))
        few = len(points) <= SEARCHED and not (block.fixed or block.thrifty)
        scores = {} if few else self.scores(np.array(points, dtype=int).T, len(points))
        for number, point in enumerate(points):
            system = block.at(point)
            estimates = {strategy: score[number] for strategy, score in scores.items()}
            strategy, timeline, joules = self.best_simulated(system, estimates)
            plan = self.plan(strategy)[0]
            limit = _position(self.solved.limits, next(iter(critical_shares(timeline)), ""))
            used = _position(self.solved.plans, strategy)
            self.put(point, seconds=timeline.seconds, joules=joules, plan=used, limit=limit)
            if block.intervals:
                low, high = interval(plan, system, timeline.seconds)
                self.put(point, low=low, high=high)

    def closed(self) -> None:
        block = self.block
        # Once glibc has seen this much freed, it stops handing each tile's memory back and forth.
        np.empty(HEAP, np.uint8)
        tiles = list(boxes(block.shape, TILE))
        drawn = [np.concatenate(each) for each in zip(*map(self.sample, tiles), strict=True)]
        scores = self.scores(drawn, SAMPLED * len(tiles))
        best = reduce(np.minimum, scores.values())
        places = {strategy: rank(strategy, score, best) for strategy, score in scores.items()}
        for number, tile in enumerate(tiles):
            own = slice(number * SAMPLED, (number + 1) * SAMPLED)
            strategies = GRID.leaders({s: place[own] for s, place in places.items()})
            least = np.min([scores[strategy][own] for strategy in strategies], axis=0)
            points = tuple(axis[own] - side.start for axis, side in zip(drawn, tile, strict=True))
            if len(tiles) > 1:
                thin = any(len(self.plan(s)[1].distinct) > MANY_COSTS for s in strategies)
                with np.errstate(all="ignore"):
                    quick = self.tile(tile, strategies, np.float32, thin)
                if np.isfinite(quick).all() and np.allclose(quick[points], least, ROUNDING, 0):
                    continue
            self.tile(tile, strategies, np.float64, thin=False)
        for _ in range(block.checks):
            point = tuple(self.random.integers(length) for length in block.shape)
            plan = self.plan(self.solved.plans[int(self.columns["plan"][point])])[0]
            simulated = simulate(plan, block.at(point)).seconds
            self.solved.errors.append(float(self.columns["seconds"][point] / simulated - 1))

    def sample(self, tile: Box) -> list[Any]:
        """Points of a tile, with more than their share on its faces, where winners change most."""
        shares = np.clip(self.random.uniform(-0.15, 1.15, (len(tile), SAMPLED)), 0, 1)
        return [
            (side.start + share * (side.stop - side.start - 1)).round().astype(int)
            for side, share in zip(tile, shares, strict=True)
        ]

    def tile(self, tile: Box, strategies: list[Strategy], precision: Any, thin: bool) -> Any:
        """Fill in a tile with the best of `strategies` at each point, and return their scores."""
        block, lattice = self.block, Lattice(self.block.ranges, tile, thin)
        indices, by_energy = np.ix_(*lattice.indices), block.objective == "energy"
        system = block.at(indices, precision)
        # Energy adds in place, which needs every figure in the lattice's whole shape.
        spread = block.at(np.broadcast_arrays(*indices), precision) if by_energy else system
        costs, columns = Costs(system, precision), dict[Strategy, dict[str, Any]]()
        for strategy in strategies:
            plan, shape = self.plan(strategy)
            seconds = closed_seconds(shape, system, costs)
            columns[strategy] = {"seconds": lattice.filled(seconds)}
            if by_energy:
                columns[strategy]["joules"] = lattice.filled(self.joules(plan, spread, seconds))
        scores = {s: own["joules" if by_energy else "seconds"] for s, own in columns.items()}
        least, first = reduce(np.minimum, scores.values()), np.inf
        best: dict[str, Any] = {}
        for strategy, own in columns.items():
            place = rank(strategy, scores[strategy], least)
            better, first = place < first, np.minimum(place, first)
            own["plan"] = _position(self.solved.plans, strategy)
            best = {name: np.where(better, v, best.get(name, v)) for name, v in own.items()}
        self.put(tile, **best)
        for strategy in strategies if block.energy and not by_energy else ():
            wins = np.argwhere(self.columns["plan"][tile] == self.solved.plans.index(strategy)).T
            points = tuple(side.start + own for side, own in zip(tile, wins, strict=True))
            there, seconds = block.at(points, precision), self.columns["seconds"][points]
            self.put(points, joules=self.joules(self.plan(strategy)[0], there, seconds))
        return np.broadcast_to(least, [side.stop - side.start for side in tile])
