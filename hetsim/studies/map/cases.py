"""Drawing and measuring the cases of `map --evaluate`. No prediction affects which are taken.

A pilot times both devices briefly at rising sizes of each workload. Cases are selected from that
pool to fixed quotas and then timed again, so a case's label never comes from the runs that selected
it.
"""

import itertools
import random
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence

from msgspec import Struct, structs

from hetsim.core.errors import DeviceError, InputError
from hetsim.core.progress import Progress
from hetsim.core.strategy import HostMemory, Strategy
from hetsim.core.system import System
from hetsim.core.workload import Workload
from hetsim.measure.harness import BenchmarkCase, Harness, time_together
from hetsim.measure.rounds import Rule, pilot
from hetsim.studies.map.scoring import NEAR
from hetsim.studies.validate.cases import RISING_FACTOR, draw_rising_sizes
from hetsim.studies.validate.record import Instance
from hetsim.studies.validate.recording import batch_is_full, instance_of

CPU = Strategy("cpu")
MEMORIES: tuple[HostMemory, ...] = ("pinned", "pageable")
LONGEST = 0.012
"""Seconds. The pilot tries no larger size once a device takes longer than this."""
MAX_PASSES = 40
"""The most passes that the pilot makes over the workloads."""
SOLO_ROUNDS = 3
"""The rounds in which each kernel is also timed alone."""


class Candidate(Struct, frozen=True):
    """A workload at one size, as the pilot timed it."""

    name: str  # the workload's name or file
    workload: Workload
    strategy: Strategy  # how the GPU ran it
    ratio: float  # the CPU's time / the GPU's time
    seconds: float  # the slower device's time


Kind = Callable[[float], bool]
"""Whether a case with this ratio of CPU time to GPU time belongs to a quota."""
QUOTAS: tuple[tuple[Kind, float], ...] = (
    (lambda ratio: 1 / NEAR <= ratio < 1, 0.2),
    (lambda ratio: 1 <= ratio <= NEAR, 0.2),
    (lambda ratio: 1 / NEAR <= ratio <= NEAR, 0.42),
    (lambda ratio: ratio < 1 / NEAR, 0.2),
    (lambda ratio: ratio > NEAR, 0.2),
    (lambda ratio: ratio < 1, 0.4),
    (lambda ratio: ratio >= 1, 0.4),
    (lambda ratio: not 1 / NEAR <= ratio <= NEAR, 0.58),
    (lambda ratio: True, 1.0),
)
"""Kinds of case, and the fraction of all cases that each should make up. They are filled in this
order, as far as the pool allows.
"""


def select_cases(pool: Sequence[Candidate], count: int, seed: int) -> list[Candidate]:
    """Select up to `count` cases at random to fill the `QUOTAS`, evenly among the workloads."""
    rng, taken = random.Random(seed), list[Candidate]()
    remaining, taken_of = rng.sample(list(pool), len(pool)), Counter[str]()
    for kind, share in QUOTAS:
        wanted = min(round(share * count) - sum(kind(c.ratio) for c in taken), count - len(taken))
        for _ in range(wanted):
            if fitting := [i for i, candidate in enumerate(remaining) if kind(candidate.ratio)]:
                taken.append(remaining.pop(min(fitting, key=lambda i: taken_of[remaining[i].name])))
                taken_of[taken[-1].name] += 1
    return rng.sample(taken, len(taken))


def _lacking(pool: Sequence[Candidate], count: int) -> list[Kind]:
    """The kinds of case of which the pool has too few."""
    return [k for k, share in QUOTAS if sum(k(c.ratio) for c in pool) < share * count]


def _affordable(pool: Sequence[Candidate]) -> list[Candidate]:
    """The pool without repeats or very long runs. Each workload keeps its shortest case."""
    shortest = {c.name: c for c in sorted(pool, key=lambda c: -c.seconds)}
    kept = (c for c in pool if c.seconds <= RISING_FACTOR * LONGEST or c is shortest[c.name])
    return list({(c.name, *c.workload.params.values(), c.strategy): c for c in kept}.values())


