"""Why a split would change the result, and what to declare instead."""

from collections.abc import Mapping

import numpy as np

from hetsim.core.expressions import evaluate, names_in
from hetsim.core.workload import Kernel, Merge, Workload
from hetsim.kernel_analysis.splits.reach import Reach
from hetsim.kernel_analysis.splits.values import Log

WIDEST_HALO = 1 / 16
"""The share of all rows beyond which a halo is no useful advice."""


def explain(
    workload: Workload,
    step: Kernel,
    buffer: str,
    reaches: Mapping[str, Reach],
    stray: str,
    complete: bool,
) -> str:
    """The message for wrong values in `buffer`, or for a `stray` access outside a part's slice.

    The `reaches` are lower bounds, unless they come from a `complete` run at full size.
    """
    name, kernel, scope = workload.divide, f"kernel '{step.kernel}'", workload.scope()
    if stray == "atomic":
        return (
            f"{kernel} makes atomic updates to elements of '{buffer}' that other parts own; give "
            f"that buffer a shape without {name}, or with total({name}), and a merge"
        )
    scatters = bool(reaches) and all(reach.scatters for reach in reaches.values())
    if stray == "store" or scatters:
        return (
            f"{kernel} writes '{buffer}' outside a part's slice. If it scatters, write "
            f"total({name}) in that buffer's shape and give it a merge, or remove 'divide'; if "
            f"work-items past the end write, compare their id with {name}"
            f"{_axis_hint(workload, buffer)}"
        )
    halos = {read: int(evaluate(workload.buffers[read].halo, scope)) for read in reaches}
    if beyond := [read for read, reach in reaches.items() if reach.rows > halos[read]]:
        read = max(beyond, key=lambda read: reaches[read].rows)
        rows = reaches[read].rows
        noun = "element" if list(workload.buffers[read].shape) == [name] else "row"
        plural = "s" if rows > 1 else ""
        distance = f"{'up to' if complete else 'at least'} {rows:,} {noun}{plural}"
        found = (
            f"{kernel} reads '{read}' {distance} away from what it writes, but its halo "
            f"is {halos[read]:,}"
        )
        if not complete:
            return f"{found}; declare a halo that covers it, or {_whole_advice(workload, read)}"
        if rows <= max(2, WIDEST_HALO * scope[str(name)]):
            inner = name not in names_in(workload.buffers[read].shape[0])
            hint = _axis_hint(workload, read) if inner else ""
            return f"{found}; declare halo = {rows} on '{read}'{hint}"
        return f"{found}; {_whole_advice(workload, read)}"
    if stray:
        return (
            f"{kernel} reads '{buffer}' outside a part's slice; declare a halo if it reads "
            f"neighbours, or else {_whole_advice(workload, buffer)}"
        )
    return (
        f"{kernel} computes other values of '{buffer}' in a part than in the whole. In a part, "
        f"global ids start at 0 and {name} is the part's size: pass offset({name}) and "
        f"total({name}) where it needs the true ones. If a result depends on other elements, "
        f"put the step in a whole phase{_axis_hint(workload, buffer)}"
    )


def _whole_advice(workload: Workload, buffer: str) -> str:
    return (
        f"write total({workload.divide}) in its shape, so that every part gets all of it, or "
        f"remove 'divide'{_axis_hint(workload, buffer)}"
    )


def _axis_hint(workload: Workload, buffer: str) -> str:
    if len(workload.buffers[buffer].shape) == 1:
        return ""
    return f". Check too that the shape of '{buffer}' lists its slowest axis first"


def wrong_merge(workload: Workload, step: Kernel, merge: Merge) -> str:
    name, how = workload.divide, "its function" if callable(merge.how) else merge.how
    return (
        f"merging the parts' copies of '{merge.buffer}' by {how} does not give what kernel "
        f"'{step.kernel}' computes undivided. Check the merge's 'how' and 'clear', that the "
        f"kernels read no neighbouring elements, and that they use offset({name}) and "
        f"total({name}) where they need the true position or size"
    )


def shared_write(kernel: str, buffer: str) -> str:
    return (
        f"kernel '{kernel}' writes '{buffer}', which is not sliced, in every part; list it in the "
        "step's 'writes' and give it a merge, or put the step in a whole phase"
    )


def raced_buffer(log: Log) -> str | None:
    """A sliced buffer of which one work-group read an element that another wrote."""
    for buffer in log.watched:
        if (buffer, "load") in log.used and (buffer, "store") in log.used:
            loads, stores = log.accesses(buffer, "load"), log.accesses(buffer, "store")
            assert loads and stores
            (read, readers), (written, writers) = loads.elements(), stores.elements()
            writer = np.full(max(read.max(), written.max()) + 1, -1)
            writer[written] = writers
            if ((writer[read] >= 0) & (writer[read] != readers)).any():
                return buffer
    return None


def race(step: Kernel, buffer: str) -> str:
    return (
        f"kernel '{step.kernel}' updates '{buffer}' in place while other work-groups read it, so "
        "the result depends on their order; write to a second buffer, and give the first a halo"
    )
