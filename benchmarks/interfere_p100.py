"""The simulator on the P100 runs of Carvalho et al., given when each kernel really started.

python benchmarks/interfere_p100.py kernels-P100.db

`hetsim interfere --evaluate` scores the authors' labels. Those depend on when each launch reached
the device, which this takes from the data, so that what is left to predict is the sharing. A solo
time is the kernel's median in the runs that did not overlap.
"""

import sqlite3
import sys
from pathlib import Path
from statistics import fmean, median

from msgspec import structs

import hetsim
from hetsim.core.plan import Plan
from hetsim.importers.tables.launch_configs import read_pairs
from hetsim.model.simulator.streams import simulate
from hetsim.studies.interfere.kernels import ColocatedKernel, of_requests
from hetsim.studies.interfere.together import summarise

RUNS = """SELECT k1_start, k1_end, a.mangledName, k2_start, k2_end, b.mangledName
FROM concurrent_experiment JOIN Kernels a ON a._id_ = id_kernel1
JOIN Kernels b ON b._id_ = id_kernel2"""


def simulated(first: ColocatedKernel, second: ColocatedKernel, lag: float) -> float:
    kernels = {"0": first, "1": second}
    launches = tuple(
        structs.replace(kernel.longest, queue=queue, issue=0.0, gap=lag * int(queue))
        for queue, kernel in kernels.items()
    )
    demands = {queue: t.demands()[id(t.longest)] for queue, t in kernels.items()}
    timeline = simulate(Plan((launches,)), first.system, demand=lambda c: demands[c.queue])
    return summarise(timeline.spans, list(kernels)).seconds


def main(path: Path) -> None:
    rows = sqlite3.connect(f"file:{path}?immutable=1", uri=True).execute(RUNS).fetchall()
    runs = [sorted((row[:3], row[3:])) for row in rows]
    apart = [(a, b) for a, b in runs if b[0] >= a[1]]
    solos: dict[str, list[float]] = {}
    for start, end, name in (kernel for run in apart for kernel in run):
        solos.setdefault(name, []).append((end - start) * 1e-9)
    alone = {name: median(times) for name, times in solos.items()}
    distinct = dict.fromkeys(pair.first for pair in read_pairs(path)[0])
    requests = [structs.replace(request, seconds=alone[request.name]) for request in distinct]
    kernels = {kernel.name: kernel for kernel in of_requests(requests, hetsim.load_system("p100"))}
    errors = []
    for (start, end, a), (later, later_end, b) in runs:
        if later < end:
            lag, true = (later - start) * 1e-9, (max(end, later_end) - start) * 1e-9
            model = simulated(kernels[a], kernels[b], lag)
            guesses = model, alone[a] + alone[b], max(alone[a], lag + alone[b])
            errors.append([guess / true - 1 for guess in guesses])
    swapped, idle = fmean(r[3] < r[0] for r in rows), median(b[0] - a[1] for a, b in apart) / 1e3
    print(f"{len(runs):,} runs; the second kernel started first in {swapped:.0%}")
    print(f"{len(apart) / len(runs):.0%} did not overlap, with a median gap of {idle:.0f} us")
    print(f"the joint time of the other {len(errors):,}:")
    for name, values in zip(("simulator", "sum", "max"), zip(*errors, strict=True), strict=True):
        print(f"  {name}: mean error {fmean(map(abs, values)):.1%}, mean bias {fmean(values):+.1%}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
