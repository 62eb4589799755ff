"""Where to run a workload: on the CPU, on the GPU, or split between them."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import msgspec
from msgspec import Struct, structs

from hetsim.core.errors import InputError, unknown
from hetsim.core.expressions import Expression, Number
from hetsim.core.progress import Progress, silent
from hetsim.core.runtime import Shown
from hetsim.core.strategy import Strategy
from hetsim.core.system.files import SystemLike
from hetsim.core.system.target import choose_target
from hetsim.core.workload.files import WorkloadLike, load_workload
from hetsim.prediction.predictor import Predictor
from hetsim.prediction.results import Answer
from hetsim.prediction.search_space import Settings
from hetsim.studies.map.choice import DEVICES, PLACES, DeviceComparison, Place, Verdict
from hetsim.studies.map.crossover import Flip, flips, ladder, size_parameter
from hetsim.studies.map.ladder_costs import LadderCosts


class Point(Struct, frozen=True):
    """The answer at one `size`, and each place's seconds with the ends of their interval."""

    size: Number
    choice: Place
    close: bool
    seconds: Mapping[Place, tuple[float, float, float]]


class Placement(Shown, frozen=True, kw_only=True):
    """The `verdict`, and `alone` the one among single devices. `answer` has a result a place.

    As the parameter `vary` moves over the `curve`, the verdict changes at the `flips`, and the
    faster single device at the `crossovers`. A system that was rewired to share its GPU's memory
    also has the verdict `at_host_bandwidth`, where that memory is only as fast as the host's.
    """

    verdict: Verdict
    alone: Verdict
    at_host_bandwidth: Verdict | None
    reason: str
    vary: str | None
    flips: Sequence[Flip]
    crossovers: Sequence[Flip]
    curve: Sequence[Point]
    answer: Answer

    @property
    def choice(self) -> Place:
        return self.verdict.choice

    def to_dict(self) -> dict[str, Any]:
        own = structs.asdict(self.verdict) | structs.asdict(self)
        del own["answer"], own["verdict"]
        data: dict[str, Any] = msgspec.to_builtins(own)
        return data | self.answer.to_dict()


def map(
    workload: WorkloadLike,
    *,
    system: SystemLike | None = None,
    arch: str | None = None,
    gpu: SystemLike | None = None,
    set: Mapping[str, object] | None = None,
    params: Mapping[str, Expression] | None = None,
    size: str | None = None,
    host_memory: str | None = None,
    gpu_mode: str | None = None,
    split: bool = True,
    vary: str | None = None,
    progress: Progress = silent,
) -> Placement:
    """CPU, GPU or a split, from inputs on the host to results on the host. Needs no driver.

    The GPU is used in its best mode, unless `gpu_mode` names one. `vary` is the parameter along
    which the answer's flips are sought: by default the one that the work divides along.
    """
    if host_memory == "pageable" and gpu_mode == "zero-copy":
        raise InputError("zero-copy works on mapped memory, so it cannot be pageable")
    settings = Settings(host_memory=host_memory, gpu_mode=gpu_mode)
    target, declared = choose_target(system, arch, gpu, set), load_workload(workload)
    loaded = load_workload(declared, params, size)
    if vary is not None and vary not in loaded.params:
        raise unknown("parameter", vary, loaded.params)
    if vary is not None and loaded.params[vary] <= 0:
        raise InputError(f"--vary goes by factors, so {vary} must be above zero")
    name = vary or size_parameter(loaded)
    costs = LadderCosts(loaded, declared, target, name, progress)

    def contest_at(value: Number, among: Iterable[Strategy]) -> DeviceComparison:
        sized = load_workload(loaded, {str(name): value})
        return DeviceComparison(
            Predictor(sized, target.system, costs.at(sized)), settings, split, among
        )

    here = DeviceComparison(Predictor(loaded, target.system, costs.here), settings, split)
    rungs = ladder(loaded.params[name], here, contest_at, progress) if name else {}
    crossovers = flips(rungs, DEVICES, contest_at)
    results = [here.result(place) for place in here.ranked(PLACES)]
    sources = here.predictor.kernel_times(list(here.best.values()))
    slow = target.slow_memory and Predictor(loaded, target.slow_memory, here.predictor.timings)
    return Placement(
        verdict=here.verdict(),
        alone=here.verdict(DEVICES),
        at_host_bandwidth=DeviceComparison(slow, settings, split).verdict() if slow else None,
        reason=here.reason(),
        vary=name,
        flips=flips(rungs, PLACES, contest_at) if split else crossovers,
        crossovers=crossovers,
        curve=[_point(value, each) for value, each in rungs.items()],
        answer=Answer(
            system=target.system.name,
            title=target.title,
            workload=loaded.name,
            params=loaded.params,
            results=results,
            skipped={str(place): why for place, why in here.skipped.items()},
            kernel_times=sources,
            warnings=costs.here.notes,
            notes=target.system.notes,
        ),
    )


def _point(size: Number, contest: DeviceComparison) -> Point:
    verdict, results = contest.verdict(), {p: contest.result(p) for p in contest.ranked(PLACES)}
    seconds = {place: (r.seconds, r.low, r.high) for place, r in results.items()}
    return Point(size, verdict.choice, verdict.close, seconds)
