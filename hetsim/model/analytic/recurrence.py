"""A plan's time on a whole grid of systems at once: any figure may be a NumPy array.

Commands cost what they cost in the simulator. In place of events there is a recurrence in sums
and maxima: a command starts once it is issued, its queue has reached it and its lane is free.
In place of fluid sharing, commands are stretched by their rivals (see `crowding`).
"""

from collections.abc import Hashable
from functools import reduce
from typing import Any

import numpy as np

from hetsim.core.plan import Command, Copy, Launch, Wait
from hetsim.core.system import System
from hetsim.model.analytic.contention import Grid, Stretches, least_seconds, stretches
from hetsim.model.analytic.dependencies import Load, Shape, Step
from hetsim.model.arithmetic import larger
from hetsim.model.block_scheduler.chunks import is_placed
from hetsim.model.costs.commands import UNITS, Cost, cost, cost_key
from hetsim.model.costs.host_contention import further_queues

REMEMBERED = 400
"""The costs that are kept, latest used first. Each has several arrays."""


class Costs:
    """What commands cost on one grid of systems. Plans that differ a little share most of them.

    `precision` is that of the system's arrays.
    """

    def __init__(self, system: System, precision: Any = np.float64) -> None:
        self._system, self._precision = system, precision
        # A command is kept with its cost, because a key may hold its address.
        self._known: dict[Hashable, tuple[Cost, Command]] = {}

    def __call__(self, command: Command) -> Cost:
        if isinstance(command, Wait):
            return Cost()
        key = cost_key(command)
        known = self._known.pop(key, None)
        self._known[key] = known or (cost(command, self._system), command)
        if len(self._known) > REMEMBERED:
            del self._known[next(iter(self._known))]
        return self._known[key][0]

    def like(self, value: Grid) -> Grid:
        """`value` as something that widens no array: a NumPy scalar would."""
        return value.astype(self._precision, copy=False) if np.ndim(value) else float(value)


def closed_seconds(shape: Shape, system: System, costs: Costs | None = None) -> Grid:
    """`costs` are this system's, to share among plans.

    Raises `NotApplicableError` if the system lacks something that the plan needs.
    """
    recurrence = _Recurrence(shape, system, costs or Costs(system))
    marks: list[dict[object, Grid]] = []
    for step in shape.steps:
        if isinstance(step, Step):
            recurrence.issue(step)
        elif step:
            recurrence.repeat(marks.pop(), step - 1)
        else:
            marks.append(dict(recurrence.times))
    return reduce(larger, recurrence.times.values())


class _Recurrence:
    """`times` has the host's clock, its last wait, and the last end in each queue and lane."""

    def __init__(self, shape: Shape, system: System, costs: Costs) -> None:
        self.shape, self.system, self.like = shape, system, costs.like
        self.costs = [costs(command) for command in shape.distinct]
        self.times: dict[object, Grid] = {"host": 0.0, "waited": 0.0}
        self.last: dict[object, Step] = {}
        self.crowding: dict[Load, tuple[Stretches, Grid]] = {}
        self.lengths: dict[object, tuple[Grid, Grid, Grid]] = {}
        self.phase, self.stretch, self.least = -1, Stretches(), 0.0

    def issue(self, step: Step) -> None:
        command, times, own = step.command, self.times, self.costs[step.cost]
        if command.gap:
            times["host"] = times["host"] + command.gap
        after = [("label", label) for label in command.after]
        if isinstance(command, Wait):
            self.wait([*(("queue", queue) for queue in command.queues), *after], asks=True)
            if self.phase == step.phase:
                times["host"] = larger(times["host"], times["waited"] + self.least)
            times["waited"] = times["host"]
            return
        if command.queue is None:
            times["host"] = times["host"] + own.seconds
            return
        processor, queue = self.system.processor(command.device), ("queue", command.queue)
        issue = own.issue + command.first_uses * processor.enqueue.first_use
        if isinstance(command, Launch) and command.first:
            issue = issue + processor.enqueue.first_launch
        issue = issue if queue in times else issue + processor.enqueue.first_queue
        times["host"] = times["host"] + (issue if command.issue is None else command.issue)
        start = times["host"] + processor.latency.start
        for key in (queue, *after):
            if key in times:
                theirs = self.costs[self.last[key].cost].engine
                handed = theirs and own.engine and theirs != own.engine
                end = times[key] + processor.latency.handoff if handed else times[key]
                start = larger(start, end)
        if isinstance(command, Copy) and command.pageable:
            start = start + own.lead
        lane, before = ("lane", step.lane), self.last.get(queue)
        # An engine stays with a queue that has more work for it.
        stays = before is not None and before.lane == step.lane
        served = self.last.get(lane)
        switched = served is not None and served.command.queue != command.queue and not stays
        contested = served is not None and served is not before
        seconds, held, late = self.length(step, switched)
        if held is None:
            free = larger(start, times[lane]) if step.lane and contested else start
            times[queue] = times[lane] = free + seconds
        else:
            # Kernels share the units, so other queues fill the gaps between one queue's kernels.
            if not (before and (before.lane, before.phase) == (step.lane, step.phase)):
                times[lane] = larger(start, times.get(lane, 0.0))
            times[lane] = times[lane] + held
            end = times[lane] if late is None else times[lane] + late
            times[queue] = larger(start + seconds, end)
        self.last[queue] = self.last[lane] = step
        if command.label:
            times["label", command.label] = times[queue]
            self.last["label", command.label] = step
        if isinstance(command, Copy) and command.blocking:
            self.wait([queue], asks=False)

    def wait(self, keys: list[tuple[str, str]], asks: bool) -> None:
        awaited = [
            (self.times[key], self.last[key].command.device) for key in keys if key in self.times
        ]
        for end, device in awaited:
            processor, asked = self.system.processor(device), self.times["host"]
            asked = asked + asks * processor.enqueue.wait
            self.times["host"] = larger(asked, end + processor.latency.wake)
        if len({device for _, device in awaited}) > 1:
            self.times["host"] = self.times["host"] + further_queues(self.system.host, len(awaited))

    def repeat(self, before: dict[object, Grid], more: int) -> None:
        """Everything moves on as it did in the last iteration, `more` times over."""
        for key, then in before.items():
            if self.times[key] is not then:
                self.times[key] = self.times[key] + more * (self.times[key] - then)

    def length(self, step: Step, switched: bool) -> tuple[Grid, Grid, Grid]:
        """A command's seconds beside its rivals, any hold on the units, and its end after that."""
        if step.phase != self.phase:
            load = self.shape.loads[step.phase]
            if load not in self.crowding:
                least = self.like(least_seconds(load, self.costs))
                self.crowding[load] = stretches(load, self.costs, self.system), least
            self.phase, (self.stretch, self.least) = step.phase, self.crowding[load]
        key = step.cost, step.rivals, switched, id(self.stretch)
        if key not in self.lengths:
            own = self.costs[step.cost]
            factor = self.like(self.stretch.get((step.lane, step.rivals), 1.0))
            seconds = (own.seconds + own.switch if switched else own.seconds) * factor
            held = late = None
            if own.engine in UNITS.values():
                held = reduce(larger, own.needs.values()) * factor
                if is_placed(step.command, self.system):
                    # Whole groups do not pack like a fluid. On average, a kernel ends halfway
                    # between filling every gap that the others leave and starting only after them.
                    late = (seconds - held) / 2
            self.lengths[key] = seconds, held, late
        return self.lengths[key]
