import gzip
import json
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

import hetsim
from hetsim.core.errors import InputError
from hetsim.importers.traces.formats import is_trace, load_trace
from tests.trace_samples import loop

NVPROF = """==1== NVPROF is profiling process 1, command: /home/me/app
"Start","Duration","Size","SrcMemType","DstMemType","Device","Context","Stream","Name"
ms,us,MB,,,,,,
10.0,500.0,2.5,"Pinned","Device","Tesla K80 (0)","1","7","[CUDA memcpy HtoD]"
10.502,250.0,,,,"Tesla K80 (0)","1","7","scale(float*, int) [12]"
11.752,800.0,2.5,"Device","Pageable","Tesla K80 (0)","1","7","[CUDA memcpy DtoH]"
"""


def test_the_2021_format_reads_as_the_current_one(tmp_path):
    current = loop(2).write(tmp_path)
    old = current.read_text()
    for new, then in (("cuda_runtime", "Runtime"), ("kernel", "Kernel"), ("gpu_memcpy", "Memcpy")):
        old = old.replace(f'"{new}"', f'"{then}"')
    (tmp_path / "no suffix").write_bytes(gzip.compress(old.encode()))
    assert is_trace(tmp_path / "no suffix")
    assert load_trace(tmp_path / "no suffix").activities == load_trace(current).activities


def test_a_rocm_copy_takes_its_size_from_its_call(tmp_path):
    call = {"cat": "cuda_runtime", "name": "hipMemcpyWithStream", "ts": 0, "dur": 60}
    copy = {"cat": "gpu_memcpy", "name": "Memcpy HtoD (Host -> Device)", "ts": 15, "dur": 20}
    events = [
        {"ph": "X", **call, "args": {"correlation": 1, "stream": "0x0", "size": "2560"}},
        {"ph": "X", **copy, "args": {"correlation": 1, "stream": 0, "device": 2}},
    ]
    (tmp_path / "t.json").write_text(json.dumps(events))
    trace = load_trace(tmp_path / "t.json")
    assert (trace.api, trace.calls[0].action, trace.activities[0].bytes) == (
        "HIP",
        "blocking",
        2560,
    )


@pytest.mark.parametrize(
    "text",
    [NVPROF, NVPROF.replace(",", ";").replace(".", ",").replace("\n", "\r\n\r\n"), NVPROF.upper()],
)
def test_nvprof(tmp_path, text):
    (tmp_path / "t.csv").write_text(text)
    trace = load_trace(tmp_path / "t.csv")
    copies = [(a.kind, a.bytes, a.pageable) for a in trace.activities if a.bytes]
    assert copies == [("h2d", 2.5 * 2**20, False), ("d2h", 2.5 * 2**20, True)]
    answer = hetsim.predict(trace, kernel_scale=0.5)
    assert answer.results[0].seconds == pytest.approx(2427e-6, rel=0.01)
    assert answer.trace.flaws == ["no host records"]


def nsys_export(path):
    gpu = "start, end, deviceId, streamId, correlationId, globalPid"
    pid, shape = 5 << 24, "gridX, gridY, gridZ, blockX, blockY, blockZ"
    tables = {
        "StringIds(id, value)": enumerate(
            ["k", "cudaLaunchKernel_v7000", "cudaStreamWaitEvent_v3020", "cudaMemcpyAsync_v3020"]
        ),
        "CUPTI_ACTIVITY_KIND_RUNTIME(start, end, globalTid, correlationId, nameId)": [
            (0, 5000, pid + 1, 1, 1),
            (7000, 8000, pid + 1, 3, 2),
            (9000, 14_000, pid + 1, 4, 3),
        ],
        f"CUPTI_ACTIVITY_KIND_KERNEL({gpu}, demangledName, {shape})": [
            (10_000, 2_010_000, 0, 7, 1, pid, 0, 8, 2, 1, 32, 1, 1)
        ],
        f"CUPTI_ACTIVITY_KIND_MEMCPY({gpu}, bytes, copyKind, srcKind, dstKind)": [
            (2_012_000, 3_012_000, 0, 9, 4, pid, 10**7, 2, 2, 1)
        ],
        "CUPTI_ACTIVITY_KIND_CUDA_EVENT(correlationId, streamId, eventId, globalPid)": [
            (2, 7, 40, pid)
        ],
        "CUPTI_ACTIVITY_KIND_SYNCHRONIZATION(correlationId, streamId, eventId, globalPid)": [
            (3, 9, 40, pid)
        ],
    }
    with closing(sqlite3.connect(path)) as database, database:
        for table, rows in tables.items():
            name, places = table.partition("(")[0], "?, " * table.count(",") + "?"
            database.execute(f"create table {table}")
            database.executemany(f"insert into {name} values ({places})", rows)
    return path


def test_nsight_systems(tmp_path):
    trace = load_trace(nsys_export(tmp_path / "report"))
    assert [(a.kind, a.pageable, a.groups) for a in trace.activities] == [
        ("kernel", None, 16),
        ("d2h", False, 0),
    ]
    assert trace.calls[1].awaits == (("stream 7", 2),)
    halved = hetsim.predict(trace, kernel_scale=0.5).results[0]
    assert halved.seconds == pytest.approx(2012e-6, rel=0.01)


def test_a_truncated_file_is_named_as_such(tmp_path):
    whole = loop(2).write(tmp_path).read_bytes()
    export = nsys_export(tmp_path / "report").read_bytes()
    for content in (whole, gzip.compress(whole), export):
        (tmp_path / "cut").write_bytes(content[: len(content) // 2])
        with pytest.raises(InputError, match="truncated"):
            hetsim.predict(tmp_path / "cut")
    (tmp_path / "cut").write_text(NVPROF[:-8])
    with pytest.raises(InputError, match=r"line 6.*truncated"):
        hetsim.predict(tmp_path / "cut")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "empty"),
        ('{"a": 1}', "no 'traceEvents'"),
        ('{"traceEvents": [{"ph": "X", "cat": "cpu_op"}]}', "no GPU kernels"),
        ('{"traceEvents": [{"ph": "X", "cat": "kernel", "dur": -1}]}', "negative"),
        ('{"traceEvents": 3}', "not laid out"),
        ('{"format": 3, "activities": []}', "upgrade"),
        ('"ID","Section Name"', "Nsight Compute"),
        (NVPROF.replace("ms,us,MB,,,,,,\n", ""), "row of units"),
        (NVPROF.replace("250.0", "nan"), "line 5: duration"),
        (NVPROF.replace("[CUDA memcpy DtoH]", ""), "line 6: the row has no name"),
        (NVPROF.replace("ms,us,MB", "ms,MB,MB"), "'Duration' has the unknown unit 'MB'"),
    ],
)
def test_a_foreign_file_gets_its_cause(tmp_path, content, cause):
    (tmp_path / "t.json").write_text(content)
    with pytest.raises(InputError, match=cause):
        hetsim.predict(tmp_path / "t.json")


def test_the_command(tmp_path):
    path, timeline = loop(2).write(tmp_path), tmp_path / "out.json"
    options = ["--json", "--recorded-on", "h100", "--host-scale", "1", "--timeline", timeline]
    command = [sys.executable, "-m", "hetsim", "predict", path, *options]
    done = subprocess.run(command, capture_output=True, check=True)
    assert json.loads(done.stdout)["results"][0]["mode"] == "recorded"
    assert json.loads(timeline.read_text())["traceEvents"]
