"""Two concurrent kernels on an otherwise idle GPU, without the cost of the event loop.

An interference matrix needs thousands of such pairs.
"""

from hetsim.model.block_scheduler.dispatch import BlockScheduler
from hetsim.model.simulator.demand import Demand
from hetsim.model.simulator.max_min import share


class _Launch:
    """The part of a `fluid.Run` that the block scheduler reads and writes."""

    __slots__ = ("end", "left", "limit", "speed", "start", "weight")

    def __init__(self, left: float) -> None:
        self.left, self.weight, self.limit = left, 1.0, ""
        self.speed = self.start = self.end = 0.0


def meet(first: Demand, second: Demand, gap: float) -> tuple[float, float, float]:
    """The seconds at which the first kernel ends, and at which the second starts and ends.

    Both kernels must have `waves`. The first starts at time 0, and must still be running when the
    second becomes ready at time `gap`. The result equals the simulator's.
    """
    assert first.waves and second.waves and gap < first.seconds
    one, other = running = [_Launch(first.seconds - gap), _Launch(second.seconds)]
    scheduler, now, elapsed = BlockScheduler(one, first.waves, gap), gap, 0.0
    scheduler.add(other, second.waves, gap)
    while running:
        uses = scheduler.uses(now, elapsed)
        earlier, later = uses[0], uses[1] if uses[1:] else {}
        needs = [*later.values(), *[need + later.get(name, 0.0) for name, need in earlier.items()]]
        if needs and max(needs) > 1 + 1e-12:
            scheduler.pace(share(uses, [1.0] * len(uses), {}), now)
        else:
            scheduler.pace([(1.0, "")] * len(uses), now)
        times = [run.left / run.speed if run.speed else float("inf") for run in running]
        soonest = running[times[-1] < times[0]]
        now += (elapsed := max(0.0, min(times)))
        if scheduler.stage_ended(soonest, elapsed):
            soonest.end = now
            running.remove(soonest)
        for run in running:
            run.left -= elapsed * run.speed
    return one.end, other.start, other.end
