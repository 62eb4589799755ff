"""Saving plots, drawing timelines as Gantt charts, and predicted against measured time."""

import io
import math
import warnings
from collections.abc import Mapping
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import FuncFormatter, NullFormatter

from hetsim.core.files import write_file
from hetsim.core.outputs import PLOT, check_output
from hetsim.core.timeline import Timeline
from hetsim.core.units import format_time
from hetsim.prediction.results import Answer
from hetsim.report.tables import printable
from hetsim.studies.validate.scoring import Validation

KINDS = {
    "h2d": ("host to device", "#0072B2"),
    "kernel": ("kernel", "#009E73"),
    "d2h": ("device to host", "#E69F00"),
    "d2d": ("device to device", "#56B4E9"),
    "fill": ("fill", "#F0E442"),
    "map": ("map", "#999999"),
    "host": ("host step", "#CC79A7"),
    "opaque": ("other", "#555555"),
}
"""The legend's label and the colour of each kind of command."""
WORST_DRAWN = 3
"""A validation plot shows the timelines of this many of its worst cases."""


def plain(text: str) -> str:
    """A user's text, escaped so that Matplotlib does not read it as mathematics."""
    return "\n".join(map(printable, text.split("\n"))).replace("$", r"\$")


def save(figure: Figure, path: Path) -> None:
    check_output(path, PLOT)
    picture = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the picture shows a box for it
        figure.savefig(picture, format=path.suffix[1:].lower(), dpi=110)
    write_file(path, picture.getvalue())


def draw_timeline(axes: Axes, timeline: Timeline, title: str) -> None:
    """Draw a row for each lane that does more than wait. Times are in milliseconds."""
    bars: dict[tuple[str, str], list[tuple[float, float]]] = {}
    for span in timeline.spans:
        if span.kind in KINDS:
            bars.setdefault((span.lane, span.kind), []).append(
                (span.start * 1e3, span.seconds * 1e3)
            )
    lanes = [lane for lane in timeline.lanes() if any(key[0] == lane for key in bars)]
    for (lane, kind), spans in bars.items():
        axes.broken_barh(spans, (lanes.index(lane) - 0.4, 0.8), color=KINDS[kind][1], linewidth=0.2)
    every = math.ceil(len(lanes) / 8)  # at most eight lanes are labelled
    axes.set_yticks(
        range(0, len(lanes), every), [plain(lane) for lane in lanes[::every]], fontsize=8
    )
    axes.set_ylim(len(lanes) - 0.4, -0.6)
    axes.axvline(timeline.seconds * 1e3, color="black", linewidth=0.8, linestyle=":")
    axes.set_title(plain(f"{title}: {format_time(timeline.seconds)}"), loc="left", fontsize=9)
    axes.spines[["top", "right"]].set_visible(False)


def _legend(figure: Figure, timelines: list[Timeline]) -> None:
    present = {span.kind for timeline in timelines for span in timeline.spans}
    patches = [
        Patch(color=colour, label=name) for kind, (name, colour) in KINDS.items() if kind in present
    ]
    figure.legend(
        handles=patches, loc="outside lower center", ncols=max(1, len(patches)), frameon=False
    )


def gantt(timelines: Mapping[str, Timeline], title: str) -> Figure:
    """The timelines one above another on one axis. Any over three times the median is cut off."""
    heights = [0.45 + 0.16 * min(len(timeline.lanes()), 10) for timeline in timelines.values()]
    figure = Figure(figsize=(9, 1.1 + sum(heights)), layout="constrained")
    grid = figure.subplots(
        len(heights), squeeze=False, sharex=True, height_ratios=[h - 0.45 for h in heights]
    )
    for axes, (name, timeline) in zip(grid[:, 0], timelines.items(), strict=True):
        draw_timeline(axes, timeline, name)
    lengths = sorted(timeline.seconds for timeline in timelines.values())
    shown = max(length for length in lengths if length <= 3 * lengths[(len(lengths) - 1) // 2])
    grid[-1, 0].set(xlim=(0, shown * 1.03e3), xlabel="milliseconds")
    figure.suptitle(plain(title), fontsize=10)
    _legend(figure, list(timelines.values()))
    return figure


def answer_figure(answer: Answer) -> Figure:
    """Each mode's timeline. A co-run on one processor would repeat another, and is left out."""
    how = "measured with profiling on" if answer.measured else "predicted"
    shown = [result for result in answer.results if not result.unsplit] or answer.results
    timelines = {result.label: result.timeline for result in shown}
    return gantt(
        timelines,
        f"{answer.workload} on {answer.system if answer.measured else answer.title}: {how}",
    )


def validation_figure(validation: Validation) -> Figure:
    """Predicted against measured time, beside both timelines of the worst cases."""
    traced = [case for case in validation.cases if case.timelines]
    worst = sorted(traced, key=lambda case: -abs(case.error))[:WORST_DRAWN]
    figure = Figure(figsize=(14, 7), layout="constrained")
    grid = figure.add_gridspec(max(1, 2 * len(worst)), 2)
    axes = figure.add_subplot(grid[:, 0])
    groups = dict.fromkeys(case.group for case in validation.cases)
    for group, marker in zip(groups, "osD^vP*X", strict=False):
        cases = [case for case in validation.cases if case.group == group]
        points = [c.measured * 1e3 for c in cases], [c.predicted * 1e3 for c in cases]
        axes.scatter(*points, s=18, alpha=0.7, marker=marker, label=group)
    axes.set(xscale="log", yscale="log", xlabel="measured, ms", ylabel="predicted, ms")
    ends = min(axes.get_xlim()[0], axes.get_ylim()[0]), max(axes.get_xlim()[1], axes.get_ylim()[1])
    axes.fill_between(
        ends, [e * 0.9 for e in ends], [e * 1.1 for e in ends], color="0.88", zorder=0, label="±10%"
    )
    axes.set(xlim=ends, ylim=ends, title=plain(f"{validation.system}, seed {validation.seed}"))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
        if ends[1] > 20 * ends[0]:
            axis.set_minor_formatter(NullFormatter())
        else:
            axis.set_minor_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axes.legend(frameon=False)
    for index, case in enumerate(worst):
        name = f"{case.workload}, {case.group.split(',')[0]} {case.settings} ({case.error:+.0%})"
        longest = max(timeline.seconds for timeline in case.timelines)
        titles = f"{name}, predicted", "the same, measured with profiling on"
        for row, (title, timeline) in enumerate(zip(titles, case.timelines, strict=True)):
            chart = figure.add_subplot(grid[2 * index + row, 1])
            draw_timeline(chart, timeline, title)
            chart.set_xlim(0, longest * 1.03e3)
    _legend(figure, [timeline for case in worst for timeline in case.timelines])
    return figure
