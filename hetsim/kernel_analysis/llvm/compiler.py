"""Kernel source to optimised LLVM IR, by the Clang in the `ziglang` package. No driver is used.

The front end is particular to OpenCL C. The optimiser takes the IR of any language.
"""

import math
import re
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from functools import cache
from importlib import resources
from pathlib import Path

from hetsim.core.errors import HetsimError, InputError, unknown
from hetsim.core.plan import Call
from hetsim.core.workload.build_options import STANDARD_FLAGS, BuildOptions
from hetsim.core.workload.kernel_source import read_source
from hetsim.opencl.program_text import program_text

WITHOUT_FP64 = "-cl-ext=-cl_khr_fp64,-__opencl_c_fp64"
"""Among a call's flags, this compiles as for a device that has no fp64."""

_EXTENSIONS = (
    "cl_khr_fp64", "__opencl_c_fp64", "cl_khr_fp16", "cl_khr_byte_addressable_store",
    "cl_khr_global_int32_base_atomics", "cl_khr_global_int32_extended_atomics",
    "cl_khr_local_int32_base_atomics", "cl_khr_local_int32_extended_atomics",
    "cl_khr_int64_base_atomics", "cl_khr_int64_extended_atomics", "cl_khr_3d_image_writes",
    "__opencl_c_3d_image_writes", "__opencl_c_images", "__opencl_c_generic_address_space",
)  # fmt: skip
"""What most GPUs have. Source that tests for a vendor's extension takes its portable branch."""
_OPENCL = (
    "-x", "cl", "-cl-std=CL1.2", "-fdeclare-opencl-builtins", "-ffp-contract=on", "-fno-builtin",
    f"-cl-ext=-all,+{',+'.join(_EXTENSIONS)}", "-O2", "-disable-llvm-passes",
    "-debug-info-kind=line-tables-only", "-ferror-limit", "5", "-w",
    # The older Clangs inside drivers only warn about these.
    "-Wno-incompatible-pointer-types", "-Wno-int-conversion", "-Wno-implicit-int",
)  # fmt: skip
_IGNORED_FLAGS = ("-Werror", "-cl-opt-disable")
# Arithmetic that sinks below a loop's later loads would keep all their results in registers.
_SIMPLIFIER = ("-x", "ir", "-Oz", "-mllvm", "-instcombine-code-sinking=false")
_OPTIMISER = (
    "-x", "ir", "-O3", "-funroll-loops",
    # Drivers unroll small loops of any length, which decides how many loads are in flight.
    "-mllvm", "-unroll-runtime", "-mllvm", "-unroll-allow-partial",
    "-mllvm", "-unroll-max-count=4", "-mllvm", "-scev-cheap-expansion-budget=32",
)  # fmt: skip
_NOISE = re.compile(
    r"^(In file included from <stdin>|.*: note: candidate function | +\d+ \| #error .*\n).*\n", re.M
)
"""Lines of Clang's log that say nothing about the user's source, or say it a second time."""


def compile_module(call: Call) -> str:
    """The text of the module that holds the kernel. Raises `InputError` if it does not build."""
    module = _module(*call.build, read_source(*call.build).digest)
    kernels = re.findall(r"^define .*\bspir_kernel .*?@(\w+)\(", module, re.M)
    if call.kernel not in kernels:
        raise InputError(f"{call.source}: {unknown('kernel', call.kernel, kernels)}")
    return module


@cache
def _module(source: Path, options: BuildOptions, digest: str) -> str:
    """The `digest` makes an edited source or header compile again."""
    return _optimised(source, _from_opencl(source, options))


def _from_opencl(source: Path, options: BuildOptions) -> str:
    known = {*STANDARD_FLAGS, WITHOUT_FP64}.difference(_IGNORED_FLAGS)
    flags = [flag for flag in options.flags if flag in known]
    with program_text(source, options) as program:
        folders = [f"-I{folder}" for folder in program.folders]
        return _clang(source, [*_OPENCL, *flags, *folders], _prelude() + program.text)


