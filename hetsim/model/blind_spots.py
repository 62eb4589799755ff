"""Spreads for kinds of plan in which validation shows effects that the model leaves out.

A pair is how far a measurement may lie below the prediction, and above it.
"""

from hetsim.core.plan import Copy, Launch, Plan
from hetsim.core.system import System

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
