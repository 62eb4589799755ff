"""How a GPU hands blocks to its SMs, and how kernels that share an SM slow one another."""

from msgspec import Struct

from hetsim.core.system.quantities import Cost


class Scheduler(Struct, frozen=True, kw_only=True):
    """The behaviour of a GPU's block scheduler. A rule whose parameter is 0 is off."""

    pile_up: Cost = 0.0  # how deeply blocks that have waited for room pile up on one SM
