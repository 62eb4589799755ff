"""`interfere` as tables."""

from collections.abc import Iterator, Sequence
from itertools import permutations
from typing import Any

from hetsim.core.units import format_size, format_time
from hetsim.report.tables import Table, percent, times, warning_lines
from hetsim.studies.interfere.results import Interference, Outcome, PairScores
from hetsim.studies.interfere.together import GAIN

MOST_LISTED, MOST_IN_GRID = 4, 12


def _time(seconds: float | None) -> str:
    return "" if seconds is None else format_time(seconds)


def _share(outcome: Outcome) -> str:
    return "under 1%" if outcome.overlap_share < 0.01 else percent(outcome.overlap_share, 0)


def _listed(words: Sequence[str], between: str) -> str:
    more = len(words) - MOST_LISTED
    return between.join(words[:MOST_LISTED]) + f" and {more} more" * (more > 0)


def interfere_answer(answer: Interference) -> list[str]:
    first = answer.results[0]
    overlap = (
        f"They overlap for {_share(first)} of the time" if first.overlap else "They do not overlap"
    )
    took = (
        f": {_time(first.seconds)} against {_time(first.in_turn_seconds)} in turn"
        if first.seconds
        else ""
    )
    guess = " if all waves are equally long" * (not first.seconds)
    lines = [f"{overlap}{took}, a speed-up of {times(first.gain)}{guess} ({first.verdict})."]
    if first.seconds and first.gain * GAIN < 1:
        lines.append(f"In this order they take {times(1 / first.gain)} as long as on one queue.")
    if first.bottleneck:
        lines.append(f"Decided by: {first.bottleneck}.")
    elif not answer.measured or first.predicted_seconds:
        lines.append("No resource runs short.")
    if answer.better_order:
        best = max(result.gain for result in answer.results)
        given = ", as given" * (list(answer.better_order) == list(first.kernels))
        order = _listed(answer.better_order, ", then ")
        lines.append(f"Better order: {order}{given} ({times(best)}).")
    elif answer.results[1:]:
        lines.append("The launch order makes no clear difference.")
    return lines


def _outcomes(
    outcomes: Sequence[Outcome], above: Sequence[str], below: Sequence[str] = ()
) -> Table:
    rows = [
        [
            _listed(o.kernels, ", "),
            _time(o.seconds),
            f"{_time(o.low)} to {_time(o.high)}" if o.seconds else "",
            _time(o.predicted_seconds),
            _time(o.in_turn_seconds),
            f"{times(o.gain)} ({o.gain_low:.2f} to {o.gain_high:.2f})",
            _share(o) if o.overlap else "none",
            _listed([times(slowdown) for slowdown in o.slowdowns.values()], ", "),
            o.bottleneck,
            o.verdict,
            ", ".join("no " * (not yes) + question for question, yes in o.classified.items()),
        ]
        for o in outcomes
    ]
    columns = [
        "launch order", "together", "interval", "predicted", "in turn", "gain", "overlap",
        "slowdowns", "decided by", "verdict", "saved model",
    ]  # fmt: skip
    right = ["together", "predicted", "in turn", "overlap"]
    return Table(
        above=above, columns=columns, rows=rows, right=right, below=below
    ).without_empty_columns()


def _kernels(answer: Interference) -> Table:
    rows = [
        [
            k.name,
            _time(k.seconds),
            k.time_from,
            f"{k.launches:,}",
            f"{k.groups:,}",
            f"{k.group_size:,}",
            f"{k.registers} ({k.registers_from})" if k.registers else "",
            format_size(k.local_memory) if k.local_memory else "",
            f"{k.groups_per_unit} ({k.limit})" if k.limit else "",
            f"{k.waves:,.2f}" if k.waves else "",
        ]
        for k in answer.kernels
    ]
    columns = [
        "kernel", "alone", "time from", "launches", "groups", "group size", "registers",
        "local memory", "groups a unit", "waves",
    ]  # fmt: skip
    right = ["alone", "launches", "groups", "group size", "local memory", "waves"]
    return Table(columns=columns, rows=rows, right=right).without_empty_columns()


