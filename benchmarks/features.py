"""What `hetsim features` costs, and how well features carry to other sizes.

python benchmarks/features.py cost [WORKLOAD]...    time and memory, at 1 and 10 times the grid
python benchmarks/features.py sizes [WORKLOAD]...   rescaled against freshly extracted features
python benchmarks/features.py sample [WORKLOAD]...  the sample against one four times as large
python benchmarks/features.py ship                  rewrite each stale kernels/*/features.json
"""

import contextlib
import random
import statistics
import sys
import threading

import psutil

from hetsim.core.features import Features, WorkloadFeatures
from hetsim.core.files import read_record
from hetsim.core.workload.files import load_workload, suite
from hetsim.kernel_analysis.extraction import Extraction
from hetsim.kernel_costs.resized_features import rescaled
from hetsim.kernel_costs.stored_features import BESIDE, content_key
from hetsim.studies.features import TIME_LIMIT, features


def measured(workload):
    """CPU seconds for each step, and the sampling process's peak memory less mapped files."""
    peak, done = 0, threading.Event()

    def watch():
        nonlocal peak
        while not done.wait(0.02):
            with contextlib.suppress(psutil.Error):
                for child in psutil.Process().children():
                    if "Sampler" in " ".join(child.cmdline()):
                        memory = child.memory_info()
                        peak = max(peak, memory.rss - getattr(memory, "shared", 0))

    watcher, extraction = threading.Thread(target=watch), Extraction(workload, TIME_LIMIT)
    watcher.start()
    try:
        extraction.run()
    finally:
        done.set()
        watcher.join()
    return list(extraction.spent.values()), peak


def cost(names):
    """The time of the first kernel includes starting the child process."""
    print(f"{'':14}{'slowest kernel, s':>20}{'peak, MB':>16}   (1× and 10× the grid)")
    rows = []
    for name in names:
        workload = load_workload(name)
        # A workload that does not divide is a square of its first parameter.
        grows, factor = (
            (workload.divide, 10) if workload.divide else (next(iter(workload.params)), 3.25)
        )
        larger = load_workload(name, {grows: int(factor * workload.params[grows])})
        rows.append([measured(workload), measured(larger)])
        (few, low), (many, high) = rows[-1]
        print(
            f"{name:14}{max(few):10.2f}{max(many):10.2f}{low / 1e6:8.0f}{high / 1e6:8.0f}",
            flush=True,
        )
    for label, runs in zip(("1×", "10×"), zip(*rows, strict=True), strict=True):
        times = [seconds for spent, _ in runs for seconds in spent]
        print(
            f"{label}: {len(times)} steps, median {statistics.median(times):.2f} s, "
            f"sum {sum(times):.1f} s, worst {max(times):.2f} s; "
            f"peak {max(peak for _, peak in runs) / 1e6:.0f} MB"
        )


def headline(step: Features):
    total = step.total()
    return {
        "issued": sum(step.amounts.issued.values()),
        "sectors": total.sectors,
        "group_sectors": total.group_sectors,
        "footprint": total.footprint,
    }


def errors(found, true):
    """For each amount, the error of the workload's total over its launches, with no cancelling."""
    pairs = [(headline(found[key]), headline(step), step.launches) for key, step in true.items()]
    return {
        amount: sum(n * abs(a[amount] - b[amount]) for a, b, n in pairs)
        / sum(n * b[amount] for _, b, n in pairs)
        for amount in pairs[0][0]
    }


def summarise(label, cases):
    for amount in next(iter(cases.values())):
        values = {name: case[amount] for name, case in cases.items()}
        worst = max(values, key=values.get)
        print(
            f"{label:8}{amount:14} median {statistics.median(values.values()):6.1%}  "
            f"mean {statistics.fmean(values.values()):6.1%}  worst {values[worst]:6.1%} ({worst})"
        )


def sizes(names):
    rng, cases = random.Random(0), {"drawn": {}, "large": {}, "eighth": {}}
    for name in names:
        workload, base = load_workload(name), features(name)
        drawn = {p: rng.randint(*r) for p, r in workload.ranges.items() if isinstance(r[0], int)}
        divided = workload.divide or next(iter(workload.params))
        for label, other in (
            ("drawn", load_workload(name, drawn)),
            ("large", load_workload(name, size="large")),
            ("eighth", load_workload(name, {divided: workload.params[divided] // 8})),
        ):
            true = Extraction(other, TIME_LIMIT).run()
            cases[label][name] = found = errors(rescaled(base, other).steps, true)
            print(f"{name:14}{label:8}", *(f"{e:7.1%}" for e in found.values()), flush=True)
    for label, found in cases.items():
        summarise(label, found)


def sample(names):
    cases = {}
    for name in names:
        steps = Extraction(load_workload(name), 8 * TIME_LIMIT, effort=4).run()
        cases[name] = errors(features(name).steps, steps)
        print(f"{name:14}", *(f"{e:7.1%}" for e in cases[name].values()), flush=True)
    summarise("sample", cases)


def ship(names):
    for name in names:
        workload = load_workload(name)
        file = workload.origin.with_name(BESIDE)
        old = read_record(file, WorkloadFeatures) if file.exists() else None
        if not old or (old.fingerprint, old.params) != (content_key(workload), workload.params):
            features(workload, refresh=True, output=file)
            print(file, flush=True)


if __name__ == "__main__":
    tasks = {task.__name__: task for task in (cost, sizes, sample, ship)}
    if len(sys.argv) < 2 or sys.argv[1] not in tasks:
        sys.exit(__doc__)
    tasks[sys.argv[1]](sys.argv[2:] or list(suite()))
