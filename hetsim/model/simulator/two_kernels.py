"""Two launches on an idle GPU, without the event loop: a matrix has thousands of them."""

from hetsim.model.block_scheduler.dispatch import BlockScheduler
from hetsim.model.simulator.fluid import Demand
from hetsim.model.simulator.max_min import share


class _Launch:
    __slots__ = ("end", "left", "limit", "speed", "start", "weight")

    def __init__(self, left: float) -> None:
        self.left, self.weight, self.limit = left, 1.0, ""
        self.speed = self.start = self.end = 0.0


def meet(first: Demand, second: Demand, gap: float) -> tuple[float, float, float]:
    """The first's end, and the second's start and end, as the simulator gives them.

    Both have `waves`. The first starts at 0, and still runs when the second is ready, at `gap`.
    """
    assert first.waves and second.waves and gap < first.seconds
    one, other = running = [_Launch(first.seconds - gap), _Launch(second.seconds)]
    residents, now, elapsed = BlockScheduler(one, first.waves, gap), gap, 0.0
    residents.add(other, second.waves, gap)
    while running:
        uses = residents.uses(now, elapsed)
        mine, theirs = uses[0], uses[1] if uses[1:] else {}
        needs = [*theirs.values(), *[need + theirs.get(name, 0.0) for name, need in mine.items()]]
        if needs and max(needs) > 1 + 1e-12:
            residents.pace(share(uses, [1.0] * len(uses), {}), now)
        else:
            residents.pace([(1.0, "")] * len(uses), now)
        times = [run.left / run.speed if run.speed else float("inf") for run in running]
        soonest = running[times[-1] < times[0]]
        now += (elapsed := max(0.0, min(times)))
        if residents.stage_ended(soonest, elapsed):
            soonest.end = now
            running.remove(soonest)
        for run in running:
            run.left -= elapsed * run.speed
    return one.end, other.start, other.end
