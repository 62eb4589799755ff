"""How workloads behave on the shipped systems, simulated."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

import numpy as np
from msgspec import Struct

from hetsim.core.errors import NotApplicableError
from hetsim.core.plan import Plan, Timings
from hetsim.core.progress import Progress, silent
from hetsim.core.strategy import Strategy
from hetsim.core.system import System, parameters
from hetsim.core.system.files import FALLBACK, read_system, shipped_folder
from hetsim.core.system.target import Target, choose_target
from hetsim.core.workload import Workload
from hetsim.importers.tables.profilers import Values
from hetsim.kernel_costs.analysis import Analysis
from hetsim.kernel_costs.timings import timings_for
from hetsim.model.analytic.dependencies import shape_of
from hetsim.model.analytic.recurrence import closed_seconds
from hetsim.model.capacity import require_fit
from hetsim.model.simulator.streams import simulate
from hetsim.prediction.parallel import side_by_side
from hetsim.prediction.predictor import Predictor
from hetsim.prediction.results import TRANSFERS
from hetsim.strategies.planner import build_plan
from hetsim.studies.whatif.axes import keys_in

STRATEGIES = (
    Strategy("copy"),
    Strategy("zero-copy"),
    Strategy("cpu"),
    Strategy("streams", streams=4, chunks=4),
)
WAYS = ("copy", "fastest")
"""Speed-ups are those of the pinned copy, and of the fastest way that the `STRATEGIES` suggest."""
VARIED = (
    "link.bandwidth",
    "gpu.memory.bandwidth",
    "host.memory.bandwidth",
    "gpu.clock",
    "cpu.clock",
    "gpu.cache.capacity",
    "gpu.enqueue",
    "gpu.fp64",
)
VARIANTS, FACTOR = 17, 2.0
"""A system stands for so many, each of whose `VARIED` figures is within this factor of its own."""


class Member(Struct, frozen=True):
    """One of the workloads to choose from."""

    workload: Workload  # as it is to run
    declared: Workload  # with the parameters that its file gives
    analysis: Analysis

    def timings(self, target: Target) -> Timings:
        return timings_for(self.workload, self.declared, target, False, self.analysis)


class Systems(Struct, frozen=True):
    """Speed-ups are over the `reference`. Those `held_out` have no part in choosing a subset."""

    reference: System
    choosing: Sequence[System]
    held_out: Sequence[System]


def split_catalogue() -> Systems:
    """In order of kind and compute rate, every second shipped system is held out."""
    shipped = {file.stem: read_system(file) for file in shipped_folder().glob("*.toml")}
    reference = shipped.pop(FALLBACK)
    ranked = sorted(
        (system for system in shipped.values() if system.gpu),
        key=lambda system: (system.arch, system.processor("gpu").fp32, system.name),
    )
    return Systems(reference, ranked[::2], ranked[1::2])


def by_way(seconds: Values) -> Values:
    """From the seconds of each of the `STRATEGIES`, in the last axis, their logarithm by way."""
    copy, zero_copy, cpu, streams = np.moveaxis(seconds, -1, 0)
    gpu = np.fmin(np.fmin(copy, zero_copy), streams)
    # What can be streamed can be divided, and then both processors finish together.
    shared = np.where(np.isnan(streams), np.nan, 1 / (1 / gpu + 1 / cpu))
    # As in `bench`, what the GPU cannot run by copying has no part in a mean.
    fastest = np.where(np.isnan(copy), np.nan, np.fmin(np.fmin(gpu, cpu), shared))
    ways: Values = np.log(np.stack([copy, fastest], -1))
    return ways


def simulated(
    workloads: Sequence[Member], systems: Sequence[System], progress: Progress = silent
) -> Values:
    """By workload, system and strategy: the seconds, or NaN, and the share of them in transfers."""

    def run(plan: Plan, system: System, _: int) -> tuple[float, float]:
        timeline = simulate(plan, system)
        return timeline.seconds, timeline.busy(*TRANSFERS) / timeline.seconds

    return _each(workloads, systems, run, 2, progress)


def varied(workloads: Sequence[Member], systems: Sequence[System], progress: Progress) -> Values:
    """Seconds by workload, system, variant and strategy. A system is its own first variant."""
    random = np.random.default_rng(0)
    variants = [_variants(system, random) for system in systems]

    def run(plan: Plan, system: System, index: int) -> Values:
        seconds: Values = closed_seconds(
            shape_of(plan, system.copies_in_one_queue), variants[index]
        )
        return seconds

    return _each(workloads, systems, run, VARIANTS, progress).swapaxes(2, 3)


def _variants(system: System, random: np.random.Generator) -> System:
    values: dict[str, Values] = {}
    for key in VARIED:
        factors = np.r_[1, FACTOR ** random.uniform(-1, 1, VARIANTS - 1)]
        values |= {own: parameters.get(system, own) * factors for own in keys_in(system, key)}
    return parameters.replaced(system, parameters.with_derived(system, values))


def _each(
    workloads: Sequence[Member],
    systems: Sequence[System],
    run: Callable[[Plan, System, int], object],
    width: int,
    progress: Progress,
) -> Values:
    """By workload, system and strategy, `width` numbers from its plan, system and place."""
    targets = [choose_target(system) for system in systems]

    def row(member: Member) -> Values:
        found = np.full((len(systems), len(STRATEGIES), width), np.nan)
        for s, target in enumerate(targets):
            timings = member.timings(target)
            for m, strategy in enumerate(STRATEGIES):
                with suppress(NotApplicableError):
                    plan = build_plan(member.workload, strategy, timings)
                    require_fit(plan, target.system)
                    found[s, m] = run(plan, target.system, s)
        return found

    calls = [partial(row, member) for member in workloads]
    return np.array(side_by_side(calls, partial(progress, "simulating")))


def left_out(members: Sequence[Member], systems: Sequence[System], copies: Values) -> list[str]:
    """A note for each workload that some system's GPU cannot run, so that no mean there has it.

    `copies` has the seconds of a plain copy, by workload and system.
    """
    notes = []
    for member, row in zip(members, copies, strict=True):
        if lacking := [s for s, seconds in zip(systems, row, strict=True) if np.isnan(seconds)]:
            timings = member.timings(choose_target(lacking[0]))
            try:
                Predictor(member.workload, lacking[0], timings).seconds(STRATEGIES[0])
            except NotApplicableError as error:
                names = ", ".join(system.name for system in lacking)
                notes.append(f"left out of the means on {names}: {member.workload.name} ({error})")
    return notes


def speed_ups(reference: Values, others: Values, systems: Sequence[System]) -> dict[str, Values]:
    """Metrics by name: base-2 logarithms by workload and variant, from the `varied` times."""
    gains = (by_way(reference[:, :, None, :, 0]) - by_way(others)) / np.log(2)
    return {
        f"speedup.{way}.{system.name}": gains[:, s, :, w]
        for s, system in enumerate(systems)
        for w, way in enumerate(WAYS)
    }


def behaviour(reference: Values) -> dict[str, Values]:
    """Metrics by name, each with a value for every workload. Ratios are base-2 logarithms."""
    copy, zero_copy, cpu, _ = np.log2(reference[:, 0, :, 0]).T
    return {
        "transfer_share": reference[:, 0, 0, 1],
        "gain.zero-copy": copy - zero_copy,
        "gain.cpu": copy - cpu,
    }
