"""The simple models that hetsim must beat, given the same calibration and the same solo times."""

from collections.abc import Callable

from msgspec import Struct

from hetsim.core.plan import Copy, Host, Launch, Plan
from hetsim.core.strategy import Strategy
from hetsim.core.system import System
from hetsim.core.workload import DeviceKind
from hetsim.model.costs.commands import copy_bandwidth
from hetsim.prediction.predictor import Predictor
from hetsim.strategies.planner import build_plan

SUM, SLOWER_SIDE, STREAM_FORMULA = "sum of stages", "slower side", "van Werkhoven"

Baseline = Callable[[float], float]
"""Seconds, given the gap between copies. Only the stream formula has a use for that."""


class _Stages(Struct):
    """A device's bytes each way, and its seconds of copying and of kernels."""

    h2d: float = 0.0
    d2h: float = 0.0
    copying: float = 0.0
    kernels: float = 0.0


def _latency(system: System, device: DeviceKind) -> float:
    """A copy of nothing, from its enqueue until the host knows."""
    p = system.processor(device)
    return p.enqueue.copy + p.latency.start + p.overhead.copy + p.latency.wake


def _rate(system: System, device: DeviceKind, direction: str, pageable: bool, size: float) -> float:
    if system.link and device == "gpu" and direction != "d2d":
        rates = system.link.pageable.bandwidth if pageable else system.link.bandwidth
        return rates.h2d if direction == "h2d" else rates.d2h
    return copy_bandwidth(system.processor(device).copies, size)


def _stages(plan: Plan, system: System) -> tuple[dict[str, _Stages], float]:
    """Each device's stages, each as long as it would be alone, and the host steps' seconds."""
    stages, host = {"gpu": _Stages(), "cpu": _Stages()}, 0.0
    for command, times in plan.commands():
        own = stages[command.device]
        if isinstance(command, Copy):
            rate = _rate(system, command.device, command.direction, command.pageable, command.bytes)
            own.copying += times * (_latency(system, command.device) + command.bytes / rate)
            own.h2d += times * command.bytes * (command.direction == "h2d")
            own.d2h += times * command.bytes * (command.direction == "d2h")
        elif isinstance(command, Launch) and command.timing:
            whole, work = command.timing.work, command.work
            share = work.flops / whole.flops if whole.flops else work.groups / whole.groups
            own.kernels += times * command.timing.seconds * share
        elif isinstance(command, Host):
            host += times * (command.seconds or command.bytes / system.host.bandwidth)
    return stages, host


def baselines(predictor: Predictor, strategy: Strategy) -> dict[str, Baseline]:
    """The baselines that apply to a strategy."""
    system = predictor.system
    # Streams, and zero-copy over a link, go through the stages of the plain copy.
    as_copy = strategy.mode == "streams" or (strategy.mode == "zero-copy" and system.link)
    plain = Strategy("copy", strategy.host_memory) if as_copy else strategy
    stages, host = _stages(build_plan(predictor.workload, plain, predictor.timings), system)
    sides = [side.copying + side.kernels for side in stages.values()]
    found: dict[str, Baseline] = {SUM: lambda gap: sum(sides) + host}
    if strategy.mode == "co-run":
        found[SLOWER_SIDE] = lambda gap: max(sides) + host
    if strategy.mode == "streams":
        gpu, n, a = stages["gpu"], strategy.chunks, _latency(system, "gpu")
        pageable = strategy.host_memory == "pageable"
        h2d, d2h = (
            size / _rate(system, "gpu", way, pageable, size / n)
            for way, size in (("h2d", gpu.h2d), ("d2h", gpu.d2h))
        )
        found[STREAM_FORMULA] = lambda gap: host + stream_formula(h2d, gpu.kernels, d2h, n, a, gap)
    return found


def stream_formula(h2d: float, kernel: float, d2h: float, n: int, a: float, gap: float) -> float:
    """van Werkhoven et al. (2014), for `n` chunks; `h2d` and `d2h` are bytes over bandwidth."""
    all_up, all_down = (a + way + (n - 1) * gap for way in (h2d, d2h))
    one_up, one_down = (a + way / n for way in (h2d, d2h))
    return max(
        all_up + kernel / n + one_down, one_up + kernel + one_down, one_up + kernel / n + all_down
    )
