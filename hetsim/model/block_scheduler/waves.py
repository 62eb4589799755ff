"""How a launch runs alone: its waves of blocks, and what each block needs of the GPU.

The launch's solo time and its total use of each resource are known. `waves_of` divides them among
its waves and blocks, so that the scheduler can time any number of those blocks on an SM.
"""

import math
from collections.abc import Mapping

from msgspec import Struct

from hetsim.core.plan import Work
from hetsim.core.system import Processor
from hetsim.core.system.scheduler import Scheduler
from hetsim.model.arithmetic import norm, remainder
from hetsim.model.block_scheduler.carveout import Carveout, carveout_of
from hetsim.model.block_scheduler.distribution import blocks_in_last_wave
from hetsim.model.block_scheduler.needs import LOAD_STORE
from hetsim.model.block_scheduler.sm_contention import (
    Residency,
    WarpStalls,
    stalls_of,
    warps_per_scheduler,
)
from hetsim.model.kernel.occupancy import (
    EMPTY_SM,
    Shares,
    block_shares,
    blocks_that_fit,
    shared_memory_per_block,
)


class Waves(Struct, frozen=True, kw_only=True):
    """A launch as it runs on an otherwise idle GPU."""

    blocks: int  # in the grid
    sms: int  # in the GPU
    block_shares: Shares  # fractions of an SM's threads, registers, shared memory and block slots
    max_blocks_per_sm: int  # that fit on an empty SM
    occupancy_limit: str  # the SM resource that sets `max_blocks_per_sm`
    blocks_per_sm: int  # resident on the fullest SM; under the maximum if the grid is small
    wave_size: int  # blocks resident on the whole GPU in the first wave
    last_wave_size: int  # blocks still resident when the last one starts
    retired_together: int  # blocks of an SM that end at the same moment, the oldest first
    wave_seconds: float  # the time of a full wave
    latency_fraction: float  # of `wave_seconds`, which a wave takes however few blocks it has
    warps_per_block: float  # on each of an SM's warp schedulers
    pipe_seconds: Mapping[str, float]  # one block's time in each pipe of its SM
    device_seconds: Mapping[str, float]  # one block's time on each GPU-wide resource, such as DRAM
    carveout: Carveout
    sets_carveout: bool  # whether it declares shared memory, on a GPU that takes that from L1
    stalls: WarpStalls
    norm_exponent: float  # p, where times that partly overlap combine as (a^p + b^p)^(1/p)
    rules: Scheduler
    chunk_of: str = ""  # the workload step, if this launch is one chunk of a divided kernel
    residencies: dict[int, Residency] = {}  # the results of `residency` so far

    def residency(self, blocks: int) -> Residency:
        """How this many of the launch's blocks run on an SM that they have to themselves."""
        if blocks not in self.residencies:
            busy = self._busy_seconds(blocks)
            busiest = max(busy.values(), default=0.0)
            if blocks <= self.blocks_per_sm:
                # Fewer blocks take proportionally less time, until only latency is left.
                warps = self.warps_per_block
                filled = _padded(blocks, warps) / _padded(self.blocks_per_sm, warps)
                seconds = max(busiest, self.wave_seconds * max(self.latency_fraction, filled))
            else:
                # More blocks than when alone wait for as long, and spend longer in the pipes.
                busiest_alone = max(self._busy_seconds(self.blocks_per_sm).values(), default=0.0)
                waiting = remainder(self.wave_seconds, busiest_alone, self.norm_exponent)
                seconds = norm(waiting, busiest, self.norm_exponent)
            use = {pipe: min(1.0, time / seconds) for pipe, time in busy.items()}
            warps = blocks * self.warps_per_block
            l1_lines = warps * self.stalls.line_seconds / seconds
            self.residencies[blocks] = Residency(
                seconds, warps, use, max(use.values(), default=0.0), l1_lines, self.stalls
            )
        return self.residencies[blocks]

    def _busy_seconds(self, blocks: int) -> dict[str, float]:
        return {
            pipe: seconds * _padded(blocks, self.warps_per_block, pipe)
            for pipe, seconds in self.pipe_seconds.items()
        }


def _padded(blocks: int, warps_per_block: float, pipe: str = "") -> float:
    """`blocks`, rounded up so that every warp scheduler has as many warps as the fullest one.

    Each scheduler has its own pipes, so the fullest sets the pace. The exception is the load/store
    pipe, which the whole SM shares.
    """
    if pipe == LOAD_STORE:
        return blocks
    return math.ceil(blocks * warps_per_block) / warps_per_block


