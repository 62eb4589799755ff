"""Sets of units, as sorted ranges that do not touch."""

import math
from collections.abc import Collection, Iterable, Mapping
from itertools import pairwise

from msgspec import Struct

from hetsim.core.errors import NotApplicableError
from hetsim.core.expressions import Number, evaluate, names_in
from hetsim.core.features import SplitCheck
from hetsim.core.strategy import Strategy
from hetsim.core.workload import Buffer, DeviceKind, Kernel, Phase, Workload

Range = tuple[int, int]
"""Units from the first up to, but without, the second."""


class Part(Struct, frozen=True):
    """A chunk or a co-run share. It computes the units in `seen` and is right about `owned`.

    A part that works `in_place` keeps its inputs and outputs in mapped host memory.
    """

    index: int
    device: DeviceKind
    queue: str
    in_place: bool
    owned: Range
    seen: Range
    scope: Mapping[str, Number]


class Slicing(Struct, frozen=True):
    """A buffer has `per_unit` indices along `axis` for each unit of the dividing parameter."""

    axis: int
    per_unit: int


class Division(Struct, frozen=True):
    """The parts, and the buffers that are `sliced` among them or `private` to each.

    `whole` is the part that runs undivided steps. With one part, no buffer is sliced.
    """

    parts: tuple[Part, ...]
    whole: Part
    sliced: Mapping[str, Slicing] = {}
    private: frozenset[str] = frozenset()


def divide(workload: Workload, strategy: Strategy, checks: Collection[SplitCheck] = ()) -> Division:
    """Split `workload` as `strategy` says, within what the `checks` of its source allow.

    Raises `NotApplicableError` if that would change the result.
    """
    name, scope = workload.divide, workload.scope()
    if name is None and strategy.mode in ("streams", "co-run"):
        raise NotApplicableError("the workload names no parameter to 'divide'")
    total = int(scope[name]) if name else 1
    multiple = math.lcm(*(check.multiple for check in checks))
    shares = _shares(strategy, total, multiple)
    halo = halo_of(workload, multiple)
    parts = []
    for index, (device, queue, in_place, (start, stop)) in enumerate(shares):
        seen = max(0, start - halo), min(total, stop + halo)
        own = part_scope(scope, name, seen) if name else scope
        parts.append(Part(index, device, queue, in_place, (start, stop), seen, own))
    lead = parts[0]
    whole = Part(0, lead.device, lead.queue, lead.in_place, (0, total), (0, total), scope)
    if name is None or len(parts) == 1:
        return Division((whole,), whole)
    sliced, private = slice_buffers(workload, name)
    for check in checks:
        if check.obstacle:
            raise NotApplicableError(f"a split would change the result: {check.obstacle}")
    return Division(tuple(parts), whole, sliced, private)


def halo_of(workload: Workload, multiple: int = 1) -> int:
    """The units by which every part is widened: the largest halo, rounded up to `multiple`."""
    scope = workload.scope()
    halo = max((int(evaluate(b.halo, scope)) for b in workload.buffers.values()), default=0)
    return halo + -halo % multiple


def part_scope(scope: Mapping[str, Number], name: str, seen: Range) -> dict[str, Number]:
    """The names that expressions see in a part that computes the units `seen` of `name`."""
    return {**scope, name: seen[1] - seen[0], f"offset({name})": seen[0]}


def slice_buffers(workload: Workload, name: str) -> tuple[dict[str, Slicing], frozenset[str]]:
    """The buffers that are sliced along the parameter `name`, and those private to each part.

    Raises `NotApplicableError` if the shapes, the repeats or the merges rule out a split.
    """
    scope = workload.scope()
    dependent = {
        key: _slicing(key, buffer, name, scope)
        for key, buffer in workload.buffers.items()
        if any(name in names_in(extent) for extent in buffer.shape)
    }
    _check_phases(workload, name, set(dependent), halo_of(workload))
    sliced = {key: slicing for key, slicing in dependent.items() if slicing}
    return sliced, frozenset(dependent.keys() - sliced.keys())


