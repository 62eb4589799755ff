"""The main job on whatever device is here, and discovery among broken drivers."""

import json
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from msgspec import structs

import hetsim
from hetsim.core.plan import Timings
from hetsim.core.strategy import Strategy
from hetsim.core.workload.data import check_outputs
from hetsim.measure import driver_checks
from hetsim.measure.harness import BenchmarkCase, Harness
from hetsim.measure.rounds import Rule
from hetsim.opencl import discovery
from hetsim.opencl.executor import Job
from hetsim.prediction.search_space import Settings
from hetsim.studies.run import run_in

ROOT = Path(__file__).parents[2]
BLUR = ROOT / "examples" / "blur" / "blur.toml"
SHARED_BLUR = ROOT.parent / "shared" / "examples" / "blur.toml"


@pytest.fixture(scope="module")
def harness(machine):
    harness = Harness(machine=machine)
    harness.system, harness.zero_copy = None, True
    return harness


def test_calibrate_run_predict_and_validate(cli, real_machine, tmp_path, monkeypatch):
    monkeypatch.setenv("HETSIM_HOME", str(tmp_path))
    status, _, err = cli("validate", "--quick", "--system", "h100", "--halves")
    assert (status, "hetsim calibrate" in err) == (2, True)
    assert cli("calibrate", "--quick")[0] == 0
    assert socket.gethostname() not in (tmp_path / "local.toml").read_text().split()
    small = [BLUR, "--param", "rows=300", "--json"]
    before = json.loads(cli("predict", *small, "--system", "local")[1])
    measured = json.loads(cli("run", *small, "--rounds", 3)[1])["results"][-1]
    predicted = json.loads(cli("predict", *small, "--system", "local")[1])
    assert set(predicted["kernel_times"].values()) == {"profiled"}
    assert before["results"][-1]["seconds"] == pytest.approx(measured["predicted_seconds"])
    record, plot = tmp_path / "record.json.gz", tmp_path / "plot.png"
    status, out, _ = cli(
        "validate",
        BLUR,
        "--sizes",
        2,
        "--rounds",
        3,
        "--seed",
        7,
        "-o",
        record,
        "--json",
        "--plot",
        plot,
    )
    assert (status, plot.exists()) == (0, True)
    assert (
        json.loads(cli("validate", "--from", record, "--json")[1])["scores"]
        == json.loads(out)["scores"]
    )


@pytest.mark.parametrize("path", [BLUR, SHARED_BLUR])
def test_every_mode_of_a_toml_workload_agrees(harness, path):
    if not path.exists():
        pytest.skip("the shared examples are not beside the checkout")
    workload = hetsim.load_workload(path, {"rows": 61, "cols": 47})
    answer = run_in(harness, workload, Settings(), Rule(1, 1))
    assert [r.mode for r in answer.results] == [
        "copy",
        "copy",
        "streams",
        "zero-copy",
        "co-run",
        "cpu",
    ]


def test_a_run_says_when_nothing_checked_its_output(harness):
    workload = structs.replace(hetsim.load_workload(BLUR, {"rows": 61}), reference=None)
    notes = run_in(harness, workload, Settings(mode="cpu"), Rule(1, 1)).notes
    assert "outputs not checked, because the workload has no reference function" in " ".join(notes)


def test_a_missing_halo_is_caught(harness):
    workload = hetsim.load_workload(BLUR, {"rows": 61, "cols": 47})
    buffers = {**workload.buffers, "image": structs.replace(workload.buffers["image"], halo=0)}
    trial = BenchmarkCase(harness, structs.replace(workload, buffers=buffers))
    with pytest.raises(hetsim.NotApplicableError, match="declare halo = 1"):
        trial.add(Strategy("streams", streams=2, chunks=3))
    # Where the analysis of the source misses it, the check of the outputs does not.
    trial._timings = Timings()
    trial.add(Strategy("copy"))
    with pytest.raises(hetsim.DeviceError, match="'result' is wrong"):
        trial.add(Strategy("streams", streams=2, chunks=3))


def test_zero_copy_is_never_imitated(harness, monkeypatch):
    monkeypatch.setattr(harness, "zero_copy", False)
    answer = run_in(harness, hetsim.load_workload("pipeline", size="small"), Settings(), Rule(1, 1))
    assert "no zero-copy" in answer.skipped["zero-copy"]


def test_a_slow_event_clock_is_found_and_corrected(machine, monkeypatch):
    trace = Job.trace
    monkeypatch.setattr(Job, "trace", lambda job: trace(job, {"gpu": 1 / 42, "cpu": 1 / 42}))
    assert driver_checks.clock_scales(machine)["cpu"] > 30


def test_outputs_are_compared_soundly():
    wanted = {"x": np.array([1.0, 100.0, np.inf], np.float32)}
    assert check_outputs({"x": np.array([1.005, 100, np.inf], np.float32)}, wanted, 1e-4) < 1e-4
    for wrong in ([1, np.nan, np.inf], [1.02, 100, np.inf], [1, 100, 0]):
        with pytest.raises(hetsim.DeviceError):
            check_outputs({"x": np.array(wrong, np.float32)}, wanted, 1e-4)


def devices_with(**environment):
    command = [sys.executable, "-m", "hetsim", "devices", "--json"]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    return json.loads(done.stdout)["devices"]


@pytest.mark.skipif(
    sys.platform != "linux" or not shutil.which("cc"), reason="needs Linux and a C compiler"
)
def test_a_driver_that_crashes_on_loading_is_survived(real_machine, tmp_path):
    source, library = tmp_path / "broken.c", tmp_path / "libbroken.so"
    source.write_text(
        "void abort(void); __attribute__((constructor)) void start(void) { abort(); }"
    )
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, source], check=True)
    found = devices_with(OCL_ICD_FILENAMES=f"{library}:{os.environ.get('OCL_ICD_FILENAMES', '')}")
    assert any("crashes" in d["problem"] and d["name"] == library.name for d in found)
    assert not found[0]["problem"]


def test_a_driver_that_is_registered_twice_is_listed_once(real_machine):
    twice = os.pathsep.join(2 * [*discovery._named_drivers(), *discovery._registered_drivers()])
    assert len(devices_with(OCL_ICD_FILENAMES=twice)) == len(hetsim.devices())


def test_a_device_that_crashes_does_not_hide_the_next(monkeypatch):
    listing = {"devices": [{"name": "bad", "kind": "gpu"}, {"name": "good", "kind": "cpu"}]}

    def child(environment, skip):
        return [listing, *([{"identity": "|good|0", "problem": ""}] if skip else [])]

    monkeypatch.setattr(discovery, "_trial", child)
    assert ["crashed" in device.problem for device in discovery._try_devices({})] == [True, False]


def test_with_no_device_the_fix_is_named(cli, monkeypatch):
    monkeypatch.setattr("hetsim.opencl.discovery.discover", tuple)
    status, _, err = cli("devices")
    assert (status, "pocl-opencl-icd" in err, "'cpu' extra" in err) == (1, True, True)
