"""Pageable copies, solved by hand: pieces of 1 MB, staged at 1 GB/s and sent at 10 GB/s."""

import pytest

from hetsim.core.plan import Copy, Region
from hetsim.core.system import Delays, Pageable, Rates
from hetsim.model.costs.commands import staging

PAGEABLE = Pageable(
    bandwidth=Rates(1e9, 1e9),
    latency=Delays(30e-6, 30e-6),
    overhead=Delays(0, 0),
    enqueue=10e-6,
    staging_buffer=1e6,
    inline_limit=50e3,
    inline_latency=15e-6,
    ramp=20e-6,
    tail_stall=Delays(40e-6, 100e-6),
    row=Delays(1e-6, 2e-6),
)


@pytest.mark.parametrize(
    ("direction", "size", "rows", "us"),
    [
        ("h2d", 20e3, 1, (25, 0, 0, 0)),
        ("d2h", 20e3, 1, (10, 15, 20, 0)),
        ("h2d", 500e3, 1, (10, 80, 500, 0)),
        ("d2h", 500e3, 1, (10, 40, 500, 0)),
        ("d2h", 4e6, 1, (10, 70, 4000, 0)),
        ("d2h", 3.5e6, 1, (10, 0, 3500, 100)),
        ("h2d", 3.5e6, 1, (10, 130, 3500, 0)),
        ("h2d", 3.02e6, 1, (10, 90, 3020, 40)),
        ("d2h", 3.5e6, 100, (10, 70, 3698, 0)),
    ],
)
def test_issue_lead_staging_and_stall(direction, size, rows, us):
    source = Region("a", 0, size / rows, rows)
    copy = Copy(name="", bytes=size, direction=direction, pageable=True, source=source)
    found = staging(copy, PAGEABLE, rate=10e9, pinned_issue=5e-6)
    assert [1e6 * t for t in (found.issue, found.lead, found.held, found.stall)] == pytest.approx(
        us
    )
