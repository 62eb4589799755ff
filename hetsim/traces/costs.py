"""What a recorded command costs, on the system that recorded it or on another.

A command keeps its recorded time where nothing that it depends on has changed. Otherwise the time
is scaled by what the change does to it, and leans slow or fast by as much as that is in doubt.
"""

import math
from typing import Any

from msgspec import structs

from hetsim.core.plan import Command, Copy, Fill, KernelClass, Launch, Map, Opaque, Recorded, Work
from hetsim.core.system import Enqueue, Latency
from hetsim.core.trace import MIGRATION, Paging
from hetsim.model.arithmetic import norm
from hetsim.model.costs.commands import D2H, H2D, OVERHEAD, UNITS, Cost, cost
from hetsim.model.simulator.demand import Demand
from hetsim.traces.cross_gpu_scaling import Carrier, Move, spread, too_few_work_items
from hetsim.traces.driver_latencies import Delays
from hetsim.traces.kernel_work import TracedWork

REREADS: dict[KernelClass, float] = {
    "matrix": 16.0,
    "memory": 2.0,
    "unknown": 16.0,
    "collective": 1.0,
}
"""How many times a kernel may read what it is taken to read once."""
COPY_SPREAD = 0.05
MEMORY_USE = 0.8
"""The share of the memory's bandwidth that a kernel bound by memory takes."""
_UNITS = UNITS["gpu"]
MIGRATIONS, UNCLASSIFIED, SMALL_LAUNCH = (
    "page migrations",
    "unclassified kernels",
    "too few work-items",
)


