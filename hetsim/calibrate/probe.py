"""What the micro-benchmarks in `hetsim.microbench` are written with.

A probe is one micro-benchmark: a small plan to time, with the output that it must give. Each module
of `hetsim.microbench` is a family of probes, and defines two things:

- `BUILDERS`, the functions that turn settings into a `Probe`;
- `recipes(context)`, which chooses the settings for the machine at hand.

Stored samples name each probe by its builder and settings, and a fit builds it again from those. So
a builder whose plan changes must get a new name.
"""

import math
import pkgutil
from collections.abc import Callable, Mapping
from functools import cache
from importlib import import_module
from types import ModuleType

from msgspec import Struct

from hetsim.core.errors import InputError, unknown
from hetsim.core.workload import DeviceKind
from hetsim.measure.plan_builder import (
    GROUP,
    KIB,
    MIB,
    Expectation,
    PlanBuilder,
    Probe,
    Recipe,
    Setting,
    pattern,
)
from hetsim.opencl.discovery import Device

__all__ = [
    "GROUP",
    "KIB",
    "MIB",
    "Expectation",
    "PlanBuilder",
    "Probe",
    "ProbeContext",
    "Recipe",
    "Setting",
    "build",
    "comfortable_size",
    "families",
    "past_first_caches",
    "pattern",
    "recipe",
]


def comfortable_size(device: Device, wanted: int) -> int:
    """`wanted` bytes, or a smaller power of two if that is too much of the device's memory."""
    most = min(device.largest_allocation, device.memory // 16)
    return min(wanted, 1 << most.bit_length() - 1)


def past_first_caches(device: Device) -> int:
    """The smallest footprint in bytes that overflows the L1 caches, and so measures the last level.

    A small GPU's last-level cache may hold well under 1 MiB.
    """
    return min(4 * MIB, 64 * KIB * device.units) if device.kind == "gpu" else 4 * MIB


class ProbeContext(Struct, frozen=True):
    """What a family of probes knows about the machine when it chooses their settings.

    A probe that the device cannot run takes an infinite time, which leads to the smallest sizes.
    """

    devices: Mapping[DeviceKind, Device]
    quick: bool  # whether this is a quick calibration
    zero_copy: bool  # whether the GPU's kernels reach mapped memory without a copy
    time: Callable[[Recipe], float]  # runs a probe and gives its rough seconds, to size others by

    def size(self, device: DeviceKind, wanted: int) -> int:
        """`wanted` bytes, or fewer if the device has too little memory."""
        return comfortable_size(self.devices[device], wanted)

    def affordable(self, make: Callable[[int], Recipe], size: int, seconds: float) -> int:
        """`size`, halved until `make(size)` should take no more than `seconds`."""
        small = min(size, 8 * MIB)
        pilot = self.time(make(small))
        while size > small and pilot * size / small > seconds:
            size //= 2
        return size

    def steps(self, make: Callable[[int], Recipe], seconds: float) -> int:
        """The loop count, a power of two, at which `make(steps)` takes about `seconds`."""
        steps = 8
        if math.isinf(seconds):
            return steps
        while (taken := self.time(make(steps))) < seconds / 1.5 and steps < 1 << 22:
            steps *= 8 if taken < seconds / 16 else 2
        return steps


def recipe(builder: Callable[..., Probe], **settings: Setting) -> Recipe:
    """The recipe that calls `builder` with these settings."""
    return Recipe(f"{builder.__module__.rpartition('.')[2]}.{builder.__name__}", settings)


@cache
def families() -> dict[str, ModuleType]:
    """Every module of `hetsim.microbench`, by name."""
    package = import_module("hetsim.microbench")
    names = [module.name for module in pkgutil.iter_modules(package.__path__)]
    return {name: import_module(f"{package.__name__}.{name}") for name in names}


def build(wanted: Recipe) -> Probe:
    """The probe of a recipe. Raises `InputError` if its name or its settings are wrong."""
    builders: dict[str, Callable[..., Probe]] = {
        f"{name}.{builder.__name__}": builder
        for name, family in families().items()
        for builder in family.BUILDERS
    }
    if wanted.probe not in builders:
        raise unknown("probe", wanted.probe, builders)
    try:
        return builders[wanted.probe](**wanted.settings)
    except (TypeError, ValueError, KeyError, ArithmeticError) as error:
        raise InputError(f"the settings of '{wanted}' are wrong: {error}") from None
