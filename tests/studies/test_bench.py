"""`hetsim bench`: its search on made-up clocks, its figures against `predict`, and a real run."""

import csv
import io
import json
import math
import pickle
import subprocess
import sys
import time

import pytest

import hetsim
from hetsim.core.errors import InputError, NotApplicableError
from hetsim.core.strategy import Strategy
from hetsim.core.system import parameters
from hetsim.core.system.files import load_system
from hetsim.measure import attempts
from hetsim.measure.harness import Harness
from hetsim.measure.meters import Meter
from hetsim.prediction.search import Search
from hetsim.prediction.search_space import Settings
from hetsim.report.bench import bench_tables
from hetsim.studies.bench import measure as bench_measure
from hetsim.studies.bench.results import roles, with_shares
from hetsim.studies.bench.study import bench

PRICES = {"price.host": "1000 USD", "price.gpu": "3000 USD", "price.date": "2026-01"}


def h100(**values):
    return parameters.replaced(
        load_system("h100"), {key.replace("_", "."): value for key, value in values.items()}
    )


def best_split(on_gpu, on_cpu, joining=0.0):
    def clock(strategy):
        if strategy.mode != "co-run":
            return on_cpu(1) if strategy.mode == "cpu" else on_gpu(1)
        return joining + max(on_gpu(1 - strategy.cpu_share), on_cpu(strategy.cpu_share))

    tried = with_shares(Search(Settings(), clock))
    best = roles({strategy: clock(strategy) for strategy in tried})["co_run"]
    return best, clock(best)


def test_the_best_share_is_found_where_the_rates_alone_would_mislead():
    # Both finish together where 0.6 + 0.4 (1 - s) = 1.6 s, and where 1 - s = 4 s².
    assert best_split(lambda part: 0.6 + 0.4 * part, lambda part: 1.6 * part)[1] == 0.8
    found = best_split(lambda part: part, lambda part: 4 * part * part)[1]
    assert found == pytest.approx(1 - (17**0.5 - 1) / 8, rel=0.02)


def test_the_best_share_may_be_none_or_all():
    assert best_split(lambda p: p, lambda p: 3 * p, joining=0.3)[0] == Strategy("copy")
    assert best_split(lambda p: p, lambda p: 500 * p)[0] == Strategy("copy")
    assert best_split(lambda p: 5 + p, lambda p: p)[0] == Strategy("cpu")


@pytest.fixture(scope="module")
def three():
    return bench("conv2d", "knn", "lu", system="rtx4090", set=PRICES).systems[0]


def test_figures_agree_with_predict(three):
    def predicted(**settings):
        return hetsim.predict("conv2d", system="rtx4090", **settings).fastest

    score, copy = three["conv2d"], predicted(mode="copy")
    found, share = score.figures, score.ways["both"].cpu_share
    assert found.zero_copy_gain == copy.seconds / predicted(mode="zero-copy").seconds
    both = predicted(mode="co-run", gpu_mode="zero-copy", cpu_share=share)
    assert found.both_gain == copy.seconds / both.seconds
    assert found.transfer_share == copy.transfer_seconds / copy.seconds
    assert found.seconds <= 1.011 * predicted().seconds
    assert found.runs_per_dollar == pytest.approx(1 / found.seconds / 4000)
    assert dict(score.curves["copy"])[0] == copy.seconds
    assert dict(score.curves["copy"])[1] == predicted(mode="cpu").seconds


def test_an_undivided_workload_has_no_curve_and_no_split(three):
    assert not three["lu"].curves
    assert three["lu"].ways["co_run"].cpu_share in (0, 1)
    assert "divide" in three["lu"].skipped["co-run"]


def test_means_are_geometric_and_follow_the_weights(three):
    gains = [score.figures.both_gain for score in three.scores]
    assert three.means.both_gain == pytest.approx(math.prod(gains) ** (1 / 3))
    weighted = bench(system="rtx4090", weights={"conv2d": 3, "lu": 1}).systems[0]
    assert weighted.means.both_gain == pytest.approx(gains[0] ** 0.75 * gains[2] ** 0.25)


def test_means_leave_out_everywhere_what_one_gpu_cannot_run():
    for each in bench("knn", "cg", system=["h100", h100(gpu_fp64=None)]).systems:
        assert each.left_out == ["cg"]
        assert each.means.seconds == pytest.approx(each["knn"].figures.seconds)


def test_the_tables_name_what_each_mean_leaves_out():
    done = bench("knn", "sort", "cg", system=["h100", h100(gpu_fp64=None)], size="small")
    *tables, side_by_side = bench_tables(done)
    assert "The means leave out cg" in side_by_side.below[0]
    (line,) = (line for line in tables[1].below if line.startswith("Left out of the mean"))
    assert "'streams'" in line and line.endswith(": sort.")


