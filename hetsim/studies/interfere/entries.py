"""The arguments of `interfere`: workloads and tables, each kernel under a name of its own."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

from msgspec import Struct, structs

from hetsim.core.errors import InputError, unknown
from hetsim.core.expressions import Expression
from hetsim.core.profile import Profile
from hetsim.core.system import System, parameters
from hetsim.core.system.target import Target
from hetsim.core.workload import Workload
from hetsim.core.workload.files import WorkloadLike, load_workload
from hetsim.importers.tables.launch_configs import Request, is_table, read_requests
from hetsim.kernel_costs.timings import from_profile, timings_for
from hetsim.studies.interfere.kernels import ColocatedKernel, Told, of_requests, of_workload
from hetsim.studies.interfere.measured import kept_told
from hetsim.studies.interfere.together import Roster

MAX_KERNELS = 300


class Named(Struct, frozen=True):
    """A `workload`, which is `declared` with other parameters."""

    name: str
    workload: Workload
    declared: Workload


Entry = Named | Request


def read_entries(
    inputs: Sequence[WorkloadLike], params: Mapping[str, Expression], size: str | None
) -> tuple[list[Entry], list[str]]:
    """A parameter is for every workload that has it or, written `NAME.n`, for one."""
    found: list[Workload | Request] = []
    notes: list[str] = []
    for given in inputs:
        if not isinstance(given, Workload) and is_table(given):
            requests, passed = read_requests(Path(given))
            found, notes = [*found, *requests], notes + passed
        else:
            found.append(load_workload(given))
    if not 2 <= len(found) <= MAX_KERNELS:
        raise InputError(
            f"give from 2 to the limit of {MAX_KERNELS} workloads or rows, not {len(found):,}; "
            "one may be named twice"
        )
    seen, valid, entries = Counter[str](), list[str](), list[Entry]()
    for each in found:
        name = each.name
        while seen[name]:
            seen[each.name] += 1
            name = f"{each.name}#{seen[each.name]}"
        seen[name] = 1
        if isinstance(each, Request):
            entries.append(structs.replace(each, name=name))
            continue
        keys = {key: key for key in each.params} | {f"{name}.{key}": key for key in each.params}
        own = {param: params[key] for key, param in keys.items() if key in params}
        entries.append(Named(name, load_workload(each, own, size), each))
        valid += keys
    if stray := [key for key in params if key not in valid]:
        raise unknown("parameter", stray[0], valid)
    if size and not any(isinstance(entry, Named) for entry in entries):
        raise InputError("--size has no meaning for a table")
    return entries, notes


def tenants_of(entries: Sequence[Entry], target: Target) -> list[ColocatedKernel]:
    system = target.system
    rows = iter(of_requests([entry for entry in entries if isinstance(entry, Request)], system))

    def tenant(entry: Named) -> ColocatedKernel:
        timings = timings_for(entry.workload, entry.declared, target)
        if "gpu" in timings.unpriced:
            raise InputError(timings.unpriced["gpu"])
        told = kept_told(entry.workload, system)
        return of_workload(entry.name, entry.workload, system, timings, told)

    return [next(rows) if isinstance(entry, Request) else tenant(entry) for entry in entries]


def profiled_roster(
    names: Sequence[str],
    workloads: Sequence[Workload],
    profiles: Sequence[Profile],
    told: Sequence[Told],
    system: System,
    limits: Mapping[str, int],
) -> Roster:
    """Workloads that ran alone on `system`. A unit's `limits` stand in for those that it lacks."""
    keys = {f"gpu.groups.{name}": value for name, value in limits.items()}
    system = parameters.replaced(
        system, {k: v for k, v in keys.items() if not parameters.get(system, k)}
    )
    tenants = []
    for name, workload, profile, own in zip(names, workloads, profiles, told, strict=True):
        timings = from_profile(workload, profile, system)
        tenants.append(of_workload(name, workload, system, timings, own))
    return Roster(tenants)
