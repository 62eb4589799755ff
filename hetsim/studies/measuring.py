"""Running workloads for real: checked once, then timed in shuffled rounds."""

import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np

from hetsim.calibrate import checks
from hetsim.calibrate.skeleton import machine_name
from hetsim.calibrate.stopping import Rule, rounds, uncertainty
from hetsim.core.data import check_outputs, make_inputs
from hetsim.core.errors import DeviceError, InputError, NotApplicableError
from hetsim.core.plan import Launch, Plan
from hetsim.core.profile import Profile, Solo, fingerprint
from hetsim.core.progress import Progress, silent
from hetsim.core.strategy import Strategy
from hetsim.core.system import System
from hetsim.core.system_file import (
    LOCAL,
    SystemLike,
    load_system,
    read_system,
    system_files,
    user_folder,
)
from hetsim.core.timeline import Timeline
from hetsim.core.units import format_size
from hetsim.core.workload import Arrays, DeviceKind, Workload
from hetsim.opencl.executor import Job
from hetsim.opencl.machine import Machine, host_memory, open_machine
from hetsim.opencl.memory import Arena
from hetsim.strategies.planner import build_plan, solo_plan


class Lab:
    """This machine, what timing has shown of its drivers, and its calibration if it has one.

    Raises `InputError` if `system` was calibrated on another machine.
    """

    def __init__(
        self,
        system: SystemLike | None = None,
        devices: Sequence[str] = (),
        halves: bool = False,
        machine: Machine | None = None,
    ) -> None:
        given = None if system is None else load_system(system)
        halves = halves or bool(given and given.machine.startswith("halves"))
        self.machine = machine or open_machine(devices, halves)
        self.name = machine_name(self.machine.devices, self.machine.halves)
        if given and given.machine != self.name:
            theirs = f"was calibrated on {given.machine}" if given.machine else "is no calibration"
            raise InputError(
                f"{given.name} {theirs}, and this is {self.name}; run hetsim calibrate"
            )
        self.system = given or self._calibration()
        checks.require_real_halves(self.machine)
        self.clock_scales = checks.clock_scales(self.machine)
        gpu = self.system and self.system.gpu
        has_gpu = "gpu" in self.machine.devices
        self.zero_copy = (
            gpu.zero_copy if gpu else has_gpu and checks.zero_copy_is_real(self.machine)
        )

    def _calibration(self) -> System | None:
        """The user's latest calibration of this machine; else any other, or a shipped one."""
        files = system_files()
        for name in sorted(files, key=lambda n: (n != LOCAL, files[n].parent != user_folder())):
            if (system := read_system(files[name])).machine == self.name:
                return system
        return None


