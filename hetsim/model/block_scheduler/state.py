"""The block scheduler's records: which blocks of which kernel are on which SMs.

To keep the number of events independent of a grid's size, nothing is tracked block by block.

- An `SmClass` stands for all the SMs that hold exactly the same blocks.
- A `ResidentBlocks` is some blocks of one kernel that started together on each SM of a class.
- An `ActiveKernel` is a launch that has arrived and not yet ended.

A kernel with many waves to go is in a steady state, in which each block that ends is replaced by
another of the same kernel. Those waves are simulated as one continuous flow. Only the kernel's last
blocks are placed on particular SMs.
"""

import math
from collections.abc import Sequence
from typing import Protocol

from hetsim.model.block_scheduler.carveout import Carveout
from hetsim.model.block_scheduler.needs import ISSUE, L2
from hetsim.model.block_scheduler.sm_contention import Speed
from hetsim.model.block_scheduler.waves import Waves
from hetsim.model.kernel.occupancy import EMPTY_SM, LOCAL_MEMORY, Shares, blocks_that_fit

NOTICEABLE_DELAY = 0.02
"""A kernel counts as delayed once it has lost this fraction of one wave's time."""
LEAST_SPEED = 1e-6
"""Starved blocks run at this speed, so that their end can still be scheduled."""

BlockSpeed = tuple["ResidentBlocks", float, str]
"""Some resident blocks, their speed as a fraction of their speed alone, and what limits it."""


class Run(Protocol):
    """The simulator's record of a launch. The simulator counts `left` down at `speed`."""

    left: float  # seconds, at full speed, until the launch's next event
    speed: float  # fraction of full speed
    start: float  # the time at which its first block started, in seconds
    weight: float  # identical loop iterations that it stands for, which multiplies its times
    limit: str  # the resource that it is reported to be limited by


