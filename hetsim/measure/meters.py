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
from hetsim.opencl.runtime import nvidia_address

POWERCAP = Path("/sys/class/powercap")


class Meter(Struct, frozen=True):
    """An energy counter."""

    read: Callable[[], float]  # joules since an arbitrary start; raises `DeviceError`
    limit: float | None = None  # the power limit in watts, if it is known


def open_meters(machine: Machine) -> tuple[dict[DeviceKind, Meter], dict[DeviceKind, str]]:
    """The processors' meters, with the GPU's first, and the reason for each that is missing."""
    meters: dict[DeviceKind, Meter] = {}
    missing: dict[DeviceKind, str] = {}
    for kind in ("gpu", "cpu"):
        if runtime := machine.runtimes.get(kind):
            try:
                if kind == "cpu":
                    meters[kind] = rapl_meter()
                elif "nvidia" in runtime.device.platform.lower():
                    meters[kind] = nvml_meter(nvidia_address(runtime))
                else:
                    missing[kind] = "only NVIDIA's cards have a counter that hetsim reads"
            except DeviceError as error:
                missing[kind] = str(error)
    return meters, missing


def nvml_meter(address: tuple[int, int, int] | None) -> Meter:
    """The counter of the card at this PCI domain, bus and device, or of the only card."""
    try:
        nvml = import_module("pynvml")
    except ImportError:
        raise DeviceError("reading NVML needs hetsim's 'energy' extra") from None

    def call(function: str, *args: object) -> Any:
        try:
            return getattr(nvml, function)(*args)
        except nvml.NVMLError as error:
            raise DeviceError(f"NVML's {function} failed: {error}") from None

    def pci_address(card: object) -> tuple[int, int, int]:
        pci = call("nvmlDeviceGetPciInfo", card)
        return pci.domain, pci.bus, pci.device

    call("nvmlInit")
    count, cards = call("nvmlDeviceGetCount"), []
    for index in range(count):
        with suppress(DeviceError):  # a container may be denied the other cards
            card = call("nvmlDeviceGetHandleByIndex", index)
            if count == 1 or pci_address(card) == address:
                cards.append(card)
    if len(cards) != 1:
        raise DeviceError(f"none of NVML's {count} cards is known to be the one that OpenCL uses")

    def read() -> float:
        return float(call("nvmlDeviceGetTotalEnergyConsumption", cards[0])) / 1e3

    read()
    with suppress(DeviceError):
        return Meter(read, call("nvmlDeviceGetEnforcedPowerLimit", cards[0]) / 1e3)
    return Meter(read)


def rapl_meter(folder: Path = POWERCAP) -> Meter:
    """The sum over all CPU packages. Read it often, because the counters wrap within minutes."""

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
