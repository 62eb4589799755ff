"""The kernels that were written after the model was frozen compute their references."""

from pathlib import Path

import pytest

from hetsim.core.strategy import Strategy
from hetsim.core.workload.data import check_outputs, make_inputs
from hetsim.core.workload.files import load_workload, suite
from hetsim.opencl.executor import Job
from hetsim.opencl.memory import Arena
from hetsim.strategies.planner import build_plan

FILES = sorted(Path(__file__).parents[2].glob("benchmarks/held_out/*/workload.py"))


def test_there_are_twelve_of_their_own():
    assert len({load_workload(file).name for file in FILES} - set(suite())) == 12


@pytest.mark.parametrize("file", FILES, ids=lambda file: file.parent.name)
def test_each_matches_its_reference(machine, file):
    workload = load_workload(file, size="small")
    inputs = make_inputs(workload, seed=0)
    expected = workload.reference(inputs, workload.params)
    assert set(expected) == {n for n, buffer in workload.buffers.items() if buffer.is_output}
    job = Job(build_plan(workload, Strategy("copy")), Arena(machine, inputs))
    assert check_outputs(job.outputs(), expected, workload.tolerance) <= workload.tolerance
