"""What must wait for what in a kernel, and how many values are alive meanwhile."""

from collections import Counter
from collections.abc import Callable

from hetsim.kernel_analysis.llvm.control_flow import Flow, Loop
from hetsim.kernel_analysis.llvm.ir import Instruction

Kind = Callable[[Instruction], str | None]
"""An instruction's class, or None if it costs nothing."""
_CASTS = ("freeze", "bitcast", "addrspacecast", "trunc", "zext", "sext")


def load_rounds(flow: Flow, kind_of: Kind, body: list[str | Loop]) -> dict[str, int]:
    """Each block's new depth of dependent loads. Those under separate guards go together."""
    found: dict[str, int] = {}
    rounds: Counter[str] = Counter()
    # The floor and the depth with which each block is entered: the most over its ways in.
    entered: dict[str, tuple[int, int]] = {}
    for item in body:
        floor, deepest = entered.get(item.header if isinstance(item, Loop) else item, (0, 0))
        if isinstance(item, Loop):
            found |= load_rounds(flow, kind_of, item.body)
            floor, blocks = deepest, item.blocks
        else:
            before, blocks = deepest, {item}
            for one in flow.function.blocks[item]:
                kind, waits = kind_of(one), max([0, *(rounds[arg.name] for arg in one.args)])
                # A load cannot move above a barrier, an atomic, a store that it may alias, or
                # its own guard.
                aliased = kind == "global" and one.op == "store"
                aliased = aliased and not flow.targets(one) <= flow.function.restricted
                if kind == "barrier":
                    floor = deepest
                elif kind in ("branch", "atomic") or aliased:
                    floor = max(floor, waits)
                if one.op in ("load", "atomic") and one.args[0].type.space == 1:
                    waits = max(waits, floor) + bool(flow.uses[one.name])
                rounds[one.name], deepest = waits, max(deepest, waits)
            found[item] = deepest - before
        for following in {label for block in blocks for label in flow.successors(block)}:
            other = entered.get(following, (0, 0))
            entered[following] = max(floor, other[0]), max(deepest, other[1])
    return found


def carried(flow: Flow, kind_of: Kind, loop: Loop) -> int:
    """The longest chain of operations from one iteration's values to the next one's."""
    phis = [one for one in flow.function.blocks[loop.header] if one.op == "phi"]
    body = [one for one in flow.inside(loop) if one.name and one not in phis]
    longest = 0
    for phi in phis:
        steps = {phi.name: 0}
        for one in body:
            if reached := [steps[arg.name] for arg in one.args if arg.name in steps]:
                steps[one.name] = max(reached) + bool(kind_of(one))
        longest = max(longest, *(steps.get(arg.name, 0) for arg in phi.args))
    return longest


def registers(flow: Flow, varying: set[str]) -> int:
    """The most 32-bit words of `varying` values that are live at once, in the order written.

    A cast, or a constant offset from a value, is made again where it is used, and holds none.
    """
    blocks, constants = flow.function.blocks, flow.function.constants
    words, holder = Counter[str](), dict[str, str]()
    for one in flow.instructions:
        short = one.type.kind == "ptr" and one.type.space != 1
        words[one.name] = 1 if short else -(-one.type.stored // 4)
        own = [arg.name for arg in one.args if arg.name not in constants]
        if one.op in (*_CASTS, "gep", "add", "or") and len(own) == 1 and one.type.width == 1:
            holder[one.name] = own[0]

    def held_in(name: str) -> str:
        while name in holder:
            name = holder[name]
        return name

    live_in: dict[str, set[str]] = {label: set() for label in flow.order}
    most = 0
    for _ in range(depth(flow.body) + 1):
        for label in reversed(flow.order):
            live: set[str] = set()
            for following in flow.successors(label):
                live |= live_in[following]
                for phi in (one for one in blocks[following] if one.op == "phi"):
                    live |= {held_in(phi.args[phi.labels.index(label)].name)} & varying
            held = sum(words[name] for name in live)
            for one in reversed(blocks[label]):
                most = max(most, held)
                used = set() if one.op == "phi" else {held_in(arg.name) for arg in one.args}
                new = (used & varying) - live
                held += sum(words[name] for name in new) - words[one.name] * (one.name in live)
                live |= new
                live.discard(one.name)
            live_in[label] = live
    return most


def depth(body: list[str | Loop]) -> int:
    """How deeply its loops nest."""
    return max((1 + depth(item.body) for item in body if isinstance(item, Loop)), default=0)
