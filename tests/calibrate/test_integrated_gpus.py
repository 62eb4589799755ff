"""Calibrating integrated GPUs: sharing memory, the architecture, Intel's units and the fit."""

import itertools
import random
from types import SimpleNamespace

import pytest
from hetsim.microbench import memory, overlap, transfers
from msgspec import structs

import hetsim
from hetsim.calibrate.architecture import Shares, decide, measure_shares
from hetsim.calibrate.fit.solver import Solver
from hetsim.calibrate.fit.stages import fit
from hetsim.calibrate.initial_guess import initial_guess
from hetsim.calibrate.probe import KIB, MIB, ProbeContext, build, recipe
from hetsim.calibrate.samples import Samples, Series
from hetsim.core.errors import DeviceError
from hetsim.core.files import write_record
from hetsim.core.plan import Allocation, Plan
from hetsim.core.system.parameters import assign, get
from hetsim.measure import driver_checks, sharing
from hetsim.opencl import platforms
from hetsim.opencl.discovery import Device
from hetsim.opencl.machine import Machine
from hetsim.opencl.memory import Arena, Block
from hetsim.opencl.runtime import Runtime, device_number
from hetsim.opencl.sharing import sharing_methods

GIB = 1 << 30
GPU = Device(
    name="small", kind="gpu", units=3, clock=1e9, memory=6 * GIB, largest_allocation=GIB,
    largest_group=256, cache=512 * KIB, unified=True,
)  # fmt: skip


def samples_of(series=(), gpu=GPU, **more):
    return Samples(
        version="1", date="2026-01-01", quick=True, devices={"gpu": gpu}, halves=False,
        zero_copy=True, host_memory=16 * GIB, clock_scales={"gpu": 1.0}, series=list(series),
        complete=True, **more,
    )  # fmt: skip


def simulated(recipes, truth, **more):
    """Samples of `recipes` on a small integrated GPU with the figures `truth`."""
    blank = samples_of([Series(made, [1.0] * 3) for made in recipes], **more)
    solver = Solver(blank, assign(initial_guess(blank, "truth"), truth))
    seen = [each for name in {made.probe for made in recipes} for each in solver.probes(name)]
    return samples_of([Series(each.recipe, [solver.predict(each)] * 3) for each in seen], **more)


def noisy(seconds, rng):
    """A timer of which every other run meets a burst of up to 8 ms."""
    return lambda: seconds + rng.choice([0, rng.uniform(0, 8e-3)])


@pytest.mark.parametrize(("large", "free"), [(0.65e-3, True), (4.6e-3, False), (20e-3, False)])
def test_noise_does_not_change_the_verdict_on_a_hidden_copy(large, free):
    rng = random.Random(0)
    for _ in range(300):
        timers = [noisy(seconds, rng) for seconds in (0.6e-3, large, 2e-3)]
        assert sharing.size_is_free(timers, clock=lambda: 0.0) is free


@pytest.fixture
def own(machine):
    """A machine whose settings a test may change, with both of the portable ways of sharing."""
    lead = machine["gpu"]
    if len(sharing_methods(lead)) == 1:
        pytest.skip("this driver has a way of its own")
    return Machine({"gpu": Runtime(lead.device, lead.handle)})


@pytest.mark.parametrize("first", [False, DeviceError("the driver failed at an unmap")])
def test_the_next_way_is_kept_when_one_copies_or_fails(own, monkeypatch, first):
    timed = sharing._copies_nothing

    def copies_nothing(machine, kind):
        if machine.sharing[kind] == "USE_HOST_PTR":
            return timed(machine, kind)
        if first:
            raise first
        return first

    monkeypatch.setattr(sharing, "_copies_nothing", copies_nothing)
    monkeypatch.setattr(sharing, "size_is_free", lambda timers: True)
    assert sharing.share_memory(own)
    block = Arena(own, {}).block(Allocation("x", "x", "mapped", "gpu", "uint32", (1001,)))
    assert block.buffer.hostbuf.ctypes.data % 4096 == 0


def test_no_way_means_no_zero_copy(own, monkeypatch):
    monkeypatch.setattr(sharing, "size_is_free", lambda timers: False)
    assert (sharing.share_memory(own), own.sharing) == (False, {})


