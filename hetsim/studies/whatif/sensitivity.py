"""Which figure buys most: each is made twice as good in turn, and the plan is chosen again."""

from collections.abc import Iterator

import numpy as np
from msgspec import Struct, structs

from hetsim.core.system import parameters
from hetsim.core.units import Dimension
from hetsim.studies.whatif.axes import Axis, keys_in
from hetsim.studies.whatif.break_even import row_names, scores
from hetsim.studies.whatif.grid import Grid, Sweep, run_sweep

KEYS = (
    "link.bandwidth",
    "link.pageable.bandwidth",
    "gpu.memory.bandwidth",
    "host.memory.bandwidth",
    "gpu.clock",
    "gpu.units",
    "gpu.cache.capacity",
    "cpu.units",
    "host.bandwidth",
    "gpu.enqueue",
    "gpu.latency",
    "gpu.overhead",
)


class Lever(Struct, frozen=True, kw_only=True):
    """With `key` multiplied by `factor`, the objective is `gain` times better.

    `limit` is what limits the run then, and `limit_before` what did as things stand.
    """

    workload: str
    system: str
    key: str
    factor: float
    gain: float
    limit_before: str
    limit: str


def levers(sweep: Sweep) -> list[Lever]:
    """For the usual figures and those that `sweep` varies: by workload and system, best first."""
    varied = [axis.key for axis in sweep.axes if axis.kind == "figure"]
    found: list[Lever] = []
    for key in dict.fromkeys([*varied, *KEYS]):
        having = [c for c in sweep.contenders if keys_in(c.target.system, key)]
        # A share cannot be doubled.
        if (
            having
            and (kind := parameters.kinds()[parameters.expand(key)[0]]).dimension
            is not Dimension.RATIO
        ):
            factor = 0.5 if kind.slower > 0 else 2.0
            axis = Axis(key, "figure", kind.dimension, np.array([1.0, factor]), relative=True)
            both = structs.replace(
                sweep, contenders=having, axes=[axis], method="simulator", intervals=False
            )
            found += _levers(run_sweep(both), factor)
    groups = list(dict.fromkeys((lever.workload, lever.system) for lever in found))
    return sorted(found, key=lambda v: (groups.index((v.workload, v.system)), -v.gain))


def _levers(grid: Grid, factor: float) -> Iterator[Lever]:
    sweep, values = grid.sweep, scores(grid)
    for row, name in enumerate(row_names(grid)):
        for index, contender in enumerate(sweep.contenders):
            if np.isfinite(values[row, index]).all():
                limits = grid.columns["limit"][row, index] if row < len(sweep.workloads) else ()
                before, after = [grid.limits[limit] for limit in limits] or ["", ""]
                yield Lever(
                    workload=name,
                    system=contender.name,
                    key=sweep.axes[0].key,
                    factor=factor,
                    gain=float(values[row, index, 0] / values[row, index, 1]),
                    limit_before=before,
                    limit=after,
                )
