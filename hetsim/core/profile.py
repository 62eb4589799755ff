"""Solo times of workloads' steps, kept beside the system that they were measured on."""

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct

from hetsim.core.expressions import Number
from hetsim.core.workload import DeviceKind, Workload

Seconds = Annotated[float, Meta(ge=1e-12, le=1e9)]
"""A measured time, as a stored file may have it."""


class Solo(Struct, frozen=True, array_like=True):
    """The median time of one run of a step, and that median's uncertainty as a fraction."""

    seconds: Seconds
    uncertainty: Annotated[float, Meta(ge=0, le=1e6)] = 0.0


class Conditions(Struct, frozen=True, forbid_unknown_fields=True):
    """What a profile's times depend on, besides its machine and its parameters."""

    launches: str  # a hash of the sources, headers, options, launches and buffers
    data: str  # a hash of the input data
    host: str  # a hash of the host functions
    system: str = ""  # the text of the machine's calibration at the time, if it had one


class Profile(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """A workload's kernels on each device, and its host steps, by step key, at these parameters."""

    workload: str
    fingerprint: str
    machine: str
    params: Mapping[str, Number]
    kernels: Mapping[DeviceKind, Mapping[str, Solo]]
    host: Mapping[str, Solo] = {}
    conditions: Conditions | None = None  # absent from shipped profiles and older files


class Profiles(Struct, frozen=True, forbid_unknown_fields=True):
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
    return hashlib.sha256(repr((workload.name, steps)).encode()).hexdigest()[:16]