def test_later_runs_follow_the_calibration_without_timing(own, monkeypatch):
    monkeypatch.delattr(sharing, "_find_method")
    own.set_integrated(False)
    assert sharing.share_memory(
        own, initial_guess(samples_of(mapped_by={"gpu": "USE_HOST_PTR"}), "x")
    )
    assert (own.sharing, own["gpu"].device.unified) == ({"gpu": "USE_HOST_PTR"}, True)
    assert sharing.share_memory(own, initial_guess(samples_of(), "from an earlier release"))
    assert own.sharing == {"gpu": "ALLOC_HOST_PTR"}


def test_nvidia_has_only_its_own_way():
    card = SimpleNamespace(handle=SimpleNamespace(extensions="cl_nv_create_buffer"))
    assert sharing_methods(card) == ("clCreateBufferNV",)


@pytest.mark.parametrize(
    ("facts", "shares", "integrated", "words"),
    [
        ({"unified": False}, Shares(0.2, 0.9), True, "reads host memory at 90%"),
        ({"unified": False}, Shares(0.4), True, "copies from the host run at 40%"),
        ({"unified": False}, Shares(0.2, 0.35), True, "although its driver reports separate"),
        ({"unified": False, "memory": 8 * GIB}, Shares(0.15), True, "50% of the host's"),
        ({"unified": False, "memory": 8 * GIB}, Shares(0.03, 0.03), False, "at 3%"),
        ({"unified": False}, Shares(0.22, 0.22), False, "reports separate memory, although"),
        ({"unified": False}, Shares(), False, "reports separate memory"),
        ({"unified": False, "platform": "NVIDIA CUDA"}, Shares(0.5, 0.6), False, "its driver"),
        ({}, Shares(0.02, 0.02), False, "at 2%"),
        ({}, Shares(0.04), True, "reports unified memory"),
        ({"kind": "cpu", "unified": False}, Shares(), True, "CPU"),
    ],
)
def test_the_architecture_follows_the_evidence(facts, shares, integrated, words):
    verdict = decide(structs.replace(GPU, **facts), shares, 16 * GIB)
    assert (verdict.integrated, words in verdict.reason) == (integrated, True), verdict


def test_work_groups_count_how_many_of_them_are_resident(own):
    gpu = own["gpu"].device
    resident = driver_checks.resident_items(own)
    assert resident == 256 if gpu.kind == "cpu" else 256 <= resident < 8192
    assert initial_guess(samples_of(resident=resident), "x").gpu.groups.resident == resident


def test_both_shares_are_measured(own):
    own["gpu"].device = structs.replace(own["gpu"].device, kind="gpu", memory=64 * MIB)
    shares = measure_shares(own, zero_copy=True)
    assert min(shares.copy, shares.mapped) > 0
    assert measure_shares(own, zero_copy=False).mapped is None


COPIES = [
    recipe(transfers.copies, h2d=h2d, size=size, pageable=pageable, count=1, queues=1)
    for h2d, size, pageable in itertools.product(
        (True, False), (4 * KIB, MIB, 4 * MIB, 32 * MIB), (True, False)
    )
]


def test_arch_overrides_stored_samples_and_absences_are_no_failures(cli, tmp_path):
    taken = simulated(COPIES, {}, arch_reason="of a test", unmetered={"gpu": "it has no meter"})
    write_record(file := tmp_path / "taken.json.gz", taken)
    status, out, err = cli("calibrate", "--from", file, "-o", tmp_path / "a.toml")
    assert (status, "failed" in out + err) == (0, False)
    assert "integrated because of a test" in out
    assert "power is not measured: it has no meter" in out
    done = hetsim.calibrate(samples=file, output=tmp_path / "b.toml", arch="discrete")
    assert (done.system.arch, done.system.gpu.memory.capacity) == ("discrete", 6 * GIB)
    assert "--arch says so" in done.findings[0]
    status, _, err = cli("calibrate", "--from", file, "--arch", "integratd")
    assert (status, "'integrated'" in err) == (2, True)


def test_pageable_copies_are_fitted_without_a_link():
    truth = {"h2d": "1.5", "d2h": "0", "overhead": "30 us"}
    found = fit(simulated(COPIES, {f"gpu.copies.pageable.{k}": v for k, v in truth.items()}), "x")
    pageable = found.gpu.copies.pageable
    assert (pageable.h2d, pageable.d2h) == pytest.approx((1.5, 0), abs=0.08)
    assert pageable.overhead == pytest.approx(30e-6, rel=0.15)
    assert found.origins["gpu.copies.pageable.h2d"].source == "measured"


