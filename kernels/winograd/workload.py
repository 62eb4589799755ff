"""A 3 x 3 convolution by Winograd's F(2 x 2, 3 x 3). The filter is transformed once, for all parts.

The reference is the direct convolution, padded with zeros.
"""

from hetsim import Buffer, Kernel, Phase, Workload
from hetsim.core.late import np
from hetsim.core.workload import Arrays, Params

DOWN, ACROSS = "cdiv(tile_rows, 16)", "cdiv(cols, 256)"
"""Work-groups. Each also fetches a row above and below it, and a 32-byte sector on either side."""
DEFINES = {"ALIGNED": "1 - min(1, cols % 4)"}
BAND = 16
"""Rows that NumPy takes at a time, to stay in cache."""


def reference(inputs: Arrays, params: Params) -> Arrays:
    padded, result = np.pad(inputs["image"], 1), np.zeros_like(inputs["image"])
    for top in range(0, len(result), BAND):
        band = result[top : top + BAND]
        for (row, col), tap in np.ndenumerate(inputs["filter"]):
            band += tap * padded[top + row :, col:][: len(band), : params["cols"]]
    return {"result": result}


transform_filter = Kernel(
    source="winograd.cl",
    kernel="transform_filter",
    defines=DEFINES,
    args=["filter", "transformed"],
    reads=["filter"],
    writes=["transformed"],
    global_size=[1],
    local_size=[1],
    flops=42,
)
convolve = Kernel(
    source="winograd.cl",
    kernel="winograd",
    defines=DEFINES,
    args=["image", "transformed", "result", "2 * tile_rows", "cols"],
    reads=["image", "transformed"],
    writes=["result"],
    global_size=["cdiv(cols, 4)", "cdiv(tile_rows, 4)"],
    local_size=[64, 4],
    # A tile takes 32 additions on the way in, 16 products, and 24 additions on the way out.
    flops="72 * tile_rows * cdiv(cols, 2)",
    traffic={"image": f"8 * (tile_rows + {DOWN} - 1) * (cols + 16 * ({ACROSS} - 1))"},
)

workload = Workload(
    name="winograd",
    description="a 3 x 3 convolution of an image by Winograd's F(2 x 2, 3 x 3)",
    params={"tile_rows": 2048, "cols": 4096},
    sizes={"small": {"tile_rows": 37, "cols": 45}, "large": {"tile_rows": 6144, "cols": 8192}},
    ranges={"tile_rows": (1280, 4500)},
    divide="tile_rows",
    buffers={
        "image": Buffer("float32", ["2 * tile_rows", "cols"], "in", halo=1),
        "filter": Buffer("float32", [3, 3], "in"),
        "transformed": Buffer("float32", [4, 4], "scratch"),
        "result": Buffer("float32", ["2 * tile_rows", "cols"], "out"),
    },
    steps=[Phase([transform_filter], whole=True), convolve],
    reference=reference,
)
