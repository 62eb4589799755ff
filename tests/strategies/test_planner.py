"""What plans contain, and which splits are refused."""

import pytest

from hetsim import Buffer, Kernel, Merge, NotApplicableError, Phase, Workload, load_workload
from hetsim.core.errors import InputError
from hetsim.core.plan import Copy, Launch, Repeat
from hetsim.core.strategy import Strategy
from hetsim.strategies import coherence
from hetsim.strategies.planner import build_plan

FOUR = Strategy("streams", streams=2, chunks=4)


def moved(plan, direction):
    return sum(
        c.bytes * n for c, n in plan.commands() if isinstance(c, Copy) and c.direction == direction
    )


def sketch(buffers, steps=None, **more):
    steps = steps or [Kernel(kernel="k", args=list(buffers), global_size=["n"], flops="n")]
    return Workload(
        name="sketch", params={"n": 100}, divide="n", buffers=buffers, steps=steps, **more
    )


X, Y = Buffer("float32", ["n"], "in"), Buffer("float32", ["n"], "out")


def test_ranges():
    assert coherence.union([(5, 7), (0, 2), (2, 3)]) == ((0, 3), (5, 7))
    assert coherence.without([(0, 10)], ((2, 3), (8, 12))) == ((0, 2), (3, 8))
    assert coherence.common(((0, 4), (6, 9)), ((3, 7),)) == ((3, 4), (6, 7))


def test_remainders_are_spread():
    plan = build_plan(load_workload("pipeline", {"n": 10}), FOUR)
    assert sorted(c.call.args[2] for c, _ in plan.commands() if isinstance(c, Launch)) == [
        2,
        2,
        3,
        3,
    ]


def test_an_unsliced_input_goes_up_once():
    plan = build_plan(load_workload("matmul", {"rows": 256, "cols": 64, "depth": 32}), FOUR)
    assert moved(plan, "h2d") == 4 * (256 * 32 + 32 * 64)
    assert sum(bool(c.after) for c, _ in plan.commands()) == 1


def test_slices_stay_resident_and_only_halos_move():
    rows, cols, rounds = 100, 10, 50
    plan = build_plan(
        load_workload("stencil", {"rows": rows, "cols": cols, "rounds": rounds}), FOUR
    )
    halos = 6 * 4 * cols  # three inner edges, crossed both ways
    assert moved(plan, "h2d") == 4 * rows * cols + 2 * rounds * halos
    assert moved(plan, "d2h") == 4 * rows * cols + (2 * rounds - 1) * halos


def test_a_repeat_stays_symbolic():
    short, long = (build_plan(load_workload("stencil", {"rounds": n}), FOUR) for n in (10, 10**8))
    assert len(list(short.commands())) == len(list(long.commands()))
    assert any(isinstance(item, Repeat) and item.count > 10**7 for item in long.threads[0])


def test_zero_copy_copies_nothing():
    plan = build_plan(load_workload("pipeline"), Strategy("zero-copy"))
    assert moved(plan, "h2d") == moved(plan, "d2h") == 0


def test_issue_orders():
    def kinds(order):
        plan = build_plan(
            sketch({"x": X, "y": Y}), Strategy("streams", streams=2, chunks=2, order=order)
        )
        return "".join(getattr(c, "direction", "kernel")[0] for c, _ in plan.commands() if c.queue)

    assert (kinds("chunk"), kinds("stage")) == ("hkdhkd", "hhkkdd")


def test_reused_buffers_take_one_set_a_stream():
    plan = build_plan(
        sketch({"x": X, "y": Y}), Strategy("streams", streams=2, chunks=10, reuse=True)
    )
    assert sum(a.bytes for a in plan.allocations.values() if a.place == "device") == 2 * 2 * 40


TOTAL = Buffer("float32", [1], "out")


@pytest.mark.parametrize(
    ("workload", "message"),
    [
        (sketch({"x": X, "total": TOTAL}), "every part would write 'total'"),
        (sketch({"x": Buffer("float32", ["n + 1"], "in"), "y": Y}), "cannot be sliced"),
        (sketch({"x": Buffer("float32", ["n", "n"], "in"), "y": Y}), "cannot be sliced"),
        (
            sketch({"x": Buffer("float32", ["n"], "in", 1), "t": TOTAL}, merge=[Merge("t")]),
            "halo twice",
        ),
        (sketch({"x": X, "y": Y}, repeat="n"), "cannot repeat"),
    ],
)
def test_a_split_that_would_change_the_result_is_refused(workload, message):
    assert build_plan(workload, Strategy("copy")).results
    with pytest.raises(NotApplicableError, match=message):
        build_plan(workload, FOUR)


def test_a_plan_past_the_limit_is_refused():
    step = Kernel(kernel="k", args=["x", "y", "i"], global_size=["n"], flops="n")
    with pytest.raises(InputError, match="limit of 50,000"):
        build_plan(sketch({"x": X, "y": Y}, [Phase([step], 10**6, counter="i")]), Strategy("copy"))


def test_an_output_that_nothing_writes_is_an_error():
    step = Kernel(kernel="k", args=["x"], global_size=["n"], flops="n")
    with pytest.raises(InputError, match="no step writes it"):
        build_plan(sketch({"x": X, "y": Y}, [step]), Strategy("copy"))
