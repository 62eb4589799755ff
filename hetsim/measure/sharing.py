"""Finding by timing how to allocate mapped memory so that the driver makes no hidden copy."""

import math
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

import numpy as np

from hetsim.core.errors import HetsimError
from hetsim.core.plan import Work
from hetsim.core.system import System
from hetsim.core.workload import DeviceKind
from hetsim.measure.driver_checks import SOURCE, TRIES, filled_arena
from hetsim.measure.plan_builder import MIB, PlanBuilder
from hetsim.opencl.executor import Job
from hetsim.opencl.machine import Machine
from hetsim.opencl.sharing import sharing_methods

SMALL, LARGE = 4096, 32 * MIB
MOST_TRIES, PATIENCE = 40, 1.0
"""An unclear comparison is repeated up to this many times, or for this many seconds."""


def share_memory(machine: Machine, system: System | None = None) -> bool:
    """Choose how each device's mapped buffers are allocated. Returns whether the GPU has zero-copy.

    If `system`, a calibration of this machine, is given, its choices are used, so that every run
    agrees with it. Otherwise each method is timed, and the first that copies nothing is kept.
    """
    zero_copy: dict[DeviceKind, bool] = {}
    for kind, runtime in machine.runtimes.items():
        if system and (processor := system.gpu if kind == "gpu" else system.cpu):
            methods = sharing_methods(runtime)
            machine.sharing[kind] = next(
                (m for m in methods if m == processor.mapped_by), methods[0]
            )
            zero_copy[kind] = processor.zero_copy
        else:
            zero_copy[kind] = _find_method(machine, kind)
    if system and system.gpu and "gpu" in machine.runtimes:
        machine.set_integrated(system.link is None)
    return zero_copy.get("gpu", False)


def _find_method(machine: Machine, kind: DeviceKind) -> bool:
    for method in sharing_methods(machine[kind]):
        machine.sharing[kind] = method
        with suppress(HetsimError):  # if the driver fails at this method, try the next
            if _copies_nothing(machine, kind):
                return True
    del machine.sharing[kind]
    return False


def _copies_nothing(machine: Machine, kind: DeviceKind) -> bool:
    """Whether a kernel can change one word of a mapped buffer without the rest being moved."""
    large = min(LARGE, machine[kind].device.largest_allocation // SMALL * SMALL)
    arena, jobs = filled_arena(machine, large), []
    for size in (SMALL, large):
        builder = PlanBuilder()
        x = builder.memory("mapped", size, kind, source=False)
        builder.map(x, release=False)
        builder.wait()
        builder.map(x, release=True)
        builder.launch(SOURCE, "touch", [x], Work(groups=1, group_size=1))
        builder.map(x, release=False)
        jobs.append(Job(builder.probe().plan, arena))
        # The host and the kernel must see each other's writes.
        arena.block(x).view()[0] = 41
        jobs[-1].run()
        if not np.array_equal(arena.block(x).view()[:1], [42]):
            return False
    builder = PlanBuilder()
    builder.copy(True, large, device=kind)
    jobs.append(Job(builder.probe().plan, arena))
    return size_is_free([job.run for job in jobs])


def size_is_free(
    timers: Sequence[Callable[[], float]], clock: Callable[[], float] = time.monotonic
) -> bool:
    """Whether a large buffer costs under a quarter of a copy more than a small one.

    `timers` time the small buffer's round trip, the large one's, and a copy of the large one. They
    take turns, and each counts with its fastest run, because noise only adds time. A driver that
    moves the data needs two copies or more. One burst of noise can imitate that, so a verdict of
    "copied" is given only after many more runs than one of "free".
    """
    fastest, deadline = [math.inf] * len(timers), clock() + PATIENCE
    for done in range(1, MOST_TRIES + 1):
        fastest = [min(best, timer()) for best, timer in zip(fastest, timers, strict=True)]
        small, large, copy = fastest
        # While noise inflates the other two, the large buffer can look free by comparison.
        steady = small < 2 * large
        if done >= TRIES and steady and large - small < copy / 4:
            return True
        if done >= 2 * TRIES and clock() > deadline:
            break
    return large - small < copy / 4
