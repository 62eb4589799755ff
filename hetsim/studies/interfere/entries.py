"""Reads the inputs of `interfere`, which are workloads and tables, and names each one uniquely."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

from msgspec import Struct, structs

from hetsim.core.errors import InputError, unknown
from hetsim.core.expressions import Expression, Number
from hetsim.core.profile import fingerprint, fingerprint_covers_build
from hetsim.core.store import Store
from hetsim.core.system import System
from hetsim.core.system.target import Target
from hetsim.core.workload import Workload
from hetsim.core.workload.files import WorkloadLike, load_workload
from hetsim.importers.tables.launch_configs import Request, is_table, read_requests
from hetsim.kernel_costs.keys import launch_key
from hetsim.kernel_costs.timings import timings_for
from hetsim.studies.interfere.kernels import ColocatedKernel, DriverReport, of_requests, of_workload

MAX_KERNELS = 300


class NamedWorkload(Struct, frozen=True):
    """One of the workloads that were asked for."""

    name: str  # unique in the study: a workload's second appearance is `name#2`
    workload: Workload  # at the parameters that were asked for
    declared: Workload  # at the parameters of its file


Entry = NamedWorkload | Request


def read_entries(
    inputs: Sequence[WorkloadLike], params: Mapping[str, Expression], size: str | None
) -> tuple[list[Entry], list[str]]:
    """The workloads and table rows in `inputs`, and notes on how the tables were read.

    A parameter `n` applies to every workload that has one, and `NAME.n` to that workload only.
    """
    loaded: list[Workload | Request] = []
    notes: list[str] = []
    for given in inputs:
        if not isinstance(given, Workload) and is_table(given):
            requests, table_notes = read_requests(Path(given))
            loaded += requests
            notes += table_notes
        else:
            loaded.append(load_workload(given))
    if not 2 <= len(loaded) <= MAX_KERNELS:
        raise InputError(
            f"give from 2 to the limit of {MAX_KERNELS} workloads or rows, not {len(loaded):,}; "
            "one may be named twice"
        )
    name_uses, known_params, entries = Counter[str](), list[str](), list[Entry]()
    for each in loaded:
        name = each.name
        while name_uses[name]:
            name_uses[each.name] += 1
            name = f"{each.name}#{name_uses[each.name]}"
        name_uses[name] = 1
        if isinstance(each, Request):
            entries.append(structs.replace(each, name=name))
            continue
        spellings = {p: p for p in each.params} | {f"{name}.{p}": p for p in each.params}
        values = {param: params[key] for key, param in spellings.items() if key in params}
        entries.append(NamedWorkload(name, load_workload(each, values, size), each))
        known_params += spellings
    if unused := [key for key in params if key not in known_params]:
        raise unknown("parameter", unused[0], known_params)
    if size and not any(isinstance(entry, NamedWorkload) for entry in entries):
        raise InputError("--size has no meaning for a table")
    return entries, notes


def kernels_of(entries: Sequence[Entry], target: Target) -> list[ColocatedKernel]:
    """Each entry, with its costs on the target system."""
    system = target.system
    rows = iter(of_requests([entry for entry in entries if isinstance(entry, Request)], system))

    def priced(entry: NamedWorkload) -> ColocatedKernel:
        timings = timings_for(entry.workload, entry.declared, target)
        if "gpu" in timings.unpriced:
            raise InputError(timings.unpriced["gpu"])
        report = _stored_driver_report(entry.workload, system)
        return of_workload(entry.name, entry.workload, system, timings, report)

    return [next(rows) if isinstance(entry, Request) else priced(entry) for entry in entries]


class _StoredReport(Struct, frozen=True):
    machine: str  # the devices whose driver compiled the kernels
    params: Mapping[str, Number]  # the workload's parameters at the time
    steps: DriverReport


_DRIVER_REPORTS = Store("registers", _StoredReport, measurements=True)


def store_driver_report(workload: Workload, machine: str, report: DriverReport) -> None:
    """Keep a driver's register counts for later predictions on this machine at these parameters."""
    _DRIVER_REPORTS.put(launch_key(workload), _StoredReport(machine, workload.params, report))


def _stored_driver_report(workload: Workload, system: System) -> DriverReport:
    if not (system.machine and all(step.source for step in workload.kernels().values())):
        return {}
    stored = _DRIVER_REPORTS.get(launch_key(workload))
    if stored is None and fingerprint_covers_build(workload):
        stored = _DRIVER_REPORTS.get(fingerprint(workload))  # the key that format 1 used
    if stored and (stored.machine, stored.params) == (system.machine, workload.params):
        return stored.steps
    return {}
