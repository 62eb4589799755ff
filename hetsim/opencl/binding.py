"""Whether pyopencl is installed. Only commands that use a device need it."""

from importlib import util


def missing_pyopencl() -> str:
    """The reason why no device can be used, or an empty string if pyopencl is there."""
    if util.find_spec("pyopencl"):
        return ""
    return (
        "pyopencl is not installed, so no device can be used; it has no wheel for Windows on ARM, "
        "where `pip install pyopencl` needs a C++ compiler and an OpenCL SDK"
    )
