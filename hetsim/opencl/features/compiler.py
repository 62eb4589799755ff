"""OpenCL C to optimised LLVM: Oclgrind's Clang is the front end, and llvmlite's LLVM the rest."""

import re
from contextlib import suppress
from functools import cache
from typing import Any

import llvmlite.binding as llvm  # type: ignore[import-untyped]
import pyopencl as cl

from hetsim.core.errors import DeviceError
from hetsim.core.plan import Call
from hetsim.opencl.platforms import listed
from hetsim.opencl.runtime import Runtime

# Drivers unroll small loops of any length, which decides how many loads are in flight.
for option in (
    "-unroll-runtime",
    "-unroll-allow-partial",
    "-unroll-max-count=4",
    "-scev-cheap-expansion-budget=32",
):
    llvm.set_option("hetsim", option)


def _oclgrind() -> Runtime:
    for device, handle in listed().values():
        if device.platform == "Oclgrind":
            return Runtime(device, handle)
    raise DeviceError("OpenCL does not list Oclgrind; install hetsim's 'features' extra again")


def compile_module(call: Call) -> str:
    """The text of the module that holds the kernel. Raises `InputError` if it does not build."""
    runtime = _oclgrind()
    # Oclgrind builds code that it cannot run, such as a rotation, and then makes no kernel of it.
    with suppress(cl.LogicError):
        runtime.kernel(call)
    program: Any = next(iter(runtime._programs.values()))
    return _optimised(program.get_info(cl.program_info.BINARIES)[0])


def _for_speed(attributes: re.Match[str]) -> str:
    """Oclgrind optimises for size, and treats every call as if it might be a barrier."""
    pure = re.search(r"memory\((none|read)\)", attributes[0])
    unwanted = "minsize|optsize|noinline|optnone" + "|convergent" * bool(pure)
    return re.sub(rf" ({unwanted})\b", "", attributes[0])


@cache
def _optimised(bitcode: bytes) -> str:
    """Inlined and unrolled as a driver would, not vectorised, and with loops in closed form."""
    text = re.sub(r"^attributes .*", _for_speed, str(llvm.parse_bitcode(bitcode)), flags=re.M)
    module = llvm.parse_assembly(text)
    for function in module.functions:
        if not function.is_declaration:
            function.add_function_attribute("alwaysinline")
    llvm.initialize_native_target()
    tuning = llvm.create_pipeline_tuning_options(speed_level=3)
    tuning.loop_vectorization = tuning.slp_vectorization = tuning.loop_interleaving = False
    builder = llvm.create_pass_builder(
        llvm.Target.from_default_triple().create_target_machine(), tuning
    )
    passes = builder.getModulePassManager()
    passes.add_loop_simplify_pass()
    passes.add_lcssa_pass()
    passes.add_instruction_namer_pass()
    passes.run(module, builder)
    return str(module)
