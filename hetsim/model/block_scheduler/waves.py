"""Where work-groups go. Pure arithmetic on cohorts: groups of one kernel on units that are alike.

A group takes a share of each of a unit's limits, and goes to the unit with the most room for it.
"""

import math
from collections.abc import Mapping

from msgspec import Struct, structs

from hetsim.core.errors import NotApplicableError
from hetsim.core.plan import Work
from hetsim.core.system import Processor
from hetsim.model.arithmetic import norm, remainder
from hetsim.model.block_scheduler.carveout import WORD, cache_lines, carvings, taken
from hetsim.model.block_scheduler.distribution import last_wave
from hetsim.model.block_scheduler.pipelines import FIRST_CACHE
from hetsim.model.block_scheduler.sm_contention import Stalls, Tenure, scheduled_warps, stalls_of
from hetsim.model.kernel.gpu import MOST_REGISTERS

LOCAL = "local memory"
LIMITS = ("threads", "registers", LOCAL, "slots")
REGISTER_GRAIN = 8
"""Registers are handed out so many to a work-item at a time."""
USUAL_REGISTERS = 32
"""Assumed where nobody tells: the most at which a unit of 65,536 holds 2,048 work-items."""
SPARE_REGISTERS = 8
"""What a compiler is taken to need beyond the values that are live in the source."""
LARGEST_GROUP = 1024
"""A group of up to this size takes a whole unit that holds fewer, as it spans several."""

Shares = tuple[float, ...]
"""A share of each of a unit's `LIMITS`."""
EMPTY: Shares = (1.0,) * len(LIMITS)


def with_registers(work: Work, gpu: Processor) -> Work:
    """Where nobody told them. A compiler keeps to as many registers as let one work-group run."""
    if work.registers:
        return work
    estimate = work.counts.registers + SPARE_REGISTERS if work.counts else USUAL_REGISTERS
    fitting = (gpu.groups.registers or math.inf) / (math.ceil(work.group_size / 64) * 64)
    most = int(min(MOST_REGISTERS, fitting)) // REGISTER_GRAIN * REGISTER_GRAIN
    return structs.replace(work, registers=max(1, min(estimate, most)))


def group_shares(work: Work, processor: Processor) -> Shares:
    """What one work-group takes of a unit. What is not known takes nothing."""
    unit = processor.groups
    warp = unit.warp or 1
    items = math.ceil(work.group_size / warp) * warp
    registers = math.ceil(work.registers / REGISTER_GRAIN) * REGISTER_GRAIN * items
    threads = min(items, unit.resident) if items <= LARGEST_GROUP else items
    asked = threads, registers, taken(work.local_memory, unit), 1
    limits = unit.resident, unit.registers, unit.local_memory, unit.slots
    for name, amount, limit in zip(LIMITS, asked, limits, strict=True):
        if limit and amount > limit:
            raise NotApplicableError(
                f"a work-group needs {amount:,.0f} {'bytes of ' * (name == LOCAL)}{name}, "
                f"and a unit of {processor.name} has {limit:,.0f}"
            )
    return tuple(a / limit if limit else 0.0 for a, limit in zip(asked, limits, strict=True))


def room(free: Shares, group: Shares) -> tuple[int, str]:
    """How many more such groups a unit holds, and the limit that stops the next."""
    most, tightest = math.inf, ""
    for name, left, share in zip(LIMITS, free, group, strict=True):
        if share and left / share < most:
            most, tightest = left / share, name
    return int(most + 1e-9), tightest


