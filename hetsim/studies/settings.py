"""From what the user fixed to one strategy a mode, with sensible values for the rest."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, get_args

from msgspec import Struct, structs

from hetsim.core.errors import InputError, NotApplicableError, unknown
from hetsim.core.strategy import Mode, Strategy
from hetsim.model.capacity import DoesNotFitError

CO_RUN_CHUNKS = 8
"""The host issues the CPU's share last, so more chunks than this would keep it waiting."""
USUAL_STREAMS = 4
CHUNK_COUNTS = (2, 4, 8, 16, 32)
MOST_TURNS = 512
WORTH_IT = 0.99
"""More chunks are taken only if they cut the time to this share or less."""

Clock = Callable[[Strategy], float]
"""Seconds for a strategy. Raises `NotApplicableError` if it cannot be used."""


class Settings(Struct, frozen=True, kw_only=True):
    """What the user fixed; None leaves it to hetsim."""

    mode: str | None = None
    host_memory: str | None = None
    streams: int | None = None
    chunks: int | None = None
    order: str | None = None
    cpu_share: float | None = None
    gpu_mode: str | None = None

    def __post_init__(self) -> None:
        if self.mode not in (None, *get_args(Mode)):
            raise unknown("mode", str(self.mode), get_args(Mode))
        Strategy(**{"mode": "copy", **self.fixed})
        if idle := [name for name in self.fixed if not self.has_meaning(name)]:
            raise InputError(f"--{idle[0].replace('_', '-')} has no meaning in this mode")

    def has_meaning(self, name: str) -> bool:
        """Whether the setting of this name changes anything in the mode."""
        streamed = {"streams", "chunks", "order"}
        on_gpu = {
            "copy": {"host_memory"},
            "streams": {"host_memory", *streamed},
            "zero-copy": set(),
        }
        shared = {"cpu_share", "gpu_mode", *on_gpu[self.gpu_mode or "streams"]}
        usable = {**on_gpu, "cpu": set(), "co-run": shared}.get(self.mode or "", {name})
        return name in {"mode", *usable}

    @property
    def fixed(self) -> dict[str, Any]:
        return {name: value for name, value in structs.asdict(self).items() if value is not None}


def choose_strategies(
    settings: Settings, clock: Clock, strict_engine: bool = False
) -> tuple[list[Strategy], dict[str, str]]:
    """The asked mode's strategy, or every mode's, and why any mode cannot be used.

    With a `strict_engine`, which serves both directions in issue order, chunks go stage by stage.
    """
    chooser = _Chooser(settings, clock, "stage" if strict_engine else "chunk")
    memory: Any = settings.host_memory or "pinned"
    other: Any = "pageable" if memory == "pinned" else "pinned"
    modes: list[tuple[str, Callable[[], Strategy]]] = [
        ("copy", lambda: Strategy("copy", memory)),
        ("copy", lambda: Strategy("copy", other)),
        ("streams", chooser.streams),
        ("zero-copy", lambda: Strategy("zero-copy")),
        ("co-run", chooser.co_run),
        ("cpu", lambda: Strategy("cpu")),
    ]
    if settings.mode:
        modes = [next(entry for entry in modes if entry[0] == settings.mode)]
    strategies, skipped = [], {}
    for mode, choose in modes:
        try:
            strategy = choose()
            clock(strategy)
            strategies.append(strategy)
        except NotApplicableError as error:
            skipped[mode] = str(error)
    if not strategies:
        raise NotApplicableError("; ".join(f"{mode}: {why}" for mode, why in skipped.items()))
    return strategies, skipped


class _Chooser:
    def __init__(self, settings: Settings, clock: Clock, order: str) -> None:
        self.settings, self.clock = settings, clock
        self.memory: Any = settings.host_memory or "pinned"
        self.order: Any = settings.order or order

    def best(self, candidates: Iterable[Callable[[], Strategy]]) -> Strategy:
        usable: list[tuple[float, int, Strategy]] = []
        failure = NotApplicableError()
        for candidate in candidates:
            try:
                usable.append((self.clock(strategy := candidate()), len(usable), strategy))
            except NotApplicableError as error:
                failure = error
        if not usable:
            raise failure
        return min(usable)[2]

    def chunked(self, chunks: int, reuse: bool = False) -> Strategy:
        streams = self.settings.streams or (chunks if self.order == "stage" else USUAL_STREAMS)
        order: Any = "chunk" if reuse and not self.settings.order else self.order
        return Strategy(
            "streams", self.memory, min(streams, chunks, 256), chunks, order, reuse=reuse
        )

    def streams(self) -> Strategy:
        """More chunks while they help. If nothing fits, the fewest that fit by taking turns."""
        given, least = self.settings.chunks, self.settings.streams or 2
        counts = [given] if given else [least, *(count for count in CHUNK_COUNTS if count > least)]
        try:
            best = self.chunked(counts[0])
            self.clock(best)
        except DoesNotFitError:
            return self.out_of_core(given)
        for count in counts[1:]:
            try:
                if self.clock(self.chunked(count)) > WORTH_IT * self.clock(best):
                    break
            except NotApplicableError:
                break
            best = self.chunked(count)
        return best

    def out_of_core(self, given: int | None) -> Strategy:
        count = given or 8
        while True:
            try:
                self.clock(strategy := self.chunked(count, reuse=True))
            except DoesNotFitError:
                if given or 4 * count > MOST_TURNS:
                    raise
                count *= 4
            else:
                return strategy

    def co_run(self) -> Strategy:
        """The GPU's share runs in its best mode; the CPU's is near where both finish together."""
        settings = self.settings
        ways: dict[str, Callable[[], Strategy]] = {
            "copy": lambda: Strategy("copy", self.memory),
            "streams": self.streams,
            "zero-copy": lambda: Strategy("zero-copy"),
        }
        if settings.gpu_mode:
            ways = {settings.gpu_mode: ways[settings.gpu_mode]}
        elif settings.mode and (settings.chunks or settings.streams or settings.order):
            ways = {"streams": self.streams}
        elif settings.cpu_share is not None and settings.mode:
            ways = {"copy": ways["copy"]}
        elif settings.host_memory:
            del ways["zero-copy"]

        def split(way: Callable[[], Strategy], share: float) -> Strategy:
            alone = way()
            return structs.replace(alone, mode="co-run", gpu_mode=alone.mode, cpu_share=share)

        if settings.cpu_share is not None:
            share = settings.cpu_share
            return self.best(partial(split, way, share) for way in ways.values())
        alone = self.best(ways.values())
        if alone.chunks > CO_RUN_CHUNKS and not (
            settings.chunks or settings.streams or alone.reuse
        ):
            alone = self.chunked(CO_RUN_CHUNKS)
        on_gpu, on_cpu = self.clock(alone), self.clock(Strategy("cpu"))
        even = on_gpu / (on_gpu + on_cpu)
        shares = [
            float(f"{share:.2g}")
            for share in (even, 0.8 * even, 0.5 * even, even + 0.2 * even * (1 - even))
        ]
        return self.best(partial(split, lambda: alone, min(share, 0.99)) for share in shares)
