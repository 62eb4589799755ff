"""The k records nearest to a query. Each part selects its own k, and the host keeps the best."""

from typing import Any

from hetsim import Buffer, HostStep, Kernel, Merge, Phase, Workload
from hetsim.core.late import Array, np
from hetsim.core.workload import Arrays, Params

BLOCKS = "cdiv(records, 4096)"
REREAD = "min(records, 4096 * k)"


def least_keys(parts: Array) -> Array:
    return np.sort(parts, axis=None)[: parts.shape[1]]


def unpack(arrays: Arrays, params: Params) -> None:
    """A key is a squared distance's bits above an index."""
    keys = arrays["keys"]
    arrays["distances"][:] = np.sqrt((keys >> 32).astype(np.uint32).view(np.float32))
    arrays["indices"][:] = keys.astype(np.int32)


def inputs(rng: Any, params: Params) -> Arrays:
    return {"places": rng.random((params["records"], 2), np.float32)}


def reference(inputs: Arrays, params: Params) -> Arrays:
    """Ties go to the lower index. Places past the number of records hold infinity and -1."""
    places, found = inputs["places"], min(params["k"], params["records"])
    squares = np.square(places[:, 0] - np.float32(params["latitude"]))
    squares += np.square(places[:, 1] - np.float32(params["longitude"]))
    near = np.flatnonzero(squares <= np.partition(squares, found - 1)[found - 1])
    nearest = near[np.argsort(squares[near], kind="stable")[:found]]
    missing = (0, params["k"] - found)
    return {
        "distances": np.pad(np.sqrt(squares[nearest]), missing, constant_values=np.inf),
        "indices": np.pad(nearest, missing, constant_values=-1),
    }


scan = Kernel(
    source="knn.cl",
    kernel="block_minima",
    defines={"K": "k"},
    args=["places", "minima", "records", "latitude", "longitude"],
    reads=["places"],
    writes=["minima"],
    global_size=[f"256 * {BLOCKS}"],
    local_size=[256],
    flops="5 * records",
)
select = Kernel(
    source="knn.cl",
    kernel="select_nearest",
    defines={"K": "k"},
    args=["places", "minima", "keys", "records", "offset(records)", "latitude", "longitude"],
    reads=["places", "minima"],
    writes=["keys"],
    global_size=[256],
    local_size=[256],
    flops=f"5 * {REREAD}",
    bytes=f"8 * {REREAD} + 4 * {BLOCKS} + 8 * k",
    traffic={"places": f"8 * {REREAD}"},
)

workload = Workload(
    name="knn",
    description="the k nearest neighbours of a query among records of two coordinates",
    params={"records": 1 << 24, "k": 10, "latitude": 0.3, "longitude": 0.6},
    sizes={"small": {"records": 50_021}, "large": {"records": 1 << 27}},
    ranges={"records": (10_000_000, 36_000_000)},
    divide="records",
    buffers={
        "places": Buffer("float32", ["records", 2], "in"),
        "minima": Buffer("float32", [BLOCKS], "scratch"),
        "keys": Buffer("uint64", ["k"], "scratch"),
        "distances": Buffer("float32", ["k"], "out"),
        "indices": Buffer("int32", ["k"], "out"),
    },
    steps=[
        Phase([scan, select], merge=[Merge("keys", least_keys)]),
        HostStep(name="unpack", function=unpack, reads=["keys"], writes=["distances", "indices"]),
    ],
    inputs=inputs,
    reference=reference,
)
