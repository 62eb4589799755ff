"""Splits that would change the result are refused with a reason, and the others are allowed."""

import pytest
from msgspec import structs

import hetsim
from hetsim import Buffer, Kernel, Merge, Phase, Workload
from hetsim.core.features import SplitCheck, WorkloadFeatures
from hetsim.core.files import read_record
from hetsim.core.strategy import Strategy
from hetsim.core.workload.files import load_workload, suite
from hetsim.kernel_analysis.sampler import Sampler
from hetsim.kernel_analysis.splits.check import check_split
from hetsim.strategies.partition import divide, divided_steps

N = 1 << 20
HEAD = "(global float *x, global float *y, int n, int first, int total)"
LEFT, RIGHT = "x[max(i - 1, 0)]", "x[min(i + 1, n - 1)]"
ADD = (
    "volatile global int *p = (volatile global int *)y; int old;"
    "do old = *p; while (atomic_cmpxchg(p, old, as_int(as_float(old) + {})) != old);"
)
GUARDED = {
    "scale": "y[i] = lgamma(x[i]) * 2;",
    "smooth": f"y[i] = {LEFT} + {RIGHT};",
    "wide": "y[i] = x[max(i - 3, 0)] + x[i];",
    "far": "y[i] = i + 5000 < n ? x[i + 5000] : 0;",
    "true_edges": "y[i] = (first + i > 0 ? x[i - 1] : 0) + (first + i < total - 1 ? x[i + 1] : 0);",
    "periodic": "y[i] = x[(i + 1) % n];",
    "reverse": "y[i] = x[n - 1 - i];",
    "scatter": "y[(int)((long)i * 419431 % n)] = x[i];",
    "first_one": "y[i] = x[i] - x[0];",
    "rare": f"y[i] = x[i] > 0.999f ? {LEFT} : x[i];",
    "counting": "y[i] = 1; atomic_inc((global int *)x);",
    "own_id": "y[i] = x[i] + i;",
    "true_id": "y[i] = x[i] + (first + i) / (float)total;",
    "own_size": "y[i] = x[i] / n;",
    "threshold": "y[i] = i < 1000000 ? x[i] : -x[i];",
    "point": "y[i] = i == 654321 ? 9 : x[i];",
    "true_point": "y[i] = first + i == 654321 ? 9 : x[i];",
    "point_given": "y[i] = i == total ? 9 : x[i];",
    "notch": "y[i] = i >= first && i < total ? 0 : x[i];",
    "flags": "x[i] = 1; if (i % 3) atomic_inc((global int *)y);",
    "by_id": "y[i] = x[i];",
    "by_offset": "y[i] = x[first + i];",
    "pairs": "y[i] = x[i ^ 1];",
    "in_place": "y[i] = y[max(i - 1, 0)] + y[min(i + 1, n - 1)] + x[i];",
    "into_first": ADD.format("x[i]"),
    "mean": ADD.format("x[i] / n"),
    "true_mean": ADD.format("x[i] / total"),
    "products": ADD.format(f"x[i] * {LEFT}"),
    "far_products": "if (i + 3000 < n)atomic_add((global int *)y, (int)(99 * x[i] * x[i + 3000]));",
    "largest": "atomic_max((global int *)y, as_int(x[i]));",
    "long_loop": "float s = 0; for (int k = 0; k < 100000; k++) s = sin(s) + x[i]; y[i] = s;",
}
OTHERS = {
    "unguarded": "y[i] = x[i];",
    "striding": "for (; i < n; i += get_global_size(0)) y[i] = x[i];",
    "striding_far": "for (; i < n; i += get_global_size(0))y[i] = i + 5000 < n ? x[i + 5000] : 0;",
    "prefix": "float s = 0; if (i == 0) for (int k = 0; k < n; k++) y[k] = s += x[k];",
    "endless": "float s = x[i]; for (int k = 0; k < 1 << 30 && s < 9; k++) s = sin(s); y[i] = s;",
}
GRIDS = {
    "rows": "y[r * 96 + c] = x[r * 96 + c] + x[r * 96 + 95 - c];",
    "one_column": "y[r * 960 + c] = x[r * 960 + c] + (c == 700 && r ? x[r * 960 + c - 960] : 0);",
    "point_in_plane": "y[r * 960 + c] = c == 700 && r == 654321 ? 9 : x[r * 960 + c];",
    "transposed": "y[c * n + r] = x[r * 96 + c];",
    "downwards": "if (!r) for (int k = 1; k < n; k++) y[k * 96 + c] += y[k * 96 - 96 + c];",
}


