"""The commands that are running at one moment, and the pace of each."""

from collections import deque
from collections.abc import Callable, Sequence

import simpy

from hetsim.core.plan import Command, Launch, kind_of
from hetsim.core.system import System
from hetsim.model.block_scheduler.dispatch import BlockScheduler
from hetsim.model.block_scheduler.waves import Waves, waves_of
from hetsim.model.costs.commands import D2H, H2D, MEMORIES, UNITS, Cost, opposed
from hetsim.model.simulator.max_min import Uses, place, ration, share

NEVER, NOT_YET = float("inf"), -1.0
MAX_REMEMBERED = 50_000


class Demand:
    """A cost as the event loop wants it. Commands that cost the same share one.

    A GPU kernel whose registers are known, or estimated as a chunk's are, has `waves`, and its
    groups are placed on the units. Any other takes `slots` from the pool of all the units'
    work-items. So much of its `lead` as is `setup` is shown as a part of the command.
    """

    __slots__ = (
        "ask", "crowded", "engine", "first_queue", "first_use", "handoff", "issue", "kind",
        "latency", "lead", "limit", "on_gpu", "seconds", "setup", "slots", "switch", "trips",
        "uses", "wake", "waves",
    )  # fmt: skip

    def __init__(self, cost: Cost, command: Command, system: System) -> None:
        self.kind, self.engine, self.slots = kind_of(command), cost.engine, min(cost.slots, 1.0)
        self.issue, self.lead, self.seconds = cost.issue, cost.lead, cost.seconds
        self.uses = {name: need / cost.seconds for name, need in cost.needs.items() if need > 0}
        self.switch, self.trips = cost.switch, cost.round_trip and cost.round_trip / cost.seconds
        self.crowded, self.on_gpu = (
            cost.oversubscription,
            bool(cost.engine) and command.device == "gpu",
        )
        self.limit = max(cost.limits, key=cost.limits.__getitem__)
        self.latency = self.handoff = self.first_use = self.first_queue = self.ask = self.wake = 0.0
        if command.queue:
            processor = system.processor(command.device)
            self.first_use = processor.enqueue.first_use
            self.first_queue = processor.enqueue.first_queue
            latency, self.ask = processor.latency, processor.enqueue.wait
            self.latency, self.handoff, self.wake = latency.start, latency.handoff, latency.wake
        self.setup = 0.0
        self.waves: Waves | None = None
        if isinstance(command, Launch) and command.work.registers and command.device == "gpu":
            gpu, self.slots = system.processor("gpu"), 0.0
            self.waves = waves_of(command.work, gpu, cost.seconds, cost.needs, cost.engine)


class Engine:
    """Admits ready commands: `capacity` at a time or, for compute units, while slots are free."""

    __slots__ = ("capacity", "free", "issued", "last", "running", "waiting")

    def __init__(self, capacity: float, in_issue_order: bool) -> None:
        self.capacity, self.running, self.free = capacity, 0, 1.0
        self.waiting: deque[Run] = deque()
        self.issued: deque[Run] | None = deque() if in_issue_order else None
        self.last: Run | None = None


class Run:
    """One issue of a command, standing for `weight` iterations. It has ended once `end` is set.

    `cause` is the `index` of the run whose end let it start, or -1.
    """

    __slots__ = (
        "cause", "command", "demand", "end", "engine", "event", "followers", "index", "issued",
        "lane", "left", "limit", "pending", "ready", "speed", "start", "weight",
    )  # fmt: skip

    def __init__(
        self,
        command: Command,
        demand: Demand,
        index: int,
        lane: str,
        issued: float,
        weight: float,
        cause: int,
    ) -> None:
        self.command, self.demand, self.limit = command, demand, demand.limit
        self.index, self.lane, self.weight = index, lane, weight
        self.issued = self.ready = self.start = issued
        self.cause, self.end, self.pending = cause, NOT_YET, 0
        self.left = self.speed = 0.0
        self.engine: Engine | None = None
        self.event: simpy.Event | None = None
        self.followers: list[Run] = []

    def done(self, env: simpy.Environment) -> simpy.Event:
        if self.event is None:
            self.event = env.event()
        return self.event

    def wait_for(self, other: "Run") -> None:
        if other.end == NOT_YET:
            other.followers.append(self)
            self.pending += 1
        else:
            self.follow(other)

    def follow(self, other: "Run") -> None:
        """Be ready no sooner than the end of `other`, and a handoff if it used another engine."""
        mine, theirs, ready = self.demand.engine, other.demand.engine, other.end
        if mine != theirs and mine and theirs:
            weight = self.weight if self.weight < other.weight else other.weight
            ready += self.demand.handoff * weight
        if ready > self.ready:
            self.ready, self.cause = ready, other.index


