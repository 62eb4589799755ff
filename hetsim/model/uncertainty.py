"""How wrong a prediction may be: the plan run again with everything slow, and everything fast.

Figures move by their own spreads. What follows is assumed, for what no figure covers.
"""

import math
from functools import partial

from hetsim.core.features import SECTOR
from hetsim.core.plan import Copy, Launch, Plan
from hetsim.core.system import System, parameters
from hetsim.model.kernel.occupancy import stretch
from hetsim.model.simulator.streams import simulate

LEAST_SPREAD = 0.02
"""The same run differs by this much from one day to the next."""
SHARED_LINK = 0.035
"""Other users of the host's memory can only slow a link."""
HOST = 0.25, 0.4
"""A command costs the host more, or less, with what runs on the other thread of its core."""
PAGEABLE = 0.2
"""The staging rate follows what else the host's memory is doing."""
CHUNKED = 0.03, 0.12
"""Short copies and kernels hinder one another more than long ones do."""
CHUNKED_PAGEABLE = 0.2, 0.28
"""The staging thread stalls between copies, by amounts that follow no size or order closely."""
CO_RUN = 0.07, 0.25
"""A short CPU kernel beside a busy GPU waits for its slowest core."""
BUSY_CO_RUN = 0.35
"""And it takes longer still beside a GPU that streams its share, or works on it across a link."""


def least_spreads(plan: Plan, system: System) -> tuple[float, float]:
    """How far below and above the prediction the interval reaches, at least."""
    commands = [command for command, _ in plan.commands()]
    staged = system.link and any(isinstance(c, Copy) and c.pageable for c in commands)
    launches = {(c.device, c.queue) for c in commands if isinstance(c, Launch)}
    chunked = sum(device == "gpu" for device, _ in launches) > 1
    pinned = LEAST_SPREAD, SHARED_LINK if system.link else LEAST_SPREAD
    whole, in_chunks = ((PAGEABLE, PAGEABLE), CHUNKED_PAGEABLE) if staged else (pinned, CHUNKED)
    below, above = in_chunks if chunked else whole
    if len({device for device, _ in launches}) > 1:
        on_gpu = (c.work for c in commands if isinstance(c, Launch) and c.device == "gpu")
        busy = system.link and (chunked or any(work.mapped for work in on_gpu))
        return max(below, CO_RUN[0]), max(above, BUSY_CO_RUN if busy else CO_RUN[1])
    return below, above


UNTIMED = {"gpu": 3.0, "cpu": 6.0}
"""How many times its roofline a kernel that was never timed may take."""
UNSTATED = 4.0
"""And how many times that again, if nobody gave its arithmetic."""
FROM_SOURCE = {"gpu": (0.3, 0.7), "cpu": (1.8, 1.8)}
"""The spread of a time from source, below and above, on a processor whose costs were measured."""
TYPICAL_COSTS = 0.5
"""And its further spread where they are another processor's."""
FEW_GROUPS = 1.0
"""And where it leaves units idle, so that nothing but latencies counts."""
RESCALED = 0.3
"""A time carried across a factor f in rate or bandwidth is uncertain by f to this power."""
OTHER_PROCESSOR = 0.3
"""The further spread of a time that is carried to a processor of another name."""
REREAD = 0.1
"""The spread of zero-copy traffic that depends on rereads or on alignment."""
SCATTERED, COUNTED = 0.5, 0.03
"""How much more may cross a link than a workload declares, and than its source was seen to move."""
UNDERFILLED = 0.3
"""The spread of the time that a launch loses, or did when timed, by not filling the device."""


def interval(plan: Plan, system: System, seconds: float) -> tuple[float, float]:
    """Bounds that hold the measured time nine times in ten, around the predicted `seconds`."""
    low, high = (
        simulate(plan, leaning, partial(kernel_scale, system, way)).seconds
        for way, leaning in _ends(system)
    )
    below, above = least_spreads(plan, system)
    return min(low, seconds / (1 + below)), max(high, seconds * (1 + above))


_latest: list[tuple[System, list[tuple[int, System]]]] = []


def _ends(system: System) -> list[tuple[int, System]]:
    """The system at its fast and its slow end. Most plans in a row are for the same system."""
    for known, ends in _latest[:]:
        if known is system:
            return ends
    ends = [(way, _leaning(system, way)) for way in (-1, 1)]
    _latest[:] = [(system, ends)]
    return ends


def _leaning(system: System, way: int) -> System:
    """The system with each figure at its slow (1) or its fast (-1) end."""
    values = {}
    for key, origin in system.origins.items():
        slower, value = parameters.kinds()[key].slower, parameters.get(system, key)
        # An untimed kernel's own bounds cover the efficiency, and a timed one does not use it.
        if origin.spread and slower and value is not None and "efficiency" not in key:
            value *= (1 + max(origin.spread, HOST[way > 0] * ("enqueue" in key.split(".")))) ** (
                way * slower
            )
            values[key] = (
                min(value, 1.0)
                if parameters.is_share(key)
                else max(value, 1.0 * key.endswith("norm_exponent"))
            )
    return parameters.replaced(system, values)


def kernel_scale(system: System, way: int, launch: Launch) -> float:
    """The factor on a launch's time at the slow (1) or the fast (-1) end."""
    work, timing, now = launch.work, launch.timing, system.processor(launch.device)
    reread = work.mapped_reads > 1.05 * work.mapped_inputs
    crooked = work.misaligned_reads + work.misaligned_writes > 0
    crooked |= SECTOR * (work.sparse_reads + work.sparse_writes) > 0.05 * work.mapped
    over_link = system.link and launch.device == "gpu" and work.mapped
    spread = REREAD if over_link and (reread or crooked) else 0.0
    spread += (COUNTED if work.counts else SCATTERED) if over_link and way > 0 else 0.0
    if timing is None and work.counts:
        key = f"{launch.device}.{'cores' if now.cores else 'warps'}.functions.div"
        measured = key in system.origins and system.origins[key].source == "measured"
        kind = "cpu" if now.cores else launch.device
        own = FROM_SOURCE[kind][way > 0], TYPICAL_COSTS * (not measured)
        idle = FEW_GROUPS * max(0.0, 1 - work.groups / now.units)
        return float((1 + math.hypot(spread, work.counts.spread, idle, *own)) ** way)
    if timing is None:
        slowest = UNTIMED[launch.device] * (1 if work.flops else UNSTATED)
        if launch.device == "cpu":
            # Code that is not vectorised does about one operation a cycle on each core.
            roofline = work.flops / now.rate(work.precision) / now.kernels.efficiency
            roofline = max(roofline, work.bytes / now.bandwidth, 1e-30)
            slowest = max(slowest, work.flops / (now.units * now.clock) / roofline)
        fastest = (
            now.kernels.efficiency if work.flops * now.bandwidth > work.bytes * now.fp32 else 0.9
        )
        return (slowest if way > 0 else min(fastest, 0.9)) * (1 + spread) ** way
    then = timing.processor
    apart = max(abs(math.log(now.fp32 / then.fp32)), abs(math.log(now.bandwidth / then.bandwidth)))
    idle = abs(1 / stretch(work, now) - 1 / stretch(timing.work, then))
    spreads = (
        spread,
        timing.spread,
        UNDERFILLED * idle,
        math.expm1(RESCALED * apart),
        OTHER_PROCESSOR * (now.name != then.name),
    )
    return float((1 + math.hypot(*spreads)) ** way)
