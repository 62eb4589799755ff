"""Work-groups placed on units: schedules solved by hand, and what must hold of any."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import structs

from hetsim import load_system
from hetsim.core.errors import NotApplicableError
from hetsim.core.kernel_counts import KernelCounts
from hetsim.core.plan import Launch, Plan, Work
from hetsim.core.system import parameters
from hetsim.core.system.scheduler import Scheduler
from hetsim.model.block_scheduler.carveout import carveout_of
from hetsim.model.block_scheduler.distribution import pile_up, spread
from hetsim.model.block_scheduler.needs import LOAD_STORE
from hetsim.model.costs.commands import UNITS, Cost
from hetsim.model.kernel.occupancy import EMPTY_SM, block_shares, blocks_that_fit
from hetsim.model.simulator.demand import Demand
from hetsim.model.simulator.streams import simulate
from hetsim.opencl.runtime import registers_in

LIMITS = {"resident": 1024, "saturating": 64, "registers": 65536, "local_memory": 49152, "slots": 8}
SYSTEM = parameters.replaced(
    load_system("p100"),
    {"gpu.units": 10, "gpu.clock": 1e9, "gpu.fp32": 10 * 1e9 * 2 * 64}
    | {"gpu.latency.start": 0.0, "gpu.enqueue.first_queue": 0.0}
    | {f"gpu.groups.{name}": value for name, value in (LIMITS | {"warp": 32}).items()},
)
COMPUTE, MEMORY = UNITS["gpu"], "GPU memory"


def kernel(groups, seconds=1.0, size=256, registers=16, local=0, compute=0.0, memory=0.0):
    """`compute` is the share of its busiest unit that it uses, and `memory` of the bandwidth."""
    work = Work(groups=groups, group_size=size, registers=registers, local_memory=local)
    pipeline = compute * seconds * groups / (-(-groups // 10) * 10)
    needs = {COMPUTE: pipeline, MEMORY: memory * seconds}
    return work, Cost(engine=COMPUTE, seconds=seconds, needs=needs, limits={"itself": 1.0})


def counted(plain, loads=0, requests=0):
    """The same kernel with its source counted: all but no instructions, and so many loads."""
    work, cost = plain
    code = KernelCounts(issued={"fp32": 1.0}, loads=loads, requests=requests, leaving=loads)
    return structs.replace(work, counts=code), cost


def together(*kernels, gap=0.0, system=SYSTEM, piles_up=False):
    """Run the kernels on a queue each. Blocks that have waited spread evenly unless `piles_up`."""
    launches = [
        Launch(name=str(i), queue=f"gpu.{i}", work=work, gap=gap * bool(i))
        for i, (work, _) in enumerate(kernels)
    ]

    def demand(launch):
        return Demand(kernels[int(launch.name)][1], launch, system)

    if not piles_up:
        rules = structs.replace(system.gpu.scheduler or Scheduler(), pile_up=0.0)
        system = parameters.replaced(system, {"gpu.scheduler": rules})

    return simulate(Plan((tuple(launches),)), system, demand=demand).spans


def ends(*kernels, **options):
    return pytest.approx([span.end for span in together(*kernels, **options)])


@pytest.mark.parametrize(
    ("request_", "held"),
    [
        ({"size": 256}, (4, "threads")),
        ({"size": 129}, (6, "threads")),
        ({"size": 256, "registers": 81}, (2, "registers")),
        ({"size": 64, "local": 16000}, (3, "local memory")),
        ({"size": 32}, (8, "slots")),
    ],
)
def test_the_tightest_limit_sets_what_a_unit_holds(request_, held):
    assert blocks_that_fit(EMPTY_SM, block_shares(kernel(1, **request_)[0], SYSTEM.gpu)) == held


def test_a_group_that_no_unit_holds_is_refused():
    with pytest.raises(NotApplicableError, match="50,000 bytes of local memory"):
        together(kernel(1, local=50_000))


def test_groups_go_where_there_is_most_room():
    assert spread(7, [3, 7], [4, 1]) == [[(1, 3), (2, 2)], [(0, 1), (7, 0)]]
    assert spread(11, [3, 7], [4, 1]) == [[(2, 4), (1, 3)], [(0, 1), (7, 0)]]
    assert spread(19, [3, 7], [4, 1]) == [[(0, 5), (3, 4)], [(0, 2), (7, 1)]]


def test_kernels_on_different_units_do_not_meet():
    assert ends(kernel(4, compute=1), kernel(6, compute=1)) == [1, 1]


def test_one_shared_unit_holds_the_younger_kernel_back():
    spans = together(kernel(5, compute=1), kernel(6, size=1024 - 256, compute=1))
    assert [span.end for span in spans] == pytest.approx([1 + 0.03 / 1.03, 2])
    assert spans[1].limit == COMPUTE


def test_of_units_with_the_same_room_the_first_is_taken_though_it_is_busy():
    small, large = kernel(1, size=64, compute=1), kernel(1, size=768, compute=1)
    assert together(small, large)[1].end == pytest.approx(2, rel=1e-5)


def test_a_unit_that_holds_fewer_groups_is_free_sooner():
    assert ends(kernel(11, size=512, compute=1), kernel(9, size=1024)) == [1, 1.5]


def test_a_warp_that_never_stalls_slows_an_older_one_that_always_does():
    def coded(chain, **options):
        work, cost = kernel(10, 1e-3, size=64, **options)
        code = KernelCounts(issued={"fp32": 20 * 2.5e5, "branch": 20 * 2.5e3}, chain=20 * chain)
        return structs.replace(work, counts=code), cost

    waiting, greedy = coded(2.5e5, compute=0.25), coded(0, compute=1)
    assert together(waiting, waiting)[0].end < 1.1e-3
    assert together(waiting, greedy)[0].end > 1.5e-3


def test_groups_pile_on_the_first_unit_that_drains_to_carve_more_local_memory():
    plain, tiled = kernel(10), kernel(5, local=12_000, compute=1)
    assert together(plain, tiled)[1].start == 0
    carving = parameters.replaced(SYSTEM, {"gpu.groups.carveout_step": 16384})
    second = together(plain, tiled, system=carving)[1]
    assert (second.start, second.end, second.limit) == (
        1,
        pytest.approx(5),
        "occupancy (local memory)",
    )
    assert [span.end for span in together(tiled, plain, system=carving)] == pytest.approx([1, 1])


def test_groups_with_local_memory_fill_the_first_idle_unit_though_its_carving_would_do():
    carving = parameters.replaced(SYSTEM, {"gpu.groups.carveout_step": 16384})
    full, plain = kernel(40, local=12_000), kernel(4, compute=1)
    assert ends(full, plain, system=carving, piles_up=True) == [1, 1 + 1]
    assert ends(full, kernel(4, local=1000, compute=1), system=carving, piles_up=True) == [1, 1 + 4]


def test_a_heap_fills_the_unit_with_most_room_first():
    assert pile_up(9, [3, 7], [2, 5], 4, [True, False]) == [[(0, 2), (1, 0)], [(2, 4), (1, 1)]]
    assert pile_up(4, [3, 7], [2, 2], 2, [False, True]) == [[(0, 2), (1, 0)], [(2, 2), (1, 0)]]
    assert pile_up(40, [3, 7], [2, 5], 4, [False, False]) == []


def test_groups_that_have_waited_pile_up_and_more_so_behind_a_stream():
    full, small = kernel(40), kernel(10, compute=1)
    assert ends(full, small) == [1, 2]
    assert ends(full, small, piles_up=True) == [1, 1 + 2]
    assert ends(kernel(40, memory=1), small, piles_up=True) == [1, 1 + 4]
    assert ends(kernel(10), small, piles_up=True) == [1, 1]


def test_groups_that_each_fill_a_pipeline_end_one_after_another():
    """Four take a unit's threads and half its registers; the first ends after a quarter."""
    full, small = kernel(40, compute=1), kernel(10)
    assert ends(full, small) == [1, 2]
    assert ends(counted(full), small) == [1, 1.25]
    assert ends(counted(kernel(40)), small) == [1, 2]
    assert ends(counted(kernel(50, 1.25, compute=1)), small) == [1.25, 1.5]


