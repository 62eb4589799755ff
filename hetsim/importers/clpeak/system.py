"""A system from a clpeak log. What the log does not show comes, as assumed, from shipped parts."""

import math
from pathlib import Path
from statistics import harmonic_mean

from msgspec import structs

from hetsim.core.errors import InputError, located, unknown
from hetsim.core.system import System, layers
from hetsim.core.system.files import from_layer, part, vendor_of
from hetsim.core.system.layers import Layer
from hetsim.core.system.rewiring import named_link
from hetsim.importers.clpeak.devices import LoggedProcessor, architecture, processors
from hetsim.importers.clpeak.log import read_log

Entries = dict[str, object]

ARCHITECTURES = ("discrete", "integrated", "cpu")
NEEDED = {"bandwidth": "global memory bandwidth", "fp32": "single-precision compute"}
SPREAD = {"gpu": 8, "cpu": 30}
"""In percent: how far another run, driver or clock moves a peak rate."""
TYPICAL = {"gpu": (1.2e9, 256, 1024), "cpu": (2.5e9, 8, 256)}
"""A usual clock in Hz, and a compute unit's usual and greatest FLOP per cycle."""
EUS_PER_SUBSLICE, WIDEST_EU = 8, 40
"""Intel's driver counts EUs, of at most this many FLOP per cycle, but a block spans a subslice."""
LEAST_CLOCK = 50e6
"""A reported clock below this many Hz is a driver's placeholder."""
LONGEST_LAUNCH = 1e-3
"""A launch latency above these seconds has timed something else, such as compiling."""
APPLE_TICK = 125 / 3
"""Nanoseconds in a tick of Apple silicon's timer, which its OpenCL reports as one."""
SECONDS_OF_MEMORY = 0.025
"""A card's memory holds about as many bytes as it can read in these seconds."""
USUAL_MEMORY = 16 * 2**30


def import_clpeak(
    log: str | Path, arch: str | None = None, device: str | None = None, link: str | None = None
) -> System:
    """The system that `log` was measured on. Its notes say what was inferred and what is lacking.

    `arch` is needed where the log does not show it, and `device` where it has several GPUs.
    `link` names a card's link in place of what the log says of it.
    """
    path, arch = Path(log), arch.lower() if arch else None
    if arch not in (None, *ARCHITECTURES):
        raise unknown("architecture", str(arch), ARCHITECTURES)
    readings = read_log(path)
    with located(path):
        gpu, cpu = processors(readings, device, all_cpus=arch == "cpu")
        primary, notes = gpu or cpu, list[str]()
        assert primary is not None
        if lacking := _lacking(primary):
            raise InputError(f"{primary.name} lacks {lacking}; run clpeak with all of its tests")
        if cpu and _lacking(cpu):
            notes.append(f"{cpu.name} is left out: it lacks {_lacking(cpu)}")
            cpu = None
        if not gpu and arch not in (None, "cpu"):
            raise InputError(f"has only a CPU, {primary.name}, so it cannot be {arch}")
        if gpu and not arch:
            arch, reason = architecture(gpu, cpu)
            notes.append(f"taken as {arch}, since {reason}; --arch overrides that")
        if link and arch != "discrete":
            raise InputError("--link is for a discrete GPU, and this is none")
        system = from_layer(_layer(gpu, cpu, arch == "discrete", link, notes))
    description = f"{primary.name}, from the clpeak log {path.name}"
    return structs.replace(system, name=path.stem, description=description, notes=tuple(notes))


def _lacking(found: LoggedProcessor) -> str:
    return " and ".join(test for key, test in NEEDED.items() if key not in found.best)


def _layer(
    gpu: LoggedProcessor | None,
    cpu: LoggedProcessor | None,
    discrete: bool,
    link: str | None,
    notes: list[str],
) -> Layer:
    names = ("card", "host", "pcie3") if discrete else ("chip",)
    base = layers.stacked(part(name) for name in names)
    entries: Entries = {}
    for kind, found in (("gpu", gpu), ("cpu", cpu)):
        if found:
            entries |= _size(kind, found) | _rates(kind, found) | _latency(kind, found, notes)
    primary = gpu or cpu
    assert primary is not None
    entries |= _host(primary)
    if discrete:
        entries |= _card(primary, cpu, link, notes)
    else:
        entries |= _shared_memory(primary, cpu)
    layer = layers.changed(base, entries, "imported")
    if link:
        layer = layers.stacked((layer, named_link(link)))
    absent = () if gpu and cpu else ("chip.", "cpu." if gpu else "gpu.")
    values = {key: value for key, value in layer.values.items() if not key.startswith(absent)}
    origins = {key: origin for key, origin in layer.origins.items() if key in values}
    if primary.repeats > 1:
        notes.append(
            f"the log has {primary.name} {primary.repeats} times; this is one, at their median"
        )
    notes.append(f"the log lacks {', '.join(_gaps(Layer(values, origins)))}")
    return Layer(values, origins)


