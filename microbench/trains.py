"""Commands that wait behind a long kernel until all are enqueued, so only device costs show."""

from collections.abc import Iterator
from functools import partial

from hetsim.calibrate.probe import KIB, MIB, PlanBuilder, Probe, ProbeContext, Recipe, recipe
from hetsim.core.plan import Region

from .memory import add_mark
from .overlap import GROUP_BYTES, add_churn, alone

COUNT = 48
GATE_SECONDS = 1.5e-3


def gated(script: str, size: int, queues: int, groups: int, steps: int) -> Probe:
    """Repeat `script` behind a kernel of `steps`. Its letters are as in `overheads.commands`."""
    plan = PlanBuilder()
    add_churn(plan, "gpu", GROUP_BYTES, steps)
    plan.gate()
    for index in range(COUNT):
        for letter in script:
            if letter == "k":
                add_mark(plan, "gpu", groups, index % queues, index)
                continue
            h2d = letter == "u"
            host = plan.memory("pinned", COUNT * size, source=h2d)
            on_device = plan.memory("device", size, source=not h2d, slot=1 + index)
            ends = Region(host.name, index * size, size), Region(on_device.name, 0, size)
            plan.transfer(h2d, *ends, index % queues)
    return plan.probe()


BUILDERS = (gated,)

QUICK = (("k", 4 * KIB, 1), ("u", 4 * KIB, 1), ("d", 4 * KIB, 1), ("ukd", 4 * KIB, 1))
FULL = (("ukd", 300 * KIB, 8), ("ukd", 600 * KIB, 4), ("ukd", MIB, 2), ("ukd", MIB, 3))


def recipes(context: ProbeContext) -> Iterator[Recipe]:
    if (gpu := context.devices.get("gpu")) and not gpu.unified:
        gate = partial(recipe, alone, device="gpu", size=GROUP_BYTES)
        steps = context.steps(lambda steps: gate(steps=steps), GATE_SECONDS)
        for script, size, queues in QUICK + FULL[: 2 if context.quick else None]:
            shape = {"size": size, "queues": queues, "groups": 2 * gpu.units, "steps": steps}
            yield recipe(gated, script=script, **shape)
