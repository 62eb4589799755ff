"""`interfere --measure`: the same answer, from runs on this machine."""

from collections.abc import Mapping, Sequence
from itertools import permutations

from msgspec import structs

from hetsim.core.errors import InputError
from hetsim.core.progress import Progress
from hetsim.core.system.files import SystemLike
from hetsim.core.timeline import Timeline
from hetsim.importers.tables.launch_configs import Observed
from hetsim.kernel_costs.stored_profiles import store_profile
from hetsim.measure.harness import Harness
from hetsim.measure.rounds import Rule, exactly
from hetsim.opencl.machine import Machine
from hetsim.studies.interfere import predict
from hetsim.studies.interfere.entries import Entry, Named, profiled_roster
from hetsim.studies.interfere.kernels import launches_of
from hetsim.studies.interfere.measure import Bench
from hetsim.studies.interfere.measured import Medians, alone_of_request, keep_told
from hetsim.studies.interfere.results import Interference, Order, Outcome

RULE = Rule(least=11, most=21, steady=0.02, seconds=20.0)
MAX_MEASURED = 32


def measure(
    entries: Sequence[Entry],
    system: SystemLike | None,
    device: Sequence[str],
    halves: bool,
    rounds: int | None,
    progress: Progress,
) -> tuple[Interference, list[Observed], Harness]:
    """The answer, and the pairs as rows to learn from. Solo times and registers are kept."""
    named = [entry for entry in entries if isinstance(entry, Named)]
    if len(named) < len(entries):
        raise InputError("a table's rows have no source, so they can be predicted but not run")
    if len(named) > MAX_MEASURED:
        raise InputError(f"{len(named)} workloads are past the limit of {MAX_MEASURED} to measure")
    names, workloads = [entry.name for entry in named], [entry.workload for entry in named]
    launches = [len(launches_of(workload)) for workload in workloads]
    rule = RULE if rounds is None else exactly(rounds)
    harness = Harness(system, device, halves)
    has_gpu = "gpu" in harness.machine.devices
    if not has_gpu:
        harness.machine = Machine({"gpu": harness.machine.lead})
        harness.clock_scales = {"gpu": harness.clock_scales.get("cpu", 1.0)}
    bench = Bench(harness)
    for done, workload in enumerate(workloads):
        progress("compiling", done / len(workloads))
        bench.add(workload)
    given = tuple(range(len(names)))
    runs = bench.measure([given, given[::-1], *permutations(given, 2)], rule, progress)
    medians, roster = Medians(names, runs.orders), None
    for workload, profile, told in zip(workloads, runs.profiles, runs.told, strict=True):
        if has_gpu:
            store_profile(profile, workload, harness.system)
            keep_told(workload, harness.name, told)
    if harness.system and has_gpu:
        limits = harness.machine["gpu"].device.limits
        roster = profiled_roster(names, workloads, runs.profiles, runs.told, harness.system, limits)

    def outcome(order: Order) -> Outcome:
        lanes = {f"gpu.{place}": names[index] for place, index in enumerate(order)}
        found = structs.replace(medians.outcome(order), timeline=_named(bench.trace(order), lanes))
        if roster is None:
            return found
        model = predict.predicted(roster, order)
        return structs.replace(found, predicted_seconds=model.seconds, bottleneck=model.bottleneck)

    observed = medians.observed(workloads, runs.told)
    requests = {pair.first.name: pair.first for pair in observed}
    kernels = [alone_of_request(requests[name], n) for name, n in zip(names, launches, strict=True)]
    if roster:
        kernels = [
            structs.replace(predict.alone_of(roster, i), seconds=k.seconds, time_from=k.time_from)
            for i, k in enumerate(kernels)
        ]
    pairs: dict[Order, Outcome] = {o: medians.outcome(o) for o in permutations(given, 2)}
    cells = {k: predict.Cell(o.seconds or 0.0, o.gain, o.overlap) for k, o in pairs.items()}
    results = [outcome(given), outcome(given[::-1])]
    notes = [
        f"medians of {len(medians.rounds[given])} shuffled rounds, by the device's own clock, in "
        "one context; outputs are not checked, as `hetsim run` checks them",
        "the deciding resource and the predicted time are the simulator's, given the solo times"
        if roster
        else "run `hetsim calibrate` on a GPU to have the deciding resource and a predicted time",
        *["this machine has no GPU, so the kernels ran on its CPU"] * (not has_gpu),
    ]
    worse, better = sorted(results, key=lambda result: result.gain)
    answer = Interference(
        system=harness.system.name if harness.system else "this machine",
        title=f"this machine, {harness.name}",
        measured=True,
        kernels=kernels,
        results=results,
        better_order=predict.better_order(results) if better.gain_low > worse.gain_high else (),
        pairs=[outcome(order) for order in predict.recommended(cells)] if names[2:] else (),
        matrix=predict.matrix_of(cells, len(names)) if names[2:] else None,
        notes=[*(harness.system.notes if harness.system else ()), *notes],
    )
    return answer, observed, harness


def _named(timeline: Timeline, lanes: Mapping[str, str]) -> Timeline:
    spans = (structs.replace(s, lane=lanes.get(s.lane, s.lane)) for s in timeline.spans)
    return Timeline(timeline.seconds, tuple(spans))
