"""The tables and the CSV rows of `bench`."""

from collections.abc import Iterator, Sequence
from typing import Any

from msgspec import structs

from hetsim.core.units import Dimension, format_quantity, format_time
from hetsim.report.tables import Table, percent, times, warning_lines
from hetsim.studies.bench.results import Bench, Curves, Figures, Score, Scores

MEAN = "geometric mean"
_GAINS = {"streams": "streams", "zero_copy": "zero-copy", "co_run": "co-run", "both": "both"}
_SPLIT = ("co_run", "both")
_COSTS = ("time", "gain", "runs/s per $1000", "energy", "GPU's", "copy's energy", "copy's GPU")


def _joules(joules: float | None) -> str:
    return "" if joules is None else format_quantity(joules, Dimension.ENERGY)


def _gain(figures: Figures, role: str, close: Sequence[str] = ()) -> str:
    return "~" * (role in close) + times(getattr(figures, f"{role}_gain"))


def _gains(figures: Figures, score: Score | None = None) -> list[str]:
    cells = [
        format_time(figures.copy_seconds) if figures.copy_seconds else "",
        percent(figures.transfer_share, 0),
    ]
    for role in _GAINS:
        cells.append(_gain(figures, role, score.close if score else ()))
        if role in _SPLIT:
            way = score and score.ways.get(role)
            cells.append(f"{100 * way.cpu_share:.3g}%" if way else "")
    return cells


def _costs(figures: Figures, close: Sequence[str] = ()) -> list[str]:
    worth = figures.runs_per_dollar
    energies = figures.joules, figures.gpu_joules, figures.copy_joules
    return [
        format_time(figures.seconds) if figures.seconds else "",
        _gain(figures, "fastest", close),
        format_quantity(1000 * worth, Dimension.RATIO) if worth else "",
        *map(_joules, energies),
        _joules(None if figures.copy_joules else figures.copy_gpu_joules),
    ]


def _fastest(score: Score) -> str:
    strategy = score.ways["fastest"].strategy
    if strategy.mode == "co-run":
        return f"co-run, {strategy.gpu_mode}"
    return strategy.mode + ", pageable" * (strategy.host_memory == "pageable")


def _warnings(system: Scores) -> Iterator[str]:
    """Each warning once, after the workloads that it is about."""
    about: dict[str, list[str]] = {}
    for score in system.scores:
        for warning in score.warnings:
            about.setdefault(warning, []).append(score.workload)
    return (f"{', '.join(names)}: {warning}" for warning, names in about.items())


def bench_tables(bench: Bench) -> Iterator[Table]:
    """For each system its gains and its costs; with several, their means side by side."""
    mean = f"weighted {MEAN}" if bench.weights else MEAN
    how = "measured" if bench.measured else "predicted"
    columns = ["pinned copy", "transfers", "streams", "zero-copy", "co-run", "CPU", "both", "CPU"]
    for each in bench.systems:
        means = len(each.scores) > 1
        heading = [f"System: {each.title}", *warning_lines(_warnings(each))]
        if any("copy" in score.ways for score in each.scores):
            yield Table(
                above=[
                    *heading,
                    f"Gains over the pinned copy, {how}. "
                    "'both' is a co-run with zero-copy, and 'CPU' its best share.",
                ],
                columns=["workload", *columns],
                rows=[[s.workload, *_gains(s.figures, s)] for s in each.scores]
                + [[mean, *_gains(each.means)]] * means,
                right=columns,
            ).without_empty_columns()
            heading = []
        yield Table(
            above=[*heading, f"The fastest way of all and what it costs, {how}."],
            columns=["workload", "fastest", *_COSTS],
            rows=[[s.workload, _fastest(s), *_costs(s.figures, s.close)] for s in each.scores]
            + [[mean, "", *_costs(each.means)]] * means,
            right=_COSTS,
            below=list(_remarks(each, len(bench.systems) > 1)),
        ).without_empty_columns()
    if len(bench.systems) > 1:
        shown = [*_GAINS.values(), *_COSTS[:5]]
        yield Table(
            above=[f"Systems side by side: {mean}s, each over the workloads that all can run."],
            columns=["system", *shown],
            rows=[
                [each.title, *(_gain(each.means, role) for role in _GAINS), *_costs(each.means)[:5]]
                for each in bench.systems
            ],
            right=shown,
        ).without_empty_columns()


