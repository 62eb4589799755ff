"""Launches' buffers, strided copies and short requests, solved by hand on the round system."""

import pytest

from hetsim.core.plan import Copy, Launch, Region, Work
from hetsim.model.costs.commands import cost


def test_a_launch_costs_the_host_more_for_each_further_buffer(round_system):
    system = round_system({"gpu.enqueue.launch": "8 us", "gpu.enqueue.buffer": "1 us"})
    launches = [
        Launch(name="k", work=Work(groups=1, group_size=1), allocations=tuple(names))
        for names in ("", "a", "abcd")
    ]
    assert [cost(each, system).issue for each in launches] == pytest.approx([8e-6, 8e-6, 11e-6])


@pytest.mark.parametrize(
    ("length", "pitch", "nanoseconds"),
    [(1000, 4000, 100), (1000, 1 << 20, 130), (100, 1 << 20, 20), (100, 49_152, 15)],
)
def test_rows_on_different_pages_take_longer(round_system, length, pitch, nanoseconds):
    host, device = Region("h", 0, length, 1000, pitch), Region("d", 0, length, 1000, length)
    copy = Copy(name="c", bytes=1000 * length, direction="d2h", source=device, target=host)
    seconds = cost(copy, round_system({"gpu.overhead.page": "30 ns"})).seconds
    assert seconds == pytest.approx(nanoseconds * 1e-6)


def test_short_reads_and_writes_share_one_rate_of_requests(round_system):
    """A million lone sectors each way, at 64 bytes' time a request."""
    system, size = round_system({"link.mapped.misaligned": "64 B"}), 32e6
    sizes = dict.fromkeys(("footprint", "mapped", "mapped_inputs", "mapped_reads"), size)
    reads = {"groups": 1e6, "group_size": 32, "sparse_reads": 1e6, **sizes}
    writes = {"mapped_writes": size, "sparse_writes": 1e6}
    alone, both = (cost(Launch(name="k", work=Work(**w)), system) for w in (reads, reads | writes))
    assert (alone.seconds, both.seconds) == pytest.approx((6.4e-3, 12.8e-3), rel=0.01)
