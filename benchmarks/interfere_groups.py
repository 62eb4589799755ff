"""Where and when each work-group of two kernels runs on an NVIDIA GPU.

This is the evidence for the `gpu.scheduler` parameters in calibration/parts/nvidia.toml.

python benchmarks/interfere_groups.py measure RAW.json [--seed N]
python benchmarks/interfere_groups.py show RAW.json

There are three experiments. `carve` pairs kernels that only sleep, to find which shared-memory
sizes can share an SM. `share` pairs the kernels of interfere.cl with 1 to 8 warps for each warp
scheduler. `pairs` gives them random launch shapes. Only NVIDIA's GPUs report a block's SM.
"""

import argparse
import base64
import json
import math
import random
import re
import zlib
from collections import defaultdict
from itertools import groupby, permutations, product
from pathlib import Path
from typing import Any

import numpy as np
import pyopencl as cl
from interfere_pairs import GRIDS, STEPS, between
from numpy.typing import NDArray

LaunchSpec = tuple[str, int, int, int]
"""A kernel, its groups, their size and its steps."""
PAIRS, SLEEP_NS = 1200, 200_000


class Tracer:
    def __init__(self) -> None:
        devices = [device for platform in cl.get_platforms() for device in platform.get_devices()]
        self.device = max(devices, key=lambda device: "NVIDIA" in device.vendor)
        nvidia, context = "NVIDIA" in self.device.vendor, cl.Context([self.device])
        here = Path(__file__)
        source = (
            here.with_name("interfere.cl")
            .read_text()
            .replace("int mask)", "int mask, global uint *t)")
        )
        source = re.sub(r"(KERNEL\(\w+\) \{)\n", r"\1 BEGIN\n", source)
        source = here.with_suffix(".cl").read_text() + re.sub(
            r"y\[ID\] = .*;", r"\g<0> END", source
        )
        program = cl.Program(context, source).build("-DNVIDIA" if nvidia else "")
        self.kernels = {kernel.function_name: kernel for kernel in program.all_kernels()}
        self.units, self.length = self.device.max_compute_units, 1 << (23 if nvidia else 13)
        timed = cl.command_queue_properties.PROFILING_ENABLE
        self.queues = [cl.CommandQueue(context, properties=timed) for _ in range(2)]
        data, flags = np.random.default_rng(0).random(4 * self.length, np.float32), cl.mem_flags
        self.buffers = [
            [cl.Buffer(context, flags.COPY_HOST_PTR, hostbuf=data)]
            + [cl.Buffer(context, flags.READ_WRITE, each * 41 * self.units) for each in (2048, 12)]
            for _ in self.queues
        ]

    def run(self, *specs: LaunchSpec) -> dict[str, Any]:
        """The events' times, and the groups' units, starts and ends, in ns from the first start."""
        lanes, events, tables = list(zip(specs, self.queues, self.buffers, strict=False)), [], []
        for (_, groups, _, _), queue, (_, _, t) in lanes:
            cl.enqueue_fill_buffer(queue, t, np.uint32(0), 0, 12 * groups).wait()
        for (name, groups, size, steps), queue, (x, y, t) in lanes:
            mask = (self.length if STEPS.get(name, (0, 0))[1] else 1 << 13) - 1
            self.kernels[name].set_args(x, y, np.int32(steps), np.int32(mask), t)
            events.append(
                cl.enqueue_nd_range_kernel(queue, self.kernels[name], (groups * size,), (size,))
            )
            queue.flush()
        cl.wait_for_events(events)
        for (_, groups, _, _), queue, (_, _, t) in lanes:
            tables.append(np.empty((groups, 3), np.uint32))
            cl.enqueue_copy(queue, tables[-1], t)
        origin, zero = np.array([0, *[tables[0][0, 1]] * 2], np.uint32), events[0].profile.start
        packed = (zlib.compress((table - origin).T.tobytes(), 1) for table in tables)
        return {
            "specs": specs,
            "events": [(event.profile.start - zero, event.profile.end - zero) for event in events],
            "groups": [base64.b64encode(each).decode() for each in packed],
        }

    def with_duration(self, name: str, groups: int, size: int, nanoseconds: float) -> LaunchSpec:
        steps = 8
        for _ in range(4):
            took = min(self.run((name, groups, size, steps))["events"][0][1] for _ in range(2))
            steps = min(1 << 20, math.ceil(steps * nanoseconds / took))
        return name, groups, size, steps


