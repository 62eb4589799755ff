"""A kernel's features, boiled down once to the demands that the kernel model prices."""

from collections.abc import Collection, Mapping

from msgspec import Struct, structs

from hetsim.core.features import LINE, ONCE, SECTOR, WARP, BufferUse, Features

_KIN = {
    "div": ("div", "divide", "recip"),
    "sqrt": ("sqrt", "hypot"),
    "rsqrt": ("rsqrt",),
    "exp": ("exp", "exp2", "exp10", "ldexp"),
    "log": ("log", "log2", "log10", "log1p", "expm1"),
    "sin": ("sin", "cos", "sincos", "sinpi", "cospi"),
    "tanh": ("tanh", "sinh", "cosh", "erf"),
    "erfc": ("erfc",),
    "pow": ("pow", "powr", "pown", "rootn", "tgamma", "lgamma"),
}
_PRICED = {name: priced for priced, names in _KIN.items() for name in names}
_OTHER = "atan"
_CALLED = ("exp", "log", "sin", "tanh", "erfc", "pow", _OTHER, "native", "other64")
"""These are calls of a CPU driver's library. The rest are single instructions there."""


class Gather(Struct, frozen=True):
    """So many `sectors`, in so many `lines`, are taken in no order from `reach` bytes.

    `footprint` bytes of them are distinct. A `partial` one changes only part of each sector.
    """

    sectors: float
    lines: float
    reach: float
    footprint: float
    partial: bool = False


class Table(Struct, frozen=True):
    """A buffer of `footprint` bytes that work-groups reread, so that they fetch `moved` in all."""

    moved: float
    footprint: float


class KernelCounts(Struct, frozen=True, kw_only=True, eq=False):
    """One undivided launch, of `items` with `active` in the mean warp, on `allocated` bytes.

    `issued` and `functions` count warps' operations, and `instructions` and `calls` work-items'.
    In a unit, warps make `lines` of requests to its first cache and `passes` through local memory.
    `moved` bytes in `requests` leave it. `read` and `written` are distinct bytes: `blind` of those
    written are not read, and `fresh` of those read come from no earlier kernel. `split` sectors are
    written in part by one work-group and in part by another. Of the `rounds` in which warps wait
    for loads, `leaving` miss the first cache. `spread` is how far the counts may be off.
    """

    allocated: float = 1.0
    items: float = 1.0
    active: float = WARP
    issued: Mapping[str, float] = {}
    functions: Mapping[str, float] = {}
    instructions: Mapping[str, float] = {}
    calls: Mapping[str, float] = {}
    wide: float = 0.0
    joined: float = 0.0
    logical: float = 0.0
    chain: float = 0.0
    carried: float = 0.0
    straight: bool = False
    loads: float = 0.0
    lines: float = 0.0
    passes: float = 0.0
    local_bytes: float = 0.0
    local_atomics: float = 0.0
    moved: float = 0.0
    requests: float = 0.0
    read: float = 0.0
    written: float = 0.0
    blind: float = 0.0
    fresh: float = 0.0
    split: float = 0.0
    gathers: tuple[Gather, ...] = ()
    tables: tuple[Table, ...] = ()
    atomics: float = 0.0
    hottest_word: float = 0.0
    hottest_line: float = 0.0
    rounds: float = 0.0
    leaving: float = 0.0
    in_flight: float = 1.0
    registers: int = 0
    local_memory: int = 0
    warp_imbalance: float = 1.0
    load_imbalance: float = 1.0
    group_imbalance: float = 1.0
    resized: bool = False
    spread: float = 0.0
    without_fp64: "KernelCounts | None" = None  # the same, once double literals are cast to float
    needs_fp64: str = ""  # why it does not build on a device without fp64


def priced_as(function: str) -> str:
    """The measured function that stands for this one."""
    name, _, double = function.partition(".")
    plain = name.removeprefix("native_").removeprefix("half_")
    priced = _PRICED.get(plain, _OTHER)
    if double:
        return {"div": "div64", "sqrt": "sqrt64", "rsqrt": "sqrt64"}.get(priced, "other64")
    return "native" if plain != name and priced in _CALLED else priced


