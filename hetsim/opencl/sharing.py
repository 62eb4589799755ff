"""The methods of allocating a buffer that both the host and a device's kernels can address.

OpenCL lets a driver keep a second copy of any such buffer, and drivers differ in which method
avoids that. `hetsim.measure.sharing` finds out by timing.
"""

import ctypes
import mmap
from typing import Any, Literal, cast

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

from hetsim.core.errors import NotApplicableError
from hetsim.core.units import format_size
from hetsim.opencl.runtime import Runtime, loader

Sharing = Literal["clCreateBufferNV", "ALLOC_HOST_PTR", "USE_HOST_PTR"]

_NV_LOCATION_HOST = 1


def sharing_methods(runtime: Runtime) -> tuple[Sharing, ...]:
    """The allocation methods that are worth trying on this device, with the default first."""
    if "cl_nv_create_buffer" in runtime.handle.extensions:
        return ("clCreateBufferNV",)  # NVIDIA's driver migrates buffers of the other two kinds
    return "ALLOC_HOST_PTR", "USE_HOST_PTR"


def page_aligned(size: int) -> NDArray[np.uint8]:
    """`size` bytes of ordinary host memory that start on a page."""
    spare = np.empty(size + mmap.PAGESIZE, np.uint8)
    return spare[-spare.ctypes.data % mmap.PAGESIZE :][:size]


def shared_buffer(runtime: Runtime, size: int, method: Sharing) -> cl.Buffer:
    """A buffer of at least `size` bytes in host memory."""
    flags: Any = cl.mem_flags
    if method == "clCreateBufferNV":
        return _nvidia_host_buffer(runtime, size)
    if method == "ALLOC_HOST_PTR":
        return cl.Buffer(runtime.context, flags.READ_WRITE | flags.ALLOC_HOST_PTR, size)
    # Drivers copy the array unless it starts on a page and is whole cache lines or whole pages.
    # The buffer keeps the array alive.
    array = page_aligned(size + -size % mmap.PAGESIZE)
    return cl.Buffer(runtime.context, flags.READ_WRITE | flags.USE_HOST_PTR, hostbuf=array)


def _nvidia_host_buffer(runtime: Runtime, size: int) -> cl.Buffer:
    pointer, bits = ctypes.c_void_p, ctypes.c_uint64
    lookup = loader().clGetExtensionFunctionAddressForPlatform
    lookup.restype, lookup.argtypes = pointer, [pointer, ctypes.c_char_p]
    signature = ctypes.CFUNCTYPE(pointer, pointer, bits, bits, ctypes.c_size_t, pointer, pointer)
    address = lookup(runtime.handle.platform.int_ptr, b"clCreateBufferNV")
    memory = address and signature(address)(
        runtime.context.int_ptr, cl.mem_flags.READ_WRITE, _NV_LOCATION_HOST, size, None, None
    )
    if not memory:
        raise NotApplicableError(f"the driver gave no {format_size(size)} of mapped host memory")
    return cast(cl.Buffer, cl.Buffer.from_int_ptr(memory, retain=False))
