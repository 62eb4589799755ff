"""Typical kernel structures: straight-line code, loops between barriers, and short work-groups."""

from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hetsim.calibrate.probe import (
    GROUP,
    MIB,
    Expectation,
    PlanBuilder,
    Probe,
    ProbeContext,
    Recipe,
    pattern,
    recipe,
)
from hetsim.core.plan import Fill, Work
from hetsim.core.workload import DeviceKind

from . import memory
from .loops import needing_instruction_costs

SOURCE = Path(__file__).with_suffix(".cl")
WORDS = 4096


def _floats(index: NDArray[Any]) -> NDArray[Any]:
    return pattern(index).view(np.float32)


def shaped(device: DeviceKind, kernel: str, steps: int, groups: int, items: int) -> Probe:
    """One of the kernels in shapes.cl whose input stays in L1. `tiled` and `passing` loop `steps`
    times.
    """
    plan = PlanBuilder()
    x = plan.memory("device", 4 * WORDS, device, source=True)
    y = plan.memory("device", 4 * groups * items, device, source=False)

    def results(item: NDArray[np.int64]) -> NDArray[Any]:
        if kernel == "tree":
            return np.full(len(item), _floats(np.arange(1024)).mean())
        if kernel == "clamped":
            index = np.minimum(np.add.outer(item % WORDS, range(8)), WORDS - 1)
            return np.asarray(_floats(index).sum(axis=1))
        return np.full(len(item), steps * (16 if kernel == "tiled" else 1))

    plan.expect(Expectation(y, results, 1e-3))
    work = Work(groups=groups, group_size=items)
    plan.launch(SOURCE, kernel, [x, y, steps or groups * items, 1.0], work)
    return plan.probe(solo=True)


def brief(device: DeviceKind, size: int, items: int) -> Probe:
    """Short-lived work-groups of `items` work-items read `size` bytes, one word per work-item."""
    plan, groups = PlanBuilder(), size // (4 * items)
    x = plan.memory("device", size, device, source=True)
    y = plan.memory("device", 4 * groups, device, source=False)
    plan.expect(Expectation(y, lambda group: pattern(group * items + 1)))
    plan.launch(SOURCE, "brief", [x, y, 1, 1.0], Work(groups=groups, group_size=items))
    return plan.probe(solo=True)


def blended(device: DeviceKind, size: int, traffic: int, steps: int) -> Probe:
    """Read `traffic` bytes from a buffer of `size`, with `steps` of arithmetic per 64 bytes."""
    plan, groups, mask = PlanBuilder(), traffic // (64 * GROUP), size // 16 - 1
    x = plan.memory("device", size, device, source=True)
    y = plan.memory("device", 4 * groups, device, source=False)

    def sums(group: NDArray[np.int64]) -> NDArray[Any]:
        vectors = np.add.outer(4 * GROUP * group + steps, GROUP * np.arange(4)) & mask
        return np.asarray(_floats(np.add.outer(4 * vectors, range(4))).sum(axis=(1, 2)))

    plan.expect(Expectation(y, sums, 1e-3))
    plan.launch(SOURCE, "blended", [x, y, mask, steps, 1.0], Work(groups=groups, group_size=GROUP))
    return plan.probe(solo=True)


def queued(device: DeviceKind, size: int, count: int) -> Probe:
    """The shortest kernel, `count` times, all issued while the device still fills `size` bytes."""
    plan = PlanBuilder()
    y = plan.memory("device", size, device, source=False)
    for _ in range(4):
        plan.add(
            Fill(name="fill", queue=f"{device}.0", device=device, bytes=size, allocation=y.name)
        )
    for _ in range(count):
        memory.add_mark(plan, device)
    return plan.probe(solo=True)


BUILDERS = (shaped, brief, blended, queued)


def recipes(context: ProbeContext) -> Iterator[Recipe]:
    for device in needing_instruction_costs(context):
        info = context.devices[device]
        is_gpu, units = info.kind == "gpu", info.units
        shapes = [
            (kernel, 0, (1024 if is_gpu else 128) * units, GROUP) for kernel in ("tree", "clamped")
        ]
        shapes += [
            ("tiled", 64 if is_gpu else 8, 16 * units, GROUP),
            ("passing", 512 if is_gpu else 128, 16 * units, GROUP),
        ]
        if is_gpu:
            shapes += [("passing", 1024, units, items) for items in (32, GROUP)]
            shapes += [("tiled", 256, units, GROUP)]
            yield recipe(queued, device=device, size=context.size(device, 256 * MIB), count=8)
            for items in (64, 128, GROUP):
                yield recipe(
                    brief, device=device, size=context.size(device, 128 * MIB), items=items
                )
        elif not context.quick:
            big = context.size(device, 256 * MIB)
            for size, steps in product((4 * WORDS, big), (1, 4, 12)):
                yield recipe(blended, device=device, size=size, traffic=big, steps=steps)
        for kernel, steps, groups, items in shapes:
            shape = {"steps": steps, "groups": groups, "items": items}
            yield recipe(shaped, device=device, kernel=kernel, **shape)
