"""What measured runs show, beside what the simulator makes of the same solo times."""

from collections.abc import Mapping, Sequence
from statistics import median

from msgspec import Struct, structs

from hetsim.core.errors import InputError
from hetsim.core.expressions import Number
from hetsim.core.files import read_record, write_record
from hetsim.core.store import user_folder
from hetsim.core.system import System
from hetsim.core.workload import Workload
from hetsim.importers.tables.launch_configs import Observed, Request
from hetsim.kernel_costs.keys import launch_key
from hetsim.measure.rounds import uncertainty
from hetsim.studies.interfere.kernels import Told, launches_of
from hetsim.studies.interfere.predict import outcome_of
from hetsim.studies.interfere.results import Alone, Order, Outcome
from hetsim.studies.interfere.together import GAIN, Joint


class Medians:
    """The rounds of each order, among which is each workload's alone."""

    def __init__(
        self, names: Sequence[str], orders: Sequence[tuple[Order, Sequence[Joint]]]
    ) -> None:
        self.names, self.rounds = names, dict(orders)
        self.alone = [self.joint((index,)).seconds for index in range(len(names))]

    def joint(self, order: Order) -> Joint:
        rounds = self.rounds[order]
        taken = tuple(map(median, zip(*(each.taken for each in rounds), strict=True)))
        seconds, overlap = median(r.seconds for r in rounds), median(r.overlap for r in rounds)
        if order[1:]:
            # NVIDIA's clock starts a kernel that is still waiting for room. What the others got
            # done before the first one ended is the overlap that the times themselves prove.
            done = sum(self.alone[index] for index in order[1:]) - (seconds - taken[0])
            saved = sum(self.alone[index] for index in order) - seconds
            overlap = min(overlap, max(0.0, done, saved) / len(order[1:]))
        return Joint(seconds, taken, overlap)

    def outcome(self, order: Order) -> Outcome:
        both, alone = self.joint(order), {self.names[index]: self.alone[index] for index in order}
        spread = 1 + uncertainty([each.seconds for each in self.rounds[order]])
        span = both.seconds / spread, both.seconds * spread
        return outcome_of(alone, both, sum(alone.values()), span)

    def observed(self, workloads: Sequence[Workload], told: Sequence[Told]) -> list[Observed]:
        """Each pair as a row to learn from. A workload's request is that of its largest launch."""
        requests = []
        for name, workload, steps, seconds in zip(
            self.names, workloads, told, self.alone, strict=True
        ):
            main = max(launches_of(workload), key=lambda c: (c.work.flops, c.work.bytes))
            registers, local = steps[main.step]
            work = structs.replace(main.work, registers=registers, local_memory=local)
            requests.append(Request(name, work, seconds))
        pairs = {order: self.outcome(order) for order in self.rounds if len(order) == 2}
        return [
            Observed(requests[i], requests[j], o.overlap, o.gain >= GAIN, o.seconds)
            for (i, j), o in pairs.items()
        ]


def alone_of_request(request: Request, launches: int) -> Alone:
    """Where no calibration describes the units."""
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


class _Kept(Struct, frozen=True):
    machine: str
    params: Mapping[str, Number]
    steps: Told


def keep_told(workload: Workload, machine: str, told: Told) -> None:
    """Later predictions for this machine, at these parameters, use the driver's figures."""
    file = user_folder() / "registers" / f"{launch_key(workload)}.json"
    write_record(file, _Kept(machine, workload.params, told))


def kept_told(workload: Workload, system: System) -> Told:
    if not (system.machine and all(step.source for step in workload.kernels().values())):
        return {}
    try:
        kept = read_record(user_folder() / "registers" / f"{launch_key(workload)}.json", _Kept)
    except InputError:
        return {}
    return kept.steps if (kept.machine, kept.params) == (system.machine, workload.params) else {}
