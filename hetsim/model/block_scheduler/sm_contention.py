"""How much the blocks of different kernels slow each other when they share an SM.

Four effects are modelled. The parameters named are those of `gpu.scheduler`, and 0 turns one off.

1. Pipes. Kernels share the SM's pipes, and older warps are served first (`oldest_first`).
2. Issue bursts. A warp scheduler stays with one warp until that stalls. So after each of its own
   stalls, a warp waits for another kernel's warp to finish its burst (`yield_interval`).
3. L1 blocking. Loads that miss many lines at once fill L1's miss queue, and all other loads on the
   SM wait behind them (`scattered_lines`, `l1_overflow`).
4. L1 capacity. An outstanding miss holds an L1 line, so a kernel is slowed where another kernel's
   shared-memory carve-out leaves it a small L1 (`l1_miss_latencies`).

A delay is extra time as a fraction of the time alone, so speed = 1 / (1 + delay).
"""

import math
from collections.abc import Mapping, Sequence
from typing import Protocol

from msgspec import Struct

from hetsim.core.features import WARP
from hetsim.core.kernel_counts import KernelCounts
from hetsim.core.plan import Work
from hetsim.core.system import Processor, schedulers
from hetsim.core.system.scheduler import Scheduler
from hetsim.model.block_scheduler.needs import INTEGER, ISSUE, LOAD_STORE
from hetsim.model.kernel.from_source import typical_warps
from hetsim.model.kernel.occupancy import warps_per_block

Speed = tuple[float, str]
"""A speed, as a fraction of the speed alone, and the name of the resource that limits it."""


class WarpStalls(Struct, frozen=True):
    """How one warp of a kernel issues instructions and waits for memory, when the kernel is alone.

    A load round is a set of loads that are in flight together and go to L2 or beyond.
    """

    count: float = 0.0  # times that the warp stalls in its life
    burst: float = 0.0  # seconds for which it keeps the warp scheduler from a warp that is ready
    longest_burst: float = 0.0  # seconds between two stalls, if it never yields
    greedy: bool = False  # whether it keeps the scheduler until its next branch
    load_rounds: float = 0.0  # load rounds in its life
    queueing: float = 0.0  # seconds in its life spent behind the same kernel's other loads
    memory_queue: float = 0.0  # seconds of that, for each load round, spent in L2 or DRAM
    l1_blocking: float = 0.0  # fraction of the time for which the kernel's scattered loads block L1
    bandwidth_use: float = 0.0  # fraction of L2 or DRAM bandwidth that the whole kernel uses
    lines_per_round: float = 0.0  # L1 lines requested in a round, by one warp on each scheduler
    line_seconds: float = 0.0  # L1 lines that those warps' misses hold, times the seconds held


class Residency(Struct, frozen=True):
    """How some blocks of one kernel run on an SM that they have to themselves."""

    seconds: float  # from their start to their end
    warps: float  # their warps on each warp scheduler
    pipe_use: Mapping[str, float]  # fraction of the time for which they keep each pipe busy
    busiest_pipe_use: float  # the largest of those fractions
    l1_lines: float  # L1 lines that their outstanding misses hold, on average
    stalls: WarpStalls


class Blocks(Protocol):
    """Some blocks of one kernel that are resident on an SM."""

    @property
    def residency(self) -> Residency: ...

    @property
    def kernel(self) -> object: ...


def _warp_schedulers(gpu: Processor) -> float:
    return gpu.groups.schedulers or schedulers(gpu.fp32, gpu.units, gpu.clock, gpu.groups.warp)


def warps_per_scheduler(work: Work, gpu: Processor) -> float:
    """One block's warps, divided by the number of warp schedulers in an SM."""
    return warps_per_block(work, gpu) / _warp_schedulers(gpu)


