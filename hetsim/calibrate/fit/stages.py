"""From samples to a system. Each stage fits a few figures to the probes that isolate them."""

from statistics import median

from msgspec import structs

from hetsim.calibrate.fit.instructions import estimate_clock, fit_code
from hetsim.calibrate.fit.kernels import (
    fit_cache,
    fit_kernels,
    fit_mapped,
    fit_mapped_caching,
    fit_peaks,
)
from hetsim.calibrate.fit.solver import LEAST_ROUNDS, RATE, TIME, Solver
from hetsim.calibrate.fit.transfers import (
    fit_engines,
    fit_link,
    fit_pageable,
    fit_pageable_in_memory,
    fit_transfers,
)
from hetsim.calibrate.initial_guess import HALVES_NOTE, skeleton
from hetsim.calibrate.probe import MIB
from hetsim.calibrate.samples import Samples
from hetsim.core.errors import InputError
from hetsim.core.system import Origin, System, parameters
from hetsim.core.system.files import part
from hetsim.core.workload import DeviceKind
from hetsim.measure.rounds import uncertainty

BUSY = 0.2
"""On a quiet machine, most probes' medians are far more certain than this."""


def fit(samples: Samples, name: str) -> System:
    """The system that reproduces `samples`. What they do not cover is marked as assumed."""
    if not any(len(series.times) >= LEAST_ROUNDS for series in samples.series):
        raise InputError(f"no probe has {LEAST_ROUNDS} samples yet; calibrate again")
    solver = Solver(samples, skeleton(samples, name))
    for device, facts in samples.devices.items():
        if not facts.clock:
            estimate_clock(solver, device)
        fit_peaks(solver, device)
        fit_cache(solver, device, facts)
        fit_kernels(solver, device, facts.kind == "gpu")
    _host(solver)
    fit_transfers(solver)
    if "gpu" in samples.devices:
        fit_engines(solver, samples.devices["gpu"].kind == "gpu")
    if solver.system.link:
        fit_link(solver)
    for device in samples.devices:
        _driver(solver, device, 8 if samples.quick else 20)

    if solver.system.link:
        fit_link(solver)  # again, now that the cost of a command is known
        fit_pageable(solver)
        fit_mapped(solver)
    else:
        fit_mapped_caching(solver)
        fit_pageable_in_memory(solver)
    rows = solver.probes("transfers.strided", pageable=None)
    solver.fit({"gpu.overhead.row": (0.0, 1e-5)}, rows, rounds=20)
    solver.fit({"gpu.overhead.page": (0.0, 1e-5)}, solver.probes("transfers.columns"), rounds=20)
    _contention(solver)
    for device in samples.devices:
        # A lone kernel also pays for waking the device. In a profile, most kernels do not.
        for seen in solver.probes("memory.train", device=device):
            each = seen.seconds / int(seen.recipe.settings["count"])
            solver.set({f"{device}.kernels.floor": each}, seen.uncertainty)
    fit_together(solver)
    for device, facts in samples.devices.items():
        fit_code(solver, device, facts.kind == "gpu")
        if facts.kind == "cpu":
            _typical_efficiency(solver, device)
    notes = [HALVES_NOTE] * samples.halves
    if failed := sum(bool(series.problem) for series in samples.series):
        peaks = (f"{device}.{rate}" for device in samples.devices for rate in ("fp32", "bandwidth"))
        guessed = [key for key in peaks if solver.system.origins[key].source == "assumed"]
        effect = f", which leaves {', '.join(guessed)} assumed" if guessed else ""
        notes.append(f"{failed} probes failed{effect}; the samples file says why")
    timed = [series.times for series in samples.series if len(series.times) >= LEAST_ROUNDS]
    if median(map(uncertainty, timed)) >= BUSY:
        notes.append("the machine was busy during this calibration; repeat it when all is quiet")
    if not samples.complete:
        notes.append("fitted to a calibration that was cut short")
    return parameters.checked(
        parameters.completed(structs.replace(solver.system, notes=tuple(notes)))
    )


def _typical_efficiency(solver: Solver, device: DeviceKind) -> None:
    """Replace a CPU's fitted efficiency, which serves only to reproduce the probes.

    Their arithmetic is one dependent chain, so it measures latency. A workload's stated flops are
    priced as vectorised code.
    """
    typical, key = part("cpu"), "kernels.efficiency"
    origins = {**solver.system.origins, f"{device}.{key}": typical.origins[f"cpu.{key}"]}
    solver.set({f"{device}.{key}": typical.values[f"cpu.{key}"], "origins": origins})


def _host(solver: Solver) -> None:
    plain = solver.probes("memory.host_read", place="pageable")
    # Single steps give the rate. A train of them then tells a first run's cost from a later one's.
    single = [seen for seen in plain if "count" not in seen.recipe.settings]
    solver.fit({"host.step": TIME, "host.bandwidth": RATE}, single, rounds=20)
    solver.fit({"host.step": TIME, "host.first_step": TIME, "host.bandwidth": RATE}, plain, 20)
    host, origin = solver.system.host, solver.system.origins["host.bandwidth"]
    solver.set({"host.mapped_bandwidth": host.bandwidth})
    for seen in solver.probes("memory.host_read", place="mapped"):
        rate = seen.size / max(seen.seconds - host.step - host.first_step, seen.seconds / 2)
        solver.set({"host.mapped_bandwidth": rate}, max(seen.uncertainty, origin.spread))


