"""Each queued command as one call with its arguments bound, so that issuing it costs little.

Copies use the functions behind `pyopencl.enqueue_copy`, whose dispatch costs as much as they do.
"""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, cast

import numpy as np
import pyopencl as cl
from pyopencl import _cl

from hetsim.core.errors import InputError, NotApplicableError
from hetsim.core.plan import Call, Command, Copy, Fill, Launch, Map, Region
from hetsim.core.units import format_size
from hetsim.opencl.memory import Block
from hetsim.opencl.runtime import Runtime

Enqueue = Callable[[], cl.Event]
Events = list[cl.Event] | None

_SCALARS: dict[str, Any] = {
    "char": np.int8, "uchar": np.uint8, "short": np.int16, "ushort": np.uint16,
    "int": np.int32, "uint": np.uint32, "long": np.int64, "ulong": np.uint64,
    "float": np.float32, "double": np.float64,
}  # fmt: skip


def bind(
    command: Command,
    runtime: Runtime,
    queue: cl.CommandQueue,
    blocks: Mapping[str, Block],
    after: Events,
    kernels: dict[Call, cl.Kernel],
) -> Enqueue:
    """The call that enqueues `command` behind whatever events the list `after` holds by then.

    `kernels` keeps the kernel objects, with their arguments set, for launches that recur.
    """
    match command:
        case Copy(source=Region() as source, target=Region() as target):
            return _copy(command, source, target, queue, blocks, after)
        case Launch(call=Call() as call):
            if call not in kernels:
                kernels[call] = _kernel(call, runtime, blocks)
            sizes = call.global_size, call.local_size
            return partial(cl.enqueue_nd_range_kernel, queue, kernels[call], *sizes, None, after)
        case Map(allocation=str(name)):
            return partial(
                blocks[name].unmap if command.release else blocks[name].map, queue, after
            )
        case Fill(allocation=str(name)):
            pattern = np.array(command.value, blocks[name].allocation.type)
            size = int(command.bytes)
            return partial(
                _cl._enqueue_fill_buffer, queue, blocks[name].buffer, pattern, 0, size, after
            )
    raise InputError(f"'{command.name}' has no source, so it can be predicted but not run")


def _copy(
    command: Copy,
    source: Region,
    target: Region,
    queue: cl.CommandQueue,
    blocks: Mapping[str, Block],
    after: Events,
) -> Enqueue:
    if command.direction == "d2d":
        buffers = blocks[source.allocation].buffer, blocks[target.allocation].buffer
        size = source.length * source.rows
        return partial(
            _cl._enqueue_copy_buffer, queue, *buffers, size, source.offset, target.offset, after
        )
    h2d = command.direction == "h2d"
    host, device = (source, target) if h2d else (target, source)
    array: Any = blocks[host.allocation].array
    buffer = blocks[device.allocation].buffer
    if host.rows == device.rows == 1:
        linear = _cl._enqueue_write_buffer if h2d else _cl._enqueue_read_buffer
        part = array[host.offset : host.offset + host.length]
        return partial(linear, queue, buffer, part, device.offset, after, command.blocking)
    rect = _cl._enqueue_write_buffer_rect if h2d else _cl._enqueue_read_buffer_rect
    origins = (device.offset, 0, 0), (host.offset, 0, 0)
    pitches = (device.pitch, 0), (host.pitch, 0)
    shape = (host.length, host.rows, 1)
    return partial(rect, queue, buffer, array, *origins, shape, *pitches, after, command.blocking)


