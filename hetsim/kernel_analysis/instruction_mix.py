"""What one pass through each block costs. A launch's amounts are these times the passes."""

from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property

from hetsim.core.features import Static
from hetsim.kernel_analysis.llvm.control_flow import Flow
from hetsim.kernel_analysis.llvm.ir import ACCESSES, SPACES, Instruction
from hetsim.kernel_analysis.llvm.liveness import carried, depth, load_rounds, registers
from hetsim.kernel_analysis.simt.builtins import plain

_FREE = (
    "phi", "freeze", "bitcast", "addrspacecast", "ptrtoint", "inttoptr", "trunc", "zext", "sext",
    "fneg", "extractelement", "insertelement", "shufflevector", "ret", "unreachable",
)  # fmt: skip
_CONVERSIONS = ("fptrunc", "fpext", "fptoui", "fptosi", "uitofp", "sitofp")
_ROUNDINGS = ("floor", "ceil", "trunc", "rint", "round")
_PRODUCTS = ("mul", "mul24", "mad24", "mul_hi", "mad_hi", "mad_sat")
_FLOPS = {
    "fadd": 1, "fsub": 1, "fmul": 1, "fdiv": 1, "fma": 2, "mad": 2, "dot": 2, "mix": 3, "cross": 3,
    "length": 2, "distance": 3, "normalize": 3,
}  # fmt: skip
_SIMPLE = (
    "fadd", "fsub", "fmul", "fma", "mad", "fcmp", "fabs", "fmax", "fmin", "max", "min", "clamp",
    "copysign", "sign", "step", "mix", "dot", "cross", "fdim", "degrees", "radians", "signbit",
    "smoothstep", "fract", "modf", "length", "distance", "normalize",
)  # fmt: skip
_ROOTED = {"length": "sqrt", "distance": "sqrt", "normalize": "rsqrt"}
_MOVES = ("select", "bitselect", "shuffle", "shuffle2")
_JOINS = {
    **dict.fromkeys(("and", "or", "xor"), ("and", "or", "xor")),
    **dict.fromkeys(("min", "max"), ("min", "max")),
    "add": ("add", "sub", "min", "max"),
    "sub": ("add", "sub", "min", "max"),
    "shl": ("add",),
    "mul": ("add", "sub"),
}
"""For an integer operation, those that take it in as a third input."""
_MOVABLE = ("add", "sub", "shl", "select")
"""With two inputs, these can also be done as a multiply-add, under a guard if need be."""
_ORDERING = ("fcmp", "fmax", "fmin", "max", "min", "clamp", "step")
_VARYING = ("get_global_id", "get_local_id")


@dataclass
class Cost:
    """`by_warp` holds the amounts of `Amounts` that are single numbers counted by warp."""

    elements: Counter[str] = field(default_factory=Counter)
    instructions: Counter[str] = field(default_factory=Counter)
    functions: Counter[str] = field(default_factory=Counter)
    by_warp: Counter[str] = field(default_factory=Counter)
    flops: int = 0


