"""`hetsim interfere`: answers that can be worked out by hand, tables, measuring and learning."""

import json
import random
from itertools import permutations
from pathlib import Path

import numpy as np
import pytest
from msgspec import structs

from hetsim import load_system
from hetsim.core.errors import InputError
from hetsim.core.plan import Plan, Work
from hetsim.core.system.target import choose_target
from hetsim.importers.tables.launch_configs import Request, read_pairs, read_requests
from hetsim.model.simulator.streams import simulate
from hetsim.opencl.discovery import machine_name
from hetsim.studies.classifiers import training
from hetsim.studies.classifiers.portable import saved
from hetsim.studies.interfere.entries import kernels_of, read_entries
from hetsim.studies.interfere.kernels import of_requests
from hetsim.studies.interfere.measured import Medians
from hetsim.studies.interfere.predict import Cell, predicted, recommended, simulated_cells
from hetsim.studies.interfere.study import interfere
from hetsim.studies.interfere.together import ConcurrentRun, KernelSet

HEADER = "name,groups,group_size,registers,local_memory,time (ms)"
SMALL, WIDE = "small,8,256,32,0,2", "wide,44800,256,32,0,2"
P100 = Path(__file__).parents[3] / "shared/data/concurrent-kernels/kernels-P100.db"


@pytest.fixture
def table(tmp_path):
    def write(*rows, header=HEADER):
        path = tmp_path / "kernels.csv"
        path.write_text("\n".join([header, *rows]))
        return path

    return write


@pytest.fixture
def learners():
    pytest.importorskip("sklearn", reason="needs the learn extra")
    pytest.importorskip("xgboost", reason="needs the learn extra")


def test_small_kernels_overlap_for_nothing(table):
    answer = interfere(table(SMALL, SMALL), system="p100")
    first = answer.results[0]
    assert first.kernels == ["small", "small#2"]
    assert first.low < first.seconds == pytest.approx(2e-3, rel=0.02)
    assert first.in_turn_seconds == pytest.approx(4e-3)
    assert (first.overlap, first.verdict, first.bottleneck) == (True, "gains", "")
    assert list(first.slowdowns.values()) == pytest.approx([1, 1], abs=0.01)
    assert not answer.better_order
    assert "MPS" in answer.notes[0]


def test_full_kernels_take_the_sum(table):
    first = interfere(table(WIDE, WIDE), system="p100").results[0]
    assert first.seconds == pytest.approx(4e-3, rel=0.02)
    assert (first.verdict, first.bottleneck) == ("no gain", "occupancy (threads)")


def test_the_small_kernel_should_go_first(table):
    answer = interfere(table(WIDE, SMALL), system="p100")
    assert answer.results[0].gain < 1.02 < 1.5 < answer.results[1].gain
    assert answer.better_order == ["small", "wide"]


@pytest.mark.parametrize(
    ("row", "limit"), [("a,56,256,255,0,1", "registers"), ("a,56,64,32,48 KB,1", "local memory")]
)
def test_the_resource_that_keeps_them_apart_is_named(table, row, limit):
    first = interfere(table(row, row), system="p100").results[0]
    assert (first.overlap, first.bottleneck) == (False, f"occupancy ({limit})")


def test_traffic_is_shared_by_kernels_on_different_units(table):
    moved = load_system("p100").gpu.bandwidth * 1e-3
    row = f"a,28,1024,32,0,1,{moved}"
    first = interfere(table(row, row, header=f"{HEADER},bytes"), system="p100").results[0]
    assert (first.gain, first.bottleneck) == (pytest.approx(1, abs=0.02), "GPU memory")


def test_kernels_shorter_than_a_launch_do_not_meet(table):
    first = interfere(table(*["a,1,32,32,0,0.001"] * 2), system="p100").results[0]
    assert (first.overlap, first.bottleneck) == (False, "host thread")
    assert first.gain < 1.001


