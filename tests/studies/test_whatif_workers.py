"""A sweep gives the same points on one core, on several and on a cluster, and it resumes."""

import sys

import numpy as np
import pytest

from hetsim.core.errors import InputError
from hetsim.core.store import user_folder
from hetsim.studies.whatif import workers
from hetsim.studies.whatif.study import whatif


def sweep(clocks=16, **given):
    """Eight closed blocks and nine of lines, of a workload that has Python functions in it."""
    vary = {"points": "1e4..1e5:8", "gpu.clock": f"1..2GHz:{clocks}"}
    return whatif("kmeans", system="h100", mode="copy", method="closed", vary=vary, **given).seconds


@pytest.fixture(scope="module")
def expected():
    return sweep(jobs=1)


def test_cores_give_the_same_points(expected):
    assert np.array_equal(sweep(jobs=2), expected)


def interrupt_early(doing, done):
    if done >= 0.2:
        raise KeyboardInterrupt


def test_an_interrupted_sweep_resumes(expected, monkeypatch):
    with pytest.raises(KeyboardInterrupt) as caught:
        sweep(jobs=2, progress=interrupt_early)
    assert "resumes" in caught.value.__notes__[0]
    kept = list((user_folder() / "sweeps").glob("*/*"))
    assert len(kept) == 4
    kept[0].write_bytes(b"torn")
    solved, solve = [], workers.solve
    monkeypatch.setattr(workers, "solve", lambda b: solved.append(b.method) or solve(b))
    sweep(clocks=15, jobs=1)
    assert solved.count("closed") == 8, "another sweep must not use what this one kept"
    solved.clear()
    assert np.array_equal(sweep(jobs=1), expected)
    assert solved.count("closed") == 5
    assert not list((user_folder() / "sweeps").iterdir())


@pytest.fixture(scope="module")
def cluster():
    distributed = pytest.importorskip("distributed", reason="needs the dask extra")
    loopback = {"host": "127.0.0.1", "scheduler_port": 0, "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, **loopback) as running:
        yield running


def test_a_cluster_gives_the_same_points(expected, cluster):
    assert np.array_equal(sweep(scheduler=cluster.scheduler_address), expected)


def test_a_lost_worker_loses_no_points(expected, cluster):
    processes = [next(iter(cluster.workers.values())).process.process]
    lost = processes[0]

    def lose_a_worker(doing, done):
        while processes:
            processes.pop().kill()

    seconds = sweep(scheduler=cluster.scheduler_address, progress=lose_a_worker)
    assert np.array_equal(seconds, expected)
    assert not lost.is_alive()


def test_without_dask_the_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(InputError, match=r"hetsim\[dask\]"):
        sweep(scheduler="unused")
