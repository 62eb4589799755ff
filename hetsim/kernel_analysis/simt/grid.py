"""Chooses a sample of a launch's work-groups, and lays their work-items out as lanes of arrays."""

import math

import numpy as np

from hetsim.core.features import WARP
from hetsim.core.plan import Call
from hetsim.kernel_analysis.llvm.ir import Array, unsupported
from hetsim.strategies.launches import DRIVER_GROUP_SIZE


def shape(call: Call) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The local size, chosen here if the step leaves it to the driver, and the groups by axis."""
    local = list(call.local_size or ())
    for extent in call.global_size[len(local) :]:
        local.append(min(extent, DRIVER_GROUP_SIZE // math.prod(local)))
    counts = (-(-extent // size) for extent, size in zip(call.global_size, local, strict=True))
    return tuple(local), tuple(counts)


def spread(total: int, count: int) -> tuple[Array, Array]:
    """`count` of `total` work-groups, and how many each stands for.

    The first and the last, where edges and overruns are, stand for themselves. Each other is drawn
    at random from its own stratum of the grid: evenly spaced ones would fall in the same columns.
    """
    if total <= count:
        return np.arange(total), np.ones(total)
    edges = np.array([1 + (total - 2) * k // (count - 2) for k in range(count - 1)])
    inner = np.random.default_rng(0).integers(edges[:-1], edges[1:])
    return np.r_[0, inner, total - 1], np.r_[1.0, np.diff(edges), 1.0]


class Grid:
    """The sampled work-groups of one launch. `groups` is how many, or else their numbers.

    Each takes `span` lanes, which is its size rounded up to whole warps. `present` marks the lanes
    that are real work-items, and `weights` says how many work-groups each one stands for.
    """

    def __init__(self, call: Call, groups: int | Array) -> None:
        local, counts = shape(call)
        self.size, self.total = math.prod(local), math.prod(counts)
        if isinstance(groups, np.ndarray):
            self.chosen, self.weights = groups, np.ones(len(groups))
        else:
            self.chosen, self.weights = spread(self.total, groups)
        self.groups, self.span = len(self.chosen), -(-self.size // WARP) * WARP
        self.lanes = self.groups * self.span
        self.group, item = np.divmod(np.arange(self.lanes), self.span)
        self.warp_group = self.group[::WARP]
        pad = (1,) * (3 - len(local))
        sizes, extents = np.array([*local, *pad])[:, None], np.array([*call.global_size, *pad])
        local_ids = np.array(np.unravel_index(item % self.size, (*local, *pad), order="F"))
        group_ids = np.array(np.unravel_index(self.chosen[self.group], (*counts, *pad), order="F"))
        self.ids = group_ids * sizes + local_ids
        self.present = (item < self.size) & (self.ids < extents[:, None]).all(axis=0)
        self.dimensions = len(local)
        self._functions: dict[str, Array] = {
            "get_global_id": self.ids,
            "get_local_id": local_ids,
            "get_group_id": group_ids,
            "get_global_size": extents[:, None],
            "get_local_size": sizes,
            "get_num_groups": np.array([*counts, *pad])[:, None],
            "get_global_offset": np.zeros((3, 1)),
            "get_work_dim": np.full((3, 1), len(local)),
        }

    def work_item_function(self, function: str) -> Array:
        """What a work-item function returns, a row for each dimension."""
        if function not in self._functions:
            raise unsupported(f"the function '{function}'")
        return self._functions[function]
