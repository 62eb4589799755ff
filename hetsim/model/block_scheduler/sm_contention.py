"""How a kernel's warps wait, and how much longer they wait beside another kernel's.

A scheduler keeps to one warp until it stalls, and then takes the oldest that is ready. So after
each stall a warp waits for the burst of another kernel's warp. docs/interfere.md says where the
figures here come from.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Protocol

from msgspec import Struct

from hetsim.core.features import WARP
from hetsim.core.plan import Work
from hetsim.core.system import Processor, schedulers
from hetsim.model.block_scheduler.pipelines import FIRST_CACHE, INTEGER, ISSUE
from hetsim.model.kernel.from_source import typical_warps

DEPENDENT = 4
"""A warp stalls unless it has so many instructions for each one that waits for the last."""
YIELD = 8
"""A compiler is assumed to make a warp give way after so many instructions, unless it is greedy."""
GAPS = 0.03
"""The share of a pipeline that older warps leave to younger ones, however many they are."""
SCATTERED = 4
"""Loads that each miss so many lines hold up all others in their unit."""
HELD = 2
"""A miss holds a line of the first cache for so many of the memory's latencies, queues apart."""
OVERFLOW = 5
"""Loads also hold up all others once their warps ask for so many times that cache's lines."""
LONGEST_QUEUE = 8
"""Of a load's wait, so many latencies at most pass outside its unit, where others share it."""
STARVED = 1e-6
"""The least speed, at which a kernel still has an end."""


class Stalls(Struct, frozen=True):
    """A warp stalls `count` times, with a `burst` of so many seconds of instructions between.

    A burst is the `longest` if the warp never gives way, as a `greedy` one does not. It waits
    `rounds` times for loads that leave its unit. Alone, these spend `slack` seconds in all behind
    the kernel's other loads, and each a `queue` of that beyond the unit. They `jam` the first cache
    for one share of the time, and take a `pooled` share of the cache's or the memory's bandwidth.
    One warp on each scheduler has `asked` for so many of that cache's lines in a round, and `held`
    lines for so many seconds in all.
    """

    count: float = 0.0
    burst: float = 0.0
    longest: float = 0.0
    greedy: bool = False
    rounds: float = 0.0
    slack: float = 0.0
    queue: float = 0.0
    jam: float = 0.0
    pooled: float = 0.0
    asked: float = 0.0
    held: float = 0.0


def _schedulers(gpu: Processor) -> float:
    return gpu.groups.schedulers or schedulers(gpu.fp32, gpu.units, gpu.clock, gpu.groups.warp)


def scheduled_warps(work: Work, gpu: Processor) -> float:
    """A group's warps for each of a unit's schedulers, which each issue one a cycle."""
    return math.ceil(work.group_size / (gpu.groups.warp or WARP)) / _schedulers(gpu)


def stalls_of(work: Work, gpu: Processor, wave: float, pooled: float, lines: float) -> Stalls:
    """In a `wave` of so many seconds, which takes a `pooled` share of the cache or the memory.

    For each warp of a scheduler, the wave has so many `lines` of the first cache, and they suffice.
    """
    if not (code := work.counts):
        return Stalls(pooled=pooled)
    every, branches = sum(code.issued.values()), code.issued.get("branch", 0.0)
    # Only independent fp32 operations follow each other at once. A branch comes with two others.
    count = max(1.0, branches, every - code.issued.get("fp32", 0.0) - 2 * branches)
    count = max(count, code.chain * (every < DEPENDENT * code.chain))
    longest = every / count
    # With only just enough independent work, a compiler leaves a warp to run to its next branch.
    # Another finds it half-way there.
    greedy = longest > YIELD and every < 2 * DEPENDENT * code.chain
    each = work.share / (work.groups * math.ceil(work.group_size / WARP))
    rounds, latency = code.leaving * each, (gpu.warps or typical_warps()).latency
    trip = latency.l2 / gpu.clock + latency.memory
    slack = rounds and max(0.0, wave * pooled**gpu.kernels.norm_exponent - rounds * trip)
    scattered = (code.requests / max(code.loads, 1) - 1) / (SCATTERED - 1)
    asked = min(code.requests / max(1.0, code.leaving), WARP * code.in_flight)
    return Stalls(
        count=count * each,
        burst=(longest / 2 if greedy else min(YIELD, longest)) / gpu.clock,
        longest=longest / gpu.clock,
        greedy=greedy,
        rounds=rounds,
        slack=slack,
        queue=slack and min(slack / rounds, LONGEST_QUEUE * trip),
        jam=pooled * min(1.0, max(0.0, scattered)),
        pooled=pooled,
        asked=asked * _schedulers(gpu),
        held=min(code.requests * each * _schedulers(gpu) * HELD * trip, lines * wave),
    )


