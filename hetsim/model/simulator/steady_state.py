"""Long repeats, simulated in a time that does not grow with their count.

A loop is in a steady state if each iteration more adds the same time, and if going on like that
puts no event ahead of one that it followed. A few short runs show that, and give its time exactly.

Otherwise queues drift against one another, or race with something outside the loop. Its middle N
iterations are then replaced by k, each of whose commands takes N/k times as long, which keeps every
rate and every drift. What that gets wrong is the filling of the loop's pipeline, which is counted
N/k times over. That error is nearly linear in N/k, so two values of k remove it, and k doubles
until the estimates agree.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import pairwise
from operator import attrgetter

from msgspec import structs

from hetsim.core.errors import InputError
from hetsim.core.plan import Command, Plan, Program, Repeat, Wait
from hetsim.core.timeline import Timeline

FIRST, LAST = 3, 1
"""The iterations of a long loop that always keep their true length."""
TRIALS = (1, 2, 5)
"""The iterations between those, in the runs that look for a steady state."""
MIDDLES = (7, 12, 23, 47, 97, 197, 397, 797, 1597, 3203, 6421)
"""The values of k. They share no factor, so a pattern of a few iterations cannot fit them all."""
LONG = 32
"""A loop of no more iterations than this, or than twice k, is simulated in full."""
EXACTLY, CLOSELY, IN_ORDER = 1e-5, 3e-4, 5e-4
"""The share of the time to which a steady state holds, estimates agree, and events keep order."""
TURNS = 4
"""A copy from outside a loop must last for so many of the loop's stretched ones."""
MOST_REFINED = 200_000
"""k stops doubling before a simulation would pass so many commands."""
MOST_ALIKE = 50
"""A longer loop keeps up to so many times as many iterations as the shortest long one."""
MAX_SIMULATED = 5_000_000
TRUE_LENGTH = math.nextafter(1, 2)
"""A weight that stretches nothing, but tells a loop's middle from the rest."""

Threads = list[Iterable[tuple[Command, float]]]
Middles = Mapping[int, tuple[int, float]]
"""By the count of each loop that is shortened: k, and how many iterations each stands for."""


def extrapolated(plan: Plan, run: Callable[[Threads], Timeline], exact: bool) -> Timeline:
    """The timeline that `run` would give for the whole plan. Its spans are the shortened loops'."""
    loops = _Loops(plan, run, exact)
    middles = loops.middles(MIDDLES[1])
    if (length := loops.length(middles)) > MAX_SIMULATED:
        raise InputError(
            f"the plan has {length:,} commands to simulate; the limit is {MAX_SIMULATED:,}"
        )
    if not middles:
        return loops.timeline(middles)
    if len(middles) == 1 and (seconds := loops.steady(*middles)) is not None:
        return structs.replace(loops.timeline(middles), seconds=seconds)
    return loops.refined()


class _Loops:
    """A plan, run with its long loops shortened in one way and another."""

    def __init__(self, plan: Plan, run: Callable[[Threads], Timeline], exact: bool) -> None:
        self._threads, self._run = plan.threads, run
        self._counts = [] if exact else sorted({n for p in plan.threads for n in _counts(p)})
        # Loops that may run side by side take turns as they really would only if stretched alike.
        outer = [i.count for p in plan.threads for i in p if type(i) is Repeat and i.count > LONG]
        self._longer = {n: min(n / min(outer), MOST_ALIKE) for n in outer}
        self._timelines: dict[object, Timeline] = {}

    def middles(self, k: int) -> Middles:
        kept = {n: round(k * self._longer.get(n, 1)) for n in self._counts}
        return {n: (m, (n - FIRST - LAST) / m) for n, m in kept.items() if n > max(LONG, 2 * m)}

    def length(self, middles: Middles) -> int:
        return sum(_length(program, middles) for program in self._threads)

    def timeline(self, middles: Middles) -> Timeline:
        key = tuple(middles.items())
        if key not in self._timelines:
            self._timelines[key] = self._run([_weighted(p, middles, 1.0) for p in self._threads])
        return self._timelines[key]

    def steady(self, count: int) -> float | None:
        """The plan's seconds, if its loop of `count` iterations is in a steady state."""
        trials = [_moments(self.timeline({count: (k, TRUE_LENGTH)})) for k in TRIALS]
        early, late = (
            _moved(
                trials[-1],
                trials[-1],
                trial,
                (count - FIRST - LAST - TRIALS[-1]) / (TRIALS[-1] - k),
            )
            for k, trial in zip(TRIALS[:2], trials, strict=False)
        )
        apart = max(abs(a - b) for a, b in zip(early, late, strict=True))
        return late[-1] if apart + _disorder(trials[-1], late) <= EXACTLY * late[-1] else None

    def refined(self) -> Timeline:
        three_estimates = sum(self.length(self.middles(k)) for k in MIDDLES[:4])
        if self.length({}) <= min(three_estimates, MOST_REFINED):
            return self.timeline({})
        estimates: list[list[float]] = []
        disorders: list[float] = []
        for fewer, k in pairwise(MIDDLES):
            middles = self.middles(k)
            if estimates and self.length(middles) > MOST_REFINED:
                break
            timeline = self.timeline(middles)
            if not middles:
                return timeline
            moments = corrected = _moments(timeline)
            for count, (_, weight) in middles.items():
                coarse = {**middles, count: self.middles(fewer)[count]}
                steps = (weight - 1) / (coarse[count][1] - weight)
                corrected = _moved(corrected, moments, _moments(self.timeline(coarse)), steps)
            estimates.append(corrected)
            disorders.append(_disorder(moments, corrected))
            if _blurred(timeline) > IN_ORDER * corrected[-1]:
                continue
            if _agree(estimates, 3, max(disorders[-3:])):
                break
            # Queues that share a bottleneck may end in any order. A race is lost every time.
            alike = [each for each in estimates[-4:] if len(each) == len(moments)]
            if _agree(alike, 4, _disorder(moments, *alike[-3:])):
                break
        return structs.replace(timeline, seconds=estimates[-1][-1])


