"""What a kernel does, free of hardware: operations, traffic, divergence and shape.

Every amount is a total over one launch of the whole grid; where a step's launches differ, it is
their mean. A warp is `WARP` neighbouring work-items of one work-group, and a request is one
aligned access of up to 16 bytes each by the active work-items of a warp.
"""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypeVar

from msgspec import Struct, structs

from hetsim.core.expressions import Number

WARP, SECTOR, LINE, BANKS = 32, 32, 128, 32
PATTERNS = ("coalesced", "strided", "broadcast", "random")
CLASSES = (
    "fp32", "fp64", "int", "int_mul", "int_div", "special", "convert", "address",
    "branch", "barrier", "atomic", "global", "constant", "local", "private",
)  # fmt: skip
ONCE = 1.5
"""A buffer is streamed if what is asked for, or fetched, is its size to within this factor."""

Counts = Mapping[str, float]
Inputs = Literal["unused", "real", "default", "assumed"]
"""What the branches and addresses of a kernel were computed from.

`unused`: none depends on data. `real`: the workload's own data. `default`: random inputs that
decide only branches. `assumed`: made-up data that decides addresses or loop counts, or that stands
in for the output of earlier steps.
"""
Decision = Literal["loop counts", "addresses", "branches"]
S = TypeVar("S", bound=Struct)