class Drawing:
    """Runs the pilot and the cases. `skipped` lists what failed or gave wrong output."""

    def __init__(self, harness: Harness, system: System, seed: int, progress: Progress) -> None:
        self.harness, self.system, self.seed, self.progress = harness, system, seed, progress
        self.skipped: list[str] = []

    def pilot(self, named: Mapping[str, Workload], count: int, seconds: float) -> list[Candidate]:
        """Try rising sizes of every workload. For up to `seconds`, repeat that for the workloads
        that gave a kind of case which the pool still lacks.
        """
        rng, pool = random.Random(self.seed), list[Candidate]()
        order, started = rng.sample(list(named), len(named)), time.monotonic()
        for repeat, (index, name) in itertools.product(range(MAX_PASSES), enumerate(order)):
            spent = (time.monotonic() - started) / seconds
            if repeat and spent > 1:
                break
            ratios = [candidate.ratio for candidate in pool if candidate.name == name]
            if not repeat or any(k(ratio) for k in _lacking(pool, count) for ratio in ratios):
                self.progress("trying sizes", spent if repeat else index / len(order))
                pool = _affordable([*pool, *self._time_rising_sizes(name, named[name], rng)])
        return pool

    def _time_rising_sizes(
        self, name: str, declared: Workload, rng: random.Random
    ) -> Iterator[Candidate]:
        copies = [Strategy("copy", m) for m in (MEMORIES if self.system.link else MEMORIES[:1])]
        try:
            for workload in draw_rising_sizes(declared, self.system, rng):
                trial = self._trial(workload, copies)
                cpu, *gpu = (pilot(trial.job(s).run, 2) for s in (CPU, *copies))
                for strategy, seconds in zip(copies, gpu, strict=True):
                    yield Candidate(name, workload, strategy, cpu / seconds, max(cpu, seconds))
                if max(cpu, *gpu) > LONGEST:
                    return
        except (InputError, DeviceError) as error:
            self.skipped.append(f"{declared.name} was tried at no larger size: {error}")

    def _trial(self, workload: Workload, copies: Sequence[Strategy]) -> BenchmarkCase:
        """A benchmark case for both devices, whose outputs have been checked against each other."""
        trial = BenchmarkCase(self.harness, workload, self.seed)
        for each in (*copies, CPU):
            trial.add(each, use_reference=False)
        trial.checked()
        return trial

    def measure(self, cases: Sequence[Candidate], rounds: int) -> Iterator[list[Instance]]:
        """Yield each batch once it is timed. Kernels are also timed alone, as a profile."""
        batch: list[tuple[str, BenchmarkCase]] = []
        for done, case in enumerate(cases, 1):
            self.progress("measuring cases", (done - 1) / len(cases))
            try:
                trial = self._trial(case.workload, [case.strategy])
                for device in self.harness.machine.devices:
                    trial.add_solo(device)
                batch.append((case.name, trial))
            except (InputError, DeviceError) as error:
                self.skipped.append(f"a case of {case.workload.name} was lost: {error}")
            full = batch_is_full([trial for _, trial in batch])
            if batch and (full or done == len(cases)):
                yield self._timed(batch, rounds)
                batch.clear()

    def _timed(self, batch: Sequence[tuple[str, BenchmarkCase]], rounds: int) -> list[Instance]:
        trials, first = [trial for _, trial in batch], min(SOLO_ROUNDS, rounds)
        time_together(trials, Rule(first, first), self.seed)
        profiles = [trial.profile() for trial in trials]
        for trial, device in itertools.product(trials, self.harness.machine.devices):
            trial.drop_solo(device)
        time_together(trials, Rule(rounds - first, rounds - first), self.seed + 1)
        return [
            structs.replace(instance_of(name, trial), profile=profile)
            for (name, trial), profile in zip(batch, profiles, strict=True)
        ]
