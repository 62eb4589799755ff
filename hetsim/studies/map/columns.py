"""A workload as one row of features for the classifiers."""

import math
from collections.abc import Callable

from hetsim.core.features import CLASSES, PATTERNS, SECTOR, Features, WorkloadFeatures
from hetsim.core.plan import Launch, kind_of
from hetsim.core.strategy import Strategy
from hetsim.core.workload import Workload
from hetsim.strategies.planner import build_plan

SIZES = ("static.bytes_moved", "static.work_items")


def feature_row(
    workload: Workload, strategy: Strategy, found: WorkloadFeatures
) -> dict[str, float]:
    """Static features are the code's and the launch's; dynamic ones come from running it."""
    commands = list(build_plan(workload, strategy).commands())
    launches = dict.fromkeys(found.steps, 0)
    for command, times in commands:
        if isinstance(command, Launch):
            launches[command.step] += times
    moved = {
        way: sum(getattr(c, "bytes", 0) * times for c, times in commands if kind_of(c) == way)
        for way in ("h2d", "d2h")
    }
    steps, both = found.steps.values(), max(1, sum(moved.values()))

    def total(amount: Callable[[Features], float]) -> float:
        return math.fsum(launches[key] * amount(step) for key, step in found.steps.items())

    def each(name: str) -> tuple[float, float]:
        """A class's instructions as written, and its operations as run."""
        written = sum(step.static.instructions.get(name, 0) for step in steps)
        return written, total(lambda step: step.amounts.operations.get(name, 0))

    def pattern(name: str) -> float:
        return total(lambda step: getattr(step.total(), name))

    classes = {name: each(name) for name in CLASSES}
    written, run = (max(1, sum(column)) for column in zip(*classes.values(), strict=True))
    items = total(lambda step: step.groups * step.group_size)
    asked, requests = max(1, pattern("bytes")), max(1, pattern("requests"))
    static = {
        "bytes_moved": both,
        "share_downloaded": moved["d2h"] / both,
        "pageable": strategy.host_memory == "pageable",
        "launches": sum(launches.values()),
        "work_items": items,
        "group_size": max(step.group_size for step in steps),
        "local_bytes": max(step.local_bytes for step in steps),
        "instructions": written,
        "loops": sum(step.static.loops for step in steps),
        "loop_depth": max(step.static.loop_depth for step in steps),
        "registers": max(step.static.registers for step in steps),
        "data_dependent": any(step.static.data_dependent for step in steps),
        **{f"share_{name}": count / written for name, (count, _) in classes.items()},
    }
    dynamic = {
        "operations": run,
        "operations_per_item": run / items,
        "operations_per_byte_moved": run / both,
        "global_bytes": asked,
        "global_bytes_per_byte_moved": asked / both,
        "sector_waste": pattern("sectors") * SECTOR / asked,
        "reuse": asked / max(1, pattern("footprint")),
        "warp_efficiency": total(lambda s: s.efficiency * sum(s.amounts.operations.values())) / run,
        "share_in_loops": total(lambda step: step.amounts.in_loops)
        / max(1, total(lambda step: sum(step.amounts.issued.values()))),
        **{f"share_{name}": pattern(name) / requests for name in PATTERNS},
        **{f"share_{name}": count / run for name, (_, count) in classes.items()},
    }
    return {
        f"{kind}.{name}": float(value)
        for kind, row in (("static", static), ("dynamic", dynamic))
        for name, value in row.items()
    }
