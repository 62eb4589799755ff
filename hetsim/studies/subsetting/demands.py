"""What a workload asks of any machine, as metrics. Ratios without bounds are base-2 logarithms."""

import math
from collections.abc import Sequence

from hetsim.core.features import SECTOR, WARP, Features, combine
from hetsim.core.plan import Copy, Launch, Timings
from hetsim.core.strategy import Strategy
from hetsim.core.workload import Workload
from hetsim.strategies.planner import build_plan

CODE = "code."
"""What the name of a metric starts with if it comes from kernel features."""
MIX = {
    "fp32": ("fp32",),
    "fp64": ("fp64",),
    "integer": ("int", "int_mul", "int_div"),
    "special": ("special",),
    "branch": ("branch",),
    "barrier": ("barrier",),
    "atomic": ("atomic",),
    "global": ("global", "constant"),
    "local": ("local",),
}


def demands(workload: Workload, timings: Timings) -> dict[str, float]:
    """Of all launches and copies together, so that each kernel counts by its work."""
    commands = list(build_plan(workload, Strategy("copy"), Timings()).commands())
    launches = [(c, times) for c, times in commands if isinstance(c, Launch)]
    count = sum(times for _, times in launches)
    copied = sum(c.bytes * times for c, times in commands if isinstance(c, Copy))
    traffic = sum(c.work.bytes * times for c, times in launches)
    items = sum(c.work.groups * c.work.group_size * times for c, times in launches)
    steps = {key: each.features for key, each in timings.features.items() if each.counts}
    known = [(steps[c.step], times) for c, times in launches if c.step in steps]
    return {
        "launches": _log(count, 0),
        "work_items_per_launch": _log(items, count),
        "traffic_per_byte_copied": _log(traffic, copied),
    } | {CODE + name: value for name, value in (_of_code(known) if known else {}).items()}


def _of_code(launches: Sequence[tuple[Features, int]]) -> dict[str, float]:
    counts = [times for _, times in launches]
    amounts = combine([step.amounts for step, _ in launches], counts)
    traffic = combine([step.total() for step, _ in launches], counts)
    operations, issued = sum(amounts.operations.values()), sum(amounts.issued.values())
    items = sum(step.groups * step.group_size * times for step, times in launches)
    return {
        f"mix.{name}": _share(sum(amounts.operations.get(c, 0) for c in classes), operations)
        for name, classes in MIX.items()
    } | {
        "operations_per_work_item": _log(operations, items),
        "operations_per_byte": _log(operations, traffic.group_sectors * SECTOR),
        "reuse": _log(traffic.bytes, traffic.footprint),
        "strided": _share(traffic.strided, traffic.requests),
        "random": _share(traffic.random, traffic.requests),
        "warp_efficiency": _share(operations, WARP * issued),
        "divergence": _share(amounts.divergent_branches, amounts.issued.get("branch", 0)),
    }


def _share(part: float, whole: float) -> float:
    return part / whole if whole else 0.0


def _log(amount: float, per: float) -> float:
    return math.log2((amount + 1) / (per + 1))
