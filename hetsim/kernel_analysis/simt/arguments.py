"""Binds a launch's arguments and the kernel's variables to the interpreter's memory."""

from collections.abc import Callable

import numpy as np

from hetsim.core.errors import InputError
from hetsim.core.plan import Call
from hetsim.kernel_analysis.llvm.control_flow import Flow
from hetsim.kernel_analysis.llvm.ir import Array, Value
from hetsim.kernel_analysis.simt.memory import Memory, Region


def bind(
    flow: Flow, memory: Memory, call: Call, buffer: Callable[[str], Region]
) -> tuple[dict[str, Region], dict[str, Array]]:
    """The region of each pointer and the value of each scalar. `buffer` adds an allocation's."""
    regions: dict[str, Region] = {}
    scalars: dict[str, Array] = {}
    for index, (param, arg) in enumerate(zip(flow.function.params, call.args, strict=True)):
        name, type_, steers = param.name, param.type, param.name in flow.steering
        if isinstance(arg, str) and type_.space in (1, 2):
            regions[name] = buffer(arg)
        elif not isinstance(arg, str) and type_.space == 3:
            regions[name] = memory.add_copies(f"local {name[1:]}", "local", int(arg), steers)
        else:
            scalars[name] = _scalar(param, arg, index)
    for name, variable in flow.function.variables.items():
        label = f"{variable.space} {name[1:].removeprefix(f'{call.kernel}.')}"
        if variable.data is None:
            steers = name in flow.steering
            regions[name] = memory.add_copies(label, variable.space, variable.size, steers)
        else:
            table = np.frombuffer(variable.data, np.uint8)
            regions[name] = memory.add(label, variable.space, variable.size, table)
    return regions, scalars


def _scalar(param: Value, arg: str | float, index: int) -> Array:
    type_ = param.type
    if not isinstance(arg, str) and type_.width == 1:
        if type_.kind == "float":
            return np.full((1, 1), arg, type_.dtype)
        if type_.kind == "int" and arg % 1 == 0 and -(2 ** (type_.bits - 1)) <= arg < 2**type_.bits:
            return np.full((1, 1), int(arg) % 2**type_.bits, type_.dtype)
    wanted = "a buffer" if type_.kind == "ptr" else f"a {type_.bits}-bit {type_.kind}"
    wanted += " vector" * (type_.width > 1)
    given = "a buffer" if isinstance(arg, str) else arg
    raise InputError(f"args[{index}] is {given}, but the kernel takes {wanted}")
