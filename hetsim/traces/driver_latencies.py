"""What holds for a whole trace: its driver's delays, and what ran beside what."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean, median

from msgspec import Struct

from hetsim.core.trace import Activity, HostCall
from hetsim.traces.dependencies import Dependencies, Step

USUAL = {"start": 5e-6, "between": 1e-6, "wake": 5e-6}
"""Assumed where a trace shows no such delay, or only ones too long to be the driver's."""
TAKING_TURNS = 0.02
"""Threads are one host program if less than this share of their calls overlap one another's."""
COPIES = ("h2d", "d2h")


class Delays(Struct, frozen=True):
    """The means, over a trace, of the delays that its driver adds to every command.

    A `call` that issues a command takes the host so long. The command starts `start` after that or
    `between` after the one before it, and `handoff` more if that used another engine. A pageable
    upload that had to wait takes `restart` more. The host goes on `wake` after what it awaited.
    """

    call: float
    start: float
    between: float
    handoff: float
    restart: float
    wake: float


def delays_of(found: Dependencies) -> Delays:
    seen: dict[str, list[float]] = defaultdict(list)
    for step in found.steps:
        call, activity, previous = step.call, step.activity, step.previous
        if activity is None:
            if step.stream is None and step.ready > call.start and call.action != "free":
                seen["wake"].append(call.end - step.ready)
            continue
        if not step.blocking:
            seen["call"].append(call.end - call.start)
        elif not activity.pageable:
            seen["wake"].append(call.end - activity.end)
        if step.ready <= (call.start if step.blocking else call.end):
            if not step.blocking:
                seen["start"].append(activity.start - call.end)
        elif step.blocking and activity.pageable and activity.kind == "h2d":
            seen["restart"].append(activity.start - step.ready)
        elif previous and previous.activity and previous.end == step.ready:
            kinds = activity.kind, previous.activity.kind
            moved = kinds[0] != kinds[1] and (kinds[0] in COPIES or kinds[1] in COPIES)
            seen["handoff" if moved else "between"].append(activity.start - step.ready)

    def usual(name: str, longest: float, otherwise: float) -> float:
        short = [max(0.0, delay) for delay in seen[name] if delay <= longest]
        return fmean(short) if 2 * len(short) > len(seen[name]) else otherwise

    between = usual("between", found.prompt / 2, USUAL["between"])
    handoff = usual("handoff", found.prompt, between)
    return Delays(
        call=median(seen["call"] or [0.0]),
        start=max(0.0, usual("start", 2 * found.prompt, USUAL["start"]) - between),
        between=between,
        handoff=max(0.0, handoff - between),
        restart=max(0.0, usual("restart", 10 * found.prompt, 0.0) - handoff),
        wake=usual("wake", found.prompt, USUAL["wake"]),
    )


def crowds(activities: Sequence[Activity]) -> dict[int, int]:
    """The most that ran at once beside each activity, itself included, by id, where over one.

    A recorded time already holds what that company cost.
    """
    most: dict[int, int] = {}
    running: list[Activity] = []
    for activity in activities:
        # Times are rounded, so commands of one stream may seem to overlap.
        running = [a for a in running if a.end > activity.start and a.stream != activity.stream]
        running.append(activity)
        if len(running) > 1:
            for each in running:
                most[id(each)] = max(most.get(id(each), 1), len(running))
    return most


def programs_of(steps: list[Step]) -> dict[int, int]:
    """The host program of each thread.

    Threads that take turns, as PyTorch's main and autograd threads do, wait for one another where
    no trace shows it. As one program, each goes on when the other has done its part.
    """
    counts: dict[int, int] = defaultdict(int)
    overlaps: dict[frozenset[int], int] = defaultdict(int)
    longest: HostCall = steps[0].call
    for step in steps:
        call = step.call
        counts[call.thread] += 1
        if call.thread != longest.thread and call.start < longest.end:
            overlaps[frozenset((call.thread, longest.thread))] += 1
        longest = call if call.end > longest.end else longest
    groups: list[list[int]] = []
    for thread, count in counts.items():
        for group in groups:
            if all(
                overlaps[frozenset((thread, other))] <= TAKING_TURNS * min(count, counts[other])
                for other in group
            ):
                group.append(thread)
                break
        else:
            groups.append([thread])
    return {thread: index for index, group in enumerate(groups) for thread in group}
