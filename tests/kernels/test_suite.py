"""Every built-in workload computes its reference result in every mode that applies."""

import pytest

from hetsim.core.strategy import Strategy
from hetsim.core.workload.data import check_outputs, make_inputs
from hetsim.core.workload.files import load_workload, suite
from hetsim.opencl.executor import Job
from hetsim.opencl.memory import Arena
from hetsim.strategies.planner import build_plan

UNDIVIDED = [
    Strategy("copy"),
    Strategy("copy", "pageable"),
    Strategy("zero-copy"),
    Strategy("cpu"),
]
DIVIDED = [
    Strategy("streams", streams=2, chunks=3),
    Strategy("streams", "pageable", streams=3, chunks=7, order="stage"),
    Strategy("streams", streams=2, chunks=5, reuse=True),
    Strategy("co-run", cpu_share=0.3),
    Strategy("co-run", cpu_share=0.55, gpu_mode="zero-copy"),
    Strategy("co-run", cpu_share=0.2, gpu_mode="streams", streams=2, chunks=3),
]


@pytest.mark.parametrize("name", suite())
def test_every_mode_matches_the_reference(machine, name):
    workload = load_workload(name, size="small")
    inputs = make_inputs(workload, seed=1)
    expected = workload.reference(inputs, workload.params)
    assert set(expected) == {n for n, buffer in workload.buffers.items() if buffer.is_output}
    arena = Arena(machine, inputs)
    for strategy in UNDIVIDED + (DIVIDED if workload.divide else []):
        job = Job(build_plan(workload, strategy), arena)
        job.run()  # a second run must start from the same inputs
        assert check_outputs(job.outputs(), expected, workload.tolerance) <= workload.tolerance
