"""The features of a recording's kernels, from the source and the arguments that it kept."""

import hashlib
import math
import tempfile
from collections import defaultdict
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from functools import cached_property
from pathlib import Path
from statistics import median
from typing import Any

from msgspec import Struct, structs

from hetsim.core.errors import HetsimError, InputError, NotApplicableError
from hetsim.core.features import SECTOR, Features
from hetsim.core.files import read_record, write_record
from hetsim.core.kernel_counts import counts_of
from hetsim.core.plan import KernelClass, Timing, Work
from hetsim.core.store import user_folder
from hetsim.core.system import Processor
from hetsim.core.trace import Argument, Invocation, Trace
from hetsim.core.workload.kernel_source import read_source
from hetsim.importers.traces.recorded_sources import written
from hetsim.kernel_costs.stored_features import VERSION, analyser_key
from hetsim.model.kernel.from_source import from_source
from hetsim.traces.rewrites import Sampled

MOST_SAMPLED = 16
"""So many different launches are sampled: those that took most of the time."""
TIME_LIMIT, GRACE = 5.0, 30.0
"""Seconds for one sample, and further seconds for the child to start and to compile."""
UNKNOWN_GPU = "the recording's GPU is not known"
STEERED = "its data, which is not recorded, decides a branch or an address"
NOT_FOLLOWED = "hetsim cannot build or follow its source"
TOO_MANY = f"only the {MOST_SAMPLED} launches that take most time are sampled"


class RecordedKernels(Struct, frozen=True):
    """What was `sampled`, by the id of the launching call, and why other kernels were not."""

    sampled: Mapping[int, Sampled] = {}
    obstacles: Mapping[str, list[str]] = {}

    def notes(self) -> list[str]:
        notes = []
        if names := list(dict.fromkeys(each.features.kernel for each in self.sampled.values())):
            notes.append(f"{_listed(names)}: carried by the kernel model, from the source")
        for why, names in self.obstacles.items():
            notes.append(f"{_listed(names)}: carried by class, not from the source; {why}")
        return notes


class _Kept(Struct):
    features: Features | None


def recorded_kernels(trace: Trace, gpu: Processor | None) -> RecordedKernels:
    """The kernels of a trace from `gpu`, or from one that nobody knows."""
    sampled: dict[int, Sampled] = {}
    obstacles: dict[str, list[str]] = defaultdict(list)
    with ExitStack() as stack:
        sampler = _Sampler(trace, stack)
        for rank, (launch, times) in enumerate(_families(trace)):
            found: Features | str = TOO_MANY if gpu else UNKNOWN_GPU
            if gpu and rank < MOST_SAMPLED:
                found = sampler.features(launch)
            if gpu and isinstance(found, Features):
                try:
                    sampled |= dict.fromkeys(times, _priced(found, median(times.values()), gpu))
                    continue
                except NotApplicableError as error:
                    found = str(error)
            if launch.kernel not in obstacles[str(found)]:
                obstacles[str(found)].append(launch.kernel)
    return RecordedKernels(sampled, obstacles)


def _families(trace: Trace) -> list[tuple[Invocation, dict[int, float]]]:
    """A launch for each family, longest first, with the time that each of its calls took.

    Launches that differ only in their scalars are of one family if they take about as long.
    """
    if not trace.invocations:
        return []
    took = {a.call: a.end - a.start for a in trace.activities if a.kind == "kernel"}
    families: dict[object, tuple[Invocation, dict[int, float]]] = {}
    for launch in trace.invocations:
        if times := {call: took[call] for call in launch.calls if call in took}:
            # Buffers are named by their place, so that a swapped pair is the same launch.
            places = list(dict.fromkeys(a for a in launch.arguments if a.buffer))
            arguments = tuple(
                Argument(str(places.index(a)), bytes=a.bytes) if a.buffer else a
                for a in launch.arguments
            )
            plain = structs.replace(launch, arguments=arguments, calls=())
            sizes = tuple((a.buffer, a.bytes) for a in arguments)
            octave = round(math.log2(median(times.values()) + 1e-9))
            key = structs.replace(plain, arguments=()), sizes, octave
            families.setdefault(key, (plain, {}))[1].update(times)
    return sorted(families.values(), key=lambda family: -sum(family[1].values()))


class _Sampler:
    """Features from the user's folder, or else from a child that starts when it is needed."""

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
        key = repr(
            (VERSION, analyser_key(), text, options, structs.replace(launch, source=0))
        ).encode()
        file = user_folder() / "features" / f"recorded-{hashlib.sha256(key).hexdigest()[:24]}.json"
        with suppress(InputError):
            return read_record(file, _Kept).features or STEERED
        if self.child is None:
            from hetsim.kernel_analysis.child import Child

            self.child = Child("hetsim.kernel_analysis.recorded:RecordedSampler")
            self.stack.enter_context(self.child)
        try:
            found = self.child.call("launch", path, options, launch, TIME_LIMIT, seconds=GRACE)
        except HetsimError:  # its message may quote the source or a folder, which reports may not
            self.child = None
            return NOT_FOLLOWED
        with suppress(HetsimError):
            write_record(file, _Kept(found))
        return found or STEERED


def _priced(features: Features, seconds: float, gpu: Processor) -> Sampled:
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
    nature: KernelClass = "memory" if times.memory > times.compute else "matrix"
    return Sampled(features, Timing(seconds, work, gpu, "recorded"), nature)


def _listed(names: list[str], most: int = 4) -> str:
    more = f" and {len(names) - most} more" * (len(names) > most)
    return f"kernel{'s' * (len(names) > 1)} {', '.join(n[:40] for n in names[:most])}{more}"
