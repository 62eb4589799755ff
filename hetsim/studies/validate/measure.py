"""Measuring drawn cases, a batch at a time. All of this runs in the measuring process."""

import math
import random
import time
from collections.abc import Iterator, Mapping, Sequence

from msgspec import Struct, structs

from hetsim.core.errors import NotApplicableError
from hetsim.core.progress import Progress
from hetsim.core.strategy import Strategy
from hetsim.core.system import System
from hetsim.core.workload import Workload
from hetsim.measure.attempts import EVERY_WORKLOAD, Attempt
from hetsim.measure.harness import Harness, Trial, time_together
from hetsim.measure.rounds import Rule
from hetsim.studies.validate import cases
from hetsim.studies.validate.omissions import Omission
from hetsim.studies.validate.record import Instance
from hetsim.studies.validate.recording import calibrated_harness, instance_of
from hetsim.studies.validate.scoring import score_instance

BATCH, MEMORY = 128, 0.35
"""The most instances that are timed together, and the share of any memory that they may take."""
STINT = 7
"""The rounds between one saving of the record and the next."""
TRACED = 32
"""The worst case in so many keeps a measured timeline."""


class Request(Struct, frozen=True, kw_only=True):
    """What to measure, and on which devices."""

    system: System | None  # the calibration; by default, the one that matches the devices
    devices: Sequence[str]  # as `--device` names them
    halves: bool  # whether half of the CPU plays the GPU
    seed: int
    sizes: int  # instances to draw, over all the workloads
    rounds: int
    seconds: float  # the time budget for the rounds, for each instance of a batch
    modes: Sequence[str]


class Update(Struct, frozen=True):
    """The state of one batch."""

    system: System  # the calibration in use
    instances: Mapping[int, Instance]  # by their place in the draw
    omissions: Sequence[Omission]
    final: bool  # whether the batch has had all its rounds


def measure(
    request: Request, finished: set[int], attempt: Attempt, progress: Progress
) -> Iterator[Update]:
    """Measure the wanted workloads' instances, except those whose places are `finished`."""
    without_cpu = attempt.without_cpu.get(EVERY_WORKLOAD, "")
    harness, system = calibrated_harness(
        request.system, request.devices, request.halves, progress, without_cpu
    )
    names = list(attempt.loaders)
    drawn = cases.draw_sizes(
        list(attempt.workloads().values()), system, request.sizes, request.seed
    )
    batch = _Batch(harness, system, request)
    for place, workload in enumerate(drawn):
        name = names[place % len(names)]
        if name in attempt.wanted and place not in finished:
            batch.add(place, name, workload, attempt.without_cpu.get(name, ""))
        if batch.is_full() or place == request.sizes - 1:
            yield from batch.timed()
            batch = _Batch(harness, system, request)


class _Batch:
    """Instances that are timed together: the longer a round, the less a burst of noise matters."""

    def __init__(self, harness: Harness, system: System, request: Request) -> None:
        self._lab, self._system, self._request = harness, system, request
        self._trials: dict[int, Trial] = {}
        self._omissions: list[Omission] = []

    def is_full(self) -> bool:
        taken = zip(*(trial.arena.taken().values() for trial in self._trials.values()), strict=True)
        return len(self._trials) == BATCH or max(map(sum, taken), default=0) > MEMORY

    def add(self, place: int, name: str, workload: Workload, without_cpu: str) -> None:
        """Draw the instance's strategies, and check the output of each."""
        try:
            trial = self._quick_enough(name, workload, without_cpu)
        except NotApplicableError as error:
            self._omissions.append(Omission(name, "", _reason(error, workload)))
            return
        rng, workload = random.Random(f"{self._request.seed} {place}"), trial.workload
        strategies = cases.draw_strategies(rng, workload, self._system, self._even_share(trial))
        for mode in self._request.modes:
            for strategy in (each for each in strategies if each.mode == mode):
                try:
                    trial.add(strategy, use_reference=False)
                except NotApplicableError as error:
                    self._omissions.append(Omission(name, mode, _reason(error, workload)))
            if all(strategy.mode != mode for strategy in strategies):
                failure = trial.without_cpu if mode in ("co-run", "cpu") else ""
                why = failure or cases.why_not_drawn(mode, workload, self._system)
                self._omissions.append(Omission(name, mode, why, routine=not failure))
        trial.checked()
        if trial.times:
            self._trials[place] = trial

    def _quick_enough(self, name: str, workload: Workload, without_cpu: str) -> Trial:
        """The instance with its solo run entered, at a smaller size if that run is slow."""
        while True:
            trial = Trial(self._lab, workload, self._request.seed, name, without_cpu)
            seconds = trial.add_solo("gpu" if self._system.gpu else "cpu")
            smaller = cases.shortened(workload, seconds)
            if smaller.params == workload.params:
                return trial
            workload = smaller

    def _even_share(self, trial: Trial) -> float | None:
        """The CPU share at which both sides of a co-run would end together, if the CPU helps."""
        system, wanted = self._system, {"co-run", "cpu"}.intersection(self._request.modes)
        if not (system.gpu and system.cpu and wanted):
            return None
        if not cases.cpu_may_take_part(trial.workload, system):
            return None
        try:
            on_cpu = trial.add_solo("cpu")
            if on_cpu > cases.LONGEST_ON_CPU:
                trial.drop_solo("cpu")
                return None
            in_place = self._lab.zero_copy and not system.link
            on_gpu = trial.pilot(Strategy("zero-copy" if in_place else "copy"))
        except NotApplicableError as error:
            trial.drop_solo("cpu")
            trial.without_cpu = _reason(error, trial.workload)
            return None
        return on_gpu / (on_gpu + on_cpu)

    def timed(self) -> Iterator[Update]:
        """Time the instances in shuffled rounds, with an update every few rounds."""
        request, trials = self._request, list(self._trials.values())
        budget, started = request.seconds * len(trials), time.monotonic()
        for first in range(0, request.rounds if trials else 0, STINT):
            spent, count = time.monotonic() - started, min(STINT, request.rounds - first)
            if first and spent >= budget:
                break

            def progress(doing: str, done: float, first: int = first, count: int = count) -> None:
                by_time = (time.monotonic() - started) / budget
                self._lab.progress(doing, max(by_time, (first + done * count) / request.rounds))

            rule = Rule(count, count, seconds=budget - spent)
            time_together(trials, rule, request.seed + first, progress)
            yield Update(self._system, self._instances(), self._omissions, final=False)
        yield Update(self._system, self._with_timelines(), self._omissions, final=True)

    def _instances(self) -> dict[int, Instance]:
        return {place: instance_of(trial.name, trial) for place, trial in self._trials.items()}

    def _with_timelines(self) -> dict[int, Instance]:
        instances, errors = self._instances(), list[tuple[float, int, int]]()
        for done, (place, trial) in enumerate(self._trials.items()):
            self._lab.progress("looking for the worst cases", done / len(self._trials))
            trial.uses(())
            scored = score_instance(instances[place], trial.workload, self._system)
            errors += [(abs(case.error), place, i) for i, (case, _) in enumerate(scored)]
        for _, place, i in sorted(errors, reverse=True)[: math.ceil(len(errors) / TRACED)]:
            kept = list(instances[place].cases)
            kept[i] = structs.replace(kept[i], timeline=self._trials[place].trace(kept[i].strategy))
            instances[place] = structs.replace(instances[place], cases=tuple(kept))
        return instances


def _reason(error: NotApplicableError, workload: Workload) -> str:
    return str(error).removeprefix(f"{workload.where}: ")
