"""Running the streams study on this machine."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from hetsim.core.files import write_record
from hetsim.core.profile import Profile
from hetsim.core.progress import Progress
from hetsim.core.system import System
from hetsim.core.workload import Workload
from hetsim.kernel_costs.analysis import Analysis
from hetsim.kernel_costs.timings import from_profile
from hetsim.measure.harness import BenchmarkCase, time_together
from hetsim.measure.rounds import Rule
from hetsim.prediction.predictor import WorkloadPredictor
from hetsim.studies.streams.design import Design
from hetsim.studies.validate.record import Instance, Record
from hetsim.studies.validate.recording import calibrated_harness, instance_of, record_of


def measured(
    workloads: Mapping[str, Workload],
    design: Design,
    device: Sequence[str],
    halves: bool,
    rule: Rule,
    output: str | Path | None,
    progress: Progress,
) -> Record:
    """Time every point of the design. The record is written to `output` after each workload.

    A short pilot run of the kernel gives the parameter value that reaches each intensity.
    """
    harness, system = calibrated_harness(None, device, halves, progress)
    system.processor("gpu")
    instances: list[Instance] = []
    for name, workload in workloads.items():
        pilot = BenchmarkCase(harness, workload)
        pilot.add_solo("gpu")
        time_together([pilot], Rule(3, 3, seconds=1.0, per_case=True))
        predictor_for = partial(_predictor, pilot.profile(), system, design.analysis(workload))
        trials = [
            _prepared(each, pilot, design)
            for each in design.at_intensities(workload, predictor_for)
        ]
        time_together(trials, rule, progress=partial(_report_progress, progress, workload.name))
        instances += [instance_of(name, trial) for trial in trials]
        if output:
            write_record(Path(output), record_of(system, instances))
    return record_of(system, instances)


def _report_progress(progress: Progress, name: str, activity: str, done: float) -> None:
    progress(f"{activity} {name}", done)


def _prepared(workload: Workload, pilot: BenchmarkCase, design: Design) -> BenchmarkCase:
    """A benchmark case that is ready for timing. It shares the pilot's buffers if it can.

    The plans differ only in their number of streams, so only the last one's output is checked.
    """
    trial = BenchmarkCase(pilot.harness, workload)
    inputs, pilot_inputs = trial.arena.inputs, pilot.arena.inputs
    if all(np.array_equal(inputs[name], pilot_inputs[name]) for name in inputs):
        trial.arena = pilot.arena
    trial.add_solo("gpu")
    for strategy in design.strategies[:-1]:
        trial.add_unchecked(strategy)
    trial.add(design.strategies[-1])
    trial.checked()
    return trial


def _predictor(
    profile: Profile, system: System, analysis: Analysis, workload: Workload
) -> WorkloadPredictor:
    return WorkloadPredictor(workload, system, from_profile(workload, profile, system, analysis))