def _gaps(layer: Layer) -> list[str]:
    """The most important things that the log lacks, for a note."""
    assumed: dict[str, str | tuple[str, ...]] = {
        "memory sizes": ("memory.capacity", "gpu.capacity"),
        "the number of units": ".units",
        "the link's rate": "link.bandwidth.h2d",
        "launch times": "gpu.latency.start",
        "cache sizes": ".cache.capacity",
    }
    guesses = [key for key, origin in layer.origins.items() if origin.source == "assumed"]
    gaps = [what for what, end in assumed.items() if any(key.endswith(end) for key in guesses)]
    gaps[-1] += " (all assumed unless set)"
    if "gpu.fp32" in layer.values and "gpu.bf16" not in layer.values:
        gaps.append("matrix rates (fp32's is used)")
    if "gpu.fp32" in layer.values and "cpu.fp32" not in layer.values:
        gaps.append("a CPU (so there is no co-run)")
    return [*gaps, "power and price"]


def _size(kind: str, found: LoggedProcessor) -> Entries:
    """The compute units and the clock. Some drivers report one unit, or 0 or 1 MHz, regardless."""
    usual_clock, usual_width, widest = TYPICAL[kind]
    clock, units, fp32 = found.best.get("clock", 0), found.best.get("units", 0), found.best["fp32"]
    clock_text = f"{clock} Hz"
    if clock < LEAST_CLOCK:
        clock, clock_text = usual_clock, f"{usual_clock} Hz ±100% assumed"
    units_text = f"{units:.0f}"
    if fp32 > units * clock * widest:
        units_text = f"{max(2, round(fp32 / clock / usual_width))} assumed (from the fp32 rate)"
    elif kind == "gpu" and fp32 <= units * clock * WIDEST_EU and vendor_of(found.name) == "intel":
        units_text = f"{max(1, round(units / EUS_PER_SUBSLICE))} assumed (subslices of 8 EUs)"
    return {f"{kind}.name": found.name, f"{kind}.units": units_text, f"{kind}.clock": clock_text}


def _rates(kind: str, found: LoggedProcessor) -> Entries:
    best, spread = found.best, f"±{SPREAD[kind]}%"
    entries: Entries = {f"{kind}.bandwidth": f"{best['bandwidth']} B/s {spread}"}
    for precision, unit in (("fp32", "FLOP/s"), ("fp64", "FLOP/s"), ("int32", "OP/s")):
        if precision in best:
            entries[f"{kind}.{precision}"] = f"{best[precision]} {unit} {spread}"
    for precision in ("fp16", "bf16", "tf32") if kind == "gpu" else ():
        # A library may beat the matrix instructions' rate by summing in 16 bits.
        matrix = [best[k] for k in (f"matrix {precision}", f"library {precision}") if k in best]
        if matrix:
            entries[f"gpu.{precision}"] = f"{min(matrix)} FLOP/s ±15% (matrix products)"
        elif vector := best.get(f"vector {precision}"):
            entries[f"gpu.{precision}"] = f"{vector} FLOP/s {spread} (without matrix units)"
    return entries


def _latency(kind: str, found: LoggedProcessor, notes: list[str]) -> Entries:
    start, trip = found.main.get("dispatch", 0), found.main.get("round trip", 0)
    origin = "±60%"
    if found.platform == "Apple" and found.name.startswith("Apple"):
        scaled = start * APPLE_TICK
        start = min(scaled, trip or scaled)
        origin = "±100% assumed (the log's value, taken as ticks of 41.7 ns)"
    if max(start, trip) > LONGEST_LAUNCH:
        notes.append(f"a launch time of {1e3 * max(start, trip):.3g} ms is ignored as a fault")
        return {}
    entries: Entries = {f"{kind}.latency.start": f"{start} s {origin}"} if start else {}
    if trip > start:
        entries[f"{kind}.latency.wake"] = f"{trip - start} s ±100% (the rest of a round trip)"
    return entries


def _memcpy(found: LoggedProcessor) -> list[float]:
    return [found.main[key] for key in ("from mapped", "to mapped") if key in found.main]