class Pricer:
    """The demands of recorded commands, as likely (`way` 0), or slow (1) or fast (-1)."""

    def __init__(self, move: Move, delays: Delays, way: int = 0) -> None:
        self.move, self.way, self.lead = move, way, delays.between
        self.carrier = Carrier(move, way)
        self.memory = move.now.memory_of("gpu")[0]
        # The host and its driver stay as recorded, whatever the GPU.
        driven = structs.replace(
            move.now.processor("gpu"),
            enqueue=Enqueue(0.0, 0.0, 0.0, 0.0, 0.0),
            latency=Latency(delays.start, delays.handoff, delays.wake),
        )
        self.driven = structs.replace(move.now, gpu=driven)
        self.demands: dict[Any, Demand] = {}
        self.transfers: dict[tuple[float, str, bool, bool], tuple[Cost, Cost]] = {}

    def __call__(self, command: Command) -> Demand:
        key: Any
        if type(command) is Launch:
            key = id(command.recorded), id(command.work), command.name
        elif type(command) is Copy:
            key = (
                id(command.recorded),
                command.name,
                command.bytes,
                command.direction,
                command.pageable,
            )
        elif type(command) is Opaque:
            key = command.seconds, command.queue
        else:
            sizes = getattr(command, "mapped", None), getattr(command, "bytes", None)
            key = type(command), command.recorded, sizes
        demand = self.demands.get(key)
        if demand is None:
            demand = self.demands[key] = Demand(self.cost(command), command, self.driven)
        return demand

    def cost(self, command: Command) -> Cost:
        recorded = command.recorded
        if isinstance(command, Opaque) and command.seconds:
            return Cost(seconds=command.seconds, limits={"unexplained delay": 1.0})
        if recorded is None:
            return cost(command, self.move.now)
        if isinstance(command, Map):
            return Cost(lead=self.lead, seconds=recorded.seconds, limits={"mapping": 1.0})
        if isinstance(command, Launch):
            return self.kernel(recorded, command, self.move.kernel_scale)
        assert isinstance(command, Copy | Fill)
        if isinstance(command, Copy) and command.name == MIGRATION:
            return self.migration(command, recorded)
        if isinstance(command, Copy) and command.direction != "d2d":
            return self.transfer(command, recorded)
        # A fill writes its bytes, and a copy within the GPU's memory reads them too.
        moved = command.bytes * (2 if isinstance(command, Copy) else 1)
        return self.kernel(
            recorded, Launch(name="", work=Work(groups=0, group_size=0, bytes=moved))
        )

    def kernel(self, recorded: Recorded, launch: Launch, scale: float = 1.0) -> Cost:
        nature, seconds, work = recorded.nature, recorded.seconds, launch.work
        if nature == "collective":
            return Cost(lead=self.lead, seconds=seconds, limits={"other GPUs": 1.0})
        paging, migrating = work.paging if isinstance(work, TracedWork) else None, 0.0
        if paging:
            seconds, on_memory, migrating = self.paged(recorded, launch, paging, scale)
        else:
            seconds, on_memory = self.carrier.carried(recorded, launch, seconds)
            seconds *= scale
        needs = {_UNITS: seconds * recorded.share}
        if nature == "memory":
            needs[self.memory] = MEMORY_USE * seconds * recorded.share
        limits = {self.limit(recorded, launch, on_memory): seconds}
        if migrating:
            limits[MIGRATIONS], seconds = migrating, seconds + migrating
        if work.mapped_reads or work.mapped_writes:
            crossing = self.in_place(work, nature)
            link = self.move.now.link
            if link and link.mapped:
                seconds = norm(seconds, max(crossing.values()), link.mapped.norm_exponent)
                needs, limits = needs | crossing, limits | crossing
        return Cost(lead=self.lead, engine=_UNITS, seconds=seconds, needs=needs, limits=limits)

    def limit(self, recorded: Recorded, launch: Launch, on_memory: bool) -> str:
        if launch.timing and too_few_work_items(launch.work, self.carrier.new):
            return SMALL_LAUNCH
        if on_memory:
            return self.memory
        return UNCLASSIFIED if recorded.nature == "unknown" else _UNITS

    def paged(
        self, recorded: Recorded, launch: Launch, paging: Paging, scale: float
    ) -> tuple[float, bool, float]:
        """A faulting kernel's own time, whether memory limits that, and its migrations' time.

        The interval covers the least and the most that the faults may have taken in the recording.
        """
        in_place = launch.work.mapped_reads or launch.work.mapped_writes
        splits = []
        for lost in (paging.moving, paging.stalled, paging.most) if self.way else (paging.stalled,):
            stalled = min(lost, recorded.seconds)
            own, on_memory = self.carrier.carried(recorded, launch, recorded.seconds - stalled)
            migrating = self.migrating(stalled, paging.moving, paging.h2d, paging.d2h)
            splits.append((own * scale, on_memory, 0.0 if in_place else migrating))
        return max(splits, key=lambda split: self.way * (split[0] + split[2]))

    def migrating(self, seconds: float, moving: float, h2d: float, d2h: float) -> float:
        """The new time of migrations of so many bytes, whose pages were `moving` for a part of it.

        That part follows the link, and the handling of faults stays. One memory needs neither.
        """
        then, now = self.move.then.link, self.move.now.link
        if not (now and then):
            return 0.0 if then else seconds
        slower = then.bandwidth.h2d / now.bandwidth.h2d
        if d2h > h2d:
            slower = then.bandwidth.d2h / now.bandwidth.d2h
        wire = max(h2d / now.bandwidth.h2d, d2h / now.bandwidth.d2h) if slower > 1 else 0.0
        return max(0.0, seconds - moving) + max(min(moving, seconds) * slower, wire)

    def migration(self, copy: Copy, recorded: Recorded) -> Cost:
        """A prefetch of managed memory, or a burst of the host's page faults."""
        h2d, d2h = (copy.bytes * (copy.direction == way) for way in ("h2d", "d2h"))
        seconds = self.migrating(recorded.seconds, recorded.seconds, h2d, d2h)
        return Cost(seconds=self.lead + seconds, limits={MIGRATIONS: 1.0})

    def in_place(self, work: Work, nature: KernelClass) -> dict[str, float]:
        """How long a kernel that works on host memory holds each direction of the link."""
        size, counted = work.mapped_inputs + work.mapped_writes, work.counts is not None
        rereads = 1 + self.move.now.uncertainty.zero_copy_rereads if counted else REREADS[nature]
        work = Work(
            groups=work.groups if counted else 1,
            group_size=1,
            footprint=max(size, 1.0),
            mapped=max(size, 1.0),
            mapped_reads=work.mapped_reads * (rereads if self.way > 0 else 1.0),
            mapped_writes=work.mapped_writes,
            mapped_inputs=work.mapped_inputs,
        )
        needs = cost(Launch(name="", work=work), self.move.now).needs
        lean = self.carrier.lean(COPY_SPREAD, spread(self.move.now, "link.mapped.bandwidth.h2d"))
        return {way: needs.get(way, 0.0) * lean for way in (H2D, D2H)}

    def transfer(self, copy: Copy, recorded: Recorded) -> Cost:
        key = copy.bytes, copy.direction, copy.pageable, recorded.pageable
        if key not in self.transfers:
            before = cost(structs.replace(copy, pageable=recorded.pageable), self.move.then)
            self.transfers[key] = cost(copy, self.move.now), before
        modelled, before = costs = self.transfers[key]
        before_seconds = before.lead + before.seconds
        seconds, staging = modelled.lead + modelled.seconds, 0.0
        linked = self.move.now.link is not None
        alike = linked == (self.move.then.link is not None)
        alike = alike and (copy.pageable == recorded.pageable or not linked)
        changed = not alike or seconds != before_seconds
        if alike:
            seconds = recorded.seconds * seconds / max(before_seconds, 1e-12)
            staging = recorded.staging
        # No copy beats its link. One that beat the old link's figure loses nothing on a new one.
        wire, wire_before = (each.needs.get(H2D) or each.needs.get(D2H, 0.0) for each in costs)
        slower = wire / wire_before if wire_before else math.inf
        least = wire if slower > 1 else min(wire, recorded.seconds * slower)
        if changed:
            seconds = max(seconds, least)
            rate = "link.pageable.bandwidth" if copy.pageable else "link.bandwidth"
            figure = f"{rate}.{copy.direction}" if linked else "gpu.copies.bandwidth"
            seconds *= self.carrier.lean(COPY_SPREAD, spread(self.move.now, figure))
        if recorded.pageable and not copy.pageable and linked and self.move.then.link:
            seconds = min(seconds, max(recorded.seconds * max(1.0, slower), least))
        share = recorded.share if alike else 1.0
        # An engine goes straight on with its queue, so the pause between copies is the engine's.
        return Cost(
            issue=staging,
            engine=modelled.engine if share else "",
            seconds=self.lead + seconds,
            needs={name: min(need, seconds) * share for name, need in modelled.needs.items()},
            limits=modelled.limits or {OVERHEAD: seconds},
        )
