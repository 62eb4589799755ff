"""Hierarchical clusters, where to cut them, and who stands for each."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from scipy.cluster import hierarchy
from scipy.optimize import nnls
from scipy.spatial.distance import squareform

from hetsim.importers.tables.profilers import Values
from hetsim.studies.subset.pca import NOISE, distances

Linkage = Literal["ward", "average", "complete", "single"]
Indices = NDArray[np.intp]

USUAL_COVERAGE = 0.8
CLEAR_BREAK = 2.0
"""Clusters stand clear if joining two of them takes this many times the last join's distance."""
RESTRAINT = 0.05
"""How firmly balancing holds each weight to its share. Chosen by leaving out, in turn, each of
the systems for choosing; the held-out ones had no say."""
LEAST_WEIGHT = 0.25
"""A balanced weight is at least this part of its cluster's share of the workloads."""


def tree_of(points: Values, metrics: int, linkage: Linkage) -> Values:
    apart: Any = squareform(distances(points, metrics), checks=False)
    return np.asarray(hierarchy.linkage(apart, linkage), float)


def cut(tree: Values, count: int) -> list[Indices]:
    """The members of exactly `count` clusters, largest first, even where joins are tied."""
    size = len(tree) + 1
    groups = {index: [index] for index in range(size)}
    for step, (one, other) in enumerate(tree[: size - count, :2].astype(int).tolist()):
        groups[size + step] = groups.pop(one) + groups.pop(other)
    return [np.sort(own) for own in sorted(groups.values(), key=lambda g: (-len(g), min(g)))]


def coverages(tree: Values, z: Values) -> Values:
    """For 1, 2, ... clusters, the share of all variance that lies between them."""
    groups = {index: (1, centre) for index, centre in enumerate(z)}
    gained = []
    for step, (one, other) in enumerate(tree[:, :2].astype(int).tolist()):
        (m, a), (n, b) = groups.pop(one), groups.pop(other)
        gained.append(m * n / (m + n) * ((a - b) ** 2).sum())
        groups[len(z) + step] = m + n, (m * a + n * b) / (m + n)
    between: Values = np.cumsum([0.0, *reversed(gained)])
    return between / float(between[-1])


def fewest(covered: Values, goal: float) -> int:
    return min(int(np.searchsorted(covered, goal - NOISE)) + 1, len(covered))


def clear_break(tree: Values, covered: Values) -> int | None:
    """The most clusters that stand clear, unless that only sets a few outliers apart."""
    heights = tree[::-1, 2]
    for count in range((len(tree) + 1) // 2, 1, -1):
        clear = heights[count - 2] > CLEAR_BREAK * heights[count - 1] + NOISE
        if clear and (covered[count - 1] >= USUAL_COVERAGE or len(cut(tree, count)[-1]) > 1):
            return count
    return None


def _candidates(members: Indices, complete: Values) -> Indices:
    """A workload with missing values stands for others only if they all have some."""
    return members[complete[members] > 0] if complete[members].any() else members


def central(members: Indices, z: Values, complete: Values) -> int:
    """The member nearest the cluster's centre; of two, the one nearer the centre of all."""
    if len(members) == 1:
        return int(members[0])
    own = _candidates(members, complete)
    away = ((z[own] - z[members].mean(axis=0)) ** 2).sum(axis=1).round(6)
    return int(own[np.lexsort(((z[own] ** 2).sum(axis=1).round(6), away))[0]])


def representatives(
    clusters: Sequence[Indices], z: Values, complete: Values, balance: Values
) -> tuple[list[int], Values]:
    """One member of each cluster, and its weight: the central one, and the cluster's share.

    With columns to `balance`, members are swapped and weights moved until the subset's weighted
    mean of those columns is as near the whole's as it gets, as a survey's sample is calibrated.
    """
    chosen = [central(members, z, complete) for members in clusters]
    shares = np.array([len(members) / len(z) for members in clusters])
    if not balance.size or len(clusters) == len(z):
        return chosen, shares
    # One scale for all, since an error counts the same in any column. Turning them leaves fewer.
    balanced = np.asarray(np.linalg.qr((balance - balance.mean(axis=0)).T, "r")).T
    balanced /= max(float(np.linalg.norm(balanced)) / np.sqrt(len(z)), NOISE)
    best, weights = _calibrated(balanced[chosen], shares)
    improved = True
    while improved:
        improved = False
        for index, members in enumerate(clusters):
            for member in _candidates(members, complete).tolist():
                trial = [*chosen[:index], member, *chosen[index + 1 :]]
                error, moved = _calibrated(balanced[trial], shares)
                if error < best - 1e-6:
                    best, weights, chosen, improved = error, moved, trial, True
    return chosen, weights


def _calibrated(points: Values, shares: Values) -> tuple[float, Values]:
    """Weights near the `shares` that add up to 1 and bring the points' mean near zero."""
    pull, whole = np.diag(RESTRAINT / np.sqrt(shares * len(shares))), 1e3
    terms = np.vstack([points.T, pull, np.full(len(shares), whole)])
    wanted = np.concatenate([np.zeros(points.shape[1]), pull @ shares, [whole]])
    above, error = nnls(terms, wanted - terms @ (LEAST_WEIGHT * shares))
    weights = above + LEAST_WEIGHT * shares
    return float(error), weights / weights.sum()
