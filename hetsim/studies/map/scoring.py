"""Scoring methods of choosing between the CPU and the GPU against measured times."""

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
import numpy as np
from msgspec import Struct
from numpy.typing import NDArray
from scipy.stats import binomtest

from hetsim.core.errors import InputError
from hetsim.core.progress import Progress
from hetsim.core.runtime import Shown
from hetsim.studies.classifiers import training

NEAR = 2.0
"""A case is near the crossover if neither device is more than this many times as fast."""
CLASSIFIERS = (training.FOREST, training.LOGISTIC, training.NEIGHBOURS, training.MLP)
FOLDS, MANY_CASES = 10, 1000
"""The folds of cross-validation. A table of more than `MANY_CASES` cases has half as many."""
STATIC = "static"
"""The prefix of the features that are known without running the kernel."""
THRESHOLD = "best size threshold"

Picks = NDArray[np.bool_]
"""For each case, whether it goes to the GPU."""


class MappingCase(Struct, frozen=True):
    """One workload at one size, on both devices."""

    workload: str
    name: str  # its parameters, or its line in the table
    cpu: float | None  # seconds; None if it was not measured
    gpu: float | None  # seconds, with transfers; None if it was not measured
    features: Mapping[str, float]  # the classifiers' inputs
    picks: Mapping[str, str] = {}  # by method, "cpu" or "gpu"


class MappingScore(Struct, frozen=True, kw_only=True):
    """How well one method chooses. The oracle is the choice made by looking at the times."""

    method: str
    accuracy: float  # fraction of the cases put on the faster device
    low: float  # the lower end of the 90% interval of `accuracy`
    high: float  # the upper end of that interval
    near: float | None  # accuracy on the cases whose two times are within a factor of 2
    of_oracle: float  # mean over the cases of the oracle's time / the chosen time
    worst: float  # the smallest such ratio


class Evaluation(Shown, frozen=True, kw_only=True):
    """The result of `hetsim.evaluate_map` or `hetsim.train_map`. Index it by a method's name."""

    title: str
    workloads: int  # how many different workloads the cases come from
    gpu_wins: float  # fraction of the cases in which the GPU is faster
    near: float  # fraction of the cases whose two times are within a factor of 2
    scores: Sequence[MappingScore]  # one for each method
    importance: Mapping[str, float]  # accuracy that the forest loses if a feature is shuffled
    notes: Sequence[str]
    cases: Sequence[MappingCase]
    unmeasured: Sequence[MappingCase] = ()  # rows that lack a time, with a predicted device

    def __getitem__(self, method: str) -> MappingScore:
        return {score.method: score for score in self.scores}[method]

    def to_dict(self) -> dict[str, Any]:
        data: dict[str, Any] = msgspec.to_builtins(self)
        return data


def best_threshold(sizes: NDArray[np.float64], on_gpu: Picks) -> Picks:
    """The picks of the size threshold, in either direction, that is right most often here."""
    values, rank = np.unique(np.nan_to_num(sizes), return_inverse=True)
    votes = np.bincount(rank, np.where(on_gpu, 1, -1), len(values))
    below = np.concatenate(([0], np.cumsum(votes)))
    lead = below[-1] - 2 * below
    cut = int(np.abs(lead).argmax())
    return rank >= cut if lead[cut] >= 0 else rank < cut


def _score(method: str, picks: Picks, times: NDArray[np.float64], near: Picks) -> MappingScore:
    speed = times.min(axis=1) / np.where(picks, times[:, 1], times[:, 0])
    right = speed == 1
    interval = binomtest(int(right.sum()), len(right)).proportion_ci(0.9, method="wilson")
    return MappingScore(
        method=method,
        accuracy=float(right.mean()),
        low=float(interval.low),
        high=float(interval.high),
        near=float(right[near].mean()) if near.any() else None,
        of_oracle=float(speed.mean()),
        worst=float(speed.min()),
    )


def _matrix(cases: Sequence[MappingCase], names: Sequence[str]) -> NDArray[np.float64]:
    return np.array([[case.features.get(name, np.nan) for name in names] for case in cases])


def _feature_sets(names: Sequence[str]) -> dict[str, Sequence[str]]:
    static = [name for name in names if name.lower().startswith(STATIC)]
    if 0 < len(static) < len(names):
        return {"static": static, "static and dynamic": names}
    return {"static" if static else "all features": names}


