"""Energy counters: NVML's for an NVIDIA card, and RAPL's for the CPU packages."""

from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any

from msgspec import Struct

from hetsim.core.errors import DeviceError
from hetsim.core.workload import DeviceKind
from hetsim.opencl.machine import Machine
from hetsim.opencl.pci import nvidia_address

POWERCAP = Path("/sys/class/powercap")


class Meter(Struct, frozen=True):
    """`read` gives joules since some moment, or raises `DeviceError`. `limit` is in watts."""

    read: Callable[[], float]
    limit: float | None = None


def open_meters(machine: Machine) -> tuple[dict[DeviceKind, Meter], dict[DeviceKind, str]]:
    """The meter of each processor that has one, the GPU's first, and why any other has none."""
    meters: dict[DeviceKind, Meter] = {}
    lacking: dict[DeviceKind, str] = {}
    for kind in ("gpu", "cpu"):
        if runtime := machine.runtimes.get(kind):
            try:
                if kind == "cpu":
                    meters[kind] = rapl_meter()
                elif "nvidia" in runtime.device.platform.lower():
                    meters[kind] = nvml_meter(nvidia_address(runtime))
                else:
                    lacking[kind] = "only NVIDIA's cards have a counter that hetsim reads"
            except DeviceError as error:
                lacking[kind] = str(error)
    return meters, lacking


def nvml_meter(address: tuple[int, int, int] | None) -> Meter:
    """The counter of the card at this PCI domain, bus and device, or of the only card."""
    try:
        nvml = import_module("pynvml")
    except ImportError:
        raise DeviceError("reading NVML needs hetsim's 'energy' extra") from None

    def ask(function: str, *args: object) -> Any:
        try:
            return getattr(nvml, function)(*args)
        except nvml.NVMLError as error:
            raise DeviceError(f"NVML's {function} failed: {error}") from None

    def place(card: object) -> tuple[int, int, int]:
        pci = ask("nvmlDeviceGetPciInfo", card)
        return pci.domain, pci.bus, pci.device

    ask("nvmlInit")
    count, cards = ask("nvmlDeviceGetCount"), []
    for index in range(count):
        with suppress(DeviceError):  # a container may be denied the other cards
            card = ask("nvmlDeviceGetHandleByIndex", index)
            if count == 1 or place(card) == address:
                cards.append(card)
    if len(cards) != 1:
        raise DeviceError(f"none of NVML's {count} cards is known to be the one that OpenCL uses")

    def read() -> float:
        return float(ask("nvmlDeviceGetTotalEnergyConsumption", cards[0])) / 1e3

    read()
    with suppress(DeviceError):
        return Meter(read, ask("nvmlDeviceGetEnforcedPowerLimit", cards[0]) / 1e3)
    return Meter(read)


def rapl_meter(folder: Path = POWERCAP) -> Meter:
    """All CPU packages together. Their counters wrap after minutes, so read more often."""

    def text(zone: Path, name: str) -> str:
        try:
            return (zone / name).read_text(encoding="utf-8").strip()
        except OSError as error:
            raise DeviceError(f"{zone / name}: {error.strerror}; RAPL needs root") from None

    zones = [z for z in folder.glob("intel-rapl:*") if text(z, "name").startswith("package")]
    if not zones:
        raise DeviceError("this machine has no RAPL counter")
    ranges = {zone: int(text(zone, "max_energy_range_uj")) for zone in zones}
    last, total = {zone: int(text(zone, "energy_uj")) for zone in zones}, 0

    def read() -> float:
        nonlocal total
        for zone in zones:
            now = int(text(zone, "energy_uj"))
            total, last[zone] = total + (now - last[zone]) % ranges[zone], now
        return total / 1e6

    return Meter(read)
