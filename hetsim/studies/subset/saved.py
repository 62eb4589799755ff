"""A subset in a file, which `bench` and `whatif` take in place of workloads."""

import math
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from hetsim.core.errors import InputError, located
from hetsim.core.files import read_record, write_record
from hetsim.core.outputs import SUBSET, check_output
from hetsim.core.workload import Workload
from hetsim.core.workload.files import WorkloadLike, is_among, listed_workload


class SavedCluster(Struct, frozen=True):
    """One workload of a saved subset, with its weight and the workloads that it represents."""

    representative: str
    weight: float
    members: Sequence[str] = ()


class Saved(Struct, frozen=True):
    """The contents of a subset file. `hetsim subset --json` prints these keys too."""

    clusters: Sequence[SavedCluster]
    files: dict[str, str] = {}  # by workload name, relative to the subset's file
    size: str | None = None  # the named size at which the subset was chosen


class Weighted(Struct, frozen=True):
    """A saved subset with its workloads loaded."""

    workloads: Sequence[Workload]
    weights: dict[str, float]  # by workload name
    size: str | None  # the named size at which the subset was chosen


def write_subset(path: Path, saved: Saved) -> None:
    check_output(path, SUBSET)
    folder = path.resolve().parent
    files = {name: Path(os.path.relpath(f, folder)).as_posix() for name, f in saved.files.items()}
    write_record(path, Saved(saved.clusters, files, saved.size))


def is_subset(path: Path) -> bool:
    """Only the start of the file is read, because a trace is JSON too and may be huge."""
    if path.suffix.lower() == ".json":
        with suppress(OSError), path.open("rb") as file:
            return b'"representative"' in file.read(1024)
    return False


def saved_among(given: Sequence[WorkloadLike]) -> Weighted | None:
    """The saved subset that `given` names, if any.

    The only other things that `given` may name are files that the subset lists. A Python workload
    is loaded only if the user names it in that way.
    """
    paths = [Path(each) for each in given if isinstance(each, str | Path)]
    path = next((path for path in paths if is_subset(path)), None)
    if path is None:
        return None
    saved, workloads, weights = read_record(path, Saved), [], dict[str, float]()
    files = [path.resolve().parent / file for file in saved.files.values()]
    if sum(not is_among(each, files) for each in given) > 1:
        raise InputError(f"{path} is a saved subset, and names its own workloads")
    with located(path):
        if not saved.clusters:
            raise InputError("has no clusters")
        for cluster in saved.clusters:
            name, file = cluster.representative, saved.files.get(cluster.representative)
            with located(f"cannot simulate '{name}'"):
                workload = listed_workload(path.resolve().parent / file if file else name, given)
            if workload.name in weights or not 0 < cluster.weight < math.inf:
                raise InputError(f"'{name}' must stand once, with a weight above zero")
            workloads.append(workload)
            weights[workload.name] = cluster.weight
    return Weighted(workloads, weights, saved.size)
