"""Predicts the kernels all together, their better order, every pair, and the best pairs to run."""

import math
from collections.abc import Iterable, Mapping, Sequence
from itertools import permutations

from msgspec import Struct, structs

from hetsim.core.errors import InputError
from hetsim.core.progress import Progress
from hetsim.core.timeline import Timeline
from hetsim.model.costs.commands import HOST_THREAD
from hetsim.model.uncertainty import ENDS
from hetsim.studies.interfere.results import (
    CLOSE,
    GAIN,
    GAINS,
    NO_GAIN,
    UNTIMED,
    Alone,
    InterferenceOutcome,
    Matrix,
    Order,
)
from hetsim.studies.interfere.together import NOTICEABLE_RATIO, ConcurrentRun, KernelSet

MAX_SIMULATED = 500_000
"""The most launches in all of a matrix's pairs."""
ALL_ORDERS = 4
"""With this many kernels or fewer, every launch order is tried."""
MANY_PAIRS, ASSIGNMENTS = 500, 4
"""If more pairs than this gain, the candidates are those of the best few assignments."""
TOGETHER, IN_TURN = "together", "taking turns"


def alone_of(kernel_set: KernelSet, index: int) -> Alone:
    """One kernel's solo time, launch shape and occupancy."""
    kernel = kernel_set.kernels[index]
    work, waves = kernel.longest.work, kernel.demands()[id(kernel.longest)].waves
    assert waves is not None
    return Alone(
        name=kernel.name,
        seconds=kernel_set.solo_seconds[index] if kernel.time_from else None,
        time_from=kernel.time_from or "unknown",
        launches=len(kernel.launches),
        groups=waves.blocks,
        group_size=work.group_size,
        registers=work.registers,
        registers_from=kernel.registers_from,
        local_memory=work.local_memory,
        groups_per_unit=waves.max_blocks_per_sm,
        limit=waves.occupancy_limit,
        waves=waves.blocks / (waves.max_blocks_per_sm * waves.sms),
    )


def _verdict(gain_low: float, gain_high: float) -> str:
    if gain_low >= GAIN:
        return GAINS
    return NO_GAIN if gain_high < GAIN else CLOSE


def outcome_of(
    solo_seconds: Mapping[str, float], run: ConcurrentRun, serial: float, low: float, high: float
) -> InterferenceOutcome:
    """Compare a run, whose time lies between `low` and `high`, with the `serial` time."""
    return InterferenceOutcome(
        mode=TOGETHER,
        kernels=list(solo_seconds),
        seconds=run.seconds,
        low=low,
        high=high,
        kernel_seconds=run.seconds,
        in_turn_seconds=serial,
        gain=serial / run.seconds,
        gain_low=serial / high,
        gain_high=serial / low,
        verdict=_verdict(serial / high, serial / low),
        overlap=run.overlaps,
        overlap_share=run.overlap / run.seconds,
        slowdowns={
            name: taken / solo
            for (name, solo), taken in zip(solo_seconds.items(), run.taken, strict=True)
        },
        bottleneck="",
    )


def predicted(kernel_set: KernelSet, order: Order, separate: bool = False) -> InterferenceOutcome:
    """The kernels launched in this order, from one process or from `separate` ones.

    The interval covers the uncertainty of both their resource use and their solo times.
    """
    kernels = [kernel_set.kernels[index] for index in order]
    solo = {kernel_set.kernels[index].name: kernel_set.solo_seconds[index] for index in order}
    if separate:
        run, timeline = _time_sliced(list(solo.values())), Timeline(0.0)
        times, serial, bottleneck = [run.seconds], run.seconds, "separate processes"
    else:
        run, timeline = kernel_set.run(order)
        times = [run.seconds, *(kernel_set.run(order, bound)[0].seconds for bound in ENDS)]
        serial = kernel_set.serial_seconds(order)
        # Kernels that nothing slowed and that still did not overlap were shorter than a launch.
        bottleneck = kernel_set.bottleneck(order, timeline) or ("" if run.overlaps else HOST_THREAD)
    noise = 1 + kernels[0].system.uncertainty.repeat
    low, high = min(times) / noise, max(times) * noise
    outcome = structs.replace(
        outcome_of(solo, run, serial, low, high),
        mode=IN_TURN if separate else TOGETHER,
        bottleneck=bottleneck,
    )
    if not all(kernel.time_from for kernel in kernels):
        return _without_times(outcome, run, alone_of(kernel_set, order[0]))

    # The time saved follows the shorter kernel, so it is as uncertain as the solo times' ratio.
    lows, highs = zip(*(kernel.time_range for kernel in kernels), strict=True)
    ratio_error = math.sqrt(max(highs) / min(lows))
    gain_low = min(outcome.gain_low, 1 + (outcome.gain_low - 1) / ratio_error)
    gain_high = max(outcome.gain_high, min(1 + (outcome.gain_high - 1) * ratio_error, len(order)))
    total = sum(solo.values())
    return structs.replace(
        outcome,
        low=low * sum(k.time_range[0] * solo[k.name] for k in kernels) / total,
        high=high * sum(k.time_range[1] * solo[k.name] for k in kernels) / total,
        gain_low=gain_low,
        gain_high=gain_high,
        verdict=_verdict(gain_low, gain_high),
        timeline=timeline,
    )


def _without_times(
    outcome: InterferenceOutcome, run: ConcurrentRun, first: Alone
) -> InterferenceOutcome:
    """Drop the placeholder times, and widen the gain's interval to what any times could give."""
    if not run.overlap:
        gain_high = 1.0
    elif len(outcome.kernels) > 2:
        gain_high = len(outcome.kernels)
    else:  # the second kernel cannot start before the first one's last wave
        gain_high = 1 + 1 / math.ceil(first.waves or 1)
    return structs.replace(
        outcome,
        verdict=NO_GAIN if gain_high < GAIN else UNTIMED,
        gain_low=min(1.0, outcome.gain),
        gain_high=gain_high,
        **dict.fromkeys(("seconds", "low", "high", "kernel_seconds", "in_turn_seconds")),
    )


