"""Running every probe on a machine: each is checked once, then timed in shuffled rounds."""

import datetime
import math
import os
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from importlib import metadata, resources
from typing import Any

import numpy as np
from msgspec import structs
from numpy.typing import NDArray

from hetsim.calibrate.architecture import decide, measure_shares
from hetsim.calibrate.power import EnergyMeter, duration, power_probes, sample_power
from hetsim.calibrate.probe import (
    Expectation,
    Probe,
    ProbeContext,
    Recipe,
    build,
    families,
    pattern,
)
from hetsim.calibrate.samples import TOLD, Samples, Series
from hetsim.core.errors import DeviceError, HetsimError
from hetsim.core.plan import Launch
from hetsim.core.progress import Progress, silent
from hetsim.core.workload import DeviceKind
from hetsim.measure import driver_checks
from hetsim.measure.meters import open_meters
from hetsim.measure.rounds import Rule, pilot, time_cases
from hetsim.measure.sharing import share_memory
from hetsim.opencl.executor import Job
from hetsim.opencl.machine import Machine, host_memory
from hetsim.opencl.memory import Arena

QUICK = Rule(least=5, most=15, steady=0.05, seconds=9.0)
FULL = Rule(least=21, most=61, steady=0.02, seconds=55.0)
"""The time budgets include the set-up and the power measurements."""
CHECKED_WORDS = 4096
CHECKPOINT_SECONDS = 10.0


class _Pattern(dict[str, NDArray[Any]]):
    """The input array that all probes share. It grows to the largest size needed so far."""

    def cover(self, probe: Probe) -> None:
        words = max((a.shape[0] for a in probe.plan.allocations.values() if a.preloaded), default=0)
        if words > len(self.get("pattern", ())):
            self["pattern"] = pattern(np.arange(words, dtype=np.uint32))


