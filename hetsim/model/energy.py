"""The joules of a run: each part's resting draw throughout, and more for what it does.

What a part does is summed from the plan, so loops count in full however they were simulated, and
a command that contention slows takes no more energy but for the longer rest of the others.
"""

from collections import Counter
from typing import Any

from msgspec import Struct

from hetsim.core.plan import Command, Copy, Fill, Launch, Plan
from hetsim.core.system import Power, System
from hetsim.core.timeline import Timeline
from hetsim.core.workload import DeviceKind
from hetsim.model.arithmetic import larger, smaller
from hetsim.model.costs.commands import D2H, H2D, UNITS, cost, cost_key


class Energy(Struct, frozen=True):
    """Joules. A part whose power is unknown is None, and so is the `total` then.

    A GPU or link that the system lacks takes none. A card's own meter reads `gpu` plus `link`.
    """

    gpu: float | None
    cpu: float | None
    link: float | None
    total: float | None

    @property
    def card(self) -> float | None:
        return None if self.gpu is None or self.link is None else self.gpu + self.link

    @property
    def missing(self) -> tuple[str, ...]:
        """The parts that keep the total from being known."""
        return tuple(part for part in ("gpu", "cpu", "link") if getattr(self, part) is None)


class Activity(Struct):
    """Seconds for which a run takes a whole processor.

    It is `occupied` by work-items, `working` in any way, doing `arithmetic` at its peak rate, and
    moving `traffic` at its full bandwidth. It is `used` if any command goes to it.
    """

    used: bool = False
    occupied: float = 0.0
    working: float = 0.0
    arithmetic: float = 0.0
    traffic: float = 0.0


def energy(plan: Plan, timeline: Timeline, system: System) -> Energy:
    """The energy of `plan`, which took as long as `timeline` on `system`."""
    processors, crossing = activities(plan, system)
    gpu, link, seconds = system.gpu, system.link, timeline.seconds
    on_gpu = joules(gpu.power, processors["gpu"], seconds) if gpu else 0.0
    on_cpu = None
    if system.cpu:
        # Drivers spin while they wait, so each host thread keeps a core busy throughout.
        threads, busy = len(plan.threads) * seconds / system.cpu.units, processors["cpu"]
        busy.occupied, busy.working = busy.occupied + threads, busy.working + threads
        on_cpu = joules(system.cpu.power, busy, seconds)
    on_link: float | None = 0.0
    if link and processors["gpu"].used:
        on_link = None if link.power is None else link.power * crossing
    if on_gpu is None or on_cpu is None or on_link is None:
        return Energy(on_gpu, on_cpu, on_link, None)
    return Energy(on_gpu, on_cpu, on_link, on_gpu + on_cpu + on_link)


def joules(power: Power | None, activity: Activity, seconds: float) -> float | None:
    """One processor's energy in a run of `seconds`."""
    if power is None:
        return None
    if power.compute is None or power.memory is None:
        extra = larger(0, power.busy - power.idle) * smaller(activity.working, seconds)
        return power.idle * seconds + extra
    rest = power.awake if activity.used and power.awake is not None else power.idle
    stalled = rest if power.stalled is None else larger(rest, power.stalled)
    extra = (
        (stalled - rest) * smaller(activity.occupied, seconds)
        + larger(0, power.compute - stalled) * smaller(activity.arithmetic, seconds)
        + larger(0, power.memory - stalled) * smaller(activity.traffic, seconds)
    )
    if power.limit is not None:
        active = smaller(larger(activity.occupied, activity.traffic), seconds)
        extra = smaller(extra, larger(0, power.limit - rest) * active)
    return rest * seconds + extra


def activities(plan: Plan, system: System) -> tuple[dict[DeviceKind, Activity], float]:
    """What each processor does in a run, and the seconds that both ways of the link are held."""
    processors: dict[DeviceKind, Activity] = {"gpu": Activity(), "cpu": Activity()}
    crossing = 0.0
    for command, times in _distinct(plan):
        spent = cost(command, system)
        needs, limits = spent.needs, spent.limits
        crossing += times * (needs.get(H2D, 0.0) + needs.get(D2H, 0.0))
        own, units = processors[command.device], UNITS[command.device]
        processor, (name, memory) = (
            system.processor(command.device),
            system.memory_of(command.device),
        )
        occupied, arithmetic = needs.get(units, 0.0), 0.0
        if isinstance(command, Copy):
            ceiling = smaller(processor.bandwidth, memory.bandwidth)
            working = traffic = smaller(spent.seconds, needs[name] * memory.bandwidth / ceiling)
        else:
            traffic = limits[name]
            working = smaller(occupied, limits[units] + traffic)
            arithmetic = larger(0, limits[units] - traffic)
            if isinstance(command, Launch) and command.work.flops:
                at_peak = command.work.flops / processor.rate(command.work.precision)
                arithmetic = smaller(at_peak, occupied)
        own.used = True
        own.occupied += times * occupied
        own.working += times * working
        own.arithmetic += times * arithmetic
        own.traffic += times * traffic
    return processors, crossing


def _distinct(plan: Plan) -> list[tuple[Command, int]]:
    """One of each set of copies, fills and launches that cost the same, and how often they run."""
    examples: dict[Any, Command] = {}
    counts = Counter[Any]()
    for command, times in plan.commands():
        if isinstance(command, Launch | Copy | Fill):
            examples[key := cost_key(command)] = command
            counts[key] += times
    return [(examples[key], times) for key, times in counts.items()]
