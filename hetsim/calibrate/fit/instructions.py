"""What each operation costs, for kernels that are predicted from their source.

Each probe isolates one cost, so each figure is its time less the few other instructions in its
loop, which are counted here from its source. A figure whose probe is missing stays a typical one.
"""

import math
from statistics import fmean, geometric_mean

from msgspec import structs

from hetsim.calibrate.fit.solver import Observation, Solver
from hetsim.calibrate.probe import KIB, MIB, Probe
from hetsim.core.features import LINE, WARP
from hetsim.core.kernel_counts import KernelCounts
from hetsim.core.plan import Plan
from hetsim.core.system import Functions, Origin, parameters
from hetsim.core.system.files import part
from hetsim.core.workload import DeviceKind
from hetsim.model.arithmetic import norm
from hetsim.model.kernel.from_source import typical_cores, typical_warps

PROBED = {"native": "native_exp", "div64": "div.fp64", "sqrt64": "sqrt.fp64", "other64": "exp.fp64"}
FUNCTIONS = {name: PROBED.get(name, name) for name in Functions.__struct_fields__}
"""The kind of probe that measures each function's figure."""
LEAST = 0.1
"""However much else a probe's loop holds, its figure keeps this share of the time."""
FEWEST_LANES = 4
"""The floats in the narrowest SIMD register. A smaller speed-up is not vectorisation."""


class _Costs:
    """Sets one device's figures from its probes' cycles."""

    def __init__(self, solver: Solver, device: DeviceKind, name: str, lanes: int) -> None:
        self.solver, self.device, self.lanes = solver, device, lanes
        self.prefix, self.processor = f"{device}.{name}", solver.system.processor(device)
        empty = solver.probes("memory.empty", device=device, groups=1)
        self.floor = empty[0].seconds if empty else self.processor.kernels.floor

    def find(self, probe: str, alone: bool = False, **settings: object) -> Observation | None:
        """The probe with the most work-items or, if `alone`, with the fewest."""
        found = self.solver.probes(probe, device=self.device, **settings)
        order = sorted(found, key=lambda seen: seen.work.groups * seen.work.group_size)
        return order[0 if alone else -1] if order else None

    def cycles(self, seen: Observation) -> float:
        """A unit's cycles for one step of `lanes` work-items."""
        body = max(seen.seconds - self.floor, seen.seconds / 4)
        steps = seen.work.groups * seen.work.group_size * int(seen.recipe.settings["steps"] or 1)
        return body * self.processor.clock * self.processor.units * self.lanes / steps

    def set(self, key: str, seen: Observation | None, times: float = 1, less: float = 0) -> None:
        """The figure is the probe's cycles, `less` those of its other work, `times` a factor."""
        self.pool(key, (seen, 1 / times, less))

    def pool(self, key: str, *probes: tuple[Observation | None, float, float]) -> None:
        """The mean over probes, each with its count of the operation and its other cycles."""
        found = [(self.cycles(s), count, less, s.uncertainty) for s, count, less in probes if s]
        if found:
            each = [max(cycles - less, LEAST * cycles) / count for cycles, count, less, _ in found]
            self.put(key, geometric_mean(each), max(noise for *_, noise in found))

    def put(self, key: str, value: float, spread: float) -> None:
        self.solver.set({f"{self.prefix}.{key}": float(f"{value:.4g}")}, spread)

    def get(self, key: str) -> float:
        return float(parameters.get(self.solver.system, f"{self.prefix}.{key}"))

    def operation(self, kind: str, alone: bool = False) -> Observation | None:
        return self.find("operations.operate", alone, kind=kind)

    def gather(self, size: object, team: int, chained: bool = False) -> Observation | None:
        settings = {"place": "device", "size": size, "team": team, "chained": chained}
        return self.find("access.gather", chained, **settings)


def _beyond_caches(size: int) -> bool:
    return size > 64 * MIB


def fit_code(solver: Solver, device: DeviceKind, is_gpu: bool) -> None:
    """Without these probes, as after a quick calibration, the processor gets no such figures."""
    peak = solver.probes("compute.peak", device=device, precision="fp32")
    if not (peak and solver.probes("operations.operate", device=device)):
        return
    kind, name = ("gpu", "warps") if is_gpu else ("cpu", "cores")
    typical = {
        device + key.removeprefix(kind): origin
        for key, origin in part(kind).origins.items()
        if key.startswith(f"{kind}.{name}.")
    }
    start = typical_warps() if is_gpu else typical_cores()
    solver.set({f"{device}.{name}": start, "origins": {**solver.system.origins, **typical}})
    if is_gpu:
        costs = _Costs(solver, device, name, WARP)
        _issue(costs)
        _paths(costs)
        _waits(costs)
        _streams(costs)
    else:
        costs = _Costs(solver, device, name, 1)
        _simd_lanes(costs)
        _cores(costs)
        _blend(costs)


