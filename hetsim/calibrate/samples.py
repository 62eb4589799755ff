"""The raw samples of a calibration, from which its system can be fitted again."""

import statistics
from collections.abc import Mapping

from msgspec import Struct

from hetsim.calibrate.probe import Recipe
from hetsim.core.workload import DeviceKind
from hetsim.opencl.discovery import Device

TOLD = "--arch says so"
"""The `arch_reason` where the user chose the architecture."""


class Series(Struct, forbid_unknown_fields=True):
    """One probe's seconds in each round, or why it has none."""

    recipe: Recipe
    times: list[float] = []
    problem: str = ""

    @property
    def median(self) -> float:
        return statistics.median(self.times)


class Window(Struct, frozen=True, forbid_unknown_fields=True):
    """What each meter counted in `seconds`, of which `busy` were inside its `runs`."""

    seconds: float
    joules: Mapping[DeviceKind, float]
    runs: int = 0
    busy: float = 0.0

    def watts(self, device: DeviceKind) -> float:
        return self.joules[device] / self.seconds

    def joules_a_run(self, rest: "Window") -> dict[DeviceKind, float]:
        """One run's energy. The time outside the runs is taken off at the draw of `rest`."""
        return {
            device: (joules - rest.watts(device) * (self.seconds - self.busy)) / self.runs
            for device, joules in self.joules.items()
        }


class PowerSamples(Struct, frozen=True, forbid_unknown_fields=True):
    """A window at `rest`, one of each probe, and the watts to which drivers limit the devices."""

    rest: Window
    windows: list[tuple[Recipe, Window]]
    limits: Mapping[DeviceKind, float] = {}


class Samples(Struct, forbid_unknown_fields=True, kw_only=True):
    """Nothing here names a host or a serial number. `unmetered` says why power is missing.

    The GPU's `unified` is the verdict on whether it is integrated, and `arch_reason` says what
    decided that. `mapped_by` says how each device's mapped buffers were made.
    """

    version: str
    date: str
    quick: bool
    devices: Mapping[DeviceKind, Device]
    halves: bool
    zero_copy: bool
    host_memory: int
    clock_scales: Mapping[DeviceKind, float]
    series: list[Series]
    complete: bool = False
    power: PowerSamples | None = None
    unmetered: Mapping[DeviceKind, str] = {}
    arch_reason: str = ""
    mapped_by: Mapping[DeviceKind, str] = {}
    lost_cpu: str = ""  # why a CPU device that is listed was left out
    resident: int = 0  # work-items on a unit of the GPU, if measured because its driver is silent