def stalls_of(
    work: Work, gpu: Processor, wave_seconds: float, bandwidth_use: float, l1_lines: float
) -> WarpStalls:
    """Estimate a warp's stalls from the kernel's instruction counts, if it has any.

    `l1_lines` is the size of L1 divided by the resident warps of one scheduler. The kernel reached
    its solo time with that L1, so its misses cannot be holding more lines than that.
    """
    counts, rules = work.counts, gpu.scheduler or Scheduler()
    if not counts:
        return WarpStalls(bandwidth_use=bandwidth_use)
    # Source is analysed in warps of WARP threads, whatever the GPU, and counted for a whole launch.
    per_warp = work.share / (work.groups * math.ceil(work.group_size / WARP))
    stall_count, run_length, greedy = _issue_pattern(counts, rules)
    # Another warp that becomes ready finds a greedy one half-way through its run, on average.
    burst = run_length / 2 if greedy else min(rules.yield_interval, run_length)

    latency = (gpu.warps or typical_warps()).latency
    miss_latency = latency.l2 / gpu.clock + latency.memory
    load_rounds = counts.leaving * per_warp
    queueing = memory_queue = 0.0
    if load_rounds:
        # Times combine as a p-norm, so bandwidth accounts for use^p of the wave. What the latency
        # of the loads does not explain of that is time spent in queues.
        memory_seconds = wave_seconds * bandwidth_use**gpu.kernels.norm_exponent
        queueing = max(0.0, memory_seconds - load_rounds * miss_latency)
        memory_queue = min(queueing / load_rounds, rules.queue_latencies * miss_latency)

    lines_per_round = min(counts.requests / max(1.0, counts.leaving), WARP * counts.in_flight)
    misses = counts.requests * per_warp * _warp_schedulers(gpu)
    return WarpStalls(
        count=stall_count * per_warp,
        burst=burst / gpu.clock,
        longest_burst=run_length / gpu.clock,
        greedy=greedy,
        load_rounds=load_rounds,
        queueing=queueing,
        memory_queue=memory_queue,
        l1_blocking=bandwidth_use * _scatter(counts, rules),
        bandwidth_use=bandwidth_use,
        lines_per_round=lines_per_round * _warp_schedulers(gpu),
        line_seconds=min(misses * rules.l1_miss_latencies * miss_latency, l1_lines * wave_seconds),
    )


def _issue_pattern(counts: KernelCounts, rules: Scheduler) -> tuple[float, float, bool]:
    """A launch's stalls, the instructions between two stalls, and whether its warps are greedy."""
    instructions, branches = sum(counts.issued.values()), counts.issued.get("branch", 0.0)
    # Only independent fp32 instructions issue back to back, so every other one counts as a stall.
    # A branch, with its comparison and its counter's increment, counts as one.
    stalls = max(1.0, branches, instructions - counts.issued.get("fp32", 0.0) - 2 * branches)
    # With too little independent work, every step of the longest dependency chain stalls too.
    needed_to_hide_chain = rules.dependency_distance * counts.chain
    if instructions < needed_to_hide_chain:
        stalls = max(stalls, counts.chain)
    run_length = instructions / stalls
    # Where there is only just enough independent work, the compiler lets a warp run on to its next
    # branch. Elsewhere it makes the warp yield at regular intervals.
    greedy = run_length > rules.yield_interval > 0 and instructions < 2 * needed_to_hide_chain
    return stalls, run_length, greedy


def _scatter(counts: KernelCounts, rules: Scheduler) -> float:
    """0 if each load misses one line at most, rising to 1 at `scattered_lines` lines a load."""
    if not rules.scattered_lines:
        return 0.0
    lines_per_load = counts.requests / max(counts.loads, 1)
    if lines_per_load >= rules.scattered_lines:
        return 1.0
    return (lines_per_load - 1) / (rules.scattered_lines - 1) if lines_per_load > 1 else 0.0


