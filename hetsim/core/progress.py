"""How a long-running task reports its progress, and where it has saved its results so far."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

Progress = Callable[[str, float], None]
"""Called with what is being done and the fraction of it that is done."""


def silent(doing: str, done: float) -> None:
    """The `Progress` callback that ignores every report."""


listeners: list[Callable[[str], None]] = []
"""These get each message of `salvage` at once, in case the process crashes with no exception."""


@contextmanager
def salvage() -> Iterator[Callable[[str], None]]:
    """Yields a function that takes a message about where the results so far are saved.

    If the block then fails, the latest message is added to the exception as a note.
    """
    latest = ""

    def saved(where: str) -> None:
        nonlocal latest
        latest = where
        for listener in listeners:
            listener(where)

    try:
        yield saved
    except BaseException as failure:
        if latest:
            failure.add_note(latest)
        raise
    finally:
        saved("")
