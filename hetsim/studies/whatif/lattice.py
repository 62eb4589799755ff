"""Where a tile's values lie very close together, prices a few and interpolates the rest."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from hetsim.core.system import parameters
from hetsim.core.units import Dimension
from hetsim.studies.whatif.blocks import Box, Range

CLOSE = 0.01
"""The values that are kept differ by at most this share, unless they are neighbours."""


class Lattice:
    """The points of a tile that are priced: `indices` along each axis. Unless `thin`, all are."""

    def __init__(self, ranges: Sequence[Range], tile: Box, thin: bool) -> None:
        self._values = [each.values[side] for each, side in zip(ranges, tile, strict=True)]
        self._kept = [
            np.unique(
                np.r_[
                    0 : len(axis_values) : _stride(each, axis_values) if thin else 1,
                    len(axis_values) - 1,
                ]
            )
            for each, axis_values in zip(ranges, self._values, strict=True)
        ]
        self.indices = [side.start + kept for side, kept in zip(tile, self._kept, strict=True)]

    def filled(self, array: Any) -> Any:
        """Interpolate an array of values at the `indices` to every point of the tile."""
        for axis, (values, kept) in enumerate(zip(self._values, self._kept, strict=True)):
            if np.ndim(array) and len(values) > array.shape[axis] > 1:
                place = np.interp(values, values[kept], np.arange(len(kept)))
                before = np.minimum(place.astype(int), len(kept) - 2)
                share = (place - before).reshape(-1, *[1] * (array.ndim - axis - 1))
                low, high = array.take(before, axis), array.take(before + 1, axis)
                array = low + share * (high - low)
        return array


def _stride(along: Range, values: Any) -> int:
    """The step between kept values. A count changes a time in steps, so all its values are kept."""
    counts = any(parameters.kinds()[key].dimension is Dimension.COUNT for key in along.keys)
    if counts or len(values) < 3 or values[0] <= 0:
        return 1
    return max(1, int(CLOSE / max(np.diff(np.log(values)).max(), CLOSE / len(values))))
