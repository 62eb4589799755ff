"""Spreads work over this machine's cores."""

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
"""A forked worker starts at once, inherits its parent's memory, and does not rerun the script."""

_calls: list[Callable[[], Any]] = []

# msgspec omits a default from JSON only if the value is the very same object, which an unpickled
# one is not. So a strategy is pickled without its defaults.
copyreg.pickle(Strategy, lambda strategy: (partial(Strategy, **msgspec.to_builtins(strategy)), ()))


def cores() -> int:
    """How many cores this process may use. A daemon process cannot start others, so it has 1."""
    if multiprocessing.current_process().daemon:
        return 1
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


@contextmanager
def processes(
    count: int, if_lost: str, calls: Sequence[Callable[[], Any]] = ()
) -> Iterator[ProcessPoolExecutor]:
    """A pool of workers. If one dies, the error says so and adds the advice `if_lost`."""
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
    # The parent's objects must not be collected here: only it may release an OpenCL driver's.
    gc.freeze()
    _calls[:] = calls


def _call(index: int) -> Any:
    return _calls[index]()


def side_by_side(
    calls: Sequence[Callable[[], T]], done: Callable[[float], None] = lambda _: None
) -> list[T]:
    """Run the calls in parallel, and return their results or raise the first one's error.

    `done` is told the share that has finished. A call may run in another process, so its result
    must pickle, and its side effects may be lost.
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
