"""Time kernels alone on this machine, at sizes drawn from a seed. from_source.py scores them.

python benchmarks/profile_suite.py calibration/h100.toml --seed 7
    the built-in workloads, at their default sizes too; writes h100.profiles.json beside the system
python benchmarks/profile_suite.py calibration/h100.toml --seed 7 --held-out
    those of benchmarks/held_out/, whose outputs are checked first; writes h100.held-out.json
"""

import argparse
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache, partial
from pathlib import Path

from compiling import COMPILERS, ahead

import hetsim
from hetsim.core.files import write_record
from hetsim.core.profile import Profile, Profiles
from hetsim.core.strategy import Strategy
from hetsim.core.workload import Workload
from hetsim.core.workload.files import load_workload, suite
from hetsim.measure.harness import BenchmarkCase, Harness, time_together
from hetsim.measure.rounds import Rule
from hetsim.strategies.planner import solo_plan
from hetsim.studies.validate.cases import cpu_may_take_part, draw_sizes

HELD_OUT = sorted(Path(__file__).parent.glob("held_out/*/workload.py"))
BATCH = 12
ROUNDS = 11
lab_of = cache(Harness)


def loaded(harness: Harness, workload: Workload) -> BenchmarkCase:
    """Making inputs and filling memory take longer than timing, so threads share them."""
    trial = BenchmarkCase(harness, workload)
    for device in harness.machine.devices:
        with suppress(hetsim.NotApplicableError):
            for allocation in solo_plan(workload, device).allocations.values():
                trial.arena.block(allocation)
    return trial


def entered(trial: BenchmarkCase, on_cpu: bool) -> None:
    for device in trial.harness.machine.devices:
        if device == "gpu" or on_cpu:
            with suppress(hetsim.NotApplicableError):
                trial.add_solo(device)


def prepare(system: Path, file: Path, params: dict[str, float], check: bool) -> None:
    """Compile a workload for a full grid. With `check`, compare a small run with its reference."""
    entered(BenchmarkCase(lab_of(system), load_workload(file, params)), on_cpu=True)
    if check:
        small = BenchmarkCase(lab_of(system), load_workload(file, size="small"))
        for device in small.harness.machine.devices:
            small.add(Strategy("copy" if device == "gpu" else "cpu"))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("system", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--drawn", type=int, default=3, help="sizes of each workload")
    parser.add_argument("--held-out", action="store_true")
    parser.add_argument("--compilers", type=int, default=COMPILERS, help="0 if caches are warm")
    parser.add_argument("-o", "--output", type=Path)
    options, started = parser.parse_args(), time.monotonic()
    held_out, system = options.held_out, hetsim.load_system(options.system)
    suffix = ".held-out.json" if held_out else ".profiles.json"
    output = options.output or options.system.with_suffix(suffix)
    declared = [load_workload(each) for each in (HELD_OUT if held_out else suite())]
    sized: list[Workload] = [] if held_out else list(declared)
    sized += draw_sizes(declared, system, options.drawn * len(declared), options.seed)
    if options.compilers:
        jobs = [
            (options.system, w.origin, dict(w.params), held_out) for w in sized[: len(declared)]
        ]
        for problem in ahead(prepare, jobs, options.compilers):
            print(f"FAILED: {problem}")
    harness, profiles = Harness(system), list[Profile]()
    for start in range(0, len(sized), BATCH):
        print(f"{time.monotonic() - started:5.1f} s  {start} of {len(sized)} done", flush=True)
        with ThreadPoolExecutor() as pool:
            trials = list(pool.map(partial(loaded, harness), sized[start : start + BATCH]))
        for index, trial in enumerate(trials, start):
            always = held_out or index < len(declared)
            entered(trial, always or cpu_may_take_part(trial.workload, system))
        time_together(trials, Rule(ROUNDS, ROUNDS, seconds=1.5 if held_out else 2.5))
        profiles += [trial.profile() for trial in trials]
        write_record(output, Profiles(tuple(profiles)))
        del trials, trial
    print(f"{time.monotonic() - started:5.1f} s  seed {options.seed}: wrote {output}")


if __name__ == "__main__":
    main()
