"""What the machine-learning workloads must do beyond matching their references."""

import numpy as np
import pytest

from hetsim.core.plan import Copy
from hetsim.core.strategy import Strategy
from hetsim.core.workload.data import check_outputs, make_inputs
from hetsim.core.workload.files import load_workload
from hetsim.opencl.executor import Job
from hetsim.opencl.memory import Arena
from hetsim.strategies.planner import build_plan

COPY = Strategy("copy")
SPLIT = Strategy("co-run", cpu_share=0.3, gpu_mode="streams", streams=2, chunks=3)


def small(name, **params):
    return load_workload(name, params, size="small")


def run(machine, workload, inputs, strategy):
    return Job(build_plan(workload, strategy), Arena(machine, inputs)).outputs()


def assert_matches(machine, workload, inputs):
    expected = workload.reference(inputs, workload.params)
    for strategy in (COPY, SPLIT):
        check_outputs(run(machine, workload, inputs, strategy), expected, workload.tolerance)


@pytest.mark.parametrize("strategy", [COPY, SPLIT], ids=["copy", "split"])
def test_the_perceptrons_loss_falls(machine, strategy):
    inputs = make_inputs(small("mlp"), seed=2)
    x, y, targets = inputs["samples"].reshape(-1, 3).T

    def loss(units):
        active = np.maximum(np.outer(x, units[:, 0]) + np.outer(y, units[:, 1]) + units[:, 2], 0)
        return np.mean((active @ units[:, 3] / np.sqrt(len(units) - 1) - targets) ** 2)

    early, late = (run(machine, small("mlp", epochs=n), inputs, strategy) for n in (2, 30))
    assert loss(inputs["units"]) > 2 * loss(early["units"]) > 4 * loss(late["units"])
    assert late["loss"] < early["loss"] / 2


@pytest.mark.parametrize(
    ("name", "params"),
    [
        ("conv2d", {"cols": 264}),
        ("conv3d", {"cols": 132}),
        ("winograd", {"cols": 264}),
        ("kmeans", {"features": 34, "clusters": 5}),
        ("kmeans", {"features": 1, "clusters": 2, "points": 600_001, "iterations": 2}),
        ("knn", {"records": 7}),
    ],
)
def test_paths_that_the_small_size_does_not_take(machine, name, params):
    workload = small(name, **params)
    assert_matches(machine, workload, make_inputs(workload, seed=3))


def test_neighbours_may_tie_and_crowd_into_one_work_item(machine):
    workload = small("knn")
    inputs = make_inputs(workload, seed=4)
    inputs["places"][4096::512] = workload.params["latitude"], workload.params["longitude"]
    assert run(machine, workload, inputs, COPY)["indices"].tolist() == [*range(4096, 9216, 512)]
    assert_matches(machine, workload, inputs)


def test_labels_change_after_the_first_iteration():
    workload = small("kmeans")
    inputs = make_inputs(workload, seed=1)
    first = workload.reference(inputs, {**workload.params, "iterations": 1})
    assert (first["labels"] != workload.reference(inputs, workload.params)["labels"]).any()


@pytest.mark.parametrize(("name", "count"), [("kmeans", "iterations"), ("mlp", "epochs")])
def test_more_iterations_copy_nothing_more(name, count):
    def copied(repeats):
        plan = build_plan(load_workload(name, {count: repeats}), COPY)
        return sum(c.bytes * times for c, times in plan.commands() if isinstance(c, Copy))

    assert copied(20) == copied(1)
