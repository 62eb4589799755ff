"""`interfere --measure`: runs the workloads' kernels on this machine, alone and together."""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import permutations

from msgspec import structs

from hetsim.core.errors import InputError
from hetsim.core.plan import Allocation, Command, Fill, Launch, Plan, Wait, unrolled
from hetsim.core.progress import Progress, silent
from hetsim.core.system.files import SystemLike
from hetsim.core.timeline import Timeline
from hetsim.core.workload import Workload
from hetsim.importers.tables.launch_configs import Observed, Request
from hetsim.kernel_costs.stored_profiles import store_profile
from hetsim.measure.harness import BenchmarkCase, Harness
from hetsim.measure.rounds import Rule, exactly, time_cases
from hetsim.opencl.executor import Job
from hetsim.opencl.machine import Machine
from hetsim.opencl.memory import Arena, Block
from hetsim.strategies.planner import solo_plan
from hetsim.studies.interfere import predict
from hetsim.studies.interfere.entries import Entry, NamedWorkload, store_driver_report
from hetsim.studies.interfere.kernels import launches_of
from hetsim.studies.interfere.measured import Measurements, Medians, profiled_kernel_set
from hetsim.studies.interfere.results import Alone, Interference, InterferenceOutcome, Order
from hetsim.studies.interfere.together import ConcurrentRun, round_robin, summarise

RULE = Rule(least=11, most=21, steady=0.02, seconds=20.0)
MAX_MEASURED = 32


class _CombinedArena(Arena):
    """The buffers of several workloads. A prefix on each name keeps the workloads apart."""

    def __init__(self, harness: Harness) -> None:
        super().__init__(harness.machine, {})
        self._owners: dict[Block, Arena] = {}

    def adopt(self, prefix: str, arena: Arena, allocation: Allocation) -> Allocation:
        """Make one of `arena`'s allocations available here, and return it under its new name."""
        renamed = structs.replace(allocation, name=prefix + allocation.name)
        block = self._blocks[renamed] = arena.block(allocation)
        self._owners[block] = arena
        return renamed

    def restore(self, block: Block) -> None:
        self._owners[block].restore(block)


class ResidentWorkloads:
    """Workloads whose data is already on the GPU, so that their kernels can run in any order."""

    def __init__(self, harness: Harness) -> None:
        self.harness = harness
        self.cases: list[BenchmarkCase] = []  # one benchmark case for each workload
        self._arena = _CombinedArena(harness)
        self._commands: list[list[Launch | Fill]] = []  # of each workload
        self._allocations: list[list[Allocation]] = []  # of each workload
        self._jobs: dict[Order, Job] = {}

    def add(self, workload: Workload) -> None:
        """Compile a workload and run it once, which leaves its data on the GPU."""
        case, prefix = BenchmarkCase(self.harness, workload), f"{len(self.cases)}/"
        plan = solo_plan(workload, "gpu")
        prefixed = {
            prefix + k: structs.replace(a, name=prefix + k) for k, a in plan.allocations.items()
        }
        self._arena.require_room(Plan((), prefixed))
        case.add_solo("gpu")
        allocations = [self._arena.adopt(prefix, case.arena, a) for a in plan.allocations.values()]
        commands: list[Launch | Fill] = []
        for command in unrolled(plan.threads[0]):
            if isinstance(command, Launch) and command.call:
                args = tuple(prefix + a if isinstance(a, str) else a for a in command.call.args)
                call = structs.replace(command.call, args=args)
                commands.append(structs.replace(command, call=call))
            elif isinstance(command, Fill):  # a kernel may rely on a counter being cleared first
                commands.append(
                    structs.replace(command, allocation=f"{prefix}{command.allocation}")
                )
        self.cases.append(case)
        self._commands.append(commands)
        self._allocations.append(allocations)

    def trace(self, order: Order) -> Timeline:
        """Run these workloads' kernels once. The n-th one in the order uses the queue `gpu.n`."""
        if order not in self._jobs:
            queues = _queues(order)
            commands: tuple[Command, ...] = round_robin(
                [structs.replace(c, queue=queue, after=()) for c in self._commands[index]]
                for queue, index in zip(queues, order, strict=True)
            )
            allocations = {a.name: a for index in order for a in self._allocations[index]}
            plan = Plan(((*commands, Wait(name="wait", queues=queues)),), allocations)
            self._jobs[order] = Job(plan, self._arena)
        return self._jobs[order].trace(self.harness.clock_scales)

    def measure(
        self, orders: Sequence[Order], rule: Rule, progress: Progress = silent
    ) -> Measurements:
        """Time each workload alone and each of the `orders`, in shuffled rounds."""
        gpu = self.harness.machine["gpu"]
        driver_reports = []
        for commands in self._commands:
            calls = {c.step: c.call for c in commands if isinstance(c, Launch) and c.call}
            driver_reports.append({step: gpu.request(call) for step, call in calls.items()})
        runs: dict[Order, list[ConcurrentRun]] = {(i,): [] for i in range(len(self.cases))}
        runs |= {order: [] for order in orders}

        def run_once(order: Order) -> float:
            runs[order].append(summarise(self.trace(order).spans, _queues(order)))
            return runs[order][-1].seconds

        timers = [timer for case in self.cases for timer in case.timers()]
        timers += [partial(run_once, order) for order in runs]
        time_cases(dict(enumerate(timers)), rule, progress)
        profiles = [case.profile() for case in self.cases]
        return Measurements(profiles, driver_reports, list(runs.items()))