def waves_of(
    work: Work,
    gpu: Processor,
    seconds: float,
    needs: Mapping[str, float],
    engine: str,
    chunk_gpu_seconds: float = 0.0,
) -> Waves:
    """The waves of a launch that takes `seconds` alone and keeps each resource busy for `needs`.

    Resources whose names start with `engine` are pipes, which every SM has for itself. The others,
    such as L2 and DRAM, serve the whole GPU. For a chunk of a divided kernel, `chunk_gpu_seconds`
    is its part of the undivided kernel's time. It uses that much of the GPU however tightly its
    blocks are packed, so chunks that overlap never beat the undivided kernel.
    """
    shares, sms, blocks = block_shares(work, gpu), int(gpu.units), math.ceil(work.groups)
    max_blocks_per_sm, occupancy_limit = blocks_that_fit(EMPTY_SM, shares)
    wave_size = min(blocks, max_blocks_per_sm * sms)
    blocks_per_sm = min(max_blocks_per_sm, math.ceil(blocks / sms))
    warps, exponent = warps_per_scheduler(work, gpu), gpu.kernels.norm_exponent
    rules = gpu.scheduler or Scheduler()

    # Find how busy the launch keeps its busiest resource, counting pipes on the fullest SM.
    needs = {name: need for name, need in needs.items() if need > 0}
    pipes = {n: _padded(blocks_per_sm, warps, n) for n in sorted(needs) if n.startswith(engine)}
    bandwidth_seconds = max([0.0, *(need for name, need in needs.items() if name not in pipes)])
    bandwidth_use = min(1.0, bandwidth_seconds / seconds)
    imbalance = math.ceil(blocks / sms) * sms / blocks / blocks_per_sm
    pipe_uses = [needs[pipe] * imbalance * padded / seconds for pipe, padded in pipes.items()]
    busiest_use = min(1.0, max([bandwidth_use, *pipe_uses]))

    # Time that no resource accounts for is latency, which a wave pays even if it is partly filled.
    latency = remainder(1.0, busiest_use, exponent)
    if blocks == wave_size:
        # The blocks of a single wave that compete for the same bandwidth all end together.
        latency = max(latency, bandwidth_use)
    retired_together = max_blocks_per_sm
    if not work.counts or chunk_gpu_seconds:
        # Without exact pipe use, assume that an SM needs `saturating` threads to hide its latency.
        latency = min(1.0, max(latency, gpu.groups.saturating / (blocks_per_sm * work.group_size)))
    elif rules.oldest_first:
        # The oldest blocks that together saturate a pipe end first. `latency` overstates their
        # fraction when it is small, so it is squared. The 0.05 keeps noise from adding a block.
        retired_together = max(1, math.ceil(blocks_per_sm * max(latency**2, bandwidth_use) - 0.05))

    # Solve seconds = wave_seconds * (full_waves + max(latency, last_wave_fill)).
    last_wave_size = blocks_in_last_wave(blocks, wave_size, retired_together * sms)
    full_waves = (blocks - last_wave_size) / wave_size
    last_wave_fill = _padded(math.ceil(last_wave_size / sms), warps) / _padded(blocks_per_sm, warps)
    if chunk_gpu_seconds and full_waves:
        # A chunk's full waves run at the undivided kernel's rate, and the rest of its time is the
        # latency of its last wave.
        time_in_waves = seconds / chunk_gpu_seconds * blocks / wave_size
        latency = min(1.0, max(0.0, time_in_waves - full_waves))
    wave_seconds = seconds / (full_waves + max(latency, last_wave_fill))

    # A full wave can use no resource for longer than the wave lasts.
    pipe_seconds = {
        pipe: min(needs[pipe] * sms / blocks, wave_seconds / padded)
        for pipe, padded in pipes.items()
    }
    device_needs = {n: need for n, need in needs.items() if n == engine or n not in pipes}
    if chunk_gpu_seconds:
        device_needs[engine] = chunk_gpu_seconds
    device_seconds = {n: min(t / blocks, wave_seconds / wave_size) for n, t in device_needs.items()}

    carveout = carveout_of(work, max_blocks_per_sm, gpu)
    declares_shared_memory = shared_memory_per_block(
        work.local_memory, gpu.groups
    ) > shared_memory_per_block(0, gpu.groups)
    l1_lines_per_warp = carveout.l1_lines / (blocks_per_sm * warps)
    return Waves(
        blocks=blocks,
        sms=sms,
        block_shares=shares,
        max_blocks_per_sm=max_blocks_per_sm,
        occupancy_limit=occupancy_limit,
        blocks_per_sm=blocks_per_sm,
        wave_size=wave_size,
        last_wave_size=last_wave_size,
        retired_together=retired_together,
        wave_seconds=wave_seconds,
        latency_fraction=latency,
        warps_per_block=warps,
        pipe_seconds=pipe_seconds,
        device_seconds=device_seconds,
        carveout=carveout,
        sets_carveout=declares_shared_memory and carveout.l1_lines < math.inf,
        stalls=stalls_of(work, gpu, wave_seconds, bandwidth_use, l1_lines_per_warp),
        norm_exponent=exponent,
        rules=rules,
    )
