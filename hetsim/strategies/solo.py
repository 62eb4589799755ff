"""A workload's undivided launches, against which times and features are rescaled."""

import math
from collections.abc import Mapping
from statistics import fmean

from msgspec import structs

from hetsim.core.expressions import Number, evaluate_count
from hetsim.core.plan import Launch, Work
from hetsim.core.workload import Workload, element_size
from hetsim.strategies.planner import solo_plan

REMEMBERED = 256
_known: dict[str, Mapping[str, Work]] = {}


def solo_work(workload: Workload) -> Mapping[str, Work]:
    """What one undivided launch of each kernel step asks for; the mean, where launches differ."""
    key = repr(workload)
    if (found := _known.get(key)) is None:
        if len(_known) >= REMEMBERED:
            _known.clear()
        found = _known[key] = _solo_work(workload)
    return found


def _solo_work(workload: Workload) -> dict[str, Work]:
    launches: dict[str, list[Work]] = {}
    for command, _ in solo_plan(workload, "gpu").commands():
        if isinstance(command, Launch):
            launches.setdefault(command.step, []).append(command.work)
    amounts = ("groups", "flops", "bytes", "footprint")
    return {
        step: works[0]
        if len(set(works)) == 1
        else structs.replace(works[0], **{a: fmean(getattr(w, a) for w in works) for a in amounts})
        for step, works in launches.items()
    }


def buffer_sizes(workload: Workload) -> dict[str, int]:
    """Each whole buffer's bytes."""
    scope = workload.scope()
    return {
        name: math.prod(evaluate_count(n, scope) for n in buffer.shape) * element_size(buffer.type)
        for name, buffer in workload.buffers.items()
    }


def distance(params: Mapping[str, Number], workload: Workload) -> float:
    """How far `params` are from the workload's own: the sum of their log ratios."""
    pairs = ((abs(params.get(name, value)), abs(value)) for name, value in workload.params.items())
    return sum(abs(math.log((a + 1e-9) / (b + 1e-9))) for a, b in pairs)
