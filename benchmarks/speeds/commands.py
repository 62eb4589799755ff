"""Times each command as a process and as a call, on a small input and on one ten times larger.

A call is timed in CPU seconds, after its modules have been loaded.
"""

import random
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import hetsim
from hetsim.core.system.files import shipped_folder

from .timing import HETSIM, Row, cpu_seconds, python

Case = tuple[list[Any], dict[str, Any]]
"""The arguments and the keywords of a call."""
MAX_GROWTH = 15
"""A tenfold input may take at most this many times as long."""
OPTIONS = {"params": "param", "record": "from", "samples": "from"}
SYSTEMS = ("h100", "h200", "a100", "v100", "p100", "t4", "rtx4090", "rtx5090", "mi300x", "gh200")
PROGRAM = """import numpy, pyopencl as cl
context = cl.create_some_context(interactive=False)
queue, host = cl.CommandQueue(context), numpy.zeros(256, "f")
there = cl.Buffer(context, cl.mem_flags.READ_WRITE, host.nbytes)
for _ in range({}):
    cl.enqueue_copy(queue, there, host)
"""


def written(path: Path, text: str) -> str:
    path.write_text(text)
    return str(path)


def table(path: Path, header: str, cells: list[list[float]]) -> str:
    lines = [",".join(map(str, [f"row{number}", *row])) for number, row in enumerate(cells)]
    return written(path, "\n".join([header, *lines]))


def scaled(folder: Path, times: int) -> dict[str, Case]:
    """Each command's input, at `times` its usual size."""
    draw, folder = random.Random(times), folder / str(times)
    folder.mkdir()
    requests = [
        [draw.choice((16, 132, 9000)), 256, draw.choice((24, 64)), draw.uniform(1, 4)]
        for _ in range(10 * times)
    ]
    metrics = [[draw.lognormvariate(row % 5, 1) for _ in range(20)] for row in range(50 * times)]
    kernels = table(folder / "k.csv", "name,groups,group_size,registers,time (ms)", requests)
    header = ",".join(["name", *(f"metric{number}" for number in range(20))])
    program = written(folder / "program.py", PROGRAM.format(2000 * times))
    batches, systems = {"params": {"batches": 4 * times}}, {"system": list(SYSTEMS[:times])}
    record = (
        shipped_folder() / "validation" / f"{'halves-core' if times == 1 else 'h100-suite'}.json.gz"
    )
    return {
        "predict": (["mlp"], batches),
        "tune": (["mlp"], batches),
        "map": (["mlp"], batches),
        "whatif": (["matmul"], {"vary": {"link.bandwidth": "8..128GB/s"}, "points": 20 * times}),
        "streams": ([], systems),
        "bench": ([], systems),
        "interfere": ([kernels], {}),
        "subset": ([table(folder / "metrics.csv", header, metrics)], {}),
        "features": (["spmv"], {"params": {"rows": 100_000 * times}, "refresh": True}),
        "validate": ([], {"record": record}),
        "run": (["reduction"], {"params": {"n": 1_000_000 * times}}),
        "record": ([[sys.executable, program]], {"output": folder / "trace.json"}),
    }


def unscaled(folder: Path) -> dict[str, Case]:
    refit = {"samples": shipped_folder() / "h100.samples.json.gz", "output": folder / "fit.toml"}
    listings: dict[str, Case] = dict.fromkeys(("systems", "workloads", "devices"), ([], {}))
    return listings | {"subset": ([], {}), "calibrate": ([], refit)}


def words(arguments: list[Any], keywords: dict[str, Any]) -> Iterator[object]:
    """The command-line arguments that correspond to a call."""
    for key, given in keywords.items():
        values = [f"{k}={v}" for k, v in given.items()] if isinstance(given, dict) else given
        for value in values if isinstance(values, list) else [values]:
            option = f"--{OPTIONS.get(key, key)}"
            yield option if value is True else f"{option}={value}"
    for argument in arguments:
        yield from ["--", *argument] if isinstance(argument, list) else [argument]


def call(name: str, case: Case) -> float:
    return cpu_seconds(partial(getattr(hetsim, name), *case[0], **case[1]))


def rows() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as made:
        folder = Path(made)
        small, large = scaled(folder, 1), scaled(folder, 10)
        for name, case, tenfold in (
            *((name, small[name], large[name]) for name in small),
            *((name, case, None) for name, case in unscaled(folder).items()),
        ):
            try:
                first = call(name, case)
            except hetsim.HetsimError as error:  # it needs a device or an extra
                yield Row(name, f"not measured: {error}")
                continue
            usage, called = (
                python(*HETSIM, name, *words(*case)),
                call(name, case) if first < 3 else first,
            )
            yield Row(name, f"{usage}; call {called:.2f} s")
            if tenfold:
                more = python(*HETSIM, name, *words(*tenfold))
                figure, growth = f"{more}; call {call(name, tenfold):.2f} s", more.cpu / usage.cpu
                yield Row(
                    f"{name}, tenfold", figure, f"<= {MAX_GROWTH}x the CPU", growth <= MAX_GROWTH
                )