class Flows:
    """Advances the running commands, and calls `finished` as each one ends."""

    def __init__(
        self, env: simpy.Environment, system: System, finished: Callable[[Run, float], None]
    ) -> None:
        self._env, self._link, self._finished = env, system.link, finished
        self._running: dict[Run, Demand] = {}
        self._solved: dict[tuple[Demand, ...], list[tuple[float, str]]] = {}
        self._since, self._changed = 0.0, False
        self._timer: simpy.Event | None = None
        self._next: Run | None = None
        self._placed: list[Run] = []
        self._residents: BlockScheduler | None = None

    def start(self, run: Run, now: float) -> None:
        """Add a command. It moves from the next `solve`, which must come at this same moment."""
        demand = run.demand
        run.start, run.left = now, (run.left + demand.seconds) * run.weight
        self._running[run] = demand
        self._changed = True
        if demand.waves:
            self._placed.append(run)

    def solve(self, now: float) -> None:
        """Bring every command up to now, share the resources anew, and set the next alarm."""
        if not self._changed:
            return
        running = self._running
        elapsed, self._since, self._changed = now - self._since, now, False
        soonest, first = NEVER, None
        if self._placed and (self._residents or len(self._placed) > 1):
            first = self._solve_placed(now, elapsed)
            soonest = first.left / first.speed
        elif len(running) < 2:  # most of the time, and nothing is shared
            for first in running:
                soonest = first.left = first.left - elapsed * first.speed
                first.speed = 1.0
        else:
            key = tuple(running.values())
            speeds = iter(self._solved.get(key) or self._remember(key))
            for run in running:
                left = run.left = run.left - elapsed * run.speed
                speed, limit = next(speeds)
                run.speed = speed
                if limit:
                    run.limit = limit
                if left < soonest * speed:
                    soonest, first = left / speed if speed else 0.0, run
        self._next, self._timer = first, None
        if first:
            self._timer = timer = self._env.timeout(soonest if soonest > 0 else 0.0)
            timer.callbacks.append(self._on_alarm)

    def _remember(self, demands: tuple[Demand, ...]) -> list[tuple[float, str]]:
        """Each one's speed beside the others, and what limits it if that is worth naming."""
        if len(self._solved) > MAX_REMEMBERED:
            self._solved.clear()
        speeds = [(x, limit * (0.01 < x < 0.8)) for x, limit in self._speeds(demands, [])]
        self._solved[demands] = speeds
        return speeds

    def _solve_placed(self, now: float, elapsed: float) -> Run:
        """The next to end, from when two placed kernels meet until the units are empty again."""
        for run in self._running:
            run.left -= elapsed * run.speed
        residents = self._residents
        for run in self._placed[len(residents.kernels) if residents else 0 :]:
            assert run.demand.waves is not None
            if residents:
                residents.add(run, run.demand.waves, now)
            else:
                residents = self._residents = BlockScheduler(run, run.demand.waves, now)
        assert residents is not None
        others = [run for run in self._running if not run.demand.waves]
        speeds = self._speeds([r.demand for r in others], residents.uses(now, elapsed))
        residents.pace(speeds[len(others) :], now)
        for run, (speed, _) in zip(others, speeds, strict=False):
            run.speed = speed
        return min((r for r in self._running if r.speed), key=lambda r: r.left / r.speed)

    def _leaves(self, run: Run, now: float) -> bool:
        """Whether a placed kernel has ended, and not just come to its last cohort."""
        if self._residents and not self._residents.stage_ended(run, now - self._since):
            return False
        self._placed.remove(run)
        if not self._placed:
            self._residents = None
        for waiting in self._placed:
            if not waiting.speed:
                waiting.cause = run.index
        return True

    def _on_alarm(self, event: simpy.Event) -> None:
        if event is self._timer and (run := self._next):
            now, self._changed = self._env.now, True
            if not run.demand.waves or self._leaves(run, now):
                del self._running[run]
                run.end = now
                self._finished(run, now)
            self.solve(now)

    def _speeds(
        self, demands: Sequence[Demand], cohorts: Sequence[Uses]
    ) -> list[tuple[float, str]]:
        weights = [1.0] * (len(demands) + len(cohorts))
        for engine in {demand.engine for demand in demands if demand.slots}:
            kernels = [i for i, each in enumerate(demands) if each.slots and each.engine == engine]
            for i, placed in zip(kernels, place([demands[i].slots for i in kernels]), strict=True):
                weights[i] = placed
        uses = [*(demand.uses for demand in demands), *cohorts]
        engines = [*(demand.engine for demand in demands), *[UNITS["gpu"]] * len(cohorts)]
        if len(set(engines)) == 1:
            speeds = self._shared(demands, uses, weights)
        else:
            others = [{k: v for k, v in use.items() if k not in MEMORIES} for use in uses]
            speeds = _within_memories(self._shared(demands, [*others], weights), uses, engines)
        if cohorts or any(demand.on_gpu for demand in demands):
            for i, demand in enumerate(demands):
                if speeds[i][0] * demand.crowded > 1:
                    speeds[i] = 1 / demand.crowded, ""
        return speeds

    def _shared(
        self, demands: Sequence[Demand], uses: list[Uses], weights: list[float]
    ) -> list[tuple[float, str]]:
        if not (self._link and any(H2D in use for use in uses) and any(D2H in u for u in uses)):
            return share(uses, weights, {})
        # A direction is slowed for the share of the time in which the other one is busy. A kernel
        # that uses both has paid for that in its own cost.
        busy = {
            way: min(1.0, sum(use.get(other, 0.0) for use in uses if way not in use))
            for way, other in ((H2D, D2H), (D2H, H2D))
        }
        duplex, stretches = self._link.duplex, [1.0] * len(uses)
        left = {H2D: 1 - busy[H2D] * (1 - duplex.h2d), D2H: 1 - busy[D2H] * (1 - duplex.d2h)}
        for i, demand in enumerate(demands):
            if demand.trips:
                way = H2D if H2D in demand.uses else D2H
                stretches[i] = opposed(demand.uses.get(way, 0), demand.trips, busy[way], left[way])
                uses[i] = {name: use / stretches[i] for name, use in uses[i].items()}
        shared = zip(share(uses, weights, left), stretches, strict=True)
        return [(speed / stretch, limit) for (speed, limit), stretch in shared]


def _within_memories(
    speeds: list[tuple[float, str]], uses: Sequence[Uses], engines: Sequence[str]
) -> list[tuple[float, str]]:
    """`speeds`, lowered so that no memory is overdrawn. Engines share a memory byte for byte.

    So a kernel that has been made faster takes no more from a copy that runs beside it.
    """
    for memory in MEMORIES:
        wanted: dict[str, float] = {}
        for (speed, _), use, engine in zip(speeds, uses, engines, strict=True):
            if memory in use:
                wanted[engine] = wanted.get(engine, 0.0) + speed * use[memory]
        if sum(wanted.values()) > 1 + 1e-12:
            shares = ration(wanted)
            for i, (use, engine) in enumerate(zip(uses, engines, strict=True)):
                if memory in use and shares[engine] < 1:
                    speeds[i] = speeds[i][0] * shares[engine], memory
    return speeds