class Trial:
    """One workload at one size: its inputs, and the jobs that run it."""

    def __init__(self, lab: Lab, workload: Workload, seed: int = 0) -> None:
        self.lab, self.workload = lab, workload
        for key, step in workload.kernels().items():
            if step.source is None:
                raise InputError(
                    f"{workload.where}: {key} has no source, so it can only be predicted"
                )
        needed = sum(a.bytes for a in solo_plan(workload, "cpu").allocations.values())
        if needed > host_memory() / 2:
            raise NotApplicableError(
                f"{workload.where}: its {format_size(needed)} of buffers, with a copy to check "
                f"against, pass this machine's {format_size(host_memory())} of memory"
            )
        self.arena = Arena(lab.machine, make_inputs(workload, seed))
        self.jobs: dict[Strategy, Job] = {}
        self.times: dict[Strategy, list[float]] = {}
        self._solos: dict[DeviceKind, tuple[Job, list[Timeline]]] = {}
        self._expected: Arrays | None = None

    def job(self, strategy: Strategy) -> Job:
        """Raises `NotApplicableError` if this machine cannot really run that way."""
        if strategy not in self.jobs:
            if (
                strategy.on_gpu == "zero-copy"
                and "gpu" in self.lab.machine.devices
                and not self.lab.zero_copy
            ):
                raise NotApplicableError(
                    "this GPU's driver copies mapped buffers: it has no zero-copy"
                )
            self.jobs[strategy] = self._job(build_plan(self.workload, strategy), strategy.devices)
        return self.jobs[strategy]

    def _job(self, plan: Plan, devices: Sequence[DeviceKind]) -> Job:
        facts = {device: self.lab.machine[device].device for device in devices}
        for command, _ in plan.commands():
            if (
                isinstance(command, Launch)
                and command.work.precision == "fp64"
                and not facts[command.device].fp64
            ):
                raise NotApplicableError(f"{facts[command.device].name} has no fp64")
        self.arena.require_room(plan)
        return Job(plan, self.arena)

    def add(self, strategy: Strategy, use_reference: bool = True) -> None:
        """Check a strategy's outputs, and enter it for timing. Raises `DeviceError` if wrong.

        Without a reference, outputs must be written in full and agree with the first strategy's.
        """
        workload, outputs = self.workload, self.job(strategy).outputs()
        if self._expected is None and workload.reference and use_reference:
            inputs = {name: array.copy() for name, array in self.arena.inputs.items()}
            self._expected = workload.reference(inputs, workload.params)
        if self._expected is None:
            if unwritten := [
                n for n, a in outputs.items() if a.dtype.kind == "f" and np.isnan(a).any()
            ]:
                raise DeviceError(
                    f"{workload.where}: '{unwritten[0]}' has NaNs or unwritten elements"
                )
            self._expected = outputs
        try:
            check_outputs(outputs, self._expected, workload.tolerance)
        except DeviceError as error:
            raise DeviceError(f"{workload.where}: in {strategy.label}, {error}") from None
        self.times[strategy] = []

    def add_solo(self, device: DeviceKind) -> float:
        """Enter the kernels for timing alone on `device`; returns the seconds of a warm run."""
        job = self._job(solo_plan(self.workload, device), [device])
        self._solos[device] = job, []
        job.trace()
        return job.trace().seconds

    def drop_solo(self, device: DeviceKind) -> None:
        self._solos.pop(device, None)

    def checked(self) -> None:
        """Let go of the expected outputs."""
        self._expected = None

    def trace(self, strategy: Strategy) -> Timeline:
        job = self.job(strategy)
        job.trace()
        return job.trace(self.lab.clock_scales)

    def timers(self) -> dict[Callable[[], float], Job]:
        """For each entry, a call that times it once more and returns the seconds, and its job."""
        timers: dict[Callable[[], float], Job] = {
            partial(self._time, s): self.jobs[s] for s in self.times
        }
        return timers | {partial(self._time_solo, d): job for d, (job, _) in self._solos.items()}

    def _time(self, strategy: Strategy) -> float:
        self.times[strategy].append(float(f"{self.jobs[strategy].run():.5g}"))
        return self.times[strategy][-1]

    def _time_solo(self, device: DeviceKind) -> float:
        job, timelines = self._solos[device]
        timelines.append(job.trace(self.lab.clock_scales))
        return timelines[-1].seconds

    def profile(self) -> Profile:
        """Each step's time alone, from the solo runs so far."""
        runs = {device: timelines for device, (_, timelines) in self._solos.items() if timelines}
        return Profile(
            workload=self.workload.name,
            fingerprint=fingerprint(self.workload),
            machine=self.lab.name,
            params=self.workload.params,
            kernels={device: _solos(timelines, "kernel") for device, timelines in runs.items()},
            host=_solos(next(iter(runs.values()), []), "host"),
        )


def _solos(timelines: Sequence[Timeline], kind: str) -> dict[str, Solo]:
    """For each step, the median over the runs of its mean time within a run."""
    means: dict[str, list[float]] = {}
    for timeline in timelines:
        spans: dict[str, list[float]] = {}
        for span in timeline.spans:
            if span.kind == kind:
                spans.setdefault(span.step, []).append(max(span.seconds, 1e-9))
        for step, seconds in spans.items():
            means.setdefault(step, []).append(statistics.fmean(seconds))
    return {
        step: Solo(float(f"{statistics.median(t):.5g}"), round(uncertainty(t), 4))
        for step, t in means.items()
    }


def time_together(
    trials: Sequence[Trial], rule: Rule, seed: int = 0, progress: Progress = silent
) -> None:
    """Time everything that the trials have entered, interleaved."""
    timers = {timer: job for trial in trials for timer, job in trial.timers().items()}
    times: Mapping[Callable[[], float], list[float]] = {timer: [] for timer in timers}
    on_cpu = {timer for timer, job in timers.items() if "cpu" in job.devices}
    started = time.monotonic()
    for done, order in enumerate(rounds(times, rule, seed, on_cpu=on_cpu)):
        progress("timing", max(done / rule.most, (time.monotonic() - started) / rule.seconds))
        for timer in order:
            times[timer].append(timer())
