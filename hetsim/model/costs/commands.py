"""What each command costs on a system when nothing else is running."""

from collections.abc import Hashable, Mapping

from msgspec import Struct

from hetsim.core.errors import NotApplicableError
from hetsim.core.plan import Command, Copy, Fill, Host, Launch, Map, Opaque, Wait, Work
from hetsim.core.system import Copies, Processor, System
from hetsim.model.arithmetic import larger, smaller
from hetsim.model.costs.host_contention import crowded, handover, issue_time
from hetsim.model.costs.pageable import staging
from hetsim.model.kernel.time import kernel_time

H2D, D2H, STAGING, CHIP = (
    "link (host to device)",
    "link (device to host)",
    "pageable staging",
    "chip",
)
HOST_THREAD, OVERHEAD = "host thread", "command overhead"
UNITS = {"gpu": "GPU compute", "cpu": "CPU compute"}
MEMORIES = ("memory", "GPU memory")
"""A GPU's engines share its memory byte for byte. Across a link, a host's users slow alike."""
GIB = 1 << 30


class Cost(Struct, frozen=True, kw_only=True):
    """The host spends `issue` on a command. After `lead`, it takes `engine` for `seconds`.

    `needs` has the seconds for which it would take each shared resource whole. `limits` has the
    time that each possible cause explains; the largest is what limits it. `slots` is the share of
    the device's resident work-items that it wants. It takes `switch` longer if its engine last
    served another queue, and goes `oversubscription` times slower while the GPU is busy. A pinned
    copy's fixed time is its `round_trip` across the link.
    """

    issue: float = 0.0
    lead: float = 0.0
    engine: str = ""
    seconds: float = 0.0
    needs: Mapping[str, float] = {}
    limits: Mapping[str, float] = {}
    slots: float = 0.0
    switch: float = 0.0
    round_trip: float | None = None
    oversubscription: float = 1.0


def cost_key(command: Command) -> Hashable:
    """Equal for commands that cost the same on any system."""
    if isinstance(command, Launch):
        issued = command.first, command.in_co_run, len(command.allocations)
        return command.device, command.work, id(command.timing), issued
    if isinstance(command, Copy):
        way = command.device, command.direction, command.pageable, command.in_co_run
        return way, command.bytes, command.rows, command.pitch, command.aligned
    if isinstance(command, Fill | Map):
        return type(command), command.device, command.bytes
    return "wait" if isinstance(command, Wait) else id(command)


