"""The thread that drives the GPU, beside the CPU's kernels, solved by hand on the round system."""

import pytest
from msgspec import structs

from hetsim.calibrate.fitting import fit
from hetsim.calibrate.probe import MIB, Recipe
from hetsim.calibrate.samples import Samples
from hetsim.calibrate.solver import Solver
from hetsim.core.figures import replaced
from hetsim.core.files import read_record
from hetsim.core.plan import Copy, Launch, Plan, Wait, Work
from hetsim.core.system_file import shipped_folder
from hetsim.model.closed import closed_seconds
from hetsim.model.lanes import shape_of
from hetsim.model.simulator import simulate

MS = 1e-3


def co_run(uploads, groups=400):
    """Uploads of so many milliseconds, each in its own queue, beside 8 ms on the four cores."""
    work = Work(groups=groups, group_size=256, flops=8e8 * min(1, groups / 4))
    commands = [
        Copy(name="x", queue=f"gpu.{queue}", direction="up", bytes=ms * 1e7)
        for queue, ms in enumerate(uploads)
    ]
    commands.append(Launch(name="k", queue="cpu.0", device="cpu", work=work))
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


@pytest.mark.parametrize(("further", "total"), [({}, 33), ({"host.further_queue": "2 ms"}, 35)])
def test_each_further_queue_delays_a_wait_for_both_processors(round_system, further, total):
    system = round_system({"host.handover": "1 ms", **further})
    assert both_forms(co_run([10, 10, 10]), system) == pytest.approx([total] * 2)


def test_the_cost_of_a_further_queue_is_recovered_from_its_probe():
    samples = read_record(shipped_folder() / "h100.samples.json.gz", Samples)
    kept = [
        s
        for s in samples.series
        if not {"chunks", "queues"} & s.recipe.settings.keys() or "copies" in s.recipe.probe
    ]
    plain = next(s for s in kept if s.recipe.probe == "overlap.co_run")
    shape = {**plain.recipe.settings, "copied": MIB, "queues": 8}
    streamed = structs.replace(plain, recipe=Recipe("overlap.co_run", shape))
    without = fit(structs.replace(samples, series=kept), "without")
    assert without.host.further_queue is None
    solver = Solver(
        structs.replace(samples, series=[*kept, streamed]),
        replaced(without, {"host.further_queue": 3e-4}),
    )
    seconds = solver.predict(*solver.probes("overlap.co_run", queues=8))
    series = [*kept, structs.replace(streamed, times=[seconds] * 5)]
    found = fit(structs.replace(samples, series=series), "with")
    assert found.host.further_queue == pytest.approx(3e-4, rel=0.05)
