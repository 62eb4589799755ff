"""Workloads that hetsim can simulate, as a table of metrics."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from msgspec import Struct, structs

from hetsim.core.errors import InputError
from hetsim.core.features import SECTOR, WARP, Features, combine
from hetsim.core.plan import Copy, Launch, Timings
from hetsim.core.progress import Progress
from hetsim.core.strategy import Strategy
from hetsim.core.system.target import NO_INTEGRATED_GPU, choose_target
from hetsim.core.workload import Workload
from hetsim.core.workload.files import suite
from hetsim.importers.tables.metrics import Metrics, metrics_of
from hetsim.importers.tables.profilers import Values
from hetsim.kernel_costs.analysis import Analysis
from hetsim.strategies.planner import build_plan
from hetsim.studies.subset.behaviour import (
    Member,
    Systems,
    behaviour,
    by_way,
    left_out,
    simulated,
    speed_ups,
    split_catalogue,
    varied,
)
from hetsim.studies.subset.pca import listed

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


BUILT_IN, OWN = "hetsim", "yours"
MAX_SIMULATED = 200


class Characterised(Struct, frozen=True):
    """`workloads` are the members by name. `files` are those of users' own.

    For each metric that is a speed-up, `speed_ups` has it on every variant of its system.
    """

    table: Metrics
    workloads: Mapping[str, Member]
    files: Mapping[str, str]
    systems: Systems
    reference: Values
    speed_ups: Mapping[str, Values]

    def held_out(self, names: Sequence[str], progress: Progress) -> tuple[Values, list[str]]:
        """The logarithm of the speed-up of these workloads, by held-out system and way.

        The notes name those that cannot run on one of the systems.
        """
        members, systems = [self.workloads[name] for name in names], self.systems.held_out
        seconds = simulated(members, systems, progress)[..., 0]
        gains = by_way(self.reference[self._rows(names), ..., 0]) - by_way(seconds)
        return gains, left_out(members, systems, seconds[..., 0])

    def to_balance(self, names: Sequence[str], metrics: Sequence[str]) -> Values:
        """By workload, those of the `metrics` that are speed-ups, on all their variants."""
        own = [self.speed_ups[metric] for metric in metrics if metric in self.speed_ups]
        values = np.hstack([np.empty((len(self.workloads), 0)), *own])[self._rows(names)]
        return np.where(np.isnan(values), np.nanmedian(values, axis=0), values) if own else values

    def _rows(self, names: Sequence[str]) -> list[int]:
        return [list(self.workloads).index(name) for name in names]


def characterised(
    declared: Sequence[Workload], size: str | None, progress: Progress
) -> Characterised:
    """By what they ask of any machine, and by their behaviour on the systems for choosing."""
    if len(declared) > MAX_SIMULATED:
        raise InputError(f"there are {len(declared):,} to simulate; the limit is {MAX_SIMULATED}")
    names = [workload.name for workload in declared]
    if twice := [name for name in names if names.count(name) > 1]:
        raise InputError(f"two workloads are named '{twice[0]}'; give each once")
    sized = [workload.with_params(size=size) for workload in declared]
    members = [
        Member(workload, own, Analysis(workload, progress=progress))
        for workload, own in zip(sized, declared, strict=True)
    ]
    systems, shipped = split_catalogue(), set(suite().values())
    # This analyses every source once, before the workers start.
    target = choose_target(systems.reference)
    timings = {member.workload.name: member.timings(target) for member in members}
    reference = simulated(members, [systems.reference])
    others = varied(members, systems.choosing, progress)
    gains = speed_ups(reference, others, systems.choosing)
    found = behaviour(reference) | {name: values[:, 0] for name, values in gains.items()}
    rows = {
        workload.name: demands(workload, timings[workload.name])
        | {name: values[row] for name, values in found.items()}
        for row, workload in enumerate(sized)
    }
    table = metrics_of(rows, [BUILT_IN if w.origin in shipped else OWN for w in declared])
    copies = np.hstack([reference[:, :, 0, 0], others[:, :, 0, 0]])
    notes = [
        *(f"{name}: {note}" for name, own in timings.items() for note in own.notes),
        *left_out(members, [systems.reference, *systems.choosing], copies),
        f"behaviour is simulated on {systems.reference.name} and on "
        f"{', '.join(system.name for system in systems.choosing)}",
        "the subset is compared with the whole in one model, so that model's own error is not "
        "counted; hetsim bench says where each kernel's time comes from",
        NO_INTEGRATED_GPU,
    ]
    if bare := [name for name, row in rows.items() if not any(m.startswith(CODE) for m in row)]:
        notes.append(f"there are no kernel features of {listed(bare)}, which need source")
    return Characterised(
        structs.replace(table, notes=notes),
        dict(zip(names, members, strict=True)),
        {w.name: str(w.origin.resolve()) for w in declared if w.origin and w.origin not in shipped},
        systems,
        reference,
        gains,
    )
