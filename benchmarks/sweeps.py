"""How fast and how close sweeps and `tune` are. Needs no device, but a quiet machine.

python benchmarks/sweeps.py [accuracy] [thrift] [cores] [tune]
"""

import os
import statistics
import sys
import time
from unittest.mock import patch

import numpy as np
from msgspec import structs
from speeds.sweeps import PLANE, SPACE
from speeds.timing import HETSIM, python

from hetsim.core.workload.files import suite
from hetsim.prediction.effort import Effort
from hetsim.studies.tune import tune
from hetsim.studies.whatif.grid import run_sweep
from hetsim.studies.whatif.question import sweep_of
from hetsim.studies.whatif.spec import Study
from hetsim.studies.whatif.workers import Workers

SHARED = {"memory.bandwidth": "30..3000GB/s", "gpu.clock": "0.1x..2x"}


def accuracy() -> None:
    """How often the closed form is within 5% of the simulator."""
    for arch, vary, points in (("discrete", SPACE, 12), ("integrated", SHARED, 40)):
        shares, errors = {}, []
        for name in suite():
            study = Study(name, system="h100", arch=arch, vary=vary, points=points)
            own = np.abs(run_sweep(structs.replace(sweep_of(study), checks=40)).errors)
            shares[name] = np.mean(own <= 0.05)
            errors += list(own)
        worst = min(shares, key=shares.__getitem__)
        print(
            f"{arch}: {np.mean(np.less_equal(errors, 0.05)):.1%} of {len(errors)} points within "
            f"5%; mean {np.mean(errors):.1%}, worst {max(errors):.0%}; least for {worst}, "
            f"{shares[worst]:.0%}"
        )


def thrift() -> None:
    """What leaving out plans of little worth costs, against leaving out none that may gain."""
    losses = {}
    for name in suite():
        sweep = structs.replace(
            sweep_of(Study(name, system="h100", vary=SPACE, points=12)), checks=0
        )
        with patch("hetsim.studies.whatif.evaluate.GRID", Effort(1e-6)):
            thorough = run_sweep(sweep).seconds
        losses[name] = run_sweep(sweep).seconds / thorough - 1
    every, worst = np.array([*losses.values()]), max(losses, key=lambda name: losses[name].mean())
    print(
        f"worse than the best plan: mean {every.mean():.2%}, 99th percentile "
        f"{np.quantile(every, 0.99):.1%}; most for {worst}, {losses[worst].mean():.2%}"
    )


def cores() -> None:
    """The speed-up of a simulated sweep on two cores over one."""
    sweep = sweep_of(Study("matmul", system="h100", vary=PLANE, points=32, method="simulator"))
    seconds, busy = {}, {}
    for jobs in (2, 1):
        started, before = time.perf_counter(), sum(os.times()[:4])
        run_sweep(sweep, Workers(jobs), keep=True)
        seconds[jobs], busy[jobs] = time.perf_counter() - started, sum(os.times()[:4]) - before
    print(
        f"1,024 simulated points: {seconds[1]:.1f} s on one core, {seconds[2]:.1f} s on two: "
        f"{seconds[1] / seconds[2]:.2f}x ({busy[1]:.1f} s and {busy[2]:.1f} s of CPU)"
    )


def tuning() -> None:
    """The time of `hetsim tune` on each workload of the suite."""
    seconds = {name: python(*HETSIM, "tune", name, "--system", "h100").seconds for name in suite()}
    slowest = max(seconds, key=seconds.__getitem__)
    started = time.perf_counter()
    tried = tune(slowest, system="h100").tried
    print(
        f"tune, as a command: median {statistics.median(seconds.values()):.2f} s, at most "
        f"{seconds[slowest]:.2f} s ({slowest}: {tried} plans, "
        f"{time.perf_counter() - started:.2f} s from Python)"
    )


if __name__ == "__main__":
    parts = {"accuracy": accuracy, "thrift": thrift, "cores": cores, "tune": tuning}
    for part in sys.argv[1:] or parts:
        parts[part]()