def interfere_tables(answer: Interference) -> list[Table]:
    how = "Measured on" if answer.measured else "System:"
    heading = [f"{how} {answer.title}", *warning_lines(answer.warnings)]
    tables = [_outcomes(answer.results, [*heading, *interfere_answer(answer)])]
    tables.append(_kernels(answer))
    if answer.matrix:
        names = [kernel.name for kernel in answer.kernels]
        if len(names) <= MOST_IN_GRID:
            grid = zip(names, answer.matrix.gain, strict=True)
            tables.append(
                Table(
                    above=["Each pair's gain over running in turn; the row's is launched first"],
                    columns=["first \\ second", *names],
                    rows=[[name, *(f"{g:.2f}" if g else "" for g in row)] for name, row in grid],
                    right=names,
                )
            )
        tables.append(
            _outcomes(answer.pairs, ["Recommended pairs" if answer.pairs else "No pair gains"])
        )
    notes = [f"Note: {note}" for note in answer.notes]
    if len(answer.kernels) > MOST_IN_GRID and answer.matrix:
        notes.insert(0, "--plot, --html, --csv and --json give the whole matrix")
    return [*tables, Table(columns=[], rows=[], below=notes)]


def interfere_records(answer: Interference) -> Iterator[dict[str, Any]]:
    """A row for each pair of a matrix, and else for each result."""
    if not (matrix := answer.matrix):
        yield from answer.to_dict()["results"]
        return
    names, chosen = [k.name for k in answer.kernels], {tuple(o.kernels) for o in answer.pairs}
    for i, j in permutations(range(len(names)), 2):
        yield {
            "first": names[i],
            "second": names[j],
            "seconds": matrix.seconds[i][j],
            "gain": matrix.gain[i][j],
            "overlap": matrix.overlap[i][j],
            "recommended": (names[i], names[j]) in chosen,
            "classified": {question: grid[i][j] for question, grid in matrix.classified.items()},
        }


def evaluation_answer(found: PairScores) -> list[str]:
    lines = []
    for question, inputs in dict.fromkeys((s.question, s.inputs) for s in found.scores):
        majority, *own = (s for s in found.scores if (s.question, s.inputs) == (question, inputs))
        if majority.unseen_kernels is not None:
            best = max([majority, *own], key=lambda score: score.unseen_kernels or 0.0)
            usual = percent(majority.unseen_kernels)
            lines.append(
                f"{question.capitalize()}, {inputs}, on unseen kernels: "
                + (
                    f"nothing beats the majority class's {usual}."
                    if best is majority
                    else f"{best.method} is right for {percent(best.unseen_kernels)}, "
                    f"the majority class for {usual}."
                )
            )
    return lines or ["There are too few kernels to hold both of a pair out."]


def evaluation_tables(found: PairScores) -> list[Table]:
    counts = " and ".join(f"{n:,} pairs for {question}" for question, n in found.counts.items())
    scores = Table(
        above=[
            f"System: {found.title}",
            f"{found.table}: {found.kernels:,} kernels, {counts}",
            *evaluation_answer(found),
        ],
        columns=["question", "inputs", "method", "random folds", "both kernels unseen"],
        rows=[
            [s.question, s.inputs, s.method, percent(s.random_folds), percent(s.unseen_kernels)]
            for s in found.scores
        ],
        right=["random folds", "both kernels unseen"],
    )
    errors = ", ".join(f"{name} {percent(error)}" for name, error in found.time_errors.items())
    weights = found.importance
    importance = Table(
        above=[
            "Points of accuracy that XGBoost loses, on random folds, when a request is shuffled"
        ],
        columns=["request", *weights],
        rows=[
            [name.replace("_", " "), *(f"{100 * own[name]:.1f}" for own in weights.values())]
            for name in next(iter(weights.values()))
        ],
        right=list(weights),
        below=[
            *[f"Mean error of a pair's time, given solo times: {errors}"] * bool(errors),
            *(f"Note: {note}" for note in found.notes),
        ],
    )
    return [scores, importance]
