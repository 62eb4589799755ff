"""The devices that play the GPU and the CPU, each with a context of its own."""

from collections.abc import Mapping, Sequence
from typing import Any

import psutil
import pyopencl as cl
from msgspec import structs

from hetsim.core.errors import DeviceError, InputError, NotApplicableError, unknown
from hetsim.core.workload import DeviceKind
from hetsim.opencl.discovery import Device, cpu_advice, discover, no_device
from hetsim.opencl.platforms import listed
from hetsim.opencl.runtime import Runtime, driver_errors
from hetsim.opencl.sharing import Sharing


def host_memory() -> int:
    """This computer's memory in bytes."""
    return int(psutil.virtual_memory().total)


class Machine:
    """The open GPU and CPU devices that plans run on. With `halves`, half of the CPU plays the GPU.

    `sharing` holds the method by which each device's mapped buffers are allocated, once that is
    chosen. While `arch_is_known` is False, only the driver's word says whether the GPU is
    integrated.
    """

    def __init__(self, runtimes: Mapping[DeviceKind, Runtime], halves: bool = False) -> None:
        self.runtimes, self.halves = runtimes, halves
        self.sharing: dict[DeviceKind, Sharing] = {}
        self.arch_is_known = False

    def set_integrated(self, integrated: bool) -> None:
        """Replace what the GPU's driver says about sharing the host's memory."""
        self["gpu"].device = structs.replace(self["gpu"].device, unified=integrated)
        self.arch_is_known = True

    @property
    def devices(self) -> dict[DeviceKind, Device]:
        return {kind: runtime.device for kind, runtime in self.runtimes.items()}

    @property
    def lead(self) -> Runtime:
        """The GPU, or else the CPU. Host memory is pinned for this one."""
        return self.runtimes.get("gpu") or self.runtimes["cpu"]

    def __getitem__(self, kind: DeviceKind) -> Runtime:
        if kind not in self.runtimes:
            raise NotApplicableError(f"this machine has no working OpenCL {kind.upper()}")
        return self.runtimes[kind]


def open_machine(names: Sequence[str] = (), halves: bool = False) -> Machine:
    """Open one GPU and one CPU: those in `names`, by index or part of a name, or else the first."""
    devices = discover()
    working = [device for device in devices if not device.problem]
    if not working:
        raise DeviceError(no_device(devices))
    named = [_named(name, devices) for name in names]
    if len({device.kind for device in named}) < len(named):
        raise InputError("name one GPU and one CPU at most; two GPUs are two systems")
    handles = listed()
    chosen: dict[DeviceKind, Device] = {}
    for device in (*named, *working):
        chosen.setdefault("gpu" if device.kind == "gpu" else "cpu", device)
    if not halves:
        gpu_first = sorted(chosen.items(), key=lambda item: item[0] != "gpu")
        return Machine({k: Runtime(d, handles[d.identity][1]) for k, d in gpu_first})
    if "cpu" not in chosen:
        raise DeviceError(f"there is no OpenCL CPU device to halve. {cpu_advice()}")
    return _halved(chosen["cpu"], handles[chosen["cpu"].identity][1])


def _named(name: str, devices: Sequence[Device]) -> Device:
    if name.isdecimal() and int(name) < len(devices):
        device = devices[int(name)]
    elif matches := [d for d in devices if name.lower() in f"{d.name} {d.platform}".lower()]:
        device = matches[0]
    else:
        raise unknown("device", name, [device.name for device in devices])
    if device.problem:
        raise DeviceError(f"{device.name} cannot be used: {device.problem}")
    return device


def _halved(device: Device, handle: cl.Device) -> Machine:
    units = device.units // 2
    with driver_errors(f"splitting {device.name} in two"):
        equally: Any = [cl.device_partition_property.EQUALLY, units]
        first, second = handle.create_sub_devices(equally)[:2]
    half = structs.replace(device, name=f"half of {device.name}", units=units)
    return Machine({"gpu": Runtime(half, first), "cpu": Runtime(half, second)}, halves=True)