def test_a_kernel_that_the_clock_starts_while_it_waits_has_not_overlapped():
    def measured(*both):
        alone = [((index,), [ConcurrentRun(1.0, (1.0,), 0.0)]) for index in (0, 1)]
        return Medians("ab", [*alone, ((0, 1), [ConcurrentRun(*both)])]).outcome((0, 1))

    assert not measured(2.0, (1.0, 2.0), 1.0).overlap
    assert measured(1.5, (1.0, 1.5), 1.0).overlap_share == pytest.approx(1 / 3)
    assert measured(2.0, (2.0, 2.0), 2.0).overlap


def test_the_matrix_has_what_the_simulator_gives_for_each_pair():
    draw = random.Random(0)
    requests = [
        Request(
            f"k{index}",
            Work(
                groups=int(2 ** draw.uniform(0, 13)),
                group_size=draw.choice((64, 256, 512)),
                local_memory=draw.choice((0, 0, 30_000)),
                bytes=draw.choice((0, 1e9)),
            ),
            10 ** draw.uniform(-6, -2),
        )
        for index in range(20)
    ]
    kernel_set = KernelSet(of_requests(requests, load_system("a100")))
    cells = simulated_cells(kernel_set, lambda *_: None)
    assert list(cells) == list(permutations(range(20), 2))
    for order, cell in cells.items():
        outcome = predicted(kernel_set, order)
        assert (cell.seconds, cell.gain, cell.overlap) == (
            outcome.seconds,
            outcome.gain,
            outcome.overlap,
        )


def test_of_many_pairs_those_chosen_save_nearly_the_most():
    """A pair saves its shorter time, so the best choice joins neighbours in length."""
    cells = {(i, j): Cell(max(i, j) + 20, 1 + (min(i, j) + 20) / (max(i, j) + 20), True)
             for i, j in permutations(range(60), 2)}  # fmt: skip
    chosen = recommended(cells)
    assert len({kernel for order in chosen for kernel in order}) == 2 * len(chosen)
    assert sum(min(order) + 20 for order in chosen) >= 0.98 * sum(range(20, 80, 2))


def test_the_interval_allows_for_waiting_groups_that_land_on_few_units(table):
    first = interfere(table(WIDE, "late,56,256,32,0,2"), system="p100").results[0]
    assert 4.1e-3 < first.seconds < 5e-3 and first.low < 4e-3 and first.high > 7e-3


def test_a_pair_that_loses_says_so(table, cli):
    kernels = table(WIDE, "tiled,90,256,32,8192,2")
    assert "as long as on one queue" in cli("interfere", kernels, "--system", "a100")[1]
    assert "as long as on one queue" not in cli("interfere", kernels, "--system", "p100")[1]


def test_running_in_turn_is_what_one_queue_takes():
    entries = read_entries(["matmul", "mlp"], {}, None)[0]
    kernel_set = KernelSet(kernels_of(entries, choose_target("p100")))
    launches = [structs.replace(c, queue="one") for t in kernel_set.kernels for c in t.launches]
    spans = simulate(Plan((tuple(launches),)), load_system("p100")).spans
    assert kernel_set.serial_seconds((0, 1)) == pytest.approx(
        spans[-1].end - spans[0].start, rel=0.02
    )


def test_separate_processes_take_turns(table):
    [only] = interfere(table(SMALL, "b,8,256,32,0,1"), system="p100", separate=True).results
    assert (only.seconds, only.overlap) == (pytest.approx(3e-3), False)
    assert only.slowdowns == pytest.approx({"small": 1.5, "b": 2})


def test_no_time_is_made_up(table):
    header = "name,groups,group_size"
    first, second = interfere(table("a,8,256", "b,44800,256", header=header), system="p100").results
    assert (first.seconds, first.overlap, first.verdict) == (None, True, "needs solo times")
    assert second.verdict == "no gain"


