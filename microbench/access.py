"""Scattered reads and writes, pointer chasing, local (shared) memory, and atomics."""

from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hetsim.calibrate.probe import (
    GROUP,
    KIB,
    MIB,
    Expectation,
    PlanBuilder,
    Probe,
    ProbeContext,
    Recipe,
    pattern,
    recipe,
)
from hetsim.core.features import WARP
from hetsim.core.plan import Fill, Place, Work
from hetsim.core.workload import DeviceKind

from .loops import needing_instruction_costs

SOURCE = Path(__file__).with_suffix(".cl")
SCRAMBLE = 2654435761
SHARES = ("single", "chained", "vector")


def _bits(count: int) -> int:
    return count.bit_length() - 1


def gather(
    device: DeviceKind,
    place: Place,
    size: int,
    team: int,
    chained: bool,
    steps: int,
    groups: int,
    items: int,
) -> Probe:
    """Scattered reads over `size` bytes, in which each `team` of work-items reads adjacent words.

    If `chained`, each address depends on the previous load, which measures latency.
    """
    plan, bits = PlanBuilder(), _bits(size // 4)
    x = plan.memory(place, size, device, source=True)
    y = plan.memory("device", 4 * groups * items, device, source=False)

    def sums(item: NDArray[np.int64]) -> NDArray[Any]:
        hops = np.arange(steps, dtype=np.uint32) * np.uint32(groups * items // team | 1)
        places = np.add.outer((item // team).astype(np.uint32), hops) * np.uint32(SCRAMBLE)
        index = places >> 32 - bits & ~np.uint32(team - 1) | item.astype(np.uint32)[:, None] % team
        return np.asarray(pattern(index).sum(axis=1, dtype=np.uint32))

    plan.expect(Expectation(y, sums))
    if place == "mapped":
        plan.map(x, release=True)
    args = _bits(team), bits, steps, int(chained), 0
    plan.launch(SOURCE, "gather", [x, y, *args], Work(groups=groups, group_size=items))
    return plan.probe(solo=True)


def scatter(device: DeviceKind, place: Place, size: int, team: int) -> Probe:
    """Scattered writes of `size` bytes. Each `team` of work-items writes adjacent words."""
    plan = PlanBuilder()
    y = plan.memory(place, size, device, source=False)
    plan.expect(Expectation(y, lambda index: index))
    plan.launch(
        SOURCE, "scatter", [y, _bits(team)], Work(groups=size // 4 // GROUP, group_size=GROUP)
    )
    return plan.probe(solo=True)


def share(device: DeviceKind, kind: str, stride: int, steps: int, groups: int, items: int) -> Probe:
    """Each work-item reads local memory `steps` times, `stride` words from its neighbour."""
    plan = PlanBuilder()
    y = plan.memory("device", 4 * groups * items, device, source=False)
    plan.expect(Expectation(y, lambda index: np.full(len(index), steps)))
    work = Work(groups=groups, group_size=items)
    plan.launch(SOURCE, "share", [y, SHARES.index(kind), stride, steps, 0], work)
    return plan.probe(solo=True)


def count(
    device: DeviceKind, local: bool, counters: int, stride: int, steps: int, groups: int
) -> Probe:
    """Each work-item makes `steps` atomic additions to one of `counters` counters."""
    plan, items = PlanBuilder(), groups * GROUP
    y = plan.memory("device", 4 * (items if local else counters), device, source=False)
    sharers = GROUP if local else items
    plan.expect(Expectation(y, lambda index: np.full(len(index), steps * sharers // counters)))
    plan.add(
        Fill(name="clear", queue=f"{device}.0", device=device, bytes=y.bytes, allocation=y.name)
    )
    work = Work(groups=groups, group_size=GROUP)
    plan.launch(SOURCE, "count", [y, int(local), counters - 1, stride, steps, 1], work)
    return plan.probe(solo=True)


BUILDERS = (gather, scatter, share, count)


def _gather(device: DeviceKind, place: Place, size: int, team: int, *shape: int) -> Recipe:
    settings = dict(zip(("chained", "steps", "groups", "items"), shape, strict=True))
    return recipe(gather, device=device, place=place, size=size, team=team, **settings)


def _on_gpu(context: ProbeContext, device: DeviceKind) -> Iterator[Recipe]:
    units, big = context.devices[device].units, context.size(device, 512 * MIB)
    for size, team in product((16 * KIB, 4 * MIB, big), (1, 8, WARP)):
        steps = 16 if (size, team) == (big, 1) else 32 if team == 1 else 128
        yield _gather(device, "device", size, team, False, steps, 32 * units, GROUP)
    for size in (16 * MIB, 32 * MIB, 64 * MIB):
        yield _gather(device, "device", size, 1, False, 8, 64 * units, GROUP)
    # One warp per compute unit shows the latency, and more warps show the throughput.
    for size, steps in ((16 * KIB, 8192), (2 * MIB, 2048), (big, 512)):
        yield _gather(device, "device", size, WARP, True, steps, units, WARP)
    for size, groups in ((2 * MIB, 1), (2 * MIB, 8), (big, 1), (big, 2), (big, 4), (big, 8)):
        yield _gather(device, "device", size, WARP, True, 128, groups * units, GROUP)
    for groups in (1, 2):
        yield _gather(device, "device", big, WARP, False, 256, groups * units, GROUP)
    for size, team in product((16 * MIB, context.size(device, 128 * MIB)), (1, 8, WARP)):
        yield recipe(scatter, device=device, place="device", size=size, team=team)
    reads = ("single", 1, 1024), ("single", 8, 256), ("vector", 0, 1024), ("vector", 4, 512)
    for kind, stride, steps in reads:
        shape = {"steps": steps, "groups": 16 * units, "items": GROUP}
        yield recipe(share, device=device, kind=kind, stride=stride, **shape)
    yield recipe(share, device=device, kind="chained", stride=1, steps=4096, groups=units, items=32)


def _on_cpu(context: ProbeContext, device: DeviceKind) -> Iterator[Recipe]:
    groups, big = 16 * context.devices[device].units, context.size(device, 256 * MIB)
    gathers = [(16 * KIB, 1, False, 128), (16 * MIB, 1, False, 16), (big, 1, False, 12)]
    if not context.quick:
        gathers += [(MIB, 1, False, 64), (4 * MIB, 1, False, 32), (big, WARP, False, 32)]
        gathers += [(16 * KIB, 1, True, 32), (big, 1, True, 4)]
        yield recipe(scatter, device=device, place="device", size=4 * MIB, team=1)
    for size, team, chained, steps in gathers:
        yield _gather(device, "device", size, team, chained, steps, groups, GROUP)
    yield recipe(share, device=device, kind="single", stride=1, steps=256, groups=groups, items=256)


def recipes(context: ProbeContext) -> Iterator[Recipe]:
    for device in needing_instruction_costs(context):
        info = context.devices[device]
        is_gpu, groups = info.kind == "gpu", 16 << _bits(info.units)
        yield from (_on_gpu if is_gpu else _on_cpu)(context, device)
        atomics = [(True, GROUP, 1, 32), (False, groups * GROUP, 1, 32), (False, 4096, 1001, 4)]
        if is_gpu:
            atomics += [(True, GROUP, 1, 512), (True, 4, 1, 64), (False, GROUP, 1, 4)]
            atomics += [(False, n, 1001, 8) for n in (groups, 16 * groups, GROUP * groups)]
        for local, counters, stride, steps in atomics:
            shape = {"counters": counters, "stride": stride, "steps": steps, "groups": groups}
            yield recipe(count, device=device, local=local, **shape)
        shape = {"counters": 1, "stride": 1, "steps": 4, "groups": groups // 16}
        yield recipe(count, device=device, local=False, **shape)
        if is_gpu and context.zero_copy and not info.unified:
            size = context.size(device, 16 * MIB)
            yield _gather(device, "mapped", size, 8, False, 8, 8 * info.units, GROUP)
            yield _gather(device, "mapped", size, WARP, True, 64, 1, WARP)
            yield recipe(scatter, device=device, place="mapped", size=size // 2, team=8)