class Traffic(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """Reads, writes or atomics on one global buffer.

    `bytes` is what work-items ask for. `sectors` and `lines` are distinct within each request,
    `group_sectors` and `group_lines` within each work-group, and `footprint` bounds the distinct
    bytes of the launch. A median work-group's addresses lie within `reach` bytes. The four patterns
    add up to `requests`, of which `indirect` take their address from data. `conflicts` are passes
    through a cache's banks, beyond those needed. For atomics, `turns` sums each request's largest
    number of work-items on one address, `hottest` counts the requests that reach the busiest
    address, and `hottest_line` the sectors that reach the busiest line.
    """

    bytes: float = 0.0
    requests: float = 0.0
    sectors: float = 0.0
    lines: float = 0.0
    group_sectors: float = 0.0
    group_lines: float = 0.0
    footprint: float = 0.0
    coalesced: float = 0.0
    strided: float = 0.0
    broadcast: float = 0.0
    random: float = 0.0
    indirect: float = 0.0
    conflicts: float = 0.0
    reach: float = 0.0
    turns: float = 0.0
    hottest: float = 0.0
    hottest_line: float = 0.0

    @property
    def pattern(self) -> str:
        return max(PATTERNS, key=lambda name: getattr(self, name))

    @property
    def reuse(self) -> float:
        """Bytes asked for, for each distinct byte. It is under 1 where sectors are wasted."""
        return self.bytes / self.footprint if self.footprint else 0.0


class BufferUse(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    size: float
    reads: Traffic = Traffic()
    writes: Traffic = Traffic()
    atomics: Traffic = Traffic()

    def kinds(self) -> dict[str, Traffic]:
        every = {"reads": self.reads, "writes": self.writes, "atomics": self.atomics}
        return {kind: traffic for kind, traffic in every.items() if traffic.requests}


class LocalTraffic(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """`passes` through `BANKS` banks of four bytes, of which `conflicts` are more than needed."""

    bytes: float = 0.0
    requests: float = 0.0
    passes: float = 0.0
    conflicts: float = 0.0
    coalesced: float = 0.0
    strided: float = 0.0
    broadcast: float = 0.0
    random: float = 0.0


class Static(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """What the optimised code shows without being run. `registers` are live 32-bit words."""

    instructions: Mapping[str, int]
    blocks: int
    loops: int
    loop_depth: int
    registers: int
    private_bytes: int
    data_dependent: bool


class Amounts(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The work of a launch. docs/features.md defines each amount.

    By class: `operations` of work-items and `issued` by warps count each element of a vector, and
    `instructions` of work-items count a vector once. The rest are counted by warp, but `flops`.
    """

    operations: Counts
    issued: Counts
    instructions: Counts
    functions: Counts
    flops: float
    wide: float
    uniform: float
    in_loops: float
    chain: float
    carried: float
    load_rounds: float
    divergent_branches: float
    local: Mapping[str, LocalTraffic]
    joined: float = 0.0
    logical: float = 0.0
    without_fp64: "Amounts | None" = None  # the same, once double literals are cast to float


class MadeUp(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """An input that a kernel's work depends on, and that the workload does not give."""

    decides: Decision  # the most serious of the things that it decides
    limit: int = 0  # its values were drawn from 0 up to this, exclusive; 0 for the default values
    in_bounds: bool = False  # no sampled access left its buffer with values up to `limit`


class SplitCheck(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """Whether a step gives the same result when the workload is split as it declares."""

    obstacle: str = ""  # why a split would change the result
    multiple: int = 1  # units; parts must start and end at multiples of this
    unchecked: str = ""  # why the check could not be made, so that the declaration is trusted


class Features(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """One kernel step. `global_size` is that of a middle launch, and `groups` the mean.

    The imbalances are the slowest warp of a work-group over the mean one, and the slowest sampled
    work-group over the mean one; `load_imbalance` is the first, in rounds of loads. `error` is the
    sample's standard error in issued operations, as a fraction. `scaled` features were extracted
    at other parameters. `made_up` lists by buffer the inputs that had to be invented. `split` is
    None for a step that is never divided.
    """

    kernel: str
    launches: int
    global_size: tuple[int, ...]
    local_size: tuple[int, ...]
    groups: float
    group_size: int
    local_bytes: int
    static: Static
    amounts: Amounts
    buffers: Mapping[str, BufferUse]
    warp_imbalance: float
    group_imbalance: float
    sampled_groups: int
    error: float
    inputs: Inputs
    notes: tuple[str, ...] = ()
    load_imbalance: float = 1.0
    scaled: bool = False
    made_up: Mapping[str, MadeUp] = {}
    split: SplitCheck | None = None
    needs_fp64: str = ""  # why it does not build on a device without fp64

    @property
    def efficiency(self) -> float:
        """The share of a warp's places that do work, in the mean issued operation."""
        issued = sum(self.amounts.issued.values())
        return sum(self.amounts.operations.values()) / (WARP * issued) if issued else 1.0

    def total(self, *kinds: str) -> Traffic:
        """The traffic of all buffers together: `reads`, `writes` or `atomics`, or else all."""
        parts = [
            traffic
            for use in self.buffers.values()
            for kind, traffic in use.kinds().items()
            if kind in kinds or not kinds
        ]
        return combine(parts, [1.0] * len(parts)) if parts else Traffic()

    def resized(self, groups: float, work: float, sizes: Counts) -> "Features":
        """The same kernel with so many `groups`, `work` times the work, and buffers of `sizes`.

        Traffic on a streamed buffer follows its size, and everything else follows the work. This
        serves for another problem size and for one part of a divided launch.
        """

        def moved(traffic: Traffic, was: float, now: float) -> Traffic:
            amounts = traffic.bytes, traffic.group_sectors * SECTOR
            streamed = any(was / ONCE <= amount <= ONCE * was for amount in amounts)
            grown = combine([traffic], [now / was if streamed else work])
            footprint = min(traffic.footprint * now / was, grown.group_sectors * SECTOR)
            # A work-group's reach follows the buffer only if it spans most of that.
            reach = traffic.reach * (now / was if traffic.reach > was / ONCE else 1)
            return structs.replace(grown, footprint=footprint, reach=min(reach, now))

        buffers = {
            name: BufferUse(
                sizes[name], **{k: moved(t, use.size, sizes[name]) for k, t in use.kinds().items()}
            )
            for name, use in self.buffers.items()
        }
        amounts = combine([self.amounts], [work])
        return structs.replace(self, groups=groups, amounts=amounts, buffers=buffers, scaled=True)


class WorkloadFeatures(Struct, frozen=True, forbid_unknown_fields=True):
    """The features of each kernel step that has source, by step key, at these parameters."""

    workload: str
    fingerprint: str
    params: Mapping[str, Number]
    steps: Mapping[str, Features]


def combine(parts: Sequence[S], weights: Sequence[float]) -> S:
    """The weighted sum of structs that hold only amounts. A missing key counts as zero."""
    result: S = _combined(list(zip(parts, weights, strict=True)))
    return result


def _combined(terms: list[tuple[Any, float]]) -> Any:
    first = terms[0][0]
    if isinstance(first, Struct):
        return type(first)(**_combined([(structs.asdict(part), w) for part, w in terms]))
    if isinstance(first, Mapping):
        keys = dict.fromkeys(key for part, _ in terms for key in part if part[key] is not None)
        return {k: _combined([(p[k], w) for p, w in terms if p.get(k) is not None]) for k in keys}
    return float(f"{sum(part * weight for part, weight in terms):.12g}")