def test_a_unit_with_more_local_memory_than_whole_steps_reserves_some_for_each_group():
    kib = 1024
    unit = structs.replace(
        SYSTEM.gpu.groups, resident=2048, slots=32, local_memory=228 * kib, carveout_step=32 * kib
    )
    gpu, whole = (
        structs.replace(SYSTEM.gpu, groups=structs.replace(unit, reserved_local_memory=kib)),
        structs.replace(unit, local_memory=224 * kib),
    )
    tiled = kernel(1, size=64, local=32 * kib)[0]
    assert blocks_that_fit(EMPTY_SM, block_shares(tiled, gpu))[0] == 6
    assert (
        blocks_that_fit(EMPTY_SM, block_shares(tiled, structs.replace(gpu, groups=whole)))[0] == 7
    )

    def carved(local, size, blocks_per_sm):
        found = carveout_of(kernel(1, size=size, local=local)[0], blocks_per_sm, gpu)
        return [round(228 * found.required), round(228 * found.preferred)]

    assert carved(1, 512, 4) == [8, 16]
    assert carved(1, 64, 32) == [32, 32]
    assert carved(4 * kib, 256, 8) == [64, 100]
    assert carved(32 * kib, 64, 6) == [228, 228]


def test_scattered_loads_hold_up_a_neighbour_that_uses_the_first_cache():
    work, cost = plain = counted(kernel(10))
    local = work, structs.replace(cost, needs={LOAD_STORE: 0.1})
    scattered, streaming = (counted(kernel(10, 9, memory=0.5), 1, n) for n in (32, 1))
    assert ends(scattered, local) == [9, 2]
    assert ends(scattered, plain) == [9, 1]
    assert ends(streaming, local) == [9, 1]


