"""Pairs of kernels measured on a GPU, and the simulator's error on them given their solo times.

python benchmarks/interfere_pairs.py measure RAW.json.gz [--seed N] [--halves --tiny]
python benchmarks/interfere_pairs.py score RAW.json.gz [--system NAME|FILE] [--table PAIRS.csv]

Measuring needs no calibration, and scoring needs no device. The baselines are the sum and the
maximum of the two solo times.
"""

import argparse
import math
import random
import time
from itertools import permutations
from pathlib import Path
from statistics import fmean, median

from msgspec import Struct

import hetsim
from hetsim import Buffer, Kernel, Workload
from hetsim.core.errors import HetsimError
from hetsim.core.files import read_record, write_file, write_record
from hetsim.core.workload.data import make_inputs
from hetsim.core.workload.files import load_workload
from hetsim.importers.tables.launch_configs import pairs_text
from hetsim.measure.harness import Harness
from hetsim.measure.rounds import Rule, pilot, repeat_noise
from hetsim.opencl.discovery import Device
from hetsim.opencl.executor import Job
from hetsim.opencl.memory import Arena
from hetsim.strategies.planner import solo_plan
from hetsim.studies.interfere.measure import ResidentWorkloads
from hetsim.studies.interfere.measured import Measurements, Medians, profiled_kernel_set
from hetsim.studies.interfere.predict import predicted
from hetsim.studies.interfere.results import CLOSE, GAIN

PAIRS, RULE = 360, Rule(least=21, most=21, seconds=17.0)
SECONDS = (3e-4, 1.2e-3)
"""A kernel that has a parameter for its length is set to take between these seconds alone."""
GRIDS = ((0.03, 0.6), (0.6, 4), (4, 40))
"""Work-groups for each SM: a few, about one wave, and a full device."""
STEPS = {
    "parallel": (128, 0), "chain": (32, 0), "integer": (24, 0), "special": (32, 0),
    "registers": (240, 0), "tiles": (4, 0), "stream": (16, 64), "gather": (1, 32),
}  # fmt: skip
"""The operations and the bytes of a work-item's step, for each kernel of interfere.cl."""
SUITE = (
    ("pipeline", {"n": 40_000}, "intensity"), ("pipeline", {"n": 3_000_000}, "intensity"),
    ("montecarlo", {"paths": 60_000}, "steps"), ("montecarlo", {"paths": 500_000}, "steps"),
    ("matrices", {"pairs": 90}, "passes"), ("matrices", {"pairs": 3000}, "passes"),
    ("nbody", {"n": 9000, "steps": 1}, ""), ("nbody", {"n": 30_000, "steps": 1}, ""),
    ("matmul", {"rows": 256, "cols": 384, "depth": 4096}, ""),
    ("matmul", {"rows": 1024, "cols": 1024, "depth": 3072}, ""), ("matmul", {}, ""),
    ("hashing", {"n": 6000, "blocks": 128}, ""), ("mandelbrot", {}, ""), ("alignment", {}, ""),
    ("spmv", {}, ""), ("conv2d", {}, ""),
)  # fmt: skip


class Raw(Struct, frozen=True):
    seed: int
    device: Device
    runs: Measurements


def workload_of(name: str, params: dict[str, float]) -> Workload:
    if name not in STEPS:
        return load_workload(name, params)
    flops, moved = STEPS[name]
    step = Kernel(
        source=str(Path(__file__).with_name("interfere.cl").resolve()),
        kernel=name,
        args=["x", "y", "steps", "n - 1"],
        global_size=["groups * size"],
        local_size=["size"],
        flops=f"{flops} * steps * groups * size",
        bytes=f"(20 + {moved} * steps) * groups * size",
    )
    buffers = {
        "x": Buffer("float32", ["n", 4], "in"),
        "y": Buffer("float32", ["groups * size"], "out"),
    }
    return load_workload(Workload(name=name, params=params, buffers=buffers, steps=[step]))


def between(draw: random.Random, low: float, high: float) -> float:
    return low * (high / low) ** draw.random()


def with_duration(
    harness: Harness, workload: Workload, length_param: str, seconds: float
) -> Workload:
    """`workload`, with the parameter `length_param` set so that it takes about so long."""
    arena, value = Arena(harness.machine, make_inputs(workload, 0)), 8
    for _ in range(3):
        job = Job(solo_plan(workload.with_params({length_param: value}), "gpu"), arena)
        took = pilot(lambda job=job: job.trace(harness.clock_scales).busy("kernel"), 2)
        value = min(1 << 20, math.ceil(value * seconds / took))
    return workload.with_params({length_param: value})


