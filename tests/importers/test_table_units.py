"""Tables and traces share one table of units and one reader of numbers."""

import pytest

from hetsim.core.units import unit_scale
from hetsim.importers.traces.formats import load_trace


@pytest.mark.parametrize(
    ("unit", "binary", "expected"),
    [
        ("Gbyte/second", False, (1e9, "B/s")),
        ("KB/s", True, (1024, "B/s")),
        ("MiB", False, (2**20, "B")),
        ("cycle/nsecond", False, (pytest.approx(1e9), "Hz")),
        ("MS", False, (1e-3, "s")),
        ("min", False, (60, "s")),
        ("%", False, (0.01, "%")),
        ("warp", False, (1, "warp")),
    ],
)
def test_a_unit_has_its_size_and_base(unit, binary, expected):
    assert unit_scale(unit, binary) == expected


def test_an_nvprof_trace_that_a_spreadsheet_saved_with_grouped_digits(tmp_path):
    (path := tmp_path / "t.csv").write_text(
        "Start;Duration;Size;Stream;Name\nms;µs;MB;;\n1.000,5;2.500,25;1,5;7;[CUDA memcpy HtoD]\n",
        encoding="utf-8",
    )
    [copy] = load_trace(path).activities
    assert (copy.kind, copy.bytes) == ("h2d", 1.5 * 2**20)
    assert copy.end - copy.start == pytest.approx(2500.25e-6)
