"""Measuring drawn cases, a batch at a time."""

import random
from collections.abc import Collection, Iterable, Iterator
from typing import get_args

from msgspec import structs

from hetsim.calibrate.stopping import exactly
from hetsim.core.errors import NotApplicableError
from hetsim.core.strategy import Mode, Strategy
from hetsim.core.system import System
from hetsim.core.workload import Workload
from hetsim.studies.measuring import Lab, Trial, time_together
from hetsim.studies.validation import cases
from hetsim.studies.validation.record import Case, Instance
from hetsim.studies.validation.scoring import score_instance

BATCH, MEMORY = 128, 0.35
"""The most instances that are timed together, and the share of any memory that they may take."""
STINT = 7
"""The rounds between one saving of the record and the next."""
TRACED = 32
"""The worst case in so many keeps a measured timeline."""


class Batches:
    """`skipped` gathers the cases that were drawn but that this machine cannot run."""

    def __init__(
        self, lab: Lab, system: System, rounds: int, seed: int, modes: Collection[str]
    ) -> None:
        self.lab, self.system, self.rounds, self.seed = lab, system, rounds, seed
        self.modes = modes or get_args(Mode)
        self.skipped: list[str] = []

    def measure(self, drawn: Iterable[tuple[str, Workload]]) -> Iterator[tuple[Instance, ...]]:
        """All the named instances so far, every few rounds."""
        done: tuple[Instance, ...] = ()
        for batch in self._batches(drawn):
            timed = [(name, trial) for name, trial in batch if trial.times]
            for first in range(0, self.rounds, STINT):
                rule = exactly(min(STINT, self.rounds - first))
                time_together([trial for _, trial in timed], rule, self.seed + first)
                yield (*done, *_instances(timed))
            done += self._traced(timed)
            yield done
            timed.clear()

    def _batches(self, drawn: Iterable[tuple[str, Workload]]) -> Iterator[list[tuple[str, Trial]]]:
        """As many as memory allows: the longer a round, the less a slow spell of the host tells."""
        batch: list[tuple[str, Trial]] = []
        for index, (name, workload) in enumerate(drawn):
            batch.append((name, self._prepared(workload, random.Random(f"{self.seed} {index}"))))
            taken = zip(*(trial.arena.taken().values() for _, trial in batch), strict=True)
            if len(batch) == BATCH or max(map(sum, taken)) > MEMORY:
                yield batch
                batch.clear()
        if batch:
            yield batch

    def _prepared(self, workload: Workload, rng: random.Random) -> Trial:
        trial, system, even_share = Trial(self.lab, workload, self.seed), self.system, None
        try:
            trial.add_solo("gpu" if system.gpu else "cpu")
            wanted = {"co-run", "cpu"}.intersection(self.modes)
            if system.gpu and system.cpu and wanted and cases.cpu_may_take_part(workload, system):
                on_cpu = trial.add_solo("cpu")
                if on_cpu > cases.LONGEST_ON_CPU:
                    trial.drop_solo("cpu")
                else:
                    job = trial.job(Strategy("copy" if system.link else "zero-copy"))
                    on_gpu = min(job.run(), job.run())
                    even_share = on_gpu / (on_gpu + on_cpu)
        except NotApplicableError as error:
            self.skipped.append(f"{workload.name}: {error}")
            return trial
        for strategy in cases.draw_strategies(rng, workload, system, even_share):
            try:
                if strategy.mode in self.modes:
                    trial.add(strategy, use_reference=False)
            except NotApplicableError as error:
                self.skipped.append(f"{workload.name} in {strategy.mode}: {error}")
        trial.checked()
        return trial

    def _traced(self, trials: list[tuple[str, Trial]]) -> tuple[Instance, ...]:
        instances = _instances(trials)
        errors = [
            (abs(scored.error), i, j)
            for i, instance in enumerate(instances)
            for j, (scored, _) in enumerate(
                score_instance(instance, trials[i][1].workload, self.system)
            )
        ]
        for _, i, j in sorted(errors, reverse=True)[: -(-len(errors) // TRACED)]:
            kept = list(instances[i].cases)
            kept[j] = structs.replace(kept[j], timeline=trials[i][1].trace(kept[j].strategy))
            instances[i] = structs.replace(instances[i], cases=tuple(kept))
        return tuple(instances)


def _instances(trials: list[tuple[str, Trial]]) -> list[Instance]:
    return [
        Instance(name, trial.profile(), tuple(Case(s, tuple(t)) for s, t in trial.times.items()))
        for name, trial in trials
    ]