def _host(primary: LoggedProcessor) -> Entries:
    if not (rates := _memcpy(primary)):
        return {}
    return {
        "host.bandwidth": f"{max(rates)} B/s ±40% (memcpy)",
        "host.mapped_bandwidth": f"{min(rates)} B/s ±40% (memcpy)",
    }


def _host_capacity(cpu: LoggedProcessor | None, guess: float) -> str:
    known = cpu.best.get("host memory") if cpu else None
    return f"{known} B" if known else f"{guess} B assumed"


def _shared_memory(primary: LoggedProcessor, cpu: LoggedProcessor | None) -> Entries:
    bandwidth = max(found.best["bandwidth"] for found in (primary, cpu) if found)
    spread = SPREAD["cpu" if primary is cpu else "gpu"]
    entries: Entries = {
        "memory.capacity": _host_capacity(cpu, USUAL_MEMORY),
        "memory.bandwidth": f"{bandwidth} B/s ±{spread}%",
    }
    if primary is not cpu:
        usable = primary.best.get("usable memory")
        whole = cpu.best.get("host memory") if cpu else None
        guess = f"{(whole or USUAL_MEMORY) / 2} B assumed (half, as many drivers allow)"
        entries["gpu.capacity"] = f"{usable} B" if usable else guess
    for kind, found in {"cpu": cpu, "gpu": primary}.items():
        copies = [found.main[k] for k in ("write", "read") if k in found.main] if found else []
        if copies:
            spread = round(max(25, 100 * (max(copies) / harmonic_mean(copies) - 1)))
            entries[f"{kind}.copies.bandwidth"] = f"{harmonic_mean(copies)} B/s ±{spread}%"
    return entries


def _link(gpu: LoggedProcessor) -> tuple[float, float] | None:
    """The best rate of each direction, if anything in the log is known to have crossed the link.

    Where unmapping is free, the buffer stayed on the host, and its copies were plain memcpy.
    """
    if "pinned h2d" in gpu.best and "pinned d2h" in gpu.best:
        return gpu.best["pinned h2d"], gpu.best["pinned d2h"]
    if not gpu.copy_rate("unmap"):
        return None
    h2d = max(gpu.copy_rate("unmap"), gpu.main.get("write", 0))
    mapped = gpu.copy_rate("map") if gpu.copy_rate("map") < 2 * h2d else 0.0
    return h2d, max(mapped, gpu.main.get("read", 0)) or h2d


def _card(
    gpu: LoggedProcessor, cpu: LoggedProcessor | None, link: str | None, notes: list[str]
) -> Entries:
    bandwidth, rates = gpu.best["bandwidth"], _link(gpu)
    guess = 2.0 ** round(math.log2(bandwidth * SECONDS_OF_MEMORY))
    capacity = gpu.best.get("GPU memory")
    entries: Entries = {
        "gpu.memory.bandwidth": f"{bandwidth} B/s ±{SPREAD['gpu']}%",
        "gpu.memory.capacity": (
            f"{capacity} B" if capacity else f"{guess} B assumed (from its bandwidth)"
        ),
        "host.memory.capacity": _host_capacity(cpu, max(USUAL_MEMORY, 2 * (capacity or guess))),
    }
    if link:
        fastest = named_link(link).values["link.bandwidth.h2d"]
    elif rates:
        # A link is as fast either way, and clpeak's slower result often includes the driver's work.
        fastest = max(rates)
        spread = round(max(8, 100 * (fastest / min(rates) - 1)))
        entries["link.bandwidth"] = f"{fastest} B/s ±{spread}%"
    else:
        fastest = part("pcie3").values["link.bandwidth.h2d"]
        entries["link.bandwidth"] = f"{fastest} B/s ±120% assumed (PCIe 3; may be 2 or 4)"
        notes.append("no copy in the log is known to have crossed the link; name it with --link")
    staged = {"h2d": gpu.main.get("write"), "d2h": gpu.main.get("read")}
    staged = staged if gpu.copy_rate("unmap") else {}
    for direction, rate in staged.items():
        if rate:
            entries[f"link.pageable.bandwidth.{direction}"] = f"{rate} B/s ±30%"
    # The host's memory has fed the link, and a staged copy passes through it three times.
    least = 3 * max([fastest / 1.5, *filter(None, staged.values()), *_memcpy(gpu)])
    seen = cpu.best["bandwidth"] if cpu else 0
    entries["host.memory.bandwidth"] = (
        f"{seen} B/s ±{SPREAD['cpu']}%"
        if seen >= least
        else f"{least} B/s ±50% assumed (what its copies need)"
    )
    return entries
