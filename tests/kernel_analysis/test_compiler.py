"""What the analysis makes of Clang's output: doubles, OpenCL 2.0 and loops with many exits."""

import os
import subprocess
import sys
from types import SimpleNamespace

import pytest

import hetsim
from hetsim import Buffer, Kernel, Workload
from hetsim.core.errors import NotApplicableError

N = 256


def workload_of(folder, body, before="", options="", element="float32", n=N):
    folder.mkdir(exist_ok=True)
    c_type = {"float32": "float", "float64": "double"}[element]
    (folder / "k.cl").write_text(
        f"{before}\nkernel void f(global {c_type} *a) {{ int i = get_global_id(0);\n{body}\n}}"
    )
    source = str(folder / "k.cl")
    step = Kernel(
        kernel="f", source=source, args=["a"], global_size=[n], local_size=[64], options=options
    )
    return Workload(name="w", buffers={"a": Buffer(element, [n], "inout")}, steps=[step])


def counted(*arguments, **more):
    (step,) = hetsim.features(workload_of(*arguments, **more)).steps.values()
    return step


def kernel_seconds(workload, system):
    return hetsim.predict(workload, system=system, mode="copy").results[0].kernel_seconds


def test_a_double_literal_is_a_float_only_where_there_is_no_fp64(tmp_path):
    loop = "float v = a[i]; for (int k = 0; k < 500; k++) v = sqrt(v - 0.3{} * v); a[i] = v;"
    double = workload_of(tmp_path / "double", loop.format(""), n=1 << 20)
    single = workload_of(tmp_path / "single", loop.format("f"), n=1 << 20)
    assert kernel_seconds(double, "m4-max") == pytest.approx(kernel_seconds(single, "m4-max"))
    assert kernel_seconds(double, "t4") > 10 * kernel_seconds(single, "t4")


def test_the_flag_for_single_precision_constants_counts(tmp_path):
    step = counted(tmp_path, "a[i] *= 0.3;", options="-cl-single-precision-constant")
    assert "fp64" not in step.amounts.operations


@pytest.mark.parametrize(
    ("body", "element", "reason"),
    [
        ("double t = a[i]; a[i] = t * 0.3;", "float32", r"line 3 of k\.cl needs doubles"),
        ("a[i] = a[i ^ 1];", "float64", "kernel 'f' takes the float64 buffer 'a'"),
    ],
)
def test_declared_doubles_rule_the_gpu_out(tmp_path, body, element, reason):
    with pytest.raises(NotApplicableError, match=f"has no fp64, and {reason}"):
        kernel_seconds(workload_of(tmp_path, body, element=element), "m4-max")


def test_generic_pointers_and_atomics_of_opencl_2(tmp_path):
    body = (
        "local float t[64]; t[i % 64] = at(a, i); work_group_barrier(CLK_LOCAL_MEM_FENCE);"
        "a[i] = at(t, 63 - i % 64); atomic_fetch_add((global atomic_int *)a, 1);"
    )
    before = "float at(float *p, int i) { return vload2(i / 2, p).x; }"
    step = counted(tmp_path, body, before, "-cl-std=CL2.0")
    assert step.amounts.local["reads"].bytes == step.buffers["a"].reads.bytes == 8 * N
    assert step.amounts.operations["barrier"] == step.amounts.operations["atomic"] == N


def test_each_work_item_keeps_the_value_with_which_it_left_a_loop(tmp_path):
    def left_with(i):
        v = i
        for j in range(i % 7):
            for k in range(v % 5):
                if (v + k) % 3 == 0:
                    continue
                v = (5 * v + j) % 1009
                if v % 11 == 0:
                    return v
                if v % 4 == 0:
                    break
            v += 1
        return v

    body = """uint v = i;
        for (uint j = 0; j < i % 7; j++) {
            for (uint k = 0, end = v % 5; k < end; k++) {
                if ((v + k) % 3 == 0) continue;
                v = (5 * v + j) % 1009;
                if (v % 11 == 0) goto done;
                if (v % 4 == 0) break;
            }
            v += 1;
        }
        done: if (v == right[i]) a[i] = 1;"""
    table = f"constant uint right[] = {{{', '.join(str(left_with(i)) for i in range(N))}}};"
    assert counted(tmp_path, body, table).buffers["a"].writes.bytes == 4 * N


def test_without_pyopencl_a_kernel_is_analysed_and_measuring_is_explained(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.modules['pyopencl'] = None")

    def command(*words):
        return subprocess.run(
            [sys.executable, "-m", "hetsim", *words],
            env=os.environ | {"PYTHONPATH": str(tmp_path)},
            capture_output=True,
            text=True,
        )

    assert "coalesced" in command("features", "transpose", "--refresh").stdout
    assert "hetsim: pyopencl is not installed" in command("run", "transpose").stderr


def test_an_interpreter_that_is_still_installed_is_never_used(monkeypatch, capsys):
    """Oclgrind reports every device type at once."""
    cl = pytest.importorskip("pyopencl")
    from hetsim.opencl import discovery_child

    platform = SimpleNamespace(name="Oclgrind", get_devices=lambda: [handle])
    sizes = "max_compute_units max_clock_frequency global_mem_size max_mem_alloc_size"
    sizes += " global_mem_cache_size max_work_group_size native_vector_width_float vendor_id"
    handle = SimpleNamespace(
        name="Oclgrind Simulator",
        platform=platform,
        type=cl.device_type.CPU | cl.device_type.GPU | cl.device_type.ACCELERATOR,
        driver_version="19.10",
        extensions="",
        get_info=lambda key: 0,
        **dict.fromkeys(sizes.split(), 1),
    )
    monkeypatch.setattr(cl, "get_platforms", lambda: [platform])
    discovery_child.main([])
    assert '"problem": "it is an interpreter, not hardware"' in capsys.readouterr().out
