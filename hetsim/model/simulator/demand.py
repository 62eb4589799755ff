"""What a command asks of the host thread and of the hardware, ready for scheduling.

The simulator, its plain SimPy version and the two analytic fast paths all take their delays from
here, so they cannot disagree about what a command costs.
"""

from hetsim.core.plan import Command, Launch, kind_of
from hetsim.core.system import Processor, System
from hetsim.model.block_scheduler.waves import Waves, waves_of
from hetsim.model.costs.commands import UNITS, Cost


class DriverDelays:
    """The driver's delays around a queued command, in seconds. A host command has none."""

    __slots__ = ("first_queue", "first_use", "handoff", "latency", "wait_call", "wake")

    def __init__(self, command: Command, system: System) -> None:
        self.first_use = 0.0  # extra host time to enqueue, for each allocation not used before
        self.first_queue = 0.0  # extra host time to enqueue the first command of a queue
        self.latency = 0.0  # from the end of the enqueue call until the command can start
        self.handoff = 0.0  # from the end of a dependency on another engine until it can start
        self.wait_call = 0.0  # host time of a call that waits for the command
        self.wake = 0.0  # from the command's end until a waiting host thread runs again
        if command.queue:
            processor = system.processor(command.device)
            enqueue, latency = processor.enqueue, processor.latency
            self.first_use, self.first_queue = enqueue.first_use, enqueue.first_queue
            self.latency, self.handoff = latency.start, latency.handoff
            self.wait_call, self.wake = enqueue.wait, latency.wake


class Demand(DriverDelays):
    """A command's `Cost` in the form that the event loop needs. Equal commands share one."""

    __slots__ = (
        "engine", "issue", "kind", "lead", "limit", "on_gpu", "oversubscription",
        "round_trip_share", "seconds", "setup", "slots", "switch", "uses", "waves",
    )  # fmt: skip

    def __init__(self, cost: Cost, command: Command, system: System) -> None:
        super().__init__(command, system)
        self.kind = kind_of(command)  # what a timeline calls the command
        self.engine = cost.engine  # the copy engine or the compute units that run it, or ""
        self.on_gpu = bool(cost.engine) and command.device == "gpu"
        self.issue = cost.issue  # host seconds to enqueue it
        self.lead = cost.lead  # seconds from being ready until it asks for its engine
        self.setup = 0.0  # the seconds of `lead` that a timeline shows as part of the command
        self.seconds = cost.seconds  # its duration when it runs alone
        self.switch = cost.switch  # extra seconds if its engine last served another queue
        self.oversubscription = cost.oversubscription  # a CPU kernel's slowdown by a busy GPU
        self.limit = max(cost.limits, key=cost.limits.__getitem__)  # its bottleneck when alone
        # The share of each resource that it uses when it runs alone.
        self.uses = {name: need / cost.seconds for name, need in cost.needs.items() if need > 0}
        # The share of a pinned copy's time that is round-trip latency across the link.
        self.round_trip_share = cost.round_trip / cost.seconds if cost.round_trip else 0.0
        # If a GPU kernel's register count is known, the block scheduler places its `waves` on the
        # SMs. Any other kernel takes a share, `slots`, of the device's resident threads.
        self.slots = min(cost.slots, 1.0)
        self.waves: Waves | None = None
        if isinstance(command, Launch) and command.work.registers and command.device == "gpu":
            gpu, self.slots = system.processor("gpu"), 0.0
            self.waves = waves_of(command.work, gpu, cost.seconds, cost.needs, cost.engine)


def engine_rules(engine: str, processor: Processor) -> tuple[float, bool]:
    """How many commands an engine runs at once, and whether it takes them in issue order."""
    if engine in UNITS.values():
        return processor.kernels.max_concurrent, False
    # One or two copy engines are DMA engines, each with its own name. More are a CPU's cores.
    copies = processor.copies
    return 1 if copies.engines <= 2 else copies.engines, copies.in_issue_order