def compare(
    title: str,
    cases: Sequence[MappingCase],
    *,
    given: Mapping[str, Picks],
    sizes: Sequence[str],
    strata: Sequence[str] | None = None,
    unmeasured: Sequence[MappingCase] = (),
    notes: Sequence[str] = (),
    seed: int,
    progress: Progress,
) -> Evaluation:
    """Score the `given` picks beside classifiers and simple baselines.

    A classifier is never trained on the workload of a case that it is tested on. The threshold
    baseline uses the best of the features named in `sizes`, with a separate threshold for each
    value of `strata`.
    """
    workloads, notes = [case.workload for case in cases], list(notes)
    if not cases:
        raise InputError("no case has a time on both devices")
    times = np.array([(case.cpu, case.gpu) for case in cases], float)
    on_gpu, near = times[:, 1] < times[:, 0], times.max(axis=1) <= NEAR * times.min(axis=1)
    names = sorted({name for case in cases for name in case.features})
    picks, importance, guesses = dict(given), dict[str, float](), {}
    if len(set(workloads)) > 1 and names:
        learned, importance = _learn(cases, names, on_gpu, seed, progress)
        picks |= {f"{name}, {kind}": chosen for (name, kind), chosen in learned.items()}
        if unmeasured:
            name, kind = max(learned, key=lambda method: int((learned[method] == on_gpu).sum()))
            used = _feature_sets(names)[kind]
            model = training.train(name, _matrix(cases, used), on_gpu, seed)
            guesses[f"{name}, {kind}"] = model.predict(_matrix(unmeasured, used))
    else:
        notes.append("classifiers need features, and two or more workloads to hold one out")
    if sizes:
        stratum_of = np.array(strata or [""] * len(cases))
        cuts = np.zeros((len(sizes), len(cases)), bool)
        for cut, values in zip(cuts, _matrix(cases, sizes).T, strict=True):
            for rows in (stratum_of == stratum for stratum in np.unique(stratum_of)):
                cut[rows] = best_threshold(values[rows], on_gpu[rows])
        best = int((cuts == on_gpu).sum(axis=1).argmax())
        picks[THRESHOLD] = cuts[best]
        notes.append(f"the threshold is on {sizes[best]}, and is fitted to these very cases")
    picks |= {"always CPU": np.zeros_like(on_gpu), "always GPU": np.ones_like(on_gpu)}
    return Evaluation(
        title=title,
        workloads=len(set(workloads)),
        gpu_wins=float(on_gpu.mean()),
        near=float(near.mean()),
        scores=[_score(method, chosen, times, near) for method, chosen in picks.items()],
        importance=importance,
        notes=notes,
        cases=_with_picks(cases, picks),
        unmeasured=_with_picks(unmeasured, guesses),
    )


def _learn(
    cases: Sequence[MappingCase], names: Sequence[str], on_gpu: Picks, seed: int, progress: Progress
) -> tuple[dict[tuple[str, str], Picks], dict[str, float]]:
    """The held-out picks of each classifier on each set of features, and feature importance."""
    count = FOLDS if len(cases) <= MANY_CASES else FOLDS // 2
    folds = training.grouped_folds([case.workload for case in cases], count, seed)
    picks, importance = dict[tuple[str, str], Picks](), dict[str, float]()
    sets = _feature_sets(names)
    for kind, used in sets.items():
        features = _matrix(cases, used)
        for name in CLASSIFIERS:
            progress("training classifiers", len(picks) / (len(sets) * len(CLASSIFIERS)))
            with_importance = name == training.FOREST and len(used) == len(names)
            held_out = training.cross_validate(name, features, on_gpu, folds, seed, with_importance)
            picks[name, kind] = held_out.predicted
            if held_out.importance is not None:
                importance = dict(zip(used, held_out.importance.tolist(), strict=True))
    return picks, dict(sorted(importance.items(), key=lambda item: -item[1]))


def _with_picks(cases: Sequence[MappingCase], picks: Mapping[str, Picks]) -> list[MappingCase]:
    return [
        msgspec.structs.replace(
            case, picks={method: "gpu" if on_gpu[i] else "cpu" for method, on_gpu in picks.items()}
        )
        for i, case in enumerate(cases)
    ]