def _kernel(call: Call, runtime: Runtime, blocks: Mapping[str, Block]) -> cl.Kernel:
    """The kernel object for `call`, with its arguments checked against the source and set."""
    kernel: Any = runtime.kernel(call)
    where = f"{call.source}: kernel '{call.kernel}'"
    if kernel.num_args != len(call.args):
        raise InputError(
            f"{where} takes {kernel.num_args} arguments, but args has {len(call.args)}"
        )
    for index, arg in enumerate(call.args):
        declared = str(kernel.get_arg_info(index, cl.kernel_arg_info.TYPE_NAME)).strip("\0")
        space = kernel.get_arg_info(index, cl.kernel_arg_info.ADDRESS_QUALIFIER)
        declared = _without_typedef(declared.replace("unsigned ", "u"), call, runtime)
        if space == cl.kernel_arg_address_qualifier.LOCAL and not isinstance(arg, str):
            kernel.set_arg(index, cl.LocalMemory(int(arg)))
        elif isinstance(arg, str) and _points_to(declared, blocks[arg].allocation.type):
            kernel.set_arg(index, blocks[arg].buffer)
        elif not isinstance(arg, str) and _holds(declared, arg):
            kernel.set_arg(index, _SCALARS[declared](arg))
        else:
            given = f"a {blocks[arg].allocation.type} buffer" if isinstance(arg, str) else arg
            raise InputError(f"{where}: args[{index}] is {given}, but the kernel takes {declared}")
    _require_group_fits(kernel, call, runtime, where)
    return cast(cl.Kernel, kernel)


def _is_nvidia(runtime: Runtime) -> bool:
    return "cl_nv_device_attribute_query" in runtime.handle.extensions


def largest_group(kernel: Any, runtime: Runtime) -> int:
    """The largest work-group of `kernel`. Barriers and registers can lower the device's limit."""
    if _is_nvidia(runtime):  # its driver answers 256 for kernels that do run in larger groups
        return runtime.device.largest_group
    kernel_limit = kernel.get_work_group_info(
        cl.kernel_work_group_info.WORK_GROUP_SIZE, runtime.handle
    )
    return min(int(kernel_limit), runtime.device.largest_group)


def _require_group_fits(kernel: Any, call: Call, runtime: Runtime, where: str) -> None:
    """Raises `NotApplicableError` if this device cannot run the call's work-groups."""
    name, handle, group = runtime.device.name, runtime.handle, call.local_size or ()
    if math.prod(group) > (largest := largest_group(kernel, runtime)):
        raise NotApplicableError(
            f"{where} has work-groups of {math.prod(group)} items, "
            f"and {name} runs it in groups of at most {largest}"
        )
    for axis, (size, most) in enumerate(zip(group, handle.max_work_item_sizes, strict=False)):
        if size > most:
            raise NotApplicableError(
                f"{where} has local[{axis}] = {size}, and {name} allows at most {most} there"
            )
    if not _is_nvidia(runtime):  # its driver adds bytes of its own to a kernel that just fits
        needed = kernel.get_work_group_info(cl.kernel_work_group_info.LOCAL_MEM_SIZE, handle)
        if needed > handle.local_mem_size:
            raise NotApplicableError(
                f"{where} needs {format_size(needed)} of local memory for a work-group, "
                f"and {name} has {format_size(handle.local_mem_size)}"
            )


def _without_typedef(declared: str, call: Call, runtime: Runtime) -> str:
    """Drivers give an argument's type as it is written, such as `real*` for `float*`."""
    name = declared.rstrip("* ")
    if name.rstrip("0123456789") in (*_SCALARS, "half", "void") or not name.isidentifier():
        return declared
    scalar_type = runtime.scalar_behind(call, name)
    names = (
        word
        for word, scalar in _SCALARS.items()
        if scalar_type is not None and scalar_type == scalar
    )
    return next(names, name) + declared.removeprefix(name)


def _points_to(declared: str, element_type: str) -> bool:
    """False if a pointer to one floating-point type is given a buffer of another kind."""
    pointee = declared.rstrip("*0123456789 ")
    floating = pointee in ("float", "double")
    return "*" in declared and (not floating or np.dtype(_SCALARS[pointee]) == element_type)


def _holds(declared: str, value: float) -> bool:
    """Whether a scalar argument of the `declared` type can take `value`."""
    if declared not in _SCALARS or declared in ("float", "double"):
        return declared in _SCALARS
    limits = np.iinfo(_SCALARS[declared])
    return value == int(value) and limits.min <= value <= limits.max
