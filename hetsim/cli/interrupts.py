"""What Ctrl-C, `kill` and a closed terminal do: end the command and its workers, in one line."""

import os
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from types import FrameType

STATUS = 130
"""The exit status after an interrupt."""

requested = False
"""Whether the command was asked to stop. An error that follows is a result of that: NumPy, for
one, turns an interrupt during its import into an `ImportError`."""


def handle(handler: Callable[[int, FrameType | None], object]) -> None:
    """Give `handler` the requests to stop, but for those that `nohup` or a shell has turned off."""
    for number in signal.Signals:
        stops = number.name in ("SIGINT", "SIGTERM", "SIGHUP")
        if stops and signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, handler)


def exit_at_once() -> None:
    """For start-up and shut-down, when there is no work to save."""
    if not requested:
        handle(lambda *_: _exit())


def raise_once(grace_seconds: float | None = None, sparing_children: bool = False) -> None:
    """The first request ends the child processes and raises `KeyboardInterrupt`.

    Later requests are ignored, so that the command can save its work. If it is still running after
    `grace_seconds`, it is ended. With `sparing_children`, Ctrl-C leaves the children to end by
    themselves: the terminal has told them too.
    """
    import threading

    own, report = os.getpid(), sys.unraisablehook

    def interrupt(number: int, frame: FrameType | None) -> None:
        global requested
        if os.getpid() != own:  # a forked worker; its parent reports the interrupt
            os._exit(STATUS)
        if requested:
            return
        requested = True
        if not (sparing_children and number == signal.SIGINT):
            _end_children()
        if grace_seconds:
            timer = threading.Timer(grace_seconds, _exit)
            timer.daemon = True
            timer.start()
        raise KeyboardInterrupt

    def unraisable(failure: "sys.UnraisableHookArgs") -> None:
        """Python would print and then forget an interrupt that arrives in a destructor."""
        if isinstance(failure.exc_value, KeyboardInterrupt):
            _exit()
        if not requested:
            report(failure)

    sys.unraisablehook = unraisable
    handle(interrupt)


def _end_children() -> None:
    import psutil

    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            child.terminate()


def _exit() -> None:
    with suppress(OSError):
        os.write(2, b"hetsim: interrupted\n")
    os._exit(STATUS)
