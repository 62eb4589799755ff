"""Checks a what-if against real runs: the suite on a half and a quarter of the CPU's cores.

python benchmarks/fewer_cores.py measure FOLDER   on a calibrated Linux machine with PoCL
python benchmarks/fewer_cores.py score FOLDER     anywhere

Predictions take the calibration and the solo times on all cores, with only `cpu.units` changed.
A driver counts its cores once, so each count has a process of its own. They take turns, a round
each, so that a burst of noise meets them all. Records are saved after each batch of workloads.
"""

import argparse
import multiprocessing
import os
import statistics
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from typing import Any

from msgspec import structs

from hetsim.core.files import read_record, write_record
from hetsim.core.strategy import Strategy
from hetsim.core.system import System, parameters
from hetsim.core.system.files import load_system, parse_system
from hetsim.core.system.target import Target
from hetsim.core.workload import Params, Workload
from hetsim.core.workload.files import load_workload, suite
from hetsim.kernel_costs.timings import from_profile, timings_for
from hetsim.measure.harness import BenchmarkCase, Harness, time_together
from hetsim.measure.rounds import Rule, repeat_noise, rounds
from hetsim.opencl.discovery import machine_name
from hetsim.opencl.machine import Machine, open_machine
from hetsim.prediction.predictor import WorkloadPredictor
from hetsim.studies.validate.cases import draw_sizes
from hetsim.studies.validate.record import Instance, Record
from hetsim.studies.validate.recording import instance_of, record_of

ON_CPU, BATCH = Strategy("cpu"), 10
LONGEST = 0.015
"""A drawn size is halved until it is predicted to take less than this on all cores."""
LEAST_SIZE = 256

trials: dict[str, BenchmarkCase] = {}
"""The batch that a measuring process holds."""


def threads_by_core() -> list[int]:
    """This process's hardware threads, with those of one core together, so a half is a half."""

    def core(thread: int) -> tuple[str, int]:
        siblings = Path(f"/sys/devices/system/cpu/cpu{thread}/topology/thread_siblings")
        return siblings.read_text() if siblings.exists() else "", thread

    return sorted(os.sched_getaffinity(0), key=core)


def confine(threads: Sequence[int]) -> None:
    os.sched_setaffinity(0, threads)
    for name in ("POCL_MAX_PTHREAD_COUNT", "POCL_CPU_MAX_CU_COUNT"):
        os.environ[name] = str(len(threads))


@cache
def harness() -> Harness:
    return Harness(machine=Machine({"cpu": open_machine()["cpu"]}))


def units() -> tuple[int, str]:
    return harness().machine["cpu"].device.units, machine_name(harness().machine.devices, False)


def prepare(sizes: Sequence[tuple[str, Params]], with_solo: bool) -> None:
    for name, params in sizes:
        trial = trials[name] = BenchmarkCase(harness(), load_workload(name, params))
        trial.add(ON_CPU, use_reference=False)
        trial.checked()
        if with_solo:
            trial.add_solo("cpu")


def one_round(seed: int) -> None:
    time_together(list(trials.values()), Rule(1, 1), seed)


def results() -> list[Instance]:
    return [instance_of(name, trials.pop(name)) for name in sorted(trials)]


