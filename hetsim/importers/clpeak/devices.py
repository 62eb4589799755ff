"""The processors in a clpeak log, and whether its GPU shares the host's memory."""

import math
import re
from collections.abc import Sequence
from statistics import median

from msgspec import Struct

from hetsim.core.errors import InputError, unknown
from hetsim.importers.clpeak.log import Reading

# clpeak does not print a device's type.
_CPU = re.compile(
    r"^(pthread|cpu-|llvmpipe)|\b(CPU|APU|Processor|Ryzen|EPYC|Xeon|Core\(TM\))(\W|$)", re.I
)
_INTEGRATED = re.compile(
    r"\b(Apple M\d+|Tegra|Orin|Xavier|Mali|Adreno|MI300A|U?HD Graphics|Gen9|Iris(?!.*MAX))\b",
    re.I,
)
_DISCRETE = re.compile(
    r"GeForce (GT|RTX|MX)|Tesla|Quadro|TITAN|NVIDIA (RTX|[AHL]\d)|FirePro [DSW]|Radeon RX \d{3}"
    r"|\bMI\d+X?\b|Acceleration Card",
    re.I,
)
SAME_RATE = 0.1
"""Two names under two APIs are one GPU if their fp32 rates differ by no more than this."""


class LoggedProcessor(Struct, frozen=True):
    """A processor in a log. Each result is the median of one driver's repeats, in base units."""

    name: str
    platform: str  # the main driver: OpenCL if there is one, else that with the most bandwidth
    best: dict[str, float]  # each result, from the driver that does best at it
    main: dict[str, float]  # the main driver's results, for values that must be consistent
    repeats: int  # how often the log has the processor under the main driver

    def copy_rate(self, key: str) -> float:
        """The rate of `map` or `unmap`, or 0 if it is so high that nothing can have been copied."""
        rate = self.main.get(key, math.inf)
        return rate if rate < self.best["bandwidth"] / 2 else 0.0


def _merged(readings: Sequence[Reading], is_cpu: bool) -> LoggedProcessor:
    drivers: dict[tuple[str, str], list[Reading]] = {}
    for reading in readings:
        drivers.setdefault((reading.backend, reading.platform), []).append(reading)
    medians = {
        driver: {
            key: median(r.results[key] for r in repeats if key in r.results)
            for key in {key for r in repeats for key in r.results}
        }
        for driver, repeats in drivers.items()
    }
    main = max(medians, key=lambda d: (d[0] == "OpenCL", medians[d].get("bandwidth", 0)))
    keys = {key for results in medians.values() for key in results}
    best = {key: max(results.get(key, 0) for results in medians.values()) for key in keys}
    if is_cpu:  # The CPU's share of a co-run goes through OpenCL, however fast native code is.
        best |= medians[main]
    if capacities := [
        results["GPU memory"] for results in medians.values() if "GPU memory" in results
    ]:
        best["GPU memory"] = min(capacities)
    name = drivers[main][0].name if is_cpu else readings[0].name
    return LoggedProcessor(name, main[1], best, medians[main], len(drivers[main]))


def _same_gpu(a: Reading, b: Reading) -> bool:
    rates = a.results.get("fp32", math.nan), b.results.get("fp32", math.nan)
    return a.name == b.name or (a.backend != b.backend and math.isclose(*rates, rel_tol=SAME_RATE))


def processors(
    readings: Sequence[Reading], device: str | None, all_cpus: bool = False
) -> tuple[LoggedProcessor | None, LoggedProcessor | None]:
    """The GPU and the CPU. Among several GPUs, `device` is an index or a part of a name."""
    cpus: list[Reading] = []
    gpus: list[list[Reading]] = []
    for reading in readings:
        if reading.backend == "CPU" or _CPU.search(reading.name):
            cpus.append(reading)
        elif group := next((g for g in gpus if _same_gpu(g[0], reading)), None):
            group.append(reading)
        else:
            gpus.append([reading])
    if all_cpus:  # The user says that the device is a CPU, whatever its name.
        cpus, gpus = cpus or _chosen(gpus, device), []
    gpu = _merged(_chosen(gpus, device), is_cpu=False) if gpus else None
    return gpu, _merged(cpus, is_cpu=True) if cpus else None


def _chosen(gpus: Sequence[list[Reading]], device: str | None) -> list[Reading]:
    wanted = (device or "").lower()
    matches = [g for index, g in enumerate(gpus) if wanted == str(index)] or [
        group for group in gpus if any(wanted in reading.name.lower() for reading in group)
    ]
    if not matches:
        raise unknown("device", str(device), [group[0].name for group in gpus])
    if len(matches) > 1:
        listed = "; ".join(f"{index}: {group[0].name}" for index, group in enumerate(gpus))
        raise InputError(f"has {len(gpus)} GPUs ({listed}); choose one with --device")
    return matches[0]


def architecture(gpu: LoggedProcessor, cpu: LoggedProcessor | None) -> tuple[str, str]:
    """`discrete` or `integrated`, and the evidence for that.

    A map that costs nothing is no evidence, as many cards' drivers keep that buffer on the host.
    """
    if _INTEGRATED.search(gpu.name):
        return "integrated", "its name is an integrated GPU's"
    if _DISCRETE.search(gpu.name):
        return "discrete", "its name is a card's"
    if gpu.copy_rate("map") and gpu.copy_rate("unmap"):
        return "discrete", "mapping a buffer copies it, both ways"
    alike = cpu and gpu.best["bandwidth"] < 3 * cpu.best.get("bandwidth", 0)
    if cpu and alike and re.search(r"\bAPU\b|Graphics", cpu.name):
        return "integrated", "the CPU has graphics built in, and their bandwidths are alike"
    raise InputError(
        f"does not show whether {gpu.name} has a memory of its own; "
        "say --arch discrete or --arch integrated"
    )
