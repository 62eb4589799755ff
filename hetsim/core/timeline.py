"""When each command was issued, started and ended: predicted or measured."""

from msgspec import Struct


class Span(Struct, frozen=True, array_like=True):
    """One command's run, in seconds from the first enqueue.

    `lane` is its queue, or its host thread. `kind` is `h2d`, `d2h`, `d2d`, `fill`, `kernel`,
    `map`, `host`, `wait` or `opaque`. `waited_for` is the index of the span whose end let it
    start, or -1. `limit` is the resource that set its pace; a measurement does not know it.
    A span of a long loop stands for `weight` iterations in a row.
    """

    name: str
    kind: str
    lane: str
    issued: float
    start: float
    end: float
    step: str = ""
    waited_for: int = -1
    limit: str = ""
    weight: float = 1.0

    @property
    def seconds(self) -> float:
        return self.end - self.start


class Timeline(Struct, frozen=True):
    """A whole run, which took `seconds` until its results were readable on the host."""

    seconds: float
    spans: tuple[Span, ...] = ()

    def busy(self, *kinds: str) -> float:
        """How long at least one command of these kinds was running."""
        total = reached = 0.0
        for start, end in sorted((s.start, s.end) for s in self.spans if s.kind in kinds):
            total += max(0.0, end - max(start, reached))
            reached = max(reached, end)
        return total

    def lanes(self) -> list[str]:
        """Host threads first, then queues in their natural order."""
        names = {span.lane for span in self.spans}
        return sorted(names, key=lambda n: (not n.startswith("host"), n.split(".")[0], len(n), n))