class Waves(Struct, frozen=True):
    """How a launch runs alone: `groups` in waves of `width`, with `depth` on the busiest unit.

    A wave takes `seconds`, and `latency` of that however few groups it has. A unit's groups end a
    `layer` at a time, the oldest first, so that `last` remain when the last one starts. Each takes
    `shares` of a unit, which holds `held` for its `limit` if it has carved out the `least` share of
    its local memory; an idle one gets `carved` more, which leaves its first cache so many `lines`.
    A group has `warps` for each scheduler. It needs its unit's `pipelines`, and each `shared`
    resource of the device, for so many seconds. After waiting for room, groups land `heap` times as
    deep as is usual then, and fill idle units if it `carves` for local memory of its own. It may be
    a chunk of a `step`.
    """

    groups: int
    units: int
    width: int
    depth: int
    layer: int
    last: int
    seconds: float
    latency: float
    shares: Shares
    held: int
    limit: str
    least: float
    carved: float
    lines: float
    carves: bool
    warps: float
    pipelines: Mapping[str, float]
    shared: Mapping[str, float]
    stalls: Stalls
    exponent: float
    heap: float = 1.0
    step: str = ""
    tenures: dict[int, Tenure] = {}

    def tenure(self, depth: int) -> Tenure:
        """Of `depth` groups on a unit that they have to themselves."""
        if depth not in self.tenures:
            load = self._load(depth)
            busy = max(load.values(), default=0.0)
            if depth <= self.depth:
                share = _even(depth, self.warps) / _even(self.depth, self.warps)
                seconds = max(busy, self.seconds * max(self.latency, share))
            else:
                alone = max(self._load(self.depth).values(), default=0.0)
                seconds = norm(remainder(self.seconds, alone, self.exponent), busy, self.exponent)
            load = {name: min(1.0, time / seconds) for name, time in load.items()}
            most = max(load.values(), default=0.0)
            warps = depth * self.warps
            lines = warps * self.stalls.held / seconds
            self.tenures[depth] = Tenure(seconds, warps, load, most, lines, self.stalls)
        return self.tenures[depth]

    def _load(self, depth: int) -> dict[str, float]:
        return {
            name: time * _even(depth, self.warps, name) for name, time in self.pipelines.items()
        }


def _even(depth: int, warps: float, pipeline: str = "") -> float:
    """The groups that a unit would have if each scheduler had as many warps as the fullest."""
    return depth if pipeline == FIRST_CACHE else math.ceil(depth * warps) / warps


def waves_of(
    work: Work,
    processor: Processor,
    seconds: float,
    needs: Mapping[str, float],
    engine: str,
    occupied: float = 0.0,
) -> Waves:
    """The waves of a launch that takes `seconds` alone and has a cost's `needs`.

    Those needs whose names start with the `engine`'s are pipelines, of which each unit has its own.
    However its groups are packed, the whole device is `occupied` for so long with them.
    """
    shares, units = group_shares(work, processor), int(processor.units)
    groups, exponent = math.ceil(work.groups), processor.kernels.norm_exponent
    (held, limit), warps = room(EMPTY, shares), scheduled_warps(work, processor)
    width, depth = min(groups, held * units), min(held, math.ceil(groups / units))
    needs = {name: need for name, need in needs.items() if need > 0}
    own = {name: _even(depth, warps, name) for name in sorted(needs) if name.startswith(engine)}
    crowding = math.ceil(groups / units) * units / groups / depth
    pooled = min(1.0, max([0.0, *(t for name, t in needs.items() if name not in own)]) / seconds)
    busiest = max(
        [pooled, *(needs[name] * crowding * even / seconds for name, even in own.items())]
    )
    # The time that no resource explains is waiting, which fewer groups do not shorten.
    waiting = remainder(1.0, min(1.0, busiest), exponent)
    counted = work.counts and not occupied
    few = 0.0 if counted else processor.groups.saturating / (depth * work.group_size)
    # The groups of a single wave that wait for the same memory end together.
    latency = min(1.0, max(waiting, few, pooled * (groups == width)))
    layer = held
    if counted:
        # As many end together as it takes to fill a pipeline. Near that, `latency` is too high.
        layer = max(1, math.ceil(depth * max(latency**2, pooled) - 0.05))
    last = last_wave(groups, width, layer * units)
    earlier = (groups - last) / width
    tail = _even(math.ceil(last / units), warps) / _even(depth, warps)
    if occupied and earlier:
        latency = min(latency, max(0.0, seconds / occupied * groups / width - earlier))
    wave = seconds / (earlier + max(latency, tail))
    pipelines = {name: min(needs[name] * units / groups, wave / even) for name, even in own.items()}
    shared = {
        name: min(need / groups, wave / width)
        for name, need in needs.items()
        if name == engine or name not in own
    }
    if occupied:
        shared[engine] = min(occupied / groups, wave / width)
    least, carved = carvings(work.local_memory, work.group_size, held, processor.groups)
    lines = cache_lines(carved, processor.groups)
    carves = lines < math.inf and work.local_memory >= WORD
    stalls = stalls_of(work, processor, wave, pooled, lines / (depth * warps))
    return Waves(
        groups, units, width, depth, layer, last, wave, latency, shares, held, limit, least, carved,
        lines, carves, warps, pipelines, shared, stalls, exponent,
    )  # fmt: skip
