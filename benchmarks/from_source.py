"""Kernel times predicted from source against measured ones, beside the plain roofline.

python benchmarks/from_source.py h100 h200            the profiles that ship with these systems
python benchmarks/from_source.py h100 --extract       analyse the source at each size
python benchmarks/from_source.py h100 h200 --carry    rescale the first's times to the second
python benchmarks/from_source.py h100 --extract --held-out    the kernels of benchmarks/held_out/

A case is one workload at one size, and its time is that of all its launches, each as a profiler
reports it. The roofline gets the flops and bytes that the workload states, the same peaks, and
the same fixed time for each launch: that of the calibration's empty kernel on an idle device, and
`overhead.launch`, if that is less, for one that the host issues while another still runs.
"""

import argparse
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import product
from pathlib import Path
from statistics import fmean, median
from typing import NamedTuple

import hetsim
from hetsim.calibrate.samples import Samples
from hetsim.core.files import read_record
from hetsim.core.plan import Launch, Plan, Timings, unrolled
from hetsim.core.profile import Profile, Profiles, fingerprint
from hetsim.core.system import Processor, System, parameters
from hetsim.core.system.files import find_system
from hetsim.core.workload import DeviceKind, Workload
from hetsim.core.workload.files import load_workload
from hetsim.kernel_costs.analysis import counted_steps
from hetsim.kernel_costs.timings import from_profile
from hetsim.model.kernel.time import kernel_time
from hetsim.model.uncertainty import ENDS, kernel_scale
from hetsim.strategies.planner import solo_plan
from hetsim.studies.validate.record import Record

DEVICES: tuple[DeviceKind, ...] = ("gpu", "cpu")


class Times(NamedTuple):
    measured: float
    model: float
    baseline: float
    low: float
    high: float

    def error(self, which: str = "model") -> float:
        return float(getattr(self, which) / self.measured - 1)


Case = dict[str, Times]


def seconds(launch: Launch, system: System) -> float:
    processor = system.processor(launch.device)
    bandwidth = min(processor.bandwidth, system.memory_of(launch.device)[1].bandwidth)
    return kernel_time(launch.work, launch.timing, processor, bandwidth, None).seconds


def roofline(launch: Launch, system: System) -> float:
    processor, work = system.processor(launch.device), launch.work
    return max(work.flops / processor.rate(work.precision), work.bytes / processor.bandwidth)


def launches(plan: Plan) -> list[Launch]:
    return [command for command in unrolled(plan.threads[0]) if isinstance(command, Launch)]


def as_profiled(name: str) -> System:
    """The system, with the launch floor of a lone kernel in place of that of a queued one."""
    samples = read_record(find_system(name).with_suffix(".samples.json.gz"), Samples)
    floors = {
        f"{each.recipe.settings['device']}.kernels.floor": each.median
        for each in samples.series
        if each.recipe.probe == "memory.empty" and each.recipe.settings["groups"] == 1
    }
    return parameters.replaced(hetsim.load_system(name), floors)


def with_floors(bodies: Iterable[float], processor: Processor) -> Iterator[float]:
    """What a profiler reports for launches that the host issues as fast as it can."""
    backlog, floor = 0.0, processor.kernels.floor
    for body in bodies:
        whole = body + (min(floor, processor.overhead.launch) if backlog else floor)
        backlog = max(0.0, backlog + whole - processor.enqueue.launch)
        yield whole


def scored(
    workload: Workload, profile: Profile, system: System, device: DeviceKind, given: Timings | None
) -> Case:
    """Each step's times over all its launches. With `given` times, the baseline has no source."""
    timings = given or Timings(features=counted_steps(workload))
    if not timings.features:
        raise SystemExit(f"{workload.name} has no features: use --extract")
    processor = system.processor(device)
    known = launches(solo_plan(workload, device, timings))
    plain = launches(solo_plan(workload, device, Timings(timings.kernels)))
    bodies = [seconds(launch, system) for launch in known]
    baselines = with_floors([(seconds if given else roofline)(x, system) for x in plain], processor)
    steps: dict[str, Counter[str]] = defaultdict(Counter)
    for launch, body, whole, baseline in zip(
        known, bodies, with_floors(bodies, processor), baselines, strict=True
    ):
        ends = (whole + body * (kernel_scale(system, bound, launch) - 1) for bound in ENDS)
        once = Times(profile.kernels[device][launch.step].seconds, whole, baseline, *ends)
        steps[f"{launch.step} {launch.name}"].update(once._asdict())
    return {step: Times(**sums) for step, sums in steps.items()}