class Tenure(Struct, frozen=True):
    """Some groups on a unit of their own: `warps` to a scheduler, which take so many `seconds`.

    Their `load` is the share of each pipeline that they use, and `most` the largest of those.
    At that pace their misses hold so many `lines` of the first cache.
    """

    seconds: float
    warps: float
    load: Mapping[str, float]
    most: float
    lines: float
    stalls: Stalls


class Neighbour(Protocol):
    @property
    def tenure(self) -> Tenure: ...

    @property
    def kernel(self) -> object: ...


def unit_speeds(cohorts: Sequence[Neighbour], lines: float) -> list[tuple[float, str]]:
    """The speed of each of a unit's `cohorts`, the oldest first, and the pipeline that limits it.

    Whoever finds a share U of a pipeline taken by older ones, and wants u of it, spends
    u / (1 - U) of its time there, less what its loads would queue anyway. None runs faster than
    the `lines` of the unit's first cache allow.
    """
    found = []
    taken: dict[str, float] = {}
    for index, cohort in enumerate(cohorts):
        own = cohort.tenure
        delay, cause = _held_up(index, cohorts, lines) if own.stalls.count else (0.0, ISSUE)
        if own.lines > lines * (1 + 1e-9 + delay):
            delay, cause = own.lines / lines - 1, FIRST_CACHE
        hidden = own.stalls.slack / own.seconds
        for name, use in own.load.items():
            if (used := taken.get(name)) and (wait := use * _waiting(used) - hidden) > delay:
                delay, cause = wait, name
        for name, use in own.load.items():
            taken[name] = taken.get(name, 0.0) + use / (1 + delay)
        found.append((1 / (1 + delay), cause))
    for name, used in taken.items():
        if used > 1:  # the older ones pay for the gaps
            found = [
                (speed / used if name in cohort.tenure.load else speed, cause)
                for (speed, cause), cohort in zip(found, cohorts, strict=True)
            ]
    return found


def _waiting(taken: float) -> float:
    """The wait for each second on something of which this share is taken."""
    return taken / (1 - taken if taken < 1 - GAPS else GAPS)


def _jam(own: Tenure, lines: float) -> float:
    """The share of the time for which its loads hold up a first cache of so many `lines`."""
    excess = own.warps * own.stalls.asked / (OVERFLOW * lines) - 1
    return max(own.stalls.jam, own.stalls.pooled * min(1.0, excess))


def _held_up(index: int, cohorts: Sequence[Neighbour], lines: float) -> tuple[float, str]:
    """What other kernels' bursts or jams add to a cohort's time, whatever their age, as a share."""
    own, bursts, jam, wait = cohorts[index].tenure, 0.0, 0.0, 0.0
    # It keeps the scheduler while one of its warps can issue, which the integer pipeline prevents
    # in every other cycle. A greedy warp gets in at the first lapse, and older ones take turns.
    lapses = max(1 - own.load.get(ISSUE, 0.0), own.load.get(INTEGER, 0.0))
    for age, cohort in enumerate(cohorts):
        if cohort.kernel is not cohorts[index].kernel:
            other = cohort.tenure
            turns = max(1.0, other.warps * (age < index)) if other.stalls.greedy else lapses
            bursts += other.load.get(ISSUE, 0.0) * turns * other.stalls.burst
            if (share := _jam(other, lines)) > jam:
                jam, wait = share, share * other.stalls.slack / (other.stalls.rounds or 1.0)
    delay = max(0.0, bursts * own.stalls.count - own.stalls.slack) / own.seconds
    # A jam costs nothing more to loads that jam too, or that would queue for the memory anyway.
    if not jam or jam <= 2 * _jam(own, lines):
        return delay, ISSUE
    if FIRST_CACHE in own.load:
        return max((delay, ISSUE), (_waiting(jam) * (1 - own.stalls.pooled), FIRST_CACHE))
    # Loads that are few each wait as long as those that jam.
    queued = wait * own.stalls.rounds / own.seconds
    return delay + queued, FIRST_CACHE if queued > delay else ISSUE
