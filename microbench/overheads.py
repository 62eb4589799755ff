"""What commands cost when they do next to nothing: issuing, starting, handing over, waking up."""

from collections.abc import Iterator
from functools import partial

from hetsim.calibrate.probe import KIB, MIB, PlanBuilder, Probe, ProbeContext, Recipe, recipe
from hetsim.core.workload import DeviceKind

from .memory import add_mark


def commands(
    device: DeviceKind,
    script: str,
    count: int,
    queues: int,
    behind: int,
    groups: int,
    pageable: bool = False,
) -> Probe:
    """Issue `script` `count` times, dealt to `queues` queues.

    Its letters are `k`ernel,  `u`p, `d`own and `w`ait; a capital reuses its queue's memory, or
    its kernel's arguments. `M` is such a kernel with more buffers, and `W` waits only when every
    queue has had its turn.
    Kernels have `groups` work-groups.
    If the commands queue `behind` a copy of that many bytes, the host's cost is hidden and the
    device's shows.
    """
    plan = PlanBuilder()
    if behind:
        plan.copy(True, behind, device=device)
    for index in range(count):
        queue = index % queues
        for letter in script:
            if letter in "kKM":
                add_mark(plan, device, groups, queue, index * letter.islower(), letter == "M")
            elif letter in "wW":
                if letter == "w" or queue == queues - 1:
                    plan.wait()
            else:
                slot = queue if letter.isupper() else index
                plan.copy(letter in "uU", 4 * KIB, queue, pageable, slot, device)
    return plan.probe()


def maps(device: DeviceKind, size: int, count: int) -> Probe:
    """Hand a mapped buffer to the device and back, around a kernel, `count` times."""
    plan = PlanBuilder()
    x = plan.memory("mapped", size, device, source=True)
    for _ in range(count):
        plan.map(x, release=True)
        add_mark(plan, device)
        plan.map(x, release=False)
        plan.wait()
    return plan.probe()


BUILDERS = (commands, maps)


# Each train is a script, a count, a number of queues, and whether it is behind a long copy.
EVERYWHERE = (
    ("k", 1, 1, False), ("k", 32, 1, False), ("kw", 16, 1, False), ("ukd", 16, 1, False),
    ("ukdw", 16, 1, False), ("kdw", 1, 1, False), ("UKDw", 16, 1, False), ("K", 32, 1, False),
    ("k", 32, 1, True), ("ukd", 16, 1, True), ("UKDw", 64, 1, False),
)  # fmt: skip
ON_A_GPU = (
    ("k", 32, 4, False), ("u", 32, 1, True), ("d", 32, 1, True), ("ukd", 1, 1, False),
    ("ukd", 16, 4, False), ("ukd", 16, 16, False), ("UUKDD", 96, 4, False), ("uw", 16, 1, False),
    ("dw", 16, 1, False), ("ukd", 64, 4, False), ("UUKDD", 32, 8, False), ("UD", 32, 1, False),
    ("K", 64, 1, False), ("UKD", 32, 4, False), ("KKD", 256, 3, False), ("UKKKDw", 96, 1, False),
    ("M", 32, 1, False), ("MMD", 128, 4, False), ("MDW", 128, 8, False), ("UMDW", 32, 4, False),
)  # fmt: skip
PAGEABLE = (("UKDw", 1), ("UUKDD", 4), ("ukd", 2))
LONGEST_QUICK = 96
"""A quick calibration leaves out trains of more commands: they take most of the fit's time."""


def recipes(context: ProbeContext) -> Iterator[Recipe]:
    for device, facts in context.devices.items():
        on_device = partial(recipe, commands, device=device, groups=2 * facts.units)
        long, is_gpu = context.size(device, 16 * MIB), device == "gpu"
        for script, count, queues, behind in EVERYWHERE + ON_A_GPU * is_gpu:
            if not context.quick or count * len(script) <= LONGEST_QUICK:
                yield on_device(script=script, count=count, queues=queues, behind=long * behind)
        for script, queues in PAGEABLE * is_gpu:
            yield on_device(script=script, count=16, queues=queues, behind=0, pageable=True)
        if device == "cpu" or context.zero_copy:
            for size, count in ((64 * KIB, 1), (64 * KIB, 8), (context.size(device, 64 * MIB), 1)):
                yield recipe(maps, device=device, size=size, count=count)
