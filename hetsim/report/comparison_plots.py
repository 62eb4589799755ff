"""Several systems' answers as a picture and as a page."""

from matplotlib.figure import Figure

from hetsim.prediction.comparison import Comparison
from hetsim.report.comparison import comparison_table, labelled_results
from hetsim.report.page import Page
from hetsim.report.plots import gantt, plain
from hetsim.report.predict_plots import bars_figure


def _title(comparison: Comparison) -> str:
    workload = comparison[comparison.ranking[0]].workload
    return f"{workload} on {', '.join(comparison.answers)}"


def comparison_figure(comparison: Comparison) -> Figure:
    """Every mode's time on every system, with a colour for each system."""
    results = labelled_results(comparison)
    colours = {
        f"{name}: {result.label}": f"C{index}"
        for index, (name, answer) in enumerate(comparison.answers.items())
        for result in answer.results
    }
    slowest_best = max(answer.fastest.seconds for answer in comparison.answers.values())
    figure = bars_figure(results, [colours[label] for label in results], slowest_best)
    figure.suptitle(plain(_title(comparison)), fontsize=10)
    return figure


def comparison_page(comparison: Comparison) -> Page:
    table = comparison_table(comparison)
    best = {
        f"{name}: {answer.fastest.label}": answer.fastest.timeline
        for name, answer in comparison.answers.items()
    }
    return Page(
        title=_title(comparison),
        answer=table.above[: table.above.index("")],
        tables=[table],
        charts={"Time by mode and system": comparison_figure(comparison)},
        timelines={"Timeline": gantt(best, "The fastest mode on each system")},
    )
