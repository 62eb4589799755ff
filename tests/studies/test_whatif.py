"""What-if studies: their points, what they find, and what they refuse."""

import csv
import io
import json
from pathlib import Path

import numpy as np
import pytest
from msgspec import structs
from typer.testing import CliRunner

from hetsim.cli.main import app
from hetsim.core.errors import InputError
from hetsim.core.system import Power, Price, parameters
from hetsim.core.system.files import load_system
from hetsim.core.system.rewiring import integrated
from hetsim.prediction.effort import Effort
from hetsim.report.whatif import whatif_tables
from hetsim.report.whatif_plots import whatif_figure
from hetsim.report.whatif_points import csv_parts
from hetsim.studies.predict import predict
from hetsim.studies.tune import tune
from hetsim.studies.whatif import evaluate
from hetsim.studies.whatif.grid import run_sweep
from hetsim.studies.whatif.pareto import front
from hetsim.studies.whatif.question import sweep_of
from hetsim.studies.whatif.spec import Study
from hetsim.studies.whatif.study import whatif

COPY = {"system": "h100", "mode": "copy", "host_memory": "pinned", "jobs": 1}
EXAMPLES = sorted((Path(__file__).parents[2] / "examples").glob("*.study.toml"))


def copy_seconds(system="h100", **given):
    return predict("pipeline", system=system, mode="copy", **given).results[0].seconds


def only(study, kind):
    (finding,) = [each for each in study.findings if each.kind == kind]
    return finding


@pytest.mark.parametrize("method", ["simulator", "closed"])
def test_a_point_is_what_predict_says(method):
    vary = {"link.bandwidth": "8,32GB/s", "n": [1 << 20, 3e6], "gpu.units": "0.5x,2x"}
    study = whatif("pipeline", vary=vary, method=method, **COPY)
    assert study.seconds.shape == (1, 1, 2, 2, 2)
    alone = copy_seconds(set={"link.bandwidth": "32GB/s", "gpu.units": "0.5x"}, params={"n": 3e6})
    assert study.seconds[0, 0, 1, 1, 0] == pytest.approx(alone)


@pytest.mark.parametrize(
    ("key", "text", "values"),
    [
        ("link.bandwidth", "8..32GB/s:3", [8e9, 16e9, 32e9]),
        ("link.bandwidth", " 32 GB/s .. 8 GB/s : 3 : lin", [8e9, 20e9, 32e9]),
        ("gpu.enqueue.copy", "0..2us:3", [0, 1e-6, 2e-6]),
        ("intensity", "1..2:9", [1, 2]),
        ("intensity", "0.5x,2x", [512, 2048]),
        ("gpu.zero_copy", "", [0, 1]),
    ],
)
def test_ranges_and_lists(key, text, values):
    study = whatif("pipeline", vary={key: text}, **COPY)
    assert study.grid.sweep.axes[0].values == pytest.approx(values)


def test_each_point_has_its_own_plan_unless_fixed():
    given = {"system": "h100", "vary": {"link.bandwidth": "2,100GB/s"}}
    free, fixed = whatif("matmul", **given), whatif("matmul", fixed=True, **given)
    assert (len(free.grid.plans), len(fixed.grid.plans)) == (2, 1)
    assert free.seconds[0, 0, 0] < fixed.seconds[0, 0, 0]
    tuned = tune("matmul", system="h100", set={"link.bandwidth": "2GB/s"}).best.seconds
    assert free.seconds[0, 0, 0] == pytest.approx(tuned, rel=0.04)


def test_closed_forms_agree_with_the_simulator_at_the_best_plans():
    given = {"system": "h100", "vary": {"link.bandwidth": "8..128GB/s:3", "gpu.clock": "0.2x,2x"}}
    closed, simulated = (whatif("matmul", method=m, **given) for m in ("closed", "simulator"))
    # Small chunks that share the GPU are a hard case; benchmarks/sweeps.py holds the suite to 5%.
    assert closed.seconds == pytest.approx(simulated.seconds, rel=0.1)
    assert len(closed.grid.errors) == 24
    assert len(whatif_figure(closed).axes) == 3


