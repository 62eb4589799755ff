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
    """The measurements of one probe."""

    recipe: Recipe
    times: list[float] = []  # seconds, one for each round
    problem: str = ""  # why the probe failed, if it did

    @property
    def median(self) -> float:
        return statistics.median(self.times)


class Window(Struct, frozen=True, forbid_unknown_fields=True):
    """The energy that was used during one interval of time."""

    seconds: float  # the length of the interval
    joules: Mapping[DeviceKind, float]  # what each device's meter counted
    runs: int = 0  # runs of the probe in the interval
    busy: float = 0.0  # seconds inside those runs

    def watts(self, device: DeviceKind) -> float:
        return self.joules[device] / self.seconds

    def joules_a_run(self, rest: "Window") -> dict[DeviceKind, float]:
        """The energy of one run. Time between runs is subtracted at the idle power of `rest`."""
        return {
            device: (joules - rest.watts(device) * (self.seconds - self.busy)) / self.runs
            for device, joules in self.joules.items()
        }


class PowerSamples(Struct, frozen=True, forbid_unknown_fields=True):
    """The energy measurements of a calibration."""

    rest: Window  # with nothing running
    windows: list[tuple[Recipe, Window]]  # one for each probe
    limits: Mapping[DeviceKind, float] = {}  # the devices' power limits in watts


class Samples(Struct, forbid_unknown_fields=True, kw_only=True):
    """Everything that a calibration measured. It holds no host name or serial number."""

    version: str  # of hetsim
    date: str  # as YYYY-MM-DD
    quick: bool  # whether this was a quick calibration
    devices: Mapping[DeviceKind, Device]  # the GPU's `unified` is the verdict that it is integrated
    halves: bool  # whether half of the CPU played the GPU
    zero_copy: bool  # whether the GPU's kernels reach mapped memory without a copy
    host_memory: int  # bytes
    clock_scales: Mapping[DeviceKind, float]  # factors that turn event times into wall time
    series: list[Series]  # one for each probe
    complete: bool = False  # False if the calibration was interrupted
    power: PowerSamples | None = None
    unmetered: Mapping[DeviceKind, str] = {}  # why a device's power was not measured
    arch_reason: str = ""  # why the GPU counts as integrated or discrete
    mapped_by: Mapping[DeviceKind, str] = {}  # how each device's mapped buffers were allocated
    lost_cpu: str = ""  # why a CPU device that is listed was left out
    resident: int = 0  # work-items per GPU compute unit, if the driver does not report them
