"""A real what-if: the H200's measured suite, predicted from the H100 and the two datasheets.

python benchmarks/h200.py [H200_RECORD [H100_RECORD]]

Both are records of `hetsim validate`; with one seed they have the same sizes. Without the second,
the shipped `h100` and its profiles stand in; without either, the shipped `h200` profiles give the
kernels alone. Of the H200's record, only the sizes and strategies go into a prediction.
"""

import argparse
import statistics
from collections.abc import Iterator
from pathlib import Path

from msgspec import structs

from hetsim.core.files import read_record
from hetsim.core.plan import Launch, Plan, Timings
from hetsim.core.system import System, parameters
from hetsim.core.system.files import load_system, parse_system
from hetsim.core.system.target import choose_target
from hetsim.core.workload import Workload
from hetsim.core.workload.files import load_workload, suite
from hetsim.kernel_costs.stored_profiles import measurements
from hetsim.kernel_costs.timings import from_profile, timings_for
from hetsim.model.costs.commands import cost
from hetsim.model.simulator.streams import simulate
from hetsim.strategies.planner import build_plan, solo_plan
from hetsim.studies.validate.record import Instance, Record

FASTER = 4.8 / 3.35
"""Memory bandwidth in NVIDIA's datasheets: 4.8 TB/s (H200 SXM) over 3.35 TB/s (H100 SXM)."""
DATASHEET = {"gpu.memory.bandwidth": f"{FASTER}x", "gpu.memory.capacity": f"{141 / 80}x"}
MEMORY_BOUND = 0.5
"""A kernel is memory-bound if its stated traffic took this share of the H100's bandwidth."""
HOST = ("host.", "link.", "cpu.", "gpu.enqueue.", "gpu.latency.")
"""The parameters that belong to a card's host."""
TELLING = {"cpu.units": 0, "cpu.clock": 0.01, "link.duplex.h2d": 0.1, "link.duplex.d2h": 0.1}
TELLING |= dict.fromkeys(("link.pageable.bandwidth.h2d", "link.pageable.bandwidth.d2h"), 0.15)
"""Two hosts differ if one of these does by more than this share."""

Row = tuple[str, float, list[float]]


def profiled(workload: Workload, h100: System, record: Record | None) -> Timings:
    """The H100's solo times: at this very size if it has them, else rescaled."""
    profiles = (
        [i.profile for i in record.instances if i.workload == workload.name] if record else []
    )
    same = [profile for profile in profiles if profile.params == workload.params]
    if profiles:
        return from_profile(workload, (same or profiles)[0], h100)
    timings = timings_for(workload, workload, choose_target(h100))
    if not any(device == "gpu" for _, device in timings.kernels):
        raise SystemExit(f"{workload.name} has no profile on the H100; give its record")
    return timings


def alone(plan: Plan, system: System) -> dict[str, tuple[float, float]]:
    """For each step, what a profiler would report for a mean launch, and its stated traffic."""
    gpu, launches = system.processor("gpu"), dict[str, list[tuple[float, float]]]()
    for command, times in plan.commands():
        if isinstance(command, Launch):
            seconds = cost(command, system).seconds - gpu.overhead.launch + gpu.kernels.floor
            launches.setdefault(command.step, []).extend([(seconds, command.work.bytes)] * times)
    return {
        step: (statistics.fmean(s for s, _ in timed), statistics.fmean(b for _, b in timed))
        for step, timed in launches.items()
    }


def kernels(instance: Instance, plan: Plan, h100: System, h200: System) -> Iterator[Row]:
    after = alone(plan, h200)
    for step, (before, traffic) in alone(plan, h100).items():
        bound = traffic / before >= MEMORY_BOUND * h100.processor("gpu").bandwidth
        measured = instance.profile.kernels["gpu"][step].seconds
        for group in ("all", "memory-bound" if bound else "others"):
            yield group, measured, [after[step][0], before, before / FASTER]


