"""The plots of `subset`: dendrogram, scree plot, principal components and radar charts."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure, FigureBase
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator, PercentFormatter
from scipy.cluster.hierarchy import leaves_list

from hetsim.report.plots import plain
from hetsim.studies.subset.results import Subset

MOST_LEAVES, MOST_LABELS, MOST_RADARS, SPOKES, ACROSS = 120, 30, 24, 8, 4
WIDTH, SCATTER, ROW = 10.0, 7.0, 0.145
"""In inches: the width of a plot, the height of the scatter plot, and that of a dendrogram row."""
REACH = 3.0
"""A radar's rim is this many standard deviations above the mean, and its centre as far below."""
MARKERS = "os^DvP*X"
_PALETTE = [colormaps[name](i) for name, n in (("tab10", 10), ("Dark2", 7)) for i in range(n)]


def _colour(cluster: int) -> Any:
    return _PALETTE[cluster % len(_PALETTE)]


def _short(name: str, most: int = 36) -> str:
    return plain(name if len(name) <= most else f"{name[: most // 2]}…{name[1 - most // 2 :]}")


def _clusters(subset: Subset) -> list[int]:
    """The index of each workload's cluster."""
    cluster_of = {name: i for i, cluster in enumerate(subset.clusters) for name in cluster.members}
    return [cluster_of[name] for name in subset.geometry.space.workloads]


def _dendrogram(part: FigureBase, subset: Subset) -> None:
    """With many workloads, only the top of the tree is drawn, and a leaf stands for a branch."""
    tree, names, axes = subset.geometry.tree, subset.geometry.space.workloads, part.subplots()
    size, weights = len(names), subset.weights
    hidden, cut = max(0, size - MOST_LEAVES), size - len(subset.clusters)
    groups, clusters = {leaf: [leaf] for leaf in range(size)}, _clusters(subset)
    for step, (one, other) in enumerate(tree[:hidden, :2].astype(int).tolist()):
        groups[size + step] = groups.pop(one) + groups.pop(other)
    rank = np.argsort(leaves_list(tree))
    leaves = sorted(groups, key=lambda node: rank[groups[node][0]])
    nodes = {n: (0.0, float(row), clusters[groups[n][0]]) for row, n in enumerate(leaves)}
    lines, colours = [], []
    for step in range(hidden, size - 1):
        (x, y, cluster), (u, v, _) = (nodes[int(node)] for node in tree[step, :2])
        height = tree[step, 2]
        nodes[size + step] = height, (y + v) / 2, cluster
        lines.append([(x, y), (height, y), (height, v), (u, v)])
        colours.append(_colour(cluster) if step < cut else "0.55")
    axes.add_collection(LineCollection(lines, colors=colours, linewidths=1.2))
    heights = np.concatenate([[0], tree[:, 2], [tree[-1, 2] * 1.04]])
    axes.axvline(heights[cut : cut + 2].mean(), color="black", linestyle=":", linewidth=0.9)
    heads = [max(groups[n], key=lambda leaf: weights.get(names[leaf], 0)) for n in leaves]
    labels = [
        _short(names[head])
        + (f" and {len(groups[node]) - 1:,} more" if len(groups[node]) > 1 else "")
        + (f" ({weights[names[head]]:.0%})" if weights.get(names[head], 0) >= 0.005 else "")
        for head, node in zip(heads, leaves, strict=True)
    ]
    axes.set_yticks(range(len(leaves)), labels, fontsize=8)
    for label, head in zip(axes.get_yticklabels(), heads, strict=True):
        if names[head] in weights:
            label.set(fontweight="bold", color=_colour(clusters[head]))
    axes.set(xlim=(0, heights[-1] or 1), ylim=(len(leaves) - 0.3, -0.7))
    axes.set_xlabel(f"distance, by {subset.linkage} linkage")
    axes.set_title("Clusters, with representatives and their weights in bold", fontsize=10)
    axes.tick_params(axis="y", length=0)
    axes.spines[["top", "right", "left"]].set_visible(False)


