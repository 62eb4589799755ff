"""`hetsim devices`."""

import msgspec

import hetsim
from hetsim.cli import options as o
from hetsim.cli.output import emit
from hetsim.core.errors import DeviceError


def devices(formats: o.TextFormats) -> None:
    """List the OpenCL devices, after building and running a kernel on each."""
    from hetsim.opencl.discovery import no_device
    from hetsim.report.listings import devices_table

    found = hetsim.devices()
    rows = msgspec.to_builtins(found)
    emit(
        found,
        formats,
        tables=devices_table,
        records=lambda _: rows,
        data=lambda _: {"devices": rows},
    )
    if all(device.problem for device in found):
        raise DeviceError(no_device(found))
