"""The one search behind predict, tune, bench, map and whatif."""

import math

import pytest

import hetsim
from hetsim import Buffer, Kernel, Phase, Workload
from hetsim.core.errors import NotApplicableError
from hetsim.core.strategy import Strategy
from hetsim.prediction.search import Search
from hetsim.prediction.search_space import MARGIN, Settings, ranked


def two_lines(on_gpu, on_cpu, overhead=0.0):
    """A machine that can only copy, on which each processor's time follows its share."""

    def seconds(strategy):
        if strategy.on_gpu not in ("copy", "cpu"):
            raise NotApplicableError("this machine only copies")
        if strategy.mode != "co-run":
            return on_cpu if strategy.mode == "cpu" else on_gpu
        return overhead + max(on_gpu * (1 - strategy.cpu_share), on_cpu * strategy.cpu_share)

    return seconds


@pytest.mark.parametrize(
    ("on_cpu", "share"), [(1.0, 0.5), (3.0, 0.25), (15.0, 1 / 16), (1 / 3, 0.75)]
)
def test_both_processors_finish_together_after_a_few_evaluations(on_cpu, share):
    search = Search(Settings(), two_lines(1.0, on_cpu))
    assert search.best("co-run").cpu_share == share
    assert sum(strategy.splits for strategy in search.tried) <= 12  # of 255 shares


def test_a_split_that_costs_more_than_it_saves_is_not_offered():
    best = Search(Settings(), two_lines(1.0, 3.0, overhead=0.3)).best("co-run")
    assert (best.splits, best.cpu_share, best.label) == (
        False,
        0,
        "co-run (all on the GPU by copy, pinned)",
    )


def test_the_simplest_strategy_within_the_margin_wins():
    few, many = Strategy("streams", chunks=2), Strategy("streams", chunks=32)
    split = Strategy("co-run", cpu_share=0.1)
    assert ranked({split: 1.0, many: 1.001, few: 1.009}) == [few, many, split]
    assert ranked({split: 1.0, many: 1.001, few: 1.02}) == [many, split, few]


def test_a_co_run_is_never_slower_than_one_processor():
    answer = hetsim.predict("mlp", system="gh200")
    assert answer["co-run"].seconds == answer["copy"].seconds == answer.fastest.seconds
    assert answer.fastest.mode == "copy"
    assert not answer["co-run"].verdict
    assert answer.notes[0].startswith("no split")


def test_the_cpu_takes_what_does_not_fit_on_the_gpu():
    step = Kernel(
        kernel="layers",
        args=["w", "y"],
        global_size=["rows*131072"],
        index="int64",
        flops="rows*1.74e9",
    )
    layers = Workload(
        name="layers",
        divide="rows",
        params={"rows": 80},
        buffers={
            "w": Buffer("uint8", ["rows", 524_000_000], "in"),
            "y": Buffer("float16", ["rows", 8192], "out"),
        },
        steps=[Phase([step], repeat=128)],
    )
    by_hand = hetsim.predict(layers, system="rtx4090", mode="co-run", cpu_share=0.45)
    for found in (
        hetsim.tune(layers, system="rtx4090").best,
        hetsim.predict(layers, system="rtx4090").fastest,
    ):
        assert found.mode == "co-run"
        assert found.seconds <= by_hand.fastest.seconds


@pytest.mark.parametrize(("name", "system"), [("reduction", "uhd630"), ("conv2d", "rtx4090")])
def test_the_commands_agree_on_the_best_time(name, system):
    best = pytest.approx(hetsim.predict(name, system=system).fastest.seconds, rel=MARGIN - 1)
    swept = hetsim.whatif(name, system=system, vary={"gpu.clock": "1x,2x"}, jobs=1)
    assert swept.seconds.ravel()[0] == best
    assert hetsim.map(name, system=system).answer.results[0].seconds == best
    assert hetsim.bench(name, system=system).systems[0][name].figures.seconds == best


def test_the_lowest_step_of_a_staircase_is_found():
    """The GPU takes 20 waves for all the work, and the CPU 4 that are 15 times as long."""

    def seconds(strategy):
        if strategy.on_gpu not in ("copy", "cpu"):
            raise NotApplicableError("this machine only copies")
        share = 1.0 if strategy.mode == "cpu" else strategy.cpu_share
        return float(max(math.ceil(20 * (1 - share)), 15 * math.ceil(4 * share)))

    assert seconds(Search(Settings(), seconds).best("co-run")) == 15
