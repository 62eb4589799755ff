"""How often the simulator, classifiers and baselines pick the faster device, on measured runs."""

import random
import statistics
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from msgspec import structs

from hetsim.core.errors import HetsimError, InputError, NotApplicableError, located
from hetsim.core.files import read_record, write_record
from hetsim.core.outputs import MEASUREMENTS, writes
from hetsim.core.plan import Timings
from hetsim.core.profile import fingerprint
from hetsim.core.progress import Progress, silent
from hetsim.core.store import user_folder
from hetsim.core.strategy import Strategy
from hetsim.core.system import System
from hetsim.core.system.files import SystemLike, load_system, parse_system
from hetsim.core.workload import Workload
from hetsim.core.workload.files import WorkloadLike, listed_workload, load_workload, suite
from hetsim.kernel_costs.analysis import Analysis
from hetsim.kernel_costs.timings import from_profile
from hetsim.prediction.predictor import WorkloadPredictor
from hetsim.prediction.search_space import Settings
from hetsim.studies.map.choice import DEVICES, DeviceComparison
from hetsim.studies.map.columns import SIZES, feature_row
from hetsim.studies.map.scoring import Evaluation, MappingCase, compare
from hetsim.studies.validate.record import Record
from hetsim.studies.validate.study import MAX_ROUNDS, MAX_SIZES

CASES, ROUNDS = 160, 11
PILOT_SECONDS = 0.12
"""The time limit of the pilot for each case wanted. It always tries every workload once."""
FROM_SOURCE, PROFILED = "simulator, from source", "simulator, profiled"
LEAST_CASES, LEAST_WINS, LEAST_NEAR = 150, 0.3, 1 / 3
"""A fair test has this many cases, with this fraction won by each device and this fraction near the
crossover.
"""


@writes(MEASUREMENTS)
def evaluate_map(
    *workloads: WorkloadLike,
    cases: int | None = None,
    rounds: int | None = None,
    seed: int | None = None,
    system: SystemLike | None = None,
    device: Sequence[str] = (),
    halves: bool = False,
    output: str | Path | None = None,
    record: str | Path | None = None,
    progress: Progress = silent,
) -> Evaluation:
    """Measure `cases` of the workloads (the suite by default) on both devices, and score them.

    A saved `record` is scored without any device, against its own calibration or else `system`.
    """
    if record is not None:
        runs = read_record(Path(record), Record)
        with located(record):
            listed = dict.fromkeys(instance.workload for instance in runs.instances)
            named = {name: listed_workload(name, workloads) for name in listed}
            return score(runs, named, None if system is None else load_system(system), progress)
    named = _named(workloads)
    runs, file = measure_map(named, cases, rounds, seed, system, device, halves, output, progress)
    try:
        scored = score(runs, named, None, progress)
    except HetsimError as error:
        raise type(error)(f"{error}; the measurements are in {file}") from None
    return structs.replace(scored, notes=[*scored.notes, f"the measurements are in {file}"])


def _named(workloads: Sequence[WorkloadLike]) -> dict[str, Workload]:
    return {
        given.name if isinstance(given, Workload) else str(given): load_workload(given)
        for given in workloads or suite()
    }


def measure_map(
    named: Mapping[str, Workload],
    cases: int | None = None,
    rounds: int | None = None,
    seed: int | None = None,
    system: SystemLike | None = None,
    device: Sequence[str] = (),
    halves: bool = False,
    output: str | Path | None = None,
    progress: Progress = silent,
) -> tuple[Record, Path]:
    """Measure the cases, and return their record and the file that it was saved to.

    The file is written after every batch. This does not need the `learn` extra.
    """
    cases, rounds = CASES if cases is None else cases, ROUNDS if rounds is None else rounds
    seed = random.SystemRandom().randrange(1_000_000) if seed is None else seed
    if not (1 <= cases <= MAX_SIZES and 2 <= rounds <= MAX_ROUNDS and seed >= 0):
        raise InputError(
            f"cases must be from 1 to {MAX_SIZES:,}, rounds from 2 to {MAX_ROUNDS:,}, "
            "and the seed zero or more"
        )
    # Imported here, so that scoring a record loads no OpenCL library.
    from hetsim.studies.map.cases import Drawing, select_cases
    from hetsim.studies.validate.recording import calibrated_harness, record_of

    harness, calibration = calibrated_harness(system, device, halves)
    if len(harness.machine.devices) < len(DEVICES):
        raise NotApplicableError(
            "this needs both a GPU and a CPU that run OpenCL: see hetsim devices, or use --halves"
        )
    record, drawing = (
        record_of(calibration, (), seed),
        Drawing(harness, calibration, seed, progress),
    )
    file = Path(output or user_folder() / "mapping" / f"{record.date}-{seed}.json.gz")
    pool = drawing.pilot(named, cases, PILOT_SECONDS * cases)
    for batch in drawing.measure(select_cases(pool, cases, seed), rounds):
        skipped = tuple(dict.fromkeys(drawing.skipped))
        record = structs.replace(record, instances=(*record.instances, *batch), skipped=skipped)
        write_record(file, record)
    if not record.instances:
        raise NotApplicableError("; ".join(["no case could be run", *drawing.skipped[:1]]))
    return record, file


