"""What `bench` answers with: a score for each workload on each system, and their means."""

import math
from collections.abc import Callable, Mapping, Sequence
from statistics import fmean
from typing import Any

import msgspec
from msgspec import Struct, structs

from hetsim.core.expressions import Number
from hetsim.core.runtime import Shown
from hetsim.core.strategy import GpuMode, Strategy
from hetsim.core.system import Price
from hetsim.core.workload import Workload
from hetsim.prediction.search import Search
from hetsim.prediction.search_space import ranked

SHARES = (0.25, 0.5, 0.75)
"""Every curve has these, besides both ends and the shares near its own best."""
CURVES: tuple[GpuMode, ...] = ("copy", "zero-copy")

Times = Mapping[Strategy, float]


def with_shares(search: Search) -> list[Strategy]:
    """The best strategy in each mode, and after them the co-runs that trace each curve."""
    modes = [s for s in search.one_for_each_mode() if s.splits or s.mode != "co-run"]
    if "co-run" in search.skipped:
        return modes
    for way in CURVES:
        search.trace_shares(Strategy(way), SHARES)
    splits = [s for s in search.tried if s.splits and s.gpu_mode in CURVES]
    return list(dict.fromkeys([*modes, *splits]))


def curve(times: Times, way: GpuMode) -> dict[float, Strategy]:
    """The strategy at each CPU share, in order, with the GPU's part run this `way`."""
    ends = {0.0: Strategy(way), 1.0: Strategy("cpu")}
    if not all(strategy in times for strategy in ends.values()):
        return {}
    splits = {s.cpu_share: s for s in times if s.mode == "co-run" and s.gpu_mode == way}
    return dict(sorted((splits | ends).items()))


def roles(times: Times) -> dict[str, Strategy]:
    """The strategy behind each of `bench`'s figures, for those that apply."""
    plain = {
        "copy": Strategy("copy"),
        "pageable": Strategy("copy", "pageable"),
        "streams": next((s for s in times if s.mode == "streams"), None),
        "zero_copy": Strategy("zero-copy"),
        "cpu": Strategy("cpu"),
    }
    found = {role: s for role, s in plain.items() if s and s in times}
    for role, way in zip(("co_run", "both"), CURVES, strict=True):
        if points := curve(times, way):
            found[role] = ranked({s: times[s] for s in points.values()})[0]
    return found | {"fastest": ranked(times)[0]}


GAINS = ("streams", "zero_copy", "co_run", "both", "fastest")


class Way(Struct, frozen=True, kw_only=True):
    """One strategy's time, which lies between `low` and `high` nine times in ten, and its energy.

    `gpu_joules` includes the link. `joules` is the whole, and None if any part is unknown.
    """

    strategy: Strategy
    seconds: float
    low: float
    high: float
    gpu_joules: float | None = None
    cpu_joules: float | None = None
    joules: float | None = None

    @property
    def cpu_share(self) -> float:
        return 1.0 if self.strategy.mode == "cpu" else self.strategy.cpu_share


class Figures(Struct, frozen=True, kw_only=True):
    """What is given both per workload and as a mean. None does not apply, or is unknown.

    A gain is the pinned copy's time over another's, and `pinning_gain` the pageable copy's over
    the pinned one's. `transfer_share` is of the pinned copy's time. `seconds`, `runs_per_dollar`
    (runs a second for each dollar of hardware), `joules` and `gpu_joules` are the fastest way's.
    """

    copy_seconds: float | None = None
    transfer_share: float | None = None
    pinning_gain: float | None = None
    streams_gain: float | None = None
    zero_copy_gain: float | None = None
    co_run_gain: float | None = None
    both_gain: float | None = None
    fastest_gain: float | None = None
    seconds: float | None = None
    runs_per_dollar: float | None = None
    joules: float | None = None
    gpu_joules: float | None = None
    copy_joules: float | None = None
    copy_gpu_joules: float | None = None


Curves = Mapping[str, Sequence[tuple[float, float]]]


class Score(Struct, frozen=True, kw_only=True):
    """One workload on one system.

    `ways` has the strategy behind each figure. `curves` has seconds against the CPU's share, by
    how the GPU's part runs. `close` names the gains whose interval overlaps the pinned copy's.
    """

    workload: str
    params: Mapping[str, Number]
    figures: Figures
    ways: Mapping[str, Way]
    curves: Curves
    close: Sequence[str]
    skipped: Mapping[str, str]
    kernel_times: Mapping[str, str] = {}
    warnings: Sequence[str] = ()  # the assumptions that decide this workload's times


class Scores(Struct, frozen=True, kw_only=True):
    """One system. `unusable` says why a workload has no score.

    `means` are geometric, over the workloads that have the figure and are not `left_out`; that of
    `transfer_share` is arithmetic. `mean_curves` have times relative to the pinned copy's.
    """

    system: str
    title: str
    dollars: float | None
    price_date: str | None
    scores: Sequence[Score]
    unusable: Mapping[str, str]
    notes: Sequence[str]
    means: Figures = Figures()
    left_out: Sequence[str] = ()
    mean_curves: Curves = {}

    def __getitem__(self, workload: str) -> Score:
        return {score.workload: score for score in self.scores}[workload]


