"""The memory of a sampled launch. Every access is checked and tallied; few move any data."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from hetsim.core.errors import InputError
from hetsim.kernel_analysis.llvm.ir import ACCESSES, Array, Instruction, Type
from hetsim.kernel_analysis.simt.coalescing import Tally
from hetsim.kernel_analysis.simt.grid import Grid
from hetsim.kernel_analysis.simt.instructions import Operation, reinterpret, signed

REGION_SHIFT = 44
"""A pointer is the number of its region, shifted by this, plus an offset."""
_UPDATES: dict[str, Operation] = {
    "min": np.minimum, "max": np.maximum, "and": np.bitwise_and, "or": np.bitwise_or,
    "xor": np.bitwise_xor, "xchg": lambda _, new: new, "cmpxchg": lambda _, new: new,
}  # fmt: skip


@dataclass(eq=False)
class Region:
    """A buffer or a variable. It has `data` only if that steers the kernel.

    `starts` says where each lane's copy lies in the data of local and private memory. A buffer
    whose `data` is shorter than its `size` holds one value throughout.
    """

    name: str
    space: str
    size: int
    base: np.uint64
    data: Array | None = None
    starts: Array | None = None


class Memory:
    """If `forgiving`, data may be unreal, so an access out of bounds is wrapped, not refused."""

    def __init__(self, grid: Grid, forgiving: bool) -> None:
        self.grid, self.forgiving = grid, forgiving
        self.regions: dict[str, Region] = {}
        self.indirect: set[Instruction] = set()
        self.tallies: dict[tuple[str | None, str], Tally] = {}
        self.notes: set[str] = set()
        self.held = 0
        self.ends: dict[tuple[Instruction, str], int] | None = None  # if set: the last byte touched

    def add(self, name: str, space: str, size: int, data: Array | None) -> Region:
        base = np.uint64(len(self.regions) + 1 << REGION_SHIFT)
        return self.regions.setdefault(name, Region(name, space, size, base, data))

    def add_copies(self, name: str, space: str, size: int, steering: bool) -> Region:
        """Local memory for each work-group, or private memory for each lane."""
        region, pitch = self.add(name, space, size, None), size + -size % 8
        if steering:
            owners = self.grid.group if space == "local" else np.arange(self.grid.lanes)
            region.starts = owners * pitch
            region.data = np.zeros(pitch * (owners[-1] + 1), np.uint8)
            self.held += len(region.data)
        return region

    def access(
        self,
        one: Instruction,
        regions: list[Region],
        args: list[Array],
        active: Array,
        weight: float,
    ) -> Array | None:
        """Carry out `one`, whose pointer leads into one of `regions`. Returns what was read."""
        if len(regions) == 1:
            return self._access(one, regions[0], args, active, weight)
        result, left = np.zeros((1, 1), one.moved.dtype), active
        for region in regions:
            near = args[0][0] - region.base + np.uint64(1 << REGION_SHIFT - 1) >> REGION_SHIFT == 0
            if (lanes := active & near).any():
                value, left = self._access(one, region, args, lanes, weight), left & ~near
                result = result if value is None else np.where(lanes, value, result)
        if left.any():
            raise InputError(f"line {one.line} uses a pointer that leads into no buffer")
        return result

    def _access(
        self, one: Instruction, region: Region, args: list[Array], active: Array, weight: float
    ) -> Array | None:
        size = one.moved.stored
        offsets = args[0][0] - region.base
        if self.ends is not None:
            end = int(np.broadcast_to(offsets.view(np.int64), active.shape)[active].max()) + size
            self.ends[one, region.name] = max(end, self.ends.get((one, region.name), end))
        if int(offsets.max()) + size > region.size:
            offsets = self._bounded(one, region, offsets, active)
        offsets = offsets.view(np.int64)
        if region.space in ("global", "local"):
            local = region.space == "local"
            key = None if local else region.name, ACCESSES[one.op]
            if key not in self.tallies:
                self.tallies[key] = Tally(self.grid, local, one.op == "atomic")
            self.tallies[key].add(offsets, active, size, one.piece, weight, one in self.indirect)
        if region.data is None:
            return None
        if region.starts is not None:
            offsets = offsets + region.starts
        elif len(region.data) < region.size:
            offsets = offsets % (len(region.data) // 2)
        return self._move(one, region.data, offsets, args[1:], active)

    def _bounded(self, one: Instruction, region: Region, offsets: Array, active: Array) -> Array:
        size = one.moved.stored
        outside = (offsets > max(0, region.size - size)) | (size > region.size)
        wrong = outside & active
        if wrong.any():
            if not self.forgiving or size > region.size:
                lane = int(wrong.argmax())
                item = ", ".join(map(str, self.grid.ids[: self.grid.dimensions, lane]))
                at = np.broadcast_to(offsets.view(np.int64), wrong.shape)[lane]
                raise InputError(
                    f"line {one.line} {'reads' if one.op == 'load' else 'writes'} out of bounds: "
                    f"work-item ({item}) touches {size} bytes at byte {at:,} of '{region.name}', "
                    f"which has {region.size:,}; check the index, the shape and the global size"
                )
            self.notes.add(f"addresses outside '{region.name}' were wrapped round")
        return np.where(outside, offsets // size % max(1, region.size // size) * size, offsets)

    def _move(
        self, one: Instruction, data: Array, offsets: Array, args: list[Array], active: Array
    ) -> Array | None:
        type_ = one.moved
        # An element that may be misaligned, or has an odd size, moves byte by byte.
        whole = type_.bits in (8, 16, 32, 64) and one.align * 8 >= type_.bits
        unit = type_ if whole else Type("int", 8, type_.stored)
        step = unit.dtype.itemsize
        cells = data[: len(data) // step * step].view(unit.dtype)
        index = (offsets >> step.bit_length() - 1) + np.arange(unit.width)[:, None]
        if one.op == "load":
            return reinterpret(cells[index], unit, type_)
        index = np.broadcast_to(index, (unit.width, len(active)))[:, active]
        if one.op == "store":
            value = reinterpret(args[0], type_, unit)[: unit.width]
            cells[index] = np.broadcast_to(value, (unit.width, len(active)))[:, active]
            return None
        operand = args[-1] if args else np.ones((1, 1), type_.dtype)
        operand = np.broadcast_to(operand[0], active.shape)[active]
        old = np.zeros((1, len(active)), type_.dtype)
        old[0, active] = _atomic(one, cells, index[0], operand)
        if one.detail == "cmpxchg":
            self.notes.add("each compare-and-swap is taken to succeed at once")
            return args[0]
        return old


def _atomic(one: Instruction, cells: Array, index: Array, operand: Array) -> Array:
    """Update `cells` lane after lane, and return what each lane found."""
    order = np.argsort(index, kind="stable")
    index, operand = index[order], operand[order]
    first = np.searchsorted(index, index)
    old = np.empty_like(operand)
    if one.detail not in _UPDATES:
        operand = -operand if one.detail in ("sub", "dec") else operand
        before = np.cumsum(operand, dtype=operand.dtype) - operand
        old[order] = cells[index] + before - before[first]
        np.add.at(cells, index, operand)
        return old
    if one.signed:
        cells, operand = signed(cells, one.type), signed(operand, one.type)
    # A scan in doubling steps gives each lane the update of all up to it on its address.
    update, turn = _UPDATES[one.detail], np.arange(len(index)) - first
    for power in range(int(turn.max()).bit_length()):
        later = np.flatnonzero(turn >= 1 << power)
        operand[later] = update(operand[later - (1 << power)], operand[later])
    after = update(cells[index], operand)
    old[order] = np.where(turn, np.roll(after, 1), cells[index])
    cells[index] = after
    return old


def pointers(regions: Mapping[str, Region]) -> dict[str, Array]:
    return {name: np.full((1, 1), region.base) for name, region in regions.items()}