def _queues(order: Order) -> tuple[str, ...]:
    return tuple(f"gpu.{position}" for position in range(len(order)))


def measure(
    entries: Sequence[Entry],
    system: SystemLike | None,
    device: Sequence[str],
    halves: bool,
    rounds: int | None,
    progress: Progress,
) -> tuple[Interference, list[Observed], Harness]:
    """Measure the workloads, and return the answer, the pairs as rows to train on, and the harness.

    Solo times and the driver's register counts are stored for later predictions.
    """
    named = [entry for entry in entries if isinstance(entry, NamedWorkload)]
    if len(named) < len(entries):
        raise InputError("a table's rows have no source, so they can be predicted but not run")
    if len(named) > MAX_MEASURED:
        raise InputError(f"{len(named)} workloads are past the limit of {MAX_MEASURED} to measure")
    names, workloads = [entry.name for entry in named], [entry.workload for entry in named]
    launch_counts = [len(launches_of(workload)) for workload in workloads]
    rule = RULE if rounds is None else exactly(rounds)
    harness = Harness(system, device, halves)
    has_gpu = "gpu" in harness.machine.devices
    if not has_gpu:
        harness.machine = Machine({"gpu": harness.machine.lead})
        harness.clock_scales = {"gpu": harness.clock_scales.get("cpu", 1.0)}
    resident = ResidentWorkloads(harness)
    for done, workload in enumerate(workloads):
        progress("compiling", done / len(workloads))
        resident.add(workload)
    given = tuple(range(len(names)))
    measured = resident.measure([given, given[::-1], *permutations(given, 2)], rule, progress)
    medians, kernel_set = Medians(names, measured.orders), None
    if has_gpu:
        for workload, profile, report in zip(
            workloads, measured.profiles, measured.driver_reports, strict=True
        ):
            store_profile(profile, workload, harness.system)
            store_driver_report(workload, harness.name, report)
        if harness.system:
            limits = harness.machine["gpu"].device.limits
            kernel_set = profiled_kernel_set(names, workloads, measured, harness.system, limits)

    def outcome(order: Order) -> InterferenceOutcome:
        lanes = dict(zip(_queues(order), (names[index] for index in order), strict=True))
        timeline = _with_lanes_renamed(resident.trace(order), lanes)
        result = structs.replace(medians.outcome(order), timeline=timeline)
        if kernel_set is None:
            return result
        model = predict.predicted(kernel_set, order)
        return structs.replace(result, predicted_seconds=model.seconds, bottleneck=model.bottleneck)

    observed = medians.observed(workloads, measured.driver_reports)
    if kernel_set:
        kernels = [
            structs.replace(predict.alone_of(kernel_set, i), seconds=solo, time_from="measured")
            for i, solo in enumerate(medians.solo_seconds)
        ]
    else:
        requests = {pair.first.name: pair.first for pair in observed}
        kernels = list(map(_alone_uncalibrated, (requests[name] for name in names), launch_counts))
    pairs: dict[Order, InterferenceOutcome] = {
        order: medians.outcome(order) for order in permutations(given, 2)
    }
    cells = {order: predict.Cell(p.seconds or 0.0, p.gain, p.overlap) for order, p in pairs.items()}
    results = [outcome(given), outcome(given[::-1])]
    worse, better = sorted(results, key=lambda result: result.gain)
    answer = Interference(
        system=harness.system.name if harness.system else "this machine",
        title=f"this machine, {harness.name}",
        measured=True,
        kernels=kernels,
        results=results,
        better_order=predict.better_order(results) if better.gain_low > worse.gain_high else (),
        pairs=[outcome(order) for order in predict.recommended(cells)] if len(names) > 2 else (),
        matrix=predict.matrix_of(cells, len(names)) if len(names) > 2 else None,
        notes=_notes(harness, len(medians.rounds[given]), has_gpu),
    )
    return answer, observed, harness


def _notes(harness: Harness, rounds: int, has_gpu: bool) -> list[str]:
    notes = [
        *(harness.system.notes if harness.system else ()),
        f"times are medians of {rounds} shuffled rounds in one context, by the device's own clock; "
        "outputs are not checked here, but `hetsim run` checks them",
    ]
    if harness.system and has_gpu:
        notes.append("the limiting resource and the predicted time are simulated from solo times")
    else:
        notes.append(
            "run `hetsim calibrate` on a GPU to get the limiting resource and a prediction"
        )
    if not has_gpu:
        notes.append("this machine has no GPU, so the kernels ran on its CPU")
    return notes


def _alone_uncalibrated(request: Request, launches: int) -> Alone:
    """A workload's solo run, without its occupancy, which needs a calibrated system."""
    work = request.work
    return Alone(
        name=request.name,
        seconds=request.seconds,
        time_from="measured",
        launches=launches,
        groups=round(work.groups),
        group_size=work.group_size,
        registers=work.registers,
        registers_from="driver" if work.registers else "unknown",
        local_memory=work.local_memory,
    )


def _with_lanes_renamed(timeline: Timeline, lanes: Mapping[str, str]) -> Timeline:
    spans = (structs.replace(s, lane=lanes.get(s.lane, s.lane)) for s in timeline.spans)
    return Timeline(timeline.seconds, tuple(spans))
