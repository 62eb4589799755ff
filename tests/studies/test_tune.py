"""`tune` against a grid of simulations, and what it says."""

import itertools
import json

import pytest
from msgspec import structs
from typer.testing import CliRunner

from hetsim.cli.main import app
from hetsim.core.errors import InputError
from hetsim.core.strategy import Strategy
from hetsim.core.system import Power, parameters
from hetsim.core.system.target import choose_target
from hetsim.core.workload.files import load_workload
from hetsim.kernel_costs.timings import timings_for
from hetsim.measure import harness
from hetsim.opencl.discovery import machine_name
from hetsim.prediction.predictor import WorkloadPredictor
from hetsim.prediction.search_space import MARGIN
from hetsim.report.tune import options, tuning_figure, tuning_table
from hetsim.studies.predict import predict
from hetsim.studies.tune import tune


@pytest.mark.parametrize("name", ["pipeline", "matmul", "reduction"])
def test_the_pick_is_near_the_best_of_a_grid(name):
    workload, target = load_workload(name), choose_target("h100")
    predictor = WorkloadPredictor(workload, target.system, timings_for(workload, workload, target))
    grid = [Strategy("copy"), Strategy("zero-copy"), Strategy("cpu")]
    for chunks, streams, order in itertools.product((4, 8, 16, 32), (2, 4), ("chunk", "stage")):
        grid.append(Strategy("streams", "pinned", streams, chunks, order))
    grid += [Strategy("co-run", cpu_share=share / 10) for share in range(1, 9)]
    best = min(predictor.seconds(strategy) for strategy in grid)
    assert tune(name, system="h100").best.seconds <= MARGIN * best


def test_the_changes_multiply_to_the_whole_gain():
    tuning = tune("pipeline", system="h100", mode="streams")
    product = 1.0
    for change in tuning.changes[1:]:
        product *= change.gain
    assert product == pytest.approx(tuning.best.gain_over_pageable)
    assert tuning.changes[1].what == "pin the host memory"
    assert any(line.startswith("Best for time") for line in tuning_table(tuning).above)
    assert tuning_figure(tuning).axes


def test_given_settings_stay_fixed():
    best = tune("pipeline", system="h100", mode="streams", chunks=5).best.strategy
    assert (best.mode, best.chunks) == ("streams", 5)
    best = tune("pipeline", system="h100", host_memory="pageable").best.strategy
    assert best.on_gpu != "zero-copy"
    assert best.host_memory == "pageable" or not best.copies


def test_a_fixed_share_leaves_the_gpu_s_mode_open():
    best = tune("pipeline", system="h100", mode="co-run", cpu_share=1e-4).best.strategy
    assert (best.mode, best.cpu_share) == ("co-run", 1e-4)
    assert best.gpu_mode != "copy"


def test_one_strict_copy_engine_needs_stage_order():
    strict = {"gpu.copies.engines": 1, "gpu.copies.in_issue_order": True}
    tuning = tune("pipeline", system="h100", set=strict, mode="streams", params={"intensity": 4096})
    assert tuning.best.strategy.order == "stage"
    assert tuning.best.gain > 1.2


def test_what_does_not_fit_takes_turns():
    small = {"gpu.memory.capacity": "40MiB", "gpu.zero_copy": False}
    assert tune("pipeline", system="h100", set=small).best.strategy.reuse


def test_energy_is_another_aim():
    system = choose_target("h100").system
    powers = {"gpu.power": Power(1, 1e6), "cpu.power": Power(1, 2), "link.power": 1.0}
    hungry = parameters.replaced(system, powers)
    quick, frugal = (tune("pipeline", system=hungry, objective=aim) for aim in ("time", "energy"))
    assert frugal.best.mode == "cpu" != quick.best.mode
    assert frugal.joules[0] < quick.joules[0]
    with pytest.raises(InputError, match=r"gpu\.power"):
        tune(
            "pipeline", system=parameters.replaced(hungry, {"gpu.power": None}), objective="energy"
        )


def test_the_printed_options_give_the_pick():
    best = tune("reduction", system="h100").best
    words = ["predict", "reduction", "--system", "h100", "--json", *options(best.strategy).split()]
    again = json.loads(CliRunner().invoke(app, words).stdout)["results"][0]
    assert again["seconds"] == pytest.approx(best.seconds)


def test_json_has_the_pick_first():
    run = CliRunner().invoke(app, ["tune", "matmul", "--system", "h100", "--json"])
    results = json.loads(run.stdout)["results"]
    assert results[0]["seconds"] <= 1.05 * predict("matmul", system="h100").fastest.seconds


def test_verify_picks_the_fastest_that_was_measured(machine, monkeypatch):
    monkeypatch.setattr(harness, "open_machine", lambda *_: machine)
    name = machine_name(machine.devices, machine.halves)
    own = structs.replace(choose_target("h100").system, machine=name)
    tuning = tune("pipeline", system=own, size="small", verify=True)
    measured = [seconds for seconds in tuning.measured if seconds]
    assert len(measured) >= 3
    assert tuning.measured[0] == min(measured)
    with pytest.raises(InputError, match="--verify"):
        tune("pipeline", verify=True, arch="integrated")
