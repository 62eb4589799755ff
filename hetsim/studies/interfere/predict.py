"""The simulator's answer: all together, the better order, the matrix, and the pairs to choose."""

import math
from collections.abc import Iterable, Mapping, Sequence
from itertools import permutations

from msgspec import Struct, structs

from hetsim.core.errors import InputError
from hetsim.core.progress import Progress
from hetsim.core.timeline import Timeline
from hetsim.model.costs.commands import HOST_THREAD
from hetsim.studies.interfere.results import CLOSE, GAINS, NO_GAIN, Alone, Matrix, Order, Outcome
from hetsim.studies.interfere.together import GAIN, SLOWED, Joint, Roster

MAX_SIMULATED = 500_000
"""The most launches in all of a matrix's pairs."""
ALL_ORDERS = 4
"""Of so many kernels or fewer, every order is tried."""
MANY_PAIRS, ASSIGNMENTS = 500, 4
"""Of more pairs that gain, only those in so many assignments are candidates."""
TOGETHER, IN_TURN = "together", "taking turns"
UNTIMED = "needs solo times"


def alone_of(roster: Roster, index: int) -> Alone:
    tenant = roster.tenants[index]
    work, waves = tenant.main.work, tenant.demands(0)[id(tenant.main)].waves
    assert waves is not None
    return Alone(
        name=tenant.name,
        seconds=roster.alone[index] if tenant.source else None,
        time_from=tenant.source or "unknown",
        launches=len(tenant.launches),
        groups=waves.blocks,
        group_size=work.group_size,
        registers=work.registers,
        registers_from=tenant.registers_from,
        local_memory=work.local_memory,
        groups_per_unit=waves.max_blocks_per_sm,
        limit=waves.occupancy_limit,
        waves=waves.blocks / (waves.max_blocks_per_sm * waves.sms),
    )


def _verdict(least: float, most: float) -> str:
    return GAINS if least >= GAIN else NO_GAIN if most < GAIN else CLOSE


def outcome_of(
    alone: Mapping[str, float], both: Joint, in_turn: float, span: tuple[float, float]
) -> Outcome:
    """Kernels that take so long `alone` do this together, in a time within `span`."""
    least, most = in_turn / span[1], in_turn / span[0]
    return Outcome(
        mode=TOGETHER,
        kernels=list(alone),
        seconds=both.seconds,
        low=span[0],
        high=span[1],
        kernel_seconds=both.seconds,
        in_turn_seconds=in_turn,
        gain=in_turn / both.seconds,
        gain_low=least,
        gain_high=most,
        verdict=_verdict(least, most),
        overlap=both.overlaps,
        overlap_share=both.overlap / both.seconds,
        slowdowns={name: t / alone[name] for name, t in zip(alone, both.taken, strict=True)},
        bottleneck="",
    )


def predicted(roster: Roster, order: Order, separate: bool = False) -> Outcome:
    """The bounds cover what the kernels use, and how long each takes alone."""
    tenants, in_turn = [roster.tenants[index] for index in order], roster.in_turn(order)
    alone = {roster.tenants[index].name: roster.alone[index] for index in order}
    if separate:
        both, timeline, cause = (
            _taking_turns(list(alone.values())),
            Timeline(0.0),
            "separate processes",
        )
        times = [in_turn := both.seconds]
    else:
        both, timeline = roster.run(order)
        times = [both.seconds, *(roster.run(order, lean)[0].seconds for lean in (-1, 1))]
        cause = roster.deciding(order, timeline) or ("" if both.overlaps else HOST_THREAD)
    repeat = roster.tenants[0].system.uncertainty.repeat
    span = min(times) / (1 + repeat), max(times) * (1 + repeat)
    found = outcome_of(alone, both, in_turn, span)
    found = structs.replace(found, mode=IN_TURN if separate else TOGETHER, bottleneck=cause)
    if not all(tenant.source for tenant in tenants):
        # Whatever the times, nothing starts before the first kernel's last wave.
        waves = math.ceil(alone_of(roster, order[0]).waves or 1)
        most = (len(order) if order[2:] else 1 + 1 / waves) if both.overlap else 1.0
        unknown = dict.fromkeys(("seconds", "low", "high", "kernel_seconds", "in_turn_seconds"))
        verdict = NO_GAIN if most < GAIN else UNTIMED
        least = min(1.0, found.gain)
        return structs.replace(found, verdict=verdict, gain_low=least, gain_high=most, **unknown)
    # What is saved follows the shorter time, so it is as doubtful as the ratio of the times.
    doubt = math.sqrt(max(t.bounds[1] for t in tenants) / min(t.bounds[0] for t in tenants))
    least = min(found.gain_low, 1 + (found.gain_low - 1) / doubt)
    most = max(found.gain_high, min(1 + (found.gain_high - 1) * doubt, len(order)))
    found = structs.replace(found, gain_low=least, gain_high=most, verdict=_verdict(least, most))
    low, high = (
        span[end] * sum(t.bounds[end] * alone[t.name] for t in tenants) / sum(alone.values())
        for end in (0, 1)
    )
    return structs.replace(found, low=low, high=high, timeline=timeline)