def _gather(use: BufferUse, kind: str) -> Gather | None:
    """Accesses that no neighbouring work-group repeats or completes, if these are such."""
    traffic, reach = use.kinds()[kind], use.kinds()[kind].reach
    if traffic.pattern == "strided" and traffic.footprint < use.size / ONCE:
        reach = use.size
    elif traffic.pattern != "random" and traffic.indirect < traffic.requests / 2:
        return None
    partial = kind == "atomics" or (
        kind == "writes" and ONCE * traffic.bytes < SECTOR * traffic.group_sectors
    )
    return Gather(traffic.group_sectors, traffic.group_lines, reach, traffic.footprint, partial)


def counts_of(features: Features, warm: Collection[str], spread: float) -> KernelCounts:
    """`warm` are the buffers that earlier kernels have touched."""
    amounts, uses = features.amounts, features.buffers
    reads, writes, atomics = (features.total(kind) for kind in ("reads", "writes", "atomics"))
    functions: dict[str, float] = {}
    for name, count in amounts.functions.items():
        functions[priced_as(name)] = functions.get(priced_as(name), 0.0) + count
    # A CPU's library takes a whole vector in one call.
    active = amounts.instructions.get("special", 0.0) / max(
        amounts.issued.get("special", 0.0), 1e-9
    )
    gathers = tuple(
        gather for use in uses.values() for kind in use.kinds() if (gather := _gather(use, kind))
    )
    tables = tuple(
        Table(SECTOR * use.reads.group_sectors, use.reads.footprint)
        for use in uses.values()
        if SECTOR * use.reads.group_sectors > ONCE * use.reads.footprint
    )
    split = sum(
        min(max(0.0, each.group_sectors - each.bytes / SECTOR), each.footprint / SECTOR)
        for each in (use.writes for use in uses.values())
        if each.pattern != "random"
    )
    local, every = amounts.local, features.total()
    in_flight = max(1.0, reads.requests / max(amounts.load_rounds, 1e-9))
    new = reads.group_sectors / max(reads.sectors, 1e-9)
    unread = [use for use in uses.values() if not use.reads.requests]
    first_read = sum(use.reads.footprint for name, use in uses.items() if name not in warm)
    scalar = sum(amounts.operations.values()) <= 1.05 * sum(amounts.instructions.values())
    branching = (
        amounts.in_loops or every.random > every.requests / 4 or amounts.issued.get("atomic")
    )
    in_fp32 = amounts.without_fp64 and structs.replace(features, amounts=amounts.without_fp64)
    return KernelCounts(
        without_fp64=counts_of(in_fp32, warm, spread) if in_fp32 else None,
        needs_fp64=features.needs_fp64,
        allocated=max(sum(use.size for use in uses.values()), 1.0),
        items=features.groups * features.group_size,
        active=WARP * features.efficiency,
        issued=amounts.issued,
        functions=functions,
        instructions=amounts.instructions,
        calls={name: count * active for name, count in functions.items()},
        wide=amounts.wide,
        joined=amounts.joined,
        logical=amounts.logical,
        chain=amounts.chain,
        carried=amounts.carried,
        straight=scalar and not branching and functions.keys().isdisjoint(_CALLED),
        loads=max(every.requests, every.bytes / LINE)
        + reads.conflicts
        + amounts.issued.get("private", 0.0),
        lines=every.lines,
        passes=sum(traffic.passes for kind, traffic in local.items() if kind != "atomics"),
        local_bytes=sum(traffic.bytes for kind, traffic in local.items() if kind != "atomics"),
        local_atomics=local["atomics"].passes if "atomics" in local else 0.0,
        moved=SECTOR * (reads.group_sectors + writes.sectors),
        requests=max(reads.lines * new, reads.group_sectors * SECTOR / LINE) + writes.lines,
        read=reads.footprint + atomics.footprint,
        written=writes.footprint + atomics.footprint,
        blind=sum(use.writes.footprint for use in unread),
        fresh=first_read / features.launches,
        split=split,
        gathers=gathers,
        tables=tables,
        atomics=atomics.sectors,
        hottest_word=atomics.hottest * atomics.turns / max(atomics.requests, 1e-9),
        hottest_line=atomics.hottest_line,
        rounds=amounts.load_rounds,
        leaving=amounts.load_rounds * min(1.0, new * in_flight),
        in_flight=in_flight,
        registers=features.static.registers,
        local_memory=features.local_bytes,
        warp_imbalance=features.warp_imbalance,
        load_imbalance=features.load_imbalance,
        group_imbalance=features.group_imbalance,
        resized=features.scaled,
        spread=spread,
    )