def test_many_kernels_give_a_matrix_and_disjoint_pairs(table, cli, tmp_path):
    path = table(SMALL, WIDE, WIDE, "short,8,256,32,0,1.5", "brief,8,256,32,0,0.05")
    files = [tmp_path / name for name in ("a.png", "a.html", "a.json")]
    options = "--plot", files[0], "--html", files[1], "--timeline", files[2]
    status, out, _ = cli("interfere", path, "--system", "p100", "--json", *options)
    data = json.loads(out)
    assert status == 0 and all(file.stat().st_size for file in files)
    assert len(data["results"][0]["kernels"]) == len(data["matrix"]["gain"]) == 5
    assert data["matrix"]["gain"][1][2] == pytest.approx(1, abs=0.02)
    assert [pair["kernels"][0] for pair in data["pairs"]] == ["small", "short"]
    assert {pair["kernels"][1] for pair in data["pairs"]} == {"wide", "wide#2"}
    assert cli("interfere", path, "--system", "p100", "--csv")[1].count("\n") == 21
    assert "Recommended pairs" in cli("interfere", path, "--system", "p100")[1]


def test_a_parameter_is_for_all_workloads_or_for_one():
    params = {"n": 1 << 20, "pipeline#2.n": 1 << 12}
    answer = interfere("pipeline", "pipeline", system="p100", params=params)
    assert [(k.groups, k.registers_from) for k in answer.kernels] == [
        (1024, "source"),
        (4, "source"),
    ]
    with pytest.raises(InputError, match="unknown parameter 'm'"):
        interfere("pipeline", "pipeline", params={"m": 1})


def test_a_table_as_people_save_it(table):
    clean = read_requests(table("a,1200,256,40,4096,1.5", "b,8,64,,,"))[0]
    header = "Kernels\n\nKernel;Blocks per grid;Threads per block;Regs;Shared memory (KB);Time_us"
    assert (
        read_requests(table("a;1200;256;40;4;1500,0", "", "b;8;64;;;", header=header))[0] == clean
    )


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("Grid Size,Block Size,Shared Memory", '"(64, 2, 1)","(16, 16, 1)",3072'),
        ("blocks,threads,static shared memory,dynamic shared memory", "64x2,16 × 16,1024,2 KB"),
        ("Grid X,Grid Y,Grid Z,Block X,Block Y,Static SMem,Dynamic SMem", "64,2,1,16,16,3072,0"),
    ],
)
def test_a_launch_as_profilers_give_it(table, header, row):
    (request,), notes = read_requests(table(f"a,{row}", header=f"name,{header}"))
    work = request.work
    assert (work.groups, work.group_size, work.local_memory, notes) == (128, 256, 3072, [])


@pytest.mark.parametrize("header", [HEADER.upper(), f"{HEADER},"])
def test_capitals_and_a_trailing_separator_change_nothing(table, header):
    assert read_requests(table(SMALL, header=header)) == read_requests(table(SMALL))


@pytest.mark.parametrize(
    ("rows", "header", "message"),
    [
        ([SMALL], HEADER, "from 2 to the limit"),
        ([SMALL] * 301, HEADER, "limit of 300"),
        ([SMALL, "b,0,256,32,0,1"], HEADER, "line 3, column 'groups'"),
        ([SMALL, "b,1.5,256,32,0,1"], HEADER, "whole number"),
        ([SMALL, "b,1,256,32,0,-1"], HEADER, "must be a time"),
        ([SMALL, "b,1,4096,8,0,1"], HEADER, "b: a work-group needs 4,096 threads"),
        ([SMALL, "b,1,1024,200,0,1"], HEADER, "b: a work-group needs 204,800 registers"),
        ([SMALL, SMALL], HEADER.removesuffix(" (ms)"), "needs a unit of time"),
        ([SMALL, SMALL], HEADER.replace("groups", "gruops"), "unknown column 'groups'"),
    ],
)
def test_a_bad_table_gets_a_message(table, cli, rows, header, message):
    status, _, error = cli("interfere", table(*rows, header=header), "--system", "p100")
    assert (status, message in error) == (2, True), error