def _taking_turns(alone: Sequence[float]) -> Joint:
    """Processes get equal slices of time until each has ended."""
    return Joint(sum(alone), tuple(sum(min(own, t) for t in alone) for own in alone), 0.0)


def other_order(roster: Roster) -> Order:
    """The best order but the one given. Of many kernels, only the likely ones are tried."""
    given = tuple(range(len(roster.tenants)))
    orders: Iterable[Order] = permutations(given)
    if len(given) > ALL_ORDERS:
        waves = [alone_of(roster, index).waves or 0.0 for index in given]
        longest = sorted(given, key=lambda index: -roster.alone[index])
        narrow_first = sorted(longest, key=lambda index: waves[index] >= 1)
        orders = tuple(narrow_first), tuple(sorted(given, key=waves.__getitem__)), given[::-1]
    return min((o for o in orders if o != given), key=lambda order: roster.run(order)[0].seconds)


def better_order(results: Sequence[Outcome]) -> Sequence[str]:
    worse, better = sorted((results[0], results[-1]), key=lambda outcome: outcome.gain)
    return better.kernels if better.gain > SLOWED * worse.gain else ()


def require_matrix(launches: Sequence[int]) -> None:
    if (total := 2 * (len(launches) - 1) * sum(launches)) > MAX_SIMULATED:
        raise InputError(
            f"the pairs of these {len(launches):,} have {total:,} launches in all; "
            f"the limit is {MAX_SIMULATED:,}"
        )


class Cell(Struct, frozen=True):
    """A pair's `seconds`, which are made up unless they are `known`."""

    seconds: float
    gain: float
    overlap: bool
    known: bool = True


def simulated_cells(roster: Roster, progress: Progress) -> dict[Order, Cell]:
    cells: dict[Order, Cell] = {}
    count, timed = len(roster.tenants), [bool(tenant.source) for tenant in roster.tenants]
    for done, order in enumerate(permutations(range(count), 2)):
        if done % 500 == 499:
            progress("simulating pairs", done / (count * (count - 1)))
        both, known = roster.pair(order), timed[order[0]] and timed[order[1]]
        gain = roster.in_turn(order) / both.seconds
        cells[order] = Cell(both.seconds, gain, both.overlaps, known)
    return cells


def matrix_of(cells: Mapping[Order, Cell], count: int) -> Matrix:
    rows = [[cells.get((i, j)) for j in range(count)] for i in range(count)]
    return Matrix(
        [[cell.seconds if cell and cell.known else None for cell in row] for row in rows],
        [[cell.gain if cell else None for cell in row] for row in rows],
        [[cell.overlap if cell else None for cell in row] for row in rows],
    )


def recommended(cells: Mapping[Order, Cell]) -> list[Order]:
    """Pairs that gain and share no kernel, chosen to save the most time, to within about 2%."""
    saved = {order: c.seconds * (c.gain - 1) for order, c in cells.items() if c.gain >= GAIN}
    # Of a pair's two orders, the better comes last and stays.
    best = {frozenset(order): order for order in sorted(saved, key=saved.__getitem__)}
    orders = sorted(best.values(), key=lambda order: -saved[order])
    if len({kernel for order in orders for kernel in order}) < 4:
        return orders[:1]
    if len(orders) > MANY_PAIRS:
        orders = _promising(orders, saved)
    import numpy as np
    from scipy.optimize import LinearConstraint, milp
    from scipy.sparse import csr_array

    places = np.ravel(orders), np.repeat(range(len(orders)), 2)
    once = LinearConstraint(csr_array((np.ones(2 * len(orders)), places)), 0, 1)
    costs = [-saved[order] / saved[orders[0]] for order in orders]
    chosen = milp(
        costs,
        integrality=np.ones(len(orders), int),
        constraints=once,
        options={"presolve": False, "mip_rel_gap": 0.02},
    ).x
    assert chosen is not None
    return [order for order, taken in zip(orders, chosen, strict=True) if taken > 0.5]


def _promising(orders: Sequence[Order], saved: Mapping[Order, float]) -> list[Order]:
    """Those of the best few assignments, which are quickly found but may join kernels in rings."""
    import numpy as np
    from scipy.optimize import linear_sum_assignment

    worth = np.zeros((np.max(orders) + 1,) * 2)
    worth[tuple(np.transpose(orders))] = [saved[order] for order in orders]
    worth += worth.T
    for _ in range(ASSIGNMENTS):
        rows, columns = linear_sum_assignment(worth, maximize=True)
        worth[rows, columns] = worth[columns, rows] = 0
    return [order for order in orders if not worth[order]]
