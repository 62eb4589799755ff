"""Hierarchical clustering, the number of clusters, and the representative of each."""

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
"""The fraction of the variance that the clusters should explain by default."""
CLEAR_BREAK = 2.0
"""Clusters are well separated if the next merge is at this many times the distance of the last."""
WEIGHT_PENALTY = 0.05
"""The strength of the penalty on moving a weight away from its cluster's share of the workloads. It
was chosen by leave-one-out cross-validation on the systems that are not held out.
"""
LEAST_WEIGHT = 0.25
"""A weight is at least this fraction of its cluster's share of the workloads."""


def tree_of(points: Values, metrics: int, linkage: Linkage) -> Values:
    """The SciPy linkage matrix of the points, which come from this many `metrics`."""
    condensed: Any = squareform(distances(points, metrics), checks=False)
    return np.asarray(hierarchy.linkage(condensed, linkage), float)


def cut(tree: Values, count: int) -> list[Indices]:
    """The members of exactly `count` clusters, largest first, even where merge distances tie."""
    size = len(tree) + 1
    groups = {index: [index] for index in range(size)}
    for step, (one, other) in enumerate(tree[: size - count, :2].astype(int).tolist()):
        groups[size + step] = groups.pop(one) + groups.pop(other)
    return [
        np.sort(indices) for indices in sorted(groups.values(), key=lambda g: (-len(g), min(g)))
    ]


def coverages(tree: Values, z: Values) -> Values:
    """For 1, 2, ... clusters, the fraction of the total variance that is between clusters.

    Merging clusters of m and n members, with centres a and b, moves m n / (m + n) |a - b|^2 of the
    sum of squares from between the clusters to within them (Ward's criterion).
    """
    groups = {index: (1, centre) for index, centre in enumerate(z)}
    gained = []
    for step, (one, other) in enumerate(tree[:, :2].astype(int).tolist()):
        (m, a), (n, b) = groups.pop(one), groups.pop(other)
        gained.append(m * n / (m + n) * ((a - b) ** 2).sum())
        groups[len(z) + step] = m + n, (m * a + n * b) / (m + n)
    between: Values = np.cumsum([0.0, *reversed(gained)])
    return between / float(between[-1])


def fewest(covered: Values, goal: float) -> int:
    """The fewest clusters whose coverage reaches `goal`."""
    return min(int(np.searchsorted(covered, goal - NOISE)) + 1, len(covered))


def clear_break(tree: Values, covered: Values) -> int | None:
    """The largest number of well-separated clusters, unless it only isolates a few outliers."""
    heights = tree[::-1, 2]
    for count in range((len(tree) + 1) // 2, 1, -1):
        clear = heights[count - 2] > CLEAR_BREAK * heights[count - 1] + NOISE
        if clear and (covered[count - 1] >= USUAL_COVERAGE or len(cut(tree, count)[-1]) > 1):
            return count
    return None


def _candidates(members: Indices, complete: Values) -> Indices:
    """A workload with missing values can represent a cluster only if all its members have some."""
    return members[complete[members] > 0] if complete[members].any() else members


def central_member(members: Indices, z: Values, complete: Values) -> int:
    """The member nearest the cluster's centre. A tie goes to the one nearer the overall mean."""
    if len(members) == 1:
        return int(members[0])
    indices = _candidates(members, complete)
    distance = ((z[indices] - z[members].mean(axis=0)) ** 2).sum(axis=1).round(6)
    return int(indices[np.lexsort(((z[indices] ** 2).sum(axis=1).round(6), distance))[0]])


def representatives(
    clusters: Sequence[Indices], z: Values, complete: Values, balance: Values
) -> tuple[list[int], Values]:
    """One member of each cluster, and its weight.

    By default these are the central member and the cluster's share of the workloads. If `balance`
    has columns, members are swapped and weights adjusted until the subset's weighted mean of those
    columns is as near as possible to the mean over all workloads. Survey sampling calls this
    calibration.
    """
    chosen = [central_member(members, z, complete) for members in clusters]
    shares = np.array([len(members) / len(z) for members in clusters])
    if not balance.size or len(clusters) == len(z):
        return chosen, shares
    # An error counts the same in every column, so all share one scale. The QR decomposition
    # keeps distances, and leaves at most as many columns as there are workloads.
    balanced = np.asarray(np.linalg.qr((balance - balance.mean(axis=0)).T, "r")).T
    balanced /= max(float(np.linalg.norm(balanced)) / np.sqrt(len(z)), NOISE)
    best, weights = _calibrated_weights(balanced[chosen], shares)
    improved = True
    while improved:
        improved = False
        for index, members in enumerate(clusters):
            for member in _candidates(members, complete).tolist():
                trial = [*chosen[:index], member, *chosen[index + 1 :]]
                error, new_weights = _calibrated_weights(balanced[trial], shares)
                if error < best - 1e-6:
                    best, weights, chosen, improved = error, new_weights, trial, True
    return chosen, weights


def _calibrated_weights(points: Values, shares: Values) -> tuple[float, Values]:
    """Weights near the `shares` that sum to 1 and bring the points' weighted mean near zero.

    This is non-negative least squares, with one heavily weighted row that enforces the sum. Returns
    the residual and the weights.
    """
    penalty, sum_weight = np.diag(WEIGHT_PENALTY / np.sqrt(shares * len(shares))), 1e3
    terms = np.vstack([points.T, penalty, np.full(len(shares), sum_weight)])
    wanted = np.concatenate([np.zeros(points.shape[1]), penalty @ shares, [sum_weight]])
    excess, error = nnls(terms, wanted - terms @ (LEAST_WEIGHT * shares))
    weights = excess + LEAST_WEIGHT * shares
    return float(error), weights / weights.sum()
