"""`interfere` as charts and as an HTML page."""

import numpy as np
from matplotlib.figure import Figure

from hetsim.report.interfere import (
    evaluation_answer,
    evaluation_tables,
    interfere_answer,
    interfere_tables,
)
from hetsim.report.page import Page
from hetsim.report.plots import gantt, plain
from hetsim.studies.interfere.results import Interference, PairScores

MOST_NUMBERED, LONGEST_NAME = 14, 28


def _short(name: str) -> str:
    return plain(name if len(name) <= LONGEST_NAME else f"{name[: LONGEST_NAME - 1]}…")


def _matrix_figure(answer: Interference) -> Figure:
    """A heat map of every pair's speed-up, with a frame around each recommended pair."""
    assert answer.matrix is not None
    names, gains = [kernel.name for kernel in answer.kernels], np.array(answer.matrix.gain, float)
    side = min(14.0, 4.5 + 0.2 * len(names))
    figure = Figure(figsize=(side + 1.2, side), layout="constrained")
    axes = figure.subplots()
    image = axes.imshow(gains, cmap="RdBu", vmin=0, vmax=2)
    figure.colorbar(image, shrink=0.7, label="speed-up over running serially")
    ticks = range(0, len(names), -(-len(names) // 100))
    labels, size = [_short(names[i]) for i in ticks], 9 if len(names) <= 40 else 6
    axes.set_xticks(ticks, labels, rotation=90, fontsize=size)
    axes.set_yticks(ticks, labels, fontsize=size)
    if len(names) <= MOST_NUMBERED:
        for i, j in np.argwhere(np.isfinite(gains)):
            text, colour = f"{gains[i, j]:.2f}", "white" if abs(gains[i, j] - 1) > 0.6 else "black"
            axes.text(j, i, text, ha="center", va="center", color=colour, fontsize=8)
    for pair in answer.pairs:
        i, j = map(names.index, pair.kernels)
        across, down = j + np.array([-1, 1, 1, -1, -1]) / 2, i + np.array([-1, -1, 1, 1, -1]) / 2
        axes.plot(across, down, color="#E69F00", linewidth=2, scalex=False, scaley=False)
    how = "measured" if answer.measured else "predicted"
    axes.set(xlabel="launched second", ylabel="launched first")
    axes.set_title(plain(f"{answer.system}, {how}; recommended pairs are framed"), fontsize=10)
    return figure


def _orders_figure(answer: Interference) -> Figure:
    """Timelines or, where no time is known, each kernel's slowdown."""
    orders = {", then ".join(map(_short, result.kernels[:4])): result for result in answer.results}
    if all(result.timeline.spans for result in answer.results):
        how = "measured" if answer.measured else "predicted"
        return gantt({n: r.timeline for n, r in orders.items()}, f"{answer.system}: {how}")
    names = [kernel.name for kernel in answer.kernels]
    figure = Figure(figsize=(8, min(14.0, 1.8 + 0.5 * len(names))), layout="constrained")
    axes = figure.subplots()
    for position, (label, result) in enumerate(orders.items()):
        slowdowns = [result.slowdowns[name] for name in names]
        axes.barh(np.arange(len(names)) + 0.4 * position, slowdowns, 0.38, label=label)
    axes.set_yticks(np.arange(len(names)) + 0.2 * (len(orders) - 1), [*map(_short, names)])
    axes.set(xlabel="slowdown")
    figure.legend(loc="outside lower center", frameon=False)
    return figure


def _evaluation_figure(result: PairScores) -> Figure:
    panels = list(dict.fromkeys((score.question, score.inputs) for score in result.scores))
    figure = Figure(figsize=(2 + 2.6 * len(panels), 3.8), layout="constrained")
    grid = figure.subplots(1, len(panels), sharey=True, squeeze=False)[0]
    for axes, panel in zip(grid, panels, strict=True):
        scores = [score for score in result.scores if (score.question, score.inputs) == panel]
        positions = -np.arange(len(scores))
        unseen = np.array([score.unseen_kernels for score in scores], float)
        axes.barh(positions + 0.2, [100 * s.random_folds for s in scores], 0.38, color="#a6cee3")
        axes.barh(positions - 0.2, 100 * unseen, 0.38, color="#0072B2")
        axes.axvline(100 * scores[0].random_folds, color="black", linewidth=0.8, linestyle=":")
        axes.set_yticks(positions, [score.method for score in scores])
        axes.set(xlim=(0, 100), xlabel="% right")
        axes.set_title(", ".join(panel), fontsize=10)
    labels = ["random folds", "both kernels unseen"]
    figure.legend(grid[0].containers, labels, loc="outside lower center", ncols=2, frameon=False)
    return figure


def interfere_figure(result: Interference | PairScores) -> Figure:
    if isinstance(result, PairScores):
        return _evaluation_figure(result)
    return _matrix_figure(result) if result.matrix else _orders_figure(result)


def interfere_page(result: Interference | PairScores) -> Page:
    charts = {"Chart": interfere_figure(result)}
    if isinstance(result, PairScores):
        title = f"Classifiers of overlap and gain on {result.table}"
        answer, tables = evaluation_answer(result), evaluation_tables(result)
    else:
        title = f"{len(result.kernels)} kernels together on {result.system}"
        answer, tables = interfere_answer(result), interfere_tables(result)
    return Page(title=title, answer=answer, tables=tables, charts=charts)
