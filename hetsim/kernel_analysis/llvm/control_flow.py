"""A kernel's structure: its loops, what each pointer points into, and which values steer it."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from hetsim.kernel_analysis.llvm.ir import ACCESSES, Function, Instruction, unsupported

_AFFINE = ("add", "sub", "gep", "sext", "zext", "trunc")


@dataclass(eq=False)
class Loop:
    """`body` is blocks and inner loops, each before what it leads to.

    A counted loop has one exit, whose `test` compares one of its `counters` with a fixed bound.
    A `stateful` one hands more than its counters to later branches or addresses.
    """

    header: str
    blocks: set[str]
    body: "list[str | Loop]" = field(default_factory=list)
    counters: list[str] = field(default_factory=list)
    test: Instruction | None = None
    stateful: bool = False


def block_order(function: Function) -> list[str]:
    """The reachable blocks in reverse postorder: only a loop's back edges lead backwards."""
    entry = next(iter(function.blocks))
    seen, done, stack = {entry}, [], [(entry, iter(function.blocks[entry][-1].labels))]
    while stack:
        following = next((label for label in stack[-1][1] if label not in seen), None)
        if following:
            seen.add(following)
            stack.append((following, iter(function.blocks[following][-1].labels)))
        else:
            done.append(stack.pop()[0])
    return done[::-1]


def predecessors(function: Function) -> dict[str, list[str]]:
    """The blocks that lead to each block. Keys and lists are both in `block_order`."""
    before: dict[str, list[str]] = {label: [] for label in block_order(function)}
    for label in before:
        for following in dict.fromkeys(function.blocks[label][-1].labels):
            before[following].append(label)
    return before


def find_loops(function: Function) -> dict[str, Loop]:
    """Each loop by its header, outer loops first."""
    before = predecessors(function)
    rank = {label: position for position, label in enumerate(before)}
    loops = {}
    for header in before:
        if left := [label for label in before[header] if rank[label] >= rank[header]]:
            blocks = {header}
            while left:
                if (label := left.pop()) not in blocks:
                    blocks.add(label)
                    left += before[label]
            if next(iter(before)) in blocks:
                raise unsupported("a goto into the middle of a loop")
            loops[header] = Loop(header, blocks)
    return loops


class Flow:
    """`needed` values decide a branch or an address, and so do the contents of `steering` memory.

    Nothing else has to be computed to know what the kernel does. `loaded` values derive from what
    was read in global memory.
    """

    def __init__(self, function: Function) -> None:
        self.function = function
        self.instructions = function.instructions()
        self.defined = {one.name: one for one in self.instructions if one.name}
        self.uses = Counter(arg.name for one in self.instructions for arg in one.args)
        self.order = block_order(function)
        self.loops = find_loops(function)
        self.body = self._nested(set(self.order), None)
        self.roots = self._roots()
        self.needed, self.steering = self._slice()
        reads = (x for x in self.instructions if x.op in ACCESSES and x.args[0].type.space == 1)
        self.loaded = self.derived({one.name for one in reads if one.name})
        for loop in self.loops.values():
            self._count(loop)

    def successors(self, label: str) -> list[str]:
        return self.function.blocks[label][-1].labels

    def _nested(self, blocks: set[str], header: str | None) -> list[str | Loop]:
        body: list[str | Loop] = []
        left = set(blocks)
        for label in self.order:
            if label in left and label in self.loops and label != header:
                loop = self.loops[label]
                loop.body = self._nested(loop.blocks, label)
                left -= loop.blocks
                body.append(loop)
            elif label in left:
                body.append(label)
        return body

    def _roots(self) -> dict[str, set[str]]:
        """The parameters and variables that each pointer may point into."""
        pointers = [p.name for p in self.function.params if p.type.kind == "ptr"]
        every = {*pointers, *self.function.variables}
        roots = {name: {name} for name in every}
        derived = [one for one in self.instructions if one.type.kind == "ptr"]
        changed = True
        while changed:
            changed = False
            for one in derived:
                found = set().union(*(roots.get(arg.name, ()) for arg in one.args))
                found = every if one.op in ("load", "inttoptr") else found
                changed |= found != roots.get(one.name)
                roots[one.name] = found
        return roots

    def derived(self, sources: set[str]) -> set[str]:
        """Those values, and all that are computed from them."""
        found, known = set(sources), -1
        while known < len(found):
            known = len(found)
            for one in self.instructions:
                if one.name and any(arg.name in found for arg in one.args):
                    found.add(one.name)
        return found

    def targets(self, access: Instruction) -> set[str]:
        return self.roots.get(access.args[0].name, set())

    def _slice(self) -> tuple[set[str], set[str]]:
        needed: set[str] = set()
        steering: set[str] = set()
        writes = [one for one in self.instructions if one.op in ("store", "atomic")]
        deciding = (*ACCESSES, "br", "switch")
        left = [a.name for one in self.instructions if one.op in deciding for a in one.args[:1]]
        while left:
            if (name := left.pop()) in needed:
                continue
            needed.add(name)
            if one := self.defined.get(name):
                left += [arg.name for arg in one.args]
                if one.op in ACCESSES and (new := self.targets(one) - steering):
                    steering |= new
                    left += [a.name for w in writes if self.targets(w) & new for a in w.args]
        return needed, steering

    def inside(self, loop: Loop) -> Iterator[Instruction]:
        for label in self.order:
            if label in loop.blocks:
                yield from self.function.blocks[label]

    def _count(self, loop: Loop) -> None:
        varying = {one.name for one in self.inside(loop)}
        phis = {one.name: one for one in self.function.blocks[loop.header] if one.op == "phi"}

        def origin(name: str) -> str | None:
            """The phi of which this value is a fixed offset."""
            while name in varying and name not in phis:
                one = self.defined[name]
                moving = [arg.name for arg in one.args if arg.name in varying]
                first_only = one.op in ("sub", "gep") and moving != [one.args[0].name]
                if one.op not in _AFFINE or len(moving) != 1 or first_only:
                    return None
                name = moving[0]
            return name if name in phis else None

        loop.counters = [
            name
            for name, phi in phis.items()
            for arg, label in zip(phi.args, phi.labels, strict=True)
            if label in loop.blocks and name in self.needed and origin(arg.name) == name
        ]
        loop.stateful = bool((self.needed & phis.keys()).difference(loop.counters)) or any(
            one.op in ("store", "atomic") and self.targets(one) & self.steering
            for one in self.inside(loop)
        )
        exits = [label for label in loop.blocks if set(self.successors(label)) - loop.blocks]
        branch = self.function.blocks[exits[0]][-1] if len(exits) == 1 else None
        test = self.defined.get(branch.args[0].name) if branch else None
        if test and test.op == "icmp":
            moving = [arg.name for arg in test.args if arg.name in varying]
            if len(moving) == 1 and origin(moving[0]) in loop.counters:
                loop.test = test
