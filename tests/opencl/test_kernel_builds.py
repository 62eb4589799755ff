"""Headers, macros, options and encodings, for the analysis and for a real driver."""

import codecs
import shutil

import pytest

import hetsim
from hetsim import InputError
from hetsim.core.strategy import Strategy
from hetsim.core.workload.build_options import parse_options
from hetsim.core.workload.data import make_inputs
from hetsim.kernel_analysis.sampler import Sampler
from hetsim.opencl.executor import Job
from hetsim.opencl.machine import Machine
from hetsim.opencl.memory import Arena
from hetsim.opencl.runtime import Runtime
from hetsim.strategies.planner import build_plan

WORKLOAD = """format = 1
[params]
k = 2
[buffers]
a = {{ type = "float32", shape = [4096], role = "inout" }}
[[steps]]
source = "{source}"
kernel = "f"
args = ["a"]
global = [64]
{more}
"""
KERNEL = b"""kernel void f(global float *a) {
    for (int i = 0; i < K; i++) a[64 * i + get_global_id(0)] = -1;
}
"""
"""It writes K rows of 64 elements, so both the analysis and a run show what K was."""
INCLUDING = b'#include "k.h"\n' + KERNEL
THREE = b"#define K 3"

CASES = {
    "beside": ({"k.cl": INCLUDING, "k.h": THREE}, ""),
    "nested": (
        {
            "k.cl": b'/* first */ # include "sub/a.h" // and\n' + KERNEL,
            "sub/a.h": b'#include "b.h"',
            "sub/b.h": b'#include "../k.h"',
            "b.h": b"#error the wrong folder",
            "k.h": THREE,
        },
        "",
    ),
    "folders in order": (
        {
            "k.cl": b"#include <a.h>\n" + KERNEL,
            "two/a.h": b'#include "k.h"',
            "my inc/k.h": THREE,
            "last/k.h": b"#define K 9",
        },
        """options = '-I "my inc" -Itwo -I last -cl-fast-relaxed-math -cl-nv-maxrregcount=32'""",
    ),
    "a list of words": (
        {"k.cl": KERNEL, "my inc/k.h": THREE},
        'options = ["-I", "my inc", "-include", "k.h"]',
    ),
    "once, in a circle": (
        {
            "k.cl": b'#include "a.h"\n#include "k.h"\n' + KERNEL,
            "a.h": b'#pragma once\n#include "k.h"\nstruct A { int a; };',
            "k.h": b'#pragma once\n#include "a.h"\nenum { K = 3 };',
        },
        "",
    ),
    "absent but unused": (
        {"k.cl": b'#if 0\n#include "no.h"\n#endif\n/*\n#include "no.h"\n*/\n' + KERNEL},
        'options = "-D K=3"',
    ),
    "named by a macro": (
        {"k.cl": b"#include HEADER\n" + KERNEL, "k.h": THREE},
        """defines = { HEADER = '"k.h"' }""",
    ),
    "text and empty defines": (
        {"k.cl": b"#if defined FLAG && !defined GONE\n#define K FLAG (T)ADD(N)\n#endif\n" + KERNEL},
        'defines = { T = "unsigned int", FLAG = "", N = "k - 1", "ADD(x)" = "(x + 2u)" }\n'
        'options = "-DGONE -UGONE"',
    ),
    "pyopencl's header": ({"k.cl": b"#include <pyopencl-complex.h>\n" + KERNEL}, "defines.K = 3"),
    "Latin-1": (
        {
            "k.cl": b'// caf\xe9\r\n#include "k.h"\r\n#define K (sizeof("\xe9a"))\r\n' + KERNEL,
            "k.h": codecs.BOM_UTF8 + b"/* \xb5s */",
        },
        "",
    ),
    "UTF-16": ({"k.cl": INCLUDING.decode().encode("utf-16"), "k.h": THREE}, ""),
}


def written(folder, files, more="", source="k.cl"):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    (folder / "w.toml").write_text(WORKLOAD.format(source=source, more=more))
    return hetsim.load_workload(folder / "w.toml")


