"""Several systems' answers in one table."""

from collections.abc import Callable, Iterable
from operator import itemgetter
from typing import Any

from hetsim.core.timeline import Timeline
from hetsim.core.units import format_time
from hetsim.prediction.comparison import Comparison
from hetsim.prediction.results import Answer, Result
from hetsim.report import predict
from hetsim.report.tables import NOTE, Table, times, warning_lines


def comparison_table(comparison: Comparison) -> Table:
    """A row for each mode on each system. A mode's rows stand together, to be compared."""
    results = _by_mode(comparison)
    numbers = ["time", "90% interval", "slow memory", "time vs fastest"]
    rows = [
        [
            predict.short_label(result),
            name,
            format_time(result.seconds),
            predict.interval(result),
            predict.optional_time(result.seconds_at_host_bandwidth),
            times(comparison.relative(result.seconds)),
            result.bottleneck,
        ]
        for name, result in results
    ]
    titles = "; ".join(answer.title for answer in comparison.answers.values())
    return Table(
        above=[
            comparison.verdict,
            *(f"Left out: {name}: {why}." for name, why in comparison.skipped.items()),
            *warning_lines(_merged(comparison, lambda answer: answer.warnings)),
            "",
            f"Systems: {titles}",
            *_merged(comparison, lambda answer: [predict.subject(answer)]),
        ],
        columns=["mode", "system", *numbers, "limited by"],
        rows=rows,
        right=numbers,
        below=[
            *_merged(comparison, predict.long_settings),
            *_merged(comparison, predict.basis),
            *(f"{NOTE}{note}." for note in _merged(comparison, lambda answer: answer.notes)),
        ],
    ).without_empty_columns()


def _by_mode(comparison: Comparison) -> list[tuple[str, Result]]:
    """Every result with its system's name, ordered so that the same mode's rows are together."""
    groups: dict[tuple[str, int], list[tuple[str, Result]]] = {}
    for name, answer in comparison.answers.items():
        modes = [result.mode for result in answer.results]
        for index, result in enumerate(answer.results):
            key = result.mode, modes[:index].count(result.mode)
            groups.setdefault(key, []).append((name, result))
    return [row for rows in groups.values() for row in rows]


def _merged(comparison: Comparison, lines_of: Callable[[Answer], Iterable[str]]) -> list[str]:
    """Each line once. One that holds for only some systems starts with their names.

    Every system's first line comes before any system's second, so the most important stay first.
    """
    lines_by_system = {name: list(lines_of(answer)) for name, answer in comparison.answers.items()}
    ranked = sorted(
        (pair for lines in lines_by_system.values() for pair in enumerate(lines)), key=itemgetter(0)
    )
    holders = {
        line: [name for name in lines_by_system if line in lines_by_system[name]]
        for _, line in ranked
    }
    return [
        line if len(names) == len(lines_by_system) else f"{', '.join(names)}: {line}"
        for line, names in holders.items()
    ]


def labelled_results(comparison: Comparison) -> dict[str, Result]:
    return {f"{name}: {result.label}": result for name, result in _by_mode(comparison)}


def comparison_timelines(comparison: Comparison) -> dict[str, Timeline]:
    return {label: result.timeline for label, result in labelled_results(comparison).items()}


def comparison_records(comparison: Comparison) -> list[dict[str, Any]]:
    """A row of CSV for each result. Its `verdict` is among its own system's modes."""
    return [
        row | {"system": name, "vs_fastest": comparison.relative(row["seconds"])}
        for name, answer in comparison.answers.items()
        for row in predict.answer_records(answer)
    ]
