"""A profile: the measured time of each of a workload's steps, run alone on one machine."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct

from hetsim.core.expressions import Number
from hetsim.core.store import digest
from hetsim.core.workload import DeviceKind, Workload

Seconds = Annotated[float, Meta(ge=1e-12, le=1e9)]
"""A measured time, as a stored file may have it."""


class Solo(Struct, frozen=True, array_like=True):
    """The time of one step when nothing else is running."""

    seconds: Seconds  # the median of its runs
    uncertainty: Annotated[float, Meta(ge=0, le=1e6)] = 0.0  # of that median, as a fraction


class Conditions(Struct, frozen=True, forbid_unknown_fields=True):
    """What a profile's times depend on, besides its machine and its parameters."""

    launches: str  # a hash of the sources, headers, options, launches and buffers
    data: str  # a hash of the input data
    host: str  # a hash of the host functions
    system: str = ""  # the text of the machine's calibration at the time, if it had one


class Profile(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """The measured times of a workload's steps, at one set of parameters."""

    workload: str  # its name
    fingerprint: str  # see `fingerprint`
    machine: str  # the id of the machine that it was measured on
    params: Mapping[str, Number]
    kernels: Mapping[DeviceKind, Mapping[str, Solo]]  # by device, then by step key
    host: Mapping[str, Solo] = {}  # host steps and merges, by step key
    conditions: Conditions | None = None  # absent from shipped profiles and older files


class Profiles(Struct, frozen=True, forbid_unknown_fields=True):
    """The contents of a shipped file of profiles."""

    profiles: tuple[Profile, ...] = ()


def fingerprint(workload: Workload) -> str:
    """Names a workload in stored files. It covers the source files and the launches.

    It does not cover headers, options or data; a profile's `conditions` do.
    """
    sources: dict[Path | None, str] = {None: ""}
    steps = []
    for key, step in workload.kernels().items():
        path = workload.source_path(step)
        if path not in sources and (source := workload.source_of(step)):
            sources[path] = source.text.decode(errors="surrogateescape")
        shape = list(step.global_size), list(step.local_size or ()), dict(step.defines)
        steps.append((key, step.kernel, list(step.args), shape, sources[path]))
    return digest(workload.name, steps)


def fingerprint_covers_build(workload: Workload) -> bool:
    """Whether no kernel has compiler options or headers, which `fingerprint` does not cover."""
    return not any(
        step.options or ((source := workload.source_of(step)) and source.headers)
        for step in workload.kernels().values()
    )
