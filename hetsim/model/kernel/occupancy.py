"""Occupancy: how many blocks an SM holds at once, and how well a launch fills the device.

A block needs threads, registers, shared memory and one block slot. An SM holds as many blocks as
the scarcest of those allows, as in CUDA's occupancy calculator. The kernel model, zero-copy and the
block scheduler all use these functions.
"""

import math

from msgspec import structs

from hetsim.core.errors import NotApplicableError
from hetsim.core.features import WARP
from hetsim.core.plan import Work
from hetsim.core.system import Groups, Processor
from hetsim.model.arithmetic import ceiling, larger, smaller

LOCAL_MEMORY = "local memory"
LIMITS = ("threads", "registers", LOCAL_MEMORY, "slots")
"""The resources of an SM that limit occupancy, in the order in which tuples here hold them."""
Shares = tuple[float, ...]
"""A share of each of an SM's `LIMITS`."""
EMPTY_SM: Shares = (1.0,) * len(LIMITS)


def warp_size(gpu: Processor) -> float:
    """The threads in a warp. If the system does not say, the width at which kernels are counted."""
    return WARP if gpu.groups.warp is None else gpu.groups.warp


def warps_per_block(work: Work, gpu: Processor) -> float:
    return ceiling(work.group_size / warp_size(gpu))


def _allocated_threads(work: Work, sm: Groups) -> float:
    """A block's threads, rounded up to whole warps."""
    return work.group_size if sm.warp is None else ceiling(work.group_size / sm.warp) * sm.warp


def registers_per_thread(work: Work, sm: Groups) -> float:
    """The registers that the driver reports for a kernel, or else an estimate of them.

    The estimate is the values that are live in the source, plus some spare ones. A compiler spills
    rather than use more than a thread may have, or more than lets one block run.
    """
    if work.registers:
        return work.registers
    if work.counts:
        estimate = work.counts.registers + _given(sm.spare_registers, 0)
    else:
        estimate = _given(sm.usual_registers, 1)
    granularity = _given(sm.register_granularity, 1)
    for limit, threads in ((sm.max_registers, 1), (sm.registers, _allocated_threads(work, sm))):
        if limit is not None:
            estimate = smaller(estimate, limit // (threads * granularity) * granularity)
    return larger(1, estimate)


def with_registers(work: Work, gpu: Processor) -> Work:
    """`work`, with an estimate of its registers if it has none."""
    return structs.replace(work, registers=int(registers_per_thread(work, gpu.groups)))


def shared_memory_per_block(requested: int, sm: Groups) -> float:
    """The bytes of shared memory that a block takes, with those that the driver reserves.

    The request is rounded down to 32-bit words, because NVIDIA's driver reports one byte for none.
    """
    return requested // 4 * 4 + _given(sm.reserved_local_memory, 0)


def _block_needs(work: Work, sm: Groups) -> tuple[float, float, float, float]:
    """What one block takes of each of an SM's `LIMITS`."""
    threads, granularity = _allocated_threads(work, sm), _given(sm.register_granularity, 1)
    registers = ceiling(registers_per_thread(work, sm) / granularity) * granularity
    requested = work.local_memory or (work.counts.local_memory if work.counts else 0)
    return threads, registers * threads, shared_memory_per_block(requested, sm), 1


def _sm_limits(sm: Groups) -> tuple[float | None, ...]:
    return sm.resident, sm.registers, sm.local_memory, sm.slots


def blocks_per_sm(work: Work, gpu: Processor) -> float:
    """The blocks of a kernel that one SM holds at once. The GPU's parameters may be arrays.

    The result is at least 1, so that a block which is too large still has a time.
    """
    blocks = math.inf
    for needed, limit in zip(_block_needs(work, gpu.groups), _sm_limits(gpu.groups), strict=True):
        if limit is not None:
            blocks = smaller(blocks, limit // larger(needed, 1))
    return larger(1, blocks)


def block_shares(work: Work, gpu: Processor) -> Shares:
    """The share of each of an SM's `LIMITS` that one block takes. An unknown limit costs nothing.

    Raises `NotApplicableError` if the block does not fit in an SM.
    """
    sm = gpu.groups
    threads, *others = _block_needs(work, sm)
    if threads <= _given(sm.max_size, 0):
        # A block of a legal size may exceed what is modelled as one unit, and then takes it whole.
        threads = min(threads, sm.resident)
    shares = []
    for name, needed, limit in zip(LIMITS, (threads, *others), _sm_limits(sm), strict=True):
        if limit and needed > limit:
            resource = f"bytes of {name}" if name == LOCAL_MEMORY else name
            raise NotApplicableError(
                f"a work-group needs {needed:,.0f} {resource}, "
                f"and a compute unit of {gpu.name} has {limit:,.0f}"
            )
        shares.append(needed / limit if limit else 0.0)
    return tuple(shares)


def blocks_that_fit(free: Shares, block: Shares) -> tuple[int, str]:
    """How many more blocks fit in the `free` part of an SM, and the limit that stops the next."""
    blocks, tightest = math.inf, ""
    for name, left, share in zip(LIMITS, free, block, strict=True):
        if share and left / share < blocks:
            blocks, tightest = left / share, name
    return int(blocks + 1e-9), tightest


def wave_quantisation(work: Work, processor: Processor, units: float | None = None) -> float:
    """How many times longer a launch takes than if it were spread evenly over a full device.

    The busiest SM sets the pace, the last SM ends a `tail` after the others, and an SM with fewer
    than `saturating` threads runs below its full speed. `units` replaces the processor's own count.
    """
    sm, units = processor.groups, _given(units, processor.units)
    on_busiest_sm = ceiling(work.groups / units)
    threads = smaller(on_busiest_sm * work.group_size, sm.resident)
    tail = sm.tail * smaller(1, (work.groups - 1) / units)
    return (on_busiest_sm + tail) * units / work.groups * larger(1, sm.saturating / threads)


def padded_share(work: Work) -> float:
    """The share of its kernel's counts that a launch costs, if a partial block costs a full one.

    Counts that were taken at this very size already include the undivided launch's partial blocks.
    """
    assert work.counts is not None
    return work.share * max(1.0, work.padding * (work.rounding if work.counts.resized else 1.0))


def _given(parameter: float | None, default: float) -> float:
    return default if parameter is None else parameter
