"""Kernel features against kernels solved by hand."""

import json
import subprocess
import sys

import numpy as np
import pytest
from msgspec import structs

import hetsim
from hetsim import Buffer, HostStep, InputError, Kernel, Phase, Workload
from hetsim.core.features import WorkloadFeatures
from hetsim.core.files import read_record
from hetsim.core.workload.files import load_workload, suite
from hetsim.kernel_costs.analysis import Analysis
from hetsim.kernel_costs.stored_features import BESIDE, content_key, stored_features
from hetsim.studies.features import features

N = 1 << 17
WARPS = N // 32
HEAD = "(global const float *x, global int *at, global float *y, int n)"
KERNELS = {
    "axpy": "y[i] = 2 * x[i] + y[i];",
    "strided": "y[i] = x[8 * i];",
    "shifted": "y[i] = x[i + 1];",
    "broadcast": "y[i] = x[get_group_id(0)];",
    "gather": "y[i] = x[at[i]];",
    "vectors": "((global float4 *)y)[i] = ((global const float4 *)x)[i] * 3;",
    "classes": "y[i] = exp(x[i]) / (float)(i / n) + (float)((double)x[i] * 1.1);",
    "halves": "if (i & 1) y[i] = sin(x[i]); else at[i] = 1;",
    "triangle": "float s = 0; for (int k = 0; k < i % 32; k++) s = cos(s); y[i] = s;",
    "lone_warp": "float s = 0; if (l < 32) for (int k = 0; k < n; k++) s = cos(s); y[i] = s;",
    "long_loop": "float s = 0; for (int k = 0; k < n; k++) s += x[4 * k]; y[i] = s;",
    "nested": "float s = 0; for (int k = 0; k < n / 64; k++)"
    "for (int j = 0; j < k; j++) s = cos(s); y[i] = s;",
    "banks": "local float t[4096]; t[l] = x[i]; barrier(CLK_LOCAL_MEM_FENCE); y[i] = t[l * 32];",
    "joined": "local float t[512]; t[l] = x[i]; barrier(CLK_LOCAL_MEM_FENCE);"
    "y[i] = t[4 * l] + t[4 * l + 1] + t[4 * l + 2] + t[4 * l + 3];",
    "guarded": "float a = i < n ? x[i] : 0, b = l < n ? x[l + n] : 0; y[i] = a * b;",
    "branches": "if (n > 5) y[i] = sin(x[i]); else at[i] = at[i + 1] / n;",
    "counted": "local int t[8]; if (i < n) atomic_inc(t + (at[i] & 7));"
    "if (l < n) atomic_inc(t + (at[l] & 7));",
    "rows": "y[i] = x[at[get_group_id(0)] / 128 * 128 + l];",
    "columns": "y[i] = x[32 * l];",
    "quads": "local float4 t[128]; t[l] = x[i]; barrier(CLK_LOCAL_MEM_FENCE);"
    "float4 a = t[l % 8], b = t[l / 8]; ((global float4 *)y)[i] = a * b;",
    "threes": "at[i] = at[i] ^ (i & n);",
    "pieces": "local float t[512]; t[l] = x[i]; barrier(CLK_LOCAL_MEM_FENCE);"
    "y[i] = dot(vload4(l, t), 1);",
    "counter": "atomic_inc(at);",
    "tickets": "local int next; if (l == 0) next = 0; barrier(CLK_LOCAL_MEM_FENCE);"
    "if (atomic_inc(&next) < 5) y[i] = 1;",
    "either": "global float *p = l < 32 ? y : (global float *)at; p[i] = 1;",
    "cases": "switch (l % 4) { case 0: y[i] = sin(x[i]); break; case 1: at[i] = 0; break;"
    "case 3: y[2 * i] = exp(x[i]); }",
    "sorting": "float a[32]; for (int k = 0; k < 32; k++) { float v = x[i + k * 4096]; int j = k;"
    "for (; j > 0 && a[j - 1] > v; j--) a[j] = a[j - 1]; a[j] = v; } y[i] = a[16];",
    "chase": "int p = i; for (int k = 0; k < n; k++) p = at[p] / 8; y[p] = 1;",
    "rotation": "uint v = i; v = v << 3 | v >> 29; y[i] = x[max((int4)(v), 0).y];",
}


