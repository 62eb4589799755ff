"""Rewrites a recorded program to overlap its copies with its kernels, by double buffering.

The copies are pinned and move to streams of their own. A batch is a run of uploads with no kernel
between them. Each batch is issued before the kernels of the batch before it, and each large
download is awaited only once the next one has been issued.
"""

from itertools import count

from msgspec import structs

from hetsim.core.plan import Command, Copy, Launch, Plan, Wait, unrolled
from hetsim.core.trace import SMALL_COPY
from hetsim.traces.rewrites import crosses_link, placeholder, until_last_command, with_host_memory


def prefetched(plan: Plan, call_seconds: float, independent: bool = True) -> Plan:
    """The rewritten plan. Each moved copy, with its events, costs the host `call_seconds`.

    If the batches are not `independent`, the host needs every download before it goes on, and no
    upload is issued before a download that preceded it.
    """
    prefetcher = _Prefetcher(call_seconds, independent)
    threads = with_host_memory(plan, pageable=False).threads
    names = [f"uploads.{index}" if index else "uploads" for index in range(len(threads))]
    return until_last_command(
        [
            prefetcher.program(list(unrolled(t)), name)
            for t, name in zip(threads, names, strict=True)
        ]
    )


def _batches(commands: list[Command]) -> list[list[int]]:
    """The positions of each batch's uploads. Small uploads between kernels stay where they are."""
    runs: list[list[int]] = [[]]
    sizes = [0.0]
    for index, command in enumerate(commands):
        if isinstance(command, Copy) and command.direction == "h2d":
            runs[-1].append(index)
            sizes[-1] += command.bytes
        elif isinstance(command, Launch) and runs[-1]:
            runs.append([])
            sizes.append(0.0)
    return [run for run, size in zip(runs, sizes, strict=True) if size > SMALL_COPY]


class _Prefetcher:
    def __init__(self, call_seconds: float, independent: bool) -> None:
        self.call_seconds, self.independent = call_seconds, independent
        self.labels = (f"moved {number}" for number in count())

    def program(self, commands: list[Command], uploads: str) -> list[Command]:
        """One thread's rewritten commands. Its batches go, in order, to the queue `uploads`."""
        early = self.issue_points(commands)
        arrivals = {i: next(self.labels) for batch in early.values() for i in batch}
        program: list[Command] = []
        results: dict[str | None, list[str]] = {}
        unawaited: list[str] = []
        moved: str | None = None
        for index, command in enumerate(commands):
            if isinstance(command, Wait) and command.after == (moved,):
                # This wait only made the copy before it a blocking one.
                command = structs.replace(command, after=())
            moved = None
            if index in arrivals:
                program.append(placeholder(command, next(self.labels)))
                free = program[-1].label or ""
                for upload in early.get(index, ()):
                    program.append(self.copy(commands[upload], uploads, arrivals[upload], free))
                arrived = placeholder(command, command.label, (arrivals[index],))
                program.append(structs.replace(arrived, gap=0.0))
                moved = command.label
            elif self.independent and crosses_link(command, "d2h") and _is_large(command):
                written, moved = next(self.labels), command.label or next(self.labels)
                download = self.copy(command, f"{command.queue} downloads", moved, written)
                program += [placeholder(command, written), download]
                if not unawaited and (earlier := results.pop(command.queue, None)):
                    program.append(Wait(name="results", after=tuple(earlier), issue=0.0))
                unawaited.append(moved)
                results.setdefault(command.queue, []).append(moved)
            else:
                unawaited = [] if isinstance(command, Launch) else unawaited
                program.append(command)
        return program

    def issue_points(self, commands: list[Command]) -> dict[int, list[int]]:
        """The uploads to issue at each position: a batch goes at the end of the one before it."""
        early: dict[int, list[int]] = {}
        before: int | None = None
        for batch in _batches(commands):
            between = commands[before or 0 : batch[0]]
            held = not self.independent and any(crosses_link(command, "d2h") for command in between)
            for index in batch:
                early.setdefault(index if before is None or held else before, []).append(index)
            before = batch[-1]
        return early

    def copy(self, copy: Command, queue: str, label: str, after: str) -> Command:
        """`copy` on a stream of its own, where it starts once its buffer is free or is written."""
        assert isinstance(copy, Copy)
        return structs.replace(
            copy, queue=queue, label=label, after=(after,), gap=self.call_seconds, blocking=False
        )


def _is_large(command: Command) -> bool:
    """A small result, such as a loss, is assumed to decide what the host does next."""
    return isinstance(command, Copy) and command.bytes > SMALL_COPY
