"""One OpenCL device with its context, its queues and the programs compiled for it."""

import re
import uuid
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import pyopencl as cl

from hetsim.core.errors import DeviceError, InputError, NotApplicableError, unknown
from hetsim.core.files import read_text
from hetsim.core.plan import Call
from hetsim.core.workload.build_options import BuildOptions
from hetsim.opencl.discovery import Device
from hetsim.opencl.program_text import program_text

TYPEDEF = Path(__file__).with_name("typedef.cl")
_VENDOR_FLAGS = {"-cl-nv-": "cl_nv_", "-cl-intel-": "cl_intel_", "-cl-arm-": "cl_arm_"}
"""A flag with such a prefix goes only to a device that has one of that vendor's extensions."""

Build = tuple[Path, BuildOptions]


@contextmanager
def driver_errors(doing: str) -> Iterator[None]:
    """Turn the driver's failures into a `DeviceError` that says what hetsim was `doing`."""
    try:
        yield
    except cl.Error as error:
        if isinstance(error, cl.MemoryError) or "OUT_OF_HOST_MEMORY" in str(error):
            raise DeviceError(
                f"the driver ran out of memory while {doing} ({error}); "
                "choose a smaller size, or close other programs that use the device"
            ) from error
        raise DeviceError(f"the driver failed while {doing}: {error}") from error


class Runtime:
    """One device with its context, queues and compiled programs."""

    def __init__(self, device: Device, handle: cl.Device) -> None:
        self.device, self.handle = device, handle
        with driver_errors(f"opening {device.name}"):
            self.context = cl.Context([handle])
        self._queues: dict[tuple[str, bool], cl.CommandQueue] = {}
        self._programs: dict[Build, cl.Program] = {}
        self._registers: dict[Build, dict[str, int]] = {}
        self._scalars: dict[Build, np.dtype[Any] | None] = {}

    def queue(self, name: str = "setup", profiling: bool = False) -> cl.CommandQueue:
        if (name, profiling) not in self._queues:
            properties: Any = cl.command_queue_properties.PROFILING_ENABLE if profiling else 0
            # Naming the device is what confines a sub-device's queue to its own cores.
            self._queues[name, profiling] = cl.CommandQueue(self.context, self.handle, properties)
        return self._queues[name, profiling]

    def kernel(self, call: Call) -> cl.Kernel:
        """A new kernel object for `call`. Raises `InputError` with the log if it does not build."""
        if (build := call.build) not in self._programs:
            self._programs[build] = self._built(build)
        program = self._programs[build]
        names = str(program.get_info(cl.program_info.KERNEL_NAMES)).split(";")
        if call.kernel not in names:
            raise InputError(
                f"{call.source}: {unknown('kernel', call.kernel, filter(None, names))}"
            )
        return cl.Kernel(program, call.kernel)

    def request(self, call: Call) -> tuple[int, int]:
        """A work-item's registers (0 unless the driver tells), and a group's local bytes."""
        with driver_errors(f"asking about '{call.kernel}'"):
            kernel: Any = self.kernel(call)
            local = kernel.get_work_group_info(
                cl.kernel_work_group_info.LOCAL_MEM_SIZE, self.handle
            )
            for index, arg in enumerate(call.args[: kernel.num_args]):
                space = kernel.get_arg_info(index, cl.kernel_arg_info.ADDRESS_QUALIFIER)
                if space == cl.kernel_arg_address_qualifier.LOCAL and not isinstance(arg, str):
                    local += int(arg)
            key = call.build
            if key not in self._registers and "cl_nv_compiler_options" in self.handle.extensions:
                # The driver logs nothing for code that it finds in its cache.
                novelty = f"\nkernel void hetsim_{uuid.uuid4().hex}(global int *x) {{ *x = 0; }}\n"
                built: Any = self._built(key, novelty, ["-cl-nv-verbose"])
                log = built.get_build_info(self.handle, cl.program_build_info.LOG)
                self._registers[key] = registers_in(str(log))
        return self._registers.get(key, {}).get(call.kernel, 0), local

    def scalar_behind(self, call: Call, typedef: str) -> np.dtype[Any] | None:
        """The type of number that the source's `typedef` names, or None for any other type."""
        key = call.source, call.build[1].defining([("HETSIM_TYPE", typedef)])
        if key not in self._scalars:
            self._scalars[key] = None
            with suppress(InputError):
                program = self._built(key, read_text(TYPEDEF))
                facts, queue = np.zeros(2, np.int32), self.queue()
                buffer = cl.Buffer(self.context, cl.mem_flags.WRITE_ONLY, facts.nbytes)
                cl.Kernel(program, "hetsim_typedef")(queue, (1,), None, buffer)
                cl.enqueue_copy(queue, facts, buffer)
                self._scalars[key] = np.dtype(f"{chr(facts[1])}{facts[0]}")
        return self._scalars[key]

    def _built(self, build: Build, more: str = "", flags: Sequence[str] = ()) -> cl.Program:
        """The program, with `more` source at its end and further `flags`."""
        source, options = build
        flags = ["-cl-kernel-arg-info", *filter(self._takes, options.flags), *flags]
        with (
            program_text(source, options) as given,
            warnings.catch_warnings(action="ignore", category=cl.CompilerWarning),
        ):
            flags += [f'-I "{f}"' if " " in str(f) else f"-I {f}" for f in given.folders]
            program = cl.Program(self.context, given.text + more)
            try:
                # pyopencl's cache of binaries would lose the argument types.
                program.build(flags, cache_dir=False)  # type: ignore[arg-type]
            except cl.Error as error:
                log = "\n".join(filter(_is_message, str(error).splitlines()[1:]))
                if not self.device.fp64 and "requires cl_khr_fp64" in log:
                    raise NotApplicableError(
                        f"{self.device.name} has no fp64, and {source} needs doubles"
                    ) from None
                raise InputError(f"{source} does not compile:\n{log}") from None
        return program

    def _takes(self, flag: str) -> bool:
        needed = [name for prefix, name in _VENDOR_FLAGS.items() if flag.startswith(prefix)]
        return all(name in self.handle.extensions for name in needed)


def _is_message(line: str) -> bool:
    """False for the lines that pyopencl puts around the compiler's log."""
    return bool(line.strip()) and not line.startswith(("Build on <", "(options: ", "(source saved"))


def registers_in(log: str) -> dict[str, int]:
    """Each kernel's registers, from the log of NVIDIA's compiler."""
    found = re.findall(r"entry function '(\w+)'.*?Used (\d+) registers", log, re.DOTALL)
    return {kernel: int(registers) for kernel, registers in found}
