"""The errors that hetsim raises on purpose. Each message names the cause and the remedy."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import SequenceMatcher
from itertools import islice
from os.path import commonprefix

CLOSE = 0.7
"""How alike two names must be, from 0 to 1, for one to be suggested in place of the other."""
FEW_CHOICES, MANY_CHOICES = 12, 40
"""A few choices are always listed. Many are listed only if there is no better advice."""
_LISTINGS = {  # the command that lists the valid names of each kind
    "device": "hetsim devices",
    "system": "hetsim systems",
    "system parameter": "hetsim systems show --all",
    "workload": "hetsim workloads",
}


class HetsimError(Exception):
    """The base of every error that is reported to the user as a message, without a traceback."""


class InputError(HetsimError):
    """A file, option or argument is wrong, or past a stated limit."""


class NewerFormatError(InputError):
    """A later release of hetsim wrote this file."""


class NotApplicableError(InputError):
    """The workload cannot run this way on this system, though it may run another way."""


class DeviceError(HetsimError):
    """A device is missing, failed, or gave a wrong result."""


def shortened(text: str) -> str:
    """As much of the user's text as a message should quote."""
    return text if len(text) <= 200 else f"{text[:200]}..."


def unknown(what: str, name: str, valid: Iterable[str]) -> InputError:
    """The error for a name that is not among `valid`.

    It suggests a valid name only if one is close, and lists the choices or says how to.
    """
    by_lower, name = {option.lower(): option for option in valid}, shortened(name)
    if not by_lower:
        return InputError(f"unknown {what} '{name}'; there are none")
    advice = [f"the nearest is '{by_lower[near]}'" for near in _close(name.lower(), by_lower)]
    if what in _LISTINGS and len(by_lower) > FEW_CHOICES:
        advice.append(f"list them with: {_LISTINGS[what]}")
    elif len(by_lower) <= FEW_CHOICES or not advice:
        listed = ", ".join(map(shortened, islice(by_lower.values(), MANY_CHOICES)))
        if len(by_lower) > MANY_CHOICES:
            listed += f" and {len(by_lower) - MANY_CHOICES:,} more"
        advice.append(f"valid: {listed}")
    return InputError("; ".join([f"unknown {what} '{name}'", *advice]))


def _close(name: str, options: Iterable[str]) -> list[str]:
    """The one option, if any, that `name` is a misspelling or a part of."""

    def similarity(option: str) -> float:
        # A shared folder or table name does not make two names similar, so it is left out.
        shared = commonprefix([name, option])  # noqa: RUF071 (keys are not paths)
        start = max(map(shared.rfind, "/\\.")) + 1
        given, known = name[start:], option[start:]
        given, known = given.removesuffix(".toml"), known.removesuffix(".toml")
        ratio = SequenceMatcher(None, given, known).ratio()
        is_part = len(given) >= 3 and given in known
        is_typo = len(given) == len(known) and (
            sum(map(str.__ne__, given, known)) == 1 or sorted(given) == sorted(known)
        )
        return max(ratio, CLOSE + ratio / 100) if is_part or is_typo else ratio

    best = max(islice(options, 1000), key=similarity)
    return [best] if similarity(best) >= CLOSE else []


@contextmanager
def located(where: object) -> Iterator[None]:
    """Put `where` (a file or a key) before the message of any input error raised inside."""
    try:
        yield
    except InputError as error:
        raise type(error)(f"{where}: {error}") from None
