"""A device that cannot run a probe loses that probe, and not the calibration."""

import json
import os
import subprocess
import sys
from types import SimpleNamespace

import pyopencl as cl
import pytest
from hetsim.microbench import compute, memory, overheads
from msgspec import structs

import hetsim
from hetsim.calibrate import sampling
from hetsim.calibrate.fit.stages import fit
from hetsim.calibrate.probe import KIB, build, recipe
from hetsim.calibrate.samples import Samples
from hetsim.core.errors import DeviceError, InputError
from hetsim.core.files import read_record
from hetsim.core.system.files import shipped_folder
from hetsim.measure import driver_checks
from hetsim.measure.rounds import Rule
from hetsim.opencl import discovery, enqueues, executor
from hetsim.opencl import memory as blocks
from hetsim.opencl.executor import Job
from hetsim.opencl.machine import Machine
from hetsim.opencl.memory import Arena
from hetsim.opencl.runtime import Runtime, finish_waits, finisher


def few_recipes(bench):
    """Peak rates, sized by pilot runs, and then probes that need no kernel or only a small one."""
    yield from compute.recipes(bench)
    for device in bench.devices:
        trains = {"count": 4, "queues": 1, "behind": 0, "groups": 1}
        yield recipe(overheads.commands, device=device, script="u", **trains)
        yield recipe(overheads.maps, device=device, size=4 * KIB, count=1)


@pytest.fixture
def pair(machine, monkeypatch):
    """Both roles, with few probes. The GPU has no fp64."""
    monkeypatch.setattr(sampling, "QUICK", Rule(3, 3))
    monkeypatch.setattr(sampling, "families", lambda: {"": SimpleNamespace(recipes=few_recipes)})
    monkeypatch.setattr(sampling, "share_memory", lambda _: True)
    gpu, cpu = machine["gpu"], machine["cpu"]
    gpu = Runtime(structs.replace(gpu.device, fp64=False), gpu.handle)
    return Machine({"gpu": gpu, "cpu": Runtime(cpu.device, cpu.handle)})


def calibrated(machine):
    machine.set_integrated(True)
    samples = sampling.sample(machine, True, lambda _: None)
    lost = {(s.recipe.settings["device"], s.recipe.probe) for s in samples.series if s.problem}
    system = fit(samples, "faulty")
    return system, lost, [system.origins[f"{kind}.fp32"].source for kind in ("gpu", "cpu")]


@pytest.mark.parametrize("limit", [128, 1])
def test_small_work_groups_cost_only_the_probes_that_need_more(pair, limit):
    pair["cpu"].device = structs.replace(pair["cpu"].device, largest_group=limit)
    system, lost, sources = calibrated(pair)
    assert lost == {("cpu", "compute.peak"), ("cpu", "overheads.maps")}
    assert sources == ["measured", "assumed"]
    assert "which leaves" in system.notes[0]
    assert bool(system.cpu.fp64) == pair["cpu"].device.fp64


def test_a_cpu_that_builds_nothing_does_not_stop_the_gpu(pair, monkeypatch):
    def refuse(call):
        raise InputError(f"{call.source} does not compile")

    monkeypatch.setattr(pair["cpu"], "kernel", refuse)
    _, lost, sources = calibrated(pair)
    assert ({device for device, _ in lost}, sources) == ({"cpu"}, ["measured", "assumed"])


def test_a_cpu_driver_that_crashes_is_left_out(pair, monkeypatch, tmp_path):
    monkeypatch.setattr("hetsim.opencl.machine.open_machine", lambda *_: pair)
    monkeypatch.setattr("hetsim.studies.calibrate._rehearse_cpu", lambda *_: os._exit(3))
    done = hetsim.calibrate(quick=True, output=tmp_path / "mine.toml")
    assert (done.system.cpu, done.system.origins["gpu.fp32"].source) == (None, "measured")
    assert "left out of the system: the driver crashed" in done.problems[0]


def test_a_rehearsal_runs_each_kernel_once(pair, monkeypatch):
    prepared = []
    monkeypatch.setattr(sampling._Prober, "prepare", lambda _, made: prepared.append(made.probe))
    monkeypatch.setattr(sampling, "families", lambda: {"overheads": overheads})
    sampling.rehearse(Machine({"cpu": pair["cpu"]}), quick=True)
    assert prepared == ["overheads.commands"]


def test_a_missing_pyopencl_is_not_blamed_on_a_driver(monkeypatch):
    monkeypatch.setattr("hetsim.opencl.binding.util", SimpleNamespace(find_spec=lambda name: None))
    for command in (discovery.discover.__wrapped__, hetsim.calibrate):
        with pytest.raises(DeviceError, match="pyopencl is not installed"):
            command()


def test_a_broken_unmap_costs_only_the_probes_that_unmap(pair, monkeypatch):
    def fail(block, queue, wait_for=None):
        raise DeviceError("clEnqueueUnmapMemObject failed")

    monkeypatch.setattr(blocks.Block, "unmap", fail)
    _, lost, sources = calibrated(pair)
    assert ({probe for _, probe in lost}, sources) == ({"overheads.maps"}, ["measured"] * 2)