def _issue(costs: _Costs) -> None:
    gpu = costs.processor
    slot = 2 * WARP * gpu.units * gpu.clock / gpu.fp32
    double = gpu.fp32 / (gpu.fp64 or gpu.fp32 / 2)
    # A compiler can move sums and shifts to another pipe, but no maximum, nor the loop's own two.
    for key, kind, count, others in (
        ("integer", "fmax", 18 / 16, 0),
        ("wide", "wide", 6, 1),
        ("division", "int_div", 1, 4),
        ("conversion", "convert", 2, 0),
    ):
        costs.set(f"slots.{key}", costs.operation(kind), 1 / slot / count, others * slot)
    if costs.solver.probes("compute.peak", device=costs.device, precision="fp64"):
        costs.put("slots.double", double, 0.0)
    for key, kind in FUNCTIONS.items():
        loop = 3 + 2 * double if "64" in key else 2.75
        costs.set(f"functions.{key}", costs.operation(kind), 1 / slot, loop * slot)


def _paths(costs: _Costs) -> None:
    gpu = costs.processor
    costs.set("local", costs.find("access.share", kind="single", stride=8), 1 / 8)
    costs.set("local_transfer", costs.find("access.share", kind="vector", stride=0), 1 / 4)
    costs.set("l1_line", costs.gather(16 * KIB, 1), 1 / WARP)
    costs.set("l2_request", costs.gather(4 * MIB, 1), 1 / WARP)
    bytes_a_cycle = gpu.bandwidth / (gpu.units * gpu.clock)
    costs.set("burst", costs.gather(_beyond_caches, 1), bytes_a_cycle / WARP)
    costs.set("barrier", costs.find("shapes.shaped", kernel="passing"), 1 / 2, 2)
    costs.set("atomics.local", costs.find("access.count", local=True, counters=256, steps=512))
    scattered = costs.solver.probes("access.count", device=costs.device, stride=1001, steps=8)
    if len(scattered) >= 2:
        few, *_, many = sorted(scattered, key=lambda seen: int(seen.recipe.settings["counters"]))
        lines = int(few.recipe.settings["counters"]) * 4 / LINE
        costs.set("atomics.sector", many, 1 / WARP)
        costs.set("atomics.line", few, lines / WARP / gpu.units)
    costs.set("atomics.word", costs.find("access.count", counters=1), 1 / WARP / gpu.units)


def _waits(costs: _Costs) -> None:
    costs.set("latency.alu", costs.operation("chain", alone=True))
    step = costs.get("latency.alu")
    costs.set("latency.local", costs.find("access.share", kind="chained"), less=3 * step)
    for key, size in (("l1", 16 * KIB), ("l2", 2 * MIB)):
        costs.set(f"latency.{key}", costs.gather(size, WARP, chained=True), less=4 * step)
    far, near = costs.gather(_beyond_caches, WARP, chained=True), costs.get("latency.l2")
    costs.set("latency.memory", far, 1 / costs.processor.clock, near + 4 * step)
    if seen := costs.find("shapes.shaped", True, kernel="passing", items=256):
        warps_a_group = seen.work.group_size // WARP
        own = (costs.get("latency.local") + 2 * step) / warps_a_group
        costs.set("latency.barrier", seen, warps_a_group / 2, own)


def _streams(costs: _Costs) -> None:
    """How the costs combine: the model itself is fitted to kernels that stream a large array."""
    solver, own = costs.solver, {"device": costs.device, "size": _beyond_caches}
    seen = solver.probes("memory.copy", place="device", **own)
    seen += solver.probes("memory.write", place="device", **own)
    seen += solver.probes("overlap.alone", **own) + solver.probes("shapes.brief", **own)
    bounds = {"norm_exponent": (1.0, 16.0), "write": (1.0, 4.0), "latency.start": (0.0, 4000.0)}
    keys = {f"{costs.prefix}.{key}": limits for key, limits in bounds.items()}
    if len(seen) >= len(keys):  # from a fixed start, so that the typical figures have no say
        solver.set({key: 2 * low for key, (low, _) in keys.items()})
    solver.fit(keys, [_counted(each) for each in seen], rounds=20)


