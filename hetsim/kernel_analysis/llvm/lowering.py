"""Joins neighbouring accesses into vector ones where alignment is provable, as GPU compilers do.

Local variables start at multiples of 16 bytes. Of a buffer, only what the types promise is known.
"""

import math
import re
from collections import Counter, defaultdict
from dataclasses import replace

from hetsim.kernel_analysis.llvm.ir import (
    LONG,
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


def _named(call: Instruction) -> Instruction:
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
    call = _named(call)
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


WIDEST = 16
Terms = frozenset[tuple[str, int]]
_KEEPING = ("sext", "zext", "trunc", "freeze", "bitcast")


def merge_accesses(function: Function) -> None:
    merger = _Merger(function)
    for label, block in function.blocks.items():
        function.blocks[label] = merger.merged(block)


class _Merger:
    def __init__(self, function: Function) -> None:
        self.function = function
        self.numbers = {
            name: int(value.view(f"i{value.itemsize}").item())
            for name, value in function.constants.items()
            if value.size == 1 and value.dtype.kind == "u"
        }
        self.sums: dict[str, Counter[str]] = {n: Counter({"": v}) for n, v in self.numbers.items()}
        instructions = [one for one in function.instructions() if one.type.width == 1 and one.name]
        for one in instructions:
            if (parts := self._parts(one)) is not None:
                self.sums[one.name] = total = Counter({"": one.offset})
                for name, factor in parts:
                    total.update({term: n * factor for term, n in self._sum(name).items()})
        self.divisors = {n: WIDEST for n, v in function.variables.items() if v.space == "local"}
        # What divides a phi is found by assuming the most, and lowering that until it holds.
        phis = [one for one in instructions if one.op == "phi"]
        self.divisors |= {phi.name: WIDEST for phi in phis}
        for one in instructions:
            if one.op == "and" and (mask := self.numbers.get(one.args[1].name)):
                self.divisors[one.name] = math.gcd(mask, WIDEST)
        before = None
        while before != self.divisors:
            before = dict(self.divisors)
            for phi in phis:
                self.divisors[phi.name] = math.gcd(
                    *(self._divisor(self._sum(a.name)) for a in phi.args)
                )

    def _parts(self, one: Instruction) -> list[tuple[str, int]] | None:
        """The operands and their factors, if the result is a linear sum of them."""
        names = [arg.name for arg in one.args]
        if one.op in ("gep", "add", "sub", *_KEEPING):
            factors = {"gep": one.strides, "add": [1], "sub": [-1]}.get(one.op, [])
            return list(zip(names, [1, *factors], strict=True))
        if one.op in ("mul", "shl") and (by := self.numbers.get(names[1])) is not None:
            return [(names[0], by if one.op == "mul" else 1 << by % 64)]
        return None

    def _sum(self, name: str) -> Counter[str]:
        """A value as factors of unknown ones, with the constant under the empty name."""
        return self.sums.get(name) or Counter({name: 1})

    def _divisor(self, terms: Counter[str]) -> int:
        return math.gcd(WIDEST, *(n * self.divisors.get(term, 1) for term, n in terms.items()))

    def merged(self, block: list[Instruction]) -> list[Instruction]:
        # A family differs only by constants, and nothing that it may not pass lies within it.
        families: dict[object, dict[int, Instruction]] = defaultdict(dict)
        runs: Counter[int] = Counter()
        last: dict[int, object] = {}
        for one in block:
            if one.op == "atomic" or one.detail == "barrier":
                runs.update((1, 3))
            elif one.op in ("load", "store") and (space := one.args[0].type.space) in (1, 3):
                address = self._sum(one.args[0].name)
                terms: Terms = frozenset((term, n) for term, n in address.items() if term and n)
                turn = terms if one.op == "store" else None
                runs[space] += last.get(space, turn) != turn
                last[space] = turn
                families[space, runs[space], terms, one.moved][address[""]] = one
        replaced: dict[Instruction, list[Instruction]] = {}
        for family in families.values():
            self._join(family, block, replaced)
        return [new for one in block for new in replaced.get(one, [one])]

    def _join(
        self,
        family: dict[int, Instruction],
        block: list[Instruction],
        replaced: dict[Instruction, list[Instruction]],
    ) -> None:
        offset, one = max(family.items(), key=lambda item: item[1].align)
        terms = self._sum(one.args[0].name).copy()
        del terms[""]
        modulus, origin = max((self._divisor(terms), 0), (min(one.align, WIDEST), offset))
        size = one.moved.size
        for start in sorted(family):
            first = family[start]
            align = math.gcd(modulus, start - origin)
            # `vloadn` from local memory stays in pieces, as the tiled probe's time on NVIDIA shows.
            if one.moved.width == 1 or one.args[0].type.space != 3:
                first.align = max(first.align, align)
            while align > size and first not in replaced and one.moved.stored == size > 0:
                members = [family[at] for at in range(start, start + align, size) if at in family]
                if len(members) * size == align and one.moved.width == 1 and not one.moved.fields:
                    replaced |= self._vector(members, block, align)
                align //= 2

    def _vector(
        self, members: list[Instruction], block: list[Instruction], align: int
    ) -> dict[Instruction, list[Instruction]]:
        """One load in place of the first member to run, or one store in place of the last."""
        loading, element = members[0].op == "load", members[0].moved
        anchor = (min if loading else max)(members, key=block.index)
        type_, tag = replace(element, width=len(members)), f"%merged {len(self.function.constants)}"
        places = [self.function.constant(LONG, [place]) for place in range(len(members))]
        pointer, back = Value(f"{tag} address", anchor.args[0].type), members.index(anchor)
        gep = Instruction(
            "gep", pointer.name, pointer.type, anchor.args[:1], offset=-back * element.size
        )
        new: dict[Instruction, list[Instruction]] = {one: [] for one in members}
        if loading:
            new[anchor] = [gep, replace(anchor, name=tag, type=type_, args=[pointer], align=align)]
            for one, place in zip(members, places, strict=True):
                new[one].append(
                    Instruction("extractelement", one.name, element, [Value(tag, type_), place])
                )
            return new
        vector = self.function.constant(type_, [0] * len(members))
        for one, place in zip(members, places, strict=True):
            name = f"{tag} {place.name}"
            new[anchor].append(
                Instruction("insertelement", name, type_, [vector, one.args[1], place])
            )
            vector = Value(name, type_)
        new[anchor] += [gep, replace(anchor, args=[pointer, vector], align=align)]
        return new
