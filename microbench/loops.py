"""Whether a CPU driver vectorises loops across work-items, and how widely.

A driver can vectorise only within a work-group. So the same chain of multiply-adds is timed in
work-groups of one work-item and of many, and the ratio of the two is the number of SIMD lanes used.
"""

from collections.abc import Iterator
from pathlib import Path

from hetsim.calibrate.probe import Expectation, PlanBuilder, Probe, ProbeContext, Recipe, recipe
from hetsim.core.plan import Work
from hetsim.core.workload import DeviceKind

SOURCE = Path(__file__).with_suffix(".cl")
WIDE_GROUP = 64
"""Work-items that fill a whole number of vectors on any CPU."""
STEPS = 4096
"""The chain's length. It is far longer than an out-of-order core can look ahead."""
VECTORISED = 2.5
"""A speed-up from which loops count as vectorised. The narrowest vectors have four lanes."""


def chain(device: DeviceKind, divergent: bool, steps: int, groups: int, items: int) -> Probe:
    """Each of the `items` in a work-group runs a loop of `steps` dependent multiply-adds."""
    plan = PlanBuilder()
    y = plan.memory("device", 4 * groups * items, device, source=False)
    plan.expect(Expectation(y, lambda index: index % 32 + steps, tolerance=1e-6))
    kernel = "divergent_loop" if divergent else "uniform_loop"
    plan.launch(SOURCE, kernel, [y, steps, 1.0, 0], Work(groups=groups, group_size=items))
    return plan.probe(solo=True)


BUILDERS = (chain,)


def _chain(context: ProbeContext, device: DeviceKind, divergent: bool, items: int) -> Recipe:
    groups = context.devices[device].units * (256 if items == 1 else 32)
    return recipe(
        chain, device=device, divergent=divergent, steps=STEPS, groups=groups, items=items
    )


def _vectorises_loops(context: ProbeContext, device: DeviceKind) -> bool:
    def seconds_per_item(items: int) -> float:
        loop = _chain(context, device, False, items)
        return context.time(loop) / (int(loop.settings["groups"]) * items)

    return seconds_per_item(1) > VECTORISED * seconds_per_item(WIDE_GROUP)


def needing_instruction_costs(context: ProbeContext) -> list[DeviceKind]:
    """The devices on which to measure what each instruction costs.

    A quick calibration leaves those probes out and relies on typical costs. The typical costs of a
    CPU are those of scalar loops, so a driver that vectorises loops is measured even then.
    """
    return [
        device
        for device, info in context.devices.items()
        if not context.quick or (info.kind == "cpu" and _vectorises_loops(context, device))
    ]


def recipes(context: ProbeContext) -> Iterator[Recipe]:
    for device, info in context.devices.items():
        if info.kind == "cpu":
            for divergent, items in ((False, 1), (False, WIDE_GROUP), (True, WIDE_GROUP)):
                yield _chain(context, device, divergent, items)
