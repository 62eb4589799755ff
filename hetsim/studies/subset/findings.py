"""What the distances say: redundant pairs, outliers, and how suites compare."""

from collections.abc import Sequence

import numpy as np

from hetsim.importers.tables.profilers import Values
from hetsim.studies.subset.clustering import Indices, central
from hetsim.studies.subset.pca import Components, Space
from hetsim.studies.subset.results import Component, Gap, Pair, Suite

MOST_PAIRS, MOST_ISOLATED, MOST_TRAITS, MOST_LOADINGS = 10, 3, 3, 6
FENCE = 1.5
"""An outlier's nearest neighbour is this many interquartile ranges beyond the third quartile."""


def _largest(names: Sequence[str], values: Values, most: int) -> dict[str, float]:
    order = np.argsort(-np.abs(values).round(6), kind="stable")[:most]
    return {names[index]: round(float(values[index]), 6) for index in order}


def traits(space: Space, members: Indices) -> dict[str, float]:
    return _largest(space.metrics, space.z[members].mean(axis=0), MOST_TRAITS)


def meanings(space: Space, components: Components) -> list[Component]:
    return [
        Component(
            float(components.shares[index]),
            _largest(space.metrics, components.loadings[:, index], MOST_LOADINGS),
            space.workloads[scores.argmin()],
            space.workloads[scores.argmax()],
        )
        for index, scores in enumerate(components.points.T.round(6))
    ]


def neighbours(space: Space, apart: Values) -> tuple[list[Pair], list[Pair], list[Pair]]:
    """The closest pairs, closest first, then the outliers and the most isolated, farthest first."""
    names, others = space.workloads, apart + np.diag(np.full(len(apart), np.inf))
    nearest, gap = others.argmin(axis=1), others.min(axis=1)
    close = np.sort(np.argsort(gap, kind="stable")[: 2 * MOST_PAIRS])
    pairs = sorted((apart[a, b], a, b) for a in close for b in close if a < b)
    low, high = np.quantile(gap, [0.25, 0.75])
    fence = max(high + FENCE * (high - low), FENCE * np.median(gap))
    beyond = int((gap > fence).sum())
    farthest = [
        Pair(names[far], names[nearest[far]], float(gap[far]), traits(space, far[None]))
        for far in np.argsort(-gap, kind="stable")[: max(beyond, MOST_ISOLATED)]
    ]
    closest = [Pair(names[a], names[b], float(distance)) for distance, a, b in pairs[:MOST_PAIRS]]
    return closest[: len(gap) // 2], farthest[:beyond], farthest[:MOST_ISOLATED]


def compared(
    space: Space, apart: Values, clusters: Sequence[Indices], chosen: Sequence[int]
) -> list[Suite]:
    """Each suite against the clusters of all, most diverse first; none if there is only one."""
    labels, names = np.array(space.suites), space.workloads

    def spread(rows: Indices) -> float:
        return float(np.sqrt(space.z[rows].var(axis=0, ddof=1).sum())) if len(rows) > 1 else 0.0

    suites, described = [], [traits(space, members) for members in clusters]
    for name in sorted(set(space.suites)):
        own = np.flatnonzero(labels == name)
        shared = [members[labels[members] == name] for members in clusters]
        gaps = [
            Gap(
                names[filler],
                space.suites[filler],
                float(apart[filler, own].min()),
                [names[member] for member in members],
                marks,
            )
            for members, filler, marks, ours in zip(
                clusters, chosen, described, shared, strict=True
            )
            if not len(ours)
        ]
        suites.append(
            Suite(
                name=name,
                workloads=len(own),
                diversity=spread(own) / spread(np.arange(len(names))),
                reach=1 - sum(len(gap.members) for gap in gaps) / len(names),
                subset={
                    names[central(ours, space.z, space.complete)]: len(ours) / len(own)
                    for ours in sorted(shared, key=len, reverse=True)
                    if len(ours)
                },
                gaps=sorted(gaps, key=lambda gap: -gap.distance),
            )
        )
    return sorted(suites, key=lambda suite: -round(suite.diversity, 6)) if len(suites) > 1 else []
