"""What becomes of a kernel that uses doubles, on a device that has no fp64.

Its compiler casts a literal such as 0.3 to float, and refuses source that declares a double.
"""

import re
from collections.abc import Callable, Mapping

from msgspec import structs

from hetsim.core.errors import InputError
from hetsim.core.features import Features
from hetsim.core.plan import Allocation, Call
from hetsim.kernel_analysis.llvm.compiler import WITHOUT_FP64, compile_module


def with_fp32_variant(
    found: Features,
    call: Call,
    allocations: Mapping[str, Allocation],
    sample: Callable[[Call], Features],
) -> Features:
    """`found`, with the counts that `sample` gives without fp64, or with why it needs fp64."""
    if WITHOUT_FP64 in call.options.flags or not re.search(r"\bdouble", compile_module(call)):
        return found
    for arg in call.args:
        if isinstance(arg, str) and allocations[arg].type == "float64":
            reason = f"kernel '{call.kernel}' takes the float64 buffer '{allocations[arg].buffer}'"
            return structs.replace(found, needs_fp64=reason)
    options = structs.replace(call.options, flags=(*call.options.flags, WITHOUT_FP64))
    try:
        narrow = sample(structs.replace(call, options=options)).amounts
    except InputError as error:
        at = re.search(r"([^/\\\n]+):(\d+):\d+: error", str(error))
        place = f"line {at[2]} of {at[1]}" if at else f"kernel '{call.kernel}'"
        return structs.replace(found, needs_fp64=f"{place} needs doubles")
    if narrow == found.amounts:
        return found
    return structs.replace(found, amounts=structs.replace(found.amounts, without_fp64=narrow))