class _Prober:
    """Builds, checks and times probes, and keeps each one ready for the next round."""

    def __init__(self, machine: Machine, clock_scales: Mapping[DeviceKind, float]) -> None:
        self._pattern, self._clock_scales = _Pattern(), clock_scales
        self._arena = Arena(machine, self._pattern)
        self._ready: dict[str, tuple[Probe, Job]] = {}
        self._failed: dict[str, HetsimError] = {}

    def prepare(self, recipe: Recipe) -> Probe:
        """Build the probe and check its output. Raises `HetsimError` if either fails."""
        if str(recipe) in self._failed:
            raise self._failed[str(recipe)]
        if str(recipe) not in self._ready:
            try:
                probe = build(recipe)
                self._pattern.cover(probe)
                job = Job(probe.plan, self._arena)
                job.run_afresh()
                for expectation in probe.expectations:
                    self._verify(expectation)
            except HetsimError as error:
                self._failed[str(recipe)] = error
                raise
            self._ready[str(recipe)] = probe, job
        return self._ready[str(recipe)][0]

    def time(self, recipe: Recipe) -> float:
        """Seconds of one run: of the kernels alone for a solo probe, else of the whole plan."""
        probe, job = self._ready[str(recipe)]
        if not probe.solo:
            return job.run()
        timeline = job.trace(self._clock_scales)
        seconds = sum(span.seconds for span in timeline.spans if span.kind == "kernel")
        if seconds <= 0:
            raise DeviceError("the device's timer reads zero")
        return seconds

    def add_sample(self, series: Series) -> float | None:
        """Time the probe once more. If that fails, record the problem and return None."""
        try:
            series.times.append(float(f"{self.time(series.recipe):.5g}"))
        except HetsimError as error:
            series.problem = _problem(error)
            return None
        return series.times[-1]

    def run(self, recipe: Recipe) -> float:
        """Seconds by the host's clock, whether or not the probe is a solo."""
        return self._ready[str(recipe)][1].run()

    def uses_cpu(self, recipe: Recipe) -> bool:
        return "cpu" in self._ready[str(recipe)][1].devices

    def pilot(self, recipe: Recipe) -> float:
        """The better of two runs, or infinity if the device cannot run the probe."""
        try:
            self.prepare(recipe)
            return pilot(partial(self.time, recipe), 2)
        except HetsimError:
            return math.inf

    def _verify(self, expectation: Expectation) -> None:
        """Compare the start, the middle and the end of an output with what it should be."""
        block, length = self._arena.block(expectation.allocation), expectation.allocation.shape[0]
        count = min(length, CHECKED_WORDS)
        starts = sorted({0, (length - count) // 2, length - count})
        got = np.concatenate([block.read(4 * start, 4 * count) for start in starts])
        wanted = expectation.words(np.add.outer(starts, np.arange(count)).ravel())
        if expectation.tolerance:
            correct = np.allclose(got.view(np.float32), wanted, expectation.tolerance)
        else:
            correct = np.array_equal(got.view(np.uint32), wanted)
        if not correct:
            raise DeviceError("its output is wrong")


def sample(
    machine: Machine,
    quick: bool,
    keep: Callable[[Samples], None],
    progress: Progress = silent,
) -> Samples:
    """Measure `machine`. `keep` is called to save the samples: regularly, and even after an error.

    A probe that fails is recorded with its problem, and the others continue.
    """
    started = time.monotonic()
    progress("checking the drivers", 0)
    driver_checks.require_real_halves(machine)
    zero_copy, arch_reason = share_memory(machine), TOLD if machine.arch_is_known else ""
    if not machine.arch_is_known and (gpu := machine.devices.get("gpu")):
        verdict = decide(gpu, measure_shares(machine, zero_copy), host_memory())
        machine.set_integrated(verdict.integrated)
        arch_reason = verdict.reason
    samples = Samples(
        version=metadata.version("hetsim"),
        date=datetime.date.today().isoformat(),
        quick=quick,
        devices=machine.devices,
        halves=machine.halves,
        zero_copy=zero_copy,
        host_memory=host_memory(),
        clock_scales=driver_checks.clock_scales(machine),
        series=[],
        arch_reason=arch_reason,
        mapped_by=dict(machine.sharing),
    )
    if (gpu := machine.devices.get("gpu")) and gpu.kind == "gpu" and not gpu.resident:
        samples.resident = driver_checks.resident_items(machine)
    prober = _Prober(machine, samples.clock_scales)
    _prepare(samples, prober, progress)
    working = {str(series.recipe): series for series in samples.series if not series.problem}
    meters, samples.unmetered = ({}, {}) if quick else open_meters(machine)
    metered = list(power_probes([series.recipe for series in working.values()], list(meters)))
    rule, saved_at = QUICK if quick else FULL, time.monotonic()

    def checkpoint() -> None:
        nonlocal saved_at
        if time.monotonic() > saved_at + CHECKPOINT_SECONDS:
            keep(samples)
            saved_at = time.monotonic()

    try:
        spent = saved_at - started + (duration(len(metered)) if metered else 0)
        time_cases(
            {name: partial(prober.add_sample, series) for name, series in working.items()},
            structs.replace(rule, seconds=rule.seconds - spent),
            lambda _, done: progress("timing probes", done),
            on_cpu={name for name, series in working.items() if prober.uses_cpu(series.recipe)},
            after_round=checkpoint,
        )
        samples.complete = True
        if metered:
            keep(samples)
            progress("measuring power", 0)
            runs = [(recipe, partial(prober.run, recipe)) for recipe in metered]
            try:
                samples.power = sample_power(EnergyMeter(meters), runs)
            except HetsimError as error:
                samples.unmetered = {**samples.unmetered, **dict.fromkeys(meters, str(error))}
    finally:
        keep(samples)
    return samples


def rehearse(machine: Machine, quick: bool) -> None:
    """Build and run each kernel of the probes once, to see whether the driver survives that."""
    prober = _Prober(machine, {})
    tried: set[object] = set()

    def time_of(recipe: Recipe) -> float:
        # An infinite time makes a family choose its smallest sizes. The loop probes do run, because
        # their times decide which other kernels a quick calibration builds.
        return prober.pilot(recipe) if recipe.probe == "loops.chain" else math.inf

    context = ProbeContext(machine.devices, quick, False, time_of)
    for family in families().values():
        for recipe in family.recipes(context):
            calls = (c.call for c, _ in build(recipe).plan.commands() if isinstance(c, Launch))
            kernels = {(call.source, call.kernel, call.defines) for call in calls if call}
            if kernels - tried:
                tried |= kernels
                with suppress(HetsimError):  # the calibration itself will report it
                    prober.prepare(recipe)


def _problem(error: HetsimError) -> str:
    """Why a probe failed, without the folder of its source, which may name the user."""
    return str(error).replace(f"{resources.files('hetsim.microbench')}{os.sep}", "")


def _prepare(samples: Samples, prober: _Prober, progress: Progress) -> None:
    """Add a series for every probe that the families choose, and for the solo probes they need."""
    context = ProbeContext(samples.devices, samples.quick, samples.zero_copy, prober.pilot)
    chosen: dict[str, Series] = {}

    def add(recipe: Recipe) -> None:
        series = chosen.setdefault(str(recipe), Series(recipe))
        try:
            for solo in prober.prepare(recipe).solos.values():
                add(solo)
        except HetsimError as error:
            series.problem = _problem(error)

    for position, family in enumerate(families().values()):
        progress("preparing probes", position / len(families()))
        for recipe in family.recipes(context):
            add(recipe)
    samples.series += chosen.values()
