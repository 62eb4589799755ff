"""What a validation measured. It holds no prediction, so any release can score it again."""

from typing import Annotated

from msgspec import Meta, Struct

from hetsim.core.profile import Profile, Seconds
from hetsim.core.strategy import Strategy
from hetsim.core.timeline import Timeline


class Case(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """A strategy's seconds in each round. The worst cases keep a measured timeline."""

    strategy: Strategy
    times: Annotated[tuple[Seconds, ...], Meta(min_length=1)]
    timeline: Timeline | None = None


class Instance(Struct, frozen=True, forbid_unknown_fields=True):
    """A workload, by built-in name or by file, at the size that its profile gives."""

    workload: str
    profile: Profile
    cases: tuple[Case, ...]


class Record(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """`system` is the text of the system file that was validated."""

    version: str
    date: str
    seed: int
    system: str
    instances: tuple[Instance, ...]
    skipped: tuple[str, ...] = ()