def test_the_fit_reaches_a_small_gpus_values():
    truth = {
        "gpu.cache.capacity": "512 KiB", "gpu.cache.bandwidth": "90 GB/s",
        "gpu.bandwidth": "20 GB/s", "gpu.groups.saturating": "64",
    }  # fmt: skip
    bench = ProbeContext({"gpu": GPU}, True, False, lambda made: 3e-3)
    recipes = [*memory.recipes(bench), *overlap.recipes(bench)]
    wanted = ("memory.read", "memory.empty", "overlap.alone", "overlap.narrow")
    found = fit(simulated([made for made in recipes if made.probe in wanted], truth), "small")
    assert found.gpu.groups.saturating == 64
    assert found.gpu.cache.capacity == pytest.approx(512 * KIB, rel=0.2)


def test_a_quick_calibration_gives_a_slow_gpu_less_to_do():
    def largest(bandwidth, quick):
        def seconds(made):
            return (
                2 * made.settings.get("size", 0) / bandwidth * (1 + made.settings.get("steps", 0))
            )

        bench = ProbeContext({"gpu": structs.replace(GPU, memory=16 * GIB)}, quick, True, seconds)
        plans = [build(made).plan for made in memory.recipes(bench) if "copy" in made.probe]
        return max(a.bytes for plan in plans for a in plan.allocations.values())

    assert (largest(1e12, True), largest(3e9, True)) == (256 * MIB, 16 * MIB)
    assert largest(3e9, False) > 16 * MIB


@pytest.mark.parametrize(
    ("memory", "whole", "limit"), [(6, 16, 6 * GIB), (16, 16, None), (96, 112, 96 * GIB)]
)
def test_an_integrated_gpu_keeps_its_memory_limit(memory, whole, limit):
    system = initial_guess(samples_of(gpu=structs.replace(GPU, memory=memory * GIB)), "x")
    assert (system.memory.capacity, get(system, "gpu.capacity")) == (whole * GIB, limit)


def test_a_run_respects_that_limit(own):
    own["gpu"].device = structs.replace(own["gpu"].device, memory=MIB, unified=True)
    plan = Plan((), {"x": Allocation("x", "x", "mapped", "gpu", "uint32", (MIB,))})
    with pytest.raises(hetsim.NotApplicableError, match="4 MiB of GPU memory, and there is 1 MiB"):
        Arena(own, {}).require_room(plan)


def test_a_view_outlives_its_block(own):
    block = Block(Allocation("x", "x", "pinned", None, "uint32", (MIB,)), own["gpu"])
    view = block.view()
    view[:] = 7
    del block
    assert view.sum() == 7 * MIB


@pytest.mark.parametrize(
    ("platform", "eus", "largest_group", "answers", "units", "resident"),
    [
        ("Intel(R) OpenCL Graphics", 96, 512, (16, 7), 6, 3584),
        ("Intel(R) OpenCL Graphics", 64, 1024, (8, 8), 8, 2048),
        ("Intel(R) OpenCL Graphics", 96, 512, (0, 0), 6, 3584),
        ("Intel(R) OpenCL HD Graphics", 24, 256, None, 3, 1792),
        ("Intel(R) OpenCL HD Graphics", 23, 256, None, 3, 1792),
        ("Intel(R) OpenCL HD Graphics", 12, 256, None, 2, 1344),
        ("Apple", 48, 256, None, 6, 1792),
        ("Apple", 40, 512, None, 4, 2240),
        ("rusticl", 6, 1024, None, 6, 0),
    ],
)
def test_intel_gpus_are_counted_in_subslices(
    monkeypatch, platform, eus, largest_group, answers, units, resident
):
    extensions = "cl_intel_device_attribute_query" if answers else ""
    handle = SimpleNamespace(vendor="Intel(R) Corporation", extensions=extensions)
    monkeypatch.setattr(
        platforms, "device_number", lambda _, q: answers[q - platforms.EUS_PER_SUBSLICE]
    )
    device = structs.replace(GPU, platform=platform, units=eus, largest_group=largest_group)
    found = platforms.by_subslices(device, handle)
    assert (found.units, found.resident) == (units, resident)
    cpu = structs.replace(device, kind="cpu")
    assert platforms.by_subslices(cpu, handle) == cpu


def test_a_device_answers_queries_that_pyopencl_lacks(real_machine):
    handle, max_compute_units = real_machine.lead.handle, 0x1002
    assert device_number(handle, max_compute_units) == handle.max_compute_units
    assert device_number(handle, 0x7FFF) == 0
