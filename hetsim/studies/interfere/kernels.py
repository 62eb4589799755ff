"""Those who want the GPU: workloads and rows of a table, as launches that have their demands."""

import math
import statistics
from collections.abc import Mapping, Sequence

from msgspec import structs

from hetsim.core.errors import InputError, located
from hetsim.core.plan import Launch, Plan, Timings, Work, unrolled
from hetsim.core.system import System
from hetsim.core.workload import Workload
from hetsim.importers.tables.launch_configs import Request
from hetsim.kernel_costs.assumptions import split_notes
from hetsim.kernel_costs.timings import GIVEN_SPREAD
from hetsim.model.block_scheduler.occupancy import (
    EMPTY_SM,
    block_shares,
    blocks_that_fit,
    with_registers,
)
from hetsim.model.block_scheduler.pipelines import ISSUE, counted_needs, presumed_need
from hetsim.model.block_scheduler.sm_contention import WarpStalls
from hetsim.model.block_scheduler.waves import feasible_needs
from hetsim.model.costs.commands import Cost, cost
from hetsim.model.kernel.from_source import from_source
from hetsim.model.simulator.demand import Demand
from hetsim.model.simulator.streams import simulate
from hetsim.model.uncertainty import interval
from hetsim.strategies.planner import solo_plan

MAX_LAUNCHES = 20_000
NOMINAL_WAVE = 1e-3
"""The seconds of a wave where no time is known. Only ratios of it are reported."""
COUNTED_SPREAD, PRESUMED_SPREAD = 0.3, 1.0
"""How wrong a kernel's use of a resource may be, if its instructions were counted, and if not."""
HEAP = 2.0
"""Groups that have waited for room may land so many times as deep as they usually do."""

Told = Mapping[str, tuple[int, int]]
"""By step, the registers (0 if it does not tell) and the local memory that a driver gives."""


class ColocatedKernel:
    """`launches`, in order, each with its cost. All may rest on `counted` instructions.

    Their time comes from `source`, and may be between `bounds` times that; without a `source` it
    is made up. `registers_from` is where their registers come from, and `notes` is what had to be
    assumed to get their costs.
    """

    def __init__(
        self,
        name: str,
        system: System,
        launches: Sequence[tuple[Launch, Cost]],
        source: str,
        registers_from: str,
        bounds: tuple[float, float],
        notes: Sequence[str] = (),
    ) -> None:
        self.notes = notes
        self.name, self.system, self.source, self.bounds = name, system, source, bounds
        self.registers_from, self.launches = registers_from, [each[0] for each in launches]
        self._priced = {id(each[0]): each for each in launches}
        self._demands: dict[int, dict[int, Demand]] = {}
        self.counted = all(launch.work.counts for launch in self.launches)
        self.main = max(launches, key=lambda each: each[1].seconds)[0]
        with located(name):
            self.demands(0)

    def demands(self, lean: int) -> dict[int, Demand]:
        """By each launch's `id`. It uses the least (-1), the likely (0) or the most (1) it may."""
        if lean not in self._demands:
            self._demands[lean] = {k: self._demand(*each, lean) for k, each in self._priced.items()}
        return self._demands[lean]

    def _demand(self, launch: Launch, priced: Cost, lean: int) -> Demand:
        demand = Demand(self._leaning(launch, priced, lean), launch, self.system)
        if lean and (waves := demand.waves):
            most = structs.replace(waves.stalls, burst=waves.stalls.longest_burst)
            stalls, heap = (
                (most, waves.rules.pile_up_worst_case) if lean > 0 else (WarpStalls(), 0.0)
            )
            demand.waves = structs.replace(
                waves,
                stalls=stalls,
                rules=structs.replace(waves.rules, pile_up=heap),
                residencies={},
            )
        return demand

    def _leaning(self, launch: Launch, priced: Cost, lean: int) -> Cost:
        work, gpu, needs = launch.work, self.system.processor("gpu"), dict(priced.needs)
        factor = (1 + (COUNTED_SPREAD if work.counts else PRESUMED_SPREAD)) ** lean
        if lean > 0 and not work.bytes:
            items = work.groups * work.group_size / (gpu.units * gpu.groups.resident)
            needs[self.system.memory_of("gpu")[0]] = priced.seconds * min(1.0, items)
        return structs.replace(
            priced, needs=feasible_needs(work, gpu, priced.seconds, needs, ISSUE, factor)
        )