def report(title: str, cases: Sequence[tuple[str, Case]], baseline: str, verbose: bool) -> None:
    whole = [(name, Times(*map(sum, zip(*case.values(), strict=True)))) for name, case in cases]
    steps = [step for _, case in cases for step in case.values()]
    print(f"{title}: {len(cases)} cases of {len(dict(cases))} workloads")
    for label, times in (("cases", [t for _, t in whole]), (f"{len(steps)} steps", steps)):
        errors = [abs(each.error()) for each in times]
        print(
            f"  {label:<10} mean {fmean(errors):.1%}, median {median(errors):.1%}, "
            f"worst {max(errors):.0%}; {baseline} "
            f"{fmean(abs(each.error('baseline')) for each in times):.1%}; "
            f"{fmean(each.low <= each.measured <= each.high for each in times):.0%} in the interval"
        )
    for name in dict(cases) if verbose else ():
        errors_of = " ".join(f"{t.error():+5.0%}" for other, t in whole if other == name)
        print(f"    {name:<14}{errors_of}")


def profiles_in(file: Path) -> Sequence[Profile]:
    """Those of a file of profiles or, if it is gzipped, of a validation's record."""
    if file.suffix == ".gz":
        return [instance.profile for instance in read_record(file, Record).instances]
    return read_record(file, Profiles).profiles


def measured(
    name: str, files: Sequence[Path] | None, named: Mapping[str, Workload]
) -> Iterator[tuple[Workload, Profile]]:
    files = files or [find_system(name).with_suffix(".profiles.json")]
    for profile in (profile for file in files for profile in profiles_in(file)):
        workload = load_workload(named.get(profile.workload, profile.workload), profile.params)
        if fingerprint(workload) != profile.fingerprint:
            raise SystemExit(f"{workload.name} has changed since it was profiled")
        yield workload, profile


def carry(first: str, second: str, files: Sequence[Path] | None, verbose: bool) -> None:
    """`files` has one for each system. The baseline rescales by the stated flops and bytes."""
    there, here = as_profiled(first), as_profiled(second)
    known = {(w.name, str(w.params)): p for w, p in measured(first, files and files[:1], {})}
    cases = [
        (w.name, scored(w, profile, here, "gpu", from_profile(w, known[key], there)))
        for w, profile in measured(second, files and files[1:], {})
        if (key := (w.name, str(w.params))) in known
    ]
    report(f"{first}'s times rescaled to {second}", cases, "without source", verbose)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("systems", nargs="+")
    parser.add_argument("--profiles", type=Path, nargs="+", help="or validation records")
    parser.add_argument("--workload", nargs="*", default=[], help="files that the profiles name")
    parser.add_argument("--held-out", action="store_true", help="read SYSTEM.held-out.json")
    parser.add_argument("--extract", action="store_true")
    parser.add_argument("--carry", action="store_true")
    parser.add_argument("--each", action="store_true", help="list each workload's errors")
    options = parser.parse_args()
    if options.carry:
        carry(options.systems[0], options.systems[-1], options.profiles, options.each)
        return
    files = [*Path(__file__).parent.glob("held_out/*/workload.py"), *options.workload]
    named = {workload.name: workload for workload in map(load_workload, files)}
    for name in options.systems:
        beside = [find_system(name).with_suffix(".held-out.json")] if options.held_out else None
        system = as_profiled(name)
        profiles = list(measured(name, options.profiles or beside, named))
        for workload, _ in profiles if options.extract else ():
            hetsim.features(workload)
        for device, default in product(DEVICES, (False, True)):
            cases = [
                (w.name, scored(w, p, system, device, None))
                for w, p in profiles
                if p.kernels.get(device)
                and (w.params == load_workload(named.get(w.name, w.name)).params) == default
            ]
            if cases:
                title = f"{system.name} {device.upper()}, {'default' if default else 'drawn'} sizes"
                report(title, cases, "roofline", options.each)


if __name__ == "__main__":
    main()
