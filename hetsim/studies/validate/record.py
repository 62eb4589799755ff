"""The file of measurements that `validate`, `streams --measure` and `map --evaluate` write.

It holds no prediction, so any release can score it again.
"""

from collections.abc import Collection, Iterable
from typing import Annotated

from msgspec import Meta, Struct

from hetsim.core.profile import Profile, Seconds
from hetsim.core.strategy import Strategy
from hetsim.core.timeline import Timeline

ALL = "every workload"


class Case(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """The measurements of one strategy."""

    strategy: Strategy
    times: Annotated[tuple[Seconds, ...], Meta(min_length=1)]  # seconds, one for each round
    timeline: Timeline | None = None  # kept only for the worst-predicted cases


class Instance(Struct, frozen=True, forbid_unknown_fields=True):
    """One workload at one size."""

    workload: str  # a built-in name, or a file
    profile: Profile  # its parameters, and each kernel's time when run alone
    cases: tuple[Case, ...]  # one for each strategy that was run


class Record(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Real runs on one machine, with the calibration that the machine had."""

    version: str  # of hetsim
    date: str  # YYYY-MM-DD
    seed: int  # from which the cases were drawn
    system: str  # the text of the system file
    instances: tuple[Instance, ...]
    skipped: tuple[str, ...] = ()  # what could not be measured, and why


class Omission(Struct, frozen=True):
    """A mode of a workload that was not measured."""

    workload: str
    mode: str  # empty if no mode was measured
    reason: str
    routine: bool = False  # true if no such case is ever drawn, and so nothing failed


def described(
    omissions: Iterable[Omission], workloads: Collection[str], measured_modes: Collection[str]
) -> tuple[str, ...]:
    """Lines such as `fft, sort in zero-copy: why`, with wholly missing workloads first.

    A routine omission is listed only if its mode was measured for no workload at all.
    """
    modes: dict[tuple[str, str], dict[str, None]] = {}
    for each in sorted(omissions, key=lambda each: bool(each.mode)):
        if not (each.routine and each.mode in measured_modes):
            modes.setdefault((each.workload, each.reason), {})[each.mode] = None
    names: dict[tuple[str, str], list[str]] = {}
    for (workload, reason), group in modes.items():
        names.setdefault(("" if "" in group else f" in {', '.join(group)}", reason), []).append(
            workload
        )
    return tuple(
        f"{ALL if len(group) == len(workloads) > 1 else ', '.join(group)}{where}: {reason}"
        for (where, reason), group in names.items()
    )


def workloads_in(line: str) -> list[str]:
    """The workloads that a line of `described` is about."""
    return line.partition(": ")[0].partition(" in ")[0].split(", ")
