"""Kernels that stream memory: a device's own, in and past its cache, and mapped host memory."""

import math
from collections.abc import Iterator
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from msgspec import structs
from numpy.typing import NDArray

from hetsim.calibrate.probe import (
    GROUP,
    KIB,
    MIB,
    Bench,
    Expectation,
    PlanBuilder,
    Probe,
    Recipe,
    past_first_caches,
    pattern,
    recipe,
)
from hetsim.core.plan import Host, Place, Work
from hetsim.core.workload import Arrays, DeviceKind

SOURCE = Path(__file__).with_suffix(".cl")
READS = 16
"""Vectors of four words that a work-item of `read_words` reads."""

QUICK_SECONDS = 0.012
"""The longest that a plain copy kernel should take in a quick calibration."""

WRITERS = 64
"""One of so many of its work-groups writes."""


def _work(items: int, place: Place, reads: int, writes: int, footprint: int) -> Work:
    mapped = place == "mapped"
    return Work(
        groups=items // GROUP,
        group_size=GROUP,
        bytes=reads + writes,
        footprint=footprint,
        mapped=footprint * mapped,
        mapped_inputs=min(reads, footprint - writes) * mapped,
        mapped_reads=reads * mapped,
        mapped_writes=writes * mapped,
    )


def read(device: DeviceKind, place: Place, size: int, traffic: int) -> Probe:
    """Read `traffic` bytes, going round and round a buffer of `size`."""
    rig, items, mask = PlanBuilder(), traffic // (16 * READS), size // 16 - 1
    x = rig.memory(place, size, device, source=True)
    y = rig.memory(place, 4 * GROUP * -(-items // (GROUP * WRITERS)), device, source=False)

    def sums(item: NDArray[np.int64]) -> NDArray[Any]:
        first = item // GROUP * WRITERS * READS * GROUP + item % GROUP
        vectors = (first[:, None] + GROUP * np.arange(READS)) & mask
        words = pattern(4 * vectors[..., None] + np.arange(4))
        return np.asarray(words.sum(axis=(1, 2), dtype=np.uint32))

    rig.expect(Expectation(y, sums))
    if place == "mapped":
        rig.map(x, release=True)
    rig.launch(
        SOURCE, "read_words", [x, y, mask, 0], _work(items, place, traffic, y.bytes, size + y.bytes)
    )
    return rig.probe(solo=True)


def write(device: DeviceKind, place: Place, size: int) -> Probe:
    rig = PlanBuilder()
    y = rig.memory(place, size, device, source=False)
    rig.expect(Expectation(y, lambda index: index))
    rig.launch(SOURCE, "write_words", [y], _work(size // 16, place, 0, size, size))
    return rig.probe(solo=True)


def add_copy(
    rig: PlanBuilder,
    device: DeviceKind,
    place: Place,
    size: int,
    words: int,
    solo: Recipe | None = None,
) -> None:
    x, y = (rig.memory(place, size, device, source=source) for source in (True, False))
    rig.expect(Expectation(y, pattern))
    if place == "mapped":
        rig.map(x, release=True)
    work = _work(size // (4 * words), place, size, size, 2 * size)
    rig.launch(SOURCE, "copy_words" if words == 4 else "copy_word", [x, y], work, solo=solo)


def copy(device: DeviceKind, place: Place, size: int, words: int) -> Probe:
    """Copy `size` bytes, one or four `words` a work-item."""
    rig = PlanBuilder()
    add_copy(rig, device, place, size, words)
    return rig.probe(solo=True)


def tiles(h2d: bool, rows: int, cols: int) -> Probe:
    """Copy an array from mapped memory (`h2d`) or to it, in runs of 128 bytes."""
    rig, size = PlanBuilder(), 4 * rows * cols
    x = rig.memory("mapped" if h2d else "device", size, source=True)
    y = rig.memory("device" if h2d else "mapped", size, source=False)
    rig.expect(Expectation(y, pattern))
    if h2d:
        rig.map(x, release=True)
    runs = size / 128 * (1 - math.gcd(cols, 32) / 32)
    work = structs.replace(
        _work(rows * 32 * -(-cols // 32), "mapped", size * h2d, size * (not h2d), size),
        bytes=2 * size,
        footprint=2 * size,
        misaligned_reads=runs * h2d,
        misaligned_writes=runs * (not h2d),
    )
    rig.launch(SOURCE, "copy_tiles", [x, y, cols], work)
    return rig.probe(solo=True)


def add_mark(
    rig: PlanBuilder,
    device: DeviceKind,
    groups: int = 1,
    queue: int = 0,
    variant: int = 0,
    among: bool = False,
) -> None:
    """An empty kernel with one buffer, or `among` three more."""
    y = rig.memory("device", 4 * groups, device, source=False, slot=queue)
    rig.expect(Expectation(y, lambda index: index))
    work = Work(groups=groups, group_size=GROUP)
    if among:
        others = [
            rig.memory("device", 4 * KIB, device, source=True, slot=queue + i) for i in range(3)
        ]
        rig.launch(SOURCE, "mark_among", [y, *others, variant, 0, 0], work, queue)
    else:
        rig.launch(SOURCE, "mark", [y, variant], work, queue)


def empty(device: DeviceKind, groups: int) -> Probe:
    """Work-groups with next to nothing to do: the shortest kernel, and how fast groups start."""
    rig = PlanBuilder()
    add_mark(rig, device, groups)
    return rig.probe(solo=True)


def train(device: DeviceKind, groups: int, count: int, behind: int = 0) -> Probe:
    """The shortest kernel that reaches every unit, `count` times in a row.

    `behind` a copy of so many bytes they are all queued in time, and none finds the device idle.
    """
    rig = PlanBuilder()
    if behind:
        rig.copy(True, behind, device=device)
    for _ in range(count):
        add_mark(rig, device, groups)
    return rig.probe(solo=True)


def host_read(device: DeviceKind, place: Place, size: int, count: int = 1) -> Probe:
    """The host thread reads an array, `count` times."""
    rig = PlanBuilder()
    x = rig.memory(place, size, device, source=True)

    def scan(arrays: Arrays) -> None:
        arrays["x"].max()

    mapped = size * (place == "mapped")
    for _ in range(count):
        rig.add(Host(name="scan", bytes=size, mapped=mapped, function=scan, arrays={"x": x.name}))
    return rig.probe()


BUILDERS = (read, write, copy, tiles, empty, train, host_read)


def _one_pass(device: DeviceKind, size: int) -> Recipe:
    return recipe(read, device=device, place="device", size=size, traffic=size)


def copying(device: DeviceKind, size: int) -> Recipe:
    return recipe(copy, device=device, place="device", size=size, words=4)


def streamed(bench: Bench, device: DeviceKind, wanted: int) -> int:
    """The bytes for a kernel to stream: `wanted`, or fewer in a quick calibration of a slow GPU.

    That keeps the calibration as short as on a fast GPU. The data still overflows the cache.
    """
    size, facts = bench.size(device, wanted), bench.devices[device]
    if not (bench.quick and facts.kind == "gpu"):
        return size
    past_cache = min(size, 1 << (4 * facts.cache).bit_length())
    return max(past_cache, bench.affordable(partial(copying, device), size, QUICK_SECONDS))


def recipes(bench: Bench) -> Iterator[Recipe]:
    for device, facts in bench.devices.items():
        big = streamed(bench, device, (512 if facts.kind == "gpu" else 256) * MIB)
        big = bench.affordable(partial(_one_pass, device), big, 0.05)
        # Several passes make a fast memory's launch long beside its start and end.
        passes = max(1, min(8, int(2e-3 / bench.time(_one_pass(device, big)))))
        footprints = [
            size * MIB
            for size in ((1, 4, 16, 64) if bench.quick else (1, 2, 4, 8, 16, 32, 64, 128))
        ]
        footprints += [size for size in (256 * KIB, 512 * KIB) if size >= past_first_caches(facts)]
        for size in sorted({min(size, big) for size in (*footprints, big)}):
            yield recipe(read, device=device, place="device", size=size, traffic=big * passes)
        middling = min(big, (256 if facts.kind == "gpu" else 128) * MIB)
        yield recipe(write, device=device, place="device", size=middling)
        for size, words in ((middling, 4), (middling, 1), (16 * MIB, 4), (4 * MIB, 4), (MIB, 4)):
            yield recipe(copy, device=device, place="device", size=size, words=words)
        for groups in (1, 1024 * facts.units):
            yield recipe(empty, device=device, groups=groups)
        behind = bench.size(device, 32 * MIB) * (facts.kind == "gpu")
        yield recipe(train, device=device, groups=2 * facts.units, count=16, behind=behind)
    lead = next(iter(bench.devices))
    for size in (4 * KIB, 16 * MIB):
        yield recipe(host_read, device=lead, place="pageable", size=size)
    yield recipe(host_read, device=lead, place="pageable", size=4 * KIB, count=32)
    if bench.zero_copy:
        shared = bench.devices["gpu"].unified
        yield recipe(host_read, device=lead, place="mapped", size=16 * MIB)
        big = streamed(bench, "gpu", 64 * MIB) if shared else bench.size("gpu", 64 * MIB)
        for size in (64 * KIB, 256 * KIB, MIB, min(big, 16 * MIB), big):
            yield recipe(read, device="gpu", place="mapped", size=size, traffic=big)
        for size in (4 * MIB, big):
            yield recipe(write, device="gpu", place="mapped", size=size)
            yield recipe(copy, device="gpu", place="mapped", size=size, words=4)
        yield recipe(copy, device="gpu", place="mapped", size=big, words=1)
        # Tiles show what a misaligned run costs on a link.
        for h2d, cols in product((True, False), (4000, 3001, 2502) * (not shared)):
            yield recipe(tiles, h2d=h2d, rows=2048, cols=cols)
