"""The thread that drives the GPU, beside the CPU's kernels, solved by hand on the round system."""

import pytest
from msgspec import structs

import hetsim
from hetsim.calibrate.fit.solver import Solver
from hetsim.calibrate.fit.stages import fit_together
from hetsim.calibrate.samples import Samples
from hetsim.core.files import read_record
from hetsim.core.plan import Copy, Launch, Plan, Wait, Work
from hetsim.core.strategy import Strategy
from hetsim.core.system.files import shipped_folder
from hetsim.core.system.parameters import get, replaced
from hetsim.model.analytic.dependencies import shape_of
from hetsim.model.analytic.recurrence import closed_seconds
from hetsim.model.simulator.streams import simulate
from hetsim.strategies.planner import build_plan

MS = 1e-3


def co_run(uploads, groups=400):
    """Uploads of so many milliseconds, each in its own queue, beside 8 ms on the four cores."""
    work = Work(groups=groups, group_size=256, flops=8e8 * min(1, groups / 4))
    commands = [
        Copy(name="x", queue=f"gpu.{queue}", direction="h2d", bytes=ms * 1e7)
        for queue, ms in enumerate(uploads)
    ]
    commands.append(Launch(name="k", queue="cpu.0", device="cpu", work=work))
    commands = [structs.replace(command, in_co_run=True) for command in commands]
    return Plan(((*commands, Wait(name="wait", queues=tuple(c.queue for c in commands))),))


def both_forms(plan, system):
    return [simulate(plan, system).seconds / MS, closed_seconds(shape_of(plan), system) / MS]


@pytest.mark.parametrize(
    ("uploads", "total"), [([], 8), ([5], 9), ([2, 3], 9), ([10], 10), ([20], 20)]
)
def test_polling_takes_a_fifth_of_four_cores_while_the_gpu_is_busy(round_system, uploads, total):
    assert both_forms(co_run(uploads), round_system()) == pytest.approx([total] * 2, rel=1e-3)


def test_polling_costs_nothing_where_a_core_is_free(round_system):
    assert both_forms(co_run([5], groups=3), round_system()) == pytest.approx([8, 8], rel=1e-3)


@pytest.mark.parametrize(
    ("changes", "uploads", "total"),
    [
        ({"host.co_run.sync_per_queue": "2 ms"}, [10, 10, 10], 34),
        ({"host.co_run.kernel_delay": "3 ms"}, [], 11),
        ({"host.co_run.kernel_delay": "3 ms"}, [20], 20),
        ({"gpu.enqueue.copy": "1 ms", "host.co_run.enqueue_penalty": "0.5"}, [20], 21.5),
    ],
)
def test_what_driving_both_processors_costs(round_system, changes, uploads, total):
    assert both_forms(co_run(uploads), round_system(changes)) == pytest.approx([total] * 2)


@pytest.mark.parametrize("order", ["chunk", "stage"])
def test_the_cpus_share_is_issued_last(order):
    strategy = Strategy("co-run", "pinned", 2, 4, order, cpu_share=0.3, gpu_mode="streams")
    plan = build_plan(hetsim.load_workload("pipeline"), strategy)
    queued = [command for command, _ in plan.commands() if command.queue]
    assert all(command.in_co_run for command in queued)
    assert [c.device for c in queued] == ["gpu"] * 12 + ["cpu"] * 3


def test_those_costs_are_recovered_from_their_probes():
    samples = read_record(shipped_folder() / "h100.samples.json.gz", Samples)
    truth = {
        "host.co_run.kernel_delay": 2e-4,
        "host.co_run.sync_per_queue": 5e-5,
        "host.co_run.enqueue_penalty": 1.5,
    }
    solver = Solver(samples, replaced(hetsim.load_system("h100"), truth))
    times = {str(seen.recipe): solver.predict(seen) for seen in solver.probes("overlap.co_run")}
    for series in samples.series:
        if str(series.recipe) in times:
            series.times = [times[str(series.recipe)]] * 5
    solver = Solver(samples, replaced(solver.system, dict.fromkeys(truth, 0.0)))
    fit_together(solver)
    assert {key: get(solver.system, key) for key in truth} == pytest.approx(truth, rel=0.1)
