"""Finding the system parameters with which the simulator reproduces the probes' measured times."""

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
"""A probe with fewer samples is ignored."""
NOISE_FLOOR = 0.02
"""However steady a probe is, the fit trusts it to no better than this."""
SMALL_TIME = 2e-6
"""Times are fitted on a scale that is linear below this, so that they can reach zero."""

Bounds = Mapping[str, tuple[float, float]]
"""The lowest and the highest value of each parameter to fit, by its key."""
TIME = (0.0, 0.02)  # seconds
RATE = (1e6, 1e15)  # bytes per second
SHARE = (0.05, 1.0)


class Observation(Struct, frozen=True):
    """A probe with its measured time."""

    recipe: Recipe
    probe: Probe
    seconds: float  # the median time
    uncertainty: float  # of that median, as a fraction of it
    quiet: float  # seconds at the 10th percentile, when little else disturbed the run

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
    """Holds the observations, and the system as it has been fitted so far."""

    def __init__(self, samples: Samples, system: System) -> None:
        self.system, self.devices = system, samples.devices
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
        """The observations of the builder `name` whose settings match.

        Each setting is given as a value, or as a function that tests the value.
        """

        def matches(recipe: Recipe, key: str, wanted: object) -> bool:
            value = recipe.settings.get(key, "gpu" if key == "device" else None)
            return bool(wanted(value) if callable(wanted) else value == wanted)

        return [
            observed
            for observed in self._observed.values()
            if observed.recipe.probe == name
            and all(matches(observed.recipe, *item) for item in settings.items())
        ]

    def quiet_probes(self, name: str, **settings: object) -> list[Observation]:
        """As `probes`, with the `quiet` times, for parameters that load can only make worse."""
        return [structs.replace(s, seconds=s.quiet) for s in self.probes(name, **settings)]

    def set(self, values: Mapping[str, object], spread: float | None = None) -> None:
        """Change parameters. If a `spread` is given, they are marked as measured."""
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

    def fit(self, bounds: Bounds, observed: Sequence[Observation], iterations: int = 8) -> None:
        """Fit the parameters in `bounds` by robust least squares, from their present values.

            residual = log(predicted / measured) / (NOISE_FLOOR + the probe's uncertainty)

        Each parameter's spread becomes the error within which 90% of these probes are reproduced,
        combined with their median uncertainty. With fewer probes than parameters, nothing changes.
        """
        if len(observed) < len(bounds):
            return
        log_errors = self._log_errors(observed)
        kinds = parameters.kinds()
        times = {key for key in bounds if kinds[key].dimension is Dimension.TIME}

        def offset(key: str, high: float) -> float:
            """The fit varies log(value + offset), so that a parameter that may be 0 can reach 0."""
            if not kinds[key].zero:
                return 0.0
            return min(SMALL_TIME, 1e-3 * high) if key in times else 0.05 * high

        offsets = np.array([offset(key, high) for key, (_, high) in bounds.items()])
        low, high = np.log(np.array(list(bounds.values())).T + offsets)
        start = np.log([parameters.get(self.system, key) for key in bounds] + offsets)
        start = np.clip(start, low + 0.2 * (offsets > 0) + 1e-3, high - 1e-3)
        tolerance = np.array([NOISE_FLOOR + each.uncertainty for each in observed])

        def values(step: NDArray[np.float64]) -> dict[str, float]:
            fitted = np.maximum(np.exp(start + step - 1) - offsets, 0)
            return dict(zip(bounds, fitted.tolist(), strict=True))

        def residuals(step: NDArray[np.float64]) -> NDArray[np.float64]:
            return np.asarray(log_errors(values(step)) / tolerance)

        # Steps count from 1, so that the relative difference step is 2% for every parameter.
        limits = low - start + 1, high - start + 1
        result = least_squares(
            residuals,
            np.ones(len(bounds)),
            bounds=limits,
            loss="soft_l1",
            diff_step=[0.02] * len(bounds),
            max_nfev=iterations,
            ftol=5e-3,
        )
        errors = np.abs(result.fun * tolerance)
        noise = statistics.median(each.uncertainty for each in observed)
        fitted = {
            key: round(value, 9 if key in times else 4) for key, value in values(result.x).items()
        }
        if self._lost_probes:
            # A parameter that has no effect on the remaining probes has not been measured.
            has_effect = [column.any() for column in np.asarray(result.jac).T]
            fitted = {key: fitted[key] for key in compress(bounds, has_effect)}
        self.set(fitted, math.hypot(float(np.quantile(errors, 0.9)), noise))

    def choose(
        self,
        options: Iterable[Mapping[str, object]],
        observed: Sequence[Observation],
        margin: float = 1.1,
        beyond_noise: bool = False,
    ) -> None:
        """Set the first of the `options` whose error is within `margin` times the smallest.

        With `beyond_noise`, a later option must also be better by more than the probes' own
        uncertainty.
        """
        if observed:
            log_errors = self._log_errors(observed)
            scored = [(float(np.abs(log_errors(option)).sum()), option) for option in options]
            best = min(score for score, _ in scored)
            noise = math.hypot(*(each.uncertainty for each in observed)) if beyond_noise else 0.0
            good_enough = margin * best + noise + 1e-3
            self.set(next(option for score, option in scored if score <= good_enough), 0.0)

    def predict(self, observed: Observation) -> float:
        """The probe's time on the system as it stands."""
        return _predicted(self._with_profiles(observed.probe), self.system)

    def _log_errors(
        self, observed: Sequence[Observation]
    ) -> Callable[[Mapping[str, object]], NDArray[np.float64]]:
        """A function from changed parameters to each probe's log(predicted / measured time)."""
        probes = [self._with_profiles(each.probe) for each in observed]
        measured = np.array([each.seconds for each in observed])

        def log_errors(values: Mapping[str, object]) -> NDArray[np.float64]:
            system = parameters.replaced(self.system, values)
            return np.asarray(np.log([_predicted(probe, system) for probe in probes] / measured))

        return log_errors

    def _with_profiles(self, probe: Probe) -> Probe:
        """The probe with each kernel's measured solo time attached, as in a profiled workload."""
        timings = {
            step: Timing(
                solo.seconds, solo.work, self.system.processor(solo.launch.device), "profiled"
            )
            for step, recipe in probe.solos.items()
            if (solo := self._observed.get(str(recipe)))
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
