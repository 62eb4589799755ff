"""A cache only saves time, and a store of measurements reports its faults."""

import math
import os

import pytest
from msgspec import Struct

from hetsim.core.errors import HetsimError, InputError
from hetsim.core.store import Store


class Record(Struct):
    value: float


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("HETSIM_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


def test_records_are_found_from_oldest_to_newest():
    store = Store("times", Record)
    for key, written in (("a-1", 30), ("a-2", 10), ("b-1", 20)):
        store.put(key, Record(written))
        os.utime(store.path(key), (written, written))
    assert [record.value for _, record in store.find("a-*")] == [10, 30]
    store.clear()
    assert store.get("a-1") is None


def test_a_binary_store_keeps_infinity():
    store = Store("blocks", Record, binary=True)
    store.put("0", Record(math.inf))
    assert store.get("0") == Record(math.inf)


def test_only_a_damaged_measurement_is_an_error():
    cache, measured = Store("times", Record), Store("times", Record, measurements=True)
    cache.put("a", Record(1))
    cache.path("a").write_bytes(b'{"format": 2, "val')
    assert cache.get("a") is None
    with pytest.raises(InputError, match=r"a\.json: .*delete this file"):
        measured.get("a")


def test_only_a_measurement_that_cannot_be_written_is_an_error(home):
    home.write_text("a file, where the folder should be")
    Store("times", Record).put("a", Record(1))
    with pytest.raises(HetsimError, match="cannot be written"):
        Store("times", Record, measurements=True).put("a", Record(1))