class Bench(Shown, frozen=True):
    systems: Sequence[Scores]
    measured: bool
    weights: Mapping[str, float] | None = None

    def to_dict(self) -> dict[str, Any]:
        data: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(self))
        return data


def dollars_of(price: Price | None, has_card: bool) -> tuple[float | None, list[str]]:
    """What the whole system costs, and a note that gives the parts or says which is missing."""
    parts = {"host": price and price.host, "gpu": price and price.gpu}
    needed = [part for part in parts if not parts[part] and (has_card or part == "host")]
    if needed or price is None:
        options = " ".join(f"--set price.{part}=...USD" for part in needed)
        return None, [f"performance per dollar needs a price: {options}"]
    known = {part: dollars for part, dollars in parts.items() if dollars}
    listed = " + ".join(f"{dollars:,.0f} USD ({part})" for part, dollars in known.items())
    return sum(known.values()), [f"prices ({price.date}): {listed}"]


def score_of(
    workload: Workload,
    times: Times,
    describe: Callable[[Strategy], Way],
    transfer_share: float | None,
    dollars: float | None,
    skipped: Mapping[str, str],
) -> Score:
    """`describe` is called once for each strategy that stands behind a figure."""
    chosen = roles(times)
    described = {strategy: describe(strategy) for strategy in dict.fromkeys(chosen.values())}
    ways = {role: described[strategy] for role, strategy in chosen.items()}
    copy, best = ways.get("copy"), ways["fastest"]
    values: dict[str, float | None] = {
        "seconds": best.seconds,
        "runs_per_dollar": dollars and 1 / (best.seconds * dollars),
        "joules": best.joules,
        "gpu_joules": best.gpu_joules,
    }
    close = []
    if copy:
        others = {role: ways[role] for role in GAINS if role in ways}
        values |= {f"{role}_gain": copy.seconds / way.seconds for role, way in others.items()}
        values |= {
            "copy_seconds": copy.seconds,
            "transfer_share": transfer_share,
            "pinning_gain": ways["pageable"].seconds / copy.seconds if "pageable" in ways else None,
            "copy_joules": copy.joules,
            "copy_gpu_joules": copy.gpu_joules,
        }
        close = [
            role
            for role, way in others.items()
            if way is not copy and way.low <= copy.high and copy.low <= way.high
        ]
    return Score(
        workload=workload.name,
        params=workload.params,
        figures=Figures(**values),
        ways=ways,
        curves={
            way: [(share, times[strategy]) for share, strategy in points.items()]
            for way in CURVES
            if len(points := curve(times, way)) > 2
        },
        close=close,
        skipped=skipped,
    )


def with_means(systems: Sequence[Scores], weights: Mapping[str, float] | None) -> list[Scores]:
    """So that means compare, they leave out a workload that some system or GPU cannot run."""
    runnable = [
        {s.workload for s in each.scores if "copy" in s.ways} or {s.workload for s in each.scores}
        for each in systems
        if each.scores
    ]
    return [_with_means(each, set.intersection(*runnable), weights) for each in systems]


def _with_means(system: Scores, shared: set[str], weights: Mapping[str, float] | None) -> Scores:
    scores = [score for score in system.scores if score.workload in shared]
    columns = {
        name: {s.workload: v for s in scores if (v := getattr(s.figures, name)) is not None}
        for name in Figures.__struct_fields__
    }
    means = {name: geometric_mean(column, weights) for name, column in columns.items() if column}
    # One workload that hardly copies would pull a geometric mean of shares to nothing.
    if shares := columns["transfer_share"]:
        own = [weights[name] for name in shares] if weights else None
        means["transfer_share"] = fmean(shares.values(), own)
    return structs.replace(
        system,
        means=Figures(**means),
        left_out=[score.workload for score in system.scores if score.workload not in shared],
        mean_curves=_mean_curves(scores, weights),
    )


def _mean_curves(scores: Sequence[Score], weights: Mapping[str, float] | None) -> Curves:
    shares, curves = (0.0, *SHARES, 1.0), {}
    for way in CURVES:
        relative = {
            score.workload: {share: seconds / copy for share, seconds in points.items()}
            for score in scores
            if (copy := score.figures.copy_seconds)
            and (points := dict(score.curves.get(way, ()))).keys() >= set(shares)
        }
        if relative:
            curves[str(way)] = [
                (share, geometric_mean({w: t[share] for w, t in relative.items()}, weights))
                for share in shares
            ]
    return curves


def geometric_mean(values: Mapping[str, float], weights: Mapping[str, float] | None) -> float:
    if not all(values.values()):
        return 0.0
    weighted = [(weights[name] if weights else 1.0, value) for name, value in values.items()]
    return math.exp(sum(w * math.log(v) for w, v in weighted) / sum(w for w, _ in weighted))
