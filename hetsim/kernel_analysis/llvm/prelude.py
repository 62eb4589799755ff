"""The header that comes before every OpenCL C source: `prelude.cl`, and its families of macros."""

import math
from collections.abc import Iterator
from pathlib import Path

_SCALARS = "char uchar short ushort int uint long ulong half float double"
_POINTER_SIZED = "size_t ptrdiff_t intptr_t uintptr_t"
_LIMITS = "DIG MANT_DIG MAX_10_EXP MAX_EXP MIN_10_EXP MIN_EXP MAX MIN EPSILON"
_CONSTANTS = {
    "E": math.e, "LOG2E": math.log2(math.e), "LOG10E": math.log10(math.e), "LN2": math.log(2),
    "LN10": math.log(10), "PI": math.pi, "PI_2": math.pi / 2, "PI_4": math.pi / 4,
    "1_PI": 1 / math.pi, "2_PI": 2 / math.pi, "2_SQRTPI": 2 / math.sqrt(math.pi),
    "SQRT2": math.sqrt(2), "SQRT1_2": math.sqrt(0.5),
}  # fmt: skip


def prelude() -> str:
    definitions = "".join(f"#define {macro}\n" for macro in _macros())
    return Path(__file__).with_suffix(".cl").read_text(encoding="utf-8") + definitions


def _macros() -> Iterator[str]:
    vectors = [f"{name}{width}" for name in _SCALARS.split() for width in ("", 2, 3, 4, 8, 16)]
    for name in (*vectors, *_POINTER_SIZED.split()):
        yield f"as_{name}(x) __builtin_astype((x), {name})"
    for prefix, clang_prefix in (("HALF", "FLT16"), ("FLT", "FLT"), ("DBL", "DBL")):
        yield f"{prefix}_RADIX 2"
        yield from (f"{prefix}_{limit} __{clang_prefix}_{limit}__" for limit in _LIMITS.split())
    for name, value in _CONSTANTS.items():
        yield from (f"M_{name} {value}", f"M_{name}_F {value}f", f"M_{name}_H {value}h")
