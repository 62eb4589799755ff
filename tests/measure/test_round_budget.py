"""Rounds fit a time budget, sizes suit a slow GPU, and unwritten elements are not compared."""

import random
from types import SimpleNamespace

import numpy as np
import pytest

import hetsim
from hetsim.core.strategy import Strategy
from hetsim.core.timeline import Timeline
from hetsim.measure import harness
from hetsim.measure.expected import Expected
from hetsim.measure.harness import BenchmarkCase, Harness, time_together
from hetsim.measure.rounds import budget, exactly, uncertainty
from hetsim.opencl.executor import Job
from hetsim.studies.validate.cases import draw_strategies, shortened
from hetsim.studies.validate.record import Omission, described

COPY, CPU = Strategy("copy"), Strategy("cpu")


@pytest.fixture
def slow_cpu(machine, monkeypatch):
    """A trial on a fake clock, whose runs take about 10 ms on the GPU and 2 s on the CPU."""
    trial = BenchmarkCase(Harness(machine=machine), hetsim.load_workload("pipeline", size="small"))
    trial.add(COPY)
    trial.add(CPU)
    log, noise = [], random.Random(0)

    def run(job):
        log.append(2.0 if "cpu" in job.devices else noise.uniform(0.005, 0.015))
        return log[-1]

    monkeypatch.setattr(Job, "run", run)
    monkeypatch.setattr(Job, "trace", lambda job, _=None: Timeline(run(job)))
    monkeypatch.setattr(harness, "time", SimpleNamespace(monotonic=lambda: sum(log)))
    trial.add_solo("cpu")
    return trial, log


def test_a_slow_case_drops_out_and_a_fast_one_keeps_its_rounds(slow_cpu):
    trial, log = slow_cpu
    reports = []
    assert trial.pilot(CPU) == 2
    time_together([trial], budget(5.0), progress=lambda *_: reports.append(sum(log)))
    assert (len(trial.times[COPY]), len(trial.times[CPU])) == (21, 1)
    assert trial.trace(CPU).seconds == 2
    assert log.count(2.0) == 3  # twice alone, and once timed
    assert reports[0] == 4


def test_a_chosen_number_of_rounds_is_obeyed_however_slow(slow_cpu):
    trial, _ = slow_cpu
    time_together([trial], exactly(9))
    assert [len(times) for times in trial.times.values()] == [9, 9]


def test_one_or_two_runs_do_not_claim_to_be_exact():
    assert (uncertainty([2.0]), uncertainty([2.0, 2.0]), uncertainty([2.0] * 3)) == (0.2, 0.1, 0)


def test_a_size_that_measures_slow_is_made_smaller():
    matmul = hetsim.load_workload("matmul", {"rows": 1000, "cols": 1000, "depth": 700})
    assert shortened(matmul, 0.1).params == matmul.params
    assert shortened(matmul, 0.16).params == {"rows": 250, "cols": 1000, "depth": 700}
    assert shortened(matmul, 9.0).params == {"rows": 250, "cols": 500, "depth": 350}
    pipeline = hetsim.load_workload("pipeline", {"n": 5_000_000, "intensity": 8000})
    assert shortened(pipeline, 160.0).params == {"n": 78_125, "intensity": 125}


def test_pageable_copies_are_drawn_without_a_link():
    system, pipeline = hetsim.load_system("uhd630"), hetsim.load_workload("pipeline")
    assert Strategy("copy", "pageable") in draw_strategies(random.Random(0), pipeline, system, None)


def test_a_mode_that_was_never_measured_is_named_with_its_reason():
    omissions = [Omission(name, "zero-copy", "the driver copies") for name in "ab"]
    omissions += [Omission("a", mode, "too slow", routine=True) for mode in ("co-run", "cpu")]
    assert described(omissions, "ab", ["copy", "co-run"]) == (
        "every workload in zero-copy: the driver copies",
        "a in cpu: too slow",
    )


@pytest.mark.parametrize("element", ["float32", "float64", "int16"])
def test_unwritten_elements_are_not_compared(element):
    workload = SimpleNamespace(buffers={"y": hetsim.Buffer(element, [4], "out")})
    first = np.array([0, 1, 2, 3], element)
    first[:1].view(np.uint8)[:] = 0xFF
    expected = Expected.from_run({"y": first}, workload)
    expected.check({"y": np.array([77, 1, 2, 3], element)}, 1e-4)
    with pytest.raises(hetsim.DeviceError, match="wrong in 1 of 4"):
        expected.check({"y": np.array([77, 1, 2, 4], element)}, 1e-4)


def test_computed_nans_and_an_output_that_nothing_wrote_are_errors():
    workload = SimpleNamespace(buffers={"y": hetsim.Buffer("float32", [2], "out")})
    with pytest.raises(hetsim.DeviceError, match="has NaNs"):
        Expected.from_run({"y": np.array([1, np.nan], np.float32)}, workload)
    with pytest.raises(hetsim.DeviceError, match="no element"):
        Expected.from_run({"y": np.full(2, -1, np.int32).view(np.float32)}, workload)
