"""What the drivers loaded in this process list."""

from collections import Counter
from contextlib import suppress
from typing import Any

import pyopencl as cl

from hetsim.opencl.discovery import Device
from hetsim.opencl.intel import by_subslices

_NVIDIA_UNITS = {
    (3, 0): (2048, 48, 16), (3, 5): (2048, 48, 16), (5, 0): (2048, 64, 32), (5, 2): (2048, 96, 32),
    (6, 0): (2048, 64, 32), (6, 1): (2048, 96, 32), (7, 0): (2048, 96, 32), (7, 5): (1024, 64, 16),
    (8, 0): (2048, 164, 32), (8, 6): (1536, 100, 16), (8, 7): (1536, 164, 16),
    (8, 9): (1536, 100, 24), (9, 0): (2048, 228, 32), (10, 0): (2048, 228, 32),
    (12, 0): (1536, 100, 24),
}  # fmt: skip
"""A unit's work-items, KiB of local memory and slots, by compute capability."""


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
    """OpenCL itself gives only a work-group's limits; the makers' extensions say more."""
    ask: Any = handle.get_info
    limits: dict[str, Any] = {}
    with suppress(cl.Error):
        if "cl_nv_device_attribute_query" in handle.extensions:
            limits["warp"] = ask(cl.device_info.WARP_SIZE_NV)
            limits["registers"] = ask(cl.device_info.REGISTERS_PER_BLOCK_NV)
            major = ask(cl.device_info.COMPUTE_CAPABILITY_MAJOR_NV)
            if unit := _NVIDIA_UNITS.get((major, ask(cl.device_info.COMPUTE_CAPABILITY_MINOR_NV))):
                limits |= {"resident": unit[0], "local_memory": unit[1] << 10, "slots": unit[2]}
                limits["carveout_step"] = 32768 * (major >= 7)  # from Volta on, it shares the cache
        elif "cl_amd_device_attribute_query" in handle.extensions:
            limits["warp"] = ask(cl.device_info.WAVEFRONT_WIDTH_AMD)
            limits["local_memory"] = ask(cl.device_info.LOCAL_MEM_SIZE_PER_COMPUTE_UNIT_AMD)
    return limits
