"""The figures that decide how long kernels take."""

from functools import partial

from hetsim.calibrate.fit.solver import RATE, SHARE, Observation, Solver
from hetsim.calibrate.probe import KIB, MIB, past_first_caches
from hetsim.core.features import SECTOR
from hetsim.core.system import Origin, parameters
from hetsim.core.workload import DeviceKind
from hetsim.opencl.discovery import Device


def fit_peaks(solver: Solver, device: DeviceKind) -> None:
    for seen in solver.probes("memory.empty", device=device, groups=1):
        solver.set({f"{device}.kernels.floor": seen.seconds}, seen.uncertainty)
    body = partial(_body, solver, device=device)
    many = solver.probes("memory.empty", device=device, groups=lambda groups: groups > 1)
    solver.set_best([f"{device}.groups.rate"], {s.work.groups / body(s): s for s in many})
    for seen in solver.probes("compute.peak", device=device):
        solver.set_best([f"{device}.{seen.work.precision}"], {seen.work.flops / body(seen): seen})
    own = {"device": device, "place": "device"}
    largest = [
        max(found, key=lambda seen: seen.work.footprint)
        for name in ("memory.read", "memory.copy")
        if (found := solver.probes(name, **own))
    ]
    keys = [f"{device}.bandwidth"]
    if solver.system.link and device == "gpu":
        keys.append("gpu.memory.bandwidth")
        solver.set_best(
            ["gpu.copies.bandwidth"], {s.work.bytes / 2 / body(s): s for s in largest[1:]}
        )
    solver.set_best(keys, {seen.work.bytes / body(seen): seen for seen in largest})


def fit_cache(solver: Solver, device: DeviceKind, facts: Device) -> None:
    least = past_first_caches(facts)
    sweep = solver.probes(
        "memory.read", device=device, place="device", size=lambda size: size >= least
    )
    capacity, bandwidth = f"{device}.cache.capacity", f"{device}.cache.bandwidth"
    if sweep:
        fastest = max(seen.work.bytes / seen.seconds for seen in sweep)
        solver.choose([{capacity: s.work.footprint, bandwidth: fastest} for s in sweep], sweep)
        # The fit's steps grow with the upper bound, and would stride over a small cache.
        rough = solver.system.processor(device).cache.capacity
        most = 4096 * MIB if rough > 24 * MIB else 8 * rough
        solver.fit({capacity: (64 * KIB, most), bandwidth: RATE}, sweep)
        processor = solver.system.processor(device)
        if processor.cache.bandwidth < processor.bandwidth:
            # The driver compiled the reads badly, so they showed its code and not the cache.
            guess = {capacity: max(facts.cache, 4 * MIB), bandwidth: processor.bandwidth}
            unknown = dict.fromkeys(guess, Origin("assumed", 2.0))
            solver.set({**guess, "origins": {**solver.system.origins, **unknown}})


def fit_kernels(solver: Solver, device: DeviceKind, is_gpu: bool) -> None:
    alone, processor = (
        solver.probes("overlap.alone", device=device),
        solver.system.processor(device),
    )
    efficiency = {f"{device}.kernels.efficiency": (1e-3, 1.0)}
    large = [seen for seen in alone if seen.work.groups > 16 * processor.units]
    sizes = [seen.size for seen in large]
    knee = [seen for seen in large if seen.size == max(sizes, key=sizes.count)]
    solver.fit(efficiency | {f"{device}.kernels.norm_exponent": (1.0, 16.0)}, knee, rounds=20)
    scan = [seen for seen in alone if seen not in large]
    if is_gpu and scan:
        # Only groups of under 256 work-items can show that so few fill a unit.
        narrow = solver.probes("overlap.narrow")
        counts = [8, 16, 32, 64, 96, 128, 192] if narrow else []
        counts += range(256, int(processor.groups.resident) + 1, 64)
        solver.choose(
            [{f"{device}.groups.saturating": n} for n in counts],
            scan + narrow,
            beyond_noise=not solver.system.link,
        )
    solver.fit(efficiency | {f"{device}.groups.tail": (0.0, 4.0)}, scan, rounds=20)


def _body(solver: Solver, seen: Observation, device: DeviceKind = "gpu") -> float:
    """A solo probe's time, less what any launch takes."""
    return max(seen.seconds - solver.system.processor(device).kernels.floor, seen.seconds / 4)


def _fit_lone_sectors(solver: Solver) -> None:
    """The bytes that would cross in the time of a request for one sector."""
    sector = {"place": "mapped", "team": SECTOR // 4}
    for way, name in (("h2d", "access.gather"), ("d2h", "access.scatter")):
        for seen in solver.quiet_probes(name, **sector):
            words = (
                seen.work.groups * seen.work.group_size * int(seen.recipe.settings.get("steps", 1))
            )
            rate = parameters.get(solver.system, f"link.mapped.bandwidth.{way}")
            each = _body(solver, seen) * rate * SECTOR / (4 * words)
            solver.set({f"link.mapped.request.{way}": each}, seen.uncertainty)


def fit_mapped(solver: Solver) -> None:
    if parameters.get(solver.system, "link.mapped") is None:
        return
    for seen in solver.probes("access.gather", place="mapped", chained=True):
        each = _body(solver, seen) / int(seen.recipe.settings["steps"])
        solver.set({"link.mapped.latency": each}, seen.uncertainty)
    mapped = {"place": "mapped", "size": lambda size: size >= 32 * MIB}
    # Writes come first, since the requests of reads go their way.
    for way, name in (("d2h", "memory.write"), ("h2d", "memory.read")):
        solver.fit({f"link.mapped.bandwidth.{way}": RATE}, solver.probes(name, **mapped), rounds=20)
        tiles = solver.quiet_probes("memory.tiles", h2d=way == "h2d")
        solver.fit({f"link.mapped.misaligned.{way}": (0.0, 512.0)}, tiles, rounds=20)
    _fit_lone_sectors(solver)
    both_ways = solver.probes("memory.copy", **mapped) + solver.probes("overlap.in_place")
    solver.fit(
        {"link.mapped.duplex": SHARE, "link.mapped.norm_exponent": (1.0, 32.0)}, both_ways, 20
    )
    rereads = solver.probes("memory.read", place="mapped", size=lambda size: size >= 256 * KIB)
    solver.fit({"link.mapped.cache": (0.0, 64.0 * MIB)}, rereads, rounds=20)


def fit_mapped_caching(solver: Solver) -> None:
    """Whether rereads of a small mapped buffer are as fast as those of the device's own."""
    own, mapped = (
        solver.probes("memory.read", place=place, size=MIB) for place in ("device", "mapped")
    )
    if own and mapped:
        ratio = (own[0].work.bytes / own[0].seconds) / (mapped[0].work.bytes / mapped[0].seconds)
        solver.set({"gpu.caches_mapped": ratio < 2})