def _time_sliced(solo_seconds: Sequence[float]) -> ConcurrentRun:
    """Separate processes get equal slices of the GPU's time, until each one has ended."""
    ends = tuple(sum(min(seconds, other) for other in solo_seconds) for seconds in solo_seconds)
    return ConcurrentRun(sum(solo_seconds), ends, 0.0)


def other_order(kernel_set: KernelSet) -> Order:
    """The fastest launch order other than the given one. With many kernels, three are tried."""
    given = tuple(range(len(kernel_set.kernels)))
    orders: Iterable[Order] = permutations(given)
    if len(given) > ALL_ORDERS:
        waves = [alone_of(kernel_set, index).waves or 0.0 for index in given]
        longest_first = sorted(given, key=lambda index: -kernel_set.solo_seconds[index])
        small_grids_first = tuple(sorted(longest_first, key=lambda index: waves[index] >= 1))
        fewest_waves_first = tuple(sorted(given, key=waves.__getitem__))
        orders = small_grids_first, fewest_waves_first, given[::-1]
    others = (order for order in orders if order != given)
    return min(others, key=lambda order: kernel_set.run(order)[0].seconds)


def better_order(results: Sequence[InterferenceOutcome]) -> Sequence[str]:
    """The kernels in the faster of two orders, or nothing if the two are about as fast."""
    worse, better = sorted((results[0], results[-1]), key=lambda outcome: outcome.gain)
    return better.kernels if better.gain > NOTICEABLE_RATIO * worse.gain else ()


def require_matrix(launch_counts: Sequence[int]) -> None:
    """Raise `InputError` if simulating every pair of these workloads would take too long."""
    if (total := 2 * (len(launch_counts) - 1) * sum(launch_counts)) > MAX_SIMULATED:
        raise InputError(
            f"the pairs of these {len(launch_counts):,} have {total:,} launches in all; "
            f"the limit is {MAX_SIMULATED:,}"
        )


class Cell(Struct, frozen=True):
    """One ordered pair of the matrix."""

    seconds: float  # of the two together
    gain: float  # the speed-up over running one after the other
    overlap: bool  # whether they ever run at once
    is_timed: bool = True  # False if `seconds` rests on a placeholder solo time


def simulated_cells(kernel_set: KernelSet, progress: Progress) -> dict[Order, Cell]:
    """Simulate every ordered pair."""
    cells: dict[Order, Cell] = {}
    timed = [bool(kernel.time_from) for kernel in kernel_set.kernels]
    for done, order in enumerate(permutations(range(len(timed)), 2)):
        if done % 500 == 499:
            progress("simulating pairs", done / math.perm(len(timed), 2))
        run = kernel_set.run(order)[0]
        gain = kernel_set.serial_seconds(order) / run.seconds
        cells[order] = Cell(run.seconds, gain, run.overlaps, timed[order[0]] and timed[order[1]])
    return cells


def matrix_of(cells: Mapping[Order, Cell], count: int) -> Matrix:
    rows = [[cells.get((i, j)) for j in range(count)] for i in range(count)]
    return Matrix(
        [[cell.seconds if cell and cell.is_timed else None for cell in row] for row in rows],
        [[cell.gain if cell else None for cell in row] for row in rows],
        [[cell.overlap if cell else None for cell in row] for row in rows],
    )


def recommended(cells: Mapping[Order, Cell]) -> list[Order]:
    """The pairs that save the most time in all, with no kernel in two of them.

    This is a maximum-weight matching. It is solved as an integer program, to within 2%.
    """
    saved = {order: c.seconds * (c.gain - 1) for order, c in cells.items() if c.gain >= GAIN}
    # Of a pair's two orders, the better is sorted last, and so replaces the other.
    best = {frozenset(order): order for order in sorted(saved, key=saved.__getitem__)}
    candidates = sorted(best.values(), key=lambda order: -saved[order])
    if len({kernel for order in candidates for kernel in order}) < 4:
        return candidates[:1]
    if len(candidates) > MANY_PAIRS:
        candidates = _shortlist(candidates, saved)
    import numpy as np
    from scipy.optimize import LinearConstraint, milp
    from scipy.sparse import csr_array

    count = len(candidates)
    kernel_and_pair = np.ravel(candidates), np.repeat(range(count), 2)
    each_kernel_once = LinearConstraint(csr_array((np.ones(2 * count), kernel_and_pair)), 0, 1)
    chosen = milp(
        [-saved[order] / saved[candidates[0]] for order in candidates],
        integrality=np.ones(count, int),
        constraints=each_kernel_once,
        options={"presolve": False, "mip_rel_gap": 0.02},
    ).x
    assert chosen is not None
    return [order for order, taken in zip(candidates, chosen, strict=True) if taken > 0.5]


def _shortlist(candidates: Sequence[Order], saved: Mapping[Order, float]) -> list[Order]:
    """The pairs that appear in the best few assignments of kernels to partners.

    An assignment is quick to find, but is not yet a matching: a may get b while b gets c.
    """
    import numpy as np
    from scipy.optimize import linear_sum_assignment

    unused = np.zeros((np.max(candidates) + 1,) * 2)
    unused[tuple(np.transpose(candidates))] = [saved[order] for order in candidates]
    unused += unused.T
    for _ in range(ASSIGNMENTS):
        rows, columns = linear_sum_assignment(unused, maximize=True)
        unused[rows, columns] = unused[columns, rows] = 0
    return [order for order in candidates if not unused[order]]
