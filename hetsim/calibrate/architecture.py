"""Deciding whether a GPU is integrated or discrete. The drivers of some APUs get that wrong.

The evidence is how fast the GPU reaches host memory, as a share of the rate at which it reads its
own. Behind PCIe that share is a few percent, and at most about a quarter on the slowest cards. On
an integrated chip a copy reaches 14 to 47% in clpeak's logs, and a kernel on mapped memory up
to 100%.
"""

import math
from contextlib import suppress

from msgspec import Struct

from hetsim.calibrate.probe import MIB, PlanBuilder, comfortable_size
from hetsim.core.errors import HetsimError
from hetsim.core.plan import Place, Plan, Work
from hetsim.measure.driver_checks import SOURCE, TRIES, filled_arena, group_size
from hetsim.measure.rounds import pilot
from hetsim.opencl.discovery import Device
from hetsim.opencl.executor import Job
from hetsim.opencl.machine import Machine


class Shares(Struct, frozen=True):
    """Bandwidth to host memory, as a fraction of the GPU's own bandwidth. None if not measured."""

    copy: float | None = None  # a pinned copy from host to device
    mapped: float | None = None  # a kernel that reads mapped host memory


class Verdict(Struct, frozen=True):
    """Whether a GPU is integrated, and why."""

    integrated: bool
    reason: str  # completes "It is integrated because ..."


def decide(gpu: Device, shares: Shares, host_memory: int) -> Verdict:
    """Clear measurements decide. Otherwise the driver does, unless two hints contradict it."""
    claim = f"its driver reports {'unified' if gpu.unified else 'separate'} memory"
    if gpu.kind != "gpu":
        return Verdict(True, "it is a part of the CPU")
    if _is_trusted(gpu):
        return Verdict(gpu.unified, claim)
    copy, mapped = shares.copy or 0.0, shares.mapped or 0.0
    copying = f"copies from the host run at {copy:.0%} of its own memory's bandwidth"
    reading = f"it reads host memory at {mapped:.0%} of its own memory's bandwidth"
    if mapped >= 0.5 or copy >= 0.3:
        return Verdict(True, reading if mapped >= 0.5 else copying)
    if 0 < mapped < 0.125 and 0 < copy < 0.06:
        return Verdict(False, f"{reading}, and {copying}")
    memory_share = gpu.memory / host_memory
    hints = {
        reading: mapped >= 0.25,
        copying: copy >= 0.125,
        # A card's memory has a size of its own. An APU's driver offers all or half of the host's.
        f"its memory is {memory_share:.0%} of the host's": any(
            math.isclose(memory_share, part, rel_tol=0.01) for part in (1, 0.5)
        ),
    }
    evidence = [hint for hint, holds in hints.items() if holds]
    if gpu.unified:
        return Verdict(True, ", and ".join([claim, *evidence]))
    if len(evidence) >= 2:
        return Verdict(True, f"{', and '.join(evidence)}, although {claim}")
    return Verdict(False, ", although ".join([claim, *evidence]))


def _is_trusted(gpu: Device) -> bool:
    """NVIDIA's driver reports unified memory correctly."""
    return gpu.platform.startswith("NVIDIA")


def measure_shares(machine: Machine, zero_copy: bool) -> Shares:
    """Time what `decide` needs. Whatever the driver fails at stays unmeasured."""
    gpu = machine["gpu"].device
    if gpu.kind != "gpu" or _is_trusted(gpu):
        return Shares()
    size, group = comfortable_size(gpu, 128 * MIB), group_size(gpu)

    def plan_for(place: Place, size: int) -> Plan:
        builder = PlanBuilder()
        if place == "pinned":
            builder.copy(True, size)
        else:
            x = builder.memory(place, size, source=False)
            found = builder.memory("device", 4, source=False)
            builder.launch(
                SOURCE, "scan", [x, found], Work(groups=size // 16 // group, group_size=group)
            )
        return builder.probe().plan

    arena = filled_arena(machine, size)
    places: list[Place] = ["device", "pinned", "mapped"] if zero_copy else ["device", "pinned"]
    rates: dict[Place, float] = {}
    for place in places:
        with suppress(HetsimError):
            jobs = [Job(plan_for(place, each), arena) for each in (16 * group, size)]
            small, large = (pilot(job.run, TRIES) for job in jobs)
            rates[place] = size / max(large - small, large / 4)
    if "device" not in rates:
        return Shares()
    shares = {place: rate / rates["device"] for place, rate in rates.items()}
    return Shares(copy=shares.get("pinned"), mapped=shares.get("mapped"))
