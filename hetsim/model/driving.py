"""What it costs that the thread which drives the GPU shares the cores with the CPU's kernels."""

from hetsim.core.plan import Launch
from hetsim.core.system import Host, System
from hetsim.model.arithmetic import larger, smaller


def crowded(launch: Launch, system: System) -> float:
    """How many times slower a launch goes while the GPU is busy.

    The host thread polls a GPU across a link, so the cores have one more thread to run.
    """
    if not (launch.device == "cpu" and system.link):
        return 1.0
    cores = system.processor("cpu").units
    return larger(1, (smaller(launch.work.groups, cores) + 1) / cores)


def handover(host: Host, queues: int) -> float:
    """How much later a wait ends for being on both processors, in so many `queues` in all."""
    further = host.handover if host.further_queue is None else host.further_queue
    return host.handover + (queues - 2) * further
