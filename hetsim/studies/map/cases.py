"""Drawing and measuring cases for the evaluation. No prediction has a say in which are taken.

A pilot climbs each workload's sizes and times both devices briefly. Cases are then dealt from that
pool to fixed quotas, and timed afresh: a label never comes from the runs that chose its case.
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
from hetsim.core.workload.files import load_workload
from hetsim.measure.harness import Harness, Trial, time_together
from hetsim.measure.rounds import Rule
from hetsim.opencl.machine import host_memory
from hetsim.strategies.planner import solo_plan
from hetsim.studies.map.crossover import like, size_parameter
from hetsim.studies.map.scoring import NEAR
from hetsim.studies.validate.cases import draw_sizes
from hetsim.studies.validate.record import Instance
from hetsim.studies.validate.recording import instance_of

CPU = Strategy("cpu")
MEMORIES: tuple[HostMemory, ...] = ("pinned", "pageable")
STEP, DEPTH = 4, 4096
"""A climb goes up by fours from the size named `small`, or else from 1/4096 of the declared one."""
LONGEST, LARGEST = 0.012, 48 << 20
"""It ends after a size at which a device needs so many seconds, or before one of so many bytes."""
MOST_CLIMBS = 40
BATCH, SOLO_ROUNDS = 40, 3


class Candidate(Struct, frozen=True):
    """In the pilot, the CPU took `ratio` times as long as the GPU did with `strategy`.

    The slower of the two took `seconds`.
    """

    name: str
    workload: Workload
    strategy: Strategy
    ratio: float
    seconds: float


Kind = Callable[[float], bool]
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
"""Kinds of case, each filled in turn to its share as far as the pool allows."""


def deal(pool: Sequence[Candidate], count: int, seed: int) -> list[Candidate]:
    """Up to `count` at random, to the `QUOTAS`, and as evenly among the workloads as those let."""
    rng, taken = random.Random(seed), list[Candidate]()
    left, names = rng.sample(list(pool), len(pool)), Counter[str]()
    for kind, share in QUOTAS:
        wanted = min(round(share * count) - sum(kind(c.ratio) for c in taken), count - len(taken))
        for _ in range(wanted):
            if fitting := [i for i, candidate in enumerate(left) if kind(candidate.ratio)]:
                taken.append(left.pop(min(fitting, key=lambda i: names[left[i].name])))
                names[taken[-1].name] += 1
    return rng.sample(taken, len(taken))


def _lacking(pool: Sequence[Candidate], count: int) -> list[Kind]:
    return [k for k, share in QUOTAS if sum(k(c.ratio) for c in pool) < share * count]


def _affordable(pool: Sequence[Candidate]) -> list[Candidate]:
    """Without repeats or very long runs, though each workload keeps its shortest."""
    shortest = {c.name: c for c in sorted(pool, key=lambda c: -c.seconds)}
    kept = (c for c in pool if c.seconds <= STEP * LONGEST or c is shortest[c.name])
    return list({(c.name, *c.workload.params.values(), c.strategy): c for c in kept}.values())


class Drawing:
    """`skipped` gathers the sizes that this machine could not run, or got wrong."""

    def __init__(self, harness: Harness, system: System, seed: int, progress: Progress) -> None:
        self.harness, self.system, self.seed, self.progress = harness, system, seed, progress
        self.skipped: list[str] = []

    def pilot(self, named: Mapping[str, Workload], count: int, seconds: float) -> list[Candidate]:
        """Climb every workload, then for `seconds` those that gave a kind that the pool lacks."""
        rng, pool = random.Random(self.seed), list[Candidate]()
        order, started = rng.sample(list(named), len(named)), time.monotonic()
        for climb, (index, name) in itertools.product(range(MOST_CLIMBS), enumerate(order)):
            spent = (time.monotonic() - started) / seconds
            if climb and spent > 1:
                break
            ratios = [candidate.ratio for candidate in pool if candidate.name == name]
            if not climb or any(k(ratio) for k in _lacking(pool, count) for ratio in ratios):
                self.progress("trying sizes", spent if climb else index / len(order))
                pool = _affordable([*pool, *self._climb(name, named[name], rng)])
        return pool

    def _climb(self, name: str, declared: Workload, rng: random.Random) -> Iterator[Candidate]:
        copies = [Strategy("copy", m) for m in (MEMORIES if self.system.link else MEMORIES[:1])]
        try:
            for workload in self._sizes(declared, rng):
                trial = self._trial(workload, copies)
                cpu, *gpu = (min(trial.job(s).run() for _ in range(2)) for s in (CPU, *copies))
                for strategy, seconds in zip(copies, gpu, strict=True):
                    yield Candidate(name, workload, strategy, cpu / seconds, max(cpu, seconds))
                if max(cpu, *gpu) > LONGEST:
                    return
        except (InputError, DeviceError) as error:
            self.skipped.append(f"{declared.name} was climbed no further: {error}")

    def _sizes(self, declared: Workload, rng: random.Random) -> Iterator[Workload]:
        """Rising sizes. The other parameters are drawn once, from the workload's ranges."""
        if (key := size_parameter(declared)) is None:
            yield declared
            return
        drawn = next(draw_sizes([declared], self.system, 1, rng.randrange(1 << 30)))
        usual = declared.params[key]
        size = declared.sizes.get("small", {}).get(key, like(usual, usual / DEPTH))
        size *= STEP ** rng.random()
        while size <= DEPTH * usual:
            workload = load_workload(drawn, {key: like(usual, size)})
            if sum(a.bytes for a in solo_plan(workload, "cpu").allocations.values()) > LARGEST:
                return
            yield workload
            size *= STEP

    def _trial(self, workload: Workload, copies: Sequence[Strategy]) -> Trial:
        """Both devices, entered for timing once their outputs agree."""
        trial = Trial(self.harness, workload, self.seed)
        for each in (*copies, CPU):
            trial.add(each, use_reference=False)
        trial.checked()
        return trial

    def measure(self, cases: Sequence[Candidate], rounds: int) -> Iterator[list[Instance]]:
        """Each batch, once it is timed. Kernels are also timed alone, for the profiled score."""
        gpu_memory = self.harness.machine["gpu"].device.memory
        room, batch = min(host_memory(), gpu_memory) / 4, list[tuple[str, Trial]]()
        for done, case in enumerate(cases, 1):
            self.progress("measuring cases", (done - 1) / len(cases))
            try:
                trial = self._trial(case.workload, [case.strategy])
                for device in self.harness.machine.devices:
                    trial.add_solo(device)
                batch.append((case.name, trial))
            except (InputError, DeviceError) as error:
                self.skipped.append(f"a case of {case.workload.name} was lost: {error}")
            full = len(batch) == BATCH or sum(trial.arena.bytes for _, trial in batch) > room
            if batch and (full or done == len(cases)):
                yield self._timed(batch, rounds)
                batch.clear()

    def _timed(self, batch: Sequence[tuple[str, Trial]], rounds: int) -> list[Instance]:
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
