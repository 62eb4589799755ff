"""What a sweep's figures rest on, in words."""

from collections.abc import Iterable, Iterator
from contextlib import suppress

import numpy as np

from hetsim.core.errors import NotApplicableError
from hetsim.core.strategy import Strategy
from hetsim.core.units import Dimension, format_quantity
from hetsim.prediction.configurations import stale_costs
from hetsim.prediction.predictor import Predictor
from hetsim.prediction.trace_variants import Traced
from hetsim.studies.whatif.grid import Grid, touches
from hetsim.studies.whatif.traces import trace_notes, traces_in
from hetsim.traces.warnings import warnings_of


def warnings(grid: Grid) -> list[str]:
    """The assumptions that decide the answer: about the kernels' costs, or about a trace."""
    sweep = grid.sweep
    of_traces = (
        (index, warning)
        for index, contender in enumerate(sweep.contenders)
        for traced in traces_in(sweep.workloads)
        for warning in warnings_of(traced.recording, contender.target.system)
    )
    return _prefixed(grid, [*of_traces, *grid.warnings])


def left_out(grid: Grid) -> list[str]:
    """The modes that could not run somewhere, so that the best plan there is one of the others."""
    found = ((index, note) for (index, _), note in grid.left_out.items())
    return [
        note if len(names) == len(grid.sweep.contenders) else f"{note} (on {'; '.join(names)})"
        for note, names in _holders(grid, found).items()
    ]


def _prefixed(grid: Grid, notes: Iterable[tuple[int, str]]) -> list[str]:
    """Each note once, after the names of the contenders that it holds for unless that is all."""
    return [
        note if len(names) == len(grid.sweep.contenders) else f"{'; '.join(names)}: {note}"
        for note, names in _holders(grid, notes).items()
    ]


def _holders(grid: Grid, notes: Iterable[tuple[int, str]]) -> dict[str, list[str]]:
    """For each note, the names of the contenders whose indices come with it."""
    holders: dict[str, list[str]] = {}
    for index, note in dict.fromkeys(notes):
        holders.setdefault(note, []).append(grid.sweep.contenders[index].name)
    return holders


def assumptions(grid: Grid) -> list[str]:
    """Where the kernels' times and the hardware's figures come from."""
    sweep = grid.sweep
    found = (
        (index, note)
        for index in range(len(sweep.contenders))
        for note in (*_kernel_times(grid, index), *_hardware(grid, index))
    )
    notes = _prefixed(grid, found)
    changed = any(axis.kind == "figure" and "power" not in axis.key for axis in sweep.axes)
    if "joules" in grid.columns and changed:
        notes.append("power figures stay as they are while the hardware is varied")
    if any(axis.kind == "param" for axis in sweep.axes):
        notes.append("a kernel's cost is rescaled or interpolated from sizes at which it is known")
    if sweep.weights:
        weights = ", ".join(f"{name} {weight:.0%}" for name, weight in sweep.weights.items())
        notes.append(f"the mean is weighted as the subset says: {weights}")
    return notes


def _kernel_times(grid: Grid, index: int) -> Iterator[str]:
    sweep, target = grid.sweep, grid.sweep.contenders[index].target
    for row, workload in enumerate(sweep.workloads):
        if isinstance(workload, Traced):
            yield from trace_notes(
                workload, sweep.contenders[index], [axis.key for axis in sweep.axes]
            )
            continue
        timings = sweep.timings(row, workload, sweep.contenders[index])
        predictor = Predictor(workload, target.system, timings)
        used = [grid.plans[i] for i in np.unique(grid.columns["plan"][row, index]) if i >= 0]
        # One strategy a device is enough, but the varied point may allow what this one does not.
        for strategy in {s.devices: s for s in sorted(used, key=_size, reverse=True)}.values():
            with suppress(NotApplicableError):
                for device, source in predictor.kernel_times([strategy]).items():
                    yield f"{device.upper()} kernel times: {source}"


def _size(strategy: Strategy) -> tuple[int, str]:
    return strategy.chunks, strategy.label


def _hardware(grid: Grid, index: int) -> Iterator[str]:
    sweep, contender = grid.sweep, grid.sweep.contenders[index]
    for axis in sweep.axes:
        if axis.kind != "param" and not touches(axis, sweep.workloads[0], contender):
            yield f"there is no {axis.key}, so nothing changes along that axis"
    yield from contender.target.system.notes
    yield from stale_costs(contender.target)
    slow, varied = contender.target.slow_memory, {axis.key for axis in sweep.axes}
    if slow and slow.memory and not varied & {"memory.bandwidth", "gpu.memory.bandwidth"}:
        rate = format_quantity(slow.memory.bandwidth, Dimension.BANDWIDTH).replace(" ", "")
        yield f"for a memory only as fast as the host's, add --set memory.bandwidth={rate}"
