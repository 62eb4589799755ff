"""Sweeps of recorded programs. Each runs as recorded unless a mode is named, in this process."""

import math
from collections.abc import Generator, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from msgspec import structs

from hetsim.core.errors import InputError, NotApplicableError
from hetsim.core.progress import Progress
from hetsim.core.runtime import uncollected
from hetsim.core.system import parameters
from hetsim.core.workload import Workload
from hetsim.model.attribution import critical_shares
from hetsim.prediction.configurations import Configuration
from hetsim.prediction.trace_program import forms_for, interval_of
from hetsim.prediction.trace_variants import Form, Traced, form_of
from hetsim.studies.whatif.blocks import Block, Solved
from hetsim.studies.whatif.evaluate import solve
from hetsim.traces.notes import notes_of
from hetsim.traces.warnings import unknown_limit_note

if TYPE_CHECKING:
    from hetsim.studies.whatif.grid import Sweep

MAX_COMMANDS = 20_000_000
"""The most commands of traces that a sweep simulates, over all its points."""


def traces_in(workloads: Sequence[Workload]) -> list[Traced]:
    return [workload for workload in workloads if isinstance(workload, Traced)]


def systems_for(workloads: Sequence[Workload], named: list[Any], gpus: list[Any]) -> list[Any]:
    """The `named` systems, where the default is the machine that the first trace is from."""
    traces = traces_in(workloads)
    if not traces:
        return named
    own = traces[0].recording.recorder.system
    for traced in traces:
        if any(named) or any(gpus) or traced.recording.recorder.system.name != own.name:
            traced.recording.require_known()
    return [traces[0].recording.base(system) for system in named]


def with_traces(sweep: "Sweep", method: str | None, changes: Sequence[str]) -> "Sweep":
    """`sweep` with a form for each of its traces, once it is known that they can answer it."""
    traces = traces_in(sweep.workloads)
    if not traces:
        return sweep
    if method == "closed" or sweep.objective == "energy":
        raise InputError("a trace is always simulated, and for time: its energy is unknown")
    if settings := [axis.key for axis in sweep.axes if axis.kind == "setting"]:
        raise InputError(f"--vary: {settings[0]} has no meaning for a trace")
    if any(key.startswith(("gpu.", "memory.")) for key in (*changes, *(a.key for a in sweep.axes))):
        for traced in traces:
            traced.recording.require_known()
    commands = math.prod(sweep.shape[1:]) * sum(len(t.recording.trace.activities) for t in traces)
    if commands > MAX_COMMANDS:
        raise InputError(
            f"the sweep has {commands:,} recorded commands to simulate; the limit is "
            f"{MAX_COMMANDS:,}: take fewer --points"
        )
    forms = {(t.name, c.name): _form(c) for t in traces for c in sweep.contenders}
    return structs.replace(sweep, method="simulator", fixed={**sweep.fixed, **forms})


def _form(contender: Configuration) -> Form:
    given = {"mode": None, **contender.settings.fixed}
    if given["mode"] is None and "host_memory" in given:
        given["mode"] = "copy"
    return form_of(forms_for(**given)[0])


def trace_notes(
    traced: Traced, contender: Configuration, varied: Sequence[str] = ()
) -> Iterator[str]:
    """`varied` has the keys of the sweep's axes."""
    system = contender.target.system
    if any(key.startswith(("gpu.", "memory.")) and "capacity" not in key for key in varied):
        # Halving the bandwidth shows which kernels' limits matter as the GPU changes.
        key = "gpu.memory.bandwidth" if system.link else "memory.bandwidth"
        if not traced.recording.carried_to(system):
            yield from unknown_limit_note(
                traced.recording, parameters.assign(system, {key: "0.5x"})
            )
    yield from notes_of(traced.recording, contender.target, [_form(contender).form])
    yield "the host and the driver's delays stay as recorded, whatever the system's figures"


def solve_here(
    blocks: Sequence[Block], progress: Progress
) -> Generator[tuple[int, Solved], None, None]:
    """As `solve_all`, for blocks of which some hold a trace, which is too large to send away."""
    for index, block in enumerate(blocks):
        progress("sweeping", index / len(blocks))
        traced = block.workload
        yield index, _solve(block, traced) if isinstance(traced, Traced) else solve(block)


def _solve(block: Block, traced: Traced) -> Solved:
    assert isinstance(block.fixed, Form)
    recording, form, limits = traced.recording, block.fixed.form, dict[str, int]()
    form = recording.plain if form == "recorded" else form
    names = ("seconds", "plan", "limit", *("low", "high") * block.intervals)
    columns = {name: np.zeros(block.shape) for name in names}
    for point in np.ndindex(*block.shape):
        system = block.at(point)
        try:
            with uncollected():
                timeline = recording.simulate(recording.plan(form), system)
                shares = critical_shares(timeline)
                if block.intervals:
                    bounds = interval_of(recording, form, system, timeline.seconds, shares)
                    columns["low"][point], columns["high"][point] = bounds
        except NotApplicableError as error:
            return Solved(why=str(error))
        limit = next(iter(shares), "")
        columns["seconds"][point] = timeline.seconds
        columns["limit"][point] = limits.setdefault(limit, len(limits))
    arrays = {name: column.tobytes() for name, column in columns.items()}
    return Solved(arrays, [block.fixed], list(limits))
