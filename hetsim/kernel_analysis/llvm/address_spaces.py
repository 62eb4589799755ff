"""Finds which memory OpenCL 2.0's generic pointers lead to, as a driver does after inlining."""

from dataclasses import replace

from hetsim.kernel_analysis.llvm.ir import ACCESSES, Function, Value, unsupported

GENERIC = 4
"""The number of the generic address space."""


def resolve_generic_pointers(function: Function) -> None:
    instructions = function.instructions()
    generic = [one for one in instructions if one.type.space == GENERIC]
    spaces: dict[str, set[int]] = {one.name: set() for one in generic}
    changed = True
    while changed:
        changed = False
        for one in (one for one in generic if one.op != "load"):
            pointers = (arg for arg in one.args if arg.type.kind == "ptr")
            found = set().union(*(spaces.get(p.name, {p.type.space}) for p in pointers)) - {GENERIC}
            changed |= found != spaces[one.name]
            spaces[one.name] = found
    known = {name: min(found) for name, found in spaces.items() if len(found) == 1}

    def resolved(value: Value) -> Value:
        if value.name not in known:
            return value
        return Value(value.name, replace(value.type, space=known[value.name]))

    for one in instructions if generic else ():
        one.type = resolved(Value(one.name, one.type)).type
        one.args = [resolved(arg) for arg in one.args]
        if one.op in ACCESSES and one.args[0].type.space == GENERIC:
            raise unsupported("a generic pointer whose address space is known only at run time")
