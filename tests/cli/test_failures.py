"""Crashes, interrupts, full disks and the like, each for real, on a command in its own process."""

import errno
import gzip
import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest
from msgspec import structs

import hetsim
from hetsim.calibrate import sampling
from hetsim.calibrate.samples import Samples
from hetsim.core.files import read_record, write_file
from hetsim.core.strategy import Strategy
from hetsim.core.system.files import shipped_folder
from hetsim.core.timeline import Timeline
from hetsim.measure.harness import Harness
from hetsim.opencl.machine import Machine
from hetsim.opencl.runtime import Runtime
from hetsim.prediction.search_space import Settings
from hetsim.report.perfetto import write_timelines
from hetsim.studies.run import run_in

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's signals and limits")

ROOT = Path(__file__).parents[2]
SAMPLES = shipped_folder() / "h100.samples.json.gz"
EARLIER = 'format = 1\nextends = "h100"\n'
HURRIED = """
from hetsim.calibrate import probe, sampling
from hetsim.cli import interrupts
sampling.families = lambda: {"compute": probe.families()["compute"]}
sampling.QUICK, sampling.CHECKPOINT_SECONDS = sampling.Rule(10_000, 10_000), 0
interrupts.GRACE_SECONDS = 1
"""


@pytest.fixture
def home(tmp_path, monkeypatch):
    """A data folder with an earlier calibration."""
    monkeypatch.setenv("HETSIM_HOME", str(tmp_path / "home"))
    write_file(tmp_path / "home" / "local.toml", EARLIER)
    return tmp_path / "home"


@pytest.fixture
def blur(tmp_path):
    """Arguments that run the blur example, small, with a piece of its source replaced."""
    shutil.copytree(ROOT / "examples" / "blur", tmp_path, dirs_exist_ok=True)

    def changed(old="", new=""):
        source = tmp_path / "blur.cl"
        source.write_text(source.read_text().replace(old, new))
        return "run", tmp_path / "blur.toml", "--param", "rows=64", "--rounds", 2

    return changed


@contextmanager
def started(*arguments, before="", stdout=subprocess.PIPE):
    script = f"{before}\nfrom hetsim.cli.main import main\nmain()"
    with subprocess.Popen(
        [sys.executable, "-c", script, *map(str, arguments)],
        stdout=stdout,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def ended(process):
    """The exit status, stdout, and the last message."""
    out, err = process.communicate(timeout=120)
    assert "Traceback" not in err
    return process.returncode, out, err.splitlines()[-1]


def until(condition):
    deadline = time.monotonic() + 120
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return found


def worker(process):
    return psutil.Process(process.pid).children()[0]


def test_a_kernel_that_crashes_the_driver_is_named_as_the_likely_cause(real_machine, blur):
    with started(*blur("result[row", "result[(1L << 44) + row"), "--mode", "cpu") as process:
        status, out, message = ended(process)
    assert (status, out) == (1, "")
    assert "the driver crashed while compiling and checking" in message
    assert "out of bounds" in message


def test_an_interrupt_ends_a_kernel_that_never_would(real_machine, blur):
    endless = "while (*(volatile global const float *)image < 2) sum++; result["
    with started(*blur("result[", endless), "--mode", "cpu", before=HURRIED) as process:
        process.stderr.readline()
        spent = worker(process).cpu_times().user
        until(lambda: worker(process).cpu_times().user > spent + 2)
        os.killpg(process.pid, signal.SIGINT)
        assert ended(process) == (130, "", "hetsim: interrupted")


@pytest.mark.parametrize(
    ("number", "expected", "words"),
    [
        (signal.SIGINT, 130, "interrupted"),
        (signal.SIGABRT, 1, "the driver crashed while timing probes"),
        (signal.SIGKILL, 1, "ran out of memory"),
    ],
    ids=["interrupt", "crash", "kill"],
)
def test_a_calibration_that_is_cut_short_loses_nothing(
    real_machine, home, cli, number, expected, words
):
    with started("calibrate", "--quick", before=HURRIED) as process:
        until(lambda: "timing" in process.stderr.readline())
        [partial] = until(lambda: list(home.glob("*partial*")))
        status, _, refusal = cli("calibrate", "--quick")
        assert (status, "another calibration is running" in refusal) == (1, True)
        until(lambda: len(read_record(partial, Samples).series[0].times) > 2)
        target = process.pid if number == signal.SIGINT else worker(process).pid
        os.kill(target, number)
        if number == signal.SIGABRT:  # LLVM takes the first, so `abort` too raises it again
            with suppress(ProcessLookupError):
                until(lambda: os.kill(target, number))
        status, _, message = ended(process)
    assert (status, words in message) == (expected, True), message
    assert message.endswith(f"hetsim calibrate --from {partial}")
    assert len(read_record(partial, Samples).series[0].times) > 2
    assert (home / "local.toml").read_text() == EARLIER
    assert "cannot be read" in cli("calibrate", "--from", home / "local.toml")[2]  # and not locked


def test_killing_the_command_leaves_nothing_running(real_machine, home):
    with started("calibrate", "--quick", before=HURRIED) as process:
        process.stderr.readline()
        child = worker(process)
        process.kill()
        process.communicate(timeout=60)  # the child holds these pipes for as long as it lives
    with suppress(psutil.NoSuchProcess):
        until(lambda: child.status() == psutil.STATUS_ZOMBIE)


SMALL_FILES = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))"