def speeds_on_sm(resident: Sequence[Blocks], l1_lines: float, rules: Scheduler) -> list[Speed]:
    """The speed of each set of `resident` blocks, given oldest first, on an SM with this L1.

    Each set suffers the largest of its delays. Blocks that use a fraction u of a pipe, of which
    older blocks use U, are delayed by u U / (1 - U), as in a priority queue. Time that their loads
    would have spent queueing anyway is taken off that delay.
    """
    speeds = []
    total_use: dict[str, float] = {}
    for age, blocks in enumerate(resident):
        alone = blocks.residency
        delay, cause = 0.0, ISSUE
        if alone.stalls.count:
            delay, cause = _stall_delay(age, resident, l1_lines, rules)
        if alone.l1_lines > l1_lines * (1 + 1e-9 + delay):
            delay, cause = alone.l1_lines / l1_lines - 1, LOAD_STORE
        hidden = alone.stalls.queueing / alone.seconds
        for pipe, use in alone.pipe_use.items():
            if rules.oldest_first and (older_use := total_use.get(pipe)):
                pipe_delay = use * _wait_behind(older_use, rules) - hidden
                if pipe_delay > delay:
                    delay, cause = pipe_delay, pipe
        for pipe, use in alone.pipe_use.items():
            total_use[pipe] = total_use.get(pipe, 0.0) + use / (1 + delay)
        speeds.append((1 / (1 + delay), cause))
    # No pipe can be more than fully busy, so all users of an oversubscribed one slow down alike.
    if max(total_use.values(), default=0.0) > 1:
        for age, blocks in enumerate(resident):
            uses = [(total_use[pipe], pipe) for pipe in blocks.residency.pipe_use]
            use, pipe = max(uses, default=(0.0, ""))
            if use > 1:
                speed, cause = speeds[age]
                speeds[age] = speed / use, pipe if speed * use > 1 else cause
    return speeds


def _wait_behind(use: float, rules: Scheduler) -> float:
    """Seconds of waiting for each second on a resource of which others, with priority, use this."""
    return use / (1 - use if use < rules.oldest_first else 1 - rules.oldest_first)


def _l1_blocking(blocks: Residency, l1_lines: float, rules: Scheduler) -> float:
    """The fraction of the time for which these blocks' loads block an L1 of `l1_lines`.

    Scattered loads do so in any L1. Coalesced loads do so once all the warps together request
    more than `l1_overflow` times the lines that L1 has, and fully at twice that.
    """
    stalls = blocks.stalls
    if not rules.l1_overflow:
        return stalls.l1_blocking
    excess = blocks.warps * stalls.lines_per_round / (rules.l1_overflow * l1_lines) - 1
    return max(stalls.l1_blocking, stalls.bandwidth_use * min(1.0, excess))


def _stall_delay(
    age: int, resident: Sequence[Blocks], l1_lines: float, rules: Scheduler
) -> tuple[float, str]:
    """The delay to `resident[age]` from other kernels' issue bursts and L1 blocking, and its cause.

    Unlike the wait for a pipe, these delays fall on older blocks as well as on younger ones.
    """
    victim, kernel = resident[age].residency, resident[age].kernel
    # The victim keeps the scheduler as long as one of its warps can issue. It leaves a gap when
    # none can, and also in every other cycle of integer work, because that pipe runs at half rate.
    issue_gaps = max(1 - victim.pipe_use.get(ISSUE, 0.0), victim.pipe_use.get(INTEGER, 0.0))
    wait_per_stall = blocked = wait_per_round = 0.0
    for other_age, blocks in enumerate(resident):
        if blocks.kernel is kernel:
            continue
        other = blocks.residency
        # A greedy warp takes over at the first gap. If such warps are older than the victim, each
        # of them has its turn before the victim gets the scheduler back.
        bursts = issue_gaps
        if other.stalls.greedy:
            bursts = max(1.0, other.warps) if other_age < age else 1.0
        wait_per_stall += other.pipe_use.get(ISSUE, 0.0) * bursts * other.stalls.burst
        if (blocking := _l1_blocking(other, l1_lines, rules)) > blocked:
            blocked = blocking
            wait_per_round = blocking * other.stalls.queueing / (other.stalls.load_rounds or 1.0)
    burst_wait = wait_per_stall * victim.stalls.count
    burst_delay = max(0.0, burst_wait - victim.stalls.queueing) / victim.seconds
    # A blocked L1 costs nothing more to a kernel that blocks it at least half as much itself.
    if not blocked or blocked <= 2 * _l1_blocking(victim, l1_lines, rules):
        return burst_delay, ISSUE
    if LOAD_STORE in victim.pipe_use:
        # It loads all the time, and waits for L1 except when it would wait for bandwidth anyway.
        l1_delay = _wait_behind(blocked, rules) * (1 - victim.stalls.bandwidth_use)
        return max((burst_delay, ISSUE), (l1_delay, LOAD_STORE))
    # It loads rarely, and each of its load rounds queues for as long as the blocking ones do.
    l1_delay = wait_per_round * victim.stalls.load_rounds / victim.seconds
    return burst_delay + l1_delay, LOAD_STORE if l1_delay > burst_delay else ISSUE