def workload_of(folder, bodies, steps=None, groups=N // 128, **more):
    source = "".join(
        f"kernel void {name}{HEAD} {{\nint i = get_global_id(0), l = get_local_id(0);\n{body}\n}}\n"
        for name, body in bodies.items()
    )
    (folder / "k.cl").write_text(source)
    launch = {
        name: Kernel(
            kernel=name,
            source=str(folder / "k.cl"),
            args=["x", "at", "y", "n"],
            global_size=[128 * groups],
            local_size=[128],
            writes=["at", "y"] if steps else [],
        )
        for name in bodies
    }
    buffers = {
        "x": Buffer("float32", ["8 * n"], "in"),
        "at": Buffer("int32", ["n"], "inout"),
        "y": Buffer("float32", ["4 * n"], "inout"),
    }
    chosen = steps(launch) if steps else list(launch.values())
    return Workload(name="k", params={"n": N}, buffers=buffers, steps=chosen, **more)


@pytest.fixture(scope="module")
def solved(tmp_path_factory):
    workload = workload_of(
        tmp_path_factory.mktemp("solved"),
        KERNELS,
        inputs=lambda rng, params: {"at": rng.integers(0, 8 * N, N)},
    )
    return {step.kernel: step for step in features(workload).steps.values()}


class TestSolvedByHand:
    def test_a_stream(self, solved):
        step = solved["axpy"]
        assert (step.groups, step.group_size, step.inputs) == (N / 128, 128, "unused")
        assert step.sampled_groups < step.groups
        assert (step.amounts.operations["fp32"], step.amounts.flops) == (N, 2 * N)
        assert (step.amounts.issued["global"], step.efficiency) == (3 * WARPS, 1)
        for traffic in (step.buffers["x"].reads, step.buffers["y"].reads, step.buffers["y"].writes):
            assert (traffic.bytes, traffic.footprint, traffic.reuse) == (4 * N, 4 * N, 1)
            assert traffic.requests == traffic.lines == traffic.group_lines == WARPS
            assert traffic.sectors == traffic.group_sectors == 4 * WARPS
        assert not step.buffers["x"].writes.requests

    @pytest.mark.parametrize(
        ("kernel", "pattern", "sectors", "lines", "group_sectors"),
        [
            ("strided", "strided", 32, 8, 128),
            ("rotation", "strided", 32, 8, 128),
            ("shifted", "coalesced", 5, 2, 17),
            ("broadcast", "broadcast", 1, 1, 1),
            ("gather", "random", 32, 32, 128),
            ("vectors", "coalesced", 16, 4, 64),
        ],
    )
    def test_patterns(self, solved, kernel, pattern, sectors, lines, group_sectors):
        reads = solved[kernel].buffers["x"].reads
        assert (reads.pattern, reads.requests) == (pattern, WARPS)
        found = reads.sectors / WARPS, reads.lines / WARPS, reads.group_sectors / (N / 128)
        assert found == pytest.approx((sectors, lines, group_sectors), rel=0.002)

    def test_dependent_loads(self, solved):
        assert solved["axpy"].amounts.load_rounds == WARPS
        assert solved["gather"].amounts.load_rounds == 2 * WARPS
        assert solved["gather"].inputs == "real"
        assert solved["guarded"].amounts.load_rounds == WARPS
        assert solved["branches"].amounts.load_rounds == WARPS
        assert solved["counted"].amounts.load_rounds == 2 * WARPS

    def test_addresses_from_data_and_their_reach(self, solved):
        rows, gather, stream = (solved[k].buffers["x"].reads for k in ("rows", "gather", "axpy"))
        assert (rows.pattern, rows.indirect, stream.indirect) == ("coalesced", WARPS, 0)
        assert (stream.reach, gather.reach) == pytest.approx((512, 32 * N), rel=0.02)

    def test_banks(self, solved):
        assert solved["columns"].buffers["x"].reads.conflicts == 31 * WARPS
        assert solved["quads"].amounts.local["reads"].passes == (4 + 2) * WARPS

    def test_what_a_gpu_joins(self, solved):
        assert (solved["threes"].amounts.joined, solved["axpy"].amounts.joined) == (WARPS, 0)
        assert solved["threes"].amounts.logical == WARPS
        assert solved["pieces"].amounts.local["reads"].requests == 4 * WARPS

    def test_classes(self, solved):
        amounts = solved["classes"].amounts
        counts = {c: amounts.operations[c] / N for c in ("special", "int_div", "convert", "fp64")}
        assert counts == {"special": 2, "int_div": 1, "convert": 3, "fp64": 1}
        assert amounts.functions == {"exp": WARPS, "div": WARPS}
        vectors = solved["vectors"].amounts
        assert (vectors.operations["fp32"], vectors.instructions["fp32"]) == (4 * N, N)

    def test_divergence(self, solved):
        halves, triangle, cases = (solved[k].amounts for k in ("halves", "triangle", "cases"))
        assert (halves.operations["special"], halves.issued["special"]) == (N / 2, WARPS)
        assert halves.divergent_branches == WARPS
        assert triangle.operations["special"] == 15.5 * N
        assert triangle.issued["special"] >= 31 * WARPS
        assert cases.operations["special"] == N / 2
        assert cases.functions == {"sin": WARPS, "exp": WARPS}

    def test_imbalance(self, solved):
        step = solved["lone_warp"]
        assert step.amounts.operations["special"] == pytest.approx(N / 4 * N)
        assert (step.warp_imbalance, step.group_imbalance) == pytest.approx((4, 1), rel=0.001)
        assert step.amounts.carried == pytest.approx(step.amounts.issued["special"])

    def test_long_loops_are_scaled_up(self, solved):
        reads = solved["long_loop"].buffers["x"].reads
        assert reads.requests == pytest.approx(WARPS * N)
        assert reads.group_sectors == pytest.approx(N / 128 * N / 2, rel=0.01)
        assert reads.footprint == pytest.approx(16 * N, rel=0.01)
        special = solved["nested"].amounts.operations["special"]
        assert special == pytest.approx(N * 2048 * 2047 / 2, rel=0.005)

    def test_loops_that_steer_later_work_run_whole_or_say_so(self, solved):
        comparisons = 32 * 31 / 4 + 32 - sum(1 / k for k in range(1, 33))
        step = solved["sorting"]
        assert step.amounts.operations["fp32"] == pytest.approx(comparisons * N, rel=0.01)
        assert (step.static.private_bytes, step.notes) == (128, ())
        assert solved["chase"].amounts.load_rounds == pytest.approx(WARPS * N)
        assert "were skipped" in solved["chase"].notes[0]

    def test_local_memory(self, solved):
        step = solved["banks"]
        reads, writes = step.amounts.local["reads"], step.amounts.local["writes"]
        assert (step.local_bytes, step.amounts.issued["barrier"]) == (16384, WARPS)
        assert (writes.passes, writes.conflicts) == (WARPS, 0)
        assert (reads.passes, reads.conflicts) == (32 * WARPS, 31 * WARPS)
        joined = solved["joined"].amounts.local["reads"]
        assert (joined.requests, joined.passes, joined.conflicts) == (WARPS, 4 * WARPS, 0)

    def test_atomics(self, solved):
        atomics = solved["counter"].buffers["at"].atomics
        assert (atomics.requests, atomics.turns, atomics.hottest) == (WARPS, N, WARPS)
        assert atomics.hottest_line == WARPS
        assert solved["tickets"].buffers["y"].writes.bytes == 4 * 5 * N / 128

    def test_a_pointer_into_either_buffer(self, solved):
        buffers = solved["either"].buffers
        assert (buffers["y"].writes.bytes, buffers["at"].writes.bytes) == (N, 3 * N)


FILLED = {"fill": "at[i] = i % 8;", "use": "for (int k = 0; k < at[i]; k++) y[i] = sin(y[i]);"}


def test_later_kernels_see_earlier_outputs(tmp_path, real_machine):
    def double(arrays, params):
        arrays["at"] *= 2

    host = HostStep(name="double", function=double, reads=["at"], writes=["at"])
    workload = workload_of(tmp_path, FILLED, lambda k: [k["fill"], host, k["use"]])
    step = features(workload).steps["steps[2]"]
    assert (step.inputs, step.amounts.operations["special"]) == ("real", 7 * N)


def test_made_up_data_is_declared(tmp_path):
    host = HostStep(name="outside", reads=["at"], writes=["at"], time="1 ms")
    workload = workload_of(tmp_path, FILLED, lambda k: [host, k["use"]])
    step = features(workload).steps["steps[1]"]
    assert step.inputs == "assumed"
    assert step.notes[0].startswith("at held")
    assert step.notes[0].endswith("because 'outside' has no function")


def test_launches_that_vary_give_their_mean(tmp_path):
    def steps(kernels):
        growing = structs.replace(kernels["axpy"], global_size=["128 * (turn + 1)"])
        return [Phase([growing], repeat=50, counter="turn")]

    (step,) = features(workload_of(tmp_path, {"axpy": KERNELS["axpy"]}, steps)).steps.values()
    assert (step.launches, step.groups) == (50, 25.5)
    assert step.amounts.flops == pytest.approx(2 * 128 * 25.5)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("y[i] = at[i + 1];", r"line 3 reads out of bounds: work-item \(131071\).* of 'at'"),
        ("y[i - 1] = 0;", "writes out of bounds.* at byte -4 of 'y'"),
        ("for (int k = 0; k <= n; k++) y[i] += at[k];", "out of bounds.* 524,288 of 'at'"),
        ("while (x[i] < 2) y[i] += 1;", "may loop for ever"),
        ("y[i] = z;", "does not compile"),
    ],
)
def test_a_faulty_kernel_gets_a_message(tmp_path, body, message):
    with pytest.raises(InputError, match=message):
        features(workload_of(tmp_path, {"faulty": body}), time_limit=0.5)


