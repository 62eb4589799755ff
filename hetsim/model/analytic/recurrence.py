"""The closed form: a plan's time on a whole grid of systems at once.

Any parameter of the system may be a NumPy array. Commands cost what they cost in the simulator, but
the event loop is replaced by a max-plus recurrence over the commands in issue order:

    start = max(issued + latency, end of each dependency + handoff, time its lane is free)
    end   = start + seconds alone * slowdown

The slowdown (see `contention.py`) stands in for the simulator's sharing of bandwidth.
"""

from collections.abc import Hashable
from functools import reduce
from typing import Any

import numpy as np

from hetsim.core.plan import Command, Copy, Fill, Launch, Wait, Work
from hetsim.core.system import System
from hetsim.model.analytic.contention import Grid, Slowdowns, least_seconds, slowdowns
from hetsim.model.analytic.dependencies import Load, Shape, Step
from hetsim.model.arithmetic import ceiling, larger, smaller
from hetsim.model.block_scheduler.chunks import is_placed
from hetsim.model.costs.commands import UNITS, Cost, co_run_sync_time, cost, cost_key
from hetsim.model.simulator.demand import DriverDelays

MAX_CACHED_COSTS = 400
"""The most recently used costs that are kept. Each holds several arrays."""


class Costs:
    """A cache of what commands cost on one grid of systems. Similar plans share most costs.

    `precision` is the NumPy type of the system's arrays.
    """

    def __init__(self, system: System, precision: Any = np.float64) -> None:
        self._system, self._precision = system, precision
        # A command is kept with its cost, because a key may hold its id().
        self._known: dict[Hashable, tuple[Cost, Command]] = {}

    def __call__(self, command: Command) -> Cost:
        if isinstance(command, Wait):
            return Cost()
        key = cost_key(command)
        known = self._known.pop(key, None)
        self._known[key] = known or (cost(command, self._system), command)
        if len(self._known) > MAX_CACHED_COSTS:
            del self._known[next(iter(self._known))]
        return self._known[key][0]

    def like(self, value: Grid) -> Grid:
        """`value` in the grid's precision. A NumPy scalar would promote float32 to float64."""
        return value.astype(self._precision, copy=False) if np.ndim(value) else float(value)


def closed_seconds(shape: Shape, system: System, costs: Costs | None = None) -> Grid:
    """The plan's seconds on each system of the grid. Pass `costs` to share them between plans.

    Raises `NotApplicableError` if the system lacks something that the plan needs.
    """
    recurrence = _Recurrence(shape, system, costs or Costs(system))
    loop_starts: list[dict[object, Grid]] = []
    for step in shape.steps:
        if isinstance(step, Step):
            recurrence.issue(step)
        elif step:
            recurrence.repeat(loop_starts.pop(), step - 1)
        else:
            loop_starts.append(dict(recurrence.times))
    return reduce(larger, recurrence.times.values())


