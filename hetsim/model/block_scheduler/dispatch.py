"""The block scheduler: it places the blocks of concurrent kernels on SMs, and sets their speeds.

Kernels are served in order of arrival, and a later kernel gets no block placed until every block of
the earlier ones has started. A kernel with many waves takes all the free capacity, wave after wave,
in a steady state (see `state`). Its last blocks are placed on particular SMs, and as they end, the
next kernel's blocks take their place. So a kernel causes only a few events, however large its grid.

At each event, the simulator calls:

1. `stage_ended`, if a kernel's `run.left` has reached zero, or `add`, if a kernel has arrived;
2. `uses`, which places waiting blocks and returns each kernel's demand for GPU-wide resources;
3. `pace`, with the speeds that result from sharing those resources with copies and the CPU.
"""

import math
from collections.abc import Sequence

from hetsim.model.block_scheduler.distribution import (
    blocks_in_last_wave,
    pile_up,
    pile_up_depth,
    spread,
)
from hetsim.model.block_scheduler.needs import ISSUE
from hetsim.model.block_scheduler.sm_contention import Speed, speeds_on_sm
from hetsim.model.block_scheduler.state import (
    ActiveKernel,
    BlockSpeed,
    ResidentBlocks,
    Run,
    SmClass,
)
from hetsim.model.block_scheduler.waves import Waves

FEW_WAVES = 2
"""Up to this many waves are placed one by one. More are simulated as a steady state."""
SIMULTANEOUS = 0.05
"""A chunk's blocks that end within this fraction of a wave free their SMs at the same moment.

Otherwise the next chunk would fill the SMs that are free first, and leave the others idle.
"""
OCCUPANCY = "occupancy"
"""The start of the limit's name for a kernel whose blocks wait for room on the SMs."""
_FULL_SPEED = [(1.0, "")]


