"""What the contents of each buffer decide in a kernel, and which other buffers they flow into."""

from dataclasses import dataclass

from hetsim.core.features import Decision
from hetsim.kernel_analysis.llvm.control_flow import Flow
from hetsim.kernel_analysis.llvm.ir import ACCESSES


@dataclass(frozen=True)
class Influence:
    decides: Decision | None  # the most serious of the things that the contents decide
    reaches: frozenset[str]  # the memory whose new contents depend on them


def influence(flow: Flow, param: str) -> Influence:
    """Follows the values loaded through the pointer `param`, including through other memory."""
    accesses = [inst for inst in flow.instructions if inst.op in ACCESSES]
    writes = [inst for inst in accesses if inst.op != "load"]
    reached: set[str] = set()
    while True:
        loads = {x.name for x in accesses if x.name and flow.targets(x) & {param, *reached}}
        values = flow.derived(loads)
        dependent = (w for w in writes if any(arg.name in values for arg in w.args))
        if (targets := set().union(*map(flow.targets, dependent))) == reached:
            break
        reached = targets
    branches = _branches(flow, values)
    decides: Decision | None = None
    if any(_guards_a_loop(flow, label) for label in branches):
        decides = "loop counts"
    elif any(inst.args[0].name in values and inst.args[0].type.space for inst in accesses):
        decides = "addresses"
    elif param in flow.deciding:
        decides = "branches"
    if branches:
        reached = set().union(*map(flow.targets, writes))
    return Influence(decides, frozenset(reached))


def controls_a_loop(flow: Flow, scalars: set[str]) -> bool:
    """Whether these parameters decide how often a loop runs, or whether it runs."""
    return any(_guards_a_loop(flow, label) for label in _branches(flow, flow.derived(scalars)))


def _branches(flow: Flow, values: set[str]) -> list[str]:
    """The blocks that end in a branch on one of `values`."""
    ends = {label: flow.function.blocks[label][-1] for label in flow.order}
    return [label for label, end in ends.items() if end.args and end.args[0].name in values]


def _guards_a_loop(flow: Flow, label: str) -> bool:
    """Whether this block's branch leaves a loop, or leads to a loop on only some paths."""
    successors = flow.successors(label)
    if any(label in loop.blocks and set(successors) - loop.blocks for loop in flow.loops.values()):
        return True
    ahead = []
    for successor in successors:
        reached = {successor}
        for block in flow.order[flow.order.index(label) + 1 :]:
            if block in reached:
                reached.update(flow.successors(block))
        ahead.append(reached.intersection(flow.loops, flow.order[flow.order.index(label) + 1 :]))
    return any(loops != ahead[0] for loops in ahead)