def test_measured_pairs_can_be_read_back(real_machine, tmp_path):
    output = tmp_path / "pairs.csv"
    answer = interfere("pipeline", "matmul", size="small", measure=True, rounds=3, output=output)
    pairs, notes = read_pairs(output)
    assert answer.measured and not notes
    assert [pair.together for pair in pairs] == pytest.approx(
        [r.seconds for r in answer.results], rel=1e-3
    )
    assert pairs[0].first == pairs[1].second
    assert pairs[0].second.work.local_memory > 0


def test_a_calibrated_machine_keeps_what_it_measured(machine, monkeypatch, tmp_path):
    monkeypatch.setenv("HETSIM_HOME", str(tmp_path))
    monkeypatch.setattr("hetsim.measure.harness.open_machine", lambda *_: machine)
    monkeypatch.setattr("hetsim.opencl.machine.Runtime.request", lambda *_: (72, 512))
    system = structs.replace(load_system("p100"), machine=machine_name(machine.devices, False))
    asked = {"size": "small", "system": system}
    measured = interfere("pipeline", "transpose", measure=True, rounds=3, **asked)
    assert measured.results[0].predicted_seconds > 0
    kernel = interfere("pipeline", "transpose", **asked).kernels[0]
    assert (kernel.time_from, kernel.registers_from) == ("profiled", "driver")
    assert (kernel.groups_per_unit, kernel.limit) == (3, "registers")


@pytest.mark.parametrize("name", training.CLASSIFIERS)
def test_a_saved_classifier_answers_as_its_library_does(learners, name):
    features = np.exp(np.random.default_rng(0).uniform(0, 9, (400, 3))).round()
    labels = features[:, 0] > features[:, 1] * np.random.default_rng(1).uniform(0.1, 10, 400)
    expected = training.train(name, features[:200], labels[:200]).predict(features)
    assert (saved(name, features[:200], labels[:200]).predict(features) == expected).all()


def test_a_rule_is_learnt_saved_and_applied(learners, table, cli, tmp_path):
    draw = random.Random(0)
    kernels = [(f"k{i}", draw.randint(*(2, 20) if i % 2 else (9000, 40000))) for i in range(14)]
    rows = [
        f"{a},{x},256,{b},{y},256,{'yes' if x < 100 else 'no'}"
        for (a, x), (b, y) in permutations(kernels, 2)
    ]
    header = "first,first groups,first group size,second,second groups,second group size,overlap"
    model, picture = tmp_path / "model.json", tmp_path / "scores.png"
    options = "--system", "p100", "-o", model, "--json", "--plot", picture
    found = json.loads(cli("interfere", "--evaluate", table(*rows, header=header), *options)[1])
    scores = {score["method"]: score["unseen_kernels"] for score in found["scores"]}
    assert (
        scores["majority class"] < 0.6 < 0.9 < min(scores["logistic regression"], scores["XGBoost"])
    )
    assert max(found["importance"]["overlap"].items(), key=lambda item: item[1])[0] == "groups"

    path = table(SMALL, "wide,20000,256,32,0,2")
    answer = interfere(path, system="p100", model=model)
    assert [result.classified["overlap"] for result in answer.results] == [True, False]
    with pytest.raises(InputError, match="was trained for"):
        interfere(path, system="a100", model=model)
    data = json.loads(model.read_text())
    data["learners"][0]["classifier"]["trees"] = [
        {"left": [0], "right": [0], "feature": [0], "value": [0]}
    ]
    model.write_text(json.dumps(data))
    with pytest.raises(InputError, match="damaged"):
        interfere(path, system="p100", model=model)


@pytest.mark.skipif(not P100.is_file(), reason="needs the data of Carvalho et al.")
def test_the_authors_database_gives_their_pairs():
    pairs = read_pairs(P100)[0]
    assert len(pairs) == 3599
    assert all((pair.gain is not None) == pair.overlap for pair in pairs)