class BlockScheduler:
    """The SMs of one GPU, and the kernels that are running on them or waiting for them.

    The simulator creates it when a second kernel arrives. The first kernel, given here, has had
    the GPU to itself until `now`, and would need `run.left` more seconds alone.
    """

    def __init__(self, run: Run, waves: Waves, now: float) -> None:
        first = ActiveKernel(run, waves, now)
        first.unplaced, first.steady_wave = waves.last_wave_size, waves.wave_size
        self.kernels = {id(run): first}  # in order of arrival
        self._sm_classes = [SmClass(waves.sms)]
        # A kernel that has the GPU to itself needs no placing: `run.left` runs to its very end.
        self._sole_kernel: ActiveKernel | None = first
        self._sm_speeds: dict[ActiveKernel, list[BlockSpeed]] = {}  # from `uses`, for `pace`
        self._blocks_waiting = False  # whether any block is waiting for an SM
        self._drained_carveout = 1.0  # the smallest carve-out of the SMs that have just gone idle

    def add(self, run: Run, waves: Waves, now: float) -> None:
        """Queue a kernel behind those that have already arrived."""
        self.kernels[id(run)] = ActiveKernel(run, waves, now)

    def stage_ended(self, run: Run, elapsed: float) -> bool:
        """Handle a kernel's `run.left` running out, and return whether the kernel has ended.

        It has not if this was only the end of its steady state, or of some of its blocks.
        """
        kernel = self.kernels[id(run)]
        if kernel is self._sole_kernel:
            kernel.unplaced = 0
        elif kernel.steady_wave:
            run.left = 0.0
            return False
        self._remove([b for b in kernel.resident if b.left / b.speed <= run.left * (1 + 1e-9)])
        if kernel.resident or kernel.unplaced:
            return False
        del self.kernels[id(run)]
        kernel.advance(elapsed)
        if kernel.is_delayed():
            cause = max(kernel.seconds_lost, key=kernel.seconds_lost.__getitem__)
            # Chunks that wait for one another's SMs, or share them, simply fill the GPU, as the
            # undivided kernel would. They keep the limit that the kernel has when it runs alone.
            if not (kernel.waves.chunk_of and cause.startswith((OCCUPANCY, ISSUE))):
                run.limit = cause
        return True

    def uses(self, now: float, elapsed: float) -> list[dict[str, float]]:
        """Advance by `elapsed` seconds and place the blocks that fit. `pace` must be called next.

        Returns, for each running kernel, the fraction of each GPU-wide resource that it would use
        at the speed that its SMs allow.
        """
        if self._sole_kernel:
            self._locate_sole_kernel(self._sole_kernel)
        for kernel in self.kernels.values():
            kernel.advance(elapsed)
            if kernel.resident and (ended := [b for b in kernel.resident if b.left < 0]):
                # If all have ended, one stays, so that `stage_ended` can report the kernel's end.
                self._remove(ended[1:] if len(ended) == len(kernel.resident) else ended)
            if kernel.waves.retired_together < kernel.waves.max_blocks_per_sm:
                for blocks in kernel.resident:
                    blocks.retire_finished()

        blocked_by, longest_queue, memory_load = "", 0.0, 0.0
        steady_blocks: dict[SmClass, ResidentBlocks] = {}
        for kernel in self.kernels.values():
            waves = kernel.waves
            if kernel.unplaced:
                if kernel.unplaced == waves.blocks:  # none of its blocks has started before now
                    kernel.run.start = now
                blocked_by = blocked_by or self._dispatch(kernel, steady_blocks)
                if blocked_by:
                    kernel.waited_for, kernel.memory_load_ahead = blocked_by, memory_load
            if (kernel.steady_wave or kernel.resident) and waves.stalls.bandwidth_use:
                longest_queue = max(longest_queue, waves.stalls.memory_queue)
                coalesced_use = waves.stalls.bandwidth_use - waves.stalls.l1_blocking
                memory_load = max(memory_load, coalesced_use**waves.norm_exponent)
        self._blocks_waiting, self._drained_carveout = bool(blocked_by), 1.0
        self._find_sm_speeds(steady_blocks)

        uses = []
        for kernel, speeds in self._sm_speeds.items():
            is_last_chunk = len(self.kernels) == 1 and kernel.waves.chunk_of and not kernel.unplaced
            if is_last_chunk and not kernel.waves.rules.pile_up:
                speeds[:] = kernel.without_pile_up(speeds)
            if kernel.waves.stalls.load_rounds and longest_queue:
                speeds[:] = [kernel.with_memory_queue(*each, longest_queue) for each in speeds]
            # The kernel completes this many blocks a second.
            rate = sum([b.per_sm * b.sms.count * x / b.residency.seconds for b, x, _ in speeds])
            uses.append({name: need * rate for name, need in kernel.waves.device_seconds.items()})
        return uses

    def pace(self, device_speeds: Sequence[Speed], now: float) -> None:
        """Set each kernel's `run.speed`, and its `run.left` until its next event.

        `device_speeds` has an entry for each entry that `uses` returned: the fraction of that
        demand which the GPU-wide resources can meet, and the resource that limits it.
        """
        undisturbed = not self._blocks_waiting
        for (kernel, on_sms), (speed, limit) in zip(
            self._sm_speeds.items(), device_speeds, strict=True
        ):
            kernel.set_speeds(on_sms, speed, limit)
            undisturbed = undisturbed and kernel.full_speed
        for kernel in self.kernels.values():
            run, waves = kernel.run, kernel.waves
            if kernel.resident:
                if not kernel.unplaced:
                    kernel.keep_to_solo_time(now)
                if self._blocks_waiting and waves.retired_together < waves.max_blocks_per_sm:
                    ends = [b.until_next_retirement() / b.speed for b in kernel.resident]
                else:
                    ends = [b.left / b.speed for b in kernel.resident]
                # While no kernel is waiting or slowed, only the end of the last blocks matters.
                next_end = max(ends) if undisturbed else min(ends)
                if waves.chunk_of and not undisturbed:
                    horizon = next_end + SIMULTANEOUS * waves.wave_seconds * run.weight
                    next_end = max([end for end in ends if end <= horizon])
                run.speed, run.left = 1.0, max(0.0, next_end)
            elif not kernel.steady_wave:  # all of its remaining blocks are waiting
                run.speed, kernel.loss_rate, kernel.loss_cause = 0.0, 1.0, kernel.waited_for
            elif len(self.kernels) == 1 and kernel.full_speed:
                self._sole_kernel = kernel
                run.left = max(run.left + kernel.last_wave_seconds(), kernel.solo_end - now)

    def _locate_sole_kernel(self, kernel: ActiveKernel) -> None:
        """Work out how far a kernel that had the GPU to itself has got, now that it has company.

        Either it is still in its steady state, or its last wave is running and is placed here.
        """
        run, self._sole_kernel = kernel.run, None
        run.left -= kernel.last_wave_seconds()
        if run.left <= 0 or kernel.unplaced == kernel.waves.blocks:
            kernel.waited_for = ""
            self._place(kernel, kernel.unplaced, [kernel.waves.max_blocks_per_sm])
            kernel.unplaced = kernel.steady_wave = 0
            for blocks in kernel.resident:
                blocks.left += run.left  # which is minus the time that they have already run

    def _remove(self, ended: Sequence[ResidentBlocks]) -> None:
        """Take ended blocks off their SMs, and merge all idle SMs into one class."""
        for blocks in ended:
            sms = blocks.sms
            sms.remove(blocks)
            if not sms.resident and sms.carveout.preferred < self._drained_carveout:
                self._drained_carveout = sms.carveout.preferred
        idle = [sms for sms in self._sm_classes if not sms.resident]
        for sms in idle[1:]:
            idle[0].count += sms.count
            self._sm_classes.remove(sms)

    def _dispatch(self, kernel: ActiveKernel, steady_blocks: dict[SmClass, ResidentBlocks]) -> str:
        """Start as many of a kernel's blocks as fit. If some must wait, return what they wait for.

        If the kernel is in a steady state, its blocks on each class of SMs go in `steady_blocks`.
        """
        run, waves = kernel.run, kernel.waves
        fits = [sms.capacity_for(waves) for sms in self._sm_classes]
        capacities = [capacity for capacity, _ in fits]
        classes = list(zip(capacities, self._sm_classes, strict=True))
        total_capacity = sum([capacity * sms.count for capacity, sms in classes])
        work_left, blocks_left = kernel.remaining_blocks()
        if blocks_left <= total_capacity:
            self._place(kernel, max(1, math.ceil(work_left - 1e-6)), capacities)
            kernel.unplaced = kernel.steady_wave = 0
            return ""
        # Beside a different kernel, more capacity is likely to come free while these blocks run.
        expected_capacity = total_capacity
        if not waves.chunk_of:
            expected_capacity = min(FEW_WAVES * total_capacity, waves.wave_size)
        nearly_done = kernel.resident or blocks_left <= FEW_WAVES * expected_capacity
        if total_capacity and nearly_done and not kernel.steady_wave:
            self._place(kernel, total_capacity, capacities)
            kernel.unplaced -= total_capacity
        elif total_capacity:
            if total_capacity != kernel.steady_wave:  # a steady state begins, or changes its size
                batch = sum([min(waves.retired_together, n) * sms.count for n, sms in classes])
                kernel.steady_wave = total_capacity
                kernel.unplaced = blocks_in_last_wave(blocks_left, total_capacity, batch)
                solo_waves = (work_left - kernel.unplaced) / waves.wave_size
                run.left = solo_waves * waves.wave_seconds * run.weight
            for capacity, sms in classes:
                if capacity:
                    steady_blocks[sms] = ResidentBlocks(kernel, sms, capacity)
        return f"{OCCUPANCY} ({min(fits)[1]})"

    def _place(self, kernel: ActiveKernel, blocks: int, capacities: Sequence[int]) -> None:
        """Put blocks on SMs. A class whose SMs get different numbers of blocks is split."""
        sm_counts, assignment = [sms.count for sms in self._sm_classes], None
        if kernel.waited_for and (depth := self._pile_up_depth(kernel, blocks)):
            in_use = {each.sms for each in kernel.resident}
            runs_kernel = [sms in in_use for sms in self._sm_classes]
            assignment = pile_up(blocks, sm_counts, capacities, depth, runs_kernel)
        assignment = assignment or spread(blocks, sm_counts, capacities)
        sm_classes = []
        for sms, parts in zip(self._sm_classes, assignment, strict=True):
            for sm_count, per_sm in parts:
                if not (sm_count and per_sm):
                    continue
                if sm_count == sms.count:
                    sms.add(kernel, per_sm)
                else:
                    sm_classes.append(sms.split_off(sm_count))
                    sm_classes[-1].add(kernel, per_sm)
            sm_classes.append(sms)
        self._sm_classes = sm_classes

    def _pile_up_depth(self, kernel: ActiveKernel, blocks: int) -> int:
        """How many blocks that have had to wait land on one SM, or 0 if they spread evenly."""
        waves = kernel.waves
        # They waited for SMs to drain and change their carve-out. SMs do so one by one, and the
        # first one is filled before the next one is ready.
        if self._drained_carveout < waves.carveout.required:
            return waves.max_blocks_per_sm
        if kernel.steady_wave or waves.chunk_of or not waves.rules.pile_up:
            return 0
        # An idle SM sets a new carve-out for any kernel with shared memory, with the same result.
        if waves.sets_carveout and not all(sms.resident for sms in self._sm_classes):
            return waves.max_blocks_per_sm
        depth = pile_up_depth(
            blocks / waves.sms, waves.warps_per_block, kernel.memory_load_ahead, waves.rules
        )
        return max(1, round(depth))

    def _find_sm_speeds(self, steady_blocks: dict[SmClass, ResidentBlocks]) -> None:
        """Find the speed of all running blocks beside their neighbours, and list them by kernel."""
        by_kernel = self._sm_speeds = {
            kernel: [] for kernel in self.kernels.values() if kernel.resident or kernel.steady_wave
        }
        for sms in self._sm_classes:
            resident, speeds = sms.resident, sms.speeds
            if steady := steady_blocks.get(sms):
                carveout = sms.carveout if resident else steady.kernel.waves.carveout
                resident = [*resident, steady]
                speeds = _speeds(resident, carveout.l1_lines)
            elif resident and not speeds:
                speeds = sms.speeds = _speeds(resident, sms.carveout.l1_lines)
            for blocks, (speed, limit) in zip(resident, speeds, strict=True):
                by_kernel[blocks.kernel].append((blocks, speed, limit))


