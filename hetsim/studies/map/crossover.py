"""The sizes at which the answer changes: a ladder of sizes, then bisection between two rungs."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import pairwise

from msgspec import Struct

from hetsim.core.errors import InputError
from hetsim.core.expressions import Number
from hetsim.core.progress import Progress
from hetsim.core.runtime import uncollected
from hetsim.core.strategy import Strategy
from hetsim.core.workload import Workload
from hetsim.prediction.parallel import side_by_side
from hetsim.studies.map.choice import DeviceComparison, Place

RUNG, BELOW, ABOVE = 4, 10, 5
"""The ladder has so many rungs below and above the size in question, each 4 times the last."""
PRECISION = 1.02
MOST_EFFORT = 40_000
"""The ladder ends where a search simulates this many commands, and more than the one before."""

ContestAt = Callable[[Number, Iterable[Strategy]], DeviceComparison]


class Flip(Struct, frozen=True):
    """`below` wins under the size `at`, and `above` from there.

    `clear_below` and `clear_above` are the nearest rungs at which each wins beyond doubt, if any.
    A flip is `forced` if the earlier winner cannot run at the next rung, and that says why.
    """

    at: Number
    below: Place
    above: Place
    clear_below: Number | None
    clear_above: Number | None
    forced: str = ""


def size_parameter(workload: Workload) -> str | None:
    """The dividing parameter, else the first that has a range, else the first of a buffer."""
    extents = [str(extent) for buffer in workload.buffers.values() for extent in buffer.shape]
    shaping = (name for extent in extents for name in workload.params if name in extent)
    return workload.divide or next(iter(workload.ranges), None) or next(shaping, None)


def like(size: Number, value: float) -> Number:
    """`value`, whole if `size` is."""
    return max(1, round(value)) if isinstance(size, int) else value


def ladder(
    size: Number, here: DeviceComparison, contest_at: ContestAt, progress: Progress
) -> dict[Number, DeviceComparison]:
    """Contests by rising size, as far each way as the workload is valid and fits."""

    def climb(way: int, count: int) -> dict[Number, DeviceComparison]:
        rungs, before = dict[Number, DeviceComparison](), here
        for step in range(1, count + 1):
            if (value := like(size, size * float(RUNG) ** (way * step))) in (size, *rungs):
                break
            with uncollected():
                try:
                    rungs[value] = contest = contest_at(value, ())
                except InputError:
                    break
                contest.settle()
            if contest.effort > max(MOST_EFFORT, 2 * before.effort):
                break
            before = contest
        return rungs

    ways = partial(climb, -1, BELOW), partial(climb, 1, ABOVE)
    below, above = side_by_side(ways, partial(progress, "trying other sizes"))
    return dict(sorted((below | {size: here} | above).items()))


def flips(
    rungs: Mapping[Number, DeviceComparison], places: Sequence[Place], contest_at: ContestAt
) -> list[Flip]:
    """Every change of the best of these `places` from one rung to the next."""
    verdicts = {size: contest.verdict(places) for size, contest in rungs.items()}

    def clear(place: Place, sizes: Iterable[Number]) -> Number | None:
        for size in sizes:
            if not verdicts[size].close:
                return size if verdicts[size].choice == place else None
        return None

    found = []
    for low, high in pairwise(rungs):
        among = [s for size in (low, high) for p, s in rungs[size].best.items() if p in places]

        def choice(size: Number, among: Sequence[Strategy] = among) -> Place:
            return contest_at(size, among).ranked(places)[0]

        ends = (low, verdicts[low].choice), (high, verdicts[high].choice)
        for at, below, above in _changes(*ends, choice):
            under = clear(below, (size for size in reversed(verdicts) if size <= low))
            over = clear(above, (size for size in verdicts if size >= high))
            found.append(Flip(at, below, above, under, over, rungs[high].skipped.get(below, "")))
    return found


def _changes(
    low: tuple[Number, Place], high: tuple[Number, Place], choice: Callable[[Number], Place]
) -> Iterator[tuple[Number, Place, Place]]:
    if low[1] == high[1]:
        return
    size = like(low[0], math.sqrt(low[0] * high[0]))
    if high[0] > PRECISION * low[0] and low[0] < size < high[0]:
        try:
            middle = size, choice(size)
        except InputError:  # the workload takes only some sizes
            pass
        else:
            yield from _changes(low, middle, choice)
            yield from _changes(middle, high, choice)
            return
    yield high[0], low[1], high[1]
