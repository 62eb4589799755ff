"""Finding the figures for which the simulator reproduces a set of probes."""

import math
import statistics
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import compress

import numpy as np
from msgspec import Struct, structs
from numpy.typing import NDArray
from scipy.optimize import least_squares

from hetsim.calibrate.probe import Probe, Recipe, build
from hetsim.calibrate.samples import Samples
from hetsim.core.plan import Command, Launch, Timing, Work
from hetsim.core.system import Origin, System, parameters
from hetsim.core.units import Dimension
from hetsim.measure.rounds import uncertainty
from hetsim.model.costs.commands import cost
from hetsim.model.simulator.streams import simulate
from hetsim.strategies.passes import rewritten

LEAST_ROUNDS = 3
NOISE_FLOOR = 0.02
"""However steady a probe is, the fit trusts it to no better than this."""
SMALL_TIME = 2e-6
"""Times are fitted on a scale that is linear below this, so that they can reach zero."""

Bounds = Mapping[str, tuple[float, float]]
TIME, RATE, SHARE = (0.0, 0.02), (1e6, 1e15), (0.05, 1.0)


class Observation(Struct, frozen=True):
    """A probe with its median time, and that median's uncertainty as a fraction.

    A tenth of its runs took no longer than `quiet`.
    """

    recipe: Recipe
    probe: Probe
    seconds: float
    uncertainty: float
    quiet: float

    @property
    def size(self) -> int:
        return int(self.recipe.settings.get("size", 0))

    @property
    def launch(self) -> Launch:
        return next(c for c, _ in self.probe.plan.commands() if isinstance(c, Launch))

    @property
    def work(self) -> Work:
        return self.launch.work