class Census:
    def __init__(self, flow: Flow) -> None:
        self.flow, self.blocks = flow, flow.function.blocks
        self.fused = self._fused()
        self.joined = self._joined()
        self.varying = self._varying()
        self.costs = {label: self._cost(label) for label in flow.order}
        for label, rounds in load_rounds(flow, self.kind, flow.body).items():
            self.costs[label].by_warp["load_rounds"] = rounds
        for loop in flow.loops.values():
            self.costs[loop.header].by_warp["carried"] = carried(flow, self.kind, loop)
        barrier_free = [
            loop.blocks
            for loop in flow.loops.values()
            if not any(one.detail == "barrier" for one in flow.inside(loop))
        ]
        for label in set().union(*barrier_free):
            self.costs[label].by_warp["in_loops"] = self.costs[label].elements.total()

    def _fused(self) -> set[str]:
        """Products whose one use is a sum in the same block: drivers make the two one."""
        fused = set()
        for block in self.blocks.values():
            products = {
                one.name for one in block if one.op == "fmul" and self.flow.uses[one.name] == 1
            }
            for one in block:
                if one.op in ("fadd", "fsub"):
                    fused.update([arg.name for arg in one.args if arg.name in products][:1])
        return fused

    def _joined(self) -> set[str]:
        """Integer operations whose one use, in the same block, makes a pair of three inputs."""
        joined = set()
        for block in self.blocks.values():
            single: dict[str, str] = {}
            for one in block:
                if one.type.kind != "int" or one.type.bits > 32:
                    continue
                name = plain(one.detail).lstrip("su") if one.op == "call" else one.op
                inner = [a.name for a in one.args if name in _JOINS.get(single.get(a.name, ""), ())]
                joined.update(inner[:1])
                if not inner and self.flow.uses[one.name] == 1:
                    single[one.name] = name
        return joined

    def _varying(self) -> set[str]:
        """Values that are computed from a work-item's own number or memory."""
        private = {n for n, v in self.flow.function.variables.items() if v.space == "private"}
        own = (x.name for x in self.flow.instructions if x.detail in _VARYING or x.op == "atomic")
        return self.flow.derived(private.union(filter(None, own)))

    def kind(self, one: Instruction) -> str | None:
        """An instruction's class, or None if it costs nothing."""
        name = plain(one.detail) if one.op == "call" else one.op
        if one.op in _FREE or name.startswith("get_") or one.name in self.fused:
            return None
        if one.op in ACCESSES:
            return "atomic" if one.op == "atomic" else SPACES[one.args[0].type.space]
        if one.op in ("br", "switch"):
            return "branch" if one.args else None
        if one.op == "gep":
            return "address" if one.strides else None
        if name == "barrier":
            return name
        source = one.args[0].type
        floating = "float" in (source.kind, one.type.kind)
        if name in _CONVERSIONS or name in _ROUNDINGS or name.startswith("convert_"):
            return "convert" if floating else None
        if floating and name not in _MOVES:
            simple = name in _SIMPLE or name.startswith("is")
            return ("fp64" if source.bits == 64 else "fp32") if simple else "special"
        if name in ("udiv", "sdiv", "urem", "srem"):
            divisor = self.flow.function.constants.get(one.args[1].name)
            if divisor is None:
                return "int_div"
            return "int_mul" if (divisor & divisor - 1).any() else "int"
        return "int_mul" if name in _PRODUCTS else "int"

    def _cost(self, label: str) -> Cost:
        cost = Cost()
        chain: Counter[str] = Counter()
        for one in self.blocks[label]:
            kind = self.kind(one)
            name = plain(one.detail) if one.op == "call" else one.op
            type_ = one.args[0].type if one.args and kind != "int" else one.type
            cost.flops += _FLOPS.get(name, 0) * type_.width
            args = [] if one.op == "phi" else [arg.name for arg in one.args]
            chain[one.name] = max([0, *(chain[arg] for arg in args)]) + bool(kind and one.name)
            cost.by_warp["chain"] = max(cost.by_warp["chain"], chain[one.name])
            if kind is None:
                continue
            count = one.requests if one.op in ACCESSES else type_.width
            cost.elements[kind] += count
            cost.instructions[kind] += 1
            precision = ".fp64" * (type_.bits == 64)
            if kind == "special":
                cost.functions[(one.detail or name.removeprefix("f")) + precision] += count
            elif name in _ROOTED:
                cost.elements["special"] += 1
                cost.instructions["special"] += 1
                cost.functions[_ROOTED[name] + precision] += 1
            cost.by_warp["wide"] += count * (
                kind.startswith("int") and one.args[-1].type.bits == 64
            )
            cost.by_warp["logical"] += count * self._is_logical(one, name, kind)
            cost.by_warp["joined"] += count * (one.name in self.joined)
            cost.by_warp["uniform"] += count * self.varying.isdisjoint([one.name, *args])
        return cost

    def _is_logical(self, one: Instruction, name: str, kind: str) -> bool:
        if kind != "int" or one.name in self.joined:
            return kind == "fp32" and name in _ORDERING
        inner = (self.flow.defined[arg.name].op for arg in one.args if arg.name in self.joined)
        return name not in _MOVABLE or any(op not in ("shl", "mul") for op in inner)

    @cached_property
    def static(self) -> Static:
        function = self.flow.function
        return Static(
            instructions=dict(sum((c.instructions for c in self.costs.values()), Counter[str]())),
            blocks=len(self.flow.order),
            loops=len(self.flow.loops),
            loop_depth=depth(self.flow.body),
            registers=registers(self.flow, self.varying),
            private_bytes=sum(v.size for v in function.variables.values() if v.space == "private"),
            data_dependent=any(
                p.name in self.flow.steering and p.type.space != 3 for p in function.params
            ),
        )
