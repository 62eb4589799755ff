"""Waking a device just before a timed run.

A driver that has been idle has its threads asleep and its code out of the caches, by an amount
that depends on what happened to run last. A few tiny commands put every run on the same footing,
that of a program which uses the device all the time. They touch none of the run's data.
"""

from collections.abc import Collection
from functools import cache
from pathlib import Path

import numpy as np
import pyopencl as cl

from hetsim.core.plan import Allocation, Call
from hetsim.opencl.enqueues import largest_group
from hetsim.opencl.finishing import finisher
from hetsim.opencl.memory import Block
from hetsim.opencl.runtime import Runtime

SOURCE = Path(__file__).with_name("discovery_child.cl")
GROUP, GROUPS_A_UNIT = 32, 4
MOST_QUEUES = 8


class Waker:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._items = (GROUP * GROUPS_A_UNIT * runtime.device.units,)
        self._host = Block(Allocation("wake", "", "pinned", None, "int32", (GROUP,)), runtime)
        self._there = Block(Allocation("wake", "", "device", None, "int32", self._items), runtime)
        self._kernel = runtime.kernel(Call(SOURCE, "square", (), (), self._items, (GROUP,)))
        self._kernel.set_arg(0, self._there.buffer)
        self._group = (GROUP,) if largest_group(self._kernel, runtime) >= GROUP else (1,)

    def __call__(self, queues: Collection[cl.CommandQueue]) -> None:
        """Send an upload, a kernel on every unit and a download through each queue in turn."""
        array, buffer = np.asarray(self._host.array), self._there.buffer
        for queue in list(queues)[:MOST_QUEUES][::-1]:
            events = [cl.enqueue_copy(queue, buffer, array, is_blocking=False)]
            events += [cl.enqueue_nd_range_kernel(queue, self._kernel, self._items, self._group)]
            events += [cl.enqueue_copy(queue, array, buffer, is_blocking=False)]
            finisher(self._runtime, queue)()


@cache
def waker(runtime: Runtime) -> Waker:
    return Waker(runtime)
