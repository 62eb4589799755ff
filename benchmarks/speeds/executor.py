"""The host's time to issue a command, beside a plain pyopencl loop's and the same calls' in C.

All issue the same small commands on the same memory and queue, in shuffled rounds. The clock stops
when the last is issued. The executor flushes after each command, so that it starts at once.
"""

import ctypes
import random
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
import pyopencl as cl

from hetsim.core.errors import DeviceError
from hetsim.core.plan import Allocation, Call, Copy, Host, Launch, Plan, Region, Wait, Work
from hetsim.core.runtime import uncollected
from hetsim.opencl.executor import Job, waker
from hetsim.opencl.machine import Machine, open_machine
from hetsim.opencl.memory import Arena

from .timing import Row

ITEMS, GROUP, COMMANDS, ROUNDS, QUEUE = 1024, 64, 96, 151, "speed"
SCRIPTS = {"upload, kernel, download": "ukd", "copies": "ud", "launches": "k"}
CALL = Call(
    Path(__file__).with_name("axpy.cl"), "axpy", (), ("x", "y", 2.0, ITEMS), (ITEMS,), (GROUP,)
)
FUNCTIONS = ("clEnqueueWriteBuffer", "clEnqueueReadBuffer", "clEnqueueNDRangeKernel", "clFlush")


class Rivals:
    """Ways to issue a script, in which `u` is an upload, `k` a kernel and `d` a download."""

    def __init__(self, machine: Machine) -> None:
        self.kind, self.runtime = "gpu" if "gpu" in machine.runtimes else "cpu", machine.lead
        self.arena, self.queue = Arena(machine, {}), self.runtime.queue(QUEUE)
        places = {"x": "device", "y": "device", "source": "pinned", "result": "pinned"}
        self.allocations = {
            name: Allocation(
                name, name, place, self.kind if place == "device" else None, "float32", (ITEMS,)
            )
            for name, place in places.items()
        }
        x, y, source, result = map(self.arena.block, self.allocations.values())
        self.memory = x.buffer, y.buffer, source.array, result.array
        self.kernel = self.runtime.kernel(CALL)
        self.kernel.set_scalar_arg_dtypes([None, None, np.float32, np.int32])
        self.kernel.set_args(x.buffer, y.buffer, 2.0, ITEMS)

    def executor(self, script: str) -> Callable[[], float]:
        on, size, stamps = {"queue": QUEUE, "device": self.kind}, 4 * ITEMS, []
        x, y, source, result = (Region(name, 0, size) for name in self.allocations)
        commands = {
            "u": Copy(name="x", bytes=size, direction="h2d", source=source, target=x, **on),
            "k": Launch(name="k", work=Work(groups=1, group_size=GROUP), call=CALL, **on),
            "d": Copy(name="y", bytes=size, direction="d2h", source=y, target=result, **on),
        }
        stamp = Host(name="clock", function=lambda _: stamps.append(time.perf_counter()))
        program = stamp, *map(commands.get, script), stamp, Wait(name="wait", queues=(QUEUE,))
        job = Job(Plan((program,), self.allocations), self.arena)

        def seconds() -> float:
            job.run()
            return stamps[-1] - stamps[-2]

        return seconds

    def timed(self, issue: Callable[..., object], *arguments: object) -> float:
        """On the executor's terms: a woken device, no collector, and events kept to the end."""
        with uncollected():
            waker(self.runtime)([self.queue])
            start = time.perf_counter()
            events = issue(*arguments)
            seconds = time.perf_counter() - start
            self.queue.finish()
        del events
        return seconds

    def plain(self, script: str, flush: bool) -> list[cl.Event]:
        queue, kernel, (x, y, source, result), events = self.queue, self.kernel, self.memory, []
        for letter in script:
            if letter == "u":
                events.append(cl.enqueue_copy(queue, x, source, is_blocking=False))
            elif letter == "k":
                events.append(kernel(queue, (ITEMS,), (GROUP,), x, y, 2.0, ITEMS))
            else:
                events.append(cl.enqueue_copy(queue, result, y, is_blocking=False))
            if flush:
                queue.flush()
        return events

    def compiled(self) -> Callable[[str], None]:
        """Raises `OSError` or `CalledProcessError` without a working C compiler."""
        with tempfile.TemporaryDirectory() as folder:
            source, built = Path(__file__).with_name("issue.c"), f"{folder}/issue.so"
            subprocess.run(["cc", "-O2", "-shared", "-fPIC", source, "-o", built], check=True)
            library = ctypes.CDLL(built)
        loader, (x, y, *arrays) = ctypes.CDLL(cl._cl.__file__), self.memory
        handles = [each.int_ptr for each in (self.queue, self.kernel, x, y)]
        handles += [array.ctypes.data for array in arrays]
        arguments = [*(loader[name] for name in FUNCTIONS), *map(ctypes.c_void_p, handles)]
        arguments += map(ctypes.c_size_t, (ITEMS, GROUP))

        def issue(script: str) -> None:
            if library.issue(*arguments, script.encode()):
                raise DeviceError("the driver refused a call from C")

        return issue


def rows(device: str | None = None) -> Iterator[Row]:
    try:
        machine = open_machine([device] if device else [])
    except DeviceError as error:
        yield Row("not measured", str(error))
        return
    rivals, in_c, shares = Rivals(machine), None, {}
    with suppress(OSError, subprocess.CalledProcessError):
        in_c = rivals.compiled()
    yield Row("device", machine.lead.device.name)
    for name, letters in SCRIPTS.items():
        script = letters * (COMMANDS // len(letters))
        ways = {
            "executor": rivals.executor(script),
            "plain": partial(rivals.timed, rivals.plain, script, False),
            "plain with flushes": partial(rivals.timed, rivals.plain, script, True),
        } | ({"C": partial(rivals.timed, in_c, script)} if in_c else {})
        samples: dict[str, list[float]] = {way: [] for way in ways}
        for number in range(ROUNDS):
            for way in random.Random(number).sample(list(ways), len(ways)):
                samples[way].append(ways[way]())
        each = {way: 1e6 * median(seconds) / COMMANDS for way, seconds in samples.items()}
        ratio, shares[name] = each["executor"] / each["plain"], each.get("C", 0) / each["executor"]
        figure = f"{ratio:.2f}x: " + ", ".join(f"{way} {us:.2f} us" for way, us in each.items())
        yield Row(name, figure, "<= 1x plain", ratio <= 1)
    key = f"--set {rivals.kind}.enqueue"
    advice = f"{key}.copy={shares['copies']:.2f}x {key}.launch={shares['launches']:.2f}x"
    yield Row("to predict a program in C", advice if in_c else "not measured: no C compiler (cc)")