def test_a_mapping_that_cannot_be_released_is_never_dropped():
    class Mapping:
        def release(self, queue, wait_for):
            raise cl.LogicError("clEnqueueUnmapMemObject failed")

    mapping = Mapping()
    before = sys.getrefcount(mapping)
    blocks._release_quietly(mapping)
    assert sys.getrefcount(mapping) == before + 1


def test_the_hosts_clock_stands_in_for_a_timer_that_reads_zero(pair, monkeypatch):
    monkeypatch.setattr(executor, "_ticks", lambda event: (0, 0))
    assert driver_checks.clock_scales(pair) == {"gpu": 0, "cpu": 0}
    system, lost, sources = calibrated(pair)
    assert (lost, sources) == (set(), ["measured"] * 2)
    assert system.cpu.fp32 < 1e14


def test_a_timer_that_reads_zero_only_later_costs_its_probes(pair, monkeypatch):
    monkeypatch.setattr(driver_checks, "clock_scales", lambda _: {"gpu": 1.0, "cpu": 1.0})
    monkeypatch.setattr(executor, "_ticks", lambda event: (0, 0))
    _, lost, sources = calibrated(pair)
    assert ({probe for _, probe in lost}, sources) == ({"compute.peak"}, ["assumed"] * 2)


def test_a_finish_that_returns_early_is_replaced(pair, monkeypatch):
    events = []

    def slow_copy(queue, *_, **__):
        events.append(SimpleNamespace(command_execution_status=1, wait=lambda: None))
        return events[-1]

    assert finish_waits(pair["cpu"])
    monkeypatch.setattr(cl, "enqueue_copy", slow_copy)
    queue = pair["gpu"].queue()
    event = cl.enqueue_marker(queue)
    finish = finisher(pair["gpu"], queue)
    finish()
    assert (finish != queue.finish, event.command_execution_status) == (True, 0)


@pytest.mark.parametrize(
    ("own_limit", "sizes", "local_memory", "words"),
    [
        (1, [1024, 1, 1], 0, "work-groups of 256 items, and .* at most 1$"),
        (1024, [1024, 1, 1], 0, r"local\[1\] = 16, and .* at most 1 "),
        (1024, [1024] * 3, 48 * KIB, "48 KiB of local memory .* has 32 KiB"),
    ],
)
def test_a_kernels_own_limits_are_respected(own_limit, sizes, local_memory, words):
    info = cl.kernel_work_group_info
    answers = {info.WORK_GROUP_SIZE: own_limit, info.LOCAL_MEM_SIZE: local_memory}
    kernel = SimpleNamespace(get_work_group_info=lambda key, _: answers[key])
    handle = SimpleNamespace(extensions="", max_work_item_sizes=sizes, local_mem_size=32 * KIB)
    runtime = SimpleNamespace(device=discovery.Device(name="x", largest_group=1024), handle=handle)
    with pytest.raises(hetsim.NotApplicableError, match=words):
        enqueues._require_group_fits(kernel, SimpleNamespace(local_size=(16, 16)), runtime, "k")
    handle.extensions = "cl_nv_device_attribute_query"
    assert enqueues.largest_group(kernel, runtime) == 1024


def test_a_plan_past_the_limit_is_not_applicable(pair):
    pair["cpu"].device = structs.replace(pair["cpu"].device, largest_group=128)
    plan = build(recipe(memory.empty, device="cpu", groups=1)).plan
    with pytest.raises(hetsim.NotApplicableError, match="groups of at most 128"):
        Job(plan, Arena(pair, {}))


def test_what_no_surviving_probe_shows_stays_assumed():
    samples = read_record(shipped_folder() / "h100.samples.json.gz", Samples)
    series = [
        s if s.recipe.probe == "transfers.copies" else structs.replace(s, problem="too large")
        for s in samples.series
    ]
    origins = fit(structs.replace(samples, series=series), "copies only").origins
    assert origins["link.bandwidth.h2d"].source == "measured"
    for key in ("gpu.fp32", "gpu.fp64", "gpu.enqueue.launch", "host.memory.bandwidth"):
        assert origins[key].source == "assumed", key


@pytest.mark.skipif(sys.platform != "linux", reason="sets Linux's cache folder")
def test_an_unwritable_cache_folder_is_named(tmp_path):
    (tmp_path / "file").touch()
    folder = str(tmp_path / "file" / "cache")
    done = subprocess.run(
        [sys.executable, "-m", "hetsim", "devices", "--json"],
        env=os.environ | {"XDG_CACHE_HOME": folder},
        capture_output=True,
        text=True,
    )
    problems = [device["problem"] for device in json.loads(done.stdout)["devices"]]
    assert any(folder in problem for problem in problems)
    assert "crash" not in done.stdout + done.stderr


@pytest.mark.parametrize(
    ("system", "processor", "advised"),
    [
        ("darwin", "arm64", []),
        ("linux", "aarch64", ["PoCL"]),
        ("win32", "AMD64", ["PoCL", "extra"]),
    ],
)
def test_only_drivers_that_would_load_are_advised(monkeypatch, system, processor, advised):
    monkeypatch.setattr(discovery, "sys", SimpleNamespace(platform=system))
    monkeypatch.setattr(discovery.platform, "machine", lambda: processor)
    assert [word for word in ("PoCL", "extra") if word in discovery.no_device()] == advised
