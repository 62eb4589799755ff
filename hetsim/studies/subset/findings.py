"""What the distances between workloads show: redundant pairs, outliers, and gaps in suites."""

from collections.abc import Sequence

import numpy as np

from hetsim.importers.tables.profilers import Values
from hetsim.studies.subset.clustering import Indices, central_member
from hetsim.studies.subset.pca import Components, Space
from hetsim.studies.subset.results import Component, Gap, Pair, Suite

MOST_PAIRS, MOST_ISOLATED, MOST_TRAITS, MOST_LOADINGS = 10, 3, 3, 6
FENCE = 1.5
"""Tukey's fence. A workload is an outlier if the distance to its nearest neighbour is this many
interquartile ranges above the third quartile, and this many times the median.
"""


def _largest(names: Sequence[str], values: Values, most: int) -> dict[str, float]:
    order = np.argsort(-np.abs(values).round(6), kind="stable")[:most]
    return {names[index]: round(float(values[index]), 6) for index in order}


def traits(space: Space, members: Indices) -> dict[str, float]:
    """The metrics in which these workloads differ most from the mean, in standard deviations."""
    return _largest(space.metrics, space.z[members].mean(axis=0), MOST_TRAITS)


def describe_components(space: Space, components: Components) -> list[Component]:
    return [
        Component(
            float(components.shares[index]),
            _largest(space.metrics, components.loadings[:, index], MOST_LOADINGS),
            space.workloads[scores.argmin()],
            space.workloads[scores.argmax()],
        )
        for index, scores in enumerate(components.points.T.round(6))
    ]


def neighbours(space: Space, pairwise: Values) -> tuple[list[Pair], list[Pair], list[Pair]]:
    """The closest pairs, the outliers, and the most isolated workloads, most extreme first."""
    names, others = space.workloads, pairwise + np.diag(np.full(len(pairwise), np.inf))
    nearest, gap = others.argmin(axis=1), others.min(axis=1)
    close = np.sort(np.argsort(gap, kind="stable")[: 2 * MOST_PAIRS])
    pairs = sorted((pairwise[a, b], a, b) for a in close for b in close if a < b)
    low, high = np.quantile(gap, [0.25, 0.75])
    fence = max(high + FENCE * (high - low), FENCE * np.median(gap))
    beyond = int((gap > fence).sum())
    farthest = [
        Pair(names[far], names[nearest[far]], float(gap[far]), traits(space, far[None]))
        for far in np.argsort(-gap, kind="stable")[: max(beyond, MOST_ISOLATED)]
    ]
    closest = [Pair(names[a], names[b], float(distance)) for distance, a, b in pairs[:MOST_PAIRS]]
    return closest[: len(gap) // 2], farthest[:beyond], farthest[:MOST_ISOLATED]


def compare_suites(
    space: Space, pairwise: Values, clusters: Sequence[Indices], chosen: Sequence[int]
) -> list[Suite]:
    """How each suite covers the clusters, most diverse first. Empty if there is only one suite."""
    labels, names = np.array(space.suites), space.workloads

    def spread(rows: Indices) -> float:
        return float(np.sqrt(space.z[rows].var(axis=0, ddof=1).sum())) if len(rows) > 1 else 0.0

    suites, described = [], [traits(space, members) for members in clusters]
    for name in sorted(set(space.suites)):
        rows_of_suite = np.flatnonzero(labels == name)
        members_in_suite = [members[labels[members] == name] for members in clusters]
        gaps = [
            Gap(
                names[filler],
                space.suites[filler],
                float(pairwise[filler, rows_of_suite].min()),
                [names[member] for member in members],
                cluster_traits,
            )
            for members, filler, cluster_traits, in_suite in zip(
                clusters, chosen, described, members_in_suite, strict=True
            )
            if not len(in_suite)
        ]
        suites.append(
            Suite(
                name=name,
                workloads=len(rows_of_suite),
                diversity=spread(rows_of_suite) / spread(np.arange(len(names))),
                reach=1 - sum(len(gap.members) for gap in gaps) / len(names),
                subset={
                    names[central_member(in_suite, space.z, space.complete)]: len(in_suite)
                    / len(rows_of_suite)
                    for in_suite in sorted(members_in_suite, key=len, reverse=True)
                    if len(in_suite)
                },
                gaps=sorted(gaps, key=lambda gap: -gap.distance),
            )
        )
    return sorted(suites, key=lambda suite: -round(suite.diversity, 6)) if len(suites) > 1 else []
