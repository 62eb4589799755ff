"""From windows of energy to the power figures of a system."""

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
"""A resting draw drifts by this much with the chip's temperature."""
THROTTLED = 0.97
"""A window at this share of the power limit shows the limit, not what its kernel would draw."""


def fit_power(system: System, samples: PowerSamples | None) -> System:
    """`system`, already fitted in time, with the power of each part that `samples` cover."""
    for device in samples.rest.joules if samples else ():
        assert samples is not None
        windows = [w for w in samples.windows if w[0].settings.get("device", "gpu") == device]
        if windows:
            fitted = _gpu if device == "gpu" else _cpu
            values, spread = fitted(system, samples, windows)
            changed = parameters.replaced(system, values)
            new = parameters.figures(changed).keys() - parameters.figures(system).keys()
            origins = {key: Origin("measured", max(spread, LEAST_SPREAD)) for key in new}
            origins |= {key: Origin("imported") for key in new if key.endswith(".limit")}
            system = structs.replace(changed, origins={**system.origins, **origins})
    return system


def _watts(window: Window, samples: PowerSamples, device: DeviceKind) -> float:
    return window.joules_a_run(samples.rest)[device] * window.runs / window.busy


def _cpu(
    system: System, samples: PowerSamples, windows: list[tuple[Recipe, Window]]
) -> tuple[dict[str, object], float]:
    """A core draws about the same whatever it runs, so one figure covers its kernels."""
    idle, draws = samples.rest.watts("cpu"), [_watts(w, samples, "cpu") for _, w in windows]
    busy = max(idle, statistics.fmean(draws))
    return {"cpu.power": Power(idle, busy)}, max(draws) / busy - 1


def _gpu(
    system: System, samples: PowerSamples, windows: list[tuple[Recipe, Window]]
) -> tuple[dict[str, object], float]:
    """Least squares, with no negative draw, of each probe's watts on the shares that it keeps busy.

    The terms are those of `model.energy.joules`, and the spread is the worst probe's misfit.
    """
    rows = []
    for made, window in windows:
        processors, crossing = activities(build(made).plan, system)
        own, seconds = processors["gpu"], window.busy / window.runs
        shares = [min(1.0, t / seconds) for t in (own.occupied, own.arithmetic, own.traffic)]
        rows.append([1.0, *shares, crossing / seconds])
    terms, watts = np.array(rows), np.array([_watts(w, samples, "gpu") for _, w in windows])
    idle, limit = samples.rest.watts("gpu"), samples.limits.get("gpu")
    # Only a kernel that waits on the link shows what a full but stalled GPU draws.
    stalls = any(made.settings.get("place") == "mapped" for made, _ in windows)
    terms[:, 1] *= stalls
    weights = np.where(watts < THROTTLED * (limit or np.inf), 1.0, 0.05) / watts
    found = nnls(terms * weights[:, None], watts * weights)[0]
    awake, stalled, arithmetic, traffic, link = found.tolist()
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
    return values, float(np.abs(np.minimum(terms @ found, limit or np.inf) / watts - 1).max())
