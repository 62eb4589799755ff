"""What PyTorch's profiler costs the host, as far as its trace shows.

CUPTI intercepts every call of the CUDA runtime and driver and numbers it, though most never reach
the trace. The costs are multiples of the trace's own median launch, so that they follow the host.
They are the means of two hosts: see `overhead` in benchmarks/trace_accuracy.py.
"""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate
from operator import attrgetter
from statistics import median

from hetsim.core.trace import Activity, HostCall

PER_CALL, PER_OPERATOR = 0.1, 0.31
"""The cost of intercepting a call, and of recording an operator."""
BLOCKED = 30e-6
"""A launch that takes longer was waiting for something."""
LONGEST_SETUP = 1e-3


def mark_overhead(
    calls: Sequence[HostCall],
    activities: Sequence[Activity],
    operators: list[float],
    pauses: list[tuple[float, float]],
) -> float:
    """Set each call's `overhead`, and return how long the profiler's setup held up the first.

    `operators` began at these times, and the profiler reported `pauses` of (start, seconds).
    """
    issued = {activity.call: activity for activity in activities}
    issuing = sorted((call for call in calls if call.id in issued), key=attrgetter("start"))
    launches = [c.end - c.start for c in issuing if issued[c.id].kind == "kernel"]
    if not (prompt := [seconds for seconds in launches if seconds < BLOCKED]):
        return 0.0
    launch, first = median(prompt), issuing[0]
    operators, pauses = sorted(operators), sorted(pauses)
    starts, paused = [at for at, _ in pauses], [0.0, *accumulate(took for _, took in pauses)]
    for call in calls:
        count = PER_CALL * (call.id - first.id) + PER_OPERATOR * bisect_right(operators, call.start)
        call.overhead = launch * count + paused[bisect_right(starts, call.start)]
    if not starts or starts[0] > first.start:
        return 0.0
    # Its first request for a buffer comes with the first command, which then waits for the rest.
    alike = [c for c in issuing[1:] if issued[c.id].name == issued[first.id].name]
    own, *leads = (min(c.end, issued[c.id].start) - c.start for c in (first, *alike))
    return min(max(0.0, own - min(leads, default=launch)), LONGEST_SETUP)
