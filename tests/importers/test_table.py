"""Tables as spreadsheets save them, and profilers' exports."""

import gzip
from pathlib import Path

import numpy as np
import pytest

from hetsim.core.errors import InputError
from hetsim.importers.tables.metrics import read_metrics
from hetsim.importers.tables.reader import read_table

DATA = Path(__file__).parents[3] / "shared" / "data"
CLEAN = "workload,ipc,bytes,hit\n2mm,1.25,1234567,45.5%\nb,0.5,1200,12%\nc,2.125,300,99%\n"
VALUES = [[1.25, 1234567, 0.455], [0.5, 1200, 0.12], [2.125, 300, 0.99]]
GERMAN = CLEAN.replace(",", ";").replace(".", ",")
SAVED = {
    "semicolons and decimal commas": GERMAN,
    "thousands points": GERMAN.replace("1234567", "1.234.567").replace("1200", "1.200"),
    "thousands spaces": GERMAN.replace("1234567", "1\u00a0234\u00a0567").replace("%", " %"),
    "thousands commas": CLEAN.replace("1234567", '"1,234,567"').replace("1200", '"1,200"'),
    "a BOM and Windows line ends": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "a padded title": "Runs of May, 2026;;;\n;;;\n" + GERMAN + ";;;\n",
    "details above": "sep=,\nExported,2026-05-01\nRuns,3\n\n" + CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "groups above the names": "what,speed,memory,memory\n" + CLEAN,
    "merged groups above the names": ",speed,memory,\n" + CLEAN,
    "units below the names": CLEAN.replace("hit\n", "hit\n,inst/cycle,B,%\n"),
    "a total": CLEAN + "Total,3.875,1236067,\n",
    "a sum": CLEAN + "Sum,3.875,1236067,\n",
    "a mean and a median": CLEAN + "Mean,1.29,412022,52.2%\nMedian,1.25,1200,45.5%\n",
    "row numbers": "".join(f"{i or ''},{row}\n" for i, row in enumerate(CLEAN.split())),
    "no name for the names": CLEAN.removeprefix("workload"),
    "units in the cells": CLEAN.replace("1234567", "1.234567 MB")
    .replace("1200", "1.2kB")
    .replace("300", "300 B"),
}


@pytest.fixture
def read(tmp_path):
    def written(text, name="table.csv", **options):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_metrics([tmp_path / name], **options)

    return written


