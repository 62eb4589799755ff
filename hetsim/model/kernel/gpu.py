"""A GPU: warps share each unit's pipes, and hide one another's waits if enough are resident."""

from hetsim.core.features import LINE, SECTOR, WARP
from hetsim.core.kernel_counts import KernelCounts
from hetsim.core.plan import Work
from hetsim.core.system import Cache, Processor, Warps
from hetsim.model.arithmetic import ceiling, larger, logarithm, norm, smaller
from hetsim.model.kernel.occupancy import Times, misses, padded_share, past_cache

MOST_REGISTERS = 255
PROBED_GROUPS = 8
"""`overlap` is the exponent for so many work-groups on a unit. For a single one it is 1."""


def on_warps(work: Work, processor: Processor, costs: Warps, bandwidth: float) -> Times:
    code, units = work.counts, processor.units
    assert code is not None
    share, cycle = padded_share(work), 1 / processor.clock
    resident, warps = resident_groups(work, processor, costs), -(-work.group_size // WARP)
    # The more that share a resource, the less often it idles. A group's warps load together, but
    # take turns in the pipes.
    power = logarithm(costs.norm_exponent) / logarithm(PROBED_GROUPS)
    exponent, in_pipes = resident**power, (resident * warps) ** power

    peak = issue_rate(work, processor, costs)
    slots = _slots(code, processor, costs, peak)
    issue = share * slots * 2 * WARP / peak
    first = share * first_cache(code, costs) * cycle / units
    in_units, starting = norm(issue, first, in_pipes), work.groups / processor.groups.rate

    reads, writes, scattered = past_cache(work, code, processor.cache.capacity, costs.burst)
    traffic, leaves = reads + writes + scattered, _leaving(work, code, processor, costs, resident)
    in_cache = leaves * larger(
        code.moved / processor.cache.bandwidth, code.requests * costs.l2_request * cycle / units
    )
    in_cache = work.share * (in_cache + _atomics(code, costs, units) * cycle)
    evicted = _written_back(code, reads, writes, processor.cache)
    memory = norm((traffic + evicted + writes * (costs.write - 1)) / bandwidth, in_cache, in_pipes)

    missed = reads + scattered * SECTOR / costs.burst
    far = smaller(1, code.in_flight * missed / larger(work.share * code.moved * leaves, 1))
    each = share / (work.groups * warps)
    waits = _waits(code, costs, smaller(1, code.in_flight * leaves), far, processor.clock)
    alone = _alone(code, costs, slots) * code.warp_imbalance
    life = (costs.latency.start + each * (waits * code.load_imbalance + alone)) * cycle
    idle = life - each * slots * cycle

    def computing(fullest: float, waves: float) -> float:
        busy = norm(norm(in_units * fullest, starting, exponent), idle * waves, exponent)
        return larger(busy, life * waves)

    waves = work.groups / (units * resident)
    compute = computing(1, waves)
    # The fullest unit sets the pace, and a last wave waits as long as a full one.
    fullest = ceiling(work.groups / units) * units / work.groups
    whole = norm(computing(fullest, ceiling(waves) + code.group_imbalance - 1), memory, exponent)
    return Times(compute, memory, traffic, whole / norm(compute, memory, exponent), exponent)


def _leaving(
    work: Work, code: KernelCounts, processor: Processor, costs: Warps, resident: float
) -> float:
    """The share of the work-groups' traffic that is not a table left in the unit by earlier ones.

    The first cache is taken to be what they leave free of the local memory.
    """
    room = processor.groups.local_memory
    room = (costs.room.local_memory if room is None else room) - resident * code.local_memory
    kept = 0.0
    for table in code.tables:
        again = larger(0, table.moved - processor.units * table.footprint / work.share)
        kept = kept + again * (1 - misses(table.footprint, room))
    return 1 - kept / max(code.moved, 1)


def resident_groups(work: Work, processor: Processor, costs: Warps) -> float:
    """The work-groups that a unit holds at once."""
    assert work.counts is not None
    items = -(-work.group_size // WARP) * WARP
    unit, room = processor.groups, costs.room
    registers = items * min(max(work.counts.registers, 1), MOST_REGISTERS)
    held = unit.resident // items
    for own, typical, asked in (
        (unit.slots, room.slots, 1),
        (unit.registers, room.registers, registers),
        (unit.local_memory, room.local_memory, max(work.counts.local_memory, 1)),
    ):
        held = smaller(held, (typical if own is None else own) // asked)
    return larger(1, held)


def _written_back(code: KernelCounts, reads: float, writes: float, cache: Cache) -> float:
    """Bytes that reading new inputs evicts, less those that this launch leaves in its turn."""
    left = writes / larger(reads + writes, 1)
    held = cache.capacity if cache.left_over is None else cache.left_over
    return (
        (code.fresh > code.read / 2)
        * smaller(reads, held)
        * larger(0, (0.0 if cache.dirty is None else cache.dirty) - left)
    )


def issue_rate(work: Work, processor: Processor, costs: Warps) -> float:
    """The peak rate that `costs.slots` are counted in. For an int32 kernel it follows int32."""
    if (
        work.precision == "int32"
        and processor.int32 is not None
        and costs.slots.product is not None
    ):
        return processor.int32 * costs.slots.product
    return processor.fp32


def _slots(code: KernelCounts, processor: Processor, costs: Warps, peak: float) -> float:
    """The time of the busiest pipe, in multiply-adds of a warp at the `peak` rate."""
    issued = code.issued
    longer = sum(count * getattr(costs.functions, name) for name, count in code.functions.items())
    longer = longer + issued.get("int_div", 0.0) * costs.slots.division
    wide = code.wide * (costs.slots.wide - 1)
    plain = sum(count for kind, count in issued.items() if kind not in ("special", "int_div"))
    busiest = (
        larger(
            (plain - code.joined) / processor.kernels.efficiency + longer,
            code.logical * costs.slots.integer,
        )
        + wide
    )
    busiest = larger(busiest, issued.get("convert", 0.0) * costs.slots.conversion)
    busiest = larger(busiest, issued.get("int_mul", 0.0) * peak / processor.rate("int32"))
    if issued.get("fp64") or any(name.endswith("64") for name in code.functions):
        # Functions in double precision were priced where that runs at half the rate of single.
        doubles = sum(
            n * getattr(costs.functions, f) for f, n in code.functions.items() if "64" in f
        )
        slower = peak / processor.rate("fp64")
        busiest = larger(busiest, (issued.get("fp64", 0.0) + doubles / costs.slots.double) * slower)
    return busiest


def first_cache(code: KernelCounts, costs: Warps) -> float:
    """Cycles of the path that local memory and the first cache share."""
    local = larger(code.passes * costs.local, code.local_bytes / LINE * costs.local_transfer)
    local = local + code.local_atomics * costs.atomics.local
    return (
        local
        + larger(code.loads, code.lines * costs.l1_line)
        + code.issued.get("barrier", 0.0) * costs.barrier
    )


def _atomics(code: KernelCounts, costs: Warps, units: float) -> float:
    """Cycles of global atomics: spread over the cache, or queueing at one line or one address."""
    each = costs.atomics
    queue = larger(code.hottest_line * each.line, code.hottest_word * each.word)
    return larger(code.atomics * each.sector / units, queue)


def _waits(code: KernelCounts, costs: Warps, leaves: float, far: float, clock: float) -> float:
    """Cycles in which warps wait for loads.

    Of the rounds that miss a work-group's own data, a share `leaves` the unit, and `far` of those
    go to the memory.
    """
    latency = costs.latency
    leaving = latency.l2 - latency.l1 + far * latency.memory * clock
    return code.rounds * latency.l1 + code.leaving * leaves * leaving


def _alone(code: KernelCounts, costs: Warps, slots: float) -> float:
    """The rest of the cycles that warps would take if each had a unit to itself."""
    latency, issued = costs.latency, code.issued
    barriers = issued.get("barrier", 0.0)
    # Local loads between two branches or barriers are in flight together.
    local = min(issued.get("local", 0.0), issued.get("branch", 0.0) + barriers) * latency.local
    return local + barriers * latency.barrier + larger(code.chain * latency.alu, slots)