def test_a_full_disk_is_found_before_measuring(home):
    with started("calibrate", before=SMALL_FILES) as process:
        status, _, message = ended(process)
    assert (status, "free some space" in message) == (1, True)
    assert {file.name for file in home.iterdir()} <= {"local.toml", "calibrating.lock"}
    assert (home / "local.toml").read_text() == EARLIER


def test_a_full_disk_leaves_an_earlier_output_whole(tmp_path):
    write_timelines(file := tmp_path / "trace.json", {"earlier": Timeline(0.0)})
    earlier = file.read_text()
    with started("predict", "--timeline", file, before=SMALL_FILES) as process:
        status, out, message = ended(process)
    assert (status, "streams" in out, f"{file}: cannot be written" in message) == (1, True, True)
    assert [(each, each.read_text()) for each in tmp_path.iterdir()] == [(file, earlier)]


def test_output_to_a_full_disk_is_an_error():
    with Path("/dev/full").open("w") as full, started("workloads", stdout=full) as process:
        status, _, message = ended(process)
    assert (status, "No space left" in message) == (1, True)


def fill_disk(monkeypatch, folder):
    sync = os.fsync

    def full(descriptor):
        if Path(f"/proc/self/fd/{descriptor}").readlink().is_relative_to(folder):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        sync(descriptor)

    monkeypatch.setattr(os, "fsync", full)


def test_samples_outlive_a_disk_that_fills_while_they_are_taken(cli, home, monkeypatch, tmp_path):
    taken, sync = read_record(SAMPLES, Samples), os.fsync

    def sample(machine, quick, keep, progress):
        fill_disk(monkeypatch, home)
        keep(taken)
        return taken

    monkeypatch.setattr(sampling, "sample", sample)
    monkeypatch.setattr("hetsim.opencl.machine.open_machine", lambda *_: Machine({}))
    monkeypatch.setattr("hetsim.studies.calibrate.fit", lambda *_: hetsim.load_system("h100"))
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    status, _, err = cli("calibrate")
    assert (status, "No space left" in err) == (1, True)
    assert (home / "local.toml").read_text() == EARLIER
    monkeypatch.setattr(os, "fsync", sync)
    assert cli(*shlex.split(err.split("fitted: hetsim ")[1]))[0] == 0
    assert read_record(home / "local.samples.json.gz", Samples) == taken
    assert (home / "previous.toml").read_text() == EARLIER


def test_a_run_gives_its_answer_on_a_full_disk(real_machine, cli, blur, home, monkeypatch):
    fill_disk(monkeypatch, home)
    status, out, _ = cli(*blur(), "--json")
    assert (status, json.loads(out)["results"][0]["seconds"] > 0) == (0, True)
    assert "times were not kept" in out


def test_clashing_options_are_refused_before_measuring(cli, blur):
    assert cli(*blur(), "--json", "--csv") == (2, "", "hetsim: choose one of --json and --csv\n")


@pytest.mark.parametrize(
    ("facts", "words"),
    [
        ({"memory": 1 << 20, "unified": False}, "needs 2 MiB of GPU memory, and there is 1 MiB"),
        ({"largest_allocation": 1 << 19}, "needs 1 MiB in one piece"),
    ],
)
def test_a_mode_that_does_not_fit_the_device_is_skipped(machine, blur, facts, words):
    harness = Harness(machine=machine)
    small = Runtime(structs.replace(machine["gpu"].device, **facts), machine["gpu"].handle)
    harness.machine, harness.system = Machine({**machine.runtimes, "gpu": small}), None
    answer = run_in(
        harness, hetsim.load_workload(blur()[1], {"rows": 64}), Settings(), sampling.Rule(3, 3)
    )
    assert words in answer.skipped["copy"]
    assert Strategy("cpu") in [result.strategy for result in answer.results]


def test_too_little_host_memory_is_an_error_with_a_remedy(real_machine, blur):
    tight = """
import psutil, resource
from hetsim.studies import run
trial = run.BenchmarkCase
def limited(*given):
    room = psutil.Process().memory_info().vms + (100 << 20)
    resource.setrlimit(resource.RLIMIT_AS, (room, room))
    return trial(*given)
run.BenchmarkCase = limited
"""
    with started(*blur()[:2], "--param", "rows=4096", before=tight) as process:
        status, _, message = ended(process)
    assert (status, "memory" in message, "smaller size" in message) == (1, True, True)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("a.toml", "predict {}"),
        ("a.toml", "predict --system {}"),
        ("a.toml", "whatif {}"),
        ("a.toml", "calibrate -o {}"),
        ("a.json.gz", "calibrate --from {}"),
        ("a.json.gz", "validate --from {}"),
        ("a.json.gz", "streams --from {}"),
        ("a.json", "bench {}"),
        ("a.json", "predict {}"),
    ],
)
def test_a_file_from_a_newer_format_is_refused_and_left_alone(cli, tmp_path, name, arguments):
    keys = json.dumps({"format": 3, "representative": "", "activities": [{}]}).encode()
    content = {"a.toml": b"format = 3\n", "a.json": keys, "a.json.gz": gzip.compress(keys)}[name]
    (file := tmp_path / name).write_bytes(content)
    status, _, err = cli(*(word.format(file) for word in arguments.split()))
    assert (status, "upgrade hetsim" in err, name in err) == (2, True, True), err
    assert file.read_bytes() == content


def test_a_replaced_file_keeps_its_link_and_its_permissions(tmp_path):
    (file := tmp_path / "private").touch(0o600)
    (link := tmp_path / "link").symlink_to(file)
    write_file(link, "new")
    assert (link.is_symlink(), file.read_text(), file.stat().st_mode & 0o777) == (
        True,
        "new",
        0o600,
    )
