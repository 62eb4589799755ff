"""A 3 x 3 x 3 convolution of one volume, padded with zeros. Parts overlap by a plane."""

from hetsim import Buffer, Kernel, Workload
from hetsim.core.late import np
from hetsim.core.workload import Arrays, Params

DEEP, DOWN, ACROSS = "cdiv(planes, 16)", "cdiv(rows, 16)", "cdiv(cols, 128)"
"""Work-groups. Each also fetches a plane, a row or a 32-byte sector beyond each of its faces."""
FETCHED = f"4 * (planes + 2 * {DEEP}) * (rows + 2 * ({DOWN} - 1)) * (cols + 16 * ({ACROSS} - 1))"


def reference(inputs: Arrays, params: Params) -> Arrays:
    padded, result = np.pad(inputs["volume"], 1), np.zeros_like(inputs["volume"])
    rows, cols = params["rows"], params["cols"]
    for index, plane in enumerate(result):
        for (depth, row, col), tap in np.ndenumerate(inputs["filter"]):
            plane += tap * padded[index + depth, row : row + rows, col : col + cols]
    return {"result": result}


workload = Workload(
    name="conv3d",
    description="a 3 x 3 x 3 convolution of a volume",
    params={"planes": 256, "rows": 256, "cols": 256},
    sizes={
        "small": {"planes": 37, "rows": 19, "cols": 13},
        "large": {"planes": 512, "rows": 384, "cols": 512},
    },
    ranges={"planes": (256, 512), "rows": (160, 280)},
    divide="planes",
    buffers={
        "volume": Buffer("float32", ["planes", "rows", "cols"], "in", halo=1),
        "filter": Buffer("float32", [3, 3, 3], "in"),
        "result": Buffer("float32", ["planes", "rows", "cols"], "out"),
    },
    steps=[
        Kernel(
            source="conv3d.cl",
            kernel="conv3d",
            defines={"ALIGNED": "1 - min(1, cols % 4)"},
            args=["volume", "filter", "result", "planes", "rows", "cols"],
            reads=["volume", "filter"],
            writes=["result"],
            global_size=["cdiv(cols, 4)", "cdiv(rows, 4)", DEEP],
            local_size=[32, 4, 1],
            flops="54 * planes * rows * cols",
            traffic={"volume": FETCHED, "filter": f"108 * {DEEP} * {DOWN} * {ACROSS}"},
        )
    ],
    reference=reference,
)
