"""Measures `hetsim subset`: its speed, its recovery of known clusters, and its validation.

python benchmarks/subset.py speed | planted | validation | bench

`bench` repeats that validation with `hetsim bench`'s whole search, streams and co-runs included.
"""

import csv
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from hetsim.studies.bench.study import bench
from hetsim.studies.subset.study import subset


def write(path: Path, names: list[str], values: np.ndarray, german: bool = False) -> Path:
    decimal = "," if german else "."
    with path.open("w", newline="") as file:
        writer = csv.writer(file, delimiter=";" if german else ",")
        writer.writerow(["workload", *(f"m{column}" for column in range(values.shape[1]))])
        for name, row in zip(names, values.tolist(), strict=True):
            writer.writerow([name, *(f"{v:.9g}".replace(".", decimal) for v in row)])
    return path


def timed(*arguments: object) -> str:
    """The best of three whole processes."""
    runs = []
    for _ in range(3):
        start, before = time.perf_counter(), resource.getrusage(resource.RUSAGE_CHILDREN)
        command = [sys.executable, "-m", "hetsim", "subset", *map(str, arguments)]
        subprocess.run(command, check=True, capture_output=True)
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        cpu = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
        runs.append((time.perf_counter() - start, cpu))
    return "{:.2f} s, of which {:.2f} s on a CPU".format(*min(runs))


def speed(folder: Path) -> None:
    rng, names = np.random.default_rng(0), [f"w{row}" for row in range(2000)]
    noise = rng.normal(size=(2000, 200))
    clustered = rng.normal(size=(20, 200))[rng.integers(20, size=2000)] + 0.3 * noise
    for label, values, german in (
        ("20 clusters", clustered, False),
        ("pure noise", noise, False),
        ("20 clusters, with decimal commas", clustered, True),
    ):
        print(f"2,000 by 200, {label}: {timed(write(folder / 't.csv', names, values, german))}")
    print(f"the suite, with its validation: {timed()}")


def planted(folder: Path, tables: int = 200) -> None:
    """Each table has its own shape, order of rows, and scale and offset of every column."""
    rng, given, unasked = np.random.default_rng(0), 0, 0
    for _ in range(tables):
        count, width = rng.integers(2, 13), rng.integers(8, 60)
        labels = rng.permutation(np.repeat(range(count), rng.integers(3, 15, count)))
        values = rng.normal(size=(count, width))[labels]
        values += 0.15 * rng.normal(size=values.shape) + rng.normal(0, 50, width)
        names = [f"w{row}" for row in range(len(labels))]
        path = write(folder / "t.csv", names, values * 10.0 ** rng.integers(-9, 10, width))
        truth = {frozenset(np.compress(labels == label, names)) for label in range(count)}
        found = [{frozenset(c.members) for c in subset(path, k=k).clusters} for k in (count, None)]
        given, unasked = given + (found[0] == truth), unasked + (found[1] == truth)
    print(f"of {tables} tables, recovered exactly: {given} with -k, {unasked} without")


def validation(_: Path) -> None:
    done = subset()
    assert done.validation
    print(f"{len(done.clusters)} of {len(done.geometry.space.workloads)}: {done.weights}")
    for mode in ("copy", "fastest", ""):
        trials = [trial for trial in done.validation.trials if mode in trial.mode]
        errors = np.abs([trial.error for trial in trials])
        print(
            f"{mode or 'both'}: mean {errors.mean():.1%}, worst {errors.max():.1%}, "
            f"{(errors <= 0.05).sum()} of {len(errors)} within 5%; "
            f"random {np.mean([trial.random_error for trial in trials]):.1%}"
        )


def through_bench(folder: Path) -> None:
    done = subset(output=folder / "subset.json")
    assert done.validation
    reference, errors = done.validation.reference, []
    for system in dict.fromkeys(trial.system for trial in done.validation.trials):
        pairs = [
            bench(*given, system=[reference, system]).systems
            for given in ([], [folder / "subset.json"])
        ]
        whole, part = (base.means.seconds / own.means.seconds for base, own in pairs)
        errors.append(abs(part / whole - 1))
        print(f"{system}: whole {whole:.3g}×, subset {part:.3g}×, {part / whole - 1:+.1%}")
    print(f"mean {np.mean(errors):.1%}, worst {max(errors):.1%}")


if __name__ == "__main__":
    parts = {"speed": speed, "planted": planted, "validation": validation, "bench": through_bench}
    with tempfile.TemporaryDirectory() as scratch:
        for part in sys.argv[1:] or parts:
            parts[part](Path(scratch))
