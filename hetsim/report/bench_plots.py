"""The plot of `bench`: one panel for each metric, showing every workload and system."""

import math
from typing import Any

from matplotlib.axis import Axis
from matplotlib.figure import Figure, FigureBase
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator, PercentFormatter

from hetsim.report.bench import MEAN
from hetsim.report.plots import plain
from hetsim.studies.bench.results import Bench, SystemScores

COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
MARKERS = "osD^v"
PANELS = {
    "zero_copy_gain": ("speed-up: zero-copy", 1.0),
    "co_run_gain": ("co-run, copy", 1.0),
    "both_gain": ("co-run, zero-copy", 1.0),
    "transfer_share": ("time in copies", 1.0),
    "seconds": ("fastest: ms", 1e3),
    "runs_per_dollar": ("runs/s per $1000", 1e3),
    "joules": ("energy: J", 1.0),
    "gpu_joules": ("GPU energy: J", 1.0),
}
"""For each metric, the title of its panel and the factor that converts it to the unit shown."""
STYLES = {"copy": "-", "zero-copy": "--"}
CURVES_ACROSS = 7


def bench_figure(bench: Bench) -> Figure:
    """The metrics as dot plots, above each workload's co-run time against the CPU share."""
    scores = [score for system in bench.systems for score in system.scores]
    names = list(dict.fromkeys(score.workload for score in scores))
    curved = list(dict.fromkeys(score.workload for score in scores if score.curves))
    if len(curved) > 1:
        curved.append(MEAN)
    rows = math.ceil(len(curved) / CURVES_ACROSS)
    heights = [1.4 + 0.2 * len(names)]
    if curved:
        heights.append(0.7 + 1.4 * rows)
    legend = 0.3 + 0.22 * len(bench.systems)
    figure = Figure(figsize=(14, sum(heights) + legend), layout="constrained")
    parts = figure.subfigures(len(heights), squeeze=False, height_ratios=heights)[:, 0]
    _dots(parts[0], bench, [*names, MEAN])
    if curved:
        _curves(parts[1], bench, curved, rows)
    how = "measured" if bench.measured else "predicted"
    handles = [
        Line2D([], [], label=plain(f"{system.title}: {how}"), linestyle="", **_style(index))
        for index, system in enumerate(bench.systems)
    ]
    figure.legend(handles=handles, loc="outside upper center", frameon=False)
    return figure


def _style(index: int) -> dict[str, Any]:
    return {"color": COLOURS[index % len(COLOURS)], "marker": MARKERS[index % len(MARKERS)]}


def _values(system: SystemScores, metric: str) -> dict[str, float]:
    rows = {score.workload: score.figures for score in system.scores} | {MEAN: system.means}
    return {name: v for name, row in rows.items() if (v := getattr(row, metric)) is not None}


def _dots(part: FigureBase, bench: Bench, names: list[str]) -> None:
    shown = [metric for metric in PANELS if any(_values(s, metric) for s in bench.systems)]
    grid = part.subplots(1, len(shown), sharey=True, squeeze=False)[0]
    for axes, metric in zip(grid, shown, strict=True):
        title, scale = PANELS[metric]
        for index, system in enumerate(bench.systems):
            values = _values(system, metric)
            points = [scale * v for v in values.values()], [names.index(name) for name in values]
            axes.plot(*points, linestyle="", markersize=4, alpha=0.8, **_style(index))
        if metric == "transfer_share":
            axes.set_xlim(-0.03, 1.03)
            axes.xaxis.set_major_formatter(PercentFormatter(1))
        else:
            if metric.endswith("gain"):
                axes.axvline(1, color="black", linewidth=0.7)
            axes.set_xscale("log")
            _ticks(axes.xaxis, *axes.get_xlim())
        axes.axhspan(len(names) - 1.5, len(names) - 0.5, color="0.92", zorder=0)
        axes.set_title(plain(title), fontsize=9)
        axes.grid(axis="y", color="0.92")
        axes.tick_params(labelsize=8)
    grid[0].set_yticks(range(len(names)), [plain(name) for name in names])
    grid[0].set_ylim(len(names) - 0.5, -0.5)


def _ticks(axis: Axis, low: float, high: float) -> None:
    """Label a logarithmic axis with plain numbers, and with several even if its range is narrow."""
    steps = (1.0,) if high > 100 * low else (1.0, 3.0) if high > 15 * low else (1.0, 2.0, 5.0)
    axis.set_major_locator(MaxNLocator(4) if high < 5 * low else LogLocator(subs=steps))
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axis.set_minor_locator(NullLocator())


def _curves(part: FigureBase, bench: Bench, names: list[str], rows: int) -> None:
    grid = part.subplots(rows, min(CURVES_ACROSS, len(names)), squeeze=False).ravel()
    for axes, name in zip(grid, names, strict=False):
        for index, system in enumerate(bench.systems):
            curves = {s.workload: s.curves for s in system.scores} | {MEAN: system.mean_curves}
            for gpu_mode, points in curves.get(name, {}).items():
                shares = [share for share, _ in points]
                times = [time * (1 if name == MEAN else 1e3) for _, time in points]
                axes.plot(
                    shares, times, STYLES[gpu_mode], linewidth=1, markersize=1.5, **_style(index)
                )
        axes.set_yscale("log")
        _ticks(axes.yaxis, *axes.get_ylim())
        axes.set_xticks([0, 0.5, 1], ["0", "50%", "100%"])
        axes.set_title("mean, relative to copy" if name == MEAN else plain(name), fontsize=8)
        axes.tick_params(labelsize=7)
    for axes in grid[len(names) :]:
        axes.set_visible(False)
    part.suptitle(
        "Milliseconds against the CPU's share. Solid: the GPU's part is copied. Dashed: zero-copy.",
        fontsize=10,
    )
