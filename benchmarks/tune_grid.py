"""`tune`'s pick against the best that measuring a grid finds.

python benchmarks/tune_grid.py measure RECORD [WORKLOAD...]   on a calibrated machine
python benchmarks/tune_grid.py score RECORD                   anywhere

The pick is made from solo kernel times before the grid runs, and is each workload's first case.
Every plan of the grid runs in a few heats; the fastest then meet the pick in a final. The record
is saved after each workload, and finals are cut short to end within `--seconds`. A `--seed`
draws the sizes as validation does, so that a new seed gives cases that no model has seen.
"""

import argparse
import statistics
import time
from contextlib import suppress
from itertools import product
from pathlib import Path

from msgspec import structs

from hetsim.core.errors import NotApplicableError
from hetsim.core.files import read_record, write_record
from hetsim.core.profile import Profile
from hetsim.core.strategy import Strategy
from hetsim.core.system.files import parse_system
from hetsim.core.system.target import Target
from hetsim.core.workload import Workload
from hetsim.core.workload.files import load_workload
from hetsim.kernel_costs.timings import from_profile
from hetsim.measure.harness import BenchmarkCase, Harness, time_together
from hetsim.measure.rounds import Rule
from hetsim.prediction.predictor import WorkloadPredictor
from hetsim.prediction.search_space import ranked
from hetsim.prediction.workload_program import PINNED, PLAIN
from hetsim.studies.tune import Tuner
from hetsim.studies.validate.cases import draw_sizes
from hetsim.studies.validate.record import Case, Instance, Record
from hetsim.studies.validate.recording import calibrated_harness, record_of

WORKLOADS = (
    "pipeline", "matmul", "blackscholes", "conv2d", "fft", "hashing", "histogram", "kmeans",
    "mandelbrot", "reduction", "softmax", "transpose",
)  # fmt: skip
HOPELESS = 4
"""The CPU does not run alone where it is this many times slower than the pinned copy."""
HEATS, FINALISTS, NEAR = 4, 10, 1.2
LEAST_FINAL = 1.2
"""Seconds that a final may take however late it is."""


def grid(predictor: WorkloadPredictor) -> list[Strategy]:
    plans = [PINNED, Strategy("zero-copy")]
    for chunks in (2, 4, 8, 16, 32, 64, 128):
        plans += [Strategy("streams", "pinned", min(n, chunks), chunks) for n in (2, 4, 8)]
        plans.append(Strategy("streams", "pinned", min(chunks, 32), chunks, "stage"))
    with suppress(NotApplicableError):
        on_cpu = predictor.seconds(Strategy("cpu"))
        plans += [Strategy("cpu")] * (on_cpu <= HOPELESS * predictor.seconds(PINNED))
        ways = PINNED, Strategy("zero-copy"), Strategy("streams", "pinned", 4, 16)
        for alone, factor in product(ways, (0.4, 0.7, 1.0, 1.25)):
            even = predictor.seconds(alone) / (predictor.seconds(alone) + on_cpu)
            if 0.01 <= (share := round(factor * even, 3)) < 1:
                plans.append(
                    structs.replace(alone, mode="co-run", gpu_mode=alone.mode, cpu_share=share)
                )
    return plans


def solo_profiles(harness: Harness, workloads: list[Workload]) -> list[Profile]:
    """Timed in turn, so that none finds its data in the CPU's cache: no plan of a grid does."""
    trials = [BenchmarkCase(harness, workload) for workload in workloads]
    for trial, device in product(trials, harness.machine.devices):
        trial.add_solo(device)
    time_together(trials, Rule(7, 7, seconds=5.0))
    return [trial.profile() for trial in trials]


def raced(
    trial: BenchmarkCase, plans: list[Strategy], rounds: int, deadline: float
) -> tuple[Case, ...]:
    """The pick, which is first, is checked. Heats choose the finalists, which are timed afresh."""
    trial.add(plans[0], use_reference=False)
    trial.checked()
    for strategy in plans[1:]:
        with suppress(NotApplicableError):
            trial.job(strategy)
            trial.times[strategy] = []
    time_together([trial], Rule(HEATS, HEATS))
    heats = trial.times
    # Noise only slows a run, so a plan's fastest heat is what says whether it could win.
    ranked = sorted(heats, key=lambda strategy: min(heats[strategy]))
    near = [s for s in ranked[:FINALISTS] if min(heats[s]) <= NEAR * min(heats[ranked[0]])]
    trial.times = {strategy: [] for strategy in (plans[0], PINNED, PLAIN, *near)}
    left = max(deadline - time.monotonic(), LEAST_FINAL)
    time_together([trial], Rule(rounds, rounds, seconds=left), seed=1)
    return tuple(Case(s, tuple(times)) for s, times in (heats | trial.times).items())