class ActiveKernel:
    """A launch that has blocks running or waiting for an SM."""

    __slots__ = (
        "full_speed", "loss_cause", "loss_rate", "memory_load_ahead", "resident", "run",
        "seconds_lost", "solo_end", "steady_wave", "unplaced", "waited_for", "waves",
    )  # fmt: skip

    def __init__(self, run: Run, waves: Waves, now: float) -> None:
        self.run = run
        self.waves = waves
        self.solo_end = now + run.left  # the time at which it would end on an idle GPU
        self.resident: list[ResidentBlocks] = []  # its blocks that are placed on SMs
        self.steady_wave = 0  # blocks running at once in its steady state, or 0 if it is not in one
        self.unplaced = waves.blocks  # blocks still to place, not counting those of a steady state
        self.waited_for = ""  # the occupancy limit that last kept its blocks waiting
        self.memory_load_ahead = 0.0  # how memory-bound the kernels that it waited for are, 0 to 1
        self.full_speed = True  # whether nothing is slowing its running blocks
        self.loss_rate = 0.0  # seconds that it is losing each second, against running alone
        self.loss_cause = ""  # the resource to blame for that
        self.seconds_lost: dict[str, float] = {}  # so far, for each resource

    def advance(self, elapsed: float) -> None:
        """Let `elapsed` seconds pass for its resident blocks, and record the time that it lost."""
        for blocks in self.resident:
            blocks.left -= elapsed * blocks.speed
        if cause := self.loss_cause:
            self.seconds_lost[cause] = self.seconds_lost.get(cause, 0.0) + elapsed * self.loss_rate

    def is_delayed(self) -> bool:
        one_wave = self.waves.wave_seconds * self.run.weight
        return sum(self.seconds_lost.values()) > NOTICEABLE_DELAY * one_wave

    def remaining_blocks(self) -> tuple[float, int]:
        """The work that is not yet placed, in blocks, and the number of blocks that it is in.

        The two differ in a steady state, where the blocks of the current wave are partly done.
        """
        if not self.steady_wave:
            return self.unplaced, self.unplaced
        run, waves = self.run, self.waves
        steady_work = max(0.0, run.left / run.weight * waves.wave_size / waves.wave_seconds)
        steady_waves = math.ceil(steady_work / self.steady_wave - 1e-6)
        return self.unplaced + steady_work, self.unplaced + steady_waves * self.steady_wave

    def last_wave_seconds(self) -> float:
        """The time that the blocks which follow its steady state would take on an idle GPU."""
        blocks_per_sm = math.ceil(self.unplaced / self.waves.sms)
        return self.waves.residency(blocks_per_sm).seconds * self.run.weight

    def set_speeds(
        self, on_sms: Sequence[BlockSpeed], device_speed: float, device_limit: str
    ) -> None:
        """Set its blocks' speeds, and find the resource that is costing it the most time.

        A speed is the product of what the blocks' own SM allows (`on_sms`) and what the GPU-wide
        resources allow (`device_speed`, which is limited by `device_limit`).
        """
        waves, steady_speed, worst_loss, worst_cause = self.waves, 0.0, 1e-9, ""
        self.full_speed = device_speed == 1
        for blocks, sm_speed, sm_limit in on_sms:
            speed = sm_speed * device_speed
            speed = blocks.speed = speed if speed > LEAST_SPEED else LEAST_SPEED
            if sm_speed != 1:
                self.full_speed = False
            loss, cause = 1 - speed, sm_limit if sm_speed < device_speed else device_limit
            # This is above 1 with fewer blocks on an SM than when alone, and below 1 with more.
            turnover = waves.wave_seconds / blocks.residency.seconds
            if self.steady_wave:
                part_of_solo_rate = blocks.per_sm * blocks.sms.count / waves.wave_size * turnover
                steady_speed += part_of_solo_rate * speed
                loss *= part_of_solo_rate
            elif 1 - turnover > loss:  # the blocks have piled up on these SMs
                loss, cause = 1 - turnover, self.waited_for or ISSUE
            if loss > worst_loss:
                worst_loss, worst_cause = loss, cause
        # If slow blocks explain under half of the lost rate, the cause is that too few are running.
        if self.unplaced and 1 - steady_speed > 2 * worst_loss:
            worst_loss, worst_cause = 1 - steady_speed, self.waited_for
        self.run.speed, self.loss_rate, self.loss_cause = steady_speed, worst_loss, worst_cause

    def keep_to_solo_time(self, now: float) -> None:
        """Slow its last blocks if they would end sooner than the kernel does on an idle GPU."""
        until_end = max([blocks.left / blocks.speed for blocks in self.resident])
        if 0 < until_end < (self.solo_end - now) * (1 - 1e-9):
            for blocks in self.resident:
                blocks.speed *= until_end / (self.solo_end - now)

    def without_pile_up(self, on_sms: Sequence[BlockSpeed]) -> list[BlockSpeed]:
        """These speeds, raised so that no SM takes longer than a wave does on an idle GPU.

        This is for a chunk that is left alone on a GPU whose blocks are not known to pile up. How
        deep they landed follows from tiny differences in the earlier chunks' times.
        """
        speeds = []
        for blocks, speed, limit in on_sms:
            piled = self.waves.residency(sum([each.per_sm for each in blocks.sms.resident]))
            speed_up = max(1.0, piled.seconds / self.waves.wave_seconds)
            speeds.append((blocks, speed * speed_up, limit))
        return speeds

    def with_memory_queue(
        self, blocks: "ResidentBlocks", speed: float, limit: str, longest_queue: float
    ) -> BlockSpeed:
        """Correct a speed for the queues in L2 and DRAM, which all kernels' loads wait in.

        Each load round now waits `longest_queue` seconds, the longest wait of any running kernel.
        """
        stalls = self.waves.stalls
        extra_wait = stalls.load_rounds * (longest_queue - stalls.memory_queue)
        if delay := extra_wait / blocks.residency.seconds:
            if delay >= 1 / speed - 1:
                limit = L2
            speed = 1 / (1 / speed + delay)
        # The solo time of a kernel that runs as it would alone already includes this speed-up.
        if stalls.queueing and not self.waves.chunk_of and (self.unplaced or self.is_delayed()):
            speed *= self._speed_up_at_low_load(blocks)
        return blocks, speed, limit

    def _speed_up_at_low_load(self, blocks: "ResidentBlocks") -> float:
        """How much faster a memory-bound kernel's blocks run while only a few are resident.

        Alone, they spend much of their time queueing behind each other's loads. With fewer blocks
        that time shrinks, until they reach one of the four bounds below.
        """
        waves, alone = self.waves, blocks.residency
        running = self.steady_wave + sum([each.per_sm * each.sms.count for each in self.resident])
        running_alone = waves.wave_size if self.unplaced else waves.last_wave_size
        wave_alone = waves.residency(math.ceil(running_alone / waves.sms)).seconds
        least_time_fraction = max(
            # The kernel completes blocks no faster than it does alone.
            running * (wave_alone / running_alone) / alone.seconds,
            # An SM gets no more than its own share of L2 bandwidth.
            blocks.per_sm * waves.sms * waves.device_seconds.get(L2, 0.0) / alone.seconds,
            # The SM's pipes have as much to do as before.
            alone.busiest_pipe_use,
            # Only the time spent queueing can be saved.
            1 - alone.stalls.queueing / waves.wave_seconds,
        )
        return 1 / min(1.0, least_time_fraction)