def _driver(solver: Solver, device: DeviceKind, rounds: int) -> None:
    seen = solver.probes("overheads.commands", device=device, pageable=None)
    seen += solver.probes("transfers.copies", device=device, pageable=False)
    if device == "gpu":
        seen += solver.probes("overlap.staged", pageable=False, chunks=lambda chunks: chunks >= 8)
        seen += solver.probes("trains.gated")
    keys = ["enqueue.copy", "enqueue.launch", "enqueue.wait", "latency.start", "latency.handoff"]
    keys += ["latency.wake", "overhead.copy", "overhead.launch", "enqueue.first_use"]
    keys += ["enqueue.first_queue", "enqueue.first_launch"]
    if solver.system.link and device == "gpu":
        keys += ["overhead.switch"]
        keys += ["enqueue.buffer"] * bool(solver.probes("overheads.commands", script="M"))
        solver.set({"gpu.overhead.switch": solver.system.processor(device).overhead.copy})
    for train in solver.probes("overheads.commands", device=device, script="K", count=32):
        # Either the host or the device sets a train's pace, and a fit cannot cross between them.
        pace, sides = train.seconds / 32, (f"{device}.enqueue.launch", f"{device}.overhead.launch")
        solver.choose(
            [{slow: pace, fast: pace / 3} for slow, fast in (sides, sides[::-1])], seen, 1.0
        )
    solver.fit({f"{device}.{key}": TIME for key in keys}, seen, rounds)
    if not (solver.system.link and device == "gpu"):
        copies = solver.probes(
            "transfers.copies",
            device=device,
            pageable=False,
            queues=1,
            size=lambda size: size >= 4 * MIB,
        )
        step = solver.system.processor(device).copies.large or float("inf")
        for key, is_large in (("bandwidth", False), ("large_bandwidth", True)):
            own = [s for s in copies if (s.size > step) == is_large]
            solver.fit({f"{device}.copies.{key}": RATE}, own)
    maps = solver.probes("overheads.maps", device=device)
    solver.fit({f"{device}.{key}": TIME for key in ("enqueue.map", "overhead.map")}, maps)
    if len(single := solver.probes("overheads.maps", device=device, count=1)) == 2:
        small, large = sorted(single, key=lambda each: each.size)
        # Each probe maps and unmaps once. Less than a doubling is the noise of a cold start.
        extra = large.seconds - small.seconds if large.seconds > 2 * small.seconds else 0.0
        per_gib = extra / 2 * 1024 * MIB / large.size
        solver.set({f"{device}.overhead.map_gib": per_gib}, large.uncertainty)


def fit_together(solver: Solver) -> None:
    """What it costs that one thread drives both processors."""
    seen = solver.probes("overlap.co_run")
    bounds = {"host.co_run.kernel_delay": TIME}
    bounds |= (
        {"host.co_run.sync_per_queue": TIME} if solver.probes("overlap.co_run", queues=bool) else {}
    )
    bounds |= (
        {"host.co_run.enqueue_penalty": (0.0, 4.0)}
        if solver.probes("overlap.co_run", chunks=bool)
        else {}
    )
    solver.fit(bounds, seen, 20)


def _contention(solver: Solver) -> None:
    """The shared memory's bandwidth. If its users never hinder each other, all that they drew."""
    system = solver.system
    key = "memory.bandwidth" if system.memory else "host.memory.bandwidth"
    present = {"cpu": system.cpu, "gpu": None if system.link else system.gpu}
    sharers = {kind: processor for kind, processor in present.items() if processor}
    users = [processor.bandwidth for processor in sharers.values()]
    users += [system.link.bandwidth.h2d, system.link.bandwidth.d2h] if system.link else []
    if system.chip:
        solver.set({"chip.together": 1.6})
        solver.fit({"chip.together": (1.0, 2.0)}, solver.probes("overlap.both"))
    seen = solver.probes("overlap.together", steps=0)
    if any(system.origins[f"{kind}.bandwidth"].source == "assumed" for kind in sharers):
        solver.set({key: sum(users)})  # and it stays marked as assumed
    elif seen:
        solver.set({key: 1.05 * max(users)})
        solver.fit({key: (max(users), sum(users))}, seen)
    elif system.gpu:
        # With no CPU kernels to contend with, this is only what the others are known to draw.
        least = Origin("assumed", 0.0, "at least")
        total = sum(users) + 3 * system.host.bandwidth * bool(system.link)
        solver.set({key: total, "origins": {**solver.system.origins, key: least}})
    else:
        solver.set({key: max(users)}, system.origins["cpu.bandwidth"].spread)