EXPRESSIONS = [
    "(v / 7) ^ (v % -5) ^ ((uint)v / 3u) ^ (v >> 3) ^ (char)v",
    "mul_hi(v, 77777) + mad24(v & 255, 3, 1) + rotate(v, 5) + popcount(v) + clz(v & 0xFFFF)",
    "add_sat(v, v) / 9 + hadd(v, 3) + abs_diff(v, 5) + clamp(v, -99, 99999) + abs(v)",
    "(int)((long)v * v >> 29) + (int)mul_hi((ulong)v, 99999999999ul)",
    "upsample((short)v, (ushort)9) + (v << 7 | (uint)v >> 25)",
    "convert_int_rte(f * 99) + convert_uchar_sat(v >> 22) + (int)floor(f * 9) + (f > 0.5f)",
    "as_int(as_uchar4(v).wzyx) + as_short2(v).y + any((int2)(v, v * 3)) + (as_int(f) >> 9)",
    "select(1, 2, v & 4) + select((int2)(3), (int2)(5), (int2)(v)).y + bitselect(v, 7, 12)",
    "table[v & 3].b + table[v >> 4 & 3].a + (int)dot((float2)(v & 7), (float2)(2, 3))",
    "own(v) + shuffle((int4)(1, 5, 9, 2), (uint4)(v)).x + vload3(i % 9, at).z",
]
PRELUDE = """
typedef struct { char a; int b; } Pair;
constant Pair table[4] = {{1, 20}, {-3, 40}, {5, 60}, {7, 85}};
int own(int v) {
    int cells[16] = {0};
    for (int k = 0; k < (v & 7); k++) cells[(v >> k) & 15] += k;
    Pair pairs[2] = {table[v & 1], table[2]};
    return cells[v >> 8 & 15] + pairs[v >> 1 & 1].b;
}
"""


