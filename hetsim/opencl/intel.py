"""Counting an Intel GPU's subslices, which are what corresponds to other makers' SMs and CUs.

Intel's and Apple's drivers report execution units (EUs) as compute units, but a work-group spreads
over all EUs of a subslice (an Xe core, on newer chips) and shares its local memory.
"""

import math

import pyopencl as cl
from msgspec import structs

from hetsim.opencl.discovery import Device
from hetsim.opencl.loader import device_number

EUS_PER_SUBSLICE, THREADS_PER_EU = 0x4254, 0x4255
"""Queries of the extension cl_intel_device_attribute_query."""
USUAL_THREADS = 7
"""Hardware threads of an EU, on every generation whose drivers may lack that extension."""
WIDEST_THREAD = 32
"""The most work-items that a hardware thread runs."""


def by_subslices(device: Device, handle: cl.Device) -> Device:
    """`device` with subslices as its units if its driver counts EUs, and otherwise unchanged."""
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