def shortened(workload: Workload, system: System) -> Workload:
    scaled, target = workload.divide or next(iter(workload.ranges)), Target(system, system, "")
    while workload.params[scaled] >= 2 * LEAST_SIZE:
        timings = timings_for(workload, workload, target)
        if WorkloadPredictor(workload, system, timings).seconds(ON_CPU) <= LONGEST:
            break
        workload = load_workload(workload, {scaled: workload.params[scaled] // 2})
    return workload


def measure(given: argparse.Namespace) -> None:
    started, threads, system = time.monotonic(), threads_by_core(), load_system(given.system)
    counts = [len(threads) // part for part in (1, 2, 4) if len(threads) >= part]
    with ExitStack() as stack:
        spawn = multiprocessing.get_context("spawn")
        pools = {
            n: stack.enter_context(ProcessPoolExecutor(1, spawn, confine, (threads[:n],)))
            for n in counts
        }
        opening = {count: pool.submit(units) for count, pool in pools.items()}
        alone = structs.replace(system, gpu=None, link=None, memory=system.memory_of("cpu")[1])
        workloads = [load_workload(name) for name in given.workloads or suite()]
        drawn = draw_sizes(workloads, alone, len(workloads), given.seed)
        sizes = [(w.name, dict(shortened(w, system).params)) for w in drawn]
        for count, opened in opening.items():
            if opened.result()[0] != count:
                raise SystemExit(f"the driver has {opened.result()[0]} units, not {count}")
        if (cpu := opening[counts[0]].result()[1]) not in system.machine:
            raise SystemExit(f"{system.name} is no calibration of {cpu}; give --system")
        measure_batches(pools, sizes, system, given, started)


def measure_batches(
    pools: dict[int, ProcessPoolExecutor],
    sizes: list[tuple[str, Params]],
    system: System,
    given: argparse.Namespace,
    started: float,
) -> None:
    def on_all(call: Callable[..., Any], arguments: Sequence[tuple[Any, ...]]) -> list[Any]:
        pairs = zip(pools.values(), arguments, strict=True)
        return [
            sent.result() for sent in [pool.submit(call, *arguments) for pool, arguments in pairs]
        ]

    kept: dict[int, list[Instance]] = {count: [] for count in pools}
    for first in range(0, len(sizes), BATCH):
        batch, left = sizes[first : first + BATCH], started + given.seconds - time.monotonic()
        if left < given.seconds / 8:
            print(f"out of time before {', '.join(name for name, _ in sizes[first:])}")
            return
        deadline = time.monotonic() + left * len(batch) / len(sizes[first:])
        # Each starts elsewhere in the batch, and then finds the others' kernels compiled.
        starts = [index * len(batch) // len(pools) for index in range(len(pools))]
        on_all(prepare, [(batch[at:] + batch[:at], not i) for i, at in enumerate(starts)])
        rule = Rule(given.rounds, given.rounds, seconds=deadline - time.monotonic())
        for done, order in enumerate(rounds({count: [] for count in pools}, rule)):
            for count in order:
                pools[count].submit(one_round, done).result()
        for count, instances in zip(pools, on_all(results, [()] * len(pools)), strict=True):
            kept[count] += instances
            record = record_of(system, kept[count], given.seed)
            write_record(given.folder / f"{count}.json.gz", record)
        took = time.monotonic() - started
        print(f"{first + len(batch)} workloads at {took:.1f} s; {done + 1} rounds", flush=True)


def score(folder: Path) -> None:
    records = {int(f.name.split(".")[0]): read_record(f, Record) for f in folder.glob("*.json.gz")}
    every = max(records)
    system = parse_system(records[every].system)
    for cores in sorted(records, reverse=True)[1:]:
        fewer, errors = parameters.assign(system, {"cpu.units": f"{cores / every}x"}), {}
        for full, reduced in zip(records[every].instances, records[cores].instances, strict=True):
            workload = load_workload(full.workload, full.profile.params)
            timings = from_profile(workload, full.profile, system)
            before, after = (statistics.median(i.cases[0].times) for i in (full, reduced))
            guesses = WorkloadPredictor(workload, fewer, timings).seconds(ON_CPU), before
            own_errors = [guess / after - 1 for guess in (*guesses, before * every / cores)]
            errors[workload.name] = (*own_errors, repeat_noise(reduced.cases[0].times))
        means = [statistics.fmean(map(abs, each)) for each in zip(*errors.values(), strict=True)]
        print(f"{every} cores to {cores}".ljust(16), " hetsim  unchanged  in proportion   noise")
        for name, row in (errors | {"mean error": means}).items():
            print("{:16}{:8.1%}{:11.1%}{:15.1%}{:8.1%}".format(name, *row))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["measure", "score"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("workloads", nargs="*")
    parser.add_argument("--rounds", type=int, default=11)
    parser.add_argument("--seconds", type=float, default=55, help="rounds are cut to fit")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--system", help="this machine's calibration, with all of its cores")
    arguments = parser.parse_args()
    if arguments.what == "measure":
        measure(arguments)
    else:
        score(arguments.folder)