def test_few_loads_each_wait_in_the_queue_of_those_that_jam():
    """Each of the older kernel's 80 warps waits once, for nearly all of its second."""
    few = counted(kernel(10, 0.01), 80, 80)
    scattered, streaming = (counted(kernel(10, memory=1), 80, 80 * n) for n in (32, 1))
    assert together(scattered, few)[1].end > 0.9
    assert together(streaming, few)[1].end < 0.011


def test_misses_are_slower_in_the_first_cache_that_a_neighbours_carving_leaves():
    """Alone they need all that is left of 64 KiB beside 4, and the tiles leave 16."""
    carving = parameters.replaced(SYSTEM, {"gpu.groups.carveout_step": 16384})
    tiled, missing = kernel(10, 9, local=12_000), counted(kernel(10), 1, 1e15)
    assert carveout_of(tiled[0], 4, carving.gpu).l1_lines == 16 * 1024 / 128
    assert ends(tiled, missing, system=carving) == [9, 60 / 16]
    assert ends(kernel(10, 9), missing, system=carving) == [9, 1]
    assert ends(tiled, missing) == [9, 1]


def test_a_stream_jams_a_first_cache_that_is_far_too_small_for_its_loads():
    carving = parameters.replaced(SYSTEM, {"gpu.groups.carveout_step": 16384})
    work, cost = counted(kernel(10, local=12_000))
    tiled = work, structs.replace(cost, needs={LOAD_STORE: 0.1})
    work, cost = kernel(10, 9, memory=0.5)
    code = KernelCounts(issued={"fp32": 1.0}, loads=256, requests=256, leaving=1, in_flight=256)
    stream = structs.replace(work, counts=code), cost
    assert ends(tiled, stream, system=carving) == [2, 9]
    assert ends(tiled, stream) == [1, 9]


def test_few_groups_that_only_queued_for_the_memory_run_faster():
    """With room for a quarter of them, they take far less than four times as long."""
    most, stream = kernel(10, 99, size=768), kernel(40, memory=1)
    assert together(most, stream)[1].end == pytest.approx(4)
    assert 1 <= together(most, counted(stream, 1, 1))[1].end < 2


def test_kernels_on_different_units_share_the_memory():
    assert ends(kernel(4, memory=0.8), kernel(4, memory=0.8)) == [1.6, 1.6]


def test_arithmetic_runs_beside_traffic():
    traffic, arithmetic = kernel(20, compute=0.1, memory=1), kernel(20, compute=0.9)
    assert ends(traffic, arithmetic) == [1, 2 - 1 / 1.1]
    assert ends(arithmetic, traffic) == [1, 2 - 1 / 1.9]


