"""The GPU's joules for a run of each machine-learning workload, measured against predicted.

    python benchmarks/energy.py -o energy.json                    # needs NVML and a calibration
    python benchmarks/energy.py --from energy.json --system h100  # needs no device

Each case is repeated for a window of `--seconds`. The time between its runs, in which inputs are
restored, is taken off at the resting draw, which is measured again for each workload. The card's
counter includes its side of the link, so the prediction is the GPU's energy plus the link's.
"""

import argparse
import statistics
import sys
from contextlib import suppress
from pathlib import Path

from msgspec import Struct, structs

from hetsim.calibrate.power import EnergyMeter
from hetsim.calibrate.samples import Window
from hetsim.cli.output import print_table, warn
from hetsim.core.errors import DeviceError, HetsimError, InputError, NotApplicableError
from hetsim.core.files import read_record, write_record
from hetsim.core.profile import Profile, fingerprint
from hetsim.core.strategy import Strategy
from hetsim.core.system import System
from hetsim.core.system.files import load_system
from hetsim.core.workload.files import load_workload
from hetsim.kernel_costs.timings import from_profile
from hetsim.measure.harness import BenchmarkCase, Harness, time_together
from hetsim.measure.meters import open_meters
from hetsim.measure.rounds import Rule
from hetsim.model.energy import energy
from hetsim.prediction.predictor import WorkloadPredictor
from hetsim.prediction.search_space import Settings
from hetsim.report.tables import Table

WORKLOADS = ("regression", "kmeans", "knn", "backprop", "conv2d", "conv3d", "winograd", "mlp")
SOLOS = Rule(least=9, most=9, seconds=0.5)
REST = 0.5


class Measured(Struct):
    """One workload: its solo times, the resting draw, and a window of each strategy."""

    profile: Profile
    rest: Window
    windows: list[tuple[Strategy, Window]]


class Record(Struct):
    system: str
    workloads: list[Measured]


def predictor_of(profile: Profile, system: System) -> WorkloadPredictor:
    workload = load_workload(profile.workload, profile.params)
    if fingerprint(workload) != profile.fingerprint:
        warn(f"{workload.name} has changed since it was measured")
    return WorkloadPredictor(workload, system, from_profile(workload, profile, system))


def measure(options: argparse.Namespace) -> tuple[Record, System]:
    harness = Harness(options.system, options.device, options.halves)
    meters, lacking = open_meters(harness.machine)
    if "gpu" not in meters:
        raise DeviceError(f"no meter: {lacking.get('gpu', 'this machine has no GPU')}")
    if harness.system is None:
        raise InputError("this machine has no calibration; run hetsim calibrate")
    record, gauge = Record(harness.system.name, []), EnergyMeter({"gpu": meters["gpu"]})
    for name in options.workloads or WORKLOADS:
        warn(f"{name}...")
        trial = BenchmarkCase(harness, load_workload(name, size=options.size))
        for device in harness.machine.devices:
            with suppress(NotApplicableError):
                trial.add_solo(device)
        time_together([trial], SOLOS)
        modes, _ = predictor_of(trial.profile(), harness.system).strategies(Settings())
        for strategy in modes:
            if "gpu" in strategy.devices and (options.pageable or strategy.host_memory == "pinned"):
                trial.add(strategy, use_reference=False)
        rest = gauge.rest(REST)
        windows = [(s, gauge.window(trial.job(s).run, options.seconds)) for s in trial.times]
        record.workloads.append(Measured(trial.profile(), rest, windows))
        write_record(options.output, record)
    return record, harness.system


def score(record: Record, system: System) -> Table:
    """'power alone' is the error given the measured time; 'flat' is busy power times that time."""
    power = system.processor("gpu").power
    rows, errors = [], []
    for each in record.workloads:
        predictor = predictor_of(each.profile, system)
        for strategy, window in each.windows:
            joules, seconds = window.joules_a_run(each.rest)["gpu"], window.busy / window.runs
            plan, timeline = predictor.simulated(strategy)
            predicted = energy(plan, timeline, system).card
            at_true_time = energy(plan, structs.replace(timeline, seconds=seconds), system).card
            if power is None or predicted is None or at_true_time is None:
                raise InputError(f"{system.name} lacks gpu.power or link.power; calibrate in full")
            ratios = predicted, at_true_time, power.busy * seconds
            errors.append([*(r / joules - 1 for r in ratios), timeline.seconds / seconds - 1])
            rows.append(
                [
                    each.profile.workload,
                    strategy.label,
                    f"{each.rest.watts('gpu'):.0f}",
                    f"{joules / seconds:.0f}",
                    f"{window.busy / window.seconds:.0%}",
                    f"{1e3 * joules:.1f}",
                    f"{1e3 * predicted:.1f}",
                    *(f"{error:+.1%}" for error in errors[-1]),
                ]
            )
    means = [statistics.fmean(map(abs, column)) for column in zip(*errors, strict=True)]
    rows.append(["mean error", *[""] * 6, *(f"{mean:.1%}" for mean in means)])
    numbers = ["rest W", "run W", "in runs", "measured mJ", "predicted mJ"]
    numbers += ["error", "power alone", "flat", "time"]
    return Table(
        above=[f"System: {system.name}"],
        columns=["workload", "mode", *numbers],
        rows=rows,
        right=numbers,
        below=[f"GPU energy, {len(errors)} cases: {means[0]:.1%} mean error."],
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("workloads", nargs="*", help="default: the eight")
    parser.add_argument("-o", "--output", type=Path, default=Path("energy.json"))
    parser.add_argument("--from", dest="record", type=Path, help="score this record again")
    parser.add_argument("--system", help="default: this machine's calibration, or the record's")
    parser.add_argument("--device", action="append", default=[])
    parser.add_argument("--halves", action="store_true", help="let half of the CPU play the GPU")
    parser.add_argument("--size")
    parser.add_argument("--seconds", type=float, default=0.8, help="of work in each window")
    parser.add_argument("--pageable", action="store_true", help="the pageable copy too")
    options = parser.parse_args()
    try:
        if options.record:
            record = read_record(options.record, Record)
            system = load_system(options.system or record.system)
        else:
            record, system = measure(options)
        print_table(score(record, system))
    except HetsimError as error:
        warn(str(error))
        sys.exit(2)


if __name__ == "__main__":
    main()
