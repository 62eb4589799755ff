"""What each LLVM instruction computes, on all work-items at once."""

from collections.abc import Callable
from typing import Any

import numpy as np

from hetsim.kernel_analysis.llvm.ir import Array, Instruction, Type

Operation = Callable[..., Any]


def signed(value: Array, type_: Type) -> Array:
    """Integers are stored unsigned. This reads them as two's complement."""
    if type_.kind == "float":
        return value
    if type_.bits == 1:
        return -value.astype(np.int8)
    spare = 8 * value.itemsize - type_.bits
    view = value.view(f"i{value.itemsize}")
    return view << spare >> spare if spare else view


def fitted(value: Array, type_: Type) -> Array:
    """`value` converted to `type_`. Integers wrap around."""
    if type_.kind == "float" or type_.bits in (8, 16, 32, 64):
        return value.astype(type_.dtype, copy=False)
    low: Array = value.astype(np.uint64) & np.uint64((1 << type_.bits) - 1)
    return low.astype(type_.dtype)


def _quotient(a: Array, b: Array) -> Any:
    return (a - np.fmod(a, b)) // b


BINARY: dict[str, Operation] = {
    "add": np.add, "sub": np.subtract, "mul": np.multiply, "udiv": np.floor_divide,
    "urem": np.remainder, "sdiv": _quotient, "srem": np.fmod, "shl": np.left_shift,
    "lshr": np.right_shift, "ashr": np.right_shift, "and": np.bitwise_and, "or": np.bitwise_or,
    "xor": np.bitwise_xor, "fadd": np.add, "fsub": np.subtract, "fmul": np.multiply,
    "fdiv": np.divide, "frem": np.fmod,
}  # fmt: skip
CASTS = (
    "trunc", "zext", "sext", "fptrunc", "fpext", "fptoui", "fptosi", "uitofp", "sitofp",
    "ptrtoint", "inttoptr", "bitcast", "addrspacecast",
)  # fmt: skip
_SIGNED = ("sdiv", "srem", "ashr", "sext", "sitofp")
_ORDERS: dict[str, Operation] = {
    "eq": np.equal, "ne": np.not_equal, "lt": np.less, "le": np.less_equal,
    "gt": np.greater, "ge": np.greater_equal,
}  # fmt: skip


def operation(inst: Instruction) -> Operation:
    """The function from the operands' values to the result, for all but calls and accesses."""
    op, result, source = inst.op, inst.type, inst.args[0].type
    if op in BINARY:
        apply = BINARY[op]
        if op in _SIGNED or (result.bits == 1 and op in ("add", "sub")):
            return lambda a, b: fitted(apply(signed(a, source), signed(b, source)), result)
        return apply if result.bits >= 8 * result.dtype.itemsize else _wrapped(apply, result)
    if op == "bitcast":
        return lambda a: reinterpret(a, source, result)
    if op in _SIGNED:
        return lambda a: fitted(signed(a, source), result)
    if op == "fptosi":
        return lambda a: fitted(a.astype(np.int64), result)
    if op in CASTS:
        return lambda a: fitted(a, result)
    if op == "icmp":
        order = _ORDERS[inst.detail[-2:]]
        if inst.detail[0] == "s":
            return lambda a, b: order(signed(a, source), signed(b, source))
        return order
    if op == "fcmp":
        return lambda a, b: _compare(inst.detail, a, b)
    return _address(inst) if op == "gep" else _OTHERS[op]


def _wrapped(apply: Operation, result: Type) -> Operation:
    return lambda a, b: fitted(apply(a, b), result)


def _compare(predicate: str, a: Array, b: Array) -> Any:
    unordered = np.isnan(a) | np.isnan(b)
    if predicate in ("ord", "uno"):
        return unordered == (predicate == "uno")
    holds = _ORDERS[predicate[1:]](a, b)
    return holds | unordered if predicate[0] == "u" else holds & ~unordered


def _address(inst: Instruction) -> Operation:
    offset = np.uint64(inst.offset % (1 << 64))
    terms = [(arg.type, np.uint64(n)) for arg, n in zip(inst.args[1:], inst.strides, strict=True)]

    def address(base: Array, *indices: Array) -> Array:
        total = base + offset if offset else base
        for index, (type_, stride) in zip(indices, terms, strict=True):
            wide = index if type_.bits == 64 else signed(index, type_).astype(np.uint64)
            total = total + wide * stride
        return total

    return address


def reinterpret(value: Array, source: Type, result: Type) -> Array:
    if source.bits == result.bits:
        return value.view(result.dtype)
    rows = np.ascontiguousarray(value.T)
    if source.bits == 1:
        rows = np.packbits(rows, axis=1, bitorder="little")
    if result.bits == 1:
        bits = np.unpackbits(rows.view(np.uint8), axis=1, count=result.width, bitorder="little")
        return bits.T.astype(bool)
    return np.ascontiguousarray(rows.view(result.dtype).T)


def extract(vector: Array, index: Array) -> Array:
    """The elements of `vector` at `index`, which may differ between work-items."""
    if index.size == 1:
        at = int(index.item()) % len(vector)
        return vector[at : at + 1]
    return np.take_along_axis(vector, (index % len(vector)).astype(np.intp), axis=0)


def _insert(vector: Array, element: Array, index: Array) -> Array:
    return np.where(np.arange(len(vector))[:, None] == index, element, vector)


def shuffle(a: Array, b: Array, order: Array) -> Array:
    return extract(np.concatenate(np.broadcast_arrays(a, b)), order)


_OTHERS: dict[str, Operation] = {
    "select": np.where,
    "fneg": np.negative,
    "freeze": lambda a: a,
    "extractelement": extract,
    "insertelement": _insert,
    "shufflevector": shuffle,
}