@pytest.mark.parametrize("text", SAVED.values(), ids=SAVED)
def test_a_saved_table_reads_as_the_clean_one(read, text):
    table = read(text)
    assert (table.workloads, table.metrics) == (["2mm", "b", "c"], ["ipc", "bytes", "hit"])
    np.testing.assert_allclose(table.values, VALUES)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("name;a\nx;1.234\ny;5\n", "line 2, column 'a': '1.234' could be 1.234 or 1234"),
        ("name;a\nx;1.25\ny;2,5\n", "different decimal marks"),
        (CLEAN.replace("0.5", "about 0.5"), "line 3, column 'ipc': 'about 0.5' is not a finite"),
        (CLEAN.replace("0.5", "inf"), "'inf' is not a finite number"),
        (CLEAN.replace("12%", "0.12"), "differ in unit"),
        (CLEAN.replace("0.5", "0,5"), "line 3 has more cells"),
        (CLEAN.replace("\nb", '\n"b'), "quote"),
        (CLEAN.replace("\nb", "\nc"), "lines 3 and 4 are both 'c'"),
        (CLEAN.replace("\nb", "\n"), "line 3 has no name"),
        (CLEAN.replace("bytes", "IPC"), "two columns are named 'ipc'"),
        (CLEAN.partition("\n")[2], "add a header"),
        ("workload,ipc\n", "no rows"),
        ("", "is empty"),
        (b"a,b\n\x81\x8d,1\n", "not text in UTF-8"),
    ],
)
def test_what_is_ambiguous_or_broken_is_named(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


def test_missing_values_and_a_workload_called_sum(read):
    table = read("name,a,b\nx,n/a,1\ny,#DIV/0!,2\nz,1,\nsum,2,7\n")
    assert table.workloads[-1] == "sum"
    np.testing.assert_equal(table.values, [[np.nan, 1], [np.nan, 2], [1, np.nan], [2, 7]])


def test_a_workload_called_median_and_a_column_without_a_name_are_kept(read):
    table = read("name,a,,c\nx,1,2,3\ny,2,5,1\nmedian,3,1,7\n")
    assert (table.workloads[-1], table.metrics) == ("median", ["a", "column 3", "c"])


def test_columns_are_found_whatever_their_case(tmp_path):
    (path := tmp_path / "t.csv.gz").write_bytes(gzip.compress(b"Kernel Name,Time (ms)\na,2\nb,3\n"))
    sheet = read_table(path)
    assert sheet.texts(sheet.require("kernel_name")) == ["a", "b"]
    assert sheet.numbers(1).tolist() == [0.002, 0.003]
    with pytest.raises(InputError, match="the nearest is 'Kernel Name'"):
        sheet.require("kernel")


def nvprof(*kernels):
    lines = ["result: 1, 2, 3", "==1== Metric result:"]
    lines.append(
        '"Device","Kernel","Invocations","Metric Name","Metric Description","Min","Max","Avg"'
    )
    for name, launches, metrics in kernels:
        lines += [f'"GPU","{name}",{launches},"{m}","",{v},{v},{v}' for m, v in metrics.items()]
    return "\n".join(lines)


@pytest.mark.parametrize(
    ("weighting", "share"),
    [("time", 6 / 7), ("instructions", 3 / 5), ("launches", 3 / 4), ("equal", 1 / 2)],
)
def test_nvprof_kernels_combine_by_the_stated_weighting(read, weighting, share):
    names = ["inst_executed", "ipc", "sm_efficiency", "hit", "rate", "level", "flop_count_sp"]
    first = dict(zip(names, [100, 0.5, "100%", "100%", "1.0GB/s", '"High (8)"', 50], strict=True))
    other = dict(zip(names, [200, 2.0, "100%", "0%", "512MB/s", '"Idle (0)"', 0], strict=True))
    table = read(nvprof(("a(int, int)", 3, first), ("b", 1, other)), "app.csv", weighting=weighting)
    values = dict(zip(table.metrics, table.values[0], strict=True))
    assert table.workloads == ["app"]
    assert values["hit"] == pytest.approx(share)
    assert values["level"] == pytest.approx(8 * share)
    assert values["rate"] == pytest.approx(2**29 * (1 + share))
    assert values["flop_count_sp"] == pytest.approx(150 / 500)


def test_a_weighting_that_lacks_its_data_gives_way_and_says_so(read):
    table = read(nvprof(("a", 3, {"hit": "100%"}), ("b", 1, {"hit": "0%"})))
    assert table.values.tolist() == [[0.75]]
    assert "weighted by launches" in table.notes[0]


DETAILS = """==PROF== Connected
"ID","Process ID","Kernel Name","Section Name","Metric Name","Metric Unit","Metric Value"
"0","7","k","A","gpu__time_duration.sum","usecond","3,000.00"
"0","7","k","A","rate","Gbyte/second","2.00"
"0","7","k","A","Cache","","CachePreferNone"
"0","7","k","Rule","","",""
"1","7","k","A","gpu__time_duration.sum","msecond","1.00"
"1","7","k","A","rate","Mbyte/second","6,000.00"
"""
RAW = """==PROF== Connected
"ID","Process ID","Kernel Name","gpu__time_duration.sum","rate"
"","","","msecond","Gbyte/second"
"0","7","k","3.00","2.00"
"1","7","k","1.00","6.00"
"""


@pytest.mark.parametrize("text", [DETAILS, RAW])
def test_nsight_compute_launches_are_weighted_by_duration_in_any_unit(read, text):
    table = read(text)
    assert table.metrics == ["gpu__time_duration.sum", "rate"]
    np.testing.assert_allclose(table.values, [[4e-3, 3e9]])


@pytest.mark.skipif(not DATA.is_dir(), reason="the public data is not beside the checkout")
def test_public_exports_as_they_stand():
    table = read_metrics([DATA / "nvprof-metrics"])
    assert table.values.shape == (78, 120)
    assert np.isfinite(table.values).all()
    assert [table.suites.count(name) for name in ("rodinia", "parboil", "shoc")] == [11, 6, 6]
    table = read_metrics([DATA / "traces" / "ncu"])
    values = dict(zip(table.metrics, table.values[0], strict=True))
    assert values["Memory Throughput"] == pytest.approx(0.6184)
    assert values["Memory Throughput (B/s)"] == pytest.approx(196.456e9, rel=1e-5)