def test_unknown_prices_and_power_are_none_and_are_explained():
    bare = h100(price=None, cpu_power=None)
    found = bench("knn", system=bare, set={"price.gpu": "5 USD"}).systems[0]
    assert (found.dollars, found.means.runs_per_dollar, found.means.joules) == (None, None, None)
    assert "--set price.host=" in " ".join(found.notes)
    assert "cpu.power.idle" in " ".join(found.notes)
    assert bench("knn", system=bare, set=PRICES).systems[0].dollars == 4000


def test_a_rewired_system_has_its_slow_memory_beside_it():
    fast, slow = bench("conv2d", system="h100", arch="integrated").systems
    assert slow.title.endswith("slow memory")
    assert slow.means.seconds > 2 * fast.means.seconds
    assert all("no integrated GPU" in " ".join(each.notes) for each in (fast, slow))


def test_a_system_too_small_says_so_beside_the_others():
    tiny = h100(gpu_memory_capacity=1.0, host_memory_capacity=1.0)
    done = bench("lu", system=["h100", tiny])
    assert any("Cannot run lu" in line for table in bench_tables(done) for line in table.below)
    with pytest.raises(NotApplicableError, match=r"lu: .*it needs"):
        bench("lu", system=tiny)


@pytest.mark.parametrize(
    ("workloads", "options", "message"),
    [
        (["knn", "KNN"], {}, "give each once"),
        (["knn"], {"weights": {"kn": 1}}, "nearest is 'knn'"),
        (["knn", "lu"], {"weights": {"knn": 1}}, "'lu' needs a weight"),
        (["knn"], {"weights": {"knn": math.nan}}, "needs a weight"),
        (["knn"], {"halves": True}, "only with --measure"),
        (["knn"], {"measure": True, "arch": "integrated"}, "this machine"),
        (["knn"], {"measure": True, "rounds": 0}, "from 1"),
    ],
)
def test_bad_requests_are_refused(workloads, options, message):
    with pytest.raises(InputError, match=message):
        bench(*workloads, **options)


def command(*args):
    line = [sys.executable, "-m", "hetsim", "bench", "knn", "lu", *map(str, args)]
    return subprocess.run(line, capture_output=True, text=True, check=True).stdout


def test_the_command_gives_one_answer_in_every_form(tmp_path):
    systems = "--system", "rtx4090", "--system", "m4-max"
    data = json.loads(command(*systems, "--json", "--plot", tmp_path / "bench.svg"))
    rows = list(csv.DictReader(io.StringIO(command(*systems, "--csv"))))
    assert [row["workload"] for row in rows] == ["knn", "lu", "geometric mean"] * 2
    assert float(rows[5]["joules"]) == data["systems"][1]["means"]["joules"]
    assert "m4-max" in (tmp_path / "bench.svg").read_text()
    table = command(*systems)
    assert table.startswith("System: rtx4090")
    assert "side by side" in table


def test_a_real_run_gives_joules_where_there_is_a_meter(machine, monkeypatch):
    def watts(draw):
        return Meter(lambda: draw * time.perf_counter())

    def in_this_process(task, limit, progress):
        return pickle.loads(pickle.dumps(task))(progress)

    monkeypatch.setattr(attempts, "isolated", in_this_process)
    monkeypatch.setattr(bench_measure, "Harness", lambda *_: Harness(machine=machine))
    meters = {"gpu": watts(100), "cpu": watts(20)}
    monkeypatch.setattr(bench_measure, "open_meters", lambda _: (meters, {}))
    done = bench("reduction", size="small", measure=True, rounds=3, set=PRICES)
    score = done.systems[0]["reduction"]
    assert done.measured
    assert [score.curves["copy"][end][0] for end in (0, -1)] == [0, 1]
    assert score.figures.joules == pytest.approx(1.2 * score.figures.gpu_joules, rel=0.05)
    assert score.figures.runs_per_dollar == pytest.approx(1 / score.figures.seconds / 4000)
    with pytest.raises(InputError, match="no other hardware"):
        bench("reduction", measure=True, set={"gpu.units": "2x"})


def test_cards_are_compared_in_one_host_and_shares_have_a_plain_mean():
    done = hetsim.bench("conv2d", "nbody", system="rtx4090", gpu=["t4", "v100@pcie3x8"])
    assert [each.system for each in done.systems] == ["t4", "v100@pcie3x8"]
    host, card = hetsim.load_system("rtx4090").price.host, hetsim.load_system("t4").price.gpu
    first = done.systems[0]
    assert first.dollars == host + card
    shares = [score.figures.transfer_share for score in first.scores]
    assert first.means.transfer_share == pytest.approx(sum(shares) / 2)