def measure(given: argparse.Namespace) -> None:
    started, names, instances = time.monotonic(), given.workloads or WORKLOADS, []
    harness, system = calibrated_harness(given.system, (), given.halves)
    workloads = [load_workload(name, size=given.size) for name in names]
    if given.seed is not None:
        workloads = list(draw_sizes(workloads, system, len(workloads), given.seed))
    profiles = solo_profiles(harness, workloads)
    for index, (name, workload, profile) in enumerate(zip(names, workloads, profiles, strict=True)):
        left = started + given.seconds - time.monotonic()
        if left < 2 * LEAST_FINAL:
            print(f"out of time before {', '.join(names[index:])}")
            return
        deadline = time.monotonic() + left / (len(names) - index)
        trial = BenchmarkCase(harness, workload)
        predictor = WorkloadPredictor(workload, system, from_profile(workload, profile, system))
        plans = [Tuner(predictor, {}, "time").ranked[0], PLAIN, *grid(predictor)]
        cases = raced(trial, list(dict.fromkeys(plans)), given.rounds, deadline)
        instances.append(Instance(name, profile, cases))
        write_record(given.record, record_of(system, instances, given.seed or 0))
        print(f"{name}: done at {time.monotonic() - started:.1f} s", flush=True)


def score(file: Path) -> None:
    record = read_record(file, Record)
    system, rows = parse_system(record.system), []
    print("workload  plans rounds  behind  held out  today's  vs pinned  vs pageable  tune")
    for instance in record.instances:
        times = {case.strategy: case.times for case in instance.cases}
        median = {strategy: statistics.median(own) for strategy, own in times.items()}
        pick, rounds = instance.cases[0].strategy, len(instance.cases[0].times)
        final = [strategy for strategy in times if len(times[strategy]) == rounds]
        best = min(final, key=median.__getitem__)
        # The least of many noisy medians flatters the grid, so also choose it on other rounds.
        rival = min(final, key=lambda strategy: statistics.median(times[strategy][::2]))
        held_out = statistics.median(times[pick][1::2]) / statistics.median(times[rival][1::2])
        workload = load_workload(instance.workload, instance.profile.params)
        predictor = WorkloadPredictor(
            workload, system, from_profile(workload, instance.profile, system)
        )
        started = time.perf_counter()
        Tuner(predictor, {}, "time").tuning(Target(system, system, ""), pick, {})
        seconds = time.perf_counter() - started
        today = ranked({strategy: predictor.seconds(strategy) for strategy in times})[0]
        behind = median[pick] / median[best] - 1, held_out - 1, median[today] / median[best] - 1
        rows.append((*behind, median[PINNED] / median[pick], median[PLAIN] / median[pick], seconds))
        print(f"{workload.name:12}{len(times):3}{rounds:7}{line(*rows[-1])}")
        print(f"    pick: {pick.label}; best: {best.label}")
    columns = list(zip(*rows, strict=True))
    means = [*map(statistics.fmean, columns[:3]), *map(statistics.geometric_mean, columns[3:5])]
    print(f"{'mean':22}{line(*means, max(columns[5]))}  (the longest tune)")
    print("today's: the measured plan that the present model ranks first")


def line(*row: float) -> str:
    return "{:8.1%}{:10.1%}{:9.1%}{:10.2f}x{:12.2f}x{:6.2f}s".format(*row)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["measure", "score"])
    parser.add_argument("record", type=Path)
    parser.add_argument("workloads", nargs="*")
    parser.add_argument("--rounds", type=int, default=21)
    parser.add_argument("--seconds", type=float, default=65)
    sizes = parser.add_mutually_exclusive_group()
    sizes.add_argument("--size")
    sizes.add_argument("--seed", type=int)
    parser.add_argument("--system")
    parser.add_argument("--halves", action="store_true")
    arguments = parser.parse_args()
    if arguments.what == "measure":
        measure(arguments)
    else:
        score(arguments.record)