@pytest.mark.parametrize(
    ("hog", "limit"),
    [
        ({"size": 1024}, "threads"),
        ({"registers": 250}, "registers"),
        ({"local": 45000}, "local memory"),
    ],
)
def test_a_kernel_waits_for_what_the_first_has_taken(hog, limit):
    second = together(kernel(10, **hog), kernel(1, local=8192))[1]
    assert (second.start, second.end) == pytest.approx((1, 2))
    assert second.limit == f"occupancy ({limit})"


def test_a_later_kernel_waits_for_the_last_wave_so_order_matters():
    large, small = kernel(3 * 40 + 10, seconds=4), kernel(1, seconds=4)
    assert [span.start for span in together(large, small)] == pytest.approx([0, 3])
    assert ends(large, small) == [4, 7]
    assert ends(small, large) == [4, 4]


def test_half_the_room_doubles_the_waves_of_a_kernel_that_only_waits():
    assert ends(kernel(20, seconds=10), kernel(80, seconds=2)) == [10, 4]


def test_a_late_arrival_finds_the_first_where_it_has_got_to():
    assert ends(kernel(50, seconds=2), kernel(30), gap=0.5) == [2, 2]
    assert ends(kernel(50, seconds=2), kernel(30), gap=1.5) == [2, 2.5]


def test_groups_that_reach_a_unit_apart_run_no_faster_for_it():
    assert together(kernel(1, 0.125, size=1), kernel(61, size=512, memory=0.75))[1].end > 0.97


def test_a_billion_groups_take_no_more_events():
    assert ends(kernel(4e9, compute=1), kernel(4e9, compute=1)) == [1, 2]


KERNELS = st.builds(
    kernel,
    groups=st.integers(1, 300),
    seconds=st.floats(0.01, 10),
    size=st.sampled_from([1, 64, 200, 512, 1024]),
    registers=st.integers(1, 64),
    local=st.sampled_from([0, 5000, 30000]),
    compute=st.floats(0, 1),
    memory=st.floats(0, 1),
)


@settings(derandomize=True, max_examples=300, deadline=None)
@given(
    st.lists(KERNELS | KERNELS.map(counted), min_size=1, max_size=4),
    st.sampled_from([0, 0.3]),
    st.booleans(),
)
def test_kernels_start_in_order_and_none_gains_from_company(kernels, gap, piles_up):
    spans = together(*kernels, gap=gap, piles_up=piles_up)
    assert [span.start for span in spans] == sorted(span.start for span in spans)
    assert spans[0].end >= kernels[0][1].seconds * (1 - 1e-9)
    for span, (_, cost) in zip(spans, kernels, strict=True):
        assert span.seconds >= 0.9 * cost.seconds


@settings(derandomize=True, max_examples=100, deadline=None)
@given(KERNELS)
def test_a_kernel_behind_one_that_is_over_at_once_keeps_its_own_time(later):
    assert together(kernel(10, 1e-9, size=1024), later)[1].end == pytest.approx(later[1].seconds)


def test_registers_are_read_from_the_compilers_log():
    log = (
        "ptxas info    : Compiling entry function 'first' for 'sm_90'\n"
        "ptxas info    : Function properties for first\n"
        "ptxas info    : Used 39 registers, used 1 barriers, 8192 bytes smem\n"
        "ptxas info    : Compiling entry function 'second' for 'sm_90'\n"
        "ptxas info    : Used 8 registers\n"
    )
    assert registers_in(log) == {"first": 39, "second": 8}
    assert registers_in("") == {}


def test_without_a_measured_scheduler_kernels_share_a_pipe_equally():
    unmeasured = parameters.replaced(SYSTEM, {"gpu.scheduler": None})
    spans = together(kernel(10, compute=1), kernel(10, compute=1), system=unmeasured)
    assert [(span.end, span.limit) for span in spans] == [(pytest.approx(2), COMPUTE)] * 2
    assert ends(kernel(40), kernel(10, compute=1), system=unmeasured, piles_up=True) == [1, 2]


@pytest.mark.parametrize("name", ["mi300x", "m4-max", "uhd630"])
def test_rules_inferred_on_nvidia_are_off_for_other_vendors(name):
    rules = structs.replace(load_system(name).gpu.scheduler, pile_up_worst_case=0.0)
    assert rules == Scheduler() != load_system("a100").gpu.scheduler