def closed_grid(workload, **given):
    vary = {"link.bandwidth": "4..64GB/s:24", "gpu.clock": "0.1x..2x:24"}
    sweep = sweep_of(Study(workload, system="h100", vary=vary, method="closed", **given))
    return run_sweep(structs.replace(sweep, checks=0))


@pytest.mark.parametrize("mode", [None, "co-run"])
def test_the_quick_search_saves_plans_and_loses_little(monkeypatch, mode):
    quick = closed_grid("reduction", mode=mode)
    monkeypatch.setattr(evaluate, "GRID", Effort(1e-6))
    thorough = closed_grid("reduction", mode=mode)
    assert len(quick.plans) < len(thorough.plans)
    assert np.mean(quick.seconds / thorough.seconds) < 1.01


def test_single_precision_is_kept_only_where_it_agrees(monkeypatch):
    given = {"mode": "copy", "host_memory": "pinned"}
    double = closed_grid("stencil", **given).seconds
    monkeypatch.setattr(evaluate, "TILE", 300)
    single = closed_grid("stencil", **given).seconds
    assert not np.array_equal(single, double)
    assert single == pytest.approx(double, rel=evaluate.ROUNDING)
    monkeypatch.setattr(evaluate, "ROUNDING", 1e-12)
    assert np.array_equal(closed_grid("stencil", **given).seconds, double)


def test_close_values_of_a_plan_with_many_costs_are_interpolated(monkeypatch):
    vary = {"gpu.clock": "1..1.2GHz:100", "gpu.units": "100..103:4"}
    sweep = structs.replace(
        sweep_of(Study("lu", vary=vary, method="closed", system="h100", mode="copy")), checks=0
    )
    exact, sizes, closed = run_sweep(sweep).seconds, [], evaluate.closed_seconds

    def counted(*given):
        sizes.append(np.size(seconds := closed(*given)))
        return seconds

    monkeypatch.setattr(evaluate, "TILE", 200)
    monkeypatch.setattr(evaluate, "closed_seconds", counted)
    assert run_sweep(sweep).seconds == pytest.approx(exact, rel=evaluate.ROUNDING)
    assert max(sizes[-2:]) < 100


def test_each_points_energy_is_that_of_its_own_plan():
    grid = closed_grid("reduction", pareto=True)
    assert len(grid.plans) > 2
    for point in (0, 0), (0, 23), (12, 12), (23, 0):
        axes = zip(grid.sweep.axes, point, strict=True)
        values = [structs.replace(axis, values=axis.values[[index]]) for axis, index in axes]
        fixed = {("reduction", "h100"): grid.plans[grid.columns["plan"][0, 0, *point]]}
        alone = run_sweep(structs.replace(grid.sweep, axes=values, fixed=fixed))
        assert grid.columns["joules"][0, 0, *point] == pytest.approx(alone.columns["joules"].item())


def test_at_the_break_even_both_take_as_long():
    memory = {"memory.bandwidth": "100GB/s"}
    both = {"arch": ["discrete", "integrated"], "set": memory}
    study = whatif("pipeline", vary={"link.bandwidth": "2..100GB/s:5"}, **both, **COPY)
    finding = only(study, "break-even")
    assert finding.text.startswith("integrated wins below link.bandwidth")
    discrete = copy_seconds(set={"link.bandwidth": f"{finding.value}B/s"})
    assert discrete == pytest.approx(copy_seconds(arch="integrated", set=memory), rel=0.002)


def test_the_inverse_reaches_the_goal_or_says_what_stops_it():
    finding = only(whatif("pipeline", vary={"link.bandwidth": ""}, reach="10ms", **COPY), "reach")
    assert copy_seconds(set={"link.bandwidth": f"{finding.value}B/s"}) == pytest.approx(0.01, 0.002)
    study = whatif("pipeline", vary={"gpu.memory.bandwidth": "1x..4x:3"}, reach="1us", **COPY)
    assert only(study, "reach").value is None
    assert "limited by link" in only(study, "reach").text
    assert "limited by link" in only(study, "flat").text


