"""Timing experiments that find what a driver does not report, or reports wrongly."""

import math
from pathlib import Path

import numpy as np

from hetsim.core.errors import DeviceError, HetsimError
from hetsim.core.plan import Fill, Plan, Work
from hetsim.core.workload import DeviceKind
from hetsim.measure.plan_builder import GROUP, PlanBuilder
from hetsim.measure.rounds import pilot
from hetsim.opencl.discovery import Device
from hetsim.opencl.executor import Job
from hetsim.opencl.machine import Machine
from hetsim.opencl.memory import Arena

SOURCE = Path(__file__).with_suffix(".cl")
TRIES = 5
LONG_ENOUGH = 5e-3
"""Seconds. A kernel this long makes the launch overhead negligible."""
LONGEST_TICK = 1000
"""Nanoseconds per event tick. A timer that seems slower than this is taken not to work."""


def group_size(device: Device) -> int:
    """The usual work-group size of probes, or the largest power of two that `device` allows."""
    return min(GROUP, 1 << device.largest_group.bit_length() - 1)


def filled_arena(machine: Machine, size: int) -> Arena:
    """An arena whose inputs, of up to `size` bytes, are not zero."""
    return Arena(machine, {"pattern": np.ones(size // 4, np.uint32)})


def _fastest(plan: Plan, arena: Arena) -> float:
    return pilot(Job(plan, arena).run, TRIES)


def _spin_plan(machine: Machine, devices: tuple[DeviceKind, ...], steps: int) -> Plan:
    """A plan that keeps every compute unit of `devices` busy for a loop of `steps`."""
    builder = PlanBuilder()
    for device in devices:
        info = machine.devices[device]
        work = Work(groups=4 * info.units, group_size=group_size(info))
        y = builder.memory("device", 4 * work.group_size * 4 * info.units, device, source=False)
        builder.launch(SOURCE, "spin", [y, steps], work)
    return builder.probe().plan


def _steps_for_long_kernel(machine: Machine, device: DeviceKind, arena: Arena) -> int:
    steps = 64
    while _fastest(_spin_plan(machine, (device,), steps), arena) < LONG_ENOUGH:
        steps *= 4
    return steps


def clock_scales(machine: Machine) -> dict[DeviceKind, float]:
    """What each device's event times must be multiplied by to agree with the wall clock.

    The scale is 0 for a device whose events carry no usable times; see `Job.trace`.
    """
    scales: dict[DeviceKind, float] = {}
    for device in machine.devices:
        try:
            scales[device] = _clock_scale(machine, device)
        except HetsimError:
            scales[device] = 0.0
    return scales


def _clock_scale(machine: Machine, device: DeviceKind) -> float:
    arena = Arena(machine, {})
    steps = _steps_for_long_kernel(machine, device, arena)
    # A busy host or a slow launch also makes the wall clock run ahead of the events. Unlike a wrong
    # tick, that fades in the best of many runs and with a longer kernel.
    ratio = math.inf
    for longer in (1, 1, 2, 4):
        job = Job(_spin_plan(machine, (device,), steps * longer), arena)
        for timeline in (job.trace() for _ in range(TRIES)):
            ratio = min(ratio, timeline.seconds / max(timeline.spans[0].seconds, 1e-9))
        if ratio <= 1.5:
            return 1.0
    return ratio if ratio < LONGEST_TICK else 0.0


def resident_items(machine: Machine) -> int:
    """The work-items that one compute unit of the GPU holds at once, or 0 if the test fails.

    Far more work-groups are launched than fit, and they count how many of them are running
    together.
    """
    gpu, arena = machine["gpu"].device, Arena(machine, {})
    work = Work(groups=32 * gpu.units, group_size=group_size(gpu))
    try:
        builder = PlanBuilder()
        counts = builder.memory("device", 8, source=False)
        y = builder.memory("device", 4 * work.group_size * int(work.groups), source=False)
        builder.add(Fill(name="clear", queue="gpu.0", bytes=counts.bytes, allocation=counts.name))
        builder.launch(
            SOURCE, "attend", [counts, y, _steps_for_long_kernel(machine, "gpu", arena)], work
        )
        Job(builder.probe().plan, arena).run()
        most = int(arena.block(counts).read(4, 4).view(np.int32)[0])
    except HetsimError:
        return 0
    return max(GROUP, math.ceil(most / gpu.units) * work.group_size)


def require_real_halves(machine: Machine) -> None:
    """Raise `DeviceError` unless the two halves of a split CPU really run in parallel."""
    if not machine.halves:
        return
    arena = Arena(machine, {})
    steps = _steps_for_long_kernel(machine, "gpu", arena)
    one, both = (_fastest(_spin_plan(machine, d, steps), arena) for d in (("gpu",), ("gpu", "cpu")))
    if both > 1.5 * one:
        raise DeviceError(
            f"the halves of this CPU do not run side by side ({both / one:.1f} times as long as "
            "one); quieten the machine, or choose PoCL's device with --device"
        )
