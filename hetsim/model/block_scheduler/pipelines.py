"""What a kernel takes of each unit's pipelines, and of the cache: what a neighbour cannot have."""

from hetsim.core.features import WARP
from hetsim.core.plan import Work
from hetsim.core.system import Processor
from hetsim.model.costs.commands import UNITS
from hetsim.model.kernel.from_source import as_built, typical_warps
from hetsim.model.kernel.gpu import first_cache, issue_rate

ISSUE, CACHE = UNITS["gpu"], "L2"
INTEGER = f"{ISSUE} (integer)"
FIRST_CACHE = f"{ISSUE} (loads and stores)"
"""A unit has one of these, and one of every other pipeline for each of its schedulers."""
SPECIAL_SLOTS = 8
"""A special function takes its own pipeline for so many fp32 operations' time."""
SPECIAL_ISSUES = 5
"""The instructions of a function that takes no longer than that, with its argument's scaling."""
FOLDED = 0.5
"""The share of local accesses whose address is taken to need no instruction of its own."""


def counted_needs(work: Work, gpu: Processor) -> dict[str, float]:
    """Seconds for which a launch that has its `code` would take each resource of the device."""
    code, costs = as_built(work, gpu).counts, gpu.warps or typical_warps()
    assert code is not None
    peak = issue_rate(work, gpu, costs)

    def warps(*classes: str) -> float:
        return sum(code.issued.get(name, 0.0) for name in classes)

    def slower(rate: float | None) -> float:
        return peak / (rate or gpu.fp32)

    def issues(function: str) -> float:
        slots: float = getattr(costs.functions, function)
        return 1 if function == "native" else SPECIAL_ISSUES if slots < SPECIAL_SLOTS else slots

    plain = warps(*code.issued) - warps("special", "int_div") - code.joined
    plain -= FOLDED * min(warps("address"), warps("local"))
    longer = warps("int_div") * costs.slots.division
    longer += sum(count * issues(name) for name, count in code.functions.items())
    integers = code.logical * costs.slots.integer
    wide = code.wide * (costs.slots.wide - 1)
    special = SPECIAL_SLOTS * warps("special") + costs.slots.conversion * warps("convert")
    slots = {
        ISSUE: plain + longer,
        f"{ISSUE} (fp64)": warps("fp64") * slower(gpu.fp64),
        INTEGER: max(integers, warps("int_mul") * slower(gpu.int32)) + wide,
        f"{ISSUE} (special functions)": special,
    }
    cycle = 1 / (gpu.units * gpu.clock)
    needs = {name: count * 2 * WARP / peak for name, count in slots.items()}
    needs[FIRST_CACHE] = first_cache(code, costs) * cycle
    needs[CACHE] = max(code.moved / gpu.cache.bandwidth, code.requests * costs.l2_request * cycle)
    return {name: need * work.share for name, need in needs.items()}
