"""Energy of plans whose joules can be worked out by hand."""

import pytest
from msgspec import structs

from hetsim.core.plan import Copy, Launch, Plan, Repeat, Wait, Work
from hetsim.core.system import Power, parameters
from hetsim.core.system.files import load_system
from hetsim.core.system.rewiring import integrated
from hetsim.core.timeline import Timeline
from hetsim.model.energy import energy
from hetsim.model.simulator.streams import simulate

DETAILED = Power(50, 300, awake=100, stalled=150, compute=400, memory=500, limit=600)


def system_with(gpu=DETAILED, cpu=Power(20, 120), link=30.0):  # noqa: B008
    """A GPU of 1 TFLOP/s and 1 TB/s on a link of 10 GB/s, and a CPU of ten cores."""
    rates = {"gpu.fp32": 1e12, "gpu.bandwidth": 1e12, "gpu.memory.bandwidth": 1e12}
    rates |= {"link.bandwidth.h2d": 1e10, "link.mapped.bandwidth.h2d": 1e10, "cpu.units": 10}
    rates |= {"gpu.kernels.efficiency": 1.0, "gpu.kernels.norm_exponent": 32.0}
    powers = {"gpu.power": gpu, "cpu.power": cpu, "link.power": link}
    return parameters.replaced(load_system("h100"), rates | powers)


def kernel(device="gpu", **work):
    work = Work(groups=1e6, group_size=256, footprint=work.get("bytes", 0), **work)
    return Launch(name="k", queue=f"{device}.0", device=device, work=work)


UPLOAD = Copy(name="h2d", queue="gpu.0", bytes=1e10, direction="h2d")


def spent(system, *commands):
    plan = Plan(((*commands, Wait(name="wait", queues=("gpu.0", "cpu.0"))),))
    return energy(plan, simulate(plan, system), system)


@pytest.mark.parametrize(
    ("work", "joules"),
    [
        ({"flops": 1e12}, 400),
        ({"bytes": 1e12}, 500),
        ({"flops": 1e12, "bytes": 2e11}, 400 + 0.2 * 350),
        ({"flops": 1e12, "bytes": 9e11}, 600),
    ],
)
def test_a_kernel_of_one_second_draws_what_it_uses_up_to_the_limit(work, joules):
    assert spent(system_with(), kernel(**work)).gpu == pytest.approx(joules, rel=0.01)


def test_a_copy_pays_for_the_link_the_awake_gpu_and_one_core():
    found = spent(system_with(), UPLOAD)
    expected = 100 + 0.01 * 350, 20 + 100 / 10, 30
    assert (found.gpu, found.cpu, found.link) == pytest.approx(expected, rel=0.001)
    assert found.total == pytest.approx(sum(expected), rel=0.001)
    assert found.card == found.gpu + found.link


@pytest.mark.parametrize(("power", "joules"), [(DETAILED, 153.5), (Power(50, 300), 50)])
def test_a_kernel_that_waits_for_the_link_is_not_charged_as_busy(power, joules):
    over = {"mapped": 1e10, "mapped_reads": 1e10, "mapped_inputs": 1e10}
    found = spent(system_with(power), kernel(bytes=1e10, **over))
    assert (found.gpu, found.link) == pytest.approx((joules, 30), rel=0.03)


def test_idle_and_busy_alone_are_enough():
    found = spent(system_with(Power(50, 300)), UPLOAD, kernel(flops=1e12))
    assert found.gpu == pytest.approx(50 + 0.01 * 250 + 300, rel=0.01)


def test_a_long_loop_counts_every_iteration():
    found = spent(system_with(), Repeat(1000, (kernel(flops=1e11),)))
    assert found.gpu == pytest.approx(100 * 400, rel=0.01)


def test_an_unused_gpu_idles_and_its_link_needs_no_figure():
    system, plan = system_with(link=None), Plan(((kernel("cpu", flops=1e15),),))
    found = energy(plan, Timeline(2.0), system)
    assert structs.astuple(found) == pytest.approx((100, 240, 0, 340))


@pytest.mark.parametrize("part", ["gpu", "cpu", "link"])
def test_an_unknown_part_is_none_and_so_is_the_total(part):
    found = spent(system_with(**{part: None}), UPLOAD)
    assert (getattr(found, part), found.total, found.missing) == (None, None, (part,))


def test_a_system_without_a_link_spends_nothing_on_one():
    found = spent(integrated(system_with()), UPLOAD)
    assert found.link == 0
    assert found.total == found.gpu + found.cpu > 0
