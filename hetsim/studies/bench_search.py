"""Which strategies `bench` tries: every mode, and a co-run at each of several CPU shares."""

from collections.abc import Mapping

from hetsim.core.strategy import GpuMode, Strategy
from hetsim.studies.search import Search
from hetsim.studies.settings import ranked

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
