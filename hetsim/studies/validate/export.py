"""A validation record with nothing personal in it, which its owner can send to others.

Only what hetsim measured or wrote is kept: the system's parameters, the drivers' names for the
devices, and the times of the built-in workloads. Any text that a user can edit is left out.
"""

import getpass
import re
import socket
from collections.abc import Iterable
from contextlib import suppress

from msgspec import structs

from hetsim.calibrate.initial_guess import HALVES_NOTE
from hetsim.core.errors import InputError
from hetsim.core.profile import fingerprint
from hetsim.core.system import System, parameters
from hetsim.core.system.files import parse_system, system_text
from hetsim.core.workload import Workload
from hetsim.core.workload.files import load_workload, suite
from hetsim.studies.validate.record import ALL, Instance, Record, workloads_in

_IDENTIFIER = re.compile(
    r"""(?:GPU-|MIG-)?[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}    # a UUID
    | \b(?:[0-9a-f]{4,8}:)?[0-9a-f]{2}:[0-9a-f]{2}[.:][0-7]\b        # a PCI address
    | \b(?:serial(?:\ number|\ no\.?)?|s/n|sn)[\s:=\#]+[\w-]+        # a labelled serial number
    | \b(?:0x|GPU-)?[0-9a-f]{10,}\b                                  # any other long number
    """,
    re.IGNORECASE | re.VERBOSE,
)
_PATH = re.compile(r"[^\s(]*(?:[/\\][^\s/\\]+[/\\]|[:~.][/\\])|(?<!\S)[/\\]\w")
"""The start of a file path, in the POSIX or the Windows form."""
_CALIBRATION_TEXT = re.compile(
    r"(quick )?calibration of \d{4}-\d\d-\d\d"
    r"|\d+ probes failed(, which leaves ((, )?[cg]pu\.(fp32|bandwidth))+ assumed)?"
    r"; the samples file says why"
    r"|the machine was busy during this calibration; repeat it when all is quiet"
    r"|fitted to a calibration that was cut short"
    rf"|{re.escape(HALVES_NOTE)}"
)
"""The descriptions and notes that calibration writes."""


def require_built_in(names: Iterable[str]) -> None:
    """Raises `InputError` if an exported record of these workloads would be empty."""
    if not any(name.lower() in suite() for name in names):
        raise InputError(
            "an exported file holds built-in workloads only, since yours stay private and could "
            "not be scored without their source; name a built-in workload too, or none at all"
        )


def anonymous(record: Record) -> Record:
    """The record without personal details. Raises `InputError` if no workload is built in."""
    system = _anonymous_system(parse_system(record.system))
    names = {instance.workload for instance in record.instances}
    built_in = {name: load_workload(name) for name in suite() if name in map(str.lower, names)}
    kept = [each for each in record.instances if _is_built_in(each, built_in)]
    require_built_in(each.workload for each in kept)
    public = {ALL, *suite()} - (names - {each.workload for each in kept})
    return Record(
        version=record.version,
        date=record.date,
        seed=record.seed,
        system=system_text(system),
        instances=tuple(
            structs.replace(
                each, profile=structs.replace(each.profile, machine=system.machine, conditions=None)
            )
            for each in kept
        ),
        skipped=tuple(
            _scrubbed(line) for line in record.skipped if public.issuperset(workloads_in(line))
        ),
    )


def _is_built_in(instance: Instance, built_in: dict[str, Workload]) -> bool:
    """A user's workload may have the name of a built-in one, so fingerprints are compared."""
    workload, params = built_in.get(instance.workload.lower()), instance.profile.params
    if workload is None or workload.params.keys() != params.keys():
        return False
    return fingerprint(workload.with_params(params)) == instance.profile.fingerprint


def _anonymous_system(system: System) -> System:
    devices = [_scrubbed(part) for part in system.machine.split(" + ")]
    names = [re.sub(r"^halves: | \(\d+ units.*", "", part) for part in devices]
    texts = {
        "name": re.sub(r"[^a-z0-9]+", "-", names[0].partition(" (")[0].lower()).strip("-"),
        "description": system.description
        if _CALIBRATION_TEXT.fullmatch(system.description)
        else "",
        "machine": " + ".join(devices),
    }
    texts |= {"gpu.name": names[0]} if system.gpu else {}
    texts |= {"cpu.name": names[-1]} if system.cpu else {}
    return structs.replace(
        parameters.replaced(system, texts),
        notes=tuple(filter(_CALIBRATION_TEXT.fullmatch, system.notes)),
        price=None,
        origins={
            key: structs.replace(origin, note="")
            for key, origin in system.origins.items()
            if not key.startswith("price.")
        },
    )


def _scrubbed(text: str) -> str:
    """A driver's text or a message, without identifiers and the names of this host and user.

    Only its first line is kept, up to any path: a path may hold spaces, so its end is unknown.
    """
    text = text.partition("\n")[0]
    if path := _PATH.search(text):
        text = f"{text[: path.start()]}..."
    host = socket.gethostname()
    names = [host, host.partition(".")[0]]
    with suppress(OSError, KeyError):  # a container's user may have no name
        names.append(getpass.getuser())
    for name in filter(None, names):
        text = re.sub(rf"(?<![^\W_]){re.escape(name)}(?![^\W_])", "...", text)
    return _IDENTIFIER.sub("...", text)
