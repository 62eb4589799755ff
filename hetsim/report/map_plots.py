"""The plots and HTML pages of `map`."""

from typing import TYPE_CHECKING

from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, PercentFormatter

from hetsim.core.units import format_time
from hetsim.report import map
from hetsim.report.page import Page
from hetsim.report.plots import answer_figure, plain
from hetsim.studies.map.choice import Place
from hetsim.studies.map.study import Placement

if TYPE_CHECKING:
    from hetsim.studies.map.scoring import Evaluation

STYLES: dict[Place, tuple[str, str, str]] = {
    "cpu": ("CPU", "#E69F00", "s-"),
    "gpu": ("GPU, with transfers", "#0072B2", "o-"),
    "split": ("split", "#009E73", "^--"),
}
"""The label, colour and line style of each place."""


def placement_figure(placement: Placement) -> Figure:
    """Each place's time against problem size, or the timelines if only one size was tried."""
    answer = placement.answer
    if len(placement.curve) < 2 or placement.vary is None:
        return answer_figure(answer)
    figure = Figure(figsize=(8, 5), layout="constrained")
    axes = figure.add_subplot(xscale="log", yscale="log", xlabel=plain(placement.vary))
    for place, (label, colour, line) in STYLES.items():
        points = [(p.size, *p.seconds[place]) for p in placement.curve if place in p.seconds]
        if points:
            sizes, seconds, low, high = zip(*points, strict=True)
            axes.plot(sizes, seconds, line, color=colour, markersize=4, label=label)
            if place != "split":
                axes.fill_between(sizes, low, high, color=colour, alpha=0.15, linewidth=0)
    axes.axvline(answer.params[placement.vary], color="black", linewidth=0.8, label="this size")
    for index, crossover in enumerate(placement.flips):
        axes.axvline(crossover.at, color="0.4", linestyle=":", label=None if index else "crossover")
    axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: format_time(value)))
    axes.set_title(plain(f"{answer.workload} on {answer.title}, with 90% intervals"), fontsize=10)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    return figure


def evaluation_figure(evaluation: "Evaluation") -> Figure:
    scores = evaluation.scores[::-1]
    weights = list(evaluation.importance.items())[: map.MOST_FEATURES][::-1]
    figure = Figure(figsize=(12, 1.6 + 0.3 * max(len(scores), 8)), layout="constrained")
    axes, importance_axes = figure.subplots(1, 2, width_ratios=(3, 2))
    methods = [score.method for score in scores]
    axes.hlines(methods, [s.low for s in scores], [s.high for s in scores], color="#0072B2")
    axes.plot([s.accuracy for s in scores], methods, "o", color="#0072B2", label="right")
    axes.plot([s.of_oracle for s in scores], methods, "D", color="#E69F00", label="oracle's speed")
    axes.grid(axis="y", color="0.92")
    importance_axes.barh(
        [plain(name) for name, _ in weights], [lost for _, lost in weights], color="0.5"
    )
    importance_axes.set(xlabel="the forest's accuracy lost when shuffled", visible=bool(weights))
    for each in (axes, importance_axes):
        each.xaxis.set_major_formatter(PercentFormatter(1))
        each.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside lower left", ncols=2, frameon=False)
    figure.suptitle(plain(f"{evaluation.title}: {len(evaluation.cases):,} cases"), fontsize=10)
    return figure


def placement_page(placement: Placement) -> Page:
    answer = placement.answer
    return Page(
        title=f"Where to run {answer.workload} on {answer.title}",
        answer=list(map.placement_lines(placement)),
        tables=[map.placement_table(placement)],
        charts={"Time against size": placement_figure(placement)} if placement.curve[1:] else {},
        timelines={"Timeline": answer_figure(answer)},
    )


def evaluation_page(evaluation: "Evaluation") -> Page:
    return Page(
        title=f"Choosing a device: {evaluation.title}",
        answer=map.evaluation_lines(evaluation),
        tables=map.evaluation_tables(evaluation),
        charts={"Scores and feature importance": evaluation_figure(evaluation)},
    )
