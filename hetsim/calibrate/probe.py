"""What a micro-benchmark is, and the rig that writes its plan.

A probe family is a module of `hetsim.microbench` with `BUILDERS`, the functions that turn
settings into a `Probe`, and `recipes(bench)`, which chooses the settings for a machine. Samples
store recipes, so a builder whose plan changes must take a new name.
"""

import math
import pkgutil
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cache
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
from msgspec import Struct, structs
from numpy.typing import NDArray

from hetsim.core.errors import InputError, unknown
from hetsim.core.expressions import Number
from hetsim.core.plan import (
    Allocation,
    Call,
    Command,
    Copy,
    Launch,
    Map,
    Place,
    Plan,
    Region,
    Wait,
    Work,
    marked,
)
from hetsim.core.workload import DeviceKind
from hetsim.opencl.discovery import Device

KIB, MIB = 1 << 10, 1 << 20
GROUP = 256
MAX_COMMANDS = 10_000

Setting = str | int | float | bool
Words = NDArray[np.uint32]


def pattern(index: NDArray[Any]) -> Words:
    """The words of every probe's input: as floats they are distinct numbers from 1 to 2."""
    words = index.astype(np.uint32, copy=False) * np.uint32(2654435761)
    words >>= 9
    words |= 0x3F800000
    return words


class Recipe(Struct, frozen=True):
    """A builder, as `family.function`, with its settings."""

    probe: str
    settings: Mapping[str, Setting]

    def __str__(self) -> str:
        return " ".join([self.probe, *(f"{key}={value}" for key, value in self.settings.items())])


class Expectation(Struct, frozen=True):
    """Word `i` of `allocation` ends as `words(i)`, or as a float within `tolerance` of it."""

    allocation: Allocation
    words: Callable[[NDArray[np.int64]], NDArray[Any]]
    tolerance: float = 0.0


class Probe(Struct, frozen=True):
    """A plan to time. If `solo`, the time is that of its kernel, by the device's clock.

    `solos` gives, for the `step` of a launch, the probe that times it alone.
    """

    plan: Plan
    expectations: tuple[Expectation, ...] = ()
    solo: bool = False
    solos: Mapping[str, Recipe] = {}


def comfortable_size(device: Device, wanted: int) -> int:
    """`wanted` bytes, or the largest power of two that the device holds with ease."""
    most = min(device.largest_allocation, device.memory // 16)
    return min(wanted, 1 << most.bit_length() - 1)


def past_first_caches(device: Device) -> int:
    """The smallest footprint that tells about the last-level cache, and not about the units' own.

    A small GPU's last level may hold well under a MiB.
    """
    return min(4 * MIB, 64 * KIB * device.units) if device.kind == "gpu" else 4 * MIB


class Bench(Struct, frozen=True):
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


class PlanBuilder:
    """Writes a probe's commands. Probes that ask for the same memory share it."""

    def __init__(self) -> None:
        self._commands: list[Command] = []
        self._allocations: dict[str, Allocation] = {}
        self._expectations: dict[str, Expectation] = {}
        self._solos: dict[str, Recipe] = {}
        self._busy: set[str] = set()
        self._used: set[Hashable] = set()
        self._gate: tuple[str, ...] = ()

    def memory(
        self, place: Place, size: int, device: DeviceKind = "gpu", *, source: bool, slot: int = 0
    ) -> Allocation:
        """Memory that holds the `pattern` if it is a `source`, and else waits to be written."""
        owner = device if place in ("mapped", "device") else None
        name = f"{'source' if source else 'target'} {place} {owner} {size} {slot}"
        allocation = Allocation(
            name, "pattern", place, owner, "uint32", (size // 4,), preloaded=source
        )
        return self._allocations.setdefault(name, allocation)

    def add(self, command: Command) -> None:
        if len(self._commands) >= MAX_COMMANDS:
            raise ValueError(f"a probe has at most {MAX_COMMANDS:,} commands")
        if self._gate and command.queue and command.queue not in self._busy:
            command = structs.replace(command, after=self._gate)
        self._commands.append(marked(command, self._used))
        self._busy.update(filter(None, [command.queue]))

    def gate(self) -> None:
        """Have every queue that is still empty wait for the latest command."""
        self._gate = ("gate",)
        self._commands[-1] = structs.replace(self._commands[-1], label="gate")

    def expect(self, expectation: Expectation) -> None:
        self._expectations[expectation.allocation.name] = expectation

    def copy(
        self,
        h2d: bool,
        size: int,
        queue: int = 0,
        pageable: bool = False,
        slot: int = 0,
        device: DeviceKind = "gpu",
    ) -> None:
        """Copy `size` bytes of the pattern to or from a device, in memory of this `slot`'s own."""
        host = self.memory("pageable" if pageable else "pinned", size, source=h2d, slot=slot)
        there = self.memory("device", size, device, source=not h2d, slot=slot)
        self.expect(Expectation(there if h2d else host, pattern))
        self.transfer(h2d, Region(host.name, 0, size), Region(there.name, 0, size), queue)

    def transfer(self, h2d: bool, host: Region, there: Region, queue: int = 0) -> None:
        """Copy between a region of the host's memory and one of a device's."""
        device = self._allocations[there.allocation].device or "gpu"
        self.add(
            Copy(
                name="copy",
                queue=f"{device}.{queue}",
                device=device,
                bytes=host.length * host.rows,
                direction="h2d" if h2d else "d2h",
                pageable=self._allocations[host.allocation].place == "pageable",
                source=host if h2d else there,
                target=there if h2d else host,
            )
        )

    def map(self, allocation: Allocation, release: bool) -> None:
        device, name, size = allocation.device or "gpu", allocation.name, allocation.bytes
        self.add(
            Map(
                name="map",
                queue=f"{device}.0",
                device=device,
                bytes=size,
                allocation=name,
                release=release,
            )
        )

    def launch(
        self,
        source: Path,
        kernel: str,
        args: Sequence[Allocation | Number],
        work: Work,
        queue: int = 0,
        defines: Mapping[str, Number] | None = None,
        solo: Recipe | None = None,
    ) -> None:
        """Launch on the device that holds the first argument. `solo` times the kernel alone."""
        assert isinstance(args[0], Allocation) and args[0].device
        device, size = args[0].device, work.group_size
        names = tuple(arg.name if isinstance(arg, Allocation) else arg for arg in args)
        call = Call(
            source,
            kernel,
            tuple((defines or {}).items()),
            names,
            (int(work.groups) * size,),
            (size,),
        )
        if solo:
            self._solos[str(solo)] = solo
        step = str(solo or "")
        self.add(
            Launch(
                name=kernel,
                step=step,
                queue=f"{device}.{queue}",
                device=device,
                work=work,
                call=call,
                allocations=tuple(name for name in names if isinstance(name, str)),
            )
        )

    def wait(self) -> None:
        if self._busy:
            self.add(Wait(name="wait", queues=tuple(sorted(self._busy))))
        self._busy.clear()

    def probe(self, solo: bool = False) -> Probe:
        self.wait()
        commands = self._commands
        if len({command.device for command in commands if command.queue}) > 1:
            commands = [structs.replace(command, in_co_run=True) for command in commands]
        plan = Plan((tuple(commands),), self._allocations)
        return Probe(plan, tuple(self._expectations.values()), solo, self._solos)
