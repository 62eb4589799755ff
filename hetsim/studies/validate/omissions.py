"""What a validation could not measure, and how its record says so."""

from collections.abc import Collection, Iterable

from msgspec import Struct

ALL = "every workload"


class Omission(Struct, frozen=True):
    """A mode of a workload that was not measured."""

    workload: str
    mode: str  # empty if no mode was measured
    reason: str
    routine: bool = False  # the protocol draws no such case; nothing failed


def described(
    omissions: Iterable[Omission], workloads: Collection[str], measured_modes: Collection[str]
) -> tuple[str, ...]:
    """Lines such as `fft, sort in zero-copy: why`. Whole workloads come first.

    A routine omission is listed only if its mode was measured for no workload at all.
    """
    modes: dict[tuple[str, str], dict[str, None]] = {}
    for each in sorted(omissions, key=lambda each: bool(each.mode)):
        if not (each.routine and each.mode in measured_modes):
            modes.setdefault((each.workload, each.reason), {})[each.mode] = None
    names: dict[tuple[str, str], list[str]] = {}
    for (workload, reason), own in modes.items():
        names.setdefault(("" if "" in own else f" in {', '.join(own)}", reason), []).append(
            workload
        )
    return tuple(
        f"{ALL if len(own) == len(workloads) > 1 else ', '.join(own)}{where}: {reason}"
        for (where, reason), own in names.items()
    )


def workloads_in(line: str) -> list[str]:
    """The workloads that a line of `described` is about."""
    return line.partition(": ")[0].partition(" in ")[0].split(", ")