def test_computed_values_match_a_real_device(tmp_path, real_machine):
    """The device stores each value, and the sample writes only where its own agrees with that."""
    start = "int v = at[i]; float f = x[i]; global int *kept = (global int *)y + 1024 *"
    bodies = {
        "keep": "".join(f"{{{start} {k}; kept[i] = {e};}}" for k, e in enumerate(EXPRESSIONS)),
        **{
            f"check{k}": f"{start} {k}; if (kept[i] == (int)({e})) at[4096 + i] = 0;"
            for k, e in enumerate(EXPRESSIONS)
        },
    }
    workload = workload_of(
        tmp_path,
        bodies,
        lambda kernels: list(kernels.values()),
        groups=8,
        inputs=lambda rng, params: {"at": rng.integers(-(2**31), 2**31, N, np.int32)},
    )
    (tmp_path / "k.cl").write_text(PRELUDE + (tmp_path / "k.cl").read_text())
    _, *checks = features(workload).steps.values()
    assert [step.buffers["at"].writes.bytes for step in checks] == [4 * 1024] * len(EXPRESSIONS)


def test_the_cache_follows_content(tmp_path):
    workload = workload_of(tmp_path, {"copy": "y[i] = x[i];"})
    assert stored_features(workload) is None
    assert features(workload) == stored_features(workload)
    assert stored_features(workload_of(tmp_path, {"copy": "y[i] = x[2 * i];"})) is None


