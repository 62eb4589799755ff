"""A kernel that crashes or hangs a driver costs `validate` and `bench` that workload only."""

import json
import os
import threading
from functools import partial

import pytest
from msgspec import structs

import hetsim
from hetsim.core.strategy import Strategy
from hetsim.core.system.files import write_system
from hetsim.measure import attempts, harness, isolation
from hetsim.measure.attempts import Attempts
from hetsim.measure.harness import BenchmarkCase, Harness
from hetsim.measure.isolation import ChildFailedError, Status
from hetsim.opencl.discovery import machine_name

# One work-item misbehaves, which the analysis of a few sampled work-groups does not meet.
BODIES = {
    "good": "y[i] = 2 * x[i];",
    "crashes": "y[i + (i == 123456 ? 1L << 44 : 0)] = x[i];",
    "hangs": "while (i == 123456 && *(volatile global const float *)x < 2) y[i]++;",
}
WORKLOAD = """format = 1
[params]
n = 262144
[buffers]
x = {{ type = "float32", shape = ["n"], role = "in" }}
y = {{ type = "float32", shape = ["n"], role = "out" }}
[[steps]]
source = "{name}.cl"
kernel = "k"
args = ["x", "y"]
global = ["n"]
local = [64]
flops = "n"
"""


@pytest.fixture
def files(tmp_path):
    for name, body in BODIES.items():
        head = "kernel void k(global const float *x, global float *y)"
        (tmp_path / f"{name}.cl").write_text(f"{head} {{ int i = get_global_id(0); {body} }}")
        (tmp_path / f"{name}.toml").write_text(WORKLOAD.format(name=name))
    return {name: tmp_path / f"{name}.toml" for name in BODIES}


@pytest.fixture
def on_the_cpu(real_machine):
    if "gpu" in real_machine.devices:
        pytest.skip("a crashing or endless kernel could disturb a real GPU's other users")
    return real_machine


@pytest.fixture
def system(on_the_cpu, tmp_path):
    """A calibration of this machine, with the figures of another."""
    name = machine_name(on_the_cpu.devices, False)
    borrowed = structs.replace(hetsim.load_system("m4-max"), machine=name, gpu=None, chip=None)
    write_system(tmp_path / "system.toml", borrowed)
    return tmp_path / "system.toml"


def test_validate_names_a_crashing_workload_and_scores_the_others(cli, files, system):
    options = "--system", system, "--sizes", 2, "--rounds", 3, "--json"
    status, out, _ = cli("validate", files["crashes"], files["good"], *options)
    answer = json.loads(out)
    assert (status, answer["rounds"]) == (0, 3)
    assert [case["workload"] for case in answer["cases"]] == ["good"]
    assert answer["skipped"][0].startswith(f"{files['crashes']}: the driver crashed")


def test_measuring_nothing_is_an_error_with_the_causes(cli, files, system):
    status, out, err = cli("validate", files["good"], "--system", system, "--mode", "zero-copy")
    assert (status, out) == (1, "")
    assert f"nothing could be measured: {files['good']} in zero-copy: the calibration has" in err


def test_bench_survives_a_hang_with_a_driver_open_in_the_caller(on_the_cpu, files, monkeypatch):
    monkeypatch.setattr(attempts, "TIME_LIMIT", 3)
    good, factor = hetsim.load_workload(files["good"]), 2
    good = structs.replace(good, reference=lambda inputs, _: {"y": factor * inputs["x"]})
    [found] = hetsim.bench(good, files["hangs"], measure=True, rounds=2).systems
    assert [score.workload for score in found.scores] == ["good"]
    assert "had not ended after 3 s" in found.unusable["hangs"]


def attempted(monkeypatch, fails):
    """What each process was asked for. `fails` gives the status at which one crashes, or None."""
    asked = []

    def isolated(task, *_):
        attempt = task.args[0]
        asked.append(("".join(sorted(attempt.wanted)), "".join(attempt.without_cpu)))
        if status := fails(attempt):
            raise ChildFailedError(status, hetsim.DeviceError("it crashed"))
        yield

    monkeypatch.setattr(attempts, "isolated", isolated)
    tried = Attempts(dict.fromkeys("abc", hetsim.load_workload("pipeline")), None, lambda *_: None)
    list(tried.run(print))
    return asked, set(tried.lost)


def test_a_workload_is_not_blamed_for_memory_that_another_corrupted(monkeypatch):
    def fails(attempt):
        return {"a", "b"} <= attempt.wanted and Status(workload="b", several=True)

    assert attempted(monkeypatch, fails) == ([("abc", ""), ("b", ""), ("ac", "")], set())


def test_the_other_workloads_stay_together_after_a_crash(monkeypatch):
    def fails(attempt):
        return "b" in attempt.wanted and Status(workload="b", several=len(attempt.wanted) > 1)

    assert attempted(monkeypatch, fails) == ([("abc", ""), ("b", ""), ("ac", "")], {"b"})


def test_a_crash_on_the_cpu_beside_a_gpu_costs_only_the_cpu(monkeypatch):
    def fails(attempt):
        status = Status(workload="b", on_cpu=True, several=len(attempt.wanted) > 1)
        return "b" not in attempt.without_cpu and status

    assert attempted(monkeypatch, fails) == ([("abc", ""), ("b", ""), ("abc", "b")], set())


def test_a_cpu_device_that_fails_is_left_out_beside_a_gpu(machine, monkeypatch):
    def kernel(*_):
        raise hetsim.DeviceError("its compiler failed")

    trial = BenchmarkCase(Harness(machine=machine), hetsim.load_workload("pipeline", size="small"))
    monkeypatch.setattr(machine["cpu"], "kernel", kernel)
    for use_the_cpu in (partial(trial.add_solo, "cpu"), partial(trial.add, Strategy("cpu"))):
        with pytest.raises(hetsim.NotApplicableError, match="CPU's device, its compiler failed"):
            use_the_cpu()
    trial.add(Strategy("copy"))
    assert list(trial.times) == [Strategy("copy")]


def test_a_calibration_applies_when_its_cpu_device_has_gone(machine):
    gpu_alone = harness.Machine({"gpu": machine["gpu"]})
    both = structs.replace(hetsim.load_system("h100"), machine=machine_name(machine.devices, False))
    assert Harness(both, machine=gpu_alone).name == both.machine


def test_an_error_in_a_workloads_own_function_reaches_the_caller():
    def task(progress):
        yield os.getpid()
        raise ZeroDivisionError

    items = isolation.isolated(task, 60, lambda *_: None)
    assert next(items) != os.getpid()
    with pytest.raises(ZeroDivisionError):
        next(items)


def test_a_function_that_cannot_be_sent_is_refused_with_a_remedy(files):
    holds_a_lock = partial(print, threading.Lock())
    workload = structs.replace(hetsim.load_workload(files["good"]), reference=holds_a_lock)
    with pytest.raises(hetsim.InputError, match="put the workload in a Python file"):
        hetsim.bench(workload, measure=True)
