"""The part of LLVM's form that a kernel needs. A value is an array of (elements, work-items)."""

from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from hetsim.core.errors import InputError

Array = NDArray[Any]
SPACES = {0: "private", 1: "global", 2: "constant", 3: "local"}
ACCESSES = {"load": "reads", "store": "writes", "atomic": "atomics"}
"""Instructions that touch memory. The first operand of each is the pointer."""


def unsupported(what: str) -> InputError:
    return InputError(
        f"it uses {what}, which features do not cover; give the step 'flops' and 'bytes', or 'time'"
    )


@dataclass(frozen=True)
class Type:
    """A scalar or a vector of `width`; an array of `width` times its one field; or a struct."""

    kind: Literal["int", "float", "ptr", "array", "struct", "packed", "void"]
    bits: int = 0
    width: int = 1
    space: int = 0
    fields: tuple["Type", ...] = ()

    @property
    def dtype(self) -> np.dtype[Any]:
        """Integers and pointers are kept unsigned, in the narrowest type that holds them."""
        if not 0 < self.bits <= 64:
            raise unsupported("a struct or an integer of over 64 bits as one value")
        if self.bits == 1:
            return np.dtype(bool)
        return np.dtype(f"{'f' if self.kind == 'float' else 'u'}{_power_of_two(self.bits) // 8}")

    @property
    def stored(self) -> int:
        """The bytes that a load reads: `size` without the padding of a vector of three."""
        return self.size if self.fields else -(-self.bits * self.width // 8)

    @property
    def size(self) -> int:
        if self.kind == "array":
            return self.width * self.fields[0].size
        if self.fields:
            return -(-self.offset(len(self.fields)) // self.align) * self.align
        return _power_of_two(self.bits * self.width) // 8

    @property
    def align(self) -> int:
        if self.kind == "packed":
            return 1
        return max(part.align for part in self.fields) if self.fields else self.size

    def offset(self, index: int) -> int:
        """Where a struct's field starts, or, one past the last, where they end."""
        at = 0
        for position, part in enumerate(self.fields[: index + 1]):
            at += 0 if self.kind == "packed" else -at % part.align
            at += part.size if position < index else 0
        return at


def _power_of_two(bits: int) -> int:
    return max(8, 1 << (bits - 1).bit_length())


VOID, LONG = Type("void"), Type("int", 64)


@dataclass(frozen=True)
class Value:
    name: str
    type: Type


@dataclass(eq=False)
class Instruction:
    """`detail` is a predicate, a function's name, or an atomic's operation.

    `labels` are the targets of a branch or the sources of a phi. An address, `gep`, is its first
    operand plus `offset` plus each further operand times its stride. `signed` is about a call.
    """

    op: str
    name: str
    type: Type
    args: list[Value]
    detail: str = ""
    labels: list[str] = field(default_factory=list)
    strides: list[int] = field(default_factory=list)
    offset: int = 0
    align: int = 1
    signed: bool = True
    line: int = 0

    @property
    def moved(self) -> Type:
        """The type that an access reads or writes."""
        return self.args[1].type if self.op == "store" else self.type

    @property
    def piece(self) -> int:
        """The bytes of each work-item in one request: aligned, and 16 at most."""
        return min(16, self.align, self.moved.size)

    @property
    def requests(self) -> int:
        return -(-self.moved.stored // self.piece)


@dataclass(frozen=True)
class Variable:
    """Memory that the program declares, with its first contents if it is constant."""

    space: str
    size: int
    data: bytes | None = None


@dataclass
class Function:
    """A kernel with every call inlined. `prologue` computes the constant addresses."""

    params: list[Value] = field(default_factory=list)
    restricted: set[str] = field(default_factory=set)
    blocks: dict[str, list[Instruction]] = field(default_factory=dict)
    prologue: list[Instruction] = field(default_factory=list)
    constants: dict[str, Array] = field(default_factory=dict)
    variables: dict[str, Variable] = field(default_factory=dict)

    def instructions(self) -> list[Instruction]:
        return [*self.prologue, *(one for block in self.blocks.values() for one in block)]

    def constant(self, type_: Type, elements: list[Any]) -> Value:
        name = f"#{len(self.constants)}"
        self.constants[name] = np.array(elements, type_.dtype).reshape(-1, 1)
        return Value(name, type_)