@pytest.fixture(scope="module")
def build(tmp_path_factory):
    """Makes a workload from the kernels above, which are all in one file and compile once."""
    bodies = {name: f"if (i >= n) return; {body}" for name, body in GUARDED.items()} | OTHERS
    bodies |= {
        name: f"int c = i, r = get_global_id(1); if (r >= n) return; {body}"
        for name, body in GRIDS.items()
    }
    source = tmp_path_factory.mktemp("splits") / "k.cl"
    source.write_text(
        "\n".join(
            f"kernel void {k}{HEAD} {{ int i = get_global_id(0); {b} }}" for k, b in bodies.items()
        )
    )

    def step(kernel, x="x", y="y", grid=("n",)):
        args, local = [x, y, "n", "offset(n)", "total(n)"], [64] if len(grid) == 1 else [32, 4]
        return Kernel(
            source=str(source),
            kernel=kernel,
            args=args,
            writes=[y],
            global_size=grid,
            local_size=local,
        )

    def workload(
        kernel,
        halo=0,
        x=("n",),
        y=("n",),
        grid=("n",),
        role="inout",
        element="float32",
        steps=None,
        more=(),
        **rest,
    ):
        buffers = {"x": Buffer("float32", x, "in", halo), "y": Buffer(element, y, role)}
        steps = steps(step) if steps else [step(kernel, grid=grid)]
        return Workload(
            name="w", params={"n": N}, divide="n", buffers=buffers | dict(more), steps=steps, **rest
        )

    return workload


SAMPLER = Sampler({}, 1)


def verdict(workload):
    checks = check_split(workload, [*divided_steps(workload)], SAMPLER.function, {})
    return max(checks.values(), key=lambda check: check.obstacle)


def summed(how="sum"):
    return {"y": [1], "role": "out", "merge": [Merge("y", how)]}


def twice(step):
    return [step("smooth", "x", "t"), step("smooth", "t", "y")]


def sweeps(step):
    return [step("by_id"), Phase([step("smooth", "y", "t"), step("by_id", "t", "y")], repeat=9)]


def narrow_range(step):
    return [structs.replace(step("notch"), args=["x", "y", "n", 654321, 654330])]


def counted(step):
    """One kernel that writes a sliced buffer and adds to a merged counter."""
    return [structs.replace(step("flags", "t"), writes=["t", "y"])]


def point_as_argument(step):
    return [structs.replace(step("point_given"), args=["x", "y", "n", 0, 654321])]


def scratch(halo=0):
    return {"t": Buffer("float32", ["n"], "scratch", halo)}


TALL = {"x": ["n", 96], "y": ["n", 96], "grid": [96, "n"]}


@pytest.mark.parametrize(
    ("kernel", "declared", "multiple"),
    [
        ("scale", {}, 1),
        ("smooth", {"halo": 1}, 1),
        ("wide", {"halo": 3}, 1),
        ("true_edges", {"halo": 1}, 1),
        ("true_id", {}, 1),
        ("true_point", {}, 1),
        (None, {"steps": counted, "more": scratch(), "element": "int32", **summed()}, 1),
        ("by_offset", {"x": ["total(n)"]}, 1),
        ("long_loop", {}, 1),
        ("striding", {"grid": [1024]}, 1),
        ("into_first", summed(), 1),
        ("true_mean", summed(), 1),
        ("largest", summed("max"), 1),
        ("rows", TALL, 1),
        ("transposed", TALL | {"y": [96, "n"]}, 1),
        (None, {"steps": twice, "halo": 2, "more": scratch()}, 1),
        (None, {"steps": twice, "halo": 1, "more": scratch(1)}, 1),
        ("unguarded", {}, 64),
        ("pairs", {}, 64),
    ],
)
def test_a_right_split_passes(build, kernel, declared, multiple):
    assert verdict(build(kernel, **declared)) == SplitCheck(multiple=multiple)