def _agree(estimates: list[list[float]], count: int, disorder: float) -> bool:
    """Whether the last `count` estimates settle the time."""
    seconds = [estimate[-1] for estimate in estimates[-count:]]
    close = all(abs(each - seconds[-1]) <= CLOSELY * seconds[-1] for each in seconds)
    return len(seconds) == count and close and disorder <= IN_ORDER * seconds[-1]


def _moments(timeline: Timeline) -> list[float]:
    """An issue, a start and an end for each thing that every shortening has; the run is the last.

    The others are the commands at true length, and the edges of the middle in each queue.
    """
    spans, moments = sorted(timeline.spans, key=attrgetter("lane")), list[float]()
    for span in spans:
        if span.weight == 1:
            moments += span.issued, span.end if span.kind == "wait" else span.start, span.end
    for one, other in pairwise(spans):
        if one.lane == other.lane and (one.weight == 1) != (other.weight == 1):
            moments += [other.start if one.weight == 1 else one.end] * 3
    return [*moments, *[timeline.seconds] * 3]


def _moved(moments: list[float], to: list[float], since: list[float], steps: float) -> list[float]:
    return [m + steps * (b - a) for m, b, a in zip(moments, to, since, strict=True)]


def _disorder(moments: list[float], *moved: list[float]) -> float:
    """The furthest that every move has put a start before its issue, or an event before another."""
    early, late = (list(map(end, *moved)) if moved[1:] else moved[0] for end in (min, max))
    worst = max(issued - start for issued, start in zip(early[::3], late[1::3], strict=True))
    events, reached = [i for i in range(len(moments)) if i % 3], 0.0
    for _, soonest, latest in sorted([(moments[i], early[i], late[i]) for i in events]):
        worst, reached = max(worst, reached - latest), max(reached, soonest)
    return worst


def _blurred(timeline: Timeline) -> float:
    """The seconds of copies beside a loop whose own are stretched too far to take turns.

    An engine is not shared, so such a copy waits, or is waited for, as it never really would.
    """
    copies = [span for span in timeline.spans if span.kind in ("h2d", "d2h", "d2d")]
    if not (stretched := [span for span in copies if span.weight != 1]):
        return 0.0
    middle = [span for span in timeline.spans if span.weight != 1]
    start, end = min(s.start for s in middle), max(s.end for s in middle)
    own, turn = max(s.seconds / s.weight for s in stretched), max(s.seconds for s in stretched)
    met = [s.seconds for s in copies if s.weight == 1 and s.end >= start and s.start <= end]
    return sum(seconds for seconds in met if 2 * own < seconds < TURNS * turn)


def _counts(program: Program) -> Iterator[int]:
    for item in program:
        if type(item) is Repeat:
            yield item.count
            yield from _counts(item.body)


def _length(program: Program, middles: Middles) -> int:
    length = len(program)
    for loop in [item for item in program if type(item) is Repeat]:
        count = FIRST + middles[loop.count][0] + LAST if loop.count in middles else loop.count
        length += count * _length(loop.body, middles) - 1
    return length


def _weighted(program: Program, middles: Middles, weight: float) -> Iterator[tuple[Command, float]]:
    for item in program:
        if isinstance(item, Repeat):
            for body, count, each in _stretches(item, middles):
                yield from list(_weighted(body, middles, weight * each)) * count
        else:
            yield item, weight


def _stretches(loop: Repeat, middles: Middles) -> list[tuple[Program, int, float]]:
    """Pieces of a loop, how often to simulate each, and how many times it then stands for.

    The middle starts and ends after the body's widest wait, where least is under way.
    """
    body = loop.body
    if loop.count not in middles:
        return [(body, loop.count, 1.0)]
    waits = [(len(item.queues), i + 1) for i, item in enumerate(body) if isinstance(item, Wait)]
    cut = max(waits)[1] if waits else len(body)
    head, tail = body[:cut], body[cut:]
    return [
        (body * (FIRST - 1) + head, 1, 1.0),
        (tail + head, *middles[loop.count]),
        (tail + body * LAST, 1, 1.0),
    ]
