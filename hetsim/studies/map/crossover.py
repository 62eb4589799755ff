"""Crossovers: the problem sizes at which the best place to run a workload changes.

The places are compared at a geometric series of sizes around the user's. Where the winner differs
between two neighbouring sizes, bisection finds the crossover.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import pairwise

from msgspec import Struct

from hetsim.core.errors import InputError
from hetsim.core.expressions import Number
from hetsim.core.progress import Progress
from hetsim.core.runtime import uncollected
from hetsim.core.strategy import Strategy
from hetsim.core.system.target import Target
from hetsim.core.workload import Workload
from hetsim.core.workload.files import load_workload
from hetsim.kernel_costs.analysis import Analysis
from hetsim.kernel_costs.timings import timings_for
from hetsim.prediction.bisection import crossovers
from hetsim.prediction.parallel import side_by_side
from hetsim.prediction.predictor import WorkloadPredictor
from hetsim.prediction.search_space import Settings
from hetsim.strategies.solo import buffer_sizes
from hetsim.studies.map.choice import DeviceComparison, Place
from hetsim.studies.validate.cases import like_size

SIZE_FACTOR = 4
"""Each size that is tried is this many times the one before."""
STEPS_DOWN, STEPS_UP = 10, 5
"""How many sizes are tried below and above the user's."""
PRECISION = 1.02
"""A crossover is found to within this factor."""
COSTLY_SEARCH = 8_000
"""Once a search simulates more commands than this, its best strategies are reused at the larger
sizes for as long as they all fit. The best settings change little among large sizes."""
MAX_COMMANDS = 40_000
"""No further size is tried once a search simulates more commands than this, and over twice as many
as at the size before."""
MAX_INPUT_BYTES = 256 << 20
"""If the source analysis needs the input data, no size with larger buffers than this is tried."""


class Crossover(Struct, frozen=True):
    """A problem size at which the best place to run a workload changes."""

    at: Number  # the value of the varied parameter
    below: Place  # the winner below that size
    above: Place  # the winner from that size up
    clear_below: Number | None  # the nearest size tried at which `below` is not too close to call
    clear_above: Number | None  # the same for `above`
    forced: str = ""  # why `below` cannot run at the next size tried, if it cannot


class SizeSweep:
    """Compares the places to run `workload` as its parameter `param` varies.

    `declared` is the same workload with the parameters that its file gives. `timings` has the
    kernel costs at the user's own size, which are the ones that `predict` uses.
    """

    def __init__(
        self,
        workload: Workload,
        declared: Workload,
        target: Target,
        param: str | None,
        settings: Settings,
        split: bool,
        progress: Progress,
    ) -> None:
        self._workload, self._declared, self._target = workload, declared, target
        self._param, self._settings, self._split = param, settings, split
        self._analysis, self._progress = Analysis(workload, progress=progress), progress
        self.timings = timings_for(workload, declared, target, True, self._analysis)
        self._max_bytes = None
        if param and not self._analysis.shipped:
            if any(step.features.inputs != "unused" for step in self.timings.features.values()):
                self._max_bytes = max(MAX_INPUT_BYTES, _buffer_bytes(workload))
            sizes = [workload.params[param], *self._sizes(-1), *self._sizes(1)]
            self._analysis.sweep(param, sizes)

    def compare_sizes(self, here: DeviceComparison) -> dict[Number, DeviceComparison]:
        """The comparison at each size that can run, smallest first. `here` is the user's own."""
        if self._param is None:
            return {}

        def walk(direction: int) -> dict[Number, DeviceComparison]:
            found, previous = dict[Number, DeviceComparison](), here
            reused: list[Strategy] = []
            for size in self._sizes(direction):
                if direction > 0 and previous.commands_simulated > COSTLY_SEARCH:
                    reused = list(previous.best.values())
                with uncollected():
                    try:
                        comparison = self._compare_at(size, reused)
                        if reused and list(comparison.best.values()) != reused:
                            comparison, reused = self._compare_at(size), []
                    except InputError:
                        break
                    comparison.release_plans()
                found[size] = comparison
                limit = max(MAX_COMMANDS, 2 * previous.commands_simulated)
                if comparison.commands_simulated > limit:
                    break
                previous = comparison
            return found

        walks = partial(walk, -1), partial(walk, 1)
        smaller, larger = side_by_side(walks, partial(self._progress, "trying other sizes"))
        return dict(sorted((smaller | {self._workload.params[self._param]: here} | larger).items()))

    def crossovers(
        self, by_size: Mapping[Number, DeviceComparison], places: Sequence[Place]
    ) -> list[Crossover]:
        """Every change in the best of these `places` between neighbouring sizes of `by_size`."""
        verdicts = {size: comparison.verdict(places) for size, comparison in by_size.items()}

        def first_clear_win(place: Place, sizes: Iterable[Number]) -> Number | None:
            for size in sizes:
                if not verdicts[size].close:
                    return size if verdicts[size].choice == place else None
            return None

        found = []
        for low, high in pairwise(by_size):
            # Between two sizes, only the strategies that were best at either of them compete.
            among = [
                strategy
                for size in (low, high)
                for place, strategy in by_size[size].best.items()
                if place in places
            ]

            def winner(size: Number, among: Sequence[Strategy] = among) -> Place:
                with uncollected():
                    return self._compare_at(size, among).ranked(places)[0]

            ends = (low, verdicts[low].choice), (high, verdicts[high].choice)
            for _, at, below, above in crossovers(*ends, winner, PRECISION, isinstance(low, int)):
                clear_below = first_clear_win(below, (s for s in reversed(verdicts) if s <= low))
                clear_above = first_clear_win(above, (s for s in verdicts if s >= high))
                forced = by_size[high].skipped.get(below, "")
                found.append(Crossover(at, below, above, clear_below, clear_above, forced))
        return found

    def _sizes(self, direction: int) -> Iterator[Number]:
        """Sizes below (-1) or above (1) the user's, nearest first, while the workload is valid."""
        previous = start = self._workload.params[str(self._param)]
        for step in range(1, 1 + (STEPS_UP if direction > 0 else STEPS_DOWN)):
            size = like_size(start, start * float(SIZE_FACTOR) ** (direction * step))
            if size == previous:
                return
            try:
                self._resized(size)
            except InputError:
                return
            yield size
            previous = size

    def _resized(self, size: Number) -> Workload:
        workload = load_workload(self._workload, {str(self._param): size})
        if self._max_bytes and _buffer_bytes(workload) > self._max_bytes:
            raise InputError(f"{workload.where}: its input data is too large to make at this size")
        return workload

    def _compare_at(self, size: Number, among: Iterable[Strategy] = ()) -> DeviceComparison:
        """Raises `InputError` at a size where less is known of the kernels than at the user's."""
        workload = self._resized(size)
        timings = timings_for(workload, self._declared, self._target, True, self._analysis)
        if self.timings.features and not timings.features:
            raise InputError(f"{workload.where}: the source cannot be analysed at this size")
        predictor = WorkloadPredictor(workload, self._target.system, timings)
        return DeviceComparison(predictor, self._settings, self._split, among)


def _buffer_bytes(workload: Workload) -> int:
    return sum(buffer_sizes(workload).values())
