"""One workload or trace on several systems, side by side."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from hetsim.core.errors import InputError, NotApplicableError
from hetsim.core.runtime import Shown
from hetsim.core.system import System
from hetsim.core.system.files import SystemLike, load_system
from hetsim.core.units import format_list, format_time
from hetsim.prediction.results import Answer


class Comparison(Shown, frozen=True, kw_only=True):
    """Each system's answer. Systems are ranked by the fastest mode of each."""

    answers: Mapping[str, Answer]  # by the system's name, in the order given
    skipped: Mapping[str, str] = {}  # why a system cannot run the work, by its name

    def __getitem__(self, system: str) -> Answer:
        return self.answers[system]

    @property
    def ranking(self) -> list[str]:
        """The systems' names, fastest first."""
        return sorted(self.answers, key=lambda name: self[name].fastest.seconds)

    @property
    def too_close(self) -> list[str]:
        """The other systems whose 90% interval overlaps that of the fastest."""
        first, *others = self.ranking
        return [name for name in others if self[name].fastest.low <= self[first].fastest.high]

    def relative(self, seconds: float) -> float:
        """A time as a multiple of the fastest time on any system."""
        least = self[self.ranking[0]].fastest.seconds
        return seconds / least if least else 1.0

    @property
    def verdict(self) -> str:
        """One sentence: which system is faster and by how much, or that the intervals overlap."""
        first, *others = self.ranking
        best = {name: answer.fastest for name, answer in self.answers.items()}

        def timed(name: str) -> str:
            return f"{name} ({format_time(best[name].seconds)}, {best[name].mode})"

        if not others:
            return f"Only {timed(first)} can run it."
        ahead = format_list(
            [
                f"{float(f'{self.relative(best[name].seconds):.3g}'):g}× as fast as {timed(name)}"
                for name in others
                if name not in self.too_close
            ]
        )
        if not self.too_close:
            return f"{timed(first)} is {ahead}."
        tied = format_list([timed(name) for name in (first, *self.too_close)])
        rest = f"; {first} is {ahead}" if ahead else ""
        return f"Too close to call: the 90% intervals of {tied} overlap{rest}."

    def to_dict(self) -> dict[str, Any]:
        """Everything but the timelines, as JSON's types."""
        return {
            "verdict": self.verdict,
            "ranking": self.ranking,
            "too_close": self.too_close,
            "vs_fastest": {n: self.relative(a.fastest.seconds) for n, a in self.answers.items()},
            "skipped": dict(self.skipped),
            "answers": [a.to_dict() | {"system": name} for name, a in self.answers.items()],
        }


def compare(systems: Sequence[SystemLike], answer_on: Callable[[SystemLike], Answer]) -> Comparison:
    """Call `answer_on` for each system. One that cannot run the work is skipped, with the reason.

    Raises `NotApplicableError` if none can.
    """
    if not systems:
        raise InputError("name at least one system to compare")
    answers, skipped = {}, {}
    for name, system in zip(_names(systems), systems, strict=True):
        try:
            answers[name] = answer_on(system)
        except NotApplicableError as error:
            skipped[name] = str(error)
    if not answers:
        raise NotApplicableError("; ".join(f"{name}: {why}" for name, why in skipped.items()))
    return Comparison(answers=answers, skipped=skipped)


def _names(systems: Sequence[SystemLike]) -> list[str]:
    """Each system's own name. Where two share one, their files or positions tell them apart."""
    given = [load_system(system).name for system in systems]
    names = [
        name
        if given.count(name) == 1
        else f"{name} #{position}"
        if isinstance(system, System)
        else str(Path(system))
        for position, (name, system) in enumerate(zip(given, systems, strict=True), 1)
    ]
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"the system {twice[0]} is given twice; name each system once")
    return names
