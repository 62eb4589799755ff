"""A launch's needs: the seconds for which it keeps each of the GPU's resources fully busy.

What one kernel needs of a resource is what a concurrent kernel cannot have. The resources' names
appear in a prediction's "limited by".
"""

import math
from collections.abc import Mapping

from hetsim.core.plan import Work
from hetsim.core.system import Processor
from hetsim.model.costs.commands import UNITS
from hetsim.model.kernel.from_source import as_built, typical_warps
from hetsim.model.kernel.pipes import pipe_demands

# The name of every pipe inside an SM starts with that of instruction issue.
ISSUE = UNITS["gpu"]
INTEGER = f"{ISSUE} (integer)"
LOAD_STORE = f"{ISSUE} (loads and stores)"
L2 = "L2"
NEGLIGIBLE_USE = 0.02
"""A kernel's use of a resource is ignored if it is under this fraction of the kernel's time."""


def analysed_needs(work: Work, gpu: Processor) -> dict[str, float]:
    """The needs of a launch whose source has been analysed, for the SMs' pipes and for L2."""
    demands = pipe_demands(as_built(work, gpu), gpu, gpu.warps or typical_warps())
    needs = {
        ISSUE: demands.issue * demands.slot,
        f"{ISSUE} (fp64)": demands.fp64 * demands.slot,
        INTEGER: demands.integer * demands.slot,
        f"{ISSUE} (special functions)": demands.special * demands.slot,
        LOAD_STORE: demands.l1,
        L2: demands.l2,
    }
    return {name: need * work.share for name, need in needs.items()}


def feasible_needs(
    work: Work, gpu: Processor, seconds: float, needs: Mapping[str, float], factor: float = 1.0
) -> dict[str, float]:
    """Estimated `needs`, times `factor`, cut down to what fits in the launch's solo `seconds`.

    The solo time is known better than the estimates are. Negligible needs are left out.
    """
    # If the blocks do not divide evenly among the SMs, some SMs' pipes are idle at the end.
    sm_use = work.groups / (math.ceil(work.groups / gpu.units) * gpu.units)
    feasible = {}
    for name, need in needs.items():
        available = seconds * sm_use if name.startswith(ISSUE) else seconds
        scaled = min(min(need, available) * factor, available)
        if scaled > NEGLIGIBLE_USE * available:
            feasible[name] = scaled
    return feasible
