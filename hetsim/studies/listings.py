"""The devices, systems and workloads that there are to choose from.

Each function imports what it needs, so that listing the systems loads neither OpenCL nor NumPy.
"""

from typing import TYPE_CHECKING

from hetsim.core.system import System
from hetsim.core.system.files import read_system, system_files
from hetsim.core.workload import Workload

if TYPE_CHECKING:
    from hetsim.opencl.discovery import Device


def devices() -> "tuple[Device, ...]":
    """Each OpenCL device once. One without a `problem` has built and run a kernel."""
    from hetsim.opencl.discovery import discover

    return discover()


def systems() -> dict[str, System]:
    """The shipped systems and the user's calibrations, by the name that `--system` takes."""
    return {name: read_system(file) for name, file in system_files().items()}


def workloads() -> dict[str, Workload]:
    """The built-in workloads."""
    from hetsim.core.workload.files import load_workload, suite

    return {name: load_workload(name) for name in suite()}
