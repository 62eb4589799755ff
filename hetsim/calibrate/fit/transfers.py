"""The figures that decide how long copies take."""

from itertools import pairwise

from msgspec import structs

from hetsim.calibrate.fit.solver import RATE, SHARE, TIME, Solver
from hetsim.calibrate.probe import MIB

STEP = 1.2
"""Copies of one size that are so much faster than those of the next smaller have changed method."""
WAYS = ("h2d", "d2h")
DUPLEX = [f"link.duplex.{way}" for way in WAYS]


def _largest_rate(solver: Solver, key: str, **settings: object) -> None:
    if found := solver.probes("transfers.copies", count=1, **settings):
        seen = max(found, key=lambda each: each.size)
        solver.set_best([key], {seen.size / seen.seconds: seen})


def _shared_copies(solver: Solver) -> None:
    """The rate of copies within one memory, and the size past which it steps up, if it does."""
    found = solver.probes("transfers.copies", count=1, pageable=False, h2d=True)
    rates = sorted((size, size / each.seconds) for each in found if (size := each.size) >= 8 * MIB)
    _largest_rate(solver, "gpu.copies.bandwidth", device="gpu", pageable=False, h2d=True)
    for (below, slow), (above, fast) in pairwise(rates):
        if min(fast, rates[-1][1]) > STEP * max(slow, rates[0][1]):
            solver.set({"gpu.copies.large": (below + above) / 2}, (above - below) / (above + below))
            solver.set({"gpu.copies.bandwidth": slow, "gpu.copies.large_bandwidth": fast}, 0.05)


def fit_transfers(solver: Solver) -> None:
    """First values for the copy rates, from the largest copy of each kind."""
    _largest_rate(solver, "cpu.copies.bandwidth", device="cpu")
    if not solver.system.link:
        _shared_copies(solver)
        return
    for way in WAYS:
        for key, pageable in (
            (f"link.bandwidth.{way}", False),
            (f"link.pageable.bandwidth.{way}", True),
        ):
            _largest_rate(solver, key, device="gpu", pageable=pageable, h2d=way == "h2d")


def fit_engines(solver: Solver, is_gpu: bool) -> None:
    seen = [
        *solver.probes("transfers.duplex", pageable=False, count=1),
        *solver.probes("overlap.beside_copy", pageable=False),
        *solver.probes("overlap.staged", pageable=False, chunks=lambda chunks: 2 <= chunks <= 8),
    ]
    units = solver.system.processor("gpu").units
    options: list[dict[str, object]] = [
        {"gpu.copies.engines": count, "gpu.copies.in_issue_order": strict}
        for count in (2, 1, 0)
        for strict in (False, True)
    ]
    if solver.system.link:
        # Two engines on a link that is slow both ways at once must not pass for one engine.
        slowed = [dict.fromkeys(DUPLEX, share) for share in (0.9, 0.8, 0.7, 0.6)]
        options = [option | duplex for option in options[:2] for duplex in slowed] + options[2:]
    elif not is_gpu:
        # A CPU's driver copies on whichever of its cores is free.
        options = [{"gpu.copies.engines": units if units > 2 else 0}]
    else:
        # Many integrated GPUs copy on their compute units, so the probes must show an engine.
        options.sort(key=lambda option: option["gpu.copies.engines"] != 0)
    solver.choose(options, seen, beyond_noise=not solver.system.link)


def fit_link(solver: Solver) -> None:
    long = solver.probes(
        "transfers.copies", device="gpu", pageable=False, size=lambda size: size >= 16 * MIB
    )
    solver.fit({f"link.bandwidth.{way}": RATE for way in WAYS}, long)
    both = solver.probes("transfers.duplex", pageable=False)
    if solver.system.processor("gpu").copies.engines == 2:
        solver.fit(dict.fromkeys(DUPLEX, SHARE), both)
    solver.fit({f"link.unaligned.{way}": SHARE for way in WAYS}, solver.probes("transfers.shifted"))


def fit_pageable_in_memory(solver: Solver) -> None:
    """What pageable copies cost beyond pinned ones where there is no link.

    Each is compared with the pinned copy of the same shape, so that the model's error on that
    does not pass for a cost of pageable memory.
    """
    pinned = solver.probes("transfers.copies", device="gpu", pageable=False)
    seen = [
        structs.replace(each, seconds=each.seconds / twin.seconds * solver.predict(twin))
        for each in solver.probes("transfers.copies", device="gpu", pageable=True)
        for twin in pinned
        if {**twin.recipe.settings, "pageable": True} == each.recipe.settings
    ]
    bounds = {f"gpu.copies.pageable.{way}": (0.0, 20.0) for way in WAYS}
    solver.fit(bounds | {"gpu.copies.pageable.overhead": TIME}, seen, rounds=20)


def fit_pageable(solver: Solver) -> None:
    copies = solver.probes("transfers.copies", device="gpu", pageable=True)
    small = [seen for seen in copies if seen.size <= MIB]
    sizes = [seen.size for seen in small if seen.size < MIB]
    short_cuts = [{"link.pageable.inline_limit": size} for size in sorted({0, *sizes})]
    solver.choose(short_cuts, small, margin=1.0)
    keys = [f"{key}.{way}" for key in ("latency", "overhead") for way in WAYS]
    times = {f"link.pageable.{key}": TIME for key in (*keys, "enqueue", "inline_latency", "ramp")}
    rates = {f"link.pageable.bandwidth.{way}": RATE for way in WAYS}
    seen = copies + solver.probes("overheads.commands", pageable=True)
    solver.fit(times | rates, seen + solver.probes("transfers.duplex", pageable=True))
    # Smaller buffers may still be in the host's cache from another probe.
    largest = max((each.size for each in copies), default=0)
    solver.fit(rates, [each for each in copies if each.size >= largest / 2])
    for way in WAYS:
        rows = solver.probes("transfers.strided", pageable=True, h2d=way == "h2d")
        solver.fit({f"link.pageable.row.{way}": (0.0, 1e-4)}, rows, rounds=20)
        uneven = solver.probes("transfers.chunks", h2d=way == "h2d")
        solver.fit({f"link.pageable.tail_stall.{way}": TIME}, uneven, rounds=20)
