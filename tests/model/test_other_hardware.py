"""Effects that users report on other hardware. Each must come out of a system's figures."""

import pytest

import hetsim
from hetsim import Buffer, HostStep, Kernel, Workload
from hetsim.core.plan import Copy, Launch, Plan, Wait, Work
from hetsim.model.simulator.streams import simulate


def seconds(workload, system, mode, **options):
    return hetsim.predict(workload, system=system, mode=mode, **options).results[0].seconds


def run_all(system, *commands):
    queues = tuple(command.queue for command in commands)
    return simulate(Plan(((*commands, Wait(name="wait", queues=queues)),)), system)


def test_one_copy_engine_gains_only_stage_by_stage(round_system):
    system = round_system({"gpu.copies.engines": "1", "gpu.copies.in_issue_order": "true"})
    balanced = {"params": {"intensity": 200}}
    plain = seconds("pipeline", system, "copy", **balanced)
    by = {
        order: seconds("pipeline", system, "streams", chunks=4, streams=4, order=order, **balanced)
        for order in ("chunk", "stage")
    }
    assert by["chunk"] >= 0.999 * plain
    chosen = hetsim.predict("pipeline", system=system, mode="streams", **balanced).results[0]
    assert by["stage"] == pytest.approx(2 * 4 * 2**24 / 10e9, rel=0.02)  # the two copies alone
    assert by["stage"] < 0.75 * plain
    assert chosen.strategy.order == "stage"


def test_directions_slow_each_other_unequally(round_system):
    link = {"link.bandwidth": "25 GB/s", "link.duplex.h2d": "0.5", "link.duplex.d2h": "0.96"}
    h2d = Copy(name="x", queue="gpu.0", direction="h2d", bytes=12.5e9)
    d2h = Copy(name="x", queue="gpu.1", direction="d2h", bytes=24e9)
    assert run_all(round_system(link), h2d).seconds == pytest.approx(0.5)
    assert [s.seconds for s in run_all(round_system(link), h2d, d2h).spans[:2]] == pytest.approx(
        [1, 1]
    )


def test_kernels_read_and_write_host_memory_at_their_own_rates(round_system):
    system = round_system(
        {"link.mapped.bandwidth.h2d": "35 GB/s", "link.mapped.bandwidth.d2h": "53 GB/s"}
    )
    for traffic, rate in (
        ({"mapped_reads": 1e9, "mapped_inputs": 1e9}, 35),
        ({"mapped_writes": 1e9}, 53),
    ):
        work = Work(groups=1000, group_size=256, bytes=1e9, footprint=1e9, mapped=1e9, **traffic)
        assert 1 / run_all(
            system, Launch(name="k", queue="gpu.0", work=work)
        ).seconds == pytest.approx(rate)


def test_uncached_zero_copy_helps_a_transpose_and_slows_a_matrix_product(round_system):
    slow = {"gpu.memory.bandwidth": "8 GB/s", "gpu.cache.capacity": "64 MiB"}
    board = {"arch": "integrated", "set": {"gpu.caches_mapped": "false"}}

    def gain(workload, **options):
        return (
            hetsim.predict(workload, system=round_system(slow), mode="zero-copy", **options)
            .results[0]
            .gain
        )

    assert gain("transpose", **board) > 2
    assert gain("matmul", **board) < 1 < gain("matmul", arch="integrated")


def test_slow_mapped_memory_moves_the_cost_to_the_host_step(round_system):
    workload = Workload(
        name="read back",
        buffers={"x": Buffer("float32", [25_000_000], "out")},
        steps=[
            Kernel(kernel="make", args=["x"], global_size=[25_000_000], bytes=1e8),
            HostStep(name="use", reads=["x"]),
        ],
    )
    options = {
        "system": round_system(),
        "arch": "integrated",
        "set": {"host.mapped_bandwidth": "0.7 GB/s"},
    }
    answer = hetsim.predict(workload, **options)
    assert answer["zero-copy"].seconds == pytest.approx(1e8 / 0.7e9, rel=0.01)
    assert answer["zero-copy"].bottleneck == "host step"
    assert answer["copy"].seconds < 0.1 * answer["zero-copy"].seconds


@pytest.mark.parametrize("share", [0.14, 0.47])
def test_copies_on_an_integrated_chip_are_not_free(round_system, share):
    options = {"arch": "integrated", "set": {"gpu.copies.bandwidth": f"{1000 * share} GB/s"}}
    answer = hetsim.predict("pipeline", system=round_system(), **options)
    extra = answer["copy"].seconds - answer["zero-copy"].seconds
    assert extra == pytest.approx(8 * 2**24 / (share * 1e12), rel=1e-3)