def from_source(workload: Workload, analysis: Analysis) -> Timings:
    """Kernel costs from the source alone, as for a workload that was never timed."""
    return Timings(features=analysis.counted(workload))


def score(
    record: Record,
    workloads: Mapping[str, Workload],
    system: System | None,
    progress: Progress,
    exact: bool = False,
) -> Evaluation:
    """Score a record. An instance gives one case for each kind of host memory that it ran with.

    If `exact` is true, built-in workloads are analysed at each size, as a user's own always are.
    """
    system, declared = system or parse_system(record.system), dict(workloads)
    notes, cases, memories = list(record.skipped), list[MappingCase](), list[str]()
    picks: dict[str, list[bool]] = {FROM_SOURCE: [], PROFILED: []}
    confident, repeatable = list[bool](), list[bool]()
    for done, instance in enumerate(record.instances):
        progress("predicting", done / len(record.instances))
        times = {case.strategy: case.times for case in instance.cases}
        if instance.workload not in declared:
            declared[instance.workload] = listed_workload(instance.workload)
        as_declared, profile = declared[instance.workload], instance.profile
        workload, cpu = load_workload(as_declared, profile.params), Strategy("cpu")
        analysis = Analysis(workload, exact=exact)
        if fingerprint(workload) != profile.fingerprint:
            notes.append(f"{workload.name} has changed since it was measured")
        for gpu in (s for s in times if s.mode == "copy" and cpu in times):
            if min(min(times[s], default=0) for s in (cpu, gpu)) <= 0:
                raise InputError(f"a case of {workload.name} has no times, or one of zero or less")
            if (features := analysis.features(workload)) is None:
                raise InputError(f"{workload.where}: no step has a 'source' to take features from")
            row = feature_row(workload, gpu, features)
            name = " ".join([*(f"{k}={v}" for k, v in workload.params.items()), gpu.host_memory])
            seconds = [statistics.median(times[s]) for s in (cpu, gpu)]
            cases.append(MappingCase(workload.name, name, seconds[0], seconds[1], row))
            memories.append(gpu.host_memory)
            repeatable.append(_winner_repeats(times[cpu], times[gpu]))
            for method, timings in (
                (FROM_SOURCE, from_source(workload, analysis)),
                (PROFILED, from_profile(workload, profile, system, analysis)),
            ):
                notes += [f"{workload.name}: {note}" for note in timings.notes]
                comparison = DeviceComparison(
                    WorkloadPredictor(workload, system, timings), Settings(), False, (cpu, gpu)
                )
                picks[method].append(comparison.ranked(DEVICES)[0] == "gpu")
                if method == FROM_SOURCE and not comparison.verdict().close:
                    confident.append(picks[method][-1] == (seconds[1] < seconds[0]))
    scored = compare(
        f"measured on {system.name}, seed {record.seed}",
        cases,
        given={method: np.array(on_gpu) for method, on_gpu in picks.items()},
        sizes=SIZES,
        strata=memories,
        seed=record.seed,
        progress=progress,
    )
    remarks = [
        f"from source, {len(cases) - len(confident)} of {len(cases)} cases were too close to call; "
        f"{sum(confident)} of the other {len(confident)} were right",
        f"odd and even rounds agree on the winner in {statistics.fmean(repeatable):.1%} of cases",
    ]
    wins = min(scored.gpu_wins, 1 - scored.gpu_wins)
    if len(cases) < LEAST_CASES or wins < LEAST_WINS or scored.near < LEAST_NEAR:
        remarks.append(
            f"this is short of a fair test, which has {LEAST_CASES} cases, each device winning "
            f"{LEAST_WINS:.0%} and a third near the crossover"
        )
    return structs.replace(
        scored, notes=[*remarks, *scored.notes, *system.notes, *dict.fromkeys(notes)]
    )


def _winner_repeats(cpu: Sequence[float], gpu: Sequence[float]) -> bool:
    """Whether the odd and the even rounds agree on which device is faster."""
    odd, even = (
        statistics.median(cpu[i::2] or cpu) < statistics.median(gpu[i::2] or gpu) for i in (0, 1)
    )
    return odd == even
