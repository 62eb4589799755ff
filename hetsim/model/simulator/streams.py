"""Runs a plan on a system, in simulated time.

Host threads are SimPy processes. A queued command is a chain of callbacks: it becomes ready, takes
an engine, and progresses at a fluid rate that is solved again whenever a command starts or ends.
"""

from collections.abc import Callable, Generator, Iterable
from typing import Any

import simpy

from hetsim.core.errors import InputError
from hetsim.core.plan import Command, Copy, Launch, Plan, Wait
from hetsim.core.runtime import uncollected
from hetsim.core.system import System
from hetsim.core.timeline import Span, Timeline
from hetsim.model.block_scheduler.chunks import demand_of
from hetsim.model.costs.commands import HOST_THREAD, UNITS, Cost, cost, cost_key
from hetsim.model.costs.host_contention import further_queues
from hetsim.model.simulator.fluid import NOT_YET, Demand, Engine, Flows, Run
from hetsim.model.simulator.steady_state import Threads, extrapolated

KernelScale = Callable[[Launch], float]


def simulate(
    plan: Plan,
    system: System,
    kernel_scale: KernelScale | None = None,
    exact: bool = False,
    demand: Callable[[Command], Demand] | None = None,
) -> Timeline:
    """The predicted timeline. Long repeats are shortened (see `repeats`) unless `exact`.

    `demand` prices the commands in place of the system's costs, as those of a trace need.
    Raises `NotApplicableError` if the system lacks something that the plan needs.
    """
    demands: dict[Any, Demand] = {}
    by_command: dict[int, Demand] = {}

    def modelled(command: Command) -> Demand:
        if known := by_command.get(id(command)):
            return known
        key = cost_key(command)
        if key not in demands:
            scale = kernel_scale(command) if kernel_scale and isinstance(command, Launch) else 1.0
            demands[key] = demand_of(command, cost(command, system, scale), system)
        by_command[id(command)] = demands[key]
        return demands[key]

    price = demand or modelled
    with uncollected():
        return extrapolated(plan, lambda threads: _Simulation(system, price).run(threads), exact)


MAX_CONCURRENT_KERNELS = 32