def _priced(launch: Launch, alone: Cost, system: System) -> Cost:
    """`alone`, which takes the units for all of its time, with what it really uses of them."""
    work, gpu, (name, memory) = launch.work, system.processor("gpu"), system.memory_of("gpu")
    if work.counts:
        traffic = from_source(work, gpu, memory.bandwidth).traffic
        needs = counted_needs(work, gpu) | {
            name: max(alone.needs[name], traffic / memory.bandwidth)
        }
    else:
        needs = {ISSUE: presumed_need(work, gpu, alone.seconds, alone.needs[name])}
    return structs.replace(alone, needs={**alone.needs, **needs})


def launches_of(workload: Workload, timings: Timings | None = None) -> list[Launch]:
    """Its kernels, undivided and in order, without its transfers and host steps."""
    plan = solo_plan(workload, "gpu", timings)
    count = sum(times for command, times in plan.commands() if isinstance(command, Launch))
    if not 1 <= count <= MAX_LAUNCHES:
        raise InputError(
            f"{workload.where}: launches {count:,} kernels, but must launch from 1 to the limit "
            f"of {MAX_LAUNCHES:,}; one repeat of many gives the same ratios"
        )
    return [command for command in unrolled(plan.threads[0]) if isinstance(command, Launch)]


def of_workload(
    name: str, workload: Workload, system: System, timings: Timings, driver: Told
) -> ColocatedKernel:
    gpu, written = system.processor("gpu"), launches_of(workload, timings)
    made: dict[tuple[str, Work], tuple[Launch, Cost]] = {}
    sources: dict[str, None] = {}
    registers: dict[str, None] = {}
    for step, asked in dict.fromkeys((launch.step, launch.work) for launch in written):
        code, timing = asked.counts, timings.kernels.get((step, "gpu"))
        told, local = driver.get(step, (0, code.local_memory if code else 0))
        work = structs.replace(asked, registers=told, local_memory=local)
        launch = Launch(
            name=workload.kernels()[step].kernel,
            queue=name,
            step=step,
            work=with_registers(work, gpu),
            timing=timing,
            first=False,
        )
        made[step, asked] = launch, _priced(launch, cost(launch, system), system)
        elsewhere = timing and timing.processor.name != gpu.name
        sources[timing.source + " elsewhere" * bool(elsewhere) if timing else "modelled"] = None
        registers["driver" if told else "source" if code else "assumed"] = None
    launches = [made[launch.step, launch.work] for launch in written]
    with located(name):
        plan = Plan((tuple(structs.replace(each[0], issue=0.0) for each in made.values()),))
        seconds = simulate(plan, system).seconds
        low, high = interval(plan, system, seconds)
    bounds = low / seconds, high / seconds
    # Nothing is split here, so it does not matter whether a split was checked.
    of_splits = split_notes(workload, {key: c.features for key, c in timings.features.items()})
    notes = [f"{name}: {note}" for note in timings.notes if note not in of_splits]
    return ColocatedKernel(
        name, system, launches, ", ".join(sources), ", ".join(registers), bounds, notes
    )


def of_requests(requests: Sequence[Request], system: System) -> list[ColocatedKernel]:
    """A kernel with no time, `flops` or `bytes` has waves as long as the others' median one."""
    gpu = system.processor("gpu")
    works = [with_registers(request.work, gpu) for request in requests]
    waves = []
    for request, work in zip(requests, works, strict=True):
        with located(request.name):
            held = blocks_that_fit(EMPTY_SM, block_shares(work, gpu))[0]
        waves.append(math.ceil(work.groups / (held * gpu.units)))
    timed = [r.seconds / count for r, count in zip(requests, waves, strict=True) if r.seconds]
    wave = statistics.median(timed or [NOMINAL_WAVE])
    tenants = []
    for request, work, count in zip(requests, works, waves, strict=True):
        launch = Launch(name=request.name, queue=request.name, work=work, first=False)
        alone, source = cost(launch, system), "given" if request.seconds else ""
        bounds = 1 / (1 + GIVEN_SPREAD), 1 + GIVEN_SPREAD
        if not request.seconds and (work.flops or work.bytes):
            source, plan = "modelled", Plan(((launch,),))
            seconds = simulate(plan, system).seconds
            low, high = interval(plan, system, seconds)
            bounds = low / seconds, high / seconds
        else:
            alone = structs.replace(alone, seconds=request.seconds or count * wave)
        launches = [(launch, _priced(launch, alone, system))]
        registers = "given" if request.work.registers else "assumed"
        tenants.append(ColocatedKernel(request.name, system, launches, source, registers, bounds))
    return tenants
