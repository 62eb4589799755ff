"""Finding the OpenCL devices that work. Drivers may crash, so they are tried in child processes."""

import json
import os
import platform
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from functools import cache
from importlib import metadata, util
from pathlib import Path
from typing import Any

import msgspec
import platformdirs
from msgspec import Struct

from hetsim.core.errors import DeviceError
from hetsim.core.workload import DeviceKind
from hetsim.opencl.binding import missing_pyopencl

TRIAL_SECONDS = 120


class Device(Struct, frozen=True, kw_only=True):
    """An OpenCL device as its driver describes it. A limit that is not known is 0."""

    name: str
    kind: str = "driver"  # "gpu", "cpu" or "simulator"; "driver" or "cache" if only a problem
    platform: str = ""  # the name of the OpenCL platform
    driver: str = ""  # the driver's version
    ordinal: int = 0  # its position among the platform's devices of the same name
    units: int = 0  # compute units: SMs, CUs, Intel subslices or CPU threads
    clock: float = 0.0  # Hz; 0 if the driver does not report it
    memory: int = 0  # bytes of global memory
    largest_allocation: int = 0  # bytes in the largest buffer
    cache: int = 0  # bytes of global memory cache
    largest_group: int = 0  # work-items in the largest work-group
    vector_width: int = 1  # floats in a native vector
    fp64: bool = False  # whether it supports double precision
    unified: bool = False  # whether it shares the host's memory
    resident: int = 0  # work-items per compute unit
    registers: int = 0  # 32-bit registers per compute unit
    local_memory: int = 0  # bytes of local (shared) memory per compute unit
    slots: int = 0  # work-groups per compute unit
    warp: int = 0  # work-items in a warp or wavefront
    carveout_step: int = 0  # bytes by which the split between L1 and shared memory can move
    problem: str = ""  # why it cannot be used; empty if it works

    @property
    def limits(self) -> dict[str, int]:
        """The known limits of a compute unit, by their names in the system's `groups` table."""
        names = "resident", "registers", "local_memory", "slots", "warp", "carveout_step"
        return {name: getattr(self, name) for name in names if getattr(self, name)}

    def shared_memory(self, host_memory: int) -> int:
        """The bytes of the one memory that this integrated GPU shares with the host.

        If it has more than the host, the firmware has set that aside, out of the host's sight.
        """
        return host_memory + self.memory if self.memory > 1.01 * host_memory else host_memory

    @property
    def identity(self) -> str:
        """The same for one device listed twice, and different for two cards of one model."""
        return f"{self.platform}|{self.name}|{self.ordinal}"


def machine_name(devices: Mapping[DeviceKind, Device], halves: bool) -> str:
    """The name by which a calibration is matched to the machine that it was made on."""
    parts = [
        f"{device.name} ({device.units} units, {device.platform})" for device in devices.values()
    ]
    return f"halves: {parts[0]}" if halves else " + ".join(parts)


def require_pyopencl() -> None:
    """Raises `DeviceError` without it. Call this before importing a module that opens devices."""
    if reason := missing_pyopencl():
        raise DeviceError(reason)


def cpu_advice() -> str:
    """How to get an OpenCL device for the CPU on this kind of computer, if there is a way."""
    if sys.platform == "darwin":
        return (
            "On macOS, pyopencl's wheel loads only Apple's OpenCL, which has no CPU device on "
            "Apple Silicon. conda-forge's pyopencl, pocl and ocl_icd_wrapper_apple give one."
        )
    extra = "hetsim's 'cpu' extra or " if platform.machine().lower() in ("x86_64", "amd64") else ""
    return f"For the CPU, install {extra}the system's PoCL (Debian, Ubuntu: pocl-opencl-icd)."


def no_device(devices: Sequence[Device] = ()) -> str:
    """The message for a computer on which none of `devices` works, with the remedy."""
    if cache := next((device for device in devices if device.kind == "cache"), None):
        return f"no OpenCL device works here: {cache.problem}"
    for_gpu = "" if sys.platform == "darwin" else " For a GPU, install its maker's OpenCL driver."
    return f"no OpenCL device works here. {cpu_advice()}{for_gpu} Predicting needs no device."


def _cache_problem() -> str:
    """Why compiled kernels cannot be cached, if so. pyopencl and PoCL both fail without that."""
    folder = platformdirs.user_cache_path()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        return (
            f"the cache folder {folder} cannot be written ({error.strerror}); "
            "make it writable, or name another in XDG_CACHE_HOME"
        )
    return ""