@pytest.mark.parametrize(
    ("kernel", "declared", "reason"),
    [
        ("smooth", {}, "declare halo = 1 on 'x'"),
        ("wide", {"halo": 2}, "but its halo is 2; declare halo = 3 on 'x'"),
        ("far", {}, "declare halo = 5000 on 'x'"),
        ("striding_far", {"grid": [1024]}, "reads 'x' at least 5,000 elements"),
        ("rare", {}, "declare halo = 1 on 'x'"),
        ("true_edges", {}, "declare halo = 1 on 'x'"),
        ("periodic", {"halo": 1}, "write total(n) in its shape"),
        ("reverse", {}, "write total(n) in its shape"),
        ("first_one", {}, "write total(n) in its shape"),
        ("scatter", {}, "writes 'y' outside a part's slice"),
        ("counting", {"x": ["total(n)"]}, "writes 'x', which is not sliced"),
        ("own_id", {}, "pass offset(n) and total(n)"),
        ("own_size", {}, "pass offset(n) and total(n)"),
        ("threshold", {}, "pass offset(n) and total(n)"),
        ("point", {}, "pass offset(n) and total(n)"),
        (None, {"steps": narrow_range}, "pass offset(n) and total(n)"),
        (None, {"steps": point_as_argument}, "pass offset(n) and total(n)"),
        ("point_in_plane", {"x": ["n", 960], "y": ["n", 960], "grid": [960, "n"]}, "offset(n)"),
        ("by_id", {"x": ["total(n)"]}, "pass offset(n) and total(n)"),
        ("in_place", {"halo": 1}, "'y'"),
        ("prefix", {"grid": [64]}, "other values of 'y'"),
        ("into_first", {}, "atomic updates to elements of 'y'"),
        ("mean", summed(), "copies of 'y' by sum"),
        ("products", summed(), "copies of 'y' by sum"),
        ("far_products", summed() | {"element": "int32"}, "copies of 'y' by sum"),
        ("largest", summed(), "copies of 'y' by sum"),
        ("transposed", TALL, "slowest axis first"),
        ("rows", TALL | {"x": [96, "n"], "y": [96, "n"]}, "slowest axis first"),
        ("one_column", {"x": ["n", 960], "y": ["n", 960], "grid": [960, "n"]}, "halo = 1 on 'x'"),
        ("downwards", TALL, "'y'"),
        (None, {"steps": twice, "halo": 1, "more": scratch()}, "declare halo = 1 on 't'"),
        (None, {"steps": sweeps, "halo": 4, "more": scratch()}, "declare halo = 1 on 'y'"),
    ],
)
def test_a_wrong_split_is_refused_with_its_reason(build, kernel, declared, reason):
    assert reason in verdict(build(kernel, **declared)).obstacle


def test_a_kernel_that_cannot_be_followed_is_trusted_and_says_so(build, monkeypatch):
    monkeypatch.setattr("hetsim.kernel_analysis.splits.check.EFFORT", 1e7)
    monkeypatch.setattr("hetsim.kernel_analysis.splits.runner.SAMPLE_EFFORT", 1e6)
    check = verdict(build("endless"))
    assert not check.obstacle
    assert "kernel 'endless'" in check.unchecked


def test_parts_are_cut_at_the_multiple_that_a_kernel_needs(build):
    workload = build("unguarded", halo=1).with_params({"n": 1000})
    strategy = Strategy("co-run", chunks=3, cpu_share=0.3, gpu_mode="streams")
    parts = divide(workload, strategy, [SplitCheck(multiple=64)]).parts
    assert [part.owned for part in parts] == [(0, 192), (192, 448), (448, 704), (704, 1000)]
    assert parts[1].seen == (128, 512)


@pytest.mark.parametrize("given", [True, False])
def test_no_command_advises_chunks_of_a_table_that_is_read_anywhere(tmp_path, given):
    (tmp_path / "k.cl").write_text(
        "kernel void pick(global const float *table, global const int *at, global float *y)"
        "{ int i = get_global_id(0); y[i] = table[at[i]]; }"
    )
    step = Kernel(
        source=str(tmp_path / "k.cl"),
        kernel="pick",
        args=["table", "at", "y"],
        global_size=["n"],
        local_size=[256],
    )
    workload = Workload(
        name="pick",
        divide="n",
        params={"n": N},
        inputs=(lambda rng, p: {"at": rng.permutation(p["n"])}) if given else None,
        buffers={
            "table": Buffer("float32", ["n"], "in"),
            "at": Buffer("int32", ["n"], "in"),
            "y": Buffer("float32", ["n"], "out"),
        },
        steps=[step],
    )
    prediction = hetsim.predict(workload, system="t4")
    assert {"streams", "co-run"} <= prediction.skipped.keys()
    assert "reads 'table'" in prediction.skipped["streams"]
    best = hetsim.tune(workload, system="t4").best
    assert best.strategy.mode not in ("streams", "co-run")


@pytest.mark.parametrize("name", suite())
def test_every_built_in_split_was_checked_and_passed(name):
    workload = load_workload(name)
    steps = read_record(workload.origin.with_name("features.json"), WorkloadFeatures).steps
    assert all(steps[key].split == SplitCheck() for key in divided_steps(workload))


@pytest.mark.parametrize("name", ["knn", "montecarlo"])
def test_a_missing_offset_shows_through_a_merge(name):
    def without_offset(step):
        if isinstance(step, Phase):
            return structs.replace(step, steps=[*map(without_offset, step.steps)])
        if not isinstance(step, Kernel):
            return step
        return structs.replace(step, args=[0 if "offset" in str(a) else a for a in step.args])

    workload = load_workload(name)
    wrong = structs.replace(workload, steps=[*map(without_offset, workload.steps)])
    assert "merging the parts' copies" in verdict(wrong).obstacle


def test_a_halo_leaves_uploads_and_downloads_overlapping(build):
    workload = build("smooth", halo=1).with_params({"n": 1 << 24})
    copy, streams = (
        hetsim.predict(workload, system="h100", mode=mode, host_memory="pinned").fastest.seconds
        for mode in ("copy", "streams")
    )
    assert copy / streams == pytest.approx(1.3, abs=0.1)