def _scree(part: FigureBase, subset: Subset) -> None:
    components, covered = subset.geometry.components, subset.geometry.coverages
    left, right = part.subplots(1, 2)
    shares = components.shares[: max(components.kept + 5, 20)]
    numbers = np.arange(1, len(shares) + 1)
    left.bar(numbers, shares, color=np.where(numbers <= components.kept, "#0072B2", "0.75"))
    left.plot(numbers, shares.cumsum(), ".-", color="#D55E00", label="cumulative")
    left.set_title(f"Variance by component: {components.kept} kept", fontsize=10)
    left.set_xlabel("component")
    left.legend(frameon=False, loc="center right")
    count = len(subset.clusters)
    shown = covered[: max(2 * count, 20)]
    right.plot(np.arange(1, len(shown) + 1), shown, ".-", color="#0072B2")
    right.plot(count, covered[count - 1], "o", color="#D55E00", markersize=8)
    right.set_title(f"Coverage by size of subset: {count:,} taken", fontsize=10)
    right.set_xlabel("workloads")
    for axes in left, right:
        axes.set_ylim(0, 1.03)
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.spines[["top", "right"]].set_visible(False)


def _scatter(part: FigureBase, subset: Subset) -> None:
    space, components, axes = subset.geometry.space, subset.geometry.components, part.subplots()
    points = np.pad(components.scores, ((0, 0), (0, 1)))[:, :2]
    colours = np.array([_colour(cluster) for cluster in _clusters(subset)])
    weights, suites = subset.weights, [suite.name for suite in subset.suites]
    chosen = np.array([name in weights for name in space.workloads])
    shapes = dict(zip(suites, MARKERS, strict=False)) if len(suites) <= len(MARKERS) else {}
    markers = np.array([shapes.get(suite, "o") for suite in space.suites])
    for marker in dict.fromkeys(markers.tolist()):
        for selected, area, edge in (~chosen, 26, "none"), (chosen, 70, "black"):
            rows = selected & (markers == marker)
            x, y = points[rows].T
            axes.scatter(x, y, area, colours[rows], marker=marker, edgecolors=edge, alpha=0.85)
    for index, axis in enumerate([axes.xaxis, axes.yaxis][: len(components.shares)]):
        loadings = components.loadings[:, index]
        top = np.argsort(-np.abs(loadings), kind="stable")[:2]
        words = [f"{'+' if loadings[m] > 0 else '−'}{_short(space.metrics[m], 30)}" for m in top]
        axis.set_label_text(f"PC{index + 1}, {components.shares[index]:.0%}: {', '.join(words)}")
        axis.label.set_fontsize(9)
    axes.margins(0.13, 0.07)
    named = [space.workloads.index(name) for name in list(weights)[:MOST_LABELS]]
    _label(axes, points, {row: _short(space.workloads[row], 28) for row in named})
    if shapes:
        handles = [Line2D([], [], marker=m, linestyle="", color="0.4") for m in shapes.values()]
        labels = [f" {_short(name, 16)}" for name in shapes]
        part.legend(handles, labels, loc="outside lower center", ncols=len(shapes), frameon=False)
    axes.set_title("Workloads by cluster, with representatives named", fontsize=10)
    axes.spines[["top", "right"]].set_visible(False)


def _label(axes: Axes, points: Any, labels: dict[int, str]) -> None:
    """Put each label at the nearest position that covers no other label, and the fewest points."""
    low, high = np.array([axes.get_xlim(), axes.get_ylim()]).T
    extent = np.array([WIDTH - 1, SCATTER - 1.3]) * 72
    spots, taken = (points - low) / (high - low) * extent, list[tuple[Any, Any]]()
    turns = np.arange(12) * np.pi / 6
    directions = np.column_stack([np.cos(turns), np.sin(turns)])
    for row, text in labels.items():
        half = np.array([2.5 * len(text) + 2, 6])
        offsets = np.concatenate([directions * (half + away) for away in (6, 18, 34, 55, 80)])
        centres = spots[row] + offsets
        cost = np.arange(len(centres)) // len(turns) * 0.6
        cost += (np.abs(centres[:, None] - spots) < half + 3).all(axis=2).sum(axis=1)
        cost += 100 * ((centres < half) | (centres > extent - half)).any(axis=1)
        for centre, other in taken:
            cost += 100 * (np.abs(centres - centre) < half + other).all(axis=1)
        best = cost.argmin()
        taken.append((centres[best], half))
        axes.annotate(
            text,
            points[row],
            offsets[best],
            textcoords="offset points",
            ha="center",
            va="center",
            fontsize=8,
            bbox={"pad": 0, "facecolor": "none", "edgecolor": "none"},
            arrowprops={"arrowstyle": "-", "color": "0.5", "linewidth": 0.5, "shrinkB": 4},
        )