class _Simulation:
    """What a command passes through is kept to few calls, which are most of its cost."""

    def __init__(self, system: System, demand: Callable[[Command], Demand]) -> None:
        self.system, self.demand = system, demand
        self.env = simpy.Environment()
        self.flows = Flows(self.env, system, self.finish)
        self.nothing = Demand(Cost(limits={HOST_THREAD: 0.0}), Wait(name="wait"), system)
        self.runs: list[Run] = []
        self.tails: dict[str, Run] = {}
        self.labels: dict[str, Run] = {}
        self.promised: dict[str, Run] = {}
        self.engines: dict[str, Engine] = {}

    def run(self, threads: Threads) -> Timeline:
        """Each thread's commands come with the number of iterations that they stand for."""
        for index, commands in enumerate(threads):
            lane = f"host.{index}" if len(threads) > 1 else "host"
            self.env.process(self.host(commands, lane, in_step=len(threads) > 1))
        self.env.run()
        ends = [run.end for run in self.runs]
        if NOT_YET in ends:
            stuck = self.runs[ends.index(NOT_YET)]
            raise InputError(f"the plan never ends: '{stuck.command.name}' waits for ever")
        spans = [
            Span(
                run.command.name,
                run.demand.kind,
                run.lane,
                run.issued,
                run.start - run.weight * run.demand.setup,
                run.end,
                run.command.step,
                run.cause,
                run.limit,
                run.weight,
            )
            for run in self.runs
        ]
        self.runs.clear()  # now, and not when the collector finds this object's cycles
        return Timeline(max(ends, default=0.0), tuple(spans))

    def host(
        self, commands: Iterable[tuple[Command, float]], lane: str, in_step: bool
    ) -> Generator[simpy.Event, None, None]:
        """A lone thread runs ahead on its own `clock` until it must wait; several keep in step."""
        env, runs, tails, price = self.env, self.runs, self.tails, self.demand
        clock, now, woken = 0.0, 0.0, -1
        for command, weight in commands:
            queue = command.queue
            if command.gap:
                clock += weight * command.gap
            if (in_step or (queue is None and type(command) is not Wait)) and clock > now:
                yield env.timeout(clock - now)
                now = env.now
            if type(command) is Wait:
                run = Run(command, self.nothing, len(runs), queue or lane, clock, weight, woken)
                awaited = [tails[name] for name in command.queues if name in tails]
                awaited += map(self.labelled, command.after)
                asked = command.issue
                clock += weight * (asked or 0.0)
                runs.append(run)
            else:
                demand = price(command)
                run = Run(command, demand, len(runs), queue or lane, clock, weight, woken)
                runs.append(run)
                issue = command.issue
                if issue is None:
                    issue = demand.issue + command.first_uses * demand.first_use
                    if queue not in tails:
                        issue += demand.first_queue / weight
                clock += weight * issue
                self.submit(run, clock, now)
                if queue and not (type(command) is Copy and command.blocking):
                    continue
                awaited, asked = [run], 0.0
            woken = run.index
            for other in awaited:
                if other.end == NOT_YET:
                    yield other.done(env)
                    now = env.now
                if asked is None:
                    clock += weight * other.demand.ask
                if (awake := other.end + weight * other.demand.wake) > clock:
                    clock = awake
                    if other is not run:
                        run.cause = other.index
            if type(command) is Wait:
                if len(awaited) > 1 and len({other.command.device for other in awaited}) > 1:
                    clock += weight * further_queues(self.system.host, len(awaited))
                run.end = clock
                if command.label:
                    yield env.timeout(max(0.0, clock - now))
                    now = env.now
                    self.label(run)
                    self.finish(run, now)

    def labelled(self, label: str) -> Run:
        """The latest command with this label, or a promise of one from another thread."""
        if label not in self.labels:
            promise = Run(Command(name=label), self.nothing, -1, "", 0.0, 1.0, -1)
            self.labels[label] = self.promised[label] = promise
        return self.labels[label]

    def label(self, run: Run) -> None:
        assert run.command.label is not None
        if promise := self.promised.pop(run.command.label, None):
            run.done(self.env).callbacks.append(lambda _: self.keep(promise, run))
        self.labels[run.command.label] = run

    def keep(self, promise: Run, run: Run) -> None:
        promise.index, promise.end, promise.demand = run.index, run.end, run.demand
        self.finish(promise, self.env.now)

    def submit(self, run: Run, clock: float, now: float) -> None:
        """Note what `run` must wait for; it becomes ready when the last of those ends."""
        command, demand = run.command, run.demand
        run.ready = clock + run.weight * demand.latency
        for label in command.after:
            run.wait_for(self.labelled(label))
        if queue := command.queue:
            if queue in self.tails:
                run.wait_for(self.tails[queue])
            self.tails[queue] = run
        if command.label:
            self.label(run)
        if demand.engine:
            engine = run.engine = self.engines.get(demand.engine) or self.new_engine(run)
            if engine.issued is not None:
                engine.issued.append(run)
        if not run.pending:
            delay = run.ready + run.weight * demand.lead - now
            self.env.timeout(delay if delay > 0 else 0.0, run).callbacks.append(self.on_ready)

    def new_engine(self, run: Run) -> Engine:
        name, copies = run.demand.engine, self.system.processor(run.command.device).copies
        if name in UNITS.values():
            self.engines[name] = Engine(MAX_CONCURRENT_KERNELS, False)
        else:
            capacity = 1 if copies.engines <= 2 else copies.engines
            self.engines[name] = Engine(capacity, copies.in_issue_order)
        return self.engines[name]

    def on_ready(self, event: simpy.Event) -> None:
        run: Any = event.value
        if engine := run.engine:
            engine.waiting.append(run)
            if engine.running >= engine.capacity:
                return
        now = self.env.now
        if engine:
            self.admit(engine, now)
        else:
            self.flows.start(run, now)
        self.flows.solve(now)

    def admit(self, engine: Engine, now: float) -> None:
        waiting = engine.waiting
        # One kernel more than fits is let in, to fill the tail of those before it.
        while (
            waiting and engine.running < engine.capacity and (engine.free > 0 or engine.running < 2)
        ):
            if engine.issued is None:
                run = waiting.popleft()
            elif engine.issued[0] in waiting:
                waiting.remove(run := engine.issued.popleft())
            else:
                return
            demand = run.demand
            if last := engine.last:
                if last.end == now and now > run.ready + run.weight * demand.lead:
                    run.cause = last.index
                if last.lane != run.lane:
                    run.left = demand.switch
            engine.running += 1
            engine.free -= demand.slots
            self.flows.start(run, now)

    def finish(self, run: Run, now: float) -> None:
        """Free the engine of a command that has ended, and let go whatever waited for it."""
        if engine := run.engine:
            engine.running -= 1
            engine.free = engine.free + run.demand.slots if engine.running else 1.0
            engine.last = run
        for follower in run.followers:
            follower.follow(run)
            follower.pending -= 1
            if follower.pending:
                continue
            delay = follower.ready + follower.weight * follower.demand.lead - now
            if delay > 0 or follower.lane != run.lane:
                ready = self.env.timeout(delay if delay > 0 else 0.0, follower)
                ready.callbacks.append(self.on_ready)
            elif follower.engine:
                # An engine stays with a queue for as long as that queue has work for it.
                follower.engine.waiting.appendleft(follower)
                self.admit(follower.engine, now)
            else:
                self.flows.start(follower, now)
        run.followers.clear()
        if run.event:
            run.event.succeed()
        if engine and engine.waiting:
            self.admit(engine, now)
