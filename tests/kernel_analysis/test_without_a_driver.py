"""Features are still found where no device can compute an earlier step's output."""

import hetsim


def test_a_pyopencl_that_cannot_be_loaded_is_named(tmp_path, monkeypatch):
    (tmp_path / "pyopencl.py").write_text('raise ImportError("libOpenCL.so.1 is missing")')
    (tmp_path / "k.cl").write_text(
        "kernel void make(global int *x) { x[get_global_id(0)] = 1; }"
        "kernel void use(global int *x, global int *y) { if (x[get_global_id(0)]) y[0] = 1; }"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))  # for the child processes
    launch = {"source": str(tmp_path / "k.cl"), "global_size": [64]}
    workload = hetsim.Workload(
        name="w",
        buffers={name: hetsim.Buffer("int32", [64], "out") for name in "xy"},
        steps=[
            hetsim.Kernel(kernel="make", args=["x"], **launch),
            hetsim.Kernel(kernel="use", args=["x", "y"], writes=["y"], **launch),
        ],
    )
    (note,) = hetsim.features(workload, refresh=True).steps["steps[1]"].notes
    assert "libOpenCL.so.1 is missing" in note or "pyopencl is not installed" in note
