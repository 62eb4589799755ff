"""The speed-up from more streams at each compute intensity, and how GPUs compare.

This repeats the study of Czarnul (FedCSIS 2018). The data is cut into chunks, which are assigned to
the streams round-robin. Each chunk is copied to the device, processed and copied back.
"""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from hetsim.core.errors import InputError
from hetsim.core.expressions import Expression
from hetsim.core.files import read_record
from hetsim.core.outputs import MEASUREMENTS, writes
from hetsim.core.progress import Progress, silent
from hetsim.core.strategy import Strategy
from hetsim.core.system.files import SystemLike
from hetsim.core.system.target import Target
from hetsim.core.workload import Workload
from hetsim.core.workload.files import WorkloadLike, listed_workload, load_workload
from hetsim.measure.rounds import Rule, exactly
from hetsim.prediction.configurations import choose_configurations
from hetsim.prediction.search_space import Settings
from hetsim.studies.streams.curves import CurveBuilder, Streams
from hetsim.studies.streams.design import Design
from hetsim.studies.validate.record import Record
from hetsim.studies.whatif.spec import several

WORKLOADS = ("weighted", "matrices")
STREAM_COUNTS = (1, 2, 3, 4, 8, 16, 32)
INTENSITIES = (0.1, 0.25, 0.5, 1.0, 2.0, 4.0)
CHUNKS = 32
RULE = Rule(least=11, most=11, seconds=15.0, per_case=True)
"""How many rounds each workload is timed for, unless the user gives a number."""
MOST_POINTS = 5_000


@writes(MEASUREMENTS)
def streams(
    *workloads: WorkloadLike,
    system: SystemLike | Sequence[SystemLike] | None = None,
    arch: str | Sequence[str] | None = None,
    gpu: SystemLike | Sequence[SystemLike] | None = None,
    set: Mapping[str, object] | None = None,
    params: Mapping[str, Expression] | None = None,
    size: str | None = None,
    counts: Sequence[int] | None = None,
    intensities: Sequence[float] = INTENSITIES,
    chunks: int = CHUNKS,
    intensity_param: str | None = None,
    host_memory: Any = "pinned",
    order: Any = "chunk",
    intervals: bool = True,
    measure: bool = False,
    device: Sequence[str] = (),
    halves: bool = False,
    rounds: int | None = None,
    output: str | Path | None = None,
    record: str | Path | None = None,
    progress: Progress = silent,
) -> Streams:
    """Predict each system's speed-up by number of streams, with the data cut into `chunks`.

    `intensities` are the ratios of kernel time to transfer time to aim for. They are reached by
    changing the workload's parameter `intensity_param`, which is `passes` or `intensity` by
    default. Without `intervals`, the 90% intervals are left out, which takes half the time.

    With `measure`, the study also runs on this machine and its times are saved to `output`. A saved
    `record` gives those times again without a device. In both cases the measured machine comes
    first, and its kernel times are scaled to the other systems.
    """
    stream_counts = sorted({1, *(counts or (n for n in STREAM_COUNTS if n <= chunks))})
    strategies = [Strategy("streams", host_memory, n, chunks, order) for n in stream_counts]
    design = Design(strategies, intensities, intensity_param)
    if stream_counts[-1] > chunks:
        raise InputError(f"{chunks} arrays cannot fill {stream_counts[-1]} streams; raise --chunks")
    if not (intensities and all(0 < wanted < math.inf for wanted in intensities)):
        raise InputError("intensities must be above zero")
    if rounds is not None and not 1 <= rounds <= 1000:
        raise InputError(f"rounds is {rounds:,}, but must be from 1 to the limit of 1,000")
    if not measure and (output or device or halves):
        raise InputError("-o, --device and --halves go with --measure")
    if record and (measure or params or size):
        raise InputError("--from takes its workloads and its times from the record")
    targets: dict[str, Target] = {}
    if system or gpu or arch or set or not (measure or record):
        chosen = choose_configurations(
            several(system), several(arch), several(gpu), [Settings()], set or {}
        )
        targets = {configuration.name: configuration.target for configuration in chosen}
    named = workloads or WORKLOADS
    points = len(named) * max(1, len(targets)) * len(intensities) * len(design.strategies)
    if points > MOST_POINTS:
        raise InputError(f"the study has {points:,} points; the limit is {MOST_POINTS:,}")
    declared = {w.name if isinstance(w, Workload) else str(w): load_workload(w) for w in named}
    loaded = {name: load_workload(workload, params, size) for name, workload in declared.items()}
    if indivisible := [name for name, workload in loaded.items() if not workload.divide]:
        raise InputError(
            f"{indivisible[0]} names no parameter to 'divide', so it cannot use streams"
        )
    if measure:
        # Imported here, so that predicting loads no OpenCL library.
        from hetsim.studies.streams.measure import measured

        rule = RULE if rounds is None else exactly(rounds)
        runs = measured(loaded, design, device, halves, rule, output, progress)
        return CurveBuilder(design, targets, runs, intervals).answer(declared, loaded, progress)
    if record:
        runs = read_record(Path(record), Record)
        recorded = [[case.strategy for case in instance.cases] for instance in runs.instances]
        if not recorded or any(
            each != recorded[0] or not each or each[0].streams != 1 for each in recorded
        ):
            raise InputError(f"{record} is not a record of hetsim streams")
        declared = {i.workload: listed_workload(i.workload, workloads) for i in runs.instances}
        loaded = {
            i.workload: load_workload(declared[i.workload], i.profile.params)
            for i in runs.instances
        }
        return CurveBuilder(
            Design(recorded[0], intensities, intensity_param), targets, runs, intervals
        ).answer(declared, loaded, progress)
    return CurveBuilder(design, targets, None, intervals).answer(declared, loaded, progress)
