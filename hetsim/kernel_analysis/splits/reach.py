"""How far apart, in rows, the accesses of one work-item lie."""

from collections.abc import Callable, Collection
from typing import NamedTuple

import numpy as np

from hetsim.kernel_analysis.llvm.ir import Array
from hetsim.kernel_analysis.splits.values import Log

RowOf = Callable[[str, Array, int], Array]
"""From a buffer, some of its elements and the rows that it holds, to each element's row."""
FIRST_ACCESSES = 32
"""The accesses to each buffer that show the distances within one iteration of a loop."""


class Reach(NamedTuple):
    """The farthest that a kernel read a buffer from what it wrote."""

    rows: int  # the distance
    row: int  # the row that was written
    cut: int  # a part that starts or ends here separates the two
    scatters: bool  # the reads follow the order of the work-items, and the writes do not


class _Spans(NamedTuple):
    owners: Array  # work-items or work-groups, in order
    low: Array  # the lowest row that each touches
    high: Array  # the highest

    @property
    def ordered(self) -> bool:
        return bool(np.mean(np.r_[0, np.diff(self.low)] >= 0) > 0.9 and self.low[0] <= self.low[-1])


def reaches(log: Log, row_of: RowOf, by_group: bool) -> dict[str, Reach]:
    """For each sliced buffer that is read. Use `by_group` where work-items share local memory."""

    def spans(op: str, names: Collection[str]) -> _Spans | None:
        found = [(name, each) for name in names if (each := log.accesses(name, op))]
        if not found:
            return None
        who = np.concatenate([each.group if by_group else each.lane for _, each in found])
        firsts = np.concatenate([row_of(name, a.first, log.rows) for name, a in found])
        lasts = np.concatenate([row_of(n, a.first + a.count - 1, log.rows) for n, a in found])
        order = np.argsort(who, kind="stable")
        owners, starts = np.unique(who[order], return_index=True)
        low = np.minimum.reduceat(firsts[order], starts)
        return _Spans(owners, low, np.maximum.reduceat(lasts[order], starts))

    farthest, written = {}, spans("store", log.watched)
    for name in log.watched:
        if written and (read := spans("load", [name])):
            _, w, r = np.intersect1d(written.owners, read.owners, return_indices=True)
            distances = np.r_[written.low[w] - read.low[r], read.high[r] - written.high[w]]
            if len(distances) and distances.max() > 0:
                at = int(distances.argmax())
                row = int(np.r_[written.low[w], written.high[w]][at])
                scatters = read.ordered and not written.ordered
                farthest[name] = Reach(int(distances[at]), row, row + (at >= len(w)), scatters)
    return farthest


def widest_step(log: Log, row_of: RowOf, limit: int) -> int:
    """The longest distance, up to `limit`, from a work-item's first access to its next ones."""
    entries = [
        (row_of(name, first, log.rows), lanes)
        for (name, _), listed in log.entries.items()
        for first, _, lanes, _ in listed[:FIRST_ACCESSES]
    ]
    if not entries:
        return 0
    rows, lanes = map(np.concatenate, zip(*entries, strict=True))
    _, first, which = np.unique(lanes, return_index=True, return_inverse=True)
    distances = np.abs(rows - rows[first][which])
    return int(distances.max(where=distances <= limit, initial=0))
