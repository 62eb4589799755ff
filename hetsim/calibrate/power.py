"""Measuring joules, over windows that begin and end on a step of the counter.

NVML's counter moves only every 100 ms or so. A window opens at a step, repeats a run, and rests
until a step that has surely counted all of it. Whatever time is not inside a run, such as that
rest or the restoring of inputs, is then taken off at the resting draw.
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
STEP = 0.1
POLL = 0.002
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
"""Lightest first, so that the heat of one does not raise the draw of the next."""


class EnergyMeter:
    """Takes windows on `meters`, of which the first has the coarsest steps."""

    def __init__(
        self,
        meters: Mapping[DeviceKind, "Meter"],
        clock: Callable[[], float] = time.perf_counter,
        sleep: Callable[[float], None] = time.sleep,
    ) -> None:
        self.meters, self._clock, self._sleep = meters, clock, sleep
        self._last: tuple[float, dict[DeviceKind, float]] | None = None

    def rest(self, seconds: float = WINDOW) -> Window:
        """A window in which nothing runs, once earlier work has left the counter."""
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
        """Wait until the first counter moves; gives the moment, and every counter's reading."""
        (kind, lead), *others = self.meters.items()
        before, deadline = lead.read(), self._clock() + STUCK
        while (reading := lead.read()) == before:
            if self._clock() > deadline:
                raise DeviceError(f"the {kind.upper()}'s energy counter does not move")
            self._sleep(POLL)
        return self._clock(), {kind: reading} | {other: meter.read() for other, meter in others}


def power_probes(recipes: Sequence[Recipe], devices: Sequence[DeviceKind]) -> Iterator[Recipe]:
    """Of each kind of probe that isolates a draw, the largest among `recipes`."""
    for device in devices:
        for name, wanted in _PROBES[device]:
            matching = [
                made
                for made in recipes
                if made.probe == name
                and {"device": device, **wanted}.items()
                <= {"device": "gpu", **made.settings}.items()
            ]
            if matching:
                yield max(matching, key=lambda m: [m.settings.get(k, 0) for k in ("size", "steps")])


def duration(windows: int) -> float:
    """About how long a rest and so many windows take."""
    return (windows + 1) * (WINDOW + 2 * STEP)


def sample_power(
    meter: EnergyMeter, runs: Sequence[tuple[Recipe, Callable[[], float]]]
) -> PowerSamples:
    """A rest, then a window of each probe. Raises `DeviceError` if a meter or a probe fails."""
    return PowerSamples(
        rest=meter.rest(),
        windows=[(made, meter.window(run)) for made, run in runs],
        limits={kind: meter.limit for kind, meter in meter.meters.items() if meter.limit},
    )