class _Recurrence:
    """The state of the recurrence after the commands that have been issued so far."""

    def __init__(self, shape: Shape, system: System, costs: Costs) -> None:
        self.shape, self.system, self.like = shape, system, costs.like
        self.costs = [costs(command) for command in shape.distinct]
        self.delays = [DriverDelays(command, system) for command in shape.distinct]
        # The host's clock, the end of its last wait, and the last end in each queue, lane or label.
        self.times: dict[object, Grid] = {"host": 0.0, "waited": 0.0}
        self.last: dict[object, Step] = {}  # the last step in each queue, lane or label
        self.contention: dict[Load, tuple[Slowdowns, Grid]] = {}
        self.lengths: dict[object, tuple[Grid, Grid, Grid]] = {}
        self.phase, self.slowdown, self.least = -1, Slowdowns(), 0.0

    def issue(self, step: Step) -> None:
        """Advance the times by one command."""
        command, times, alone = step.command, self.times, self.costs[step.cost]
        if command.gap:
            times["host"] = times["host"] + command.gap
        after = [("label", label) for label in command.after]
        if isinstance(command, Wait):
            self.wait([*(("queue", queue) for queue in command.queues), *after], is_call=True)
            if self.phase == step.phase:
                times["host"] = larger(times["host"], times["waited"] + self.least)
            times["waited"] = times["host"]
            return
        if command.queue is None:
            times["host"] = times["host"] + alone.seconds
            return
        delays, queue = self.delays[step.cost], ("queue", command.queue)
        issue = alone.issue + command.first_uses * delays.first_use
        if isinstance(command, Launch) and command.first:
            # Its cost is shared with later launches, and so leaves this out.
            issue = issue + self.system.processor(command.device).enqueue.first_launch
        issue = issue if queue in times else issue + delays.first_queue
        times["host"] = times["host"] + (issue if command.issue is None else command.issue)
        start = times["host"] + delays.latency
        for key in (queue, *after):
            if key in times:
                other_engine = self.costs[self.last[key].cost].engine
                crosses_engines = other_engine and alone.engine and other_engine != alone.engine
                end = times[key] + delays.handoff if crosses_engines else times[key]
                start = larger(start, end)
        if isinstance(command, Copy) and command.pageable:
            start = start + alone.lead
        lane, previous = ("lane", step.lane), self.last.get(queue)
        # An engine stays with a queue that has more work for it.
        stays = previous is not None and previous.lane == step.lane
        last_in_lane = self.last.get(lane)
        switched = (
            last_in_lane is not None and last_in_lane.command.queue != command.queue and not stays
        )
        contested = last_in_lane is not None and last_in_lane is not previous
        seconds, occupied, tail = self.length(step, switched)
        if occupied is None:
            free = larger(start, times[lane]) if step.lane and contested else start
            times[queue] = times[lane] = free + seconds
        else:
            # Kernels share the SMs, so other queues fill the gaps between one queue's kernels.
            if not (previous and (previous.lane, previous.phase) == (step.lane, step.phase)):
                times[lane] = larger(start, times.get(lane, 0.0))
            times[lane] = times[lane] + occupied
            end = times[lane] if tail is None else times[lane] + tail
            # A fill does not wait for kernels of other queues that were merely issued before it.
            is_fill = isinstance(command, Fill)
            times[queue] = start + seconds if is_fill else larger(start + seconds, end)
        self.last[queue] = self.last[lane] = step
        if command.label:
            times["label", command.label] = times[queue]
            self.last["label", command.label] = step
        if isinstance(command, Copy) and command.blocking:
            self.wait([queue], is_call=False)

    def wait(self, keys: list[tuple[str, str]], is_call: bool) -> None:
        """Block the host on these queues and labels. A blocking copy makes no call of its own."""
        awaited = [(self.times[key], self.last[key]) for key in keys if key in self.times]
        for end, step in awaited:
            delays, host = self.delays[step.cost], self.times["host"]
            called = host + delays.wait_call if is_call else host
            self.times["host"] = larger(called, end + delays.wake)
        if len({step.command.device for _, step in awaited}) > 1:
            self.times["host"] = self.times["host"] + co_run_sync_time(self.system, len(awaited))

    def repeat(self, before: dict[object, Grid], more: int) -> None:
        """Advance every time as the last iteration of a loop did, `more` times over."""
        for key, earlier in before.items():
            if self.times[key] is not earlier:
                self.times[key] = self.times[key] + more * (self.times[key] - earlier)

    def length(self, step: Step, switched: bool) -> tuple[Grid, Grid, Grid]:
        """A command's duration, the seconds for which it fills the SMs, and its tail after that.

        The second is None for a command that does not run on compute units. The third is None
        unless the simulator would place the kernel's blocks on individual SMs.
        """
        if step.phase != self.phase:
            load = self.shape.loads[step.phase]
            if load not in self.contention:
                least = self.like(least_seconds(load, self.costs))
                self.contention[load] = slowdowns(load, self.costs, self.system), least
            self.phase, (self.slowdown, self.least) = step.phase, self.contention[load]
        key = step.cost, step.concurrent, switched, id(self.slowdown)
        if key not in self.lengths:
            alone = self.costs[step.cost]
            factor = self.like(self.slowdown.get((step.lane, step.concurrent), 1.0))
            seconds = (alone.seconds + alone.switch if switched else alone.seconds) * factor
            occupied = tail = None
            if alone.engine in UNITS.values():
                occupied = reduce(larger, alone.needs.values()) * factor
                if isinstance(step.command, Launch) and is_placed(step.command, self.system):
                    occupied, tail = self.in_whole_blocks(step.command.work, seconds, occupied)
            self.lengths[key] = seconds, occupied, tail
        return self.lengths[key]

    def in_whole_blocks(self, work: Work, seconds: Grid, occupied: Grid) -> tuple[Grid, Grid]:
        """The seconds for which a chunk fills the SMs, and its tail, if blocks are indivisible.

        A chunk is taken to end halfway between filling every gap that the other chunks leave and
        starting only after them. Likewise, all chunks together take halfway between a perfect
        packing and the whole number of waves of one undivided launch. The larger of these two
        losses counts.
        """
        waves = work.groups * work.parts / self.system.processor("gpu").units
        quantised = smaller(seconds, occupied * self.like(ceiling(waves) / waves))
        wasted = (quantised - occupied) / 2
        return occupied + wasted, larger(0.0, (seconds - occupied) / 2 - work.parts * wasted)
