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
from hetsim.core.system import Processor
from hetsim.model.pipelines import FIRST_CACHE, INTEGER, ISSUE
from hetsim.model.source import typical_warps

DEPENDENT = 4
"""A warp stalls unless it has so many instructions for each one that waits for the last."""
YIELD = 8
"""A compiler is assumed to make a warp give way after so many instructions, unless it is greedy."""
GAPS = 0.03
"""The share of a pipeline that older warps leave to younger ones, however many they are."""
SCATTERED = 4
"""Loads that each miss so many lines hold up all others in their unit."""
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


def scheduled_warps(work: Work, gpu: Processor) -> float:
    """A group's warps for each of a unit's schedulers, which each issue one a cycle."""
    warp = gpu.groups.warp or WARP
    schedulers = max(1, round(gpu.fp32 / (2 * gpu.units * gpu.clock * warp)))
    return math.ceil(work.group_size / warp) / schedulers


def stalls_of(work: Work, gpu: Processor, wave: float, pooled: float) -> Stalls:
    """In a `wave` of so many seconds, which takes a `pooled` share of the cache or the memory."""
    if not (code := work.code):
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
    trip = latency.cache / gpu.clock + latency.memory
    slack = rounds and max(0.0, wave * pooled**gpu.kernels.overlap - rounds * trip)
    scattered = (code.requests / max(code.loads, 1) - 1) / (SCATTERED - 1)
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
    )


class Tenure(Struct, frozen=True):
    """Some groups on a unit of their own: `warps` to a scheduler, which take so many `seconds`.

    Their `load` is the share of each pipeline that they use, and `most` the largest of those.
    """

    seconds: float
    warps: float
    load: Mapping[str, float]
    most: float
    stalls: Stalls


class Neighbour(Protocol):
    @property
    def tenure(self) -> Tenure: ...

    @property
    def kernel(self) -> object: ...


def unit_speeds(cohorts: Sequence[Neighbour]) -> list[tuple[float, str]]:
    """The speed of each of a unit's `cohorts`, the oldest first, and the pipeline that limits it.

    Whoever finds a share U of a pipeline taken by older ones, and wants u of it, spends
    u / (1 - U) of its time there.
    """
    found = []
    taken: dict[str, float] = {}
    for index, cohort in enumerate(cohorts):
        own = cohort.tenure
        delay, cause = _held_up(index, cohorts) if own.stalls.count else (0.0, ISSUE)
        for name, use in own.load.items():
            if (used := taken.get(name)) and (wait := use * _waiting(used)) > delay:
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


def _held_up(index: int, cohorts: Sequence[Neighbour]) -> tuple[float, str]:
    """What other kernels' bursts or jams add to a cohort's time, whatever their age, as a share."""
    own, bursts, jam = cohorts[index].tenure, 0.0, 0.0
    # It keeps the scheduler while one of its warps can issue, which the integer pipeline prevents
    # in every other cycle. A greedy warp gets in at the first lapse, and older ones take turns.
    lapses = max(1 - own.load.get(ISSUE, 0.0), own.load.get(INTEGER, 0.0))
    for age, cohort in enumerate(cohorts):
        if cohort.kernel is not cohorts[index].kernel:
            other = cohort.tenure
            turns = max(1.0, other.warps * (age < index)) if other.stalls.greedy else lapses
            bursts += other.load.get(ISSUE, 0.0) * turns * other.stalls.burst
            jam = max(jam, other.stalls.jam)
    delay = max(0.0, bursts * own.stalls.count - own.stalls.slack) / own.seconds
    # A jam costs nothing more to loads that jam too, or that would queue for the memory anyway.
    jammed = FIRST_CACHE in own.load and jam > 2 * own.stalls.jam
    return max((delay, ISSUE), (jammed * _waiting(jam) * (1 - own.stalls.pooled), FIRST_CACHE))
