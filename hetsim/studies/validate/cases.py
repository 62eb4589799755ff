"""Drawing validation cases from a seed. The ranges here and in the workloads are the protocol."""

import math
import random
from collections.abc import Iterator, Sequence

from msgspec import structs

from hetsim.core.errors import NotApplicableError
from hetsim.core.plan import Timings
from hetsim.core.strategy import HostMemory, IssueOrder, Strategy
from hetsim.core.system import System
from hetsim.core.workload import Workload
from hetsim.core.workload.files import load_workload
from hetsim.prediction.predictor import Predictor

CHUNKS = (2, 64)
STREAMS = (2, 3, 4, 8)
ORDERS: tuple[IssueOrder, ...] = ("chunk", "chunk", "stage")
SHARE_OF_EVEN = (0.5, 1.5)
"""A co-run's CPU share, as a multiple of the share at which both sides would finish together."""
LONGEST = 0.04
"""A size is halved until the plain run's roofline time is under this many seconds."""
BELOW_RANGE = 64
"""Once a size is this many times below its range, the other parameters are halved instead."""
SLOWEST_MEASURED = 0.15
"""A size whose kernels turn out to take more seconds than this is made smaller again."""
SHORT_PASS, SHORT, SHORT_CHUNKS = 3, (0.2e-3, 0.8e-3), 16
"""In every third pass over the workloads, a size is halved further if that brings it under a limit
drawn from this range. Such a size has at most so many chunks: more would take longer to issue."""
LONGEST_ON_CPU = 0.1
"""Beside a GPU, the CPU takes part only where it alone needs no more seconds than this."""
LEAST_SHARE_ALONE = 0.2
"""It also runs alone where its even share is at least this. Slower, it is never the choice."""


def _log_uniform(rng: random.Random, low: float, high: float) -> float:
    return math.exp(rng.uniform(math.log(low), math.log(high)))


