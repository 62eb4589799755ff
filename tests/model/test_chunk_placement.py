"""Where a chunk's blocks land must not make a larger problem faster."""

import pytest

import hetsim


@pytest.mark.parametrize(
    ("system", "workload", "streams", "chunks", "order"),
    [
        ("gtx980", "pagerank", 3, 16, "stage"),  # the last wave is exactly full
        ("strix-halo", "nbody", 2, 2, "chunk"),  # some SMs are free a moment before the others
        ("mi300a", "montecarlo", 4, 8, "stage"),  # the last chunk lands on a few SMs
    ],
)
def test_a_slightly_larger_problem_is_no_faster(system, workload, streams, chunks, order):
    declared = hetsim.workloads()[workload]
    size = declared.params[declared.divide]
    settings = {"streams": streams, "chunks": chunks, "order": order, "host_memory": "pinned"}
    smaller, larger = (
        hetsim.predict(
            workload, system=system, params={declared.divide: n}, mode="streams", **settings
        ).results[0]
        for n in (size, size + size // 1024)
    )
    assert smaller.seconds <= 1.02 * larger.seconds
