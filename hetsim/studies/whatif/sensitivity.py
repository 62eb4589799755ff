"""Which hardware parameter matters most: each is made twice as good in turn, with a new search."""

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


class Sensitivity(Struct, frozen=True, kw_only=True):
    """What is gained by making one hardware parameter twice as good."""

    workload: str
    system: str
    key: str  # the parameter
    factor: float  # what it was multiplied by: 2 for a rate or a size, 0.5 for a delay
    gain: float  # how many times better the objective becomes
    limit_before: str  # the bottleneck before the change
    limit: str  # the bottleneck after the change


def sensitivities(sweep: Sweep) -> list[Sensitivity]:
    """For the usual parameters and the varied ones: by workload and system, best first."""
    varied = [axis.key for axis in sweep.axes if axis.kind == "hardware"]
    found: list[Sensitivity] = []
    for key in dict.fromkeys([*varied, *KEYS]):
        having = [c for c in sweep.configurations if keys_in(c.target.system, key)]
        if not having:
            continue
        kind = parameters.kinds()[parameters.expand(key)[0]]
        if kind.dimension is Dimension.RATIO:  # A share cannot be doubled.
            continue
        factor = 0.5 if kind.slower > 0 else 2.0
        axis = Axis(key, "hardware", kind.dimension, np.array([1.0, factor]), relative=True)
        before_and_after = structs.replace(
            sweep, configurations=having, axes=[axis], method="simulator", intervals=False
        )
        found += _gains(run_sweep(before_and_after), factor)
    groups = list(dict.fromkeys((entry.workload, entry.system) for entry in found))
    return sorted(found, key=lambda v: (groups.index((v.workload, v.system)), -v.gain))


def _gains(grid: Grid, factor: float) -> Iterator[Sensitivity]:
    sweep, values = grid.sweep, scores(grid)
    for row, name in enumerate(row_names(grid)):
        for index, configuration in enumerate(sweep.configurations):
            if np.isfinite(values[row, index]).all():
                limits = grid.columns["limit"][row, index] if row < len(sweep.workloads) else ()
                before, after = [grid.limits[limit] for limit in limits] or ["", ""]
                yield Sensitivity(
                    workload=name,
                    system=configuration.name,
                    key=sweep.axes[0].key,
                    factor=factor,
                    gain=float(values[row, index, 0] / values[row, index, 1]),
                    limit_before=before,
                    limit=after,
                )