def test_sensitivity_names_the_bottleneck():
    for intensity, keys in ((1, ["link.bandwidth"]), (100_000, ["gpu.clock", "gpu.units"])):
        study = whatif("pipeline", params={"intensity": intensity}, **COPY)
        assert study.sensitivity[0].key in keys
        assert 1.5 < study.sensitivity[0].gain <= 2.01


def test_what_does_not_fit_is_a_gap():
    study = whatif("pipeline", vary={"gpu.memory.capacity": "64MiB,1GiB"}, **COPY)
    assert np.isnan(study.seconds[0, 0]).tolist() == [True, False]
    assert "needs 128 MiB" in "".join(whatif_tables(study)[-1].below)
    assert next(csv.DictReader(io.StringIO("".join(csv_parts(study)))))["seconds"] == ""


def test_a_larger_shared_memory_lets_the_gpu_use_more():
    shared = integrated(load_system("h100"))
    small = parameters.replaced(shared, {"memory.capacity": 2.0**30, "gpu.capacity": 2.0**26})
    study = whatif("pipeline", vary={"memory.capacity": "1x,8x"}, **COPY | {"system": small})
    assert np.isnan(study.seconds[0, 0]).tolist() == [True, False]


def test_a_setting_varies_in_the_modes_that_have_it():
    study = whatif("pipeline", vary={"chunks": "2,8"}, **COPY | {"mode": ["copy", "streams"]})
    (copy_few, copy_more), (few, more) = study.seconds[0]
    assert more < few < copy_few == copy_more


def test_the_front_is_what_nothing_beats():
    table = np.random.default_rng(0).choice(1.1 ** np.arange(12), (3, 200))
    points = set(map(tuple, table.T))
    unbeaten = {p for p in points if not any(q != p and all(np.less_equal(q, p)) for q in points)}
    assert sorted(tuple(table[:, index]) for index in front(table)) == sorted(unbeaten)


@pytest.mark.parametrize("method", ["simulator", "closed"])
def test_the_front_weighs_time_energy_and_price(method):
    parts = {"gpu.power": Power(50, 300), "cpu.power": Power(50, 200), "link.power": 10.0}
    system = parameters.replaced(load_system("h100"), parts | {"price": Price("then", 1000, 4000)})
    vary = {"link.bandwidth.h2d": "1x,2x", "gpu.enqueue.map": "1x,2x"}
    given = {"cost": {"link.bandwidth.h2d": "500 USD"}, "pareto": True, "method": method}
    study = whatif("pipeline", vary=vary, **given, **COPY | {"system": system})
    assert [round(choice.dollars) for choice in study.front] == [5500, 5000]
    assert study.front[0].joules < study.front[1].joules
    assert len(whatif_figure(study).axes) == 4


def test_a_rewired_gpu_is_still_paid_for():
    study = whatif(arch=["discrete", "integrated"], pareto=True, **COPY)
    price = load_system("h100").price
    assert list(study.dollars) == [price.host + price.gpu] * 2
    assert any(note.startswith("integrated: prices and power") for note in study.notes)


def test_a_memory_is_not_blamed_where_more_of_it_buys_nothing():
    vary = {"host.memory.bandwidth": "1x,4x"}
    starved = {"cpu.cache.bandwidth": "1 GB/s"}
    given = {"system": "gtx980", "mode": "cpu", "set": starved, "vary": vary, "jobs": 1}
    study = whatif("reduction", pareto=True, **given)
    assert "units and cache" in only(study, "flat").text
    assert any("host.memory.bandwidth as free" in note for note in study.notes)


def test_several_workloads_have_a_mean_and_their_own_parameters():
    systems = {"system": ["h100", "k20m"], "vary": {"intensity": "1,9999"}}
    study = whatif("pipeline", "kmeans", **COPY | systems)
    assert study.findings[0].workload == "geometric mean"
    assert study.seconds[0, 0, 0] < study.seconds[0, 0, 1]
    assert study.seconds[1, 0, 0] == study.seconds[1, 0, 1]