def _speeds(resident: Sequence[ResidentBlocks], l1_lines: float) -> list[Speed]:
    """The speed of each set of blocks on one SM, whose L1 has `l1_lines`."""
    waves = resident[0].kernel.waves
    step = waves.chunk_of
    if len(resident) == 1 and (step or resident[0].residency.l1_lines <= l1_lines):
        return _FULL_SPEED
    if step and all(blocks.kernel.waves.chunk_of == step for blocks in resident):
        # Chunks of one kernel run the same code, so they share an SM as one launch's blocks do.
        total = sum([blocks.per_sm for blocks in resident])
        return [
            (min(1.0, b.residency.seconds / b.kernel.waves.residency(total).seconds), ISSUE)
            for b in resident
        ]
    speeds = speeds_on_sm(resident, l1_lines, waves.rules)
    if step or len({blocks.kernel for blocks in resident}) == len(resident):
        return speeds
    return [
        min(speed, (_speed_beside_same_kernel(blocks, resident), ISSUE))
        for blocks, speed in zip(resident, speeds, strict=True)
    ]


def _speed_beside_same_kernel(blocks: ResidentBlocks, resident: Sequence[ResidentBlocks]) -> float:
    """The highest speed of blocks that share an SM with other blocks of their own kernel.

    They run no faster than if all had started together. That does not apply to a kernel that is
    limited by a pipe and whose oldest blocks end first, because there the oldest do run faster.
    """
    waves = blocks.kernel.waves
    total = sum([each.per_sm for each in resident if each.kernel is blocks.kernel])
    together = waves.residency(min(waves.blocks_per_sm, total))
    oldest_end_first = waves.retired_together < waves.max_blocks_per_sm
    pipe_bound = waves.stalls.bandwidth_use < together.busiest_pipe_use
    if waves.chunk_of or (oldest_end_first and pipe_bound):
        return 1.0
    return blocks.residency.seconds / together.seconds
