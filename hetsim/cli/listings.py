"""`hetsim devices` and `hetsim workloads`."""

import msgspec

import hetsim
from hetsim.cli import options as o
from hetsim.cli.output import emit
from hetsim.core.errors import DeviceError


def devices(as_json: o.Json = False, as_csv: o.Csv = False) -> None:
    """List the OpenCL devices, after building and running a kernel on each."""
    from hetsim.opencl.discovery import no_device
    from hetsim.report.listings import devices_table

    found = hetsim.devices()
    rows = msgspec.to_builtins(found)
    emit(as_json, as_csv, lambda: devices_table(found), lambda: {"devices": rows}, lambda: rows)
    if all(device.problem for device in found):
        raise DeviceError(no_device(found))


def workloads(as_json: o.Json = False, as_csv: o.Csv = False) -> None:
    """List the built-in workloads."""
    from hetsim.report.listings import workloads_table

    found = hetsim.workloads()
    rows = [
        {"name": name, "description": w.description, "divide": w.divide, "params": dict(w.params)}
        for name, w in found.items()
    ]
    emit(as_json, as_csv, lambda: workloads_table(found), lambda: {"workloads": rows}, lambda: rows)


COMMANDS = (devices, workloads)