def divided_steps(workload: Workload) -> dict[str, Kernel]:
    """The kernel steps that a split cuts into parts, by step key."""
    if workload.divide is None:
        return {}
    whole = tuple(f"{k}." for k, step in workload.walk() if isinstance(step, Phase) and step.whole)
    return {key: step for key, step in workload.kernels().items() if not key.startswith(whole)}


def _shares(
    strategy: Strategy, total: int, multiple: int
) -> list[tuple[DeviceKind, str, bool, Range]]:
    """The GPU's chunks, with the remainder spread over them, then the CPU's share.

    Each starts at a multiple of `multiple` units.
    """
    blocks = -(-total // multiple)
    cpu_share = {"cpu": 1.0, "co-run": strategy.cpu_share}.get(strategy.mode, 0.0)
    on_gpu = blocks - round(blocks * cpu_share)
    shares: list[tuple[DeviceKind, str, bool, Range]] = []
    if on_gpu:
        chunks = strategy.chunks if strategy.on_gpu == "streams" else 1
        if chunks > on_gpu:
            what = "units" if multiple == 1 else f"blocks of {multiple:,} units"
            raise NotApplicableError(f"{on_gpu} {what} cannot make {chunks} chunks")
        edges = [min(total, on_gpu * i // chunks * multiple) for i in range(chunks + 1)]
        for i, owned in enumerate(pairwise(edges)):
            shares.append(("gpu", f"gpu.{i % strategy.streams}", not strategy.copies, owned))
    if on_gpu < blocks:
        shares.append(("cpu", "cpu.0", True, (on_gpu * multiple, total)))
    return shares


def _slicing(key: str, buffer: Buffer, name: str, scope: dict[str, Number]) -> Slicing | None:
    """How a buffer whose shape depends on `name` is sliced; None if each part has its own."""
    axes = [axis for axis, extent in enumerate(buffer.shape) if name in names_in(extent)]
    trials = (1, 2, 7, scope[name])
    sizes = [evaluate(buffer.shape[axes[0]], scope | {name: units}) for units in trials]
    if len(axes) == 1 and sizes == [units * int(sizes[0]) for units in trials]:
        return Slicing(axes[0], int(sizes[0]))
    if buffer.role != "scratch":
        raise NotApplicableError(
            f"buffers.{key} cannot be sliced: exactly one axis must be a whole multiple of "
            f"'{name}'; write total({name}) for an axis that goes whole to every part"
        )
    return None


def _check_phases(workload: Workload, name: str, dependent: set[str], halo: int) -> None:
    phases = [workload.body, *(step for _, step in workload.walk() if isinstance(step, Phase))]
    for phase in phases:
        if name in names_in(phase.repeat):
            raise NotApplicableError(f"a part cannot repeat '{phase.repeat}' times; use total()")
        for merge in phase.merge:
            if (merge.buffer in dependent) != (merge.into is not None) or merge.into in dependent:
                raise NotApplicableError(
                    f"the merge of '{merge.buffer}': only 'concatenate' takes a sliced buffer, "
                    "and its result is unsliced"
                )
            if halo and merge.into is None and not phase.whole:
                raise NotApplicableError(f"merging '{merge.buffer}' would count the halo twice")


Ranges = tuple[Range, ...]


def union(ranges: Iterable[Range]) -> Ranges:
    joined: list[Range] = []
    for start, stop in sorted(ranges):
        if joined and start <= joined[-1][1]:
            joined[-1] = (joined[-1][0], max(stop, joined[-1][1]))
        else:
            joined.append((start, stop))
    return tuple(joined)


def without(ranges: Iterable[Range], removed: Ranges) -> Ranges:
    left: list[Range] = []
    for start, stop in ranges:
        for low, high in removed:
            if low < stop and high > start:
                if low > start:
                    left.append((start, low))
                start = high
        if start < stop:
            left.append((start, stop))
    return tuple(left)


def common(first: Ranges, second: Ranges) -> Ranges:
    return without(first, without(first, second))
