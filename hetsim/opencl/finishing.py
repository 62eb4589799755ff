"""Waiting for a queue to empty, also on a driver whose `clFinish` returns too early.

Mesa 22's waits only for commands that have not been flushed. Times taken with it would be far too
short, and buffers would be freed while still in use.
"""

from collections.abc import Callable
from functools import cache

import numpy as np
import pyopencl as cl

from hetsim.opencl.runtime import Runtime, driver_errors

TRIES, SIZE = 4, 16 << 20


def finisher(runtime: Runtime, queue: cl.CommandQueue) -> Callable[[], None]:
    """A call that returns once every command in `queue` has ended."""
    if finish_waits(runtime):
        return queue.finish
    return lambda: cl.enqueue_marker(queue).wait()


@cache
def finish_waits(runtime: Runtime) -> bool:
    """Whether `clFinish` waits for a flushed copy that takes a millisecond or so."""
    data, queue = np.ones(min(SIZE, runtime.device.largest_allocation), np.uint8), runtime.queue()
    with driver_errors(f"trying a copy to {runtime.device.name}"):
        buffer = cl.Buffer(runtime.context, cl.mem_flags.READ_WRITE, data.nbytes)
        for _ in range(TRIES):
            event = cl.enqueue_copy(queue, buffer, data, is_blocking=False)
            queue.flush()
            queue.finish()
            ended = event.command_execution_status == cl.command_execution_status.COMPLETE
            event.wait()
            if not ended:
                return False
    return True
