"""What a micro-benchmark is, and the rig that writes its plan.

A probe family is a module of `hetsim.microbench` with `BUILDERS`, the functions that turn
settings into a `Probe`, and `recipes(context)`, which chooses the settings for a machine. Samples
store recipes, so a builder whose plan changes must take a new name.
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
    """`wanted` bytes, or the largest power of two that the device holds with ease."""
    most = min(device.largest_allocation, device.memory // 16)
    return min(wanted, 1 << most.bit_length() - 1)


def past_first_caches(device: Device) -> int:
    """The smallest footprint that tells about the last-level cache, and not about the units' own.

    A small GPU's last level may hold well under a MiB.
    """
    return min(4 * MIB, 64 * KIB * device.units) if device.kind == "gpu" else 4 * MIB


class ProbeContext(Struct, frozen=True):
    """What a family may know of the machine. `time` runs a recipe once, to size later ones.

    A recipe that the device cannot run takes infinitely long, which gives the smallest sizes.
    """

    devices: Mapping[DeviceKind, Device]
    quick: bool
    zero_copy: bool
    time: Callable[[Recipe], float]

    def size(self, device: DeviceKind, wanted: int) -> int:
        return comfortable_size(self.devices[device], wanted)

    def affordable(self, make: Callable[[int], Recipe], size: int, seconds: float) -> int:
        """`size`, halved until `make(size)` should take no more than `seconds`."""
        small = min(size, 8 * MIB)
        pilot = self.time(make(small))
        while size > small and pilot * size / small > seconds:
            size //= 2
        return size

    def steps(self, make: Callable[[int], Recipe], seconds: float) -> int:
        """The power of two at which `make(steps)` takes about `seconds`, approached from below."""
        steps = 8
        if math.isinf(seconds):
            return steps
        while (taken := self.time(make(steps))) < seconds / 1.5 and steps < 1 << 22:
            steps *= 8 if taken < seconds / 16 else 2
        return steps


def recipe(builder: Callable[..., Probe], **settings: Setting) -> Recipe:
    return Recipe(f"{builder.__module__.rpartition('.')[2]}.{builder.__name__}", settings)


@cache
def families() -> dict[str, ModuleType]:
    package = import_module("hetsim.microbench")
    names = [module.name for module in pkgutil.iter_modules(package.__path__)]
    return {name: import_module(f"{package.__name__}.{name}") for name in names}


def build(made: Recipe) -> Probe:
    builders: dict[str, Callable[..., Probe]] = {
        f"{name}.{builder.__name__}": builder
        for name, family in families().items()
        for builder in family.BUILDERS
    }
    if made.probe not in builders:
        raise unknown("probe", made.probe, builders)
    try:
        return builders[made.probe](**made.settings)
    except (TypeError, ValueError, KeyError, ArithmeticError) as error:
        raise InputError(f"the settings of '{made}' are wrong: {error}") from None