class Solver:
    """Holds the system as fitted so far."""

    def __init__(self, samples: Samples, system: System) -> None:
        self.system = system
        self._lost_probes = not samples.complete or any(s.problem for s in samples.series)
        self._observed = {
            str(s.recipe): Observation(
                s.recipe,
                build(s.recipe),
                s.median,
                uncertainty(s.times),
                float(np.quantile(s.times, 0.1)),
            )
            for s in samples.series
            if len(s.times) >= LEAST_ROUNDS and not s.problem
        }

    def probes(self, name: str, **settings: object) -> list[Observation]:
        """The observations of a builder. A setting to match is a value, or a test of one."""

        def matches(made: Recipe, key: str, wanted: object) -> bool:
            value = made.settings.get(key, "gpu" if key == "device" else None)
            return bool(wanted(value) if callable(wanted) else value == wanted)

        return [
            seen
            for seen in self._observed.values()
            if seen.recipe.probe == name
            and all(matches(seen.recipe, *item) for item in settings.items())
        ]

    def quiet_probes(self, name: str, **settings: object) -> list[Observation]:
        """As `probes`, at their `quiet` times: for figures that other users can only worsen."""
        return [structs.replace(s, seconds=s.quiet) for s in self.probes(name, **settings)]

    def set(self, values: Mapping[str, object], spread: float | None = None) -> None:
        """Change figures. With a `spread`, they now count as measured."""
        origins = dict(self.system.origins)
        if spread is not None:
            origins |= {
                key: Origin("measured", spread) for key in values if key in parameters.kinds()
            }
        self.system = parameters.replaced(self.system, {"origins": origins, **values})

    def set_best(self, keys: Sequence[str], rates: Mapping[float, Observation]) -> None:
        """Set `keys` to the highest of some measured rates, if there are any."""
        if rates:
            self.set(dict.fromkeys(keys, max(rates)), rates[max(rates)].uncertainty)

    def fit(self, bounds: Bounds, seen: Sequence[Observation], rounds: int = 8) -> None:
        """Least squares on the logarithm of the times, from the present values.

        A figure's spread is the error within which nine in ten of these probes are reproduced.
        Without enough probes, the figures stay as they are.
        """
        if len(seen) < len(bounds):
            return
        misfit = self._misfit(seen)
        kinds = parameters.kinds()
        times = {key for key in bounds if kinds[key].dimension is Dimension.TIME}
        offsets = np.array([
            (min(SMALL_TIME, 1e-3 * high) if key in times else 0.05 * high) * kinds[key].zero
            for key, (_, high) in bounds.items()
        ])  # fmt: skip
        low, high = np.log(np.array(list(bounds.values())).T + offsets)
        start = np.log([parameters.get(self.system, key) for key in bounds] + offsets)
        start = np.clip(start, low + 0.2 * (offsets > 0) + 1e-3, high - 1e-3)
        trust = np.array([NOISE_FLOOR + each.uncertainty for each in seen])

        def values(step: NDArray[np.float64]) -> dict[str, float]:
            found = np.maximum(np.exp(start + step - 1) - offsets, 0)
            return dict(zip(bounds, found.tolist(), strict=True))

        def residuals(step: NDArray[np.float64]) -> NDArray[np.float64]:
            return np.asarray(misfit(values(step)) / trust)

        # Steps count from 1, so that the relative difference step is one of 2% for every figure.
        limits = low - start + 1, high - start + 1
        result = least_squares(
            residuals,
            np.ones(len(bounds)),
            bounds=limits,
            loss="soft_l1",
            diff_step=[0.02] * len(bounds),
            max_nfev=rounds,
            ftol=5e-3,
        )
        errors = np.abs(result.fun * trust)
        noise = statistics.median(each.uncertainty for each in seen)
        found = {
            key: round(value, 9 if key in times else 4) for key, value in values(result.x).items()
        }
        if self._lost_probes:  # a figure with no effect on the probes that are left is not measured
            matter = [column.any() for column in np.asarray(result.jac).T]
            found = {key: found[key] for key in compress(bounds, matter)}
        self.set(found, math.hypot(float(np.quantile(errors, 0.9)), noise))

    def choose(
        self,
        options: Iterable[Mapping[str, object]],
        seen: Sequence[Observation],
        margin: float = 1.1,
        beyond_noise: bool = False,
    ) -> None:
        """Set the first of the `options` whose error is within `margin` times the smallest.

        With `beyond_noise`, a later option must also be better by more than the probes' own
        uncertainty.
        """
        if seen:
            misfit = self._misfit(seen)
            scored = [(float(np.abs(misfit(option)).sum()), option) for option in options]
            best = min(score for score, _ in scored)
            noise = math.hypot(*(each.uncertainty for each in seen)) if beyond_noise else 0.0
            good_enough = margin * best + noise + 1e-3
            self.set(next(option for score, option in scored if score <= good_enough), 0.0)

    def predict(self, seen: Observation) -> float:
        """The probe's time on the system as it stands."""
        return _predicted(self._timed(seen.probe), self.system)

    def _misfit(
        self, seen: Sequence[Observation]
    ) -> Callable[[Mapping[str, object]], NDArray[np.float64]]:
        """Each probe's log of predicted over measured time, as a function of changed figures."""
        probes = [self._timed(each.probe) for each in seen]
        measured = np.array([each.seconds for each in seen])

        def misfit(values: Mapping[str, object]) -> NDArray[np.float64]:
            system = parameters.replaced(self.system, values)
            return np.asarray(np.log([_predicted(probe, system) for probe in probes] / measured))

        return misfit

    def _timed(self, probe: Probe) -> Probe:
        """The probe with its kernels profiled, as a user's would be."""
        timings = {
            step: Timing(
                solo.seconds, solo.work, self.system.processor(solo.launch.device), "profiled"
            )
            for step, made in probe.solos.items()
            if (solo := self._observed.get(str(made)))
        }

        def timed(command: Command) -> Command:
            known = isinstance(command, Launch) and command.step in timings
            return structs.replace(command, timing=timings[command.step]) if known else command

        return structs.replace(probe, plan=rewritten(probe.plan, timed))


def _predicted(probe: Probe, system: System) -> float:
    if not probe.solo:
        return simulate(probe.plan, system).seconds
    launch = next(c for c, _ in probe.plan.commands() if isinstance(c, Launch))
    processor = system.processor(launch.device)
    return cost(launch, system).seconds - processor.overhead.launch + processor.kernels.floor
