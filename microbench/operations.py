"""What each kind of instruction and each mathematical function costs, in a loop."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import erfc

from hetsim.calibrate.probe import (
    GROUP,
    Expectation,
    PlanBuilder,
    Probe,
    ProbeContext,
    Recipe,
    recipe,
)
from hetsim.core.features import WARP
from hetsim.core.plan import Work
from hetsim.core.workload import DeviceKind

from .loops import needing_instruction_costs

SOURCE = Path(__file__).with_suffix(".cl")
INTEGERS = ("mixed", "logic", "int_mul", "int_div", "wide")
OPERATIONS = (*INTEGERS, "convert", "chain", "fma", "fmax")
FUNCTIONS: dict[str, Callable[[NDArray[Any], NDArray[Any]], Any]] = {
    "div": lambda x, first: first / x,
    "sqrt": lambda x, _: np.sqrt(x),
    "rsqrt": lambda x, _: x**-0.5,
    "exp": lambda x, _: np.exp(x),
    "log": lambda x, _: np.log(x),
    "sin": lambda x, _: np.sin(x),
    "pow": lambda x, first: x**first,
    "tanh": lambda x, _: np.tanh(x),
    "erfc": lambda x, _: erfc(x),
    "atan": lambda x, _: np.arctan(x),
    "native_exp": lambda x, _: np.exp(x),
}
KINDS = (*OPERATIONS, *FUNCTIONS, "div.fp64", "sqrt.fp64", "exp.fp64")
STEPS = {
    "gpu": {"chain": 8192, "fma": 8192, "int_mul": 2048, "fmax": 2048, "pow": 128, "exp.fp64": 256},
    "cpu": {"pow": 2, "erfc": 4, "exp": 32, "native_exp": 32, "int_div": 128}
    | dict.fromkeys(("log", "sin", "tanh", "atan", "exp.fp64"), 12)
    | dict.fromkeys(("sqrt", "rsqrt", "div.fp64", "sqrt.fp64"), 128),
}
"""Loop counts that differ from the default, which is 512 on a GPU and 256 on a CPU.

The work per compute unit is fixed, so a probe takes about as long on any device of a kind.
"""


def _integers(kind: str, steps: int) -> NDArray[Any]:
    """What the first 32 work-items of an integer probe must compute."""
    lane: Any = np.arange(WARP, dtype=np.uint32)
    a, b, c, d = lane + 1, 3 * lane + 2, lane + 7, 5 * lane + 4
    for _ in range(steps):
        if kind == "mixed":
            a, c = a + b, c ^ d
            b, d = (b << 5 | b >> 27) ^ a, (d << 9 | d >> 23) + c
        elif kind == "logic":
            a, c = a ^ b >> 3, c ^ d >> 7
            b, d = b ^ a << 5, d ^ c << 2
        elif kind == "int_mul":
            a, c = a * a + b, c * c + d
        elif kind == "wide":
            a = (a.astype(np.uint64) * b + c >> 3).astype(np.uint32)
            b, c = b + d, (c.astype(np.uint64) * d + a >> 5).astype(np.uint32)
        else:
            a, b, c = a + c // b, b + 2, c + 0x01234567
    return np.asarray(a ^ b ^ c ^ d)


def _floats(kind: str, steps: int) -> NDArray[Any]:
    """What the first 32 work-items of a floating-point probe must compute."""
    lane, step = np.arange(WARP), np.arange(steps)[:, None]
    first = 0.5 + lane / 64
    if kind == "convert":
        total = (2 * step + 3 * lane + 2).sum(axis=0)
    elif kind in OPERATIONS:
        total = first + steps - 1 if kind == "fmax" else first * steps
    else:
        total = FUNCTIONS[kind.removesuffix(".fp64")](first + step * 0.5 / steps, first).sum(axis=0)
        # A sum of logarithms may be near zero, where no relative tolerance holds.
        total = total + steps * (kind == "log")
    return np.asarray(total + lane + 1)


def operate(
    device: DeviceKind, kind: str, steps: int, groups: int, size: int, unrolled: bool, fp64: bool
) -> Probe:
    """Each work-item, in work-groups of `size`, takes `steps` of one `kind` of operation."""
    plan, exact = PlanBuilder(), kind in INTEGERS
    y = plan.memory("device", 4 * groups * size, device, source=False)
    results = _integers if exact else _floats
    plan.expect(Expectation(y, lambda i: results(kind, steps)[i % WARP], 0.0 if exact else 0.01))
    plan.launch(
        SOURCE,
        "operate",
        [y, KINDS.index(kind), steps, 1.0],
        Work(groups=groups, group_size=size),
        defines={"UNROLLED": int(unrolled), "FP64": int(fp64)},
    )
    return plan.probe(solo=True)


BUILDERS = (operate,)


def recipes(context: ProbeContext) -> Iterator[Recipe]:
    for device in needing_instruction_costs(context):
        info = context.devices[device]
        is_gpu = info.kind == "gpu"
        counts = STEPS["gpu" if is_gpu else "cpu"]
        shapes = [
            (
                kind,
                counts.get(kind, 512 if is_gpu else 256),
                16 * info.units,
                GROUP if is_gpu else 64,
            )
            for kind in KINDS
            if info.fp64 or "fp64" not in kind
        ]
        if is_gpu:  # One warp per compute unit shows the latency, and more show the throughput.
            shapes += [("chain", 32768, info.units, size) for size in (32, 128, 256)]
            shapes += [("chain", 16384, n * info.units, GROUP) for n in (2, 4)]
            shapes += [(k, 2048, info.units, 32) for k in ("mixed", "div", "rsqrt", "exp", "sin")]
        for kind, steps, groups, size in shapes:
            shape = {"steps": steps, "groups": groups, "size": size, "unrolled": is_gpu}
            yield recipe(operate, device=device, kind=kind, **shape, fp64=info.fp64)
