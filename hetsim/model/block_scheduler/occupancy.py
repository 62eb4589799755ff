"""What one block takes of an SM."""

import math

from msgspec import structs

from hetsim.core.errors import NotApplicableError
from hetsim.core.plan import Work
from hetsim.core.system import Groups, Processor
from hetsim.model.kernel.gpu import MOST_REGISTERS

LOCAL_MEMORY = "local memory"
LIMITS = ("threads", "registers", LOCAL_MEMORY, "slots")
REGISTER_GRAIN = 8
"""Registers are handed out so many to a work-item at a time."""
USUAL_REGISTERS = 32
"""Assumed where nobody tells: the most at which a unit of 65,536 holds 2,048 work-items."""
SPARE_REGISTERS = 8
"""What a compiler is taken to need beyond the values that are live in the source."""
LARGEST_GROUP = 1024
"""A group of up to this size takes a whole unit that holds fewer, as it spans several."""

Shares = tuple[float, ...]
"""A share of each of a unit's `LIMITS`."""
EMPTY_SM: Shares = (1.0,) * len(LIMITS)


def with_registers(work: Work, gpu: Processor) -> Work:
    """Where nobody told them. A compiler keeps to as many registers as let one work-group run."""
    if work.registers:
        return work
    estimate = work.counts.registers + SPARE_REGISTERS if work.counts else USUAL_REGISTERS
    fitting = (gpu.groups.registers or math.inf) / (math.ceil(work.group_size / 64) * 64)
    most = int(min(MOST_REGISTERS, fitting)) // REGISTER_GRAIN * REGISTER_GRAIN
    return structs.replace(work, registers=max(1, min(estimate, most)))


def block_shares(work: Work, processor: Processor) -> Shares:
    """What one work-group takes of a unit. What is not known takes nothing."""
    unit = processor.groups
    warp = unit.warp or 1
    items = math.ceil(work.group_size / warp) * warp
    registers = math.ceil(work.registers / REGISTER_GRAIN) * REGISTER_GRAIN * items
    threads = min(items, unit.resident) if items <= LARGEST_GROUP else items
    asked = threads, registers, shared_memory_per_block(work.local_memory, unit), 1
    limits = unit.resident, unit.registers, unit.local_memory, unit.slots
    for name, amount, limit in zip(LIMITS, asked, limits, strict=True):
        if limit and amount > limit:
            raise NotApplicableError(
                f"a work-group needs {amount:,.0f} {'bytes of ' * (name == LOCAL_MEMORY)}{name}, "
                f"and a unit of {processor.name} has {limit:,.0f}"
            )
    return tuple(a / limit if limit else 0.0 for a, limit in zip(asked, limits, strict=True))


def blocks_that_fit(free: Shares, group: Shares) -> tuple[int, str]:
    """How many more such groups a unit holds, and the limit that stops the next."""
    most, tightest = math.inf, ""
    for name, left, share in zip(LIMITS, free, group, strict=True):
        if share and left / share < most:
            most, tightest = left / share, name
    return int(most + 1e-9), tightest


WORD, RESERVED = 4, 1024


def shared_memory_per_block(local_memory: int, unit: Groups) -> int:
    """The bytes that a group takes, in whole words: NVIDIA's driver reports one byte for none."""
    reserves = unit.carveout_step and (unit.local_memory or 0) % unit.carveout_step
    return local_memory // WORD * WORD + RESERVED * bool(reserves)