def _counted(seen: Observation) -> Observation:
    """A probe in which each work-item reads once, writes once, or both, with its code."""
    work, kernel = seen.work, seen.launch.name
    read, written = seen.size * (kernel != "write_words"), seen.size * (kernel != "brief")
    warps = work.groups * work.group_size / WARP
    code = KernelCounts(
        allocated=read + written,
        issued={"fp32": work.flops / (2 * WARP), "address": 8 * warps},
        loads=(read + written) / LINE,
        moved=read + written,
        requests=(read + written) / LINE,
        read=read,
        written=written,
        blind=written,
        rounds=warps * bool(read),
        leaving=warps * bool(read),
    )
    counted = structs.replace(work, counts=code, footprint=read + written)
    plan = Plan(((structs.replace(seen.launch, work=counted),),))
    return structs.replace(seen, probe=Probe(plan, solo=True))


def _simd_lanes(costs: _Costs) -> None:
    """How many work-items the driver runs in one vector inside loops, if it vectorises them."""
    scalar = costs.find("loops.chain", items=1)
    uniform = costs.find("loops.chain", divergent=False, items=lambda items: items > 1)
    if not (scalar and uniform):
        return

    def per_item(seen: Observation) -> float:
        return seen.quiet / (seen.work.groups * seen.work.group_size)

    lanes = 2 ** round(math.log2(per_item(scalar) / per_item(uniform)))
    if lanes >= FEWEST_LANES:
        costs.put("lanes", lanes, 0.0)
        if divergent := costs.find("loops.chain", divergent=True):
            masking = min(max(per_item(divergent) / per_item(uniform), 1.0), lanes)
            costs.put("masking", masking, divergent.uncertainty)


def estimate_clock(solver: Solver, device: DeviceKind) -> None:
    """Give a CPU whose driver reports no clock the one at which the typical costs fit it."""
    for seen in solver.quiet_probes("loops.chain", device=device, items=1):
        units = solver.system.processor(device).units
        steps_per_core = seen.work.groups * int(seen.recipe.settings["steps"]) / units
        clock = typical_cores().float_step * steps_per_core / seen.seconds
        origin = Origin("assumed", 0.25, "from the time of a chain of multiply-adds")
        origins = {**solver.system.origins, f"{device}.clock": origin}
        solver.set({f"{device}.clock": float(f"{clock:.3g}"), "origins": origins})


def _cores(costs: _Costs) -> None:
    def shaped(kernel: str) -> Observation | None:
        return costs.find("shapes.shaped", kernel=kernel)

    # How well a driver does varies with the shape of the code, so several shapes count.
    loops = (
        (costs.operation("mixed"), 6, 0.0),
        (costs.operation("logic"), 8, 0.0),
        (costs.gather(16 * KIB, 1), 8, 0.0),
        (costs.find("access.share"), 5, 0.0),
    )
    costs.pool("instruction", *loops)
    costs.set("vectorised", shaped("clamped"), 1 / 44)
    costs.set("step", costs.operation("logic"), 1 / 4)
    costs.set("float_step", costs.operation("chain"))
    costs.set("division", costs.operation("int_div"))
    instruction = costs.get("instruction")
    passing, tree = shaped("passing"), shaped("tree")
    costs.pool("barrier", (passing, 2, 6 * instruction), (tree, 9, 57 * instruction))
    for key, kind in FUNCTIONS.items():
        costs.set(f"functions.{key}", costs.operation(kind))
    own = costs.find("access.count", local=True)
    costs.set("atomic", own)
    shared = costs.find("access.count", local=False, stride=1001)
    costs.set("shared", shared, less=costs.cycles(own) if own else 0)
    costs.set("cache", costs.gather(16 * MIB, 1), less=8 * instruction)
    costs.set("memory", costs.gather(_beyond_caches, 1), 1 / costs.processor.clock, 8 * instruction)


def _blend(costs: _Costs) -> None:
    """How a core's work and its memory's combine: the same code on cached data and on a stream."""
    cases = []
    for seen in costs.solver.probes("shapes.blended", device=costs.device, size=_beyond_caches):
        own = {"steps": seen.recipe.settings["steps"], "size": lambda size: size < MIB}
        if cached := costs.find("shapes.blended", False, **own):
            memory = seen.size / costs.processor.bandwidth
            cases.append((cached.seconds - costs.floor, memory, seen.seconds - costs.floor))

    def misfit(exponent: float) -> float:
        return fmean(abs(norm(a, b, exponent) / both - 1) for a, b, both in cases)

    if cases:
        best = min((16 ** (n / 64) for n in range(65)), key=misfit)
        costs.put("norm_exponent", best, misfit(best))
