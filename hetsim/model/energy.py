"""The energy of a run: each part's resting power throughout, and more for what it does.

What a part does is summed from the plan, so loops count in full however they were simulated. A
command that contention slows takes no more energy, except that everything rests for longer.
"""

from collections import Counter
from collections.abc import Hashable

from msgspec import Struct

from hetsim.core.plan import Command, Copy, Fill, Host, Launch, Opaque, Plan, Wait
from hetsim.core.system import Power, System
from hetsim.core.timeline import Timeline
from hetsim.core.workload import DeviceKind
from hetsim.model.arithmetic import larger, smaller
from hetsim.model.costs.commands import D2H, H2D, UNITS, cost, cost_key


class Energy(Struct, frozen=True):
    """The energy of a run. A card's own meter reads `gpu` plus `link`."""

    gpu: float | None  # joules; None if its power is unknown, and 0 if the system has no GPU
    cpu: float | None  # joules; None if its power is unknown
    link: float | None  # joules; None if its power is unknown, and 0 if the system has no link
    total: float | None  # joules; None if any part's are

    @property
    def card(self) -> float | None:
        return None if self.gpu is None or self.link is None else self.gpu + self.link

    @property
    def missing(self) -> tuple[str, ...]:
        """The parts that keep the total from being known."""
        return tuple(part for part in ("gpu", "cpu", "link") if getattr(self, part) is None)


class Activity(Struct):
    """What a processor does in a run, as seconds of the whole processor."""

    used: bool = False  # any command goes to it
    occupied: float = 0.0  # seconds for which it is full of threads, working or stalled
    working: float = 0.0  # seconds of arithmetic or memory traffic
    arithmetic: float = 0.0  # seconds at the peak arithmetic rate
    traffic: float = 0.0  # seconds at the full memory bandwidth


def energy(plan: Plan, timeline: Timeline, system: System) -> Energy:
    """The energy of `plan`, which took as long as `timeline` on `system`."""
    processors, link_seconds = activities(plan, system)
    gpu, link, seconds = system.gpu, system.link, timeline.seconds
    on_gpu = joules(gpu.power, processors["gpu"], seconds) if gpu else 0.0
    on_cpu = None
    if system.cpu:
        host_threads = _host_thread_seconds(plan, system, seconds) / system.cpu.units
        cpu = processors["cpu"]
        cpu.occupied, cpu.working = cpu.occupied + host_threads, cpu.working + host_threads
        on_cpu = joules(system.cpu.power, cpu, seconds)
    on_link: float | None = 0.0
    if link and processors["gpu"].used:
        on_link = None if link.power is None else link.power * link_seconds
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
    resting = power.awake if activity.used and power.awake is not None else power.idle
    stalled = resting if power.stalled is None else larger(resting, power.stalled)
    extra = (
        (stalled - resting) * smaller(activity.occupied, seconds)
        + larger(0, power.compute - stalled) * smaller(activity.arithmetic, seconds)
        + larger(0, power.memory - stalled) * smaller(activity.traffic, seconds)
    )
    if power.limit is not None:
        active = smaller(larger(activity.occupied, activity.traffic), seconds)
        extra = smaller(extra, larger(0, power.limit - resting) * active)
    return resting * seconds + extra


def activities(plan: Plan, system: System) -> tuple[dict[DeviceKind, Activity], float]:
    """What each processor does in a run, and the busy seconds of the link's two directions."""
    processors: dict[DeviceKind, Activity] = {"gpu": Activity(), "cpu": Activity()}
    link_seconds = 0.0
    for command, times in _distinct_commands(plan):
        if not isinstance(command, Launch | Copy | Fill):
            continue
        priced = cost(command, system)
        needs, limits = priced.needs, priced.limits
        link_seconds += times * (needs.get(H2D, 0.0) + needs.get(D2H, 0.0))
        processor, compute = system.processor(command.device), UNITS[command.device]
        memory_name, memory = system.memory_of(command.device)
        occupied, arithmetic = needs.get(compute, 0.0), 0.0
        if isinstance(command, Copy):
            reachable = smaller(processor.bandwidth, memory.bandwidth)
            traffic = smaller(priced.seconds, needs[memory_name] * memory.bandwidth / reachable)
            working = traffic
        else:
            traffic = limits[memory_name]
            working = smaller(occupied, limits[compute] + traffic)
            arithmetic = larger(0, limits[compute] - traffic)
            if isinstance(command, Launch) and command.work.flops:
                at_peak = command.work.flops / processor.rate(command.work.precision)
                arithmetic = smaller(at_peak, occupied)
        activity = processors[command.device]
        activity.used = True
        activity.occupied += times * occupied
        activity.working += times * working
        activity.arithmetic += times * arithmetic
        activity.traffic += times * traffic
    return processors, link_seconds


def _host_thread_seconds(plan: Plan, system: System, run_seconds: float) -> float:
    """How long the host threads keep a core busy: throughout, unless they sleep while they wait."""
    throughout = len(plan.threads) * run_seconds
    if system.gpu is None or system.gpu.spin_waits:
        return throughout
    busy = 0.0
    for command, times in _distinct_commands(plan):
        priced = cost(command, system)
        on_host = isinstance(command, Host) or (isinstance(command, Opaque) and not command.queue)
        busy = busy + times * (priced.seconds if on_host else priced.issue)
    return smaller(busy, throughout)


def _distinct_commands(plan: Plan) -> list[tuple[Command, int]]:
    """One of each set of commands that cost the same, and how often they run. Waits are free."""
    examples: dict[Hashable, Command] = {}
    counts = Counter[Hashable]()
    for command, times in plan.commands():
        if not isinstance(command, Wait):
            examples[key := cost_key(command)] = command
            counts[key] += times
    return [(examples[key], times) for key, times in counts.items()]
