"""Workloads that hetsim can simulate, as a table of metrics."""

from collections.abc import Mapping, Sequence

import numpy as np
from msgspec import Struct, structs

from hetsim.core.errors import InputError
from hetsim.core.progress import Progress
from hetsim.core.workload import Workload
from hetsim.core.workload_file import suite
from hetsim.importers.metrics import Metrics, metrics_of
from hetsim.importers.profilers import Values
from hetsim.studies.stored_features import stored_features
from hetsim.studies.subsetting.behaviour import (
    Systems,
    behaviour,
    by_way,
    simulated,
    speed_ups,
    split_catalogue,
    varied,
)
from hetsim.studies.subsetting.demands import CODE, demands
from hetsim.studies.subsetting.space import listed
from hetsim.studies.target import NO_INTEGRATED_GPU

BUILT_IN, OWN = "hetsim", "yours"
MAX_SIMULATED = 200


class Characterised(Struct, frozen=True):
    """`workloads` are as they run and as they were declared. `files` are those of users' own.

    For each metric that is a speed-up, `speed_ups` has it on every variant of its system.
    """

    table: Metrics
    workloads: Mapping[str, tuple[Workload, Workload]]
    files: Mapping[str, str]
    systems: Systems
    reference: Values
    speed_ups: Mapping[str, Values]

    def held_out(self, names: Sequence[str], progress: Progress) -> Values:
        """The logarithm of the speed-up of these workloads, by held-out system and way."""
        runs = simulated([self.workloads[name] for name in names], self.systems.held_out, progress)
        return by_way(self.reference[self._rows(names), ..., 0]) - by_way(runs[..., 0])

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
    pairs = [(workload.with_params(size=size), workload) for workload in declared]
    systems, shipped = split_catalogue(), set(suite().values())
    reference = simulated(pairs, [systems.reference])
    gains = speed_ups(reference, varied(pairs, systems.choosing, progress), systems.choosing)
    found = behaviour(reference) | {name: values[:, 0] for name, values in gains.items()}
    rows = {
        workload.name: demands(workload, stored_features(workload))
        | {name: values[row] for name, values in found.items()}
        for row, (workload, _) in enumerate(pairs)
    }
    table = metrics_of(rows, [BUILT_IN if w.origin in shipped else OWN for w in declared])
    notes = [
        f"behaviour is simulated on {systems.reference.name} and on "
        f"{', '.join(system.name for system in systems.choosing)}",
        "the subset is compared with the whole in one model, so that model's own error is not "
        "counted; hetsim bench says where each kernel's time comes from",
        NO_INTEGRATED_GPU,
    ]
    if bare := [name for name, row in rows.items() if not any(m.startswith(CODE) for m in row)]:
        notes.append(f"there are no kernel features of {listed(bare)}; hetsim features makes them")
    return Characterised(
        structs.replace(table, notes=notes),
        dict(zip(names, pairs, strict=True)),
        {w.name: str(w.origin.resolve()) for w in declared if w.origin and w.origin not in shipped},
        systems,
        reference,
        gains,
    )
