"""What a kernel takes of each unit's pipelines, and of the cache: what a neighbour cannot have."""

from hetsim.core.plan import Work
from hetsim.core.system import Processor
from hetsim.model.costs.commands import UNITS
from hetsim.model.kernel.from_source import as_built, typical_warps
from hetsim.model.kernel.pipes import pipe_demands

ISSUE, CACHE = UNITS["gpu"], "L2"
INTEGER = f"{ISSUE} (integer)"
FIRST_CACHE = f"{ISSUE} (loads and stores)"
"""A unit has one of these, and one of every other pipeline for each of its schedulers."""


def counted_needs(work: Work, gpu: Processor) -> dict[str, float]:
    """Seconds for which a launch that has its `code` would take each resource of the device."""
    demands = pipe_demands(as_built(work, gpu), gpu, gpu.warps or typical_warps())
    needs = {
        ISSUE: demands.issue * demands.slot,
        f"{ISSUE} (fp64)": demands.fp64 * demands.slot,
        INTEGER: demands.integer * demands.slot,
        f"{ISSUE} (special functions)": demands.special * demands.slot,
        FIRST_CACHE: demands.l1,
        CACHE: demands.l2,
    }
    return {name: need * work.share for name, need in needs.items()}
