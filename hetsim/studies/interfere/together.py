"""Simulates kernels on one GPU, each on its own queue, and summarises the timeline."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import zip_longest
from typing import TypeVar

from msgspec import Struct

from hetsim.core.plan import Plan
from hetsim.core.timeline import Span, Timeline
from hetsim.model.simulator.streams import simulate
from hetsim.model.uncertainty import Bound
from hetsim.studies.interfere.kernels import ColocatedKernel
from hetsim.studies.interfere.results import Order

T = TypeVar("T")
NOTICEABLE_RATIO = 1.02
"""Two times whose ratio is smaller than this are reported as the same."""
LEAST_OVERLAP = 0.01
"""An overlap shorter than this fraction of the quickest kernel's time counts as none."""


class ConcurrentRun(Struct, frozen=True):
    """A summary of one simulated or measured run of some kernels, each on its own queue."""

    seconds: float  # from the first kernel's start to the last one's end
    taken: tuple[float, ...]  # for each queue, seconds from when it could have started to its end
    overlap: float  # seconds for which two or more kernels were running

    @property
    def overlaps(self) -> bool:
        return self.overlap > LEAST_OVERLAP * min(self.taken)


def summarise(spans: Sequence[Span], queues: Sequence[str]) -> ConcurrentRun:
    """Summarise the kernels of a timeline. `taken` is in the order of `queues`."""
    kernels = [span for span in spans if span.kind == "kernel"]
    first_issued = {span.lane: span.issued for span in reversed(kernels)}
    last_end = {span.lane: span.end for span in kernels}
    overlap = latest_end = counted_until = 0.0
    for start, end in sorted([(span.start, span.end) for span in kernels]):
        overlap_start, overlap_end = max(start, counted_until), min(end, latest_end)
        if overlap_end > overlap_start:
            overlap, counted_until = overlap + overlap_end - overlap_start, overlap_end
        latest_end = max(latest_end, end)
    # The first kernel starts on an idle GPU, so its delay is the launch latency that all pay.
    first_start = min(span.start for span in kernels)
    launch_latency = first_start - kernels[0].issued
    taken = [last_end[queue] - first_issued[queue] - launch_latency for queue in queues]
    return ConcurrentRun(latest_end - first_start, tuple(taken), overlap)


def round_robin(sequences: Iterable[Sequence[T]]) -> tuple[T, ...]:
    """One item of each sequence in turn, as a host thread issues them to keep every queue fed."""
    return tuple(item for turn in zip_longest(*sequences) for item in turn if item is not None)


def _simulate(kernels: Sequence[ColocatedKernel], bound: Bound = Bound.NOMINAL) -> Timeline:
    demands = {kernel.name: kernel.demands(bound) for kernel in kernels}
    plan = Plan((round_robin(kernel.launches for kernel in kernels),))
    return simulate(plan, kernels[0].system, demand=lambda c: demands[c.queue or ""][id(c)])


class KernelSet:
    """The kernels of one study. Any of them can be simulated together, in any order."""

    def __init__(self, kernels: Sequence[ColocatedKernel]) -> None:
        self.kernels = kernels
        solos = [_simulate([kernel]).spans for kernel in kernels]
        self.solo_seconds = [summarise(spans, [spans[0].lane]).seconds for spans in solos]
        self._demands = [[k.demands()[id(launch)] for launch in k.launches] for k in kernels]
        self._large_runs: dict[tuple[Order, Bound], tuple[ConcurrentRun, Timeline]] = {}

    @cached_property
    def _host_and_gpu_seconds(self) -> list[tuple[float, float]]:
        return [
            (sum(d.issue for d in demands), sum(d.seconds for d in demands))
            for demands in self._demands
        ]

    def serial_seconds(self, order: Order) -> float:
        """The kernels' time on one queue, which the host fills while the earlier ones run."""
        end = issued = 0.0
        for index in order:
            host_seconds, gpu_seconds = self._host_and_gpu_seconds[index]
            end = max(end + gpu_seconds, issued + self.solo_seconds[index])
            issued += host_seconds
        return end

    def run(self, order: Order, bound: Bound = Bound.NOMINAL) -> tuple[ConcurrentRun, Timeline]:
        """Simulate these kernels together. Runs of three or more are slow, so they are cached."""
        if (order, bound) in self._large_runs:
            return self._large_runs[order, bound]
        kernels = [self.kernels[index] for index in order]
        timeline = _simulate(kernels, bound)
        result = summarise(timeline.spans, [kernel.name for kernel in kernels]), timeline
        if len(order) > 2:
            self._large_runs[order, bound] = result
        return result

    def bottleneck(self, order: Order, timeline: Timeline) -> str:
        """The resource that cost the kernels the most time, or "" if none was slowed."""
        demands = round_robin(self._demands[index] for index in order)
        seconds_lost: dict[str, float] = {}
        queue_free: dict[str, float] = {}
        for span, demand in zip(timeline.spans, demands, strict=True):
            ready = max(span.issued + demand.issue + demand.latency, queue_free.get(span.lane, 0.0))
            queue_free[span.lane] = span.end
            if span.end - ready > NOTICEABLE_RATIO * demand.seconds + demand.first_queue:
                lost = span.end - ready - demand.seconds
                seconds_lost[span.limit] = seconds_lost.get(span.limit, 0.0) + lost
        return max(seconds_lost, key=seconds_lost.__getitem__, default="")
