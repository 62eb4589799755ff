"""Listing and describing the devices of the drivers that this process has loaded."""

import math
from collections import Counter
from contextlib import suppress
from typing import Any

import pyopencl as cl
from msgspec import structs

from hetsim.opencl.discovery import Device
from hetsim.opencl.runtime import device_number

_NVIDIA_SM_LIMITS = {
    (3, 0): (2048, 48, 16), (3, 5): (2048, 48, 16), (5, 0): (2048, 64, 32), (5, 2): (2048, 96, 32),
    (6, 0): (2048, 64, 32), (6, 1): (2048, 96, 32), (7, 0): (2048, 96, 32), (7, 5): (1024, 64, 16),
    (8, 0): (2048, 164, 32), (8, 6): (1536, 100, 16), (8, 7): (1536, 164, 16),
    (8, 9): (1536, 100, 24), (9, 0): (2048, 228, 32), (10, 0): (2048, 228, 32),
    (12, 0): (1536, 100, 24),
}  # fmt: skip
"""An SM's resident threads, KiB of shared memory and resident blocks, by compute capability."""

EUS_PER_SUBSLICE, THREADS_PER_EU = 0x4254, 0x4255
"""Queries of the extension cl_intel_device_attribute_query."""
USUAL_THREADS = 7
"""Hardware threads of an EU, on every generation whose drivers may lack that extension."""
WIDEST_THREAD = 32
"""The most work-items that a hardware thread runs."""


def listed() -> dict[str, tuple[Device, cl.Device]]:
    """Each device by its identity. A driver that is registered twice counts once."""
    found: dict[str, tuple[Device, cl.Device]] = {}
    with suppress(cl.Error):  # with no driver at all, listing fails
        for platform in cl.get_platforms():
            names: Counter[str] = Counter()
            with suppress(cl.Error):
                for handle in platform.get_devices():
                    device = by_subslices(_described(handle, names[handle.name]), handle)
                    names[handle.name] += 1
                    found.setdefault(device.identity, (device, handle))
    return found


def _described(handle: cl.Device, ordinal: int) -> Device:
    is_cpu, is_gpu = (handle.type & kind for kind in (cl.device_type.CPU, cl.device_type.GPU))
    unified = False
    with suppress(cl.Error):  # drivers of OpenCL 2.0 and later need not answer
        unified = bool(handle.get_info(cl.device_info.HOST_UNIFIED_MEMORY))
    return Device(
        name=handle.name.strip(),
        # An interpreter such as Oclgrind claims to be every kind of device at once.
        kind="simulator" if is_cpu and is_gpu else "cpu" if is_cpu else "gpu",
        platform=handle.platform.name.strip(),
        driver=handle.driver_version.strip(),
        ordinal=ordinal,
        units=handle.max_compute_units,
        clock=handle.max_clock_frequency * 1e6,
        memory=handle.global_mem_size,
        largest_allocation=handle.max_mem_alloc_size,
        cache=handle.global_mem_cache_size,
        largest_group=handle.max_work_group_size,
        vector_width=handle.native_vector_width_float,
        fp64="cl_khr_fp64" in handle.extensions,
        unified=unified,
        **({} if is_cpu else _unit_limits(handle)),
    )


def _unit_limits(handle: cl.Device) -> dict[str, Any]:
    """The limits of one SM or compute unit, from vendor extensions. Core OpenCL has none."""
    query: Any = handle.get_info
    limits: dict[str, Any] = {}
    with suppress(cl.Error):
        if "cl_nv_device_attribute_query" in handle.extensions:
            limits["warp"] = query(cl.device_info.WARP_SIZE_NV)
            limits["registers"] = query(cl.device_info.REGISTERS_PER_BLOCK_NV)
            major = query(cl.device_info.COMPUTE_CAPABILITY_MAJOR_NV)
            if unit := _NVIDIA_SM_LIMITS.get(
                (major, query(cl.device_info.COMPUTE_CAPABILITY_MINOR_NV))
            ):
                limits |= {"resident": unit[0], "local_memory": unit[1] << 10, "slots": unit[2]}
                # From Volta on, shared memory is carved out of L1.
                limits["carveout_step"] = 32768 if major >= 7 else 0
        elif "cl_amd_device_attribute_query" in handle.extensions:
            limits["warp"] = query(cl.device_info.WAVEFRONT_WIDTH_AMD)
            limits["local_memory"] = query(cl.device_info.LOCAL_MEM_SIZE_PER_COMPUTE_UNIT_AMD)
    return limits


def by_subslices(device: Device, handle: cl.Device) -> Device:
    """`device` with subslices as its compute units if it is an Intel GPU, and else unchanged.

    Intel's and Apple's drivers report execution units (EUs) as compute units. But what corresponds
    to an SM is a subslice, or Xe core: a work-group spreads over its EUs and shares its local
    memory.
    """
    counts_eus = device.platform.startswith(("Intel", "Apple"))  # Mesa counts subslices already
    if not (device.kind == "gpu" and counts_eus and handle.vendor.startswith("Intel")):
        return device
    eus = threads = 0
    if "cl_intel_device_attribute_query" in handle.extensions:
        eus, threads = (device_number(handle, q) for q in (EUS_PER_SUBSLICE, THREADS_PER_EU))
    eus = eus or _likely_eus(device)
    return structs.replace(
        device,
        units=math.ceil(device.units / eus),  # a faulty EU may be switched off, as in 23 of 24
        resident=eus * (threads or USUAL_THREADS) * WIDEST_THREAD,
    )


def _likely_eus(device: Device) -> int:
    """The EUs of a subslice: 16 on Gen12, 10 on Haswell, 6 on small chips, and otherwise 8."""
    if device.largest_group > 256 and device.units >= 32 and device.units % 16 == 0:
        return 16
    if device.units in (10, 20, 40):
        return 10
    return 6 if device.units in (6, 12, 18) else 8
