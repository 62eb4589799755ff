"""What it costs that the thread which drives the GPU shares the cores with the CPU's kernels."""

from hetsim.core.plan import Command, Launch
from hetsim.core.system import Host, System
from hetsim.model.arithmetic import larger, smaller


def crowded(launch: Launch, system: System) -> float:
    """How many times slower a launch goes while the GPU is busy.

    The host thread polls a GPU across a link, so the cores have one more thread to run.
    """
    if not (launch.device == "cpu" and system.link and system.processor("gpu").spin_waits):
        return 1.0
    cores = system.processor("cpu").units
    return larger(1, (smaller(launch.work.groups, cores) + 1) / cores)


def issue_time(command: Command, host: Host, alone: float) -> float:
    """The thread sleeps while it waits for the CPU, and is slower for a while after it wakes."""
    return (
        alone * (1 + host.co_run.enqueue_penalty)
        if command.in_co_run and command.device == "gpu"
        else alone
    )


def handover(launch: Launch, host: Host) -> float:
    """How much later a kernel ends for sharing the cores with the host thread."""
    return host.co_run.kernel_delay if launch.in_co_run and launch.device == "cpu" else 0.0


def further_queues(host: Host, queues: int) -> float:
    """How much later a wait for both processors ends, for being on so many `queues` in all."""
    return (queues - 2) * host.co_run.sync_per_queue
