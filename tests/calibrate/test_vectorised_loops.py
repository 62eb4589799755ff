"""A CPU driver that vectorises loops across work-items is found by a probe, and priced so."""

import pytest
from hetsim.microbench import loops, operations
from msgspec import structs

import hetsim
from hetsim.calibrate import sampling
from hetsim.calibrate.fit.instructions import estimate_clock, fit_code
from hetsim.calibrate.fit.solver import Solver
from hetsim.calibrate.probe import ProbeContext
from hetsim.calibrate.samples import Samples, Series
from hetsim.core.files import read_record
from hetsim.core.kernel_counts import KernelCounts
from hetsim.core.plan import Work
from hetsim.core.system.files import shipped_folder
from hetsim.model.kernel.cpu import on_cores
from hetsim.opencl.discovery import Device

CPU = Device(name="cpu", kind="cpu", units=16)


def driver(lanes, masking=1.0):
    """A quick calibration's view of 16 cores on which a scalar multiply-add takes 1 ns."""

    def seconds(recipe):
        settings = recipe.settings
        steps = settings["groups"] * settings["items"] * settings["steps"] / CPU.units
        slowdown = masking if settings["divergent"] else 1.0
        return 1e-9 * steps * slowdown / min(lanes, settings["items"])

    return ProbeContext({"cpu": CPU}, quick=True, zero_copy=False, time=seconds)


def solver_for(context):
    shipped = read_record(shipped_folder() / "h100.samples.json.gz", Samples)
    series = [s for s in shipped.series if s.recipe.probe.startswith(("compute", "operations"))]
    series += [Series(recipe, [context.time(recipe)] * 3) for recipe in loops.recipes(context)]
    return Solver(structs.replace(shipped, series=series), hetsim.load_system("h100"))


@pytest.mark.parametrize(
    ("lanes", "masking", "fitted"), [(1, 1, (None, None)), (14, 1.5, (16, 1.5)), (30, 1, (16, 1))]
)
def test_the_lanes_and_the_cost_of_masks_are_recovered(lanes, masking, fitted):
    solver = solver_for(driver(lanes, masking))
    fit_code(solver, "cpu", False)
    assert (solver.system.cpu.cores.lanes, solver.system.cpu.cores.masking) == fitted


def test_a_quick_calibration_measures_instructions_only_if_loops_are_vectorised():
    assert not list(operations.recipes(driver(1)))
    assert list(operations.recipes(driver(8)))


def test_a_clock_that_is_not_reported_makes_the_typical_chain_take_its_measured_time():
    solver = solver_for(driver(1))
    estimate_clock(solver, "cpu")
    cpu = solver.system.cpu
    assert cpu.cores.float_step / cpu.clock == pytest.approx(1e-9, rel=0.01)


def test_the_loop_probes_give_the_right_output(machine):
    prober = sampling._Prober(machine, {})
    context = ProbeContext({"cpu": machine["cpu"].device}, True, False, prober.pilot)
    assert [prober.pilot(recipe) < float("inf") for recipe in loops.recipes(context)] == [True] * 3


@pytest.mark.parametrize(
    ("kernel", "slowdown"),
    [
        ({"row_items": 8}, 16),  # no row fills a vector
        ({"row_items": 20}, 4),  # one vector and four single work-items
        ({"active": 8, "instructions": {"fp32": 8e8}}, 1),  # idle lanes cost the same
        ({"divergent": 1.0}, 1.5),
        ({"vector_arithmetic": True}, 16),
    ],
)
def test_what_keeps_a_chain_out_of_full_vectors_slows_it(kernel, slowdown):
    cpu = hetsim.load_system("h100").cpu
    costs = structs.replace(cpu.cores, lanes=16, masking=1.5, float_step=0.25, instruction=0.05)
    chain = {"issued": {"fp32": 1e8}, "instructions": {"fp32": 32e8}, "carried": 1e8}

    def seconds(changes):
        work = Work(groups=16, group_size=256, counts=KernelCounts(**chain | changes))
        return on_cores(work, cpu, costs, cpu.bandwidth).compute

    assert seconds({}) == pytest.approx(32e8 * 0.25 / (cpu.units * cpu.clock), rel=1e-3)
    assert seconds(kernel) == pytest.approx(slowdown * seconds({}), rel=1e-3)
