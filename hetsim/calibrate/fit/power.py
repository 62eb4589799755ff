"""Fitting a system's power parameters to the measured windows of energy."""

import statistics

import numpy as np
from msgspec import structs
from scipy.optimize import nnls

from hetsim.calibrate.probe import Recipe, build
from hetsim.calibrate.samples import PowerSamples, Window
from hetsim.core.system import Origin, Power, System, parameters
from hetsim.core.workload import DeviceKind
from hetsim.model.energy import activities

LEAST_SPREAD = 0.02
"""Idle power drifts by this fraction with the chip's temperature."""
THROTTLED = 0.97
"""A window at this share of the power limit shows the limit, not what its kernel would draw."""


def fit_power(system: System, samples: PowerSamples | None) -> System:
    """`system`, already fitted in time, with the power of each part that `samples` cover."""
    if samples is None:
        return system
    for device in samples.rest.joules:
        windows = [w for w in samples.windows if w[0].settings.get("device", "gpu") == device]
        if windows:
            fitted = _gpu if device == "gpu" else _cpu
            values, spread = fitted(system, samples, windows)
            changed = parameters.replaced(system, values)
            new = (
                parameters.numeric_values(changed).keys() - parameters.numeric_values(system).keys()
            )
            origins = {key: Origin("measured", max(spread, LEAST_SPREAD)) for key in new}
            origins |= {key: Origin("imported") for key in new if key.endswith(".limit")}
            system = structs.replace(changed, origins={**system.origins, **origins})
    return system


def _watts(window: Window, samples: PowerSamples, device: DeviceKind) -> float:
    return window.joules_a_run(samples.rest)[device] * window.runs / window.busy


def _cpu(
    system: System, samples: PowerSamples, windows: list[tuple[Recipe, Window]]
) -> tuple[dict[str, object], float]:
    """The CPU's power and its spread. A core draws about the same whatever kernel it runs."""
    idle, watts = samples.rest.watts("cpu"), [_watts(w, samples, "cpu") for _, w in windows]
    busy = max(idle, statistics.fmean(watts))
    return {"cpu.power": Power(idle, busy)}, max(watts) / busy - 1


def _gpu(
    system: System, samples: PowerSamples, windows: list[tuple[Recipe, Window]]
) -> tuple[dict[str, object], float]:
    """The GPU's power and its spread, by non-negative least squares over the probes.

        watts = awake + stalled * s + arithmetic * a + traffic * m + link * l

    s, a, m and l are the fractions of a run in which the compute units hold work, do arithmetic,
    the memory is busy and the link is busy, as in `model.energy.joules`. The spread is the largest
    relative error of any probe.
    """
    rows = []
    for recipe, window in windows:
        processors, link_seconds = activities(build(recipe).plan, system)
        gpu, seconds = processors["gpu"], window.busy / window.runs
        shares = [min(1.0, t / seconds) for t in (gpu.occupied, gpu.arithmetic, gpu.traffic)]
        rows.append([1.0, *shares, link_seconds / seconds])
    terms, watts = np.array(rows), np.array([_watts(w, samples, "gpu") for _, w in windows])
    idle, limit = samples.rest.watts("gpu"), samples.limits.get("gpu")
    # Only a kernel that waits on the link shows what a full but stalled GPU draws.
    stalls = any(recipe.settings.get("place") == "mapped" for recipe, _ in windows)
    if not stalls:
        terms[:, 1] = 0
    weights = np.where(watts < THROTTLED * (limit or np.inf), 1.0, 0.05) / watts
    coefficients = nnls(terms * weights[:, None], watts * weights)[0]
    awake, stalled, arithmetic, traffic, link = coefficients.tolist()
    compute, memory = (awake + stalled + extra for extra in (arithmetic, traffic))
    power = Power(
        idle=idle,
        busy=(compute + memory) / 2,
        awake=awake,
        stalled=awake + stalled if stalls else None,
        compute=compute,
        memory=memory,
        limit=limit,
    )
    values: dict[str, object] = {"gpu.power": power}
    values |= {"link.power": link} if system.link and terms[:, 4].any() else {}
    return values, float(
        np.abs(np.minimum(terms @ coefficients, limit or np.inf) / watts - 1).max()
    )
