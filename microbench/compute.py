"""Peak arithmetic rates."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hetsim.calibrate.probe import (
    GROUP,
    Expectation,
    PlanBuilder,
    Probe,
    ProbeContext,
    Recipe,
    recipe,
)
from hetsim.core.plan import Work
from hetsim.core.workload import DeviceKind, Precision

SOURCE = Path(__file__).with_suffix(".cl")
PRECISIONS: tuple[Precision, ...] = ("fp32", "fp64", "int32")
CHAINS, UNROLLED = 10, 32


def peak(device: DeviceKind, precision: Precision, width: int, groups: int, steps: int) -> Probe:
    """Each work-item takes `steps` multiply-adds on each of its chains of `width` lanes."""
    plan, steps = PlanBuilder(), max(steps, UNROLLED)
    y = plan.memory("device", 4 * groups * GROUP, device, source=False)

    def sums(item: NDArray[np.int64]) -> NDArray[Any]:
        chains = np.add.outer(np.add.outer([0, 1], range(width)), range(CHAINS)).astype(np.uint32)
        for _ in range(steps if precision == "int32" else 0):
            chains = chains * chains + 1
        chains += 0 if precision == "int32" else steps
        return np.asarray(chains.sum(axis=(1, 2), dtype=np.uint32))[item % 2]

    plan.expect(Expectation(y, sums))
    flops = 2 * CHAINS * width * steps * groups * GROUP
    work = Work(groups=groups, group_size=GROUP, flops=flops, precision=precision)
    defines = {"KIND": PRECISIONS.index(precision), "WIDTH": width}
    plan.launch(SOURCE, "peak", [y, steps, 1], work, defines=defines)
    return plan.probe(solo=True)


BUILDERS = (peak,)


def _peak(settings: dict[str, Any], steps: int) -> Recipe:
    return recipe(peak, **settings, steps=steps)


def recipes(context: ProbeContext) -> Iterator[Recipe]:
    for device, info in context.devices.items():
        for precision in PRECISIONS:
            if precision != "fp64" or info.fp64:
                width = max(1, info.vector_width // (2 if precision == "fp64" else 1))
                groups = info.units * (48 if info.kind == "gpu" else 16)
                settings = {
                    "device": device,
                    "precision": precision,
                    "width": width,
                    "groups": groups,
                }
                yield _peak(settings, context.steps(partial(_peak, settings), 4e-3))
