"""Ways of choosing a device, against measured times."""

import math
from collections.abc import Mapping, Sequence
from statistics import NormalDist
from typing import Any

import msgspec
import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from hetsim.core.errors import InputError
from hetsim.core.progress import Progress
from hetsim.core.runtime import Shown
from hetsim.studies.classifiers import training

NEAR = 2.0
"""A case is near the crossover if neither device is more than so many times as fast."""
CLASSIFIERS = (training.FOREST, training.LOGISTIC, training.NEIGHBOURS, training.MLP)
FOLDS, MANY_CASES = 10, 1000
"""A table of more cases has half as many folds."""
STATIC = "static"
"""The name of a feature that is known without running the kernel starts so."""
THRESHOLD = "best size threshold"

Picks = NDArray[np.bool_]
"""For each case, whether it goes to the GPU."""


class Case(Struct, frozen=True):
    """Seconds on each device, None if not measured. `picks` has each method's device."""

    workload: str
    name: str
    cpu: float | None
    gpu: float | None
    features: Mapping[str, float]
    picks: Mapping[str, str] = {}


class Score(Struct, frozen=True, kw_only=True):
    """The share of cases on the faster device, with its 90% interval, and among the near ones.

    `of_oracle` is the mean over cases of the best time over the chosen time; `worst` is the least.
    """

    method: str
    accuracy: float
    low: float
    high: float
    near: float | None
    of_oracle: float
    worst: float


class Evaluation(Shown, frozen=True, kw_only=True):
    """`gpu_wins` and `near` are shares of the cases. `unmeasured` rows have a predicted device.

    `importance` is the forest's held-out accuracy that is lost when a feature is shuffled.
    """

    title: str
    workloads: int
    gpu_wins: float
    near: float
    scores: Sequence[Score]
    importance: Mapping[str, float]
    notes: Sequence[str]
    cases: Sequence[Case]
    unmeasured: Sequence[Case] = ()

    def __getitem__(self, method: str) -> Score:
        return {score.method: score for score in self.scores}[method]

    def to_dict(self) -> dict[str, Any]:
        data: dict[str, Any] = msgspec.to_builtins(self)
        return data


def best_threshold(sizes: NDArray[np.float64], on_gpu: Picks) -> Picks:
    """The cut, in either direction, that gets most of these very cases right."""
    values, rank = np.unique(np.nan_to_num(sizes), return_inverse=True)
    votes = np.bincount(rank, np.where(on_gpu, 1, -1), len(values))
    below = np.concatenate(([0], np.cumsum(votes)))
    lead = below[-1] - 2 * below
    cut = int(np.abs(lead).argmax())
    return rank >= cut if lead[cut] >= 0 else rank < cut


def _wilson(right: float, count: int) -> tuple[float, float]:
    square = NormalDist().inv_cdf(0.95) ** 2 / count
    half = math.sqrt(square * right * (1 - right) + square**2 / 4)
    return (right + square / 2 - half) / (1 + square), (right + square / 2 + half) / (1 + square)


def _score(method: str, picks: Picks, times: NDArray[np.float64], near: Picks) -> Score:
    speed = times.min(axis=1) / np.where(picks, times[:, 1], times[:, 0])
    right = speed == 1
    low, high = _wilson(float(right.mean()), len(right))
    return Score(
        method=method,
        accuracy=float(right.mean()),
        low=low,
        high=high,
        near=float(right[near].mean()) if near.any() else None,
        of_oracle=float(speed.mean()),
        worst=float(speed.min()),
    )


def _matrix(cases: Sequence[Case], names: Sequence[str]) -> NDArray[np.float64]:
    return np.array([[case.features.get(name, np.nan) for name in names] for case in cases])


def _feature_sets(names: Sequence[str]) -> dict[str, Sequence[str]]:
    static = [name for name in names if name.lower().startswith(STATIC)]
    if 0 < len(static) < len(names):
        return {"static": static, "static and dynamic": names}
    return {"static" if static else "all features": names}


