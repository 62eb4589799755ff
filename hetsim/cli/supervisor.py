"""Running a command in a child process, so that someone is left to speak when a driver crashes.

A driver can also hold the thread for as long as a kernel runs, and Python then never sees an
interrupt. The parent only sleeps, so it disturbs no timing.
"""

import mmap
import os
import signal
import sys
from contextlib import suppress
from types import FrameType

from hetsim.cli import interrupts, output
from hetsim.core import progress

GRACE_SECONDS = 5
"""How long a command has to end by itself after an interrupt."""
_PR_SET_PDEATHSIG = 1


class _Note:
    """A line that the child writes and the parent reads."""

    def __init__(self) -> None:
        self._memory = mmap.mmap(-1, 1 << 13)

    def write(self, text: str) -> None:
        data = os.fsencode(text)[: len(self._memory) - 1] + b"\0"
        self._memory[: len(data)] = data

    def read(self) -> str:
        return os.fsdecode(self._memory[:].partition(b"\0")[0])


def supervise() -> bool:
    """Returns true in a child, and exits as that does. Where there is no `fork`, returns false."""
    if not hasattr(os, "fork"):
        return False
    doing, saved, parent = _Note(), _Note(), os.getpid()
    if not (child := os.fork()):
        output.stage_listeners.append(doing.write)
        progress.listeners.append(saved.write)
        _follow(parent)
        return True
    status, interrupted = _wait(child)
    if status < 0:
        cause = "interrupted" if interrupted else _cause(signal.Signals(-status), doing.read())
        output.warn("; ".join(filter(None, [cause, saved.read()])))
        status = interrupts.STATUS if interrupted else 1
    sys.exit(status)


def _follow(parent: int) -> None:
    """End if the parent is killed, and take one interrupt, though a terminal's comes twice."""
    interrupts.raise_once()
    if sys.platform == "linux":
        import ctypes

        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        if os.getppid() != parent:
            os._exit(1)


def _wait(child: int) -> tuple[int, bool]:
    """The child's exit status, or minus its signal, and whether it was asked to stop."""
    interrupted = False

    def on_signal(number: int, frame: FrameType | None) -> None:
        nonlocal interrupted
        with suppress(ProcessLookupError):
            os.kill(child, signal.SIGKILL if number == signal.SIGALRM else signal.SIGTERM)
        if not interrupted:
            signal.alarm(GRACE_SECONDS)
        interrupted = True

    interrupts.handle(on_signal)
    signal.signal(signal.SIGALRM, on_signal)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    signal.alarm(0)
    return status, interrupted


def _cause(number: signal.Signals, doing: str) -> str:
    stage = f" while {doing}" if doing else ""
    if number == signal.SIGKILL:
        return f"killed{stage}; if the machine ran out of memory, choose a smaller size"
    if number.name not in ("SIGSEGV", "SIGBUS", "SIGABRT", "SIGILL", "SIGFPE", "SIGTRAP"):
        return f"ended by {number.name}{stage}"
    return (
        f"the driver crashed{stage} ({number.name}). A kernel of your own may read or write out "
        "of bounds; otherwise update the driver, or choose another with --device"
    )
