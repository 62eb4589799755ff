"""Analyses the kernels of a `hetsim record` trace, from their recorded source and arguments."""

import math
import tempfile
from collections import defaultdict
from collections.abc import Mapping
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from statistics import median
from typing import Any

from msgspec import Struct, structs

from hetsim.core.errors import HetsimError, InputError, NotApplicableError
from hetsim.core.features import SECTOR, Features
from hetsim.core.kernel_counts import counts_of
from hetsim.core.plan import KernelClass, Timing, Work
from hetsim.core.store import Store, digest
from hetsim.core.system import Processor
from hetsim.core.trace import Argument, Invocation, Trace
from hetsim.core.workload.kernel_source import read_source
from hetsim.importers.traces.recorded_sources import written
from hetsim.kernel_costs.stored_features import VERSION, analyser_key
from hetsim.model.kernel.from_source import from_source
from hetsim.traces.rewrites import AnalysedLaunch

MOST_ANALYSED = 16
"""Only this many different launches are analysed: those that took the most time."""
TIME_LIMIT, GRACE = 5.0, 30.0
"""Seconds for one analysis, and further seconds for the child process to start and compile."""
UNKNOWN_GPU = "the recording's GPU is not known"
DATA_DEPENDENT = "its data, which is not recorded, decides a branch or an address"
NOT_FOLLOWED = "hetsim cannot build or follow its source"
TOO_MANY = f"only the {MOST_ANALYSED} launches that take most time are analysed"


class RecordedKernels(Struct, frozen=True):
    """The kernels that could be analysed, and why the others could not."""

    analysed: Mapping[int, AnalysedLaunch] = {}  # by the id of the launching call
    obstacles: Mapping[str, list[str]] = {}  # the names of the other kernels, by the reason

    def notes(self) -> list[str]:
        notes = []
        if names := list(dict.fromkeys(each.features.kernel for each in self.analysed.values())):
            notes.append(f"{_listed(names)}: scaled by the kernel model, from the source")
        for why, names in self.obstacles.items():
            notes.append(f"{_listed(names)}: scaled by class, not from the source; {why}")
        return notes


class _Cached(Struct):
    features: Features | None


_CACHE = Store("features", _Cached)


def recorded_kernels(trace: Trace, gpu: Processor | None) -> RecordedKernels:
    """Analyse a trace's kernels. `gpu` ran them, and is None if no system describes it."""
    analysed: dict[int, AnalysedLaunch] = {}
    obstacles: dict[str, list[str]] = defaultdict(list)
    with ExitStack() as stack:
        analyser = _Analyser(trace, stack)
        for rank, (launch, times) in enumerate(_families(trace)):
            found: Features | str = TOO_MANY if gpu else UNKNOWN_GPU
            if gpu and rank < MOST_ANALYSED:
                found = analyser.features(launch)
            if gpu and isinstance(found, Features):
                try:
                    analysed |= dict.fromkeys(times, _priced(found, median(times.values()), gpu))
                    continue
                except NotApplicableError as error:
                    found = str(error)
            if launch.kernel not in obstacles[str(found)]:
                obstacles[str(found)].append(launch.kernel)
    return RecordedKernels(analysed, obstacles)


def _families(trace: Trace) -> list[tuple[Invocation, dict[int, float]]]:
    """Group similar launches, and give one of each group with each call's time, longest first.

    Launches that differ only in scalar arguments are similar if they take about as long.
    """
    if not trace.invocations:
        return []
    durations = {a.call: a.end - a.start for a in trace.activities if a.kind == "kernel"}
    families: dict[object, tuple[Invocation, dict[int, float]]] = {}
    for launch in trace.invocations:
        if times := {call: durations[call] for call in launch.calls if call in durations}:
            # Buffers are named by their place, so that a swapped pair is the same launch.
            positions = list(dict.fromkeys(a for a in launch.arguments if a.buffer))
            arguments = tuple(
                Argument(str(positions.index(a)), bytes=a.bytes) if a.buffer else a
                for a in launch.arguments
            )
            plain = structs.replace(launch, arguments=arguments, calls=())
            sizes = tuple((a.buffer, a.bytes) for a in arguments)
            octave = round(math.log2(median(times.values()) + 1e-9))
            key = structs.replace(plain, arguments=()), sizes, octave
            families.setdefault(key, (plain, {}))[1].update(times)
    return sorted(families.values(), key=lambda family: -sum(family[1].values()))


class _Analyser:
    """Gets features from the cache, or else from a child process that starts when needed."""

    def __init__(self, trace: Trace, stack: ExitStack) -> None:
        self.sources, self.stack = trace.sources, stack
        self.child: Any = None

    @cached_property
    def folder(self) -> Path:
        return Path(self.stack.enter_context(tempfile.TemporaryDirectory(prefix="hetsim-")))

    def features(self, launch: Invocation) -> Features | str:
        """The features, or why there are none."""
        if not 0 <= launch.source < len(self.sources):
            return NOT_FOLLOWED
        try:
            path, options = written(self.sources[launch.source], self.folder / str(launch.source))
            text = read_source(path, options).digest
        except InputError:
            return NOT_FOLLOWED
        inputs = text, options, structs.replace(launch, source=0)
        key = f"recorded-{digest(VERSION, analyser_key(), *inputs)}"
        if cached := _CACHE.get(key):
            return cached.features or DATA_DEPENDENT
        if self.child is None:
            from hetsim.kernel_analysis.child import Child

            self.child = Child("hetsim.kernel_analysis.recorded:RecordedSampler")
            self.stack.enter_context(self.child)
        try:
            found = self.child.call("launch", path, options, launch, TIME_LIMIT, seconds=GRACE)
        except HetsimError:  # its message may quote the source or a folder, which reports may not
            self.child = None
            return NOT_FOLLOWED
        _CACHE.put(key, _Cached(found))
        return found or DATA_DEPENDENT


def _priced(features: Features, seconds: float, gpu: Processor) -> AnalysedLaunch:
    """Join a kernel's features to its recorded time, and classify it by the kernel model."""
    every = features.total()
    work = Work(
        groups=features.groups,
        group_size=features.group_size,
        flops=features.amounts.flops,
        bytes=every.group_sectors * SECTOR,
        footprint=sum(use.size for use in features.buffers.values()),
        counts=counts_of(features, (), 2 * features.error),
    )
    times = from_source(work, gpu, gpu.bandwidth)
    kernel_class: KernelClass = "memory" if times.memory > times.compute else "matrix"
    return AnalysedLaunch(features, Timing(seconds, work, gpu, "recorded"), kernel_class)


def _listed(names: list[str], most: int = 4) -> str:
    noun = "kernels" if len(names) > 1 else "kernel"
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return f"{noun} {', '.join(name[:40] for name in names[:most])}{more}"
