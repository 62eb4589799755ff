"""Where a card sits, which is what tells two of one model apart outside OpenCL."""

from typing import cast

import pyopencl as cl

from hetsim.opencl.runtime import Runtime


def nvidia_address(runtime: Runtime) -> tuple[int, int, int] | None:
    """The PCI domain, bus and device of an NVIDIA card, if its driver gives them."""
    info = cl.device_info
    try:
        domain, bus, slot = (
            cast(int, runtime.handle.get_info(key))
            for key in (info.PCI_DOMAIN_ID_NV, info.PCI_BUS_ID_NV, info.PCI_SLOT_ID_NV)
        )
    except cl.Error:
        return None
    return domain, bus & 0xFF, slot >> 3
