"""Measures how often `hetsim map` picks the faster device, and how long it takes.

python benchmarks/mapping.py measure RECORD   on a calibrated CPU and GPU; needs no extra
python benchmarks/mapping.py score RECORD     anywhere; --exact extracts features at each size
python benchmarks/mapping.py aiwc FOLDER      every CPU against every GPU of the OpenDwarfs table
python benchmarks/mapping.py speed            CPU seconds of `hetsim.map` over the suite
"""

import argparse
import statistics
import time
from functools import cache, partial
from pathlib import Path

from compiling import COMPILERS, ahead
from speeds.timing import cpu_seconds

from hetsim.cli.output import print_table
from hetsim.core.files import read_record
from hetsim.core.progress import silent
from hetsim.core.system.files import load_system
from hetsim.core.workload.files import load_workload, suite
from hetsim.report.map import evaluation_tables
from hetsim.studies.map import evaluate
from hetsim.studies.map.scoring import NEAR
from hetsim.studies.map.study import map as place
from hetsim.studies.map.train import train_map
from hetsim.studies.validate.record import Record

CPUS = ("i5-3350", "i7-6700k", "xeon_es-2697v2")
GPUS = (
    "fiji-furyx", "firepro-s9150", "gtx1080", "gtx1080ti", "hawaii-r9-290x", "hawaii-r9-295x2",
    "k20c", "k40c", "polaris-rx480", "tahiti-hd7970", "titanx",
)  # fmt: skip


@cache
def _drawing(system, halves):
    from hetsim.studies.map.cases import Drawing
    from hetsim.studies.validate.recording import calibrated_harness

    return Drawing(*calibrated_harness(system, (), halves), 0, silent)


def _compile(system, halves, name):
    _drawing(system, halves).pilot({name: load_workload(name)}, 1, 1e-9)


def measure(options):
    started, names = time.monotonic(), options.workloads or list(suite())
    if options.compilers > 1:
        jobs = [(options.system, options.halves, name) for name in names]
        for problem in ahead(_compile, jobs, options.compilers):
            print(f"not compiled ahead: {problem}")
    stages = set()

    def progress(doing, _):
        if doing not in stages:
            stages.add(doing)
            print(f"{time.monotonic() - started:5.1f} s  {doing}", flush=True)

    record, _ = evaluate.measure_map(
        {name: load_workload(name) for name in names},
        cases=options.cases,
        seed=options.seed,
        system=options.system,
        halves=options.halves,
        output=options.path,
        progress=progress,
    )
    ratios = []
    for instance in record.instances:
        seconds = {case.strategy.mode: statistics.median(case.times) for case in instance.cases}
        ratios.append(seconds["cpu"] / seconds["copy"])
    print(*record.skipped, sep="\n")
    print(
        f"{time.monotonic() - started:5.1f} s  seed {record.seed}, {len(ratios)} cases; the GPU "
        f"wins {statistics.fmean(r > 1 for r in ratios):.0%}, and "
        f"{statistics.fmean(1 / NEAR <= r <= NEAR for r in ratios):.0%} are within {NEAR:g}x"
    )


def score(options):
    system = load_system(options.system) if options.system else None
    scored = evaluate.score(read_record(options.path, Record), {}, system, silent, options.exact)
    for table in evaluation_tables(scored):
        print_table(table)
    for case in scored.cases:
        if (case.picks[evaluate.FROM_SOURCE] == "gpu") != (case.gpu < case.cpu):
            print(
                f"wrong from source: {case.workload} {case.name}: CPU {case.cpu * 1e3:.3g} ms, GPU "
                f"{case.gpu * 1e3:.3g} ms; profiled picks {case.picks[evaluate.PROFILED]}"
            )


def aiwc(options):
    times, known = options.path / "kernel_time_by_device.csv", options.path / "aiwc_features.csv"
    pairs = [train_map(times, features=known, cpu=c, gpu=g) for c in CPUS for g in GPUS]
    print(f"{len(pairs)} pairs of {len(pairs[0].cases)} cases: mean right (range), oracle's speed")
    for method in (each.method for each in pairs[0].scores):
        right = [pair[method].accuracy for pair in pairs]
        speed = statistics.fmean(pair[method].of_oracle for pair in pairs)
        print(
            f"{method:36} {statistics.fmean(right):.1%} ({min(right):.0%}-{max(right):.0%})"
            f"  {speed:.1%}"
        )
    lost = {n: statistics.fmean(p.importance[n] for p in pairs) for n in pairs[0].importance}
    print(", ".join(f"{n} {lost[n]:.1%}" for n in sorted(lost, key=lost.get, reverse=True)[:3]))


def speed(options):
    seconds = {}
    for name in options.workloads or suite():
        seconds[name] = cpu_seconds(partial(place, name, system=options.system))
    worst = max(seconds, key=seconds.get)
    print(f"median {statistics.median(seconds.values()):.2f} s; {worst} {seconds[worst]:.2f} s")


if __name__ == "__main__":
    jobs = {job.__name__: job for job in (measure, score, aiwc, speed)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("job", choices=jobs)
    parser.add_argument("path", type=Path, nargs="?")
    parser.add_argument("--workloads", nargs="+")
    parser.add_argument("--system")
    parser.add_argument("--cases", type=int)
    parser.add_argument("--seed", type=int)
    parser.add_argument("--compilers", type=int, default=COMPILERS)
    parser.add_argument("--halves", action="store_true")
    parser.add_argument("--exact", action="store_true")
    chosen = parser.parse_args()
    if chosen.path is None and chosen.job != "speed":
        parser.error(f"{chosen.job} needs a path")
    jobs[chosen.job](chosen)
