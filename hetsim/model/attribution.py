"""Where a run's time goes, as the GPU sees it."""

import heapq
from collections import defaultdict
from collections.abc import Mapping, Sequence
from operator import attrgetter

from msgspec import Struct

from hetsim.core.timeline import Timeline
from hetsim.model.costs.commands import HOST_THREAD, OVERHEAD


def critical_shares(timeline: Timeline) -> dict[str, float]:
    """The share of a predicted run that each resource accounts for, largest first.

    The path goes back from the last command, each time to the one that it waited for.
    """
    spans, shares = timeline.spans, dict[str, float]()
    span = max(spans, key=lambda each: each.end, default=None)
    while span:
        before = spans[span.waited_for] if span.waited_for >= 0 else None
        since = before.end if before else 0.0
        start = span.end if span.kind == "wait" else span.start
        issuing = max(0.0, min(span.issued, start) - since)
        for cause, seconds in (
            (span.limit, span.end - start),
            (HOST_THREAD, issuing),
            (OVERHEAD, max(0.0, start - since - issuing)),
        ):
            shares[cause] = shares.get(cause, 0.0) + seconds
        span = before
    total = sum(shares.values()) or 1.0
    return {cause: t / total for cause, t in sorted(shares.items(), key=lambda item: -item[1]) if t}


LISTED = 5
SHORTEST_STRETCH = 50e-6
"""The host is worth naming where it keeps the GPU waiting this long."""
_ON_UNITS, _ON_LINK = ("kernel", "fill", "d2d"), ("h2d", "d2h", "map")


class Stretch(Struct, frozen=True):
    """From `start`, the GPU waited `seconds` for the host to issue the command named `before`."""

    start: float
    seconds: float
    before: str


class Breakdown(Struct, frozen=True):
    """`busy`, `exposed_copies` and `idle` add up to the run's time.

    Copies are exposed while no kernel runs. Of the idle time, `host_bound` passed before the host
    had issued the next command, some of it in so many long `stretches`.
    """

    busy: float
    exposed_copies: float
    idle: float
    host_bound: float
    stretches: int
    longest_stretches: Sequence[Stretch]
    longest_kernels: Mapping[str, float]


def breakdown(timeline: Timeline) -> Breakdown:
    spans = [span for span in timeline.spans if span.kind in _ON_UNITS or span.kind in _ON_LINK]
    spans.sort(key=attrgetter("start"))
    kernels: dict[str, float] = defaultdict(float)
    stretches = []
    busy = active = host_bound = units_until = any_until = 0.0
    for span in spans:
        start, end = span.start, span.end
        if (waited := min(span.issued, start) - any_until) > 0:
            host_bound += waited
            if waited >= SHORTEST_STRETCH:
                stretches.append((waited, any_until, span.name))
        if end > any_until:
            active, any_until = active + end - max(start, any_until), end
        if span.kind in _ON_UNITS:
            kernels[span.name] += end - start
            if end > units_until:
                busy, units_until = busy + end - max(start, units_until), end
    return Breakdown(
        busy=busy,
        exposed_copies=max(0.0, active - busy),
        idle=max(0.0, timeline.seconds - active),
        host_bound=host_bound,
        stretches=len(stretches),
        longest_stretches=[
            Stretch(at, t, name) for t, at, name in heapq.nlargest(LISTED, stretches)
        ],
        longest_kernels=dict(heapq.nlargest(LISTED, kernels.items(), key=lambda item: item[1])),
    )