def runs(
    instance: Instance, workload: Workload, timings: Timings, h100: System, h200s: list[System]
) -> Iterator[Row]:
    shorter = {
        key: structs.replace(timing, seconds=timing.seconds / FASTER ** (key[1] == "gpu"))
        for key, timing in timings.kernels.items()
    }
    by_bandwidth = structs.replace(timings, kernels=shorter)
    for case in instance.cases:
        strategy = case.strategy
        plan = build_plan(workload, strategy, timings)
        before = simulate(plan, h100).seconds
        scaled = simulate(build_plan(workload, strategy, by_bandwidth), h100).seconds
        ours, *rehoused = (simulate(plan, system).seconds for system in h200s)
        memory = f", {strategy.host_memory}" if strategy.mode in ("copy", "streams") else ""
        guesses = [ours, before, before / FASTER, scaled, *rehoused]
        alone_on_gpu = [] if "cpu" in strategy.devices else ["all without the CPU"]
        for group in ("all", *alone_on_gpu, strategy.mode + memory):
            yield group, statistics.median(case.times), guesses


def host_differences(first: System, second: System) -> Iterator[str]:
    for key, allowed in TELLING.items():
        one, other = parameters.get(first, key), parameters.get(second, key)
        if one and other and abs(other / one - 1) > allowed:
            yield f"{key} is {other / one:.2f}x the H100's"


def show(title: str, columns: list[str], rows: list[Row]) -> None:
    print(f"\n{title:32}cases  " + "  ".join(f"{column:>6}" for column in columns))
    for group in sorted({row[0] for row in rows}):
        errors_in_group = [
            [abs(g / real - 1) for g in guesses] for name, real, guesses in rows if name == group
        ]
        means = zip(columns, map(statistics.fmean, zip(*errors_in_group, strict=True)), strict=True)
        print(
            f"  {group:30}{len(errors_in_group):5}  "
            + "  ".join(f"{m:{max(6, len(c))}.1%}" for c, m in means)
        )


def main(h200_file: Path | None, h100_file: Path | None) -> None:
    record = read_record(h100_file, Record) if h100_file else None
    h100 = parse_system(record.system) if record else load_system("h100")
    h200s = [parameters.assign(h100, DATASHEET, "datasheet")]
    if h200_file:
        measured = read_record(h200_file, Record)
        real, instances = parse_system(measured.system), list(measured.instances)
    else:
        real = load_system("h200")
        profiles = [
            m.profile
            for name in suite()
            for m in measurements(load_workload(name))
            if m.profile.machine == real.machine
        ]
        instances = [Instance(profile.workload, profile, ()) for profile in profiles]
    if differences := list(host_differences(h100, real)):
        host = {
            key: value
            for key, value in parameters.numeric_values(real).items()
            if key.startswith(HOST)
        }
        shared = {
            key: value for key, value in host.items() if parameters.get(h100, key) is not None
        }
        h200s.append(parameters.replaced(h200s[0], shared))
    solo, whole = list[Row](), list[Row]()
    for instance in instances:
        workload = load_workload(instance.workload, instance.profile.params)
        timings = profiled(workload, h100, record)
        solo += kernels(instance, solo_plan(workload, "gpu", timings), h100, h200s[0])
        whole += runs(instance, workload, timings, h100, h200s)
    columns = ["hetsim", "unchanged H100", "all by bandwidth"]
    print(f"{real.processor('gpu').name} from {h100.processor('gpu').name}: mean error")
    show("Kernels alone", columns, solo)
    if whole:
        more = ["kernels by bandwidth", *(["in its own host"] if differences else [])]
        show("End to end", columns + more, whole)
    if not differences:
        print("\nThe two hosts are alike.")
        return
    print(f"\nThe hosts differ: in the H200's, {'; '.join(differences)}.")
    if whole:
        print("End-to-end errors therefore mix the host with the card. 'in its own host' takes the")
        print("host, link and CPU from the H200's calibration: it is for diagnosis only.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("h200", type=Path, nargs="?")
    parser.add_argument("h100", type=Path, nargs="?")
    arguments = parser.parse_args()
    main(arguments.h200, arguments.h100)
