"""Rewrites what a driver's compiler resolves: calls of built-in functions, and generic pointers.

Built-ins that touch memory (`vloadn`, atomics, `memcpy`) become plain loads, stores and atomics.
"""

import math
import re
from dataclasses import replace

from hetsim.kernel_analysis.llvm.ir import (
    ACCESSES,
    VOID,
    Function,
    Instruction,
    Type,
    Value,
    unsupported,
)

_IGNORED = ("prefetch", "mem_fence", "read_mem_fence", "write_mem_fence", "atomic_work_item_fence")
_SECOND_RESULTS = {
    "sincos": ("sin", "cos"),
    "fract": ("fract", "floor"),
    "modf": ("modf", "trunc"),
}
_INTRINSICS = {
    "fmuladd": "fma", "maxnum": "fmax", "minnum": "fmin", "ctpop": "popcount", "ctlz": "clz",
    "cttz": "ctz", "smax": "max", "umax": "max", "smin": "min", "umin": "min", "scmp": "cmp",
    "ucmp": "cmp", "sadd.sat": "add_sat", "uadd.sat": "add_sat", "ssub.sat": "sub_sat",
    "usub.sat": "sub_sat",
}  # fmt: skip


def _demangled(call: Instruction) -> Instruction:
    """The call with its name demangled. The first argument's type says whether it is signed."""
    if mangled := re.match(r"_Z(\d+)(.*)", call.detail):
        name, types = mangled[2][: int(mangled[1])], mangled[2][int(mangled[1]) :]
        first = re.sub(r"^(P|U3AS\d|U7_Atomic|V|K|Dv\d+_)*", "", types)[:1]
        return replace(call, detail=name, signed=first not in "htjm")
    if not call.detail.startswith("llvm."):
        raise unsupported(f"the function '{call.detail}', which is recursive or has no body")
    name = re.sub(r"(\.(v\d+)?[ifp]\d+)+$", "", call.detail[5:])
    args = call.args[:1] if name in ("abs", "ctlz", "cttz") else call.args
    return replace(call, detail=_INTRINSICS.get(name, name), signed=name[0] != "u", args=args)


def lower_call(call: Instruction, function: Function) -> list[Instruction]:
    """The instructions that stand for a call."""
    call = _demangled(call)
    name, args = call.detail, call.args
    if name in _IGNORED:
        return []
    if re.match(r"v(load|store)", name):
        return _vector_access(call)
    if name.startswith(("atomic_", "atom_")):
        return [_atomic(call)]
    if name == "work_group_barrier":
        return [replace(call, detail="barrier")]
    if name in ("memcpy", "memmove", "memset") and args[2].name in function.constants:
        return _block_access(call, function)
    if name in _SECOND_RESULTS:
        first, second = _SECOND_RESULTS[name]
        other = Value(f"{call.name} second", call.type)
        return [
            replace(call, detail=first, args=args[:1]),
            replace(call, detail=second, args=args[:1], name=other.name),
            Instruction("store", "", VOID, [args[1], other], align=call.type.size),
        ]
    if any(arg.type.kind == "ptr" for arg in args):
        raise unsupported(f"the function '{name}'")
    return [call]


def _atomic(call: Instruction) -> Instruction:
    """OpenCL 2.0's atomics have longer names, and end in arguments that only order memory."""
    operation = call.detail.split("_", 1)[1].removesuffix("_explicit")
    if operation == "load":
        return replace(call, op="load", detail="", args=call.args[:1], align=call.type.size)
    if operation in ("store", "init"):
        size = call.args[1].type.size
        return replace(call, op="store", detail="", args=call.args[:2], align=size)
    if operation.startswith(("compare_exchange", "flag_")):
        raise unsupported(f"the function '{call.detail}'")
    if operation.startswith("fetch_") or operation == "exchange":
        operation = operation.removeprefix("fetch_").replace("exchange", "xchg")
        call = replace(call, args=call.args[:2])
    return replace(call, op="atomic", detail=operation, align=call.type.size)


def _vector_access(call: Instruction) -> list[Instruction]:
    """`vloadn` and `vstoren` promise only the alignment of one element."""
    *stored, index, pointer = call.args
    outer = stored[0].type if stored else call.type
    inner = replace(outer, bits=16) if "half" in call.detail else outer
    step = inner.size if "a_half" in call.detail else inner.stored
    tag = call.name or f"%store {index.name} {pointer.name} {stored[0].name}"
    address, value = Value(f"{tag} address", pointer.type), Value(f"{tag} value", inner)
    gep = Instruction("gep", address.name, pointer.type, [pointer, index], strides=[step])
    align = inner.bits // 8
    if stored:
        narrow = Instruction("freeze" if inner == outer else "fptrunc", value.name, inner, stored)
        return [gep, narrow, Instruction("store", "", VOID, [address, value], align=align)]
    load = Instruction("load", value.name, inner, [address], align=align)
    return [gep, load, Instruction("freeze" if inner == outer else "fpext", tag, outer, [value])]


def _block_access(call: Instruction, function: Function) -> list[Instruction]:
    """A copy or a fill of a known length is one access, in the widest words that it allows."""
    target, source, length, *_ = call.args
    size = function.constants[length.name].item()
    word = math.gcd(size, call.align, 8)
    block = Type("int", 8 * word, size // word)
    if call.detail != "memset":
        value = Value(f"%block {length.name}", block)
        before = [Instruction("load", value.name, block, [source], align=call.align)]
    elif source.name in function.constants:
        pattern = int.from_bytes(function.constants[source.name].tobytes() * word)
        value, before = function.constant(block, [pattern] * block.width), []
    else:
        raise unsupported("a fill with a value that is not constant")
    return [*before, Instruction("store", "", VOID, [target, value], align=call.align)]


GENERIC = 4
"""The number of the generic address space."""


def resolve_generic_pointers(function: Function) -> None:
    """Find the address space of OpenCL 2.0's generic pointers, as a driver does after inlining."""
    instructions = function.instructions()
    generic = [inst for inst in instructions if inst.type.space == GENERIC]
    spaces: dict[str, set[int]] = {inst.name: set() for inst in generic}
    changed = True
    while changed:
        changed = False
        for inst in (inst for inst in generic if inst.op != "load"):
            pointers = (arg for arg in inst.args if arg.type.kind == "ptr")
            found = set().union(*(spaces.get(p.name, {p.type.space}) for p in pointers)) - {GENERIC}
            changed |= found != spaces[inst.name]
            spaces[inst.name] = found
    known = {name: min(found) for name, found in spaces.items() if len(found) == 1}

    def resolved(value: Value) -> Value:
        if value.name not in known:
            return value
        return Value(value.name, replace(value.type, space=known[value.name]))

    for inst in instructions if generic else ():
        inst.type = resolved(Value(inst.name, inst.type)).type
        inst.args = [resolved(arg) for arg in inst.args]
        if inst.op in ACCESSES and inst.args[0].type.space == GENERIC:
            raise unsupported("a generic pointer whose address space is known only at run time")
