"""What the speed benchmarks share: a row of the report, and ways to time a call or a process."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from statistics import median
from typing import NamedTuple

import psutil

POLL_SECONDS = 0.01
HETSIM = ("-m", "hetsim")


class Row(NamedTuple):
    """One line of the report."""

    what: str  # the benchmark
    figure: str  # its measured result
    target: str = ""
    met: bool | None = None  # None if there is no target


class Usage(NamedTuple):
    """What a process and its workers used."""

    seconds: float  # wall time
    cpu: float  # CPU seconds
    megabytes: float  # their peak resident memory together

    def __str__(self) -> str:
        return f"{self.seconds:.2f} s ({self.cpu:.2f} s of CPU), {self.megabytes:.0f} MB"

    def judged(self, what: str, seconds: float, megabytes: float | None = None) -> Row:
        target = f"<= {seconds} s, {megabytes} MB" if megabytes else f"<= {seconds} s"
        met = self.seconds <= seconds and self.megabytes <= (megabytes or self.megabytes)
        return Row(what, str(self), target, met)


def cpu_seconds(work: Callable[[], object]) -> float:
    """The CPU seconds that `work` takes, including any workers that it starts and ends."""
    start = time.process_time() + sum(os.times()[2:4])
    work()
    return time.process_time() + sum(os.times()[2:4]) - start


def python(*arguments: object, runs: int = 1) -> Usage:
    """Run Python with these arguments `runs` times, and return the median usage."""
    line = [sys.executable, *map(str, arguments)]
    return Usage(*map(median, zip(*(_process(line) for _ in range(runs)), strict=True)))


def _process(line: Sequence[str]) -> Usage:
    variables = {k: v for k, v in os.environ.items() if k != "PYTHONDONTWRITEBYTECODE"}
    started, before, peak, polls = time.perf_counter(), sum(os.times()[2:4]), 0, 0
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    process, workers = psutil.Popen(line, env=variables, **quiet), []
    while process.poll() is None:
        polls += 1
        with suppress(psutil.Error):
            if polls % 10 == 0:  # Listing the children is slow.
                workers = process.children(recursive=True)
            peak = max(peak, sum(each.memory_info().rss for each in (process, *workers)))
        time.sleep(POLL_SECONDS)
    if process.returncode:
        raise SystemExit(f"failed: {' '.join(line)}")
    return Usage(time.perf_counter() - started, sum(os.times()[2:4]) - before, peak / 1e6)
