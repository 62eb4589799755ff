"""The OpenCL library that pyopencl loaded, for the few calls that pyopencl does not wrap."""

import ctypes
import os

import pyopencl as cl


def loader() -> ctypes.CDLL:
    # Looking in pyopencl's own module finds the loader that it is linked with, but not on Windows.
    return ctypes.CDLL("OpenCL.dll" if os.name == "nt" else cl._cl.__file__)


def device_number(handle: cl.Device, query: int) -> int:
    """A device's 32-bit answer to `clGetDeviceInfo`, or 0 if its driver refuses the query."""
    answer, ask = ctypes.c_uint32(), loader().clGetDeviceInfo
    pointer = ctypes.c_void_p
    ask.argtypes = [pointer, ctypes.c_uint32, ctypes.c_size_t, pointer, pointer]
    failed = ask(handle.int_ptr, query, ctypes.sizeof(answer), ctypes.byref(answer), None)
    return 0 if failed else answer.value