def rows_analysed(workload):
    plan = build_plan(workload, Strategy("copy"))
    (call,) = (command.call for command, _ in plan.commands() if getattr(command, "call", None))
    found = Sampler(plan.allocations, 1).sample(call, {}, "unused", 1.0, 10)
    return found.buffers["a"].writes.bytes / 4 / 64


def rows_run(workload, machine):
    runtime = Runtime(machine.lead.device, machine.lead.handle)
    arena = Arena(Machine({"gpu": runtime, "cpu": runtime}), make_inputs(workload, seed=0))
    return (Job(build_plan(workload, Strategy("copy")), arena).outputs()["a"] == -1).sum() / 64


def digest(workload):
    return workload.source_of(workload.steps[0]).digest


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """A folder with a space in its name. The working directory has a header that must not count."""
    (tmp_path / "k.h").write_text("#define K 7")
    monkeypatch.chdir(tmp_path)
    return tmp_path / "my app"


@pytest.mark.parametrize("case", CASES)
def test_the_analysis_builds(folder, case):
    assert rows_analysed(written(folder, *CASES[case])) == 3


@pytest.mark.parametrize("case", CASES)
def test_a_driver_builds(folder, case, real_machine):
    assert rows_run(written(folder, *CASES[case]), real_machine) == 3


def test_a_header_may_lie_beside_the_workload(folder):
    files = {"src/k.cl": INCLUDING, "k.h": THREE}
    assert rows_analysed(written(folder, files, source="src/k.cl")) == 3


@pytest.mark.parametrize("case", ["nested", "named by a macro"])
def test_an_edited_header_gives_a_new_build(folder, case, real_machine):
    workload = written(folder, *CASES[case])
    assert (rows_run(workload, real_machine), rows_analysed(workload)) == (3, 3)
    (folder / "k.h").write_text("#define K 5")
    assert (rows_run(workload, real_machine), rows_analysed(workload)) == (5, 5)


@pytest.mark.parametrize("case", ["nested", "named by a macro"])
def test_the_digest_follows_headers_and_not_their_place(folder, case):
    before = digest(written(folder, *CASES[case]))
    moved = shutil.copytree(folder, folder.with_name("moved"))
    assert digest(hetsim.load_workload(moved / "w.toml")) == before
    (moved / "k.h").write_text("#define K 5")
    assert digest(hetsim.load_workload(moved / "w.toml")) != before


def test_compiler_errors_name_the_users_files(folder):
    with pytest.raises(InputError, match=r'k\.cl:1:2: error: the header "k.h" .* "-I folder"'):
        rows_analysed(written(folder, {"k.cl": INCLUDING}))
    with pytest.raises(InputError, match=r"my app/k\.h:2:1: error: unknown type name 'T'"):
        rows_analysed(written(folder, {"k.h": b"\nT t;"}, "defines.K = 1"))


def test_a_driver_does_not_take_a_header_from_the_working_directory(folder, real_machine):
    with pytest.raises(InputError, match=r'the header "k\.h" was not found'):
        rows_run(written(folder, {"k.cl": b"// \xe9\n" + INCLUDING}), real_machine)


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ('options = "-cl-fast-math"', "options: unknown compiler option '-cl-fast-math'"),
        ('options = "-load"', "unknown compiler option '-load'"),
        ('options = "-I my inc"', "'inc' is not an option; put quotation marks"),
        ('options = "-I"', "-I needs a value"),
        ("options = '-I \"inc'", "quotation mark is not closed"),
        ('options = "-D1x=2"', "not a name that a macro can have"),
        ('defines.K = "1\\n2"', "defines.K: .* must be one line"),
        ('defines.K = "k / 0"', "cannot be computed"),
    ],
)
def test_bad_options_are_explained(folder, more, message):
    with pytest.raises(InputError, match=message):
        written(folder, {"k.cl": KERNEL}, more)


def test_backslashes_are_kept_unless_they_quote(folder):
    options = parse_options(r"-I inc\sub -I my\ inc -DNAME=\"a\" -DON", folder)
    assert options.folders == (folder / r"inc\sub", folder / "my inc")
    assert options.macros == (("NAME", '"a"'), ("ON", "1"))
