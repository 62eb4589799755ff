"""Measuring several workloads, so that one which crashes or hangs does not stop the others."""

import math
import pickle
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import TypeVar

import cloudpickle  # type: ignore[import-untyped]
from msgspec import Struct

from hetsim.core.errors import DeviceError, HetsimError, InputError, NotApplicableError
from hetsim.core.progress import Progress
from hetsim.core.workload import Workload
from hetsim.core.workload.files import load_workload
from hetsim.measure.isolation import ChildFailedError, isolated

T = TypeVar("T")

TIME_LIMIT = 60.0
"""Seconds after which one build or run is taken to have hung."""
EVERY_WORKLOAD = ""
"""The key in `Attempt.without_cpu` for a CPU device that failed before any workload ran."""


class Attempt(Struct, frozen=True):
    """What one child process is asked to measure."""

    loaders: Mapping[str, bytes]  # every workload, pickled, by name, in the user's order
    wanted: frozenset[str]  # the names that this process measures
    without_cpu: Mapping[str, str]  # why the CPU's device must not run a workload, by name

    def workloads(self) -> dict[str, Workload]:
        return {name: pickle.loads(loader)() for name, loader in self.loaders.items()}


class Attempts:
    """Starts child processes until each workload is measured or in `lost`, with the cause."""

    def __init__(
        self, workloads: Mapping[str, Workload], time_limit: float | None, progress: Progress
    ) -> None:
        self._time_limit = TIME_LIMIT if time_limit is None else time_limit
        if not 0 < self._time_limit < math.inf:
            raise InputError(f"the time limit is {time_limit}, but must be above zero seconds")
        self._workloads = workloads
        self._loaders = {name: _pickled_loader(workload) for name, workload in workloads.items()}
        self._progress = progress
        self._without_cpu: dict[str, str] = {}
        self.lost: dict[str, HetsimError] = {}
        self.finished: set[str] = set()
        """The caller adds each workload that is fully measured, so no later process repeats it."""

    def run(self, task: Callable[[Attempt, Progress], Iterator[T]]) -> Iterator[T]:
        """Yield all that `task` yields, in one process if nothing fails.

        After a failure the other workloads start again together, in a new process. A kernel that
        writes out of bounds can make a later workload crash, so one that fails after others have
        run gets a process to itself before it is blamed. One that fails on the CPU's device
        beside a GPU is measured again on the GPU alone.
        """
        self._progress("opening the devices", 0)
        groups = [frozenset(self._workloads)]
        while groups:
            if wanted := groups.pop() - self.finished - self.lost.keys():
                attempt = Attempt(self._loaders, wanted, self._without_cpu)
                try:
                    yield from isolated(partial(task, attempt), self._time_limit, self._progress)
                except ChildFailedError as failure:
                    others = groups.pop() if groups else frozenset()
                    groups += self._after(failure, wanted, others)

    def _after(
        self, failure: ChildFailedError, wanted: frozenset[str], others: frozenset[str]
    ) -> list[frozenset[str]]:
        """The groups of workloads that are left to measure, the next one last."""
        status, cause, name = failure.status, failure.cause, failure.status.workload
        if isinstance(cause, DeviceError) and status.several and name and not failure.hung:
            return [(wanted | others) - {name}, frozenset([name])]
        if status.on_cpu and name not in self._without_cpu:
            self._without_cpu[name] = f"with the CPU's device, {self.reason(name, cause)}"
        elif name and name not in self.lost:
            self.lost[name] = cause
        else:
            raise cause from None
        return [wanted | others]

    def reason(self, name: str, cause: HetsimError) -> str:
        """The message of `cause`, for a line that already names the workload."""
        where = self._workloads[name].where if name else ""
        return str(cause).removeprefix(f"{where}: ")

    def nothing_measured(self, causes: str) -> HetsimError:
        """The error to raise if no workload could be measured.

        It is an `InputError` if all of them failed because of bad input, and otherwise a
        `DeviceError`.
        """
        bad_input = len(self.lost) == len(self._workloads) and all(
            isinstance(cause, InputError) and not isinstance(cause, NotApplicableError)
            for cause in self.lost.values()
        )
        return (InputError if bad_input else DeviceError)(f"nothing could be measured: {causes}")


def _pickled_loader(workload: Workload) -> bytes:
    """A function that gives the workload in another process, with its lambdas and closures."""
    try:
        return bytes(cloudpickle.dumps(lambda: workload))
    except (pickle.PicklingError, AttributeError, TypeError, ValueError) as error:
        if workload.origin and workload.origin.suffix == ".py":
            return pickle.dumps(partial(load_workload, workload.origin, workload.params))
        raise InputError(
            f"{workload.where}: its functions cannot be sent to the measuring process ({error}); "
            "put the workload in a Python file, and give that file"
        ) from None