def test_csv_and_json_have_every_point():
    words = ["whatif", "--mode", "copy", "--vary", "gpu.clock=1..2GHz:30000", "--jobs", "1"]
    rows = list(csv.DictReader(io.StringIO(CliRunner().invoke(app, [*words, "--csv"]).stdout)))
    results = json.loads(CliRunner().invoke(app, [*words, "--json"]).stdout)["results"]
    assert len(rows) == len(results) == 30_000
    assert float(rows[-1]["seconds"]) == results[-1]["seconds"] < results[0]["seconds"]


def test_a_name_stays_text_in_csv():
    system = structs.replace(load_system("h100"), name='=1,"2"')
    text = "".join(csv_parts(whatif(vary={"n": [4096]}, **COPY | {"system": system})))
    assert next(csv.DictReader(io.StringIO(text)))["system"] == '\'=1,"2"'


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"vary": {"link.bandwith": "1..2GB/s"}}, "nearest is 'link.bandwidth'"),
        ({"vary": {"link.bandwidth": "1..2"}}, "needs a unit"),
        ({"vary": {"link.bandwidth": "1x..2GB/s"}}, "cannot be mixed"),
        ({"vary": {"link.bandwidth": "0..2GB/s"}}, "above zero"),
        ({"vary": {"link.duplex": "0.5..2"}}, "at most 1"),
        ({"vary": {"n": "1,000,000"}}, "without separators"),
        ({"vary": {"n": "1.5,2"}}, "whole number"),
        ({"vary": {"n": "1..2..3"}}, "LO..HI"),
        ({"vary": {"n": []}}, "empty"),
        ({"vary": "n"}, "must map keys to values"),
        ({"vari": {}}, "nearest is 'vary'"),
        ({"vary": {"n": [4096]}, "reach": 0.001}, "needs a unit"),
        ({"vary": {"memory.bandwidth": "1..2GB/s"}}, "no system in this study"),
        ({"vary": {"link.bandwidth": "", "link.bandwidth.h2d": ""}}, "varied twice"),
        ({"set": {"memory.bandwidth": "1GB/s"}}, "has no 'memory'"),
        ({"vary": {"chunks": "2,4"}, "mode": "copy"}, "no meaning"),
        ({"reach": "1ms"}, "needs a --vary"),
        ({"jobs": 0}, "--jobs"),
        (
            {"vary": {"gpu.clock": "", "link.bandwidth": ""}, "points": 10**6},
            "1,000,000,000,000 points; the limit is 10,000,000",
        ),
        (
            {"vary": {"gpu.clock": ""}, "points": 10**6, "method": "simulator"},
            "1,000,000 points to simulate; the limit is 100,000",
        ),
        ({"vary": {"n": "1e6..1e7:6000"}}, "6,000 combinations.*limit is 5,000"),
    ],
)
def test_bad_input_is_named(given, message):
    with pytest.raises(InputError, match=message):
        whatif("pipeline", system="h100", **given)


def test_a_study_file_is_its_arguments(tmp_path):
    (tmp_path / "mine.toml").write_text('format = 1\nextends = "h100"\ngpu.clock = "1 GHz"\n')
    file = tmp_path / "study.toml"
    text = 'format = 1\nworkloads = "pipeline"\nsystem = "mine.toml"\nmode = "Copy"\n'
    file.write_text(text + '[vary]\nlink.bandwidth = ["8 GB/s", "9 GB/s"]\n')
    seconds = whatif(file, params={"n": 1e6}).seconds[0, 0, 0]
    changes = {"link.bandwidth": "8GB/s", "gpu.clock": "1GHz"}
    assert seconds == pytest.approx(copy_seconds(set=changes, params={"n": 1e6}))
    file.write_text(text + "pareot = true\n")
    with pytest.raises(InputError, match="nearest is 'pareto'"):
        whatif(file)


@pytest.mark.parametrize("file", EXAMPLES, ids=lambda file: file.name)
def test_each_worked_study_runs(file, tmp_path):
    picture = tmp_path / "study.png"
    run = CliRunner().invoke(app, ["whatif", str(file), "--points", "3", "--plot", str(picture)])
    assert run.exit_code == 0, run.exception
    assert any(answer in run.stdout for answer in (" wins ", "reach", "Pareto"))
    assert picture.stat().st_size > 10_000