def _optimised(source: Path, module: str) -> str:
    """Inlined and unrolled as a driver would, and not vectorised.

    A first pass, for size, simplifies each function, so that the second unrolls the plain loops.
    """
    module = re.sub(r"^(attributes #\d+ = \{)", r"\1 minsize optsize", module, flags=re.M)
    module = _clang(source, _SIMPLIFIER, module)
    module = re.sub(r"^attributes .*", _for_speed, module, flags=re.M)
    module = re.sub(r"^(define .*?) (#\d+)", r"\1 alwaysinline \2", module, flags=re.M)
    return _clang(source, _OPTIMISER, module)


def _for_speed(attributes: re.Match[str]) -> str:
    """Clang treats every call as if it might be a barrier, which a pure function is not."""
    pure = re.search(r"memory\((none|read)\)", attributes[0])
    unwanted = "minsize|optsize|noinline|optnone"
    if pure:
        unwanted += "|convergent"
    return re.sub(rf" ({unwanted})\b", "", attributes[0])


def _clang(source: Path, arguments: Sequence[str], text: str) -> str:
    zig = resources.files("ziglang") / "zig"
    command = [str(zig), "clang", "-cc1", "-triple", "spir64", "-emit-llvm", "-o", "-"]
    try:
        # Clang looks in the working directory for the headers of text that comes from a pipe.
        with tempfile.TemporaryDirectory(prefix="hetsim-") as empty:
            done = subprocess.run(
                [*command, *arguments, "-"], input=text.encode(), capture_output=True, cwd=empty
            )
    except OSError as error:
        raise HetsimError(f"{zig} cannot be run ({error.strerror}); reinstall ziglang") from None
    if done.returncode:
        log = _NOISE.sub("", done.stderr.decode(errors="replace"))
        raise InputError(f"{source} does not compile:\n{log.rstrip()}")
    return done.stdout.decode(errors="replace").replace("\r\n", "\n")


_SCALARS = "char uchar short ushort int uint long ulong half float double"
_POINTER_SIZED = "size_t ptrdiff_t intptr_t uintptr_t"
_LIMITS = "DIG MANT_DIG MAX_10_EXP MAX_EXP MIN_10_EXP MIN_EXP MAX MIN EPSILON"
_CONSTANTS = {
    "E": math.e, "LOG2E": math.log2(math.e), "LOG10E": math.log10(math.e), "LN2": math.log(2),
    "LN10": math.log(10), "PI": math.pi, "PI_2": math.pi / 2, "PI_4": math.pi / 4,
    "1_PI": 1 / math.pi, "2_PI": 2 / math.pi, "2_SQRTPI": 2 / math.sqrt(math.pi),
    "SQRT2": math.sqrt(2), "SQRT1_2": math.sqrt(0.5),
}  # fmt: skip


def _prelude() -> str:
    """The header before every OpenCL C source: `prelude.cl`, and its families of macros."""
    definitions = "".join(f"#define {macro}\n" for macro in _macros())
    return Path(__file__).with_name("prelude.cl").read_text(encoding="utf-8") + definitions


def _macros() -> Iterator[str]:
    vectors = [f"{name}{width}" for name in _SCALARS.split() for width in ("", 2, 3, 4, 8, 16)]
    for name in (*vectors, *_POINTER_SIZED.split()):
        yield f"as_{name}(x) __builtin_astype((x), {name})"
    for prefix, clang_prefix in (("HALF", "FLT16"), ("FLT", "FLT"), ("DBL", "DBL")):
        yield f"{prefix}_RADIX 2"
        yield from (f"{prefix}_{limit} __{clang_prefix}_{limit}__" for limit in _LIMITS.split())
    for name, value in _CONSTANTS.items():
        yield from (f"M_{name} {value}", f"M_{name}_F {value}f", f"M_{name}_H {value}h")
