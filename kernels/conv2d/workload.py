"""A 3 x 3 convolution of one image, padded with zeros. Parts overlap by a row."""

from hetsim import Buffer, Kernel, Workload
from hetsim.core.late import np
from hetsim.core.workload import Arrays, Params

DOWN, ACROSS = "cdiv(rows, 32)", "cdiv(cols, 256)"
"""Work-groups. Each also fetches a row above and below it, and a 32-byte sector on either side."""
BAND = 16
"""Rows that NumPy takes at a time, to stay in cache."""


def reference(inputs: Arrays, params: Params) -> Arrays:
    padded, result = np.pad(inputs["image"], 1), np.zeros_like(inputs["image"])
    for top in range(0, len(result), BAND):
        band = result[top : top + BAND]
        for (row, col), tap in np.ndenumerate(inputs["filter"]):
            band += tap * padded[top + row :, col:][: len(band), : params["cols"]]
    return {"result": result}


workload = Workload(
    name="conv2d",
    description="a 3 x 3 convolution of an image",
    params={"rows": 4096, "cols": 4096},
    sizes={"small": {"rows": 67, "cols": 45}, "large": {"rows": 12288, "cols": 8192}},
    ranges={"rows": (2560, 9000)},
    divide="rows",
    buffers={
        "image": Buffer("float32", ["rows", "cols"], "in", halo=1),
        "filter": Buffer("float32", [3, 3], "in"),
        "result": Buffer("float32", ["rows", "cols"], "out"),
    },
    steps=[
        Kernel(
            source="conv2d.cl",
            kernel="conv2d",
            defines={"ALIGNED": "1 - min(1, cols % 4)"},
            args=["image", "filter", "result", "rows", "cols"],
            reads=["image", "filter"],
            writes=["result"],
            global_size=["cdiv(cols, 4)", "cdiv(rows, 8)"],
            local_size=[64, 4],
            flops="18 * rows * cols",
            traffic={
                "image": f"4 * (rows + 2 * ({DOWN} - 1)) * (cols + 16 * ({ACROSS} - 1))",
                "filter": f"36 * {DOWN} * {ACROSS}",
            },
        )
    ],
    reference=reference,
)