def cost(command: Command, system: System, kernel_scale: float = 1.0) -> Cost:
    """The cost of anything but a wait. Kernels take `kernel_scale` times as long as modelled."""
    if isinstance(command, Host):
        return _host(command, system)
    if isinstance(command, Opaque):
        limit = "other" if command.queue else HOST_THREAD
        return Cost(seconds=command.seconds, limits={limit: command.seconds})
    processor = system.processor(command.device)
    if isinstance(command, Copy):
        return _copy(command, system, processor)
    if isinstance(command, Map):
        seconds = processor.overhead.map + processor.overhead.map_gib * command.bytes / GIB
        return Cost(issue=processor.enqueue.map, seconds=seconds, limits={"mapping": seconds})
    if isinstance(command, Fill):
        groups = -(-command.bytes // 4096) or 1
        work = Work(groups=groups, group_size=256, bytes=command.bytes, footprint=command.bytes)
        command = Launch(name=command.name, device=command.device, work=work)
    assert isinstance(command, Launch)
    return _launch(command, system, processor, kernel_scale)


def _host(command: Host, system: System) -> Cost:
    host, (name, memory) = system.host, system.memory_of("cpu")
    modelled = host.step + host.first_step * command.first + command.bytes / host.bandwidth
    plain = modelled if command.seconds is None else command.seconds
    seconds = plain + command.mapped * larger(0, 1 / host.mapped_bandwidth - 1 / host.bandwidth)
    needs = {name: smaller(seconds, command.bytes / memory.bandwidth), **_a_core(system, seconds)}
    return Cost(seconds=seconds, needs=needs, limits={"host step": seconds})


def _a_core(system: System, seconds: float) -> dict[str, float]:
    return {UNITS["cpu"]: seconds / system.cpu.units} if system.cpu else {}


def _launch(command: Launch, system: System, processor: Processor, scale: float) -> Cost:
    work, device = command.work, command.device
    if work.mapped and not processor.zero_copy:
        raise NotApplicableError(f"{processor.name} copies mapped buffers: it has no zero-copy")
    name, memory = system.memory_of(device)
    link = system.link if device == "gpu" else None
    bandwidth = smaller(processor.bandwidth, memory.bandwidth)
    time = kernel_time(work, command.timing, processor, bandwidth, link)
    # However lucky a kernel is, its traffic takes the memory's time.
    scale = larger(scale, smaller(1, time.traffic / bandwidth / larger(time.seconds, 1e-30)))
    needs = {UNITS[device]: time.occupied * scale}
    needs[name] = smaller(time.traffic / memory.bandwidth, time.seconds * scale)
    overhead = processor.overhead.launch + handover(command, system.host)
    limits = {UNITS[device]: time.compute, name: time.memory, OVERHEAD: overhead}
    seconds = time.seconds * scale
    if link and work.mapped:
        host_name, host_memory = system.memory_of("cpu")
        crossing = smaller(work.mapped_reads, work.mapped_inputs) + work.mapped_writes
        over = {
            H2D: time.h2d * scale,
            D2H: time.d2h * scale,
            host_name: crossing / host_memory.bandwidth,
        }
        needs, limits = needs | over, limits | over
        seconds = larger(seconds, over[host_name])
    if system.chip:
        needs[CHIP] = time.occupied * scale / larger(1, system.chip.together)
    enqueue = processor.enqueue
    issue = enqueue.launch + enqueue.buffer * max(0, len(command.allocations) - 1)
    return Cost(
        issue=issue_time(command, system.host, issue) + enqueue.first_launch * command.first,
        engine=UNITS[device],
        seconds=overhead + seconds,
        needs=needs,
        limits=limits,
        slots=work.groups * work.group_size / (processor.units * processor.groups.resident),
        oversubscription=crowded(command, system),
    )


def _copy(command: Copy, system: System, processor: Processor) -> Cost:
    device, size = command.device, command.bytes
    name, memory = system.memory_of(device)
    issue = issue_time(command, system.host, processor.enqueue.copy)
    lead, overhead = 0.0, processor.overhead.copy
    trips = None
    if system.link and device == "gpu" and command.direction != "d2d":
        host_name, host_memory = system.memory_of("cpu")
        way = H2D if command.direction == "h2d" else D2H
        rate = getattr(system.link.bandwidth, command.direction)
        if system.link.unaligned and not (command.aligned or command.pageable):
            rate = rate * getattr(system.link.unaligned, command.direction)
        needs = {
            way: size / rate,
            name: size / memory.bandwidth,
            host_name: size / host_memory.bandwidth,
        }
        if command.pageable:
            staged = staging(command, system.link.pageable, rate, issue)
            issue, lead, needs[STAGING] = staged.issue, staged.lead, staged.held
            overhead = overhead + staged.stall
            # Staging reads and writes the host's memory before the link touches it.
            needs[host_name] = needs[host_name] * system.link.pageable.memory_passes
            needs |= _a_core(system, needs[STAGING])
        else:
            trips = overhead
        limits = dict(needs)
        if command.pitch and not command.pageable:
            limits[way] = larger(needs[way], _paging(command, needs[way], processor))
    else:
        needs = {name: 2 * size / memory.bandwidth}
        alone = size / copy_bandwidth(processor.copies, size)
        if command.pageable and (extra := processor.copies.pageable):
            alone = alone * (1 + getattr(extra, command.direction, 0.0))
            overhead = overhead + extra.overhead
        limits = {f"copying in {name}": larger(needs[name], alone)}
        if processor.copies.engines > 2:
            needs[UNITS[device]] = alone / processor.units
    seconds = 0.0
    for needed in limits.values():
        seconds = larger(seconds, needed)
    seconds = seconds + processor.overhead.row * (command.rows - 1)
    engines, slots = processor.copies.engines, 0.0
    engine = f"{device} copy {command.direction}" if engines == 2 else f"{device} copy"
    if not engines:
        engine, slots, needs[UNITS[device]] = UNITS[device], 1.0, overhead + seconds
    return Cost(
        issue=issue,
        lead=lead,
        engine=engine,
        seconds=overhead + seconds,
        needs=needs,
        limits=limits | {OVERHEAD: overhead},
        slots=slots,
        switch=processor.overhead.switch,
        round_trip=trips,
    )


def _paging(copy: Copy, wire: float, processor: Processor) -> float:
    """The time that a strided copy would take to find its pages, if it takes `wire` to cross."""
    if (page_size := processor.copies.page_size) is None:
        return wire
    return (wire + smaller(wire, copy.rows * processor.overhead.page)) * smaller(
        1, copy.pitch / page_size
    )


def opposed(wire: float, trips: float, busy: float, left: float) -> float:
    """How many times as long a pinned copy takes while the other direction is `busy` for a share.

    Alone, it moves data for the share `wire` of its time, of whose rate so much is now `left`. Each
    of its `trips` goes both ways, and is taken to wait as long again in a direction that is busy.
    """
    return 1 + wire * (1 / left - 1) + trips * busy


def copy_bandwidth(copies: Copies, size: float) -> float:
    """The rate of a copy that crosses no link. A large one may bypass the caches."""
    if copies.large is None or copies.large_bandwidth is None:
        return copies.bandwidth
    return copies.bandwidth + (size > copies.large) * (copies.large_bandwidth - copies.bandwidth)