def measure(path: Path, seed: int, halves: bool, tiny: bool) -> None:
    started, draw, harness = time.monotonic(), random.Random(seed), Harness(halves=halves)
    resident, device = ResidentWorkloads(harness), harness.machine["gpu"].device
    cases = [
        (load_workload(n, size="small") if tiny else workload_of(n, p), d) for n, p, d in SUITE
    ]
    for name, (_, moved) in STEPS.items():
        for grid in GRIDS:
            params = {
                "groups": math.ceil(device.units * between(draw, *grid)),
                "size": draw.choice((64, 128, 256, 256, 512)),
                "steps": 8,
                "n": 1 << (23 if moved and not tiny else 13),
            }
            cases.append((workload_of(name, params), "steps"))
    for workload, length_param in cases:
        seconds = between(draw, *SECONDS)
        try:
            resident.add(
                with_duration(harness, workload, length_param, seconds)
                if length_param
                else workload
            )
        except HetsimError as error:
            print(f"left out: {workload.name}: {error}")
    print(f"{len(resident.cases)} kernels are ready after {time.monotonic() - started:.1f} s")
    pairs = draw.sample(list(permutations(range(len(resident.cases)), 2)), PAIRS)
    write_record(path, Raw(seed, device, runs := resident.measure(pairs, RULE)))
    reported = sum(
        all(registers for registers, _ in steps.values()) for steps in runs.driver_reports
    )
    print(f"{PAIRS} pairs, {len(runs.orders[-1][1])} rounds, registers of {reported} kernels")
    print(f"{time.monotonic() - started:.1f} s in all")


def score(path: Path, system: str | None, table: Path | None, exact: bool = True) -> None:
    raw = read_record(path, Raw)
    runs = raw.runs
    workloads = [workload_of(p.workload, dict(p.params)) for p in runs.profiles]
    names = [f"{workload.name}#{index}" for index, workload in enumerate(workloads)]
    known = hetsim.load_system(system)
    kernel_set = profiled_kernel_set(names, workloads, runs, known, raw.device.limits, exact)
    medians, rows = Medians(names, runs.orders), []
    for order, rounds in runs.orders:
        if len(order) == 2:
            true, guess = medians.outcome(order), predicted(kernel_set, order)
            alone = [medians.solo_seconds[index] for index in order]
            guesses = {"simulator": guess.seconds, "sum": sum(alone), "max": max(alone)}
            errors = {name: seconds / true.seconds - 1 for name, seconds in guesses.items()}
            rows.append((true, guess, errors, repeat_noise([each.seconds for each in rounds])))
    print(f"{raw.device.name} as {known.name}, seed {raw.seed}: {len(rows)} pairs")
    print(f"gain 10% or more: {fmean(true.gain >= GAIN for true, *_ in rows):.1%}")
    for name in rows[0][2]:
        print(f"mean error, {name}: {fmean(abs(row[2][name]) for row in rows):.1%}")
    print(f"repeat noise: {fmean(row[3] for row in rows):.1%}")
    right = fmean((true.gain >= GAIN) == (guess.gain >= GAIN) for true, guess, *_ in rows)
    print(f"gains or not, right: {right:.1%}")
    print(f"within the interval: {fmean(g.low <= t.seconds <= g.high for t, g, *_ in rows):.1%}")
    sure = [(t.gain >= GAIN) == (g.gain >= GAIN) for t, g, *_ in rows if g.verdict != CLOSE]
    print(f"not too close to call: {len(sure) / len(rows):.1%}, of which right: {fmean(sure):.1%}")
    print(f"median error: {median(abs(row[2]['simulator']) for row in rows):.1%}")
    for true, guess, errors, _ in sorted(rows, key=lambda row: -abs(row[2]["simulator"]))[:12]:
        gains = f"gain {true.gain:.2f}, predicted {guess.gain:.2f} ({guess.bottleneck})"
        print(f"  {errors['simulator']:+.0%} {', '.join(true.kernels)}: {gains}")
    if table:
        write_file(table, pairs_text(medians.observed(workloads, runs.driver_reports)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=("measure", "score"))
    parser.add_argument("raw", type=Path)
    parser.add_argument("--seed", type=int, default=random.randrange(1_000_000))
    parser.add_argument("--halves", action="store_true")
    parser.add_argument("--tiny", action="store_true", help="small buffers, for a CPU")
    parser.add_argument("--system")
    parser.add_argument("--table", type=Path, help="write the pairs for interfere --evaluate")
    parser.add_argument(
        "--shipped-counts",
        action="store_true",
        help="rescale built-in kernels' shipped instruction counts instead of analysing the source",
    )
    given = parser.parse_args()
    if given.action == "measure":
        measure(given.raw, given.seed, given.halves, given.tiny)
    else:
        score(given.raw, given.system, given.table, not given.shipped_counts)


if __name__ == "__main__":
    main()
