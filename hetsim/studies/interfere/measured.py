"""Summarises measured runs of concurrent kernels. Nothing here needs a device."""

from collections.abc import Mapping, Sequence
from statistics import median

from msgspec import Struct, field, structs

from hetsim.core.profile import Profile
from hetsim.core.system import System, parameters
from hetsim.core.workload import Workload
from hetsim.importers.tables.launch_configs import Observed, Request
from hetsim.kernel_costs.analysis import Analysis
from hetsim.kernel_costs.timings import from_profile
from hetsim.measure.rounds import uncertainty
from hetsim.studies.interfere.kernels import DriverReport, launches_of, of_workload
from hetsim.studies.interfere.predict import outcome_of
from hetsim.studies.interfere.results import GAIN, InterferenceOutcome, Order
from hetsim.studies.interfere.together import ConcurrentRun, KernelSet


class Measurements(Struct, frozen=True):
    """Everything that was measured of some workloads."""

    profiles: Sequence[Profile]  # each workload's kernel times, alone
    driver_reports: Sequence[DriverReport] = field(name="told")  # its registers and local memory
    orders: Sequence[tuple[Order, Sequence[ConcurrentRun]]]  # each launch order's run in each round


class Medians:
    """The median run of each launch order. `orders` must include each workload by itself."""

    def __init__(
        self, names: Sequence[str], orders: Sequence[tuple[Order, Sequence[ConcurrentRun]]]
    ) -> None:
        self.names, self.rounds = names, dict(orders)
        self.solo_seconds = [self.run((index,)).seconds for index in range(len(names))]

    def run(self, order: Order) -> ConcurrentRun:
        rounds = self.rounds[order]
        taken = tuple(map(median, zip(*(each.taken for each in rounds), strict=True)))
        seconds, overlap = median(r.seconds for r in rounds), median(r.overlap for r in rounds)
        if later := order[1:]:
            # NVIDIA's driver reports a kernel as started while its blocks still wait for an SM. So
            # count only the overlap that the times prove: the work that the later kernels did
            # before the first one ended, or else the time that was saved.
            done_early = sum(self.solo_seconds[index] for index in later) - (seconds - taken[0])
            saved = sum(self.solo_seconds[index] for index in order) - seconds
            overlap = min(overlap, max(0.0, done_early, saved) / len(later))
        return ConcurrentRun(seconds, taken, overlap)

    def outcome(self, order: Order) -> InterferenceOutcome:
        run, solo = self.run(order), {self.names[i]: self.solo_seconds[i] for i in order}
        noise = 1 + uncertainty([each.seconds for each in self.rounds[order]])
        return outcome_of(solo, run, sum(solo.values()), run.seconds / noise, run.seconds * noise)

    def observed(
        self, workloads: Sequence[Workload], reports: Sequence[DriverReport]
    ) -> list[Observed]:
        """Each pair as a row to train on. A workload is described by its largest launch."""
        requests = []
        for name, workload, report, seconds in zip(
            self.names, workloads, reports, self.solo_seconds, strict=True
        ):
            largest = max(launches_of(workload), key=lambda c: (c.work.flops, c.work.bytes))
            registers, local_memory = report[largest.step]
            work = structs.replace(largest.work, registers=registers, local_memory=local_memory)
            requests.append(Request(name, work, seconds))
        pairs = {order: self.outcome(order) for order in self.rounds if len(order) == 2}
        return [
            Observed(requests[i], requests[j], pair.overlap, pair.gain >= GAIN, pair.seconds)
            for (i, j), pair in pairs.items()
        ]


def profiled_kernel_set(
    names: Sequence[str],
    workloads: Sequence[Workload],
    measurements: Measurements,
    system: System,
    sm_limits: Mapping[str, int],
    exact: bool = False,
) -> KernelSet:
    """The workloads, ready to simulate with the solo times that were measured on `system`.

    The device's `sm_limits` fill in those that the system does not state. With `exact`, built-in
    workloads are analysed at their own parameters, as others always are.
    """
    limits = {f"gpu.groups.{name}": value for name, value in sm_limits.items()}
    unstated = {key: value for key, value in limits.items() if not parameters.get(system, key)}
    system = parameters.replaced(system, unstated)
    kernels = []
    for name, workload, profile, report in zip(
        names, workloads, measurements.profiles, measurements.driver_reports, strict=True
    ):
        timings = from_profile(workload, profile, system, Analysis(workload, exact=exact))
        kernels.append(of_workload(name, workload, system, timings, report))
    return KernelSet(kernels)
