"""Measurements on a calibrated machine, as a record that can be scored without it."""

import datetime
from collections.abc import Iterable, Sequence
from importlib import metadata

from hetsim.core.errors import InputError
from hetsim.core.progress import Progress, silent
from hetsim.core.system import System
from hetsim.core.system.files import SystemLike, system_text
from hetsim.measure.harness import Harness, Trial
from hetsim.studies.validate.record import Case, Instance, Record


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
        raise InputError(
            f"this machine has no calibration; run hetsim calibrate{' --halves' * halves}"
        )
    return harness, harness.system


def instance_of(name: str, trial: Trial) -> Instance:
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
