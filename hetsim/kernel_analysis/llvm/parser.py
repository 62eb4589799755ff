"""One kernel of an LLVM module, read from the text that LLVM prints."""

import re
from dataclasses import replace

from hetsim.kernel_analysis.llvm.ir import (
    SPACES,
    VOID,
    Function,
    Instruction,
    Type,
    Value,
    Variable,
    unsupported,
)
from hetsim.kernel_analysis.llvm.loop_form import close_loops
from hetsim.kernel_analysis.llvm.lowering import lower_call, resolve_generic_pointers
from hetsim.kernel_analysis.llvm.tokens import Tokens
from hetsim.kernel_analysis.simt.instructions import BINARY, CASTS

_PLAIN_OPERANDS = ("select", "fneg", "freeze", "extractelement", "insertelement", "shufflevector")


def parse(module: str, kernel: str) -> Function:
    """The kernel, with its built-in calls lowered and its loops in the interpreter's form."""
    function = _Parser(module).read(kernel)
    resolve_generic_pointers(function)
    close_loops(function)
    return function


class _Parser:
    def __init__(self, module: str) -> None:
        self.module, self.function = module, Function()
        self.structs = dict(re.findall(r"^(%\S+) = type (.*)$", module, re.M))
        self.globals = dict(re.findall(r"^(@\S+) = (.*)$", module, re.M))
        self.lines = dict(re.findall(r"^(!\d+) = .*?!DILocation\(line: (\d+)", module, re.M))

    def read(self, kernel: str) -> Function:
        found = re.search(rf"^define [^@\n]*@{re.escape(kernel)}\((?s:(.*?))^}}", self.module, re.M)
        assert found
        # A switch is the one instruction that takes several lines.
        head, *body = re.sub(r"\n(    |  (?=\]))", " ", found[1]).splitlines()
        tokens = Tokens(head, self.structs)
        for _ in tokens.items(")"):
            type_, attributes, name = tokens.type(), tokens.attributes(), tokens.take()
            self.function.params.append(Value(name, type_))
            if "noalias" in attributes:
                self.function.restricted.add(name)
        block: list[Instruction] = []
        for line in body:
            tokens = Tokens(line, self.structs)
            if line and line[0] != " ":
                block = self.function.blocks[f"%{tokens.take()}"] = []
            elif line and tokens.next[0] != "#":
                source_line = int(self.lines.get(tokens.after("!dbg") or "", 0))
                block += [replace(inst, line=source_line) for inst in self.instruction(tokens)]
        return self.function

    def operand(self, tokens: Tokens, type_: Type | None = None) -> Value:
        type_ = type_ or tokens.type()
        tokens.attributes()
        if tokens.next[0] == "@":
            self.declare(tokens.next)
        if tokens.next[0] in "%@":
            return Value(tokens.take(), type_)
        if tokens.next not in ("getelementptr", "ptrtoint", "inttoptr", "addrspacecast"):
            return self.function.constant(type_, tokens.elements(type_))
        op = tokens.take()
        while tokens.take() != "(":
            pass
        inst = self.address(tokens, "") if op[0] == "g" else self.cast(tokens, op, "")
        tokens.take()
        inst.name = f"%constant {len(self.function.prologue)}"
        self.function.prologue.append(inst)
        return Value(inst.name, type_)

    def operands(self, tokens: Tokens) -> list[Value]:
        values = [self.operand(tokens)]
        while tokens.accept(",") and tokens.next[0] != "!" and tokens.next != "align":
            values.append(self.operand(tokens))
        return values

    def declare(self, name: str) -> None:
        if name not in self.function.variables:
            tokens = Tokens(self.globals[name], self.structs)
            type_ = tokens.type()
            local = "addrspace(3)" in self.globals[name]
            self.function.variables[name] = Variable(
                SPACES[3 if local else 2], type_.size, None if local else tokens.data(type_)
            )

    def address(self, tokens: Tokens, name: str) -> Instruction:
        inside, _ = tokens.type(), tokens.take()
        base, *indices = self.operands(tokens)
        inst = Instruction("gep", name, base.type, [base])
        for depth, index in enumerate(indices):
            known = self.function.constants.get(index.name)
            if depth and inside.kind in ("struct", "packed") and known is not None:
                inst.offset += inside.offset(known.item())
                inside = inside.fields[known.item()]
                continue
            if depth:
                inside = inside.fields[0] if inside.fields else replace(inside, width=1)
            if known is None:
                inst.args.append(index)
                inst.strides.append(inside.size)
            else:
                inst.offset += known.view(f"i{known.itemsize}").item() * inside.size
        return inst

    def cast(self, tokens: Tokens, op: str, name: str) -> Instruction:
        value = self.operand(tokens)
        return Instruction(op, name, tokens.type(), [value])

    def instruction(self, tokens: Tokens) -> list[Instruction]:
        name = tokens.take() if tokens.next[0] == "%" else ""
        tokens.accept("=")
        op, align = tokens.take(), int(tokens.after("align") or 1)
        if op in ("call", "tail", "notail"):
            type_ = tokens.type()
            while tokens.next[0] != "@":
                tokens.take()
            callee, _ = tokens.take()[1:], tokens.take()
            if callee.startswith(("llvm.experimental", "llvm.assume", "llvm.lifetime", "printf")):
                return []
            args = [self.operand(tokens) for _ in tokens.items(")")]
            call = Instruction("call", name, type_, args, callee, align=align)
            return lower_call(call, self.function)
        if op == "alloca":
            self.function.variables[name] = Variable("private", tokens.type().size)
            return []
        if op == "load":
            type_, _ = tokens.type(), tokens.take()
            return [Instruction(op, name, type_, [self.operand(tokens)], align=align)]
        if op == "store":
            return [Instruction(op, name, VOID, self.operands(tokens)[::-1], align=align)]
        if op == "getelementptr":
            return [self.address(tokens, name)]
        if op in CASTS:
            return [self.cast(tokens, op, name)]
        if op in ("br", "switch", "ret", "unreachable", "phi"):
            return [self.control(tokens, op, name)]
        return [self.arithmetic(tokens, op, name)]

    def arithmetic(self, tokens: Tokens, op: str, name: str) -> Instruction:
        if op in BINARY or op in ("icmp", "fcmp"):
            flags, first, _ = tokens.flags(), self.operand(tokens), tokens.take()
            args = [first, self.operand(tokens, first.type)]
            if op in BINARY:
                return Instruction("add" if "disjoint" in flags else op, name, first.type, args)
            return Instruction(op, name, Type("int", 1, first.type.width), args, flags[-1])
        if op not in _PLAIN_OPERANDS:
            raise unsupported(f"the LLVM instruction '{op}'")
        args = self.operands(tokens)
        type_ = args[1 if op == "select" else 0].type
        width = {"extractelement": 1, "shufflevector": args[-1].type.width}.get(op, type_.width)
        return Instruction(op, name, replace(type_, width=width), args)

    def control(self, tokens: Tokens, op: str, name: str) -> Instruction:
        inst = Instruction(op, name, tokens.type() if op == "phi" else VOID, [])
        while op == "phi" and tokens.accept("["):
            inst.args.append(self.operand(tokens, inst.type))
            _comma, label, _bracket = tokens.take(), tokens.take(), tokens.take()
            inst.labels.append(label)
            tokens.accept(",")
        while op in ("br", "switch") and tokens.next[:1] not in ("", "!"):
            if tokens.accept("label"):
                inst.labels.append(tokens.take())
            elif not any(map(tokens.accept, ",[]")):
                inst.args.append(self.operand(tokens))
        return inst
