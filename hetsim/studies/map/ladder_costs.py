"""Kernel costs at the sizes that `map` tries, from a few analyses of the source."""

from hetsim.core.errors import InputError
from hetsim.core.expressions import Number
from hetsim.core.plan import Timings
from hetsim.core.progress import Progress
from hetsim.core.system.target import Target
from hetsim.core.workload import Workload
from hetsim.core.workload.files import load_workload
from hetsim.kernel_costs.analysis import Analysis
from hetsim.kernel_costs.timings import timings_for
from hetsim.strategies.solo import buffer_sizes
from hetsim.studies.map.crossover import ABOVE, BELOW, RUNG, like

MOST_DATA = 256 << 20
"""Bytes. Where the analysis needs the input data, the ladder ends before its buffers pass this."""


class LadderCosts:
    """The costs of `workload`, which is `declared` with other parameters, as `name` varies.

    `here` has those at its own parameters, which are the ones that `predict` uses.
    """

    def __init__(
        self,
        workload: Workload,
        declared: Workload,
        target: Target,
        name: str | None,
        progress: Progress,
    ) -> None:
        self._declared, self._target, self._name = declared, target, name
        self._analysis = Analysis(workload, progress=progress)
        self.here = timings_for(workload, declared, target, True, self._analysis)
        uses_data = any(each.features.inputs != "unused" for each in self.here.features.values())
        limited = uses_data and not self._analysis.shipped
        self._most_bytes = max(MOST_DATA, _bytes(workload)) if limited else None
        if name and not self._analysis.shipped:
            self._analysis.sweep(name, self._sizes(workload, name))

    def at(self, sized: Workload) -> Timings:
        """Raises `InputError` at a size where less is known of the costs than `here`."""
        self._require_small_data(sized)
        timings = timings_for(sized, self._declared, self._target, True, self._analysis)
        if self.here.features and not timings.features:
            raise InputError(f"{sized.where}: the source cannot be analysed at this size")
        return timings

    def _require_small_data(self, sized: Workload) -> None:
        if self._most_bytes and _bytes(sized) > self._most_bytes:
            raise InputError(f"{sized.where}: its input data is too large to make at this size")

    def _sizes(self, workload: Workload, name: str) -> list[Number]:
        """The rungs of the ladder, as far each way as the workload is valid."""
        sizes = [size := workload.params[name]]
        for steps in (range(-1, -BELOW - 1, -1), range(1, ABOVE + 1)):
            for value in (like(size, size * float(RUNG) ** step) for step in steps):
                try:
                    self._require_small_data(load_workload(workload, {name: value}))
                except InputError:
                    break
                sizes.append(value)
        return sizes


def _bytes(workload: Workload) -> int:
    return sum(buffer_sizes(workload).values())