def _spokes(subset: Subset) -> list[int]:
    """The radar's metrics: for each component in turn, the unused one with the largest loading."""
    components, spokes = subset.geometry.components, list[int]()
    for turn in range(min(SPOKES, len(components.loadings))):
        order = np.argsort(-np.abs(components.loadings[:, turn % components.kept]), kind="stable")
        spokes.append(next(int(metric) for metric in order if metric not in spokes))
    return spokes


def _radar_rows(subset: Subset) -> int:
    return math.ceil(min(len(subset.clusters), MOST_RADARS) / ACROSS)


def _radars(part: FigureBase, subset: Subset) -> None:
    """The charts are drawn on Cartesian axes, which take a tenth of the time of polar ones."""
    space, spokes, clusters = subset.geometry.space, _spokes(subset), np.array(_clusters(subset))
    angles = np.arange(len(spokes) + 1) * 2 * np.pi / len(spokes)
    rim = np.column_stack([np.sin(angles), np.cos(angles)])
    radii = (space.z[:, [*spokes, spokes[0]]].clip(-REACH, REACH) + REACH) / (2 * REACH)
    shown, rows, axes = subset.clusters[:MOST_RADARS], _radar_rows(subset), part.subplots()
    for index, cluster in enumerate(shown):
        centre, colour = np.array([index % ACROSS * 3.2, index // ACROSS * -3.0]), _colour(index)
        web = [centre + rim, centre + rim / 2, *([centre, centre + end] for end in rim)]
        members = centre + radii[clusters == index][:MOST_LABELS, :, None] * rim
        outline = centre + radii[space.workloads.index(cluster.representative), :, None] * rim
        axes.add_collection(LineCollection(web, colors="0.82", linewidths=0.6))
        axes.add_collection(LineCollection(list(members), colors=colour, linewidths=0.5, alpha=0.5))
        axes.fill(*outline.T, facecolor=(colour, 0.25), edgecolor=colour, linewidth=1.8)
        title = f"{_short(cluster.representative, 28)} ({len(cluster.members):,})"
        axes.text(centre[0], centre[1] + 1.36, title, ha="center", fontsize=8, fontweight="bold")
        for number, (x, y) in enumerate(centre + 1.13 * rim[:-1], 1):
            axes.text(x, y, str(number), ha="center", va="center", fontsize=7, color="0.35")
    axes.set(xlim=(-1.6, 3.2 * ACROSS - 1.6), ylim=(1.7 - 3.0 * rows, 1.7), aspect="equal")
    axes.set_axis_off()
    which = f"The {len(shown)} largest clusters" if shown != subset.clusters else "Each cluster"
    axes.set_title(
        f"{which}, with the representative filled. The inner ring is the mean of all, "
        f"and the rim {REACH:g} standard deviations above it",
        fontsize=9,
    )
    labels = [f"{n}: {_short(space.metrics[m], 44)}" for n, m in enumerate(spokes, 1)]
    blanks = [Line2D([], [], linestyle="")] * len(labels)
    part.legend(
        blanks,
        labels,
        loc="outside lower center",
        ncols=3,
        frameon=False,
        fontsize=8,
        handlelength=0,
    )


def _panels(subset: Subset) -> dict[str, tuple[Callable[[FigureBase, Subset], None], float]]:
    """The function that draws each plot, and its height in inches."""
    leaves = min(len(subset.geometry.space.workloads), MOST_LEAVES)
    return {
        "Dendrogram": (_dendrogram, max(3.0, 1 + ROW * leaves)),
        "Scree": (_scree, 3.3),
        "Components": (_scatter, SCATTER),
        "Radar": (_radars, 1.1 + 2.2 * _radar_rows(subset)),
    }


def subset_figures(subset: Subset) -> dict[str, Figure]:
    """Each plot as a figure of its own."""
    figures = {}
    for name, (draw, height) in _panels(subset).items():
        figures[name] = Figure(figsize=(WIDTH, height), layout="constrained")
        draw(figures[name], subset)
    return figures


def subset_figure(subset: Subset) -> Figure:
    """All four plots in one figure, in two columns."""
    tree, scree, scatter, radar = _panels(subset).values()
    height = max(tree[1] + scree[1], scatter[1] + radar[1])
    figure = Figure(figsize=(2 * WIDTH, height), layout="constrained")
    for column, (fixed, rest) in zip(
        figure.subfigures(1, 2, squeeze=False)[0], ((scree, tree), (scatter, radar)), strict=True
    ):
        parts = column.subfigures(2, height_ratios=[fixed[1], height - fixed[1]])
        fixed[0](parts[0], subset)
        rest[0](parts[1], subset)
    return figure