def _embedded_driver() -> list[str]:
    """The 'cpu' extra's library, whose own registration file names a wrong path."""
    try:
        files = metadata.files("intel-opencl-rt") or []
    except metadata.PackageNotFoundError:
        return []
    names = ("libintelocl.so", "intelocl64.dll")
    return [str(Path(str(file.locate())).resolve()) for file in files if file.name in names]


def _named_drivers() -> list[str]:
    named = [*os.environ.get("OCL_ICD_FILENAMES", "").split(os.pathsep), *_embedded_driver()]
    return list(dict.fromkeys(filter(None, named)))


def _registered_drivers() -> list[str]:
    spec = util.find_spec("pyopencl")
    folders = [Path(os.environ.get("OCL_ICD_VENDORS") or "/etc/OpenCL/vendors")]
    folders += [Path(spec.origin).parent / ".libs"] if spec and spec.origin else []
    return [
        file.read_text("utf-8").strip()
        for folder in folders
        for file in sorted(folder.glob("*.icd"))
    ]


def _only(drivers: list[str]) -> dict[str, str]:
    """The environment in which the loader sees these drivers and none of the system's."""
    nowhere = str(Path(tempfile.gettempdir()) / "hetsim-no-vendors")
    return {"OCL_ICD_FILENAMES": os.pathsep.join(drivers), "OCL_ICD_VENDORS": nowhere}


def _trial(environment: dict[str, str], skip: list[str]) -> list[dict[str, Any]]:
    """Run the discovery child, and return what it printed before it ended, crashed or timed out."""
    command = [sys.executable, "-P", "-m", "hetsim.opencl.discovery_child", *skip]
    try:
        output = subprocess.run(
            command, env=os.environ | environment, capture_output=True, timeout=TRIAL_SECONDS
        ).stdout
    except subprocess.TimeoutExpired as late:
        output = late.stdout or b""
    return [json.loads(line[7:]) for line in output.splitlines() if line.startswith(b"hetsim ")]


def _try_devices(environment: dict[str, str]) -> list[Device] | None:
    """Every device with its verdict; None if a driver crashes even at listing them."""
    verdicts: dict[str, str] = {}
    while lines := _trial(environment, list(verdicts)):
        devices = msgspec.convert(lines[0]["devices"], list[Device])
        verdicts |= {line["identity"]: line["problem"] for line in lines[1:]}
        untried = [device.identity for device in devices if device.identity not in verdicts]
        if untried:
            crashed = "the driver crashed or hung on a small kernel; update it"
            verdicts[untried[0]] = _cache_problem() or crashed
        if len(untried) <= 1:
            return [msgspec.structs.replace(d, problem=verdicts[d.identity]) for d in devices]
    return None


def _pin_threads() -> None:
    """Give each of PoCL's threads a core. Left to the scheduler, several wake on the same one.

    PoCL takes the cores from the first on, so this is only done if the process may use those.
    """
    if sys.platform == "linux" and max(cores := os.sched_getaffinity(0)) < len(cores):
        os.environ.setdefault("POCL_AFFINITY", "1")


@cache
def discover() -> tuple[Device, ...]:
    """Each device once, working ones first and GPUs before CPUs.

    This process's loader is then set to see the same drivers, less any that crash when loaded.
    """
    require_pyopencl()
    _pin_threads()
    named = _named_drivers()
    environment = {"OCL_ICD_FILENAMES": os.pathsep.join(named)} if named else {}
    devices = _try_devices(environment)
    if devices is None:
        drivers = list(dict.fromkeys([*named, *_registered_drivers()]))
        broken = [driver for driver in drivers if not _trial(_only([driver]), ["--list"])]
        environment = _only([driver for driver in drivers if driver not in broken])
        problem = _cache_problem() or "this driver crashes when it is loaded; update or remove it"
        crashed = [Device(name=Path(driver).name, problem=problem) for driver in broken]
        devices = [*(_try_devices(environment) or []), *crashed]
    if problem := _cache_problem():  # PoCL then lists no device at all
        devices.append(Device(name="kernel cache", kind="cache", problem=problem))
    os.environ.update(environment)
    return tuple(sorted(devices, key=lambda device: (bool(device.problem), device.kind != "gpu")))
