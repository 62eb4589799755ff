"""Taking measurements on a calibrated machine, and putting them in a record."""

import datetime
from collections.abc import Collection, Iterable, Sequence
from importlib import metadata

from hetsim.core.errors import InputError
from hetsim.core.progress import Progress, silent
from hetsim.core.system import System
from hetsim.core.system.files import SystemLike, system_text
from hetsim.measure.harness import BenchmarkCase, Harness
from hetsim.studies.validate.record import Case, Instance, Record

MAX_BATCH = 128
"""The most instances that are timed together."""
BATCH_MEMORY = 0.35
"""A batch is full once it takes this fraction of the host's memory or of a device's."""


def batch_is_full(trials: Collection[BenchmarkCase]) -> bool:
    """Whether these benchmark cases should be timed, and freed, before another is prepared."""
    by_memory = zip(*(trial.arena.taken().values() for trial in trials), strict=True)
    return len(trials) >= MAX_BATCH or max(map(sum, by_memory), default=0) > BATCH_MEMORY


def calibrated_harness(
    system: SystemLike | None,
    device: Sequence[str],
    halves: bool,
    progress: Progress = silent,
    without_cpu: str = "",
) -> tuple[Harness, System]:
    """This machine and its calibration. Raises `InputError` if it has none."""
    harness = Harness(system, device, halves, progress=progress, without_cpu=without_cpu)
    if harness.system is None:
        command = "hetsim calibrate --halves" if halves else "hetsim calibrate"
        raise InputError(f"this machine has no calibration; run {command}")
    return harness, harness.system


def instance_of(name: str, trial: BenchmarkCase) -> Instance:
    cases = tuple(Case(strategy, tuple(times)) for strategy, times in trial.times.items())
    return Instance(name, trial.profile(), cases)


def record_of(system: System, instances: Iterable[Instance], seed: int = 0) -> Record:
    return Record(
        version=metadata.version("hetsim"),
        date=datetime.date.today().isoformat(),
        seed=seed,
        system=system_text(system),
        instances=tuple(instances),
    )
