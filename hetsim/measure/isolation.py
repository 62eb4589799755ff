"""Running a measurement in a child process that its parent watches.

A kernel that crashes a driver takes its process with it, and one that hangs cannot be stopped
from inside. So the child writes what it is about to run into a small shared file, and the parent
reads that twice a second. Nothing else passes between them while a run is being timed.

The child is a fresh interpreter, never a fork: a driver that the caller has open would not
survive a fork, and Windows has none.
"""

import mmap
import os
import pickle
import queue
import signal
import subprocess
import sys
import tempfile
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO, Any, TypeVar

import cloudpickle  # type: ignore[import-untyped]
import msgspec
from msgspec import Struct

from hetsim.core.errors import DeviceError, HetsimError
from hetsim.core.progress import Progress
from hetsim.core.runtime import end_with

T = TypeVar("T")

POLL_SECONDS = 0.5
STATUS_BYTES = 1 << 14
_CHILD = "from hetsim.measure.isolation import serve; serve()"


class Status(Struct):
    """What the child is doing."""

    steps: int = 0  # builds and runs begun so far; it stands still when one of them hangs
    workload: str = ""  # empty while the devices are being opened
    on_cpu: bool = False  # whether the step uses the CPU's device
    timed: bool = False  # whether the time limit applies to the step
    several: bool = False  # whether this process has run more than one workload
    doing: str = ""  # the stage, for the progress bar
    done: float = 0.0  # the fraction of that stage that is done


class ChildFailedError(Exception):
    """The child crashed, hung, or raised one of hetsim's errors, which is then the `cause`."""

    def __init__(self, status: Status, cause: HetsimError, hung: bool = False) -> None:
        super().__init__(str(cause))
        self.status, self.cause, self.hung = status, cause, hung


_status = Status()
_shared: mmap.mmap | None = None


def working_on(workload: str, on_cpu: bool = False, timed: bool = True) -> None:
    """Record which workload the next build or run belongs to, and restart the hang timer.

    Outside a child process this has no effect.
    """
    _status.several |= _status.workload not in ("", workload)
    _status.steps, _status.workload, _status.on_cpu = _status.steps + 1, workload, on_cpu
    _status.timed = timed
    _publish()


def _report(doing: str, done: float) -> None:
    _status.doing, _status.done = doing, done
    _publish()


def _publish() -> None:
    if _shared is not None:
        data = msgspec.json.encode(_status) + b"\0"
        _shared[: len(data)] = data


def isolated(
    task: Callable[[Progress], Iterator[T]], time_limit: float, progress: Progress
) -> Iterator[T]:
    """Run `task` in a child process, and yield what it yields.

    The child waits while the caller handles each item, so that saving a record disturbs no
    timing. Raises `ChildFailedError` if it crashes, raises one of hetsim's errors, or spends more
    than `time_limit` seconds on one step. Any other exception is raised here as it was there.
    """
    request = pickle.dumps((sys.path, cloudpickle.dumps(task)))
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
        (file := Path(folder) / "status").write_bytes(bytes(STATUS_BYTES))
        shared = stack.enter_context(_mapped(file))
        child = subprocess.Popen(
            [sys.executable, "-P", "-c", _CHILD, str(file), str(os.getpid())],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,  # Ctrl-C goes to the parent alone, which then ends the child
        )
        stack.callback(_end, child)
        watcher = _Watcher(child, shared, time_limit, progress)
        while True:
            kind, value = watcher.exchange(request)
            if kind == "end":
                return
            if isinstance(value, HetsimError):
                raise ChildFailedError(watcher.status(), value)
            if kind == "error":
                raise value
            yield value
            request = b"\n"


def _mapped(file: Path) -> mmap.mmap:
    with file.open("r+b") as opened:
        return mmap.mmap(opened.fileno(), STATUS_BYTES)


def _end(child: subprocess.Popen[bytes]) -> None:
    child.kill()
    assert child.stdin
    with suppress(OSError):
        child.stdin.close()
    # A process that is stuck inside a GPU's kernel driver may not end even when it is killed.
    with suppress(subprocess.TimeoutExpired):
        child.wait(5)


class _Watcher:
    """The parent's end of the pipes to the child, with the detection of hangs."""

    def __init__(
        self, child: subprocess.Popen[bytes], shared: mmap.mmap, limit: float, progress: Progress
    ) -> None:
        self._child, self._shared, self._limit, self._progress = child, shared, limit, progress
        self._latest = Status()
        self._replies: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        threading.Thread(target=self._listen, args=(child.stdout,), daemon=True).start()

    def _listen(self, pipe: IO[bytes]) -> None:
        with pipe, suppress(EOFError, OSError, pickle.UnpicklingError):
            while True:
                self._replies.put(pickle.load(pipe))
        self._replies.put(None)

    def status(self) -> Status:
        with suppress(msgspec.DecodeError):  # still empty, or caught in the middle of a write
            self._latest = msgspec.json.decode(self._shared[:].partition(b"\0")[0], type=Status)
        return self._latest

    def exchange(self, request: bytes) -> tuple[str, Any]:
        """Send `request`, and pass on the child's progress until it replies."""
        assert self._child.stdin
        with suppress(OSError):  # the child has died, which the end of its replies will show
            self._child.stdin.write(request)
            self._child.stdin.flush()
        # Polls are counted in place of seconds, so a laptop that slept does not look like a hang.
        steps, polls = 0, 0
        while True:
            try:
                reply = self._replies.get(timeout=POLL_SECONDS)
                break
            except queue.Empty:
                status = self.status()
            if status.doing:
                self._progress(status.doing, status.done)
            polls = polls + 1 if status.steps == steps else 0
            steps = status.steps
            if status.timed and polls * POLL_SECONDS >= self._limit:
                hang = DeviceError(
                    f"one build or run had not ended after {self._limit:g} s, so it may loop for "
                    "ever; if it is only slow, raise --time-limit"
                )
                raise ChildFailedError(status, hang, hung=True)
        if reply is None:
            raise ChildFailedError(self.status(), _crash(self._child.wait()))
        answer: tuple[str, Any] = pickle.loads(reply)
        return answer


def _crash(code: int) -> DeviceError:
    """The error for a child that ended with the exit status `code`."""
    how = {-number: number.name for number in signal.Signals}.get(code, f"exit status {code:#x}")
    if how == "SIGKILL":
        return DeviceError("it was killed; if the machine ran out of memory, choose a smaller size")
    return DeviceError(
        f"the driver crashed ({how}); the kernel may read or write out of bounds, or the driver "
        "may need an update"
    )


def serve() -> None:
    """The child's main function. Its arguments are the shared file and its parent's process id."""
    global _shared
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what a kernel or a workload prints must not reach the replies
    _shared = _mapped(file := Path(sys.argv[1]))
    with suppress(OSError):  # so that a killed parent leaves nothing; Windows keeps a mapped file
        file.unlink()
        file.parent.rmdir()
    end_with(int(sys.argv[2]))

    def send(kind: str, value: object) -> None:
        sys.stdout.flush()
        pickle.dump(cloudpickle.dumps((kind, value)), replies)
        replies.flush()

    try:
        sys.path[:], task = pickle.load(sys.stdin.buffer)
        for item in pickle.loads(task)(_report):
            send("item", item)
            sys.stdin.buffer.read(1)
        send("end", None)
    except MemoryError:
        send("error", DeviceError("out of host memory; choose a smaller size"))
    except Exception as error:
        if not isinstance(error, HetsimError):
            error.add_note(f"In the measuring process:\n{traceback.format_exc()}")
        send("error", error)
    os._exit(0)  # releasing a failed driver's objects could crash or hang
