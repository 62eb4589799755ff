"""Measuring energy over windows of time that begin and end on an update of the counter.

NVML updates its energy counter only about every 100 ms. So a window opens at an update, repeats a
run, and then idles until an update that is sure to include all of the work. The time outside the
runs, such as that wait or the restoring of inputs, is later subtracted at the idle power.
"""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

from hetsim.calibrate.probe import Recipe
from hetsim.calibrate.samples import PowerSamples, Window
from hetsim.core.errors import DeviceError
from hetsim.core.workload import DeviceKind

if TYPE_CHECKING:
    from hetsim.measure.meters import Meter

WINDOW = 1.0
"""Seconds of work in a window: a whole number of the counter's steps."""
SETTLE = 0.15
"""Seconds after which the counter includes all earlier work."""
STEP = 0.1
"""Seconds between two updates of NVML's counter."""
POLL = 0.002
"""Seconds between two readings while waiting for an update."""
STUCK = 1.5
"""A counter that has not moved after so many seconds never will."""

_PROBES: dict[DeviceKind, tuple[tuple[str, dict[str, object]], ...]] = {
    "gpu": (
        ("overheads.commands", {"script": "kw"}),
        ("transfers.copies", {"h2d": True, "pageable": False, "count": 1}),
        ("transfers.copies", {"h2d": False, "pageable": False, "count": 1}),
        ("memory.read", {"place": "mapped"}),
        ("memory.copy", {"place": "mapped", "words": 4}),
        ("memory.read", {"place": "device"}),
        ("memory.copy", {"place": "device", "words": 4}),
        ("overlap.alone", {}),
        ("compute.peak", {"precision": "fp32"}),
    ),
    "cpu": (("memory.copy", {"place": "device", "words": 4}), ("overlap.alone", {})),
}
"""The probes whose power is measured, lowest first, so that heat does not carry over."""


class EnergyMeter:
    """Measures windows of energy. The first of the `meters` must be the one that updates least
    often.
    """

    def __init__(
        self,
        meters: Mapping[DeviceKind, "Meter"],
        clock: Callable[[], float] = time.perf_counter,
        sleep: Callable[[float], None] = time.sleep,
    ) -> None:
        self.meters, self._clock, self._sleep = meters, clock, sleep
        self._last: tuple[float, dict[DeviceKind, float]] | None = None

    def rest(self, seconds: float = WINDOW) -> Window:
        """A window in which nothing runs, which gives the idle power."""
        self._sleep(SETTLE)
        start = self._step()
        self._sleep(seconds - STEP / 2)
        return self._close(start, 0, 0.0)

    def window(self, run: Callable[[], float], seconds: float = WINDOW) -> Window:
        """Repeat `run`, which returns the seconds of its own work, for `seconds` or just once."""
        last, runs, busy = self._last, 0, 0.0
        if last is None or self._clock() - last[0] > STEP / 4:
            self._sleep(SETTLE)
            last = self._step()
        while not runs or self._clock() < last[0] + seconds:
            runs, busy = runs + 1, busy + run()
        self._sleep(SETTLE)
        return self._close(last, runs, busy)

    def _close(
        self, start: tuple[float, dict[DeviceKind, float]], runs: int, busy: float
    ) -> Window:
        moment, readings = self._last = self._step()
        joules = {kind: round(readings[kind] - start[1][kind], 4) for kind in readings}
        return Window(round(moment - start[0], 5), joules, runs, round(busy, 6))

    def _step(self) -> tuple[float, dict[DeviceKind, float]]:
        """Wait until the first counter updates. Returns that moment and all the readings."""
        (kind, lead), *others = self.meters.items()
        before, deadline = lead.read(), self._clock() + STUCK
        while (reading := lead.read()) == before:
            if self._clock() > deadline:
                raise DeviceError(f"the {kind.upper()}'s energy counter does not move")
            self._sleep(POLL)
        return self._clock(), {kind: reading} | {other: meter.read() for other, meter in others}


def power_probes(recipes: Sequence[Recipe], devices: Sequence[DeviceKind]) -> Iterator[Recipe]:
    """The recipes whose power is measured: of each kind in `_PROBES`, the largest."""
    for device in devices:
        for name, wanted in _PROBES[device]:
            matching = [
                recipe
                for recipe in recipes
                if recipe.probe == name
                and {"device": device, **wanted}.items()
                <= {"device": "gpu", **recipe.settings}.items()
            ]
            if matching:
                yield max(matching, key=lambda m: [m.settings.get(k, 0) for k in ("size", "steps")])


def duration(windows: int) -> float:
    """About how many seconds the idle window and this many `windows` take."""
    return (windows + 1) * (WINDOW + 2 * STEP)


def sample_power(
    energy_meter: EnergyMeter, runs: Sequence[tuple[Recipe, Callable[[], float]]]
) -> PowerSamples:
    """Measure the idle power, then each probe's. Raises `DeviceError` if a meter or probe fails."""
    return PowerSamples(
        rest=energy_meter.rest(),
        windows=[(recipe, energy_meter.window(run)) for recipe, run in runs],
        limits={kind: meter.limit for kind, meter in energy_meter.meters.items() if meter.limit},
    )