def bench_answer(bench: Bench) -> list[str]:
    """Each system's means in a sentence."""
    lines = []
    for each in bench.systems:
        gains = [f"{name} {g}" for role, name in _GAINS.items() if (g := _gain(each.means, role))]
        best = format_time(each.means.seconds) if each.means.seconds else "no common time"
        over = f"; over the pinned copy, {', '.join(gains)}" * bool(gains)
        lines.append(f"{each.title}: {best} the fastest way{over}.")
    count = len({score.workload for each in bench.systems for score in each.scores})
    how = "Measured" if bench.measured else "Predicted"
    means = f"{'weighted ' * bool(bench.weights)}{MEAN}s over {count} workloads"
    return [*lines, f"{how}, as {means}." if count > 1 else f"{how}."]


def _remarks(system: Scores, among_others: bool) -> Iterator[str]:
    if any(score.close for score in system.scores):
        yield "~ Too close to call: its 90% interval overlaps the pinned copy's."
    for way, points in system.mean_curves.items():
        listed = ", ".join(f"{times(time)} at {share:.0%}" for share, time in points)
        yield f"Mean time by CPU share, GPU by {way}, over the pinned copy's: {listed}."
    if (system.means.pinning_gain or 1) != 1:
        yield f"From pageable memory the copy takes {times(system.means.pinning_gain)} as long."
    remarks: dict[tuple[str, str], list[str]] = {}
    for score in system.scores:
        for device, source in score.kernel_times.items():
            remarks.setdefault((f"{device.upper()} kernel times", source), []).append(
                score.workload
            )
    for score in system.scores:
        for why in dict.fromkeys(score.skipped.values()):
            modes = " or ".join(mode for mode in score.skipped if score.skipped[mode] == why)
            remarks.setdefault((f"No {modes}", why), []).append(score.workload)
    for (subject, text), names in remarks.items():
        others = [score.workload for score in system.scores if score.workload not in names]
        which = ", ".join(names) if len(names) <= len(others) else f"all but {', '.join(others)}"
        yield f"{subject} for {which}: {text}." if others else f"{subject}: {text}."
    yield from (f"Cannot run {name}: {why}." for name, why in system.unusable.items())
    if system.left_out:
        yield f"The means leave out {', '.join(system.left_out)}: not every GPU here can run it."
    whose = f"{system.system}: " * among_others
    yield from (f"Note: {whose}{note}." for note in system.notes)


def bench_records(bench: Bench) -> Iterator[dict[str, Any]]:
    """A row of CSV for each workload on each system, and one for each system's means."""
    for each in bench.systems:
        system = {"system": each.system, "title": each.title, "measured": bench.measured}
        price = {"dollars": each.dollars, "price_date": each.price_date}
        for score in each.scores:
            ways, best = score.ways, score.ways["fastest"]
            yield {
                **system,
                "workload": score.workload,
                **structs.asdict(score.figures),
                **{f"{r}_cpu_share": ways[r].cpu_share if r in ways else None for r in _SPLIT},
                "fastest": best.strategy.label,
                "low": best.low,
                "high": best.high,
                "too_close_to_call": list(score.close),
                **price,
                "curve": _written(score.curves),
            }
        means = structs.asdict(each.means)
        yield {**system, "workload": MEAN, **means, **price, "curve": _written(each.mean_curves)}


def _written(curves: Curves) -> dict[str, list[str]]:
    return {way: [f"{s:g}={t:.6g}" for s, t in points] for way, points in curves.items()}
