"""Work that is spread over this machine's cores."""

import copyreg
import gc
import multiprocessing
import os
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, TypeVar

import msgspec

from hetsim.core.errors import HetsimError
from hetsim.core.runtime import end_with
from hetsim.core.strategy import Strategy

T = TypeVar("T")
FORKS = sys.platform == "linux"
"""A forked worker starts at once, has all that its parent had, and runs no script again."""

_calls: list[Callable[[], Any]] = []

# JSON leaves out a setting only if it is the default itself, which an unpickled copy is not.
copyreg.pickle(Strategy, lambda own: (partial(Strategy, **msgspec.to_builtins(own)), ()))


def cores() -> int:
    """Those that this process may use. A worker of the caller's own pool cannot start others."""
    if multiprocessing.current_process().daemon:
        return 1
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


@contextmanager
def processes(
    count: int, if_lost: str, calls: Sequence[Callable[[], Any]] = ()
) -> Iterator[ProcessPoolExecutor]:
    """A pool of workers. If one dies, the error says so, and then `if_lost`."""
    context = multiprocessing.get_context("fork" if FORKS else "spawn")
    pool = ProcessPoolExecutor(count, context, _prepare, (calls, os.getpid()))
    try:
        yield pool
    except BrokenProcessPool:
        raise HetsimError(f"a worker process died; {if_lost}") from None
    finally:
        pool.shutdown(cancel_futures=True)


def _prepare(calls: Sequence[Callable[[], Any]], parent: int) -> None:
    # Ctrl-C ends the workers without a word; their parent reports it.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    end_with(parent)
    # What the parent made is not collected here: a driver's objects must be released only there.
    gc.freeze()
    _calls[:] = calls


def _call(index: int) -> Any:
    return _calls[index]()


def side_by_side(
    calls: Sequence[Callable[[], T]], done: Callable[[float], None] = lambda _: None
) -> list[T]:
    """Each call's result, or the error of the first that has one. `done` hears of the progress.

    A call may run in another process, so its result must pickle, and what it changes may be lost.
    """
    results: list[T] = []
    with ExitStack() as stack:
        coming: Iterator[T] = (call() for call in calls)
        if FORKS and (count := min(cores(), len(calls))) > 1:
            lost = "if memory ran out, use fewer cores with taskset"
            pool = stack.enter_context(processes(count, lost, calls))
            # `pool.map` cancels its futures when interrupted, which Python 3.11 fails on aloud.
            futures = [pool.submit(_call, index) for index in range(len(calls))]
            coming = (future.result() for future in futures)
        done(0.0)
        for result in coming:
            results.append(result)
            done(len(results) / len(calls))
    return results
