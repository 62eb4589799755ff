"""Running a command in a child process, so that the parent can report a crash of the driver.

A driver can also block the thread for as long as a kernel runs, and Python then never sees an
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

_PR_SET_PDEATHSIG = 1


class _SharedLine:
    """A line of text in shared memory, which the child writes and the parent reads."""

    def __init__(self) -> None:
        self._memory = mmap.mmap(-1, 1 << 13)

    def write(self, text: str) -> None:
        data = os.fsencode(text)[: len(self._memory) - 1] + b"\0"
        self._memory[: len(data)] = data

    def read(self) -> str:
        return os.fsdecode(self._memory[:].partition(b"\0")[0])


def supervise() -> bool:
    """Fork, and return true in the child. The parent waits, and exits with the child's status.

    Where there is no `fork`, as on Windows, this returns false and the command runs unsupervised.
    """
    if not hasattr(os, "fork"):
        return False
    stage, saved, parent = _SharedLine(), _SharedLine(), os.getpid()
    if not (child := os.fork()):
        output.stage_listeners.append(stage.write)
        progress.listeners.append(saved.write)
        _end_with_parent(parent)
        return True
    status, interrupted = _wait(child)
    if status < 0:
        cause = "interrupted" if interrupted else _cause(signal.Signals(-status), stage.read())
        output.warn("; ".join(filter(None, [cause, saved.read()])))
        status = interrupts.STATUS if interrupted else 1
    sys.exit(status)


def _end_with_parent(parent: int) -> None:
    """Make the child end if its parent is killed.

    The child gets Ctrl-C twice, from the terminal and from the parent, and acts only on the first.
    """
    interrupts.raise_once()
    if sys.platform == "linux":
        import ctypes

        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        if os.getppid() != parent:
            os._exit(1)


def _wait(child: int) -> tuple[int, bool]:
    """Wait for the child. Return its exit status (-N for signal N), and if it was interrupted."""
    interrupted = False

    def on_signal(number: int, frame: FrameType | None) -> None:
        nonlocal interrupted
        with suppress(ProcessLookupError):
            os.kill(child, signal.SIGKILL if number == signal.SIGALRM else signal.SIGTERM)
        if not interrupted:
            signal.alarm(interrupts.GRACE_SECONDS)
        interrupted = True

    interrupts.handle(on_signal)
    signal.signal(signal.SIGALRM, on_signal)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    signal.alarm(0)
    return status, interrupted


def _cause(number: signal.Signals, stage: str) -> str:
    """The message for a child that a signal ended in this `stage` of its work."""
    during = f" while {stage}" if stage else ""
    if number == signal.SIGKILL:
        return f"killed{during}; if the machine ran out of memory, choose a smaller size"
    if number.name not in ("SIGSEGV", "SIGBUS", "SIGABRT", "SIGILL", "SIGFPE", "SIGTRAP"):
        return f"ended by {number.name}{during}"
    return (
        f"the driver crashed{during} ({number.name}). A kernel of your own may read or write out "
        "of bounds; otherwise update the driver, or choose another with --device"
    )
