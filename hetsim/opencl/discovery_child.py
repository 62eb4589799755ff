"""The child process of discovery: lists the devices, then runs a kernel on each.

Arguments are the identities to leave out, or `--list` to try none.
"""

import json
import sqlite3
import sys
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import platformdirs
import pyopencl as cl

from hetsim.opencl.platforms import listed

_MAPPINGS: list[object] = []
"""Kept until all verdicts are out: dropping a mapping whose unmap failed aborts the process."""


def _problem(handle: cl.Device, is_cpu: bool) -> str:
    values, doing = np.zeros(256, np.int32), "run a kernel"
    try:
        context = cl.Context([handle])
        queue = cl.CommandQueue(context, handle)
        program = cl.Program(context, Path(__file__).with_suffix(".cl").read_text("utf-8")).build()
        buffer = cl.Buffer(context, cl.mem_flags.WRITE_ONLY, values.nbytes)
        cl.Kernel(program, "square")(queue, values.shape, (1,), buffer)
        cl.enqueue_copy(queue, values, buffer)
        if is_cpu:  # a CPU does all its work on mapped buffers; a GPU can do without them
            doing = "map a buffer"
            read: Any = cl.map_flags.READ
            mapped: Any = cl.enqueue_map_buffer(queue, buffer, read, 0, values.shape, values.dtype)
            _MAPPINGS.append(mapped)
            mapped[0].base.release(queue).wait()
    except cl.Error as error:
        return f"it cannot {doing} ({str(error).splitlines()[0]}); update its driver"
    except (OSError, sqlite3.Error) as error:
        folder = platformdirs.user_cache_path()
        return f"pyopencl cannot write its cache in {folder} ({error}); make that folder writable"
    right = np.array_equal(values, np.arange(values.size) ** 2)
    return "" if right else "it gave a wrong result for a small kernel; update its driver"


def _tell(**message: object) -> None:
    sys.stdout.write(f"\nhetsim {json.dumps(msgspec.to_builtins(message))}\n")
    sys.stdout.flush()


def main(skip: list[str]) -> None:
    devices = listed()
    _tell(devices=[device for device, _ in devices.values()])
    for identity, (device, handle) in devices.items():
        if identity not in skip and "--list" not in skip:
            if device.kind == "simulator":
                problem = "it is an interpreter, not hardware"
            else:
                problem = _problem(handle, device.kind == "cpu")
            _tell(identity=identity, problem=problem)


if __name__ == "__main__":
    main(sys.argv[1:])
