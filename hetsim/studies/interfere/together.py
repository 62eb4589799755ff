"""Tenants on one GPU, each with a queue of its own, and what a timeline shows of them."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import zip_longest
from typing import TypeVar

from msgspec import Struct

from hetsim.core.plan import Plan
from hetsim.core.timeline import Span, Timeline
from hetsim.model.simulator.streams import simulate
from hetsim.model.simulator.two_kernels import meet
from hetsim.studies.interfere.kernels import ColocatedKernel

T = TypeVar("T")
GAIN = 1.1
"""Kernels gain if running them in turn takes so many times as long, or more."""
SLOWED = 1.02
"""A smaller difference in time is not reported."""
BRIEF = 0.01
"""Overlap for a smaller share of the quickest tenant's time counts as none."""


def dealt(sequences: Iterable[Sequence[T]]) -> tuple[T, ...]:
    """One of each in turn, as a host thread must issue them to keep every queue fed."""
    return tuple(item for turn in zip_longest(*sequences) for item in turn if item is not None)


def simulated(tenants: Sequence[ColocatedKernel], lean: int = 0) -> Timeline:
    demands = {tenant.name: tenant.demands(lean) for tenant in tenants}
    plan = Plan((dealt(tenant.launches for tenant in tenants),))
    return simulate(plan, tenants[0].system, demand=lambda c: demands[c.queue or ""][id(c)])


class Joint(Struct, frozen=True):
    """`seconds` from the first kernel's start to the last one's end.

    Each tenant has `taken` so long since it could have started, and `overlap` is the time for
    which the kernels of two or more were running.
    """

    seconds: float
    taken: tuple[float, ...]
    overlap: float

    @property
    def overlaps(self) -> bool:
        return self.overlap > BRIEF * min(self.taken)


def joint(spans: Sequence[Span], lanes: Sequence[str]) -> Joint:
    """What the kernels on these `lanes` did, whether predicted or measured."""
    kernels = [span for span in spans if span.kind == "kernel"]
    issued = {span.lane: span.issued for span in reversed(kernels)}
    ended = {span.lane: span.end for span in kernels}
    start, overlap, reached, counted = min(span.start for span in kernels), 0.0, 0.0, 0.0
    for begin, end in sorted([(span.start, span.end) for span in kernels]):
        if (both := min(end, reached)) > max(begin, counted):
            overlap, counted = overlap + both - max(begin, counted), both
        reached = max(reached, end)
    origin = start - kernels[0].issued
    return Joint(reached - start, tuple([ended[n] - issued[n] - origin for n in lanes]), overlap)


class Roster:
    """The tenants, and how long each takes `alone`."""

    def __init__(self, tenants: Sequence[ColocatedKernel]) -> None:
        self.tenants = tenants
        self._all: dict[tuple[int, ...], tuple[Joint, Timeline]] = {}
        solos = [simulated([tenant]).spans for tenant in tenants]
        self.alone = [joint(own, [own[0].lane]).seconds for own in solos]
        self._firsts = [
            (tenant.demands(0)[id(tenant.launches[0])], own[0].start, len(own))
            for tenant, own in zip(tenants, solos, strict=True)
        ]

    @cached_property
    def _totals(self) -> list[tuple[float, float]]:
        """Each tenant's time on the host and on the device."""
        demands = ([t.demands(0)[id(launch)] for launch in t.launches] for t in self.tenants)
        return [(sum(d.issue for d in own), sum(d.seconds for d in own)) for own in demands]

    def in_turn(self, order: Sequence[int]) -> float:
        """Their time on one queue, which the host fills while the earlier ones run."""
        end = issued = 0.0
        for index in order:
            issuing, running = self._totals[index]
            end, issued = max(end + running, issued + self.alone[index]), issued + issuing
        return end

    def run(self, order: Sequence[int], lean: int = 0) -> tuple[Joint, Timeline]:
        """Runs of more than a pair are dear, and are remembered."""
        if (key := (lean, *order)) in self._all:
            return self._all[key]
        tenants = [self.tenants[index] for index in order]
        timeline = simulated(tenants, lean)
        found = joint(timeline.spans, [tenant.name for tenant in tenants]), timeline
        return self._all.setdefault(key, found) if order[2:] else found

    def pair(self, order: Sequence[int]) -> Joint:
        """What `run` gives for two, found more quickly if they are single launches that meet."""
        (one, ready, launches), (other, later, more) = (self._firsts[index] for index in order)
        issued = one.issue + one.first_queue
        if launches + more > 2 or not 0 < (gap := issued + later - ready) < one.seconds:
            return self.run(order)[0]
        end, start, last = meet(one, other, gap)
        return Joint(max(end, last), (end, last - issued), max(0.0, min(end, last) - start))

    def deciding(self, order: Sequence[int], timeline: Timeline) -> str:
        """The resource that cost the kernels most time, or nothing if none is short."""
        tenants = [self.tenants[index] for index in order]
        demands = dealt([t.demands(0)[id(launch)] for launch in t.launches] for t in tenants)
        lost: dict[str, float] = {}
        free: dict[str, float] = {}
        for span, demand in zip(timeline.spans, demands, strict=True):
            ready = max(span.issued + demand.issue + demand.latency, free.get(span.lane, 0.0))
            free[span.lane] = span.end
            if span.end - ready > SLOWED * demand.seconds + demand.first_queue:
                lost[span.limit] = lost.get(span.limit, 0.0) + span.end - ready - demand.seconds
        return max(lost, key=lost.__getitem__, default="")
