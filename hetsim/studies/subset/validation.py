"""How much of a choice survives when the metrics are drawn again, with replacement."""

from collections.abc import Callable, Sequence

import numpy as np

from hetsim.importers.tables.profilers import Values
from hetsim.studies.subset.behaviour import WAYS, Systems
from hetsim.studies.subset.clustering import Indices
from hetsim.studies.subset.results import Proof, Stability, Trial

DRAWS = 2000


def proved(
    speed_ups: Values, chosen: Sequence[int], weights: Values, systems: Systems, seed: int
) -> Proof | None:
    """`speed_ups` are logarithms, by workload, held-out system and way.

    As in `bench`, a mean is over the workloads that can run. None if the subset runs nowhere.
    """
    runs = np.isfinite(speed_ups).reshape(len(speed_ups), -1)
    values = np.nan_to_num(speed_ups).reshape(runs.shape)

    def means(shares: Values) -> Values:
        with np.errstate(invalid="ignore"):
            return np.exp((shares @ values) / (shares @ runs))

    own = np.zeros(len(values))
    own[list(chosen)] = weights
    draws = np.random.default_rng(seed).permuted(np.tile(own > 0, (DRAWS, 1)), axis=1)
    whole, subset, random = means(np.ones(len(values))), means(own), means(draws.astype(float))
    if not (usable := np.isfinite(subset)).any():
        return None
    errors, random_errors = subset / whole - 1, np.abs(random / whole - 1)
    cases = [(system.name, way) for system in systems.held_out for way in WAYS]
    error = float(np.abs(errors[usable]).mean())
    random_means = np.ma.masked_invalid(random_errors[:, usable]).mean(axis=1).compressed()
    return Proof(
        reference=systems.reference.name,
        chosen_on=[system.name for system in systems.choosing],
        trials=[
            Trial(
                system=cases[case][0],
                way=cases[case][1],
                whole=float(whole[case]),
                subset=float(subset[case]),
                error=float(errors[case]),
                random_error=float(np.nanmean(random_errors[:, case])),
            )
            for case in np.flatnonzero(usable)
        ],
        error=error,
        worst=float(np.abs(errors[usable]).max()),
        random_error=float(random_means.mean()),
        random_as_good=float((random_means <= error + 1e-12).mean()),
    )


MOST_RESAMPLES, FEWEST_RESAMPLES = 100, 5
BUDGET = 2.5e7
"""The workloads, times the workloads and metrics, of all resamples together."""

Choice = tuple[Sequence[Indices], Sequence[int]]
"""The clusters, and the representative of each."""


def resampled(
    choice: Choice, shape: tuple[int, int], choose: Callable[[Indices], Choice], seed: int
) -> tuple[Stability, Values, Values]:
    """Also each cluster's mean best Jaccard index, and how often its representative is chosen.

    `choose` repeats the whole choice on the metrics that it is given.
    """
    size, metrics = shape
    rounds = int(np.clip(BUDGET / (size * (size + metrics)), FEWEST_RESAMPLES, MOST_RESAMPLES))
    rng, count, labels = np.random.default_rng(seed), len(choice[0]), _labels(choice[0], size)
    agreement, overlap, again = 0.0, np.zeros(count), np.zeros(count)
    for _ in range(rounds):
        clusters, chosen = choose(rng.integers(metrics, size=metrics))
        both = np.bincount(labels * count + _labels(clusters, size), minlength=count**2)
        both = both.reshape(count, count)
        overlap += (both / (both.sum(axis=0) + both.sum(axis=1)[:, None] - both)).max(axis=1)
        again += np.isin(choice[1], chosen)
        agreement += _adjusted_rand(both)
    return Stability(agreement / rounds, rounds), overlap / rounds, again / rounds


def _labels(clusters: Sequence[Indices], size: int) -> Indices:
    labels = np.empty(size, np.intp)
    for index, members in enumerate(clusters):
        labels[members] = index
    return labels


def _adjusted_rand(both: Indices) -> float:
    """1 if two clusterings, with these counts in common, are the same; 0 if as alike as chance."""
    together, rows, columns, every = (
        float((counts * (counts - 1)).sum())
        for counts in (both, both.sum(axis=1), both.sum(axis=0), both.sum(keepdims=True))
    )
    chance, most = rows * columns / every, (rows + columns) / 2
    return (together - chance) / (most - chance) if most > chance else 1.0
