"""Closed forms against schedules solved by hand, and against the simulator."""

import random

import numpy as np
import pytest

from hetsim.core.plan import Opaque, Plan, Repeat, Wait
from hetsim.core.strategy import Strategy
from hetsim.core.system import parameters
from hetsim.core.system.target import choose_target
from hetsim.core.workload.files import load_workload
from hetsim.model.analytic.dependencies import shape_of
from hetsim.model.analytic.recurrence import closed_seconds
from hetsim.model.simulator.streams import simulate
from hetsim.strategies.planner import build_plan
from tests import laws


def closed(plan, system):
    return closed_seconds(shape_of(plan, system.copies_in_one_queue), system)


def with_times(system, seconds):
    """The system with every figure that is a time set by `seconds()`."""
    keys = [
        k for k in parameters.numeric_values(system) if parameters.kinds()[k].dimension.value == "s"
    ]
    return parameters.replaced(system, {key: seconds() for key in keys})


@pytest.fixture(scope="module")
def h100():
    return choose_target("h100").system


def pipeline(chunks, streams, order="chunk"):
    strategy = Strategy("streams", streams=streams, chunks=chunks, order=order)
    return build_plan(load_workload("pipeline", {"n": 1 << 24, "intensity": 1}), strategy)


@pytest.mark.parametrize(
    ("changes", "order", "in_transfers"),
    [
        ({}, "chunk", 1 + 1 / 8),
        ({"link.duplex.h2d": 0.5, "link.duplex.d2h": 0.5}, "chunk", 2),
        ({"host.memory.bandwidth": 1e9}, "chunk", 2),
        ({"gpu.copies.engines": 1}, "chunk", 2),
        ({"gpu.copies.engines": 1, "gpu.copies.in_issue_order": True}, "stage", 2),
    ],
)
def test_a_pipeline_solved_by_hand(h100, changes, order, in_transfers):
    link = {"link.bandwidth.h2d": 1e9, "link.bandwidth.d2h": 1e9}
    link |= {"link.duplex.h2d": 1.0, "link.duplex.d2h": 1.0}
    system = parameters.replaced(with_times(h100, lambda: 0.0), link | changes)
    one_way = 4 * (1 << 24) / 1e9
    assert closed(pipeline(8, 8, order), system) == pytest.approx(in_transfers * one_way, rel=0.01)


def test_small_copies_both_ways_pay_their_fixed_time_twice_as_in_the_simulator(h100):
    system = parameters.replaced(with_times(h100, lambda: 0.0), {"gpu.overhead.copy": 5e-6})
    plan = pipeline(64, 8)
    one_way = 4 * (1 << 24) / system.link.bandwidth.h2d
    assert closed(plan, system) > one_way + 1.5 * 64 * 5e-6
    assert closed(plan, system) == pytest.approx(simulate(plan, system).seconds, rel=0.03)


def test_a_loop_takes_its_slowest_part_each_time(h100):
    body = (Opaque(name="host", seconds=1.0), Opaque(name="queued", queue="q", seconds=3.0))
    plan = Plan(((Repeat(10**9, body), Wait(name="wait", queues=("q",))),))
    assert closed(plan, with_times(h100, lambda: 0.0)) == pytest.approx(1 + 3e9, rel=1e-9)


@pytest.mark.parametrize("name", ["pipeline", "kmeans", "stencil", "sort"])
@pytest.mark.parametrize(
    "strategy",
    [Strategy("copy"), Strategy("copy", "pageable"), Strategy("zero-copy")],
    ids=lambda s: s.label,
)
def test_one_queue_is_exact_whatever_the_overheads(h100, name, strategy):
    """This fails if the simulator charges for something that the closed form does not."""
    rng = random.Random(1)
    system = with_times(h100, lambda: rng.uniform(1e-5, 1e-4))
    plan = build_plan(load_workload(name, size="small"), strategy)
    assert closed(plan, system) == pytest.approx(simulate(plan, system, exact=True).seconds, 1e-3)


@pytest.mark.parametrize("name", ["pipeline", "kmeans", "stencil"])
def test_a_small_co_run_is_all_overheads(h100, name):
    rng = random.Random(1)
    system = with_times(h100, lambda: rng.uniform(1e-2, 1e-1))
    plan = build_plan(load_workload(name, size="small"), Strategy("co-run", cpu_share=0.3))
    assert closed(plan, system) == pytest.approx(simulate(plan, system, exact=True).seconds, 5e-3)


@pytest.mark.parametrize("arch", ["discrete", "integrated"])
def test_overlapping_plans_are_near_the_simulator(arch):
    base, rng, errors = choose_target("h100", arch).system, random.Random(2), []
    keys = ["gpu.clock", "link.bandwidth.h2d" if base.link else "memory.bandwidth"]
    for name in ("pipeline", "matmul", "stencil", "reduction", "blackscholes"):
        for strategy in (
            Strategy("streams", streams=2, chunks=2),
            Strategy("streams", streams=4, chunks=16),
            Strategy("co-run", cpu_share=0.05),
            Strategy("co-run", cpu_share=0.05, gpu_mode="zero-copy"),
        ):
            plan = build_plan(load_workload(name), strategy)
            values = {key: parameters.get(base, key) * 4 ** rng.uniform(-1, 1) for key in keys}
            system = parameters.replaced(base, parameters.with_derived(base, values))
            errors.append(abs(closed(plan, system) / simulate(plan, system).seconds - 1))
    assert np.mean(errors) < 0.02
    assert max(errors) < 0.15


def test_any_figure_may_be_an_array(h100):
    workload = load_workload("kmeans", size="small")
    strategies = [
        Strategy("co-run", "pageable", 2, 2, cpu_share=0.2, gpu_mode="streams"),
        Strategy("zero-copy"),
    ]
    for shape in (shape_of(build_plan(workload, strategy)) for strategy in strategies):
        for key, value in parameters.numeric_values(h100).items():
            if not key.endswith("copies.engines"):
                values = np.array([value, value * 0.9])
                together = closed_seconds(shape, parameters.replaced(h100, {key: values}))
                alone = closed_seconds(shape, parameters.replaced(h100, {key: float(values[1])}))
                assert np.broadcast_to(together, 2)[1] == pytest.approx(alone), key


@pytest.mark.parametrize(
    ("system", "workload", "key"),
    [
        ("mi300a", "nbody", "gpu.clock"),  # two chunks that together need a second wave
        ("940mx", "histogram", "gpu.clock"),  # each chunk starts with a fill
        ("h100", "transpose", "link.bandwidth"),  # both copy directions and the CPU share a memory
    ],
)
def test_hard_cases_are_close_to_the_simulator(system, workload, key):
    laws.closed(system, workload, None, key)
