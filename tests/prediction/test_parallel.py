"""Work on several cores gives what it gives on one."""

import multiprocessing
import os
import sys
from functools import partial

import pytest

import hetsim
from hetsim.core.errors import HetsimError, InputError
from hetsim.prediction import parallel
from hetsim.prediction.parallel import side_by_side

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks its workers")


@pytest.fixture
def two_cores(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1})


def test_results_and_progress_come_in_order(two_cores):
    heard = []
    results = side_by_side([lambda n=n: (n, os.getpid()) for n in range(4)], heard.append)
    assert [n for n, _ in results] == [0, 1, 2, 3]
    assert os.getpid() not in {process for _, process in results}
    assert heard == [0, 0.25, 0.5, 0.75, 1]


def test_errors_reach_the_caller(two_cores):
    with pytest.raises(InputError, match="'first'"):
        side_by_side([partial(hetsim.load_system, name) for name in ("h100", "first", "second")])
    with pytest.raises(HetsimError, match="a worker process died"):
        side_by_side([os.getpid, partial(os._exit, 1)])


def in_a_worker():
    return set(side_by_side([os.getpid] * 2)) == {os.getpid()}


def test_a_worker_of_the_callers_pool_does_the_work_itself(two_cores):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply(in_a_worker)


@pytest.mark.parametrize(
    "study",
    [
        lambda: hetsim.bench("reduction", "sort", system=["h100", "k20m"]),
        lambda: hetsim.streams("weighted", system=["h100", "t4"], chunks=4, intensities=[1]),
        lambda: hetsim.map("reduction"),
    ],
    ids=["bench", "streams", "map"],
)
def test_a_study_is_the_same_on_one_core(two_cores, monkeypatch, study):
    spread = study().to_dict()
    monkeypatch.setattr(parallel, "FORKS", False)
    assert study().to_dict() == spread