def test_features_carry_to_another_size():
    larger = load_workload("matmul", {"rows": 1024, "depth": 8192})
    (scaled,), (true,) = (
        Analysis(larger).features(larger).steps.values(),
        features(larger).steps.values(),
    )
    assert (scaled.scaled, true.scaled, scaled.groups) == (True, False, true.groups)
    assert scaled.amounts.flops == pytest.approx(true.amounts.flops, rel=0.01)
    for name, use in true.buffers.items():
        for kind, traffic in use.kinds().items():
            found = structs.replace(getattr(scaled.buffers[name], kind), reach=traffic.reach)
            assert structs.astuple(found) == pytest.approx(structs.astuple(traffic), rel=0.02)


@pytest.mark.parametrize("name", suite())
def test_shipped_features_are_fresh(name):
    workload = load_workload(name)
    shipped = read_record(workload.origin.with_name(BESIDE), WorkloadFeatures)
    current = content_key(workload), workload.params
    assert (shipped.fingerprint, shipped.params) == current, "run: benchmarks/features.py ship"
    assert shipped.steps.keys() == workload.kernels().keys()
    assert all(step.inputs != "assumed" for step in shipped.steps.values())


def test_reading_features_loads_no_driver_and_no_numpy(tmp_path):
    (tmp_path / "k.cl").write_text("")
    (tmp_path / "w.toml").write_text(
        'format = 1\nbuffers.y = { type = "float32", shape = [8], role = "out" }\n'
        '[[steps]]\nsource = "k.cl"\nkernel = "k"\nargs = ["y"]\nglobal = [8]\n'
    )
    code = (
        "import sys, hetsim, hetsim.kernel_costs.stored_features as stored;"
        f"stored.stored_features(hetsim.load_workload({str(tmp_path / 'w.toml')!r}));"
        "print(sorted({'numpy', 'pyopencl', 'llvmlite'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"


def test_the_command():
    def run(*args):
        command = [sys.executable, "-m", "hetsim", "features", *args]
        return subprocess.check_output(command, text=True)

    (step,) = json.loads(run("spmv", "--json"))["steps"].values()
    assert step["buffers"]["x"]["reads"]["pattern"] == "random"
    assert "random" in run("spmv")
    assert run("spmv", "--csv").splitlines()[0] == run("histogram", "--csv").splitlines()[0]


def test_map_counts_the_source_or_says_why_not(tmp_path):
    right = workload_of(tmp_path, {"k": "y[i] = pow(x[i], 1.7f);"})
    answer = hetsim.map(right, system="h100", split=False).answer
    assert answer.kernel_times["cpu"].startswith("from source")
    with pytest.raises(InputError, match="out of bounds"):
        hetsim.map(workload_of(tmp_path, {"k": "y[i - 1] = 0;"}), system="h100", split=False)
