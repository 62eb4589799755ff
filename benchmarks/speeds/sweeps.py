"""Times `whatif` sweeps of a million points, which use the closed form and every core."""

from collections.abc import Iterator

from .timing import HETSIM, Row, python

SECONDS, MEGABYTES = 5, 500
WORKLOADS = ("pipeline", "matmul", "kmeans", "stencil", "fft", "mlp")
PLANE = {"link.bandwidth": "4..256GB/s", "gpu.clock": "0.1x..2x"}
SPACE = PLANE | {"gpu.memory.bandwidth": "0.05x..2x"}
GPU = {"gpu.clock": "0.1x..2x", "gpu.memory.bandwidth": "0.05x..2x"}
HOST = {
    "host.memory.bandwidth": "0.1x..4x",
    "cpu.clock": "0.25x..4x",
    "link.bandwidth": "2..128GB/s",
}
HARDEST = (
    ("cg", SPACE),
    ("winograd", SPACE),
    ("winograd", HOST),
    ("scan", HOST | GPU),
    ("lu", GPU),
)
"""The slowest that are known: long plans, many winning co-runs, and many different launches."""


def swept(name: str, vary: dict[str, str], fixed: bool) -> Row:
    axes = [f"--vary={key}={values}" for key, values in vary.items()]
    points = round(1e6 ** (1 / len(vary)))
    options = ["--fixed"] if fixed else []
    usage = python(*HETSIM, "whatif", name, "--points", points, *axes, *options)
    plans = "a fixed plan" if fixed else "best plans"
    return usage.judged(f"{name}, {len(vary)} axes from {min(vary)}, {plans}", SECONDS, MEGABYTES)


def rows() -> Iterator[Row]:
    for name in WORKLOADS:
        for vary in (PLANE, SPACE):
            yield from (swept(name, vary, fixed) for fixed in (False, True))
    yield from (swept(name, vary, fixed=False) for name, vary in HARDEST)
