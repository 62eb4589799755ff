"""Estimates a recorded kernel's work from its operator's shapes, or else its tile size and grid."""

import math
import re

from msgspec import Struct

from hetsim.core.plan import KernelClass, Work
from hetsim.core.trace import Activity, Operator, Paging
from hetsim.core.workload import Precision
from hetsim.traces.kernel_classes import is_eight_bit

NARROW = 64
"""Libraries choose a tile with a side this short or shorter for a matrix with few rows."""
SKINNY = 8
"""A tile with one side this many times the other is never chosen for a square matrix."""
USUAL_TILE = 64
"""The side of the tile that is assumed for a matrix kernel whose name gives none."""
_ELEMENT_BYTES = {"fp16": 2, "bf16": 2, "fp64": 8}
_TILE = re.compile(r"(?:_|_mt|tilesize)([1-9]\d{0,2})x([1-9]\d{0,2})(?!\d)")
_TILE_GRID = re.compile(r"(maxwell|pascal|volta|turing|ampere)_\w*gemm")
"""cuBLAS kernels whose grid counts the result's tiles in x and y, and batches or splits in z."""


class Intensity(Struct, frozen=True):
    """A matrix kernel's arithmetic intensity, in operations per byte of memory traffic."""

    least: float
    likely: float
    most: float


class TracedWork(Work, frozen=True, kw_only=True):
    """The work of a recorded kernel. Its `flops` and `bytes` are the least that it did."""

    intensity: Intensity | None = None  # of a matrix kernel, unless its shapes give its flops
    paging: Paging | None = None


def work_of(
    kernel: Activity, kernel_class: KernelClass, precision: Precision, units: float
) -> TracedWork:
    """The work of a kernel of this class, which ran on a GPU with this many SMs (`units`)."""
    shapes, intensity = kernel.operator or Operator(0.0, 0.0), None
    flops, size = shapes.flops, shapes.bytes
    eight_bit = is_eight_bit(kernel.name)
    if eight_bit:  # it is priced at the 16-bit rate, and does twice as much in that time
        flops /= 2
    if (kernel_class == "matrix" or eight_bit) and not flops:
        intensity, written = _from_tile(kernel, _ELEMENT_BYTES.get(precision, 4), units)
        size = size or written
    return TracedWork(
        groups=kernel.groups,
        group_size=kernel.group_size,
        flops=flops,
        bytes=size,
        footprint=kernel.bytes or 0.0,
        intensity=intensity,
        paging=kernel.paging,
    )


def _from_tile(kernel: Activity, element: int, units: float) -> tuple[Intensity, float]:
    """A matrix kernel's intensity, and the bytes of its result if its grid shows them.

    For each step along the inner dimension, an m × n block of the result loads m + n elements and
    does 2mn operations. At worst every tile loads its own. At best the tiles that run at once form
    a square, and share their loads in L2.
    """
    name = kernel.name.lower()
    tile = _TILE.search(name)
    m, n = (int(tile[1]), int(tile[2])) if tile else (USUAL_TILE, USUAL_TILE)
    alone = 2 * m * n / (m + n) / element
    sharing = alone * math.sqrt(units)
    if not tile:
        return Intensity(0.0, sharing, math.inf), 0.0
    if _TILE_GRID.match(name) and len(kernel.grid) == 3 and min(kernel.grid) >= 1:
        rows, columns = m * kernel.grid[0], n * kernel.grid[1]
        whole = 2 * rows * columns / (rows + columns) / element
        # The last tile on each side may be nearly empty, so one tile counts as none.
        written = (rows - m) * (columns - n) * kernel.grid[2] * element
        return Intensity(min(whole, sharing), min(whole, sharing), whole), written
    if max(m, n) >= SKINNY * min(m, n):
        sharing = min(sharing, 2 * alone)
    return Intensity(alone, alone if min(m, n) <= NARROW else sharing, sharing), 0.0