def draw_sizes(
    workloads: Sequence[Workload], system: System, count: int, seed: int
) -> Iterator[Workload]:
    """`count` instances, of each workload in turn, with parameters drawn from its ranges.

    Without ranges, the dividing parameter goes from half to twice its value. It is never a power
    of two, as calibration's sizes are.
    """
    rng = random.Random(seed)
    for index in range(count):
        workload = workloads[index % len(workloads)]
        ranges, scaled = dict(workload.ranges), _scaled(workload)
        if scaled and not ranges:
            ranges[scaled] = max(1, workload.params[scaled] / 2), 2 * workload.params[scaled]
        params = {name: _log_uniform(rng, *bounds) for name, bounds in ranges.items()}
        params = {
            k: round(v) if isinstance(workload.params[k], int) else v for k, v in params.items()
        }
        drawn = load_workload(workload, params)
        for name, least in _floors(drawn):
            drawn = _halved(drawn, name, system, LONGEST, 2 * least)
        if scaled and (index // len(workloads) + 1) % SHORT_PASS == 0:
            limit, least = _log_uniform(rng, *SHORT), drawn.params[scaled] / 16
            short = _halved(drawn, scaled, system, limit, max(least, 4 * CHUNKS[1]))
            drawn = short if _roofline(short, system) <= SHORT[1] else drawn
        yield _off_power_of_two(drawn)


def _scaled(workload: Workload) -> str | None:
    """The parameter that sets the workload's size."""
    return workload.divide or next(iter(workload.ranges), None)


def _floors(workload: Workload) -> list[tuple[str, float]]:
    """The parameters to halve for a slow processor, in order, and how far each may fall.

    The size goes first, but only so far: a few work-items with a long loop are no GPU workload.
    Then the other drawn parameters fall to the low ends of their ranges, and then the size again.
    """
    if (scaled := _scaled(workload)) is None:
        return []
    lows, smallest = {name: low for name, (low, _) in workload.ranges.items()}, 2 * CHUNKS[1]
    first = max(smallest, lows.pop(scaled, 0) / BELOW_RANGE)
    whole = [(k, max(low, 1)) for k, low in lows.items() if isinstance(workload.params[k], int)]
    return [(scaled, first), *whole, (scaled, smallest)]


def _off_power_of_two(workload: Workload) -> Workload:
    name = _scaled(workload)
    if name and math.log2(workload.params[name]) % 1 == 0:
        return load_workload(workload, {name: workload.params[name] + 1})
    return workload


def shortened(workload: Workload, seconds: float) -> Workload:
    """A size that should take about `LONGEST`, if this one was measured at far more `seconds`.

    The roofline can be far too hopeful for a slow GPU.
    """
    if seconds <= SLOWEST_MEASURED:
        return workload
    params = dict(workload.params)
    for name, least in _floors(workload):
        while seconds > LONGEST and params[name] >= 2 * least:
            params[name], seconds = params[name] // 2, seconds / 2
    return _off_power_of_two(load_workload(workload, params))


def _halved(workload: Workload, name: str, system: System, limit: float, least: float) -> Workload:
    while workload.params[name] >= least and _roofline(workload, system) > limit:
        workload = load_workload(workload, {name: workload.params[name] // 2})
    return workload


def _roofline(workload: Workload, system: System, mode: str | None = None) -> float:
    strategy = Strategy("cpu" if mode == "cpu" or not system.gpu else "copy")
    try:
        return Predictor(workload, system, Timings()).seconds(strategy)
    except NotApplicableError:
        return math.inf if mode else 0.0


def cpu_may_take_part(workload: Workload, system: System) -> bool:
    """Whether it is worth timing the CPU at all, to see if it is under `LONGEST_ON_CPU`."""
    return _roofline(workload, system, "cpu") <= 3 * LONGEST_ON_CPU


def _may_share(alone: Strategy, system: System) -> bool:
    """Whether a co-run's GPU may run this way. Without a link, streams have nothing to hide."""
    if alone.mode == "zero-copy":
        return system.processor("gpu").zero_copy
    return alone.host_memory == "pinned" and (alone.mode == "copy" or system.link is not None)


def why_not_drawn(mode: str, workload: Workload, system: System) -> str:
    """The reason why `draw_strategies` gave no strategy of this mode."""
    if not system.gpu:
        return "the calibration has no GPU"
    if mode in ("co-run", "cpu") and not system.cpu:
        return "the calibration has no CPU device"
    if mode != "cpu" and (not workload.divide or workload.params[workload.divide] < 2):
        return "the workload has no parameter to 'divide'"
    return "at the sizes drawn, the CPU is too slow beside the GPU to be worth timing"


def draw_strategies(
    rng: random.Random, workload: Workload, system: System, even_share: float | None
) -> list[Strategy]:
    """One strategy for each mode and kind of host memory; a co-run only with an `even_share`."""
    if not system.gpu:
        return [Strategy("cpu")]
    units = int(workload.params[workload.divide]) if workload.divide else 1
    memories: list[HostMemory] = ["pinned", "pageable"]
    strategies = [Strategy("copy", memory) for memory in memories]
    most = SHORT_CHUNKS if _roofline(workload, system) <= SHORT[1] else CHUNKS[1]
    for memory in memories if units > 1 else ():
        chunks = min(units, round(_log_uniform(rng, CHUNKS[0], most)))
        streams, order = min(chunks, rng.choice(STREAMS)), rng.choice(ORDERS)
        strategies.append(Strategy("streams", memory, streams, chunks, order))
    strategies.append(Strategy("zero-copy"))
    ways = [s for s in strategies if _may_share(s, system)]
    factor, alone = rng.uniform(*SHARE_OF_EVEN), rng.choice(ways)
    if even_share is not None:
        if units > 1:
            share = float(f"{min(0.9, max(1 / units, even_share * factor)):.3g}")
            strategies.append(
                structs.replace(alone, mode="co-run", gpu_mode=alone.mode, cpu_share=share)
            )
        if even_share >= LEAST_SHARE_ALONE:
            strategies.append(Strategy("cpu"))
    return strategies