def compare(
    title: str,
    cases: Sequence[Case],
    *,
    given: Mapping[str, Picks],
    sizes: Sequence[str],
    strata: Sequence[str] | None = None,
    unmeasured: Sequence[Case] = (),
    notes: Sequence[str] = (),
    seed: int,
    progress: Progress,
) -> Evaluation:
    """Score the `given` picks beside classifiers that never saw the case's workload, and baselines.

    The threshold is on the best of the features named in `sizes`, with a cut for each stratum.
    """
    workloads, notes = [case.workload for case in cases], list(notes)
    if not cases:
        raise InputError("no case has a time on both devices")
    times = np.array([(case.cpu, case.gpu) for case in cases], float)
    on_gpu, near = times[:, 1] < times[:, 0], times.max(axis=1) <= NEAR * times.min(axis=1)
    names = sorted({name for case in cases for name in case.features})
    picks, importance, guesses = dict(given), dict[str, float](), {}
    if len(set(workloads)) > 1 and names:
        learnt, importance = _learn(cases, names, on_gpu, seed, progress)
        picks |= {f"{name}, {kind}": own for (name, kind), own in learnt.items()}
        if unmeasured:
            name, kind = max(learnt, key=lambda method: int((learnt[method] == on_gpu).sum()))
            used = _feature_sets(names)[kind]
            model = training.train(name, _matrix(cases, used), on_gpu, seed)
            guesses[f"{name}, {kind}"] = model.predict(_matrix(unmeasured, used))
    else:
        notes.append("classifiers need features, and two or more workloads to hold one out")
    if sizes:
        layers = np.array(strata or [""] * len(cases))
        cuts = np.zeros((len(sizes), len(cases)), bool)
        for cut, values in zip(cuts, _matrix(cases, sizes).T, strict=True):
            for own in (layers == layer for layer in np.unique(layers)):
                cut[own] = best_threshold(values[own], on_gpu[own])
        best = int((cuts == on_gpu).sum(axis=1).argmax())
        picks[THRESHOLD] = cuts[best]
        notes.append(f"the threshold is on {sizes[best]}, set in hindsight, which flatters it")
    picks |= {"always CPU": np.zeros_like(on_gpu), "always GPU": np.ones_like(on_gpu)}
    return Evaluation(
        title=title,
        workloads=len(set(workloads)),
        gpu_wins=float(on_gpu.mean()),
        near=float(near.mean()),
        scores=[_score(method, own, times, near) for method, own in picks.items()],
        importance=importance,
        notes=notes,
        cases=_with_picks(cases, picks),
        unmeasured=_with_picks(unmeasured, guesses),
    )


def _learn(
    cases: Sequence[Case], names: Sequence[str], on_gpu: Picks, seed: int, progress: Progress
) -> tuple[dict[tuple[str, str], Picks], dict[str, float]]:
    count = FOLDS if len(cases) <= MANY_CASES else FOLDS // 2
    folds = training.grouped_folds([case.workload for case in cases], count, seed)
    picks, importance = dict[tuple[str, str], Picks](), dict[str, float]()
    sets = _feature_sets(names)
    for kind, own in sets.items():
        features = _matrix(cases, own)
        for name in CLASSIFIERS:
            progress("training classifiers", len(picks) / (len(sets) * len(CLASSIFIERS)))
            weigh = name == training.FOREST and len(own) == len(names)
            held_out = training.cross_validate(name, features, on_gpu, folds, seed, weigh)
            picks[name, kind] = held_out.predicted
            if held_out.importance is not None:
                importance = dict(zip(own, held_out.importance.tolist(), strict=True))
    return picks, dict(sorted(importance.items(), key=lambda item: -item[1]))


def _with_picks(cases: Sequence[Case], picks: Mapping[str, Picks]) -> list[Case]:
    return [
        msgspec.structs.replace(
            case, picks={method: "gpu" if own[i] else "cpu" for method, own in picks.items()}
        )
        for i, case in enumerate(cases)
    ]