def measure(path: Path, seed: int) -> None:
    tracer, draw = Tracer(), random.Random(seed)
    units, sizes = tracer.units, (64, 128, 256, 512)
    sleepers = [*product((f"nap{k}" for k in (0, 1, 2, 4, 8, 16, 32)), sizes), ("nap0", 1024)]
    even = [tracer.with_duration(n, units * w, 128, 6e5) for n, w in product(STEPS, (1, 2, 4, 8))]
    drawn = [
        tracer.with_duration(
            n, math.ceil(units * between(draw, *g)), draw.choice(sizes), between(draw, 3e5, 1.2e6)
        )
        for n, g in product(STEPS, GRIDS * 2)
    ]
    runs: dict[str, list[tuple[LaunchSpec, ...]]] = {
        "solo": [(spec,) for spec in (*even, *drawn * 3)],
        "carve": [
            ((a, units, s, SLEEP_NS), (b, 20, z, SLEEP_NS // 4))
            for (a, s), (b, z) in product(sleepers, sleepers)
        ],
        "share": [*product(even, even)],
        "pairs": [*draw.sample(list(permutations(drawn, 2)), PAIRS)],
    }
    raw = {name: [tracer.run(*specs) for specs in values] for name, values in runs.items()}
    path.write_text(json.dumps({"device": tracer.device.name, **raw}))


def tables(run: dict[str, Any]) -> list[NDArray[np.int32]]:
    """For each kernel, the rows of its groups' units, starts and ends."""
    unpacked = (zlib.decompress(base64.b64decode(each)) for each in run["groups"])
    return [np.frombuffer(each, np.int32).reshape(3, -1) for each in unpacked]


def show(path: Path) -> None:
    raw = json.loads(path.read_text())
    print(f"{raw['device']}\nWhich of these kernels wait (x) for a unit that has one of the row's:")
    for (name, _, size, _), runs in groupby(raw["carve"], lambda run: run["specs"][0]):
        marks = ("x" if tables(run)[1][1].max() > 0.95 * SLEEP_NS else "." for run in runs)
        print(f"{name:6}{size:5}", *marks)
    print("The time of the row's kernel and of a younger one, over their times alone:")
    alone = {tuple(run["specs"][0]): run["events"][0][1] for run in raw["solo"]}
    for (name, groups, _, _), runs in groupby(raw["share"], lambda run: run["specs"][0]):
        both = (zip(run["specs"], run["events"], strict=True) for run in runs)
        cells = (
            "/".join(f"{(b - a) / alone[tuple(s)]:.1f}" for s, (a, b) in each) for each in both
        )
        print(f"{name:10}{groups:5}", *cells)
    print("The most on one unit, of a few groups that have all waited:")
    depths = defaultdict(list)
    for run in raw["pairs"]:
        (units, starts, _), (_, groups, size, _) = tables(run)[1], run["specs"][1]
        if starts.min() > run["events"][1][0] + SLEEP_NS // 4 and groups < 400:
            depths[size, groups].append(int(np.bincount(units).max()))
    for (size, groups), values in sorted(depths.items()):
        print(f"{groups:5} of {size:3}:", *sorted(values))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=("measure", "show"))
    parser.add_argument("raw", type=Path)
    parser.add_argument("--seed", type=int, default=5)
    given = parser.parse_args()
    if given.action == "measure":
        measure(given.raw, given.seed)
    else:
        show(given.raw)


if __name__ == "__main__":
    main()
