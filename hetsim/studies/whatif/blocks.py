"""One piece of a sweep: a workload on a box of systems that differ only in their figures.

A block holds all that it needs, so any process on any machine can work it out.
"""

import hashlib
import math
from collections.abc import Iterator
from typing import Any, Literal

import msgspec
import numpy as np
from msgspec import Struct

from hetsim.core.plan import Timings
from hetsim.core.strategy import Strategy
from hetsim.core.system import System, parameters
from hetsim.core.units import Dimension
from hetsim.core.workload import Workload
from hetsim.prediction.search import Objective
from hetsim.prediction.search_space import Settings

Method = Literal["simulator", "closed"]
Box = tuple[slice, ...]


class Range(Struct, frozen=True):
    """Along one dimension of a box, each of `keys` takes `values` times its entry in `scales`."""

    keys: tuple[str, ...]
    scales: tuple[float, ...]
    values: Any


class Block(Struct, frozen=True, kw_only=True):
    """Each point runs as `fixed` or else at its best. `checks` closed forms are simulated too.

    If `thrifty`, the search for the best leaves out co-runs that can gain little.
    """

    workload: Workload
    timings: Timings
    system: System
    ranges: tuple[Range, ...]
    settings: Settings
    fixed: Strategy | None
    objective: Objective
    method: Method
    energy: bool
    intervals: bool
    checks: int
    thrifty: bool

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(each.values) for each in self.ranges)

    def at(self, indices: Any, precision: Any = np.float64) -> System:
        """The system at these indices, one for each dimension: numbers, or arrays of them."""
        values: dict[str, Any] = {}
        for each, index in zip(self.ranges, indices, strict=True):
            for key, scale in zip(each.keys, each.scales, strict=True):
                value = each.values[index] * scale
                if parameters.kinds()[key].dimension is Dimension.COUNT:
                    value = np.maximum(value.round(), 1.0 * (value > 0))
                values[key] = value.astype(precision) if np.ndim(value) else float(value)
        return parameters.replaced(self.system, parameters.with_derived(self.system, values))


class Solved(Struct):
    """`columns` has arrays in the block's shape, as bytes; `plan` and `limit` index the lists.

    `errors` are the closed form's against the simulator. `why` says why nothing can run, and
    `skipped` why a mode was not among those that the best was chosen from.
    """

    columns: dict[str, bytes] = {}
    plans: list[Strategy] = []
    limits: list[str] = []
    errors: list[float] = []
    why: str = ""
    skipped: dict[str, str] = {}


def digest(*parts: object) -> str:
    """The same for the same values, in any process."""

    def plain(value: Any) -> object:
        return value.tobytes() if isinstance(value, np.ndarray | np.generic) else str(value)

    return hashlib.sha256(msgspec.msgpack.encode(parts, enc_hook=plain)).hexdigest()[:24]


def boxes(shape: tuple[int, ...], most: int) -> Iterator[Box]:
    """Boxes of at most `most` points that cover a grid, as near to cubes as halving makes them."""
    pending = [tuple(slice(0, length) for length in shape)]
    while pending:
        box = pending.pop()
        lengths = [side.stop - side.start for side in box]
        if math.prod(lengths) <= most:
            yield box
            continue
        cut = lengths.index(max(lengths))
        middle = box[cut].start + lengths[cut] // 2
        for half in (slice(middle, box[cut].stop), slice(box[cut].start, middle)):
            pending.append((*box[:cut], half, *box[cut + 1 :]))
