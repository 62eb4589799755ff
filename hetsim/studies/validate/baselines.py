"""Simple models that hetsim must beat, given the same calibration and the same kernel times."""

from collections.abc import Callable

from msgspec import Struct

from hetsim.core.plan import Copy, Host, Launch, Plan
from hetsim.core.strategy import Strategy
from hetsim.core.system import System
from hetsim.core.workload import DeviceKind
from hetsim.model.costs.commands import copy_bandwidth
from hetsim.prediction.predictor import WorkloadPredictor
from hetsim.strategies.planner import build_plan

SUM, SLOWER_SIDE, STREAM_FORMULA = "sum of stages", "slower side", "van Werkhoven"

Baseline = Callable[[float], float]
"""Predicted seconds, given the gap between two copies, which only the stream formula uses."""


class _Stages(Struct):
    """One device's copies and kernels, each timed as if it ran alone."""

    h2d: float = 0.0  # bytes from host to device
    d2h: float = 0.0  # bytes from device to host
    copying: float = 0.0  # seconds
    kernels: float = 0.0  # seconds


def _latency(system: System, device: DeviceKind) -> float:
    """Seconds for a copy of zero bytes, from its enqueue until the host sees it complete."""
    processor = system.processor(device)
    return (
        processor.enqueue.copy
        + processor.latency.start
        + processor.overhead.copy
        + processor.latency.wake
    )


def _rate(system: System, device: DeviceKind, direction: str, pageable: bool, size: float) -> float:
    """The bandwidth, in bytes a second, of a copy of `size` bytes."""
    if system.link and device == "gpu" and direction != "d2d":
        rates = system.link.pageable.bandwidth if pageable else system.link.bandwidth
        return rates.h2d if direction == "h2d" else rates.d2h
    return copy_bandwidth(system.processor(device).copies, size)


def _stages(plan: Plan, system: System) -> tuple[dict[str, _Stages], float]:
    """Each device's totals, and the seconds of the steps that run on the host."""
    stages, host = {"gpu": _Stages(), "cpu": _Stages()}, 0.0
    for command, times in plan.commands():
        device = stages[command.device]
        if isinstance(command, Copy):
            rate = _rate(system, command.device, command.direction, command.pageable, command.bytes)
            device.copying += times * (_latency(system, command.device) + command.bytes / rate)
            if command.direction == "h2d":
                device.h2d += times * command.bytes
            elif command.direction == "d2h":
                device.d2h += times * command.bytes
        elif isinstance(command, Launch) and command.timing:
            timed_work, work = command.timing.work, command.work
            share = (
                work.flops / timed_work.flops
                if timed_work.flops
                else work.groups / timed_work.groups
            )
            device.kernels += times * command.timing.seconds * share
        elif isinstance(command, Host):
            host += times * (command.seconds or command.bytes / system.host.bandwidth)
    return stages, host


def baselines(predictor: WorkloadPredictor, strategy: Strategy) -> dict[str, Baseline]:
    """The baselines that apply to a strategy, by name.

    `SUM` runs every copy and kernel one after another. `SLOWER_SIDE` lets the two processors of a
    co-run overlap perfectly. `STREAM_FORMULA` is `stream_formula`.
    """
    system = predictor.system
    # Streams, and zero-copy over a link, are priced as the plain copy.
    as_copy = strategy.mode == "streams" or (strategy.mode == "zero-copy" and system.link)
    plain = Strategy("copy", strategy.host_memory) if as_copy else strategy
    stages, host = _stages(build_plan(predictor.workload, plain, predictor.timings), system)
    device_seconds = [device.copying + device.kernels for device in stages.values()]
    found: dict[str, Baseline] = {SUM: lambda gap: sum(device_seconds) + host}
    if strategy.mode == "co-run":
        found[SLOWER_SIDE] = lambda gap: max(device_seconds) + host
    if strategy.mode == "streams":
        gpu, n, latency = stages["gpu"], strategy.chunks, _latency(system, "gpu")
        pageable = strategy.host_memory == "pageable"
        h2d, d2h = (
            size / _rate(system, "gpu", direction, pageable, size / n)
            for direction, size in (("h2d", gpu.h2d), ("d2h", gpu.d2h))
        )
        found[STREAM_FORMULA] = lambda gap: (
            host + stream_formula(h2d, gpu.kernels, d2h, n, latency, gap)
        )
    return found


def stream_formula(h2d: float, kernel: float, d2h: float, n: int, a: float, gap: float) -> float:
    """The time of `n` chunks on streams, by van Werkhoven et al. (CCGrid 2014).

    `h2d`, `kernel` and `d2h` are the seconds of each stage for all the data, `a` is the latency of
    a copy, and `gap` is the pause between two copies. One stage runs for all the chunks, and the
    other two add one chunk each:

        all(t) = a + t + (n - 1) * gap
        one(t) = a + t / n
        time = max(all(h2d) + kernel / n + one(d2h),
                   one(h2d) + kernel + one(d2h),
                   one(h2d) + kernel / n + all(d2h))
    """
    all_h2d, all_d2h = (a + stage + (n - 1) * gap for stage in (h2d, d2h))
    one_h2d, one_d2h = (a + stage / n for stage in (h2d, d2h))
    return max(
        all_h2d + kernel / n + one_d2h, one_h2d + kernel + one_d2h, one_h2d + kernel / n + all_d2h
    )