class ResidentBlocks:
    """Blocks of one kernel that started together, the same number on each SM of a class."""

    __slots__ = ("kernel", "left", "per_sm", "residency", "sms", "speed", "unretired")

    def __init__(self, kernel: ActiveKernel, sms: "SmClass", per_sm: int) -> None:
        self.kernel = kernel
        self.sms = sms
        self.per_sm = per_sm  # blocks that started on each SM
        self.unretired = per_sm  # those of them that still hold the SM's resources
        self.residency = kernel.waves.residency(per_sm)
        self.left = self.residency.seconds * kernel.run.weight  # seconds to go at full speed
        self.speed = 0.0  # fraction of full speed

    def until_next_retirement(self) -> float:
        """The seconds, at full speed, until the oldest batch of these blocks ends."""
        younger = max(0, self.unretired - self.kernel.waves.retired_together)
        return self.left - younger / self.per_sm * self.residency.seconds * self.kernel.run.weight

    def retire_finished(self) -> None:
        """Free the resources of the batches that have ended. `SmClass.remove` frees the last."""
        waves = self.kernel.waves
        batch = waves.retired_together
        while self.unretired > batch and self.until_next_retirement() < 1e-9 * self.left:
            self.unretired -= batch
            self.sms.free = _after_adding(self.sms.free, waves.block_shares, -batch)


_NO_CARVEOUT = Carveout()


class SmClass:
    """A number of SMs that all hold the same blocks, and so behave alike."""

    __slots__ = ("carveout", "count", "free", "resident", "speeds")

    def __init__(self, count: int) -> None:
        self.count = count  # SMs in the class
        self.free = EMPTY_SM  # fractions of an SM's threads, registers, shared memory and slots
        self.carveout = _NO_CARVEOUT  # that of the first kernel to arrive since the SMs were idle
        self.resident: list[ResidentBlocks] = []  # the oldest first
        self.speeds: Sequence[Speed] = ()  # of `resident`; emptied whenever that changes

    def capacity_for(self, waves: Waves) -> tuple[int, str]:
        """How many more blocks of a kernel fit on each SM, and the resource that limits them."""
        if not self.resident:
            return waves.max_blocks_per_sm, waves.occupancy_limit
        if self.carveout.preferred < waves.carveout.required:
            return 0, LOCAL_MEMORY
        return blocks_that_fit(self.free, waves.block_shares)

    def split_off(self, count: int) -> "SmClass":
        """Move `count` of the SMs, with their blocks, into a new class."""
        self.count -= count
        new = SmClass(count)
        new.free, new.carveout = self.free, self.carveout
        for blocks in self.resident:
            copy = ResidentBlocks(blocks.kernel, new, blocks.per_sm)
            copy.left, copy.unretired = blocks.left, blocks.unretired
            new.resident.append(copy)
            blocks.kernel.resident.append(copy)
        return new

    def add(self, kernel: ActiveKernel, per_sm: int) -> None:
        """Start `per_sm` blocks of a kernel on each SM."""
        if not self.resident:
            self.carveout = kernel.waves.carveout
            self.free = 1.0, 1.0, self.carveout.preferred, 1.0
        self.free, self.speeds = _after_adding(self.free, kernel.waves.block_shares, per_sm), ()
        blocks = ResidentBlocks(kernel, self, per_sm)
        self.resident.append(blocks)
        kernel.resident.append(blocks)

    def remove(self, blocks: ResidentBlocks) -> None:
        """Take away blocks that have ended, and free what they still held."""
        self.resident.remove(blocks)
        blocks.kernel.resident.remove(blocks)
        self.free = _after_adding(self.free, blocks.kernel.waves.block_shares, -blocks.unretired)
        self.speeds = ()


def _after_adding(free: Shares, block: Shares, count: int) -> Shares:
    """What is free on an SM once `count` more blocks are on it. A negative count takes some off."""
    return (
        free[0] - count * block[0],
        free[1] - count * block[1],
        free[2] - count * block[2],
        free[3] - count * block[3],
    )
