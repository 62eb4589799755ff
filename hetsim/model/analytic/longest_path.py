"""A long recorded plan in one pass, as if no two commands ever shared anything.

Where none do, as with one queue, this is the simulator's own timeline at a fraction of its cost.
"""

import math
from collections.abc import Callable, Sequence
from functools import cache
from itertools import repeat
from typing import cast

from hetsim.core.plan import Command, Copy, Plan, Wait
from hetsim.core.timeline import Span, Timeline
from hetsim.model.costs.commands import D2H, H2D, HOST_THREAD, UNITS
from hetsim.model.simulator.demand import Demand

Price = Callable[[Command], Demand]
NEGLIGIBLE = 1e-3
"""Commands that get in one another's way are ignored if they take this share of the run at most."""


class LongestPath:
    """A trace's plan of one thread, ready for any price that tells commands apart as `price` does.

    For each command it has how far back those are that it follows, and one that costs the same.
    It `holds` if its latest timeline did.
    """

    def __init__(self, plan: Plan, price: Price) -> None:
        self._commands = cast(tuple[Command, ...], plan.threads[0])
        self._earlier: list[tuple[int, ...]] = []
        self._alike: list[int] = []
        tails: dict[str | None, int] = {}
        labels: dict[str, int] = {}
        shapes: dict[tuple[int, ...], tuple[int, ...]] = {}
        firsts: dict[Demand, int] = {}
        for index, command in enumerate(self._commands):
            back = [labels[label] - index for label in command.after] if command.after else []
            if type(command) is Wait:
                back = [tails[queue] - index for queue in command.queues if queue in tails] + back
                self._alike.append(-1)
            else:
                self._alike.append(firsts.setdefault(price(command), index))
                if queue := command.queue:
                    if queue in tails:
                        back.append(tails[queue] - index)
                    tails[queue] = index
            if command.label:
                labels[command.label] = index
            shape = tuple(back)
            self._earlier.append(shapes.setdefault(shape, shape))
        self._firsts, self._is_serial = list(firsts.values()), len(tails) < 2
        self.holds = False

    def seconds(self, price: Price) -> float:
        return max(self._walk(self._demands(price))[2], default=0.0)

    def timeline(self, price: Price, in_issue_order: bool) -> Timeline | None:
        """None if commands get in one another's way, so that the simulator is needed."""
        demands = self._demands(price)
        issues, starts, ends, causes = self._walk(demands)
        seconds = max(ends, default=0.0)
        lost = 0.0 if self._is_serial else _contended(demands, starts, ends, in_issue_order)
        self.holds = lost <= NEGLIGIBLE * seconds
        if not self.holds:
            return None
        spans = map(
            Span,
            (command.name for command in self._commands),
            (demand.kind if demand else "wait" for demand in demands),
            (command.queue or "host" for command in self._commands),
            issues,
            starts,
            ends,
            repeat(""),
            causes,
            (demand.limit if demand else HOST_THREAD for demand in demands),
        )
        return Timeline(seconds, tuple(spans))

    def _demands(self, price: Price) -> list[Demand | None]:
        """Each command's. A wait has none."""
        known = {index: price(self._commands[index]) for index in self._firsts}
        return list(map(known.get, self._alike))

    def _walk(
        self, demands: Sequence[Demand | None]
    ) -> tuple[list[float], list[float], list[float], list[int]]:
        """When each command is issued, starts and ends, and which one it waits for."""
        issues, starts, ends, causes = [], [], list[float](), []
        clock, woken = 0.0, -1
        rows = zip(self._commands, demands, self._earlier, strict=True)
        for index, (command, demand, earlier) in enumerate(rows):
            start = clock = clock + command.gap
            issues.append(clock)
            cause = woken
            if demand is None:
                for back in earlier:
                    other = demands[index + back]
                    if (awake := ends[back] + other.wake if other else ends[back]) > clock:
                        clock, cause = awake, index + back
                end, woken = clock, index
            else:
                clock += demand.issue if command.issue is None else command.issue
                start, engine = clock + demand.latency, demand.engine
                for back in earlier:
                    end = ends[back]
                    if engine and (other := demands[index + back]) and "" != other.engine != engine:
                        end += demand.handoff
                    if end > start:
                        start, cause = end, index + back
                start += demand.lead
                end = start + demand.seconds
                if not command.queue or (type(command) is Copy and command.blocking):
                    clock, woken = end + demand.wake, index
            starts.append(start)
            ends.append(end)
            causes.append(cause)
        return issues, starts, ends, causes


def _contended(
    demands: Sequence[Demand | None], starts: list[float], ends: list[float], in_issue_order: bool
) -> float:
    """About the most that commands would lose to those beside them."""
    busy = {
        i: demand for i, demand in enumerate(demands) if demand and (demand.engine or demand.uses)
    }
    clash, latest, running, lost = cache(_clash), dict[str, int](), list[int](), 0.0
    for index in sorted(busy, key=starts.__getitem__):
        start, engine = starts[index], busy[index].engine
        if in_issue_order and engine and engine not in UNITS.values():
            if index < latest.get(engine, 0):
                return math.inf
            latest[engine] = index
        running = [other for other in running if ends[other] > start]
        running.append(index)
        if len(running) > 1 and clash(*[busy[other] for other in running]):
            # Whoever waits for an engine may wait for all that the others have left.
            lost += (len(running) - 1) * (max([ends[other] for other in running]) - start)
    return lost


def _clash(*together: Demand) -> bool:
    """Whether they want the same engine, both ways of the link, or more than there is."""
    engines = [demand.engine for demand in together if demand.engine]
    used = {r: sum(d.uses.get(r, 0.0) for d in together) for own in together for r in own.uses}
    both_ways = H2D in used and D2H in used
    return len(set(engines)) < len(engines) or both_ways or max(used.values(), default=0) > 1
