"""The commands that the simulator runs per second, against a bare SimPy `Resource` loop."""

from collections.abc import Generator, Iterator
from functools import partial
from statistics import median

import simpy

import hetsim
from hetsim.core.plan import Command, Copy, Launch, Plan, Repeat, Wait, Work
from hetsim.model.simulator.streams import simulate

from .timing import Row, cpu_seconds

CASES = ((1_000, 8, 15), (100_000, 2, 3), (100_000, 8, 3), (100_000, 256, 3), (1_000_000, 8, 1))
"""Commands, queues and rounds."""
MIN_RATIO, MAX_SPREAD = 0.5, 1.5


def resource_cycles_a_second(cycles: int, users: int = 8) -> float:
    env = simpy.Environment()
    resource = simpy.Resource(env)

    def user() -> Generator[simpy.Event, None, None]:
        for _ in range(cycles // users):
            with resource.request() as turn:
                yield turn
                yield env.timeout(1)

    for _ in range(users):
        env.process(user())
    return cycles / cpu_seconds(env.run)


def pipeline(commands: int, queues: int) -> Plan:
    """Uploads, kernels and downloads of equal length, which contend for engines and the link."""
    work = Work(groups=2000, group_size=256, flops=4e9)
    body: list[Command] = []
    for queue in (f"gpu.{index}" for index in range(queues)):
        body += [
            Copy(name="x", queue=queue, direction="h2d", bytes=4e6),
            Launch(name="k", queue=queue, work=work),
            Copy(name="y", queue=queue, direction="d2h", bytes=4e6),
        ]
    wait = Wait(name="wait", queues=tuple(f"gpu.{index}" for index in range(queues)))
    return Plan(((Repeat(max(1, commands // len(body)), tuple(body)), wait),))


def rows() -> Iterator[Row]:
    system, ratios = hetsim.load_system("h100"), []
    for commands, queues, rounds in CASES:
        plan, ours, baseline = pipeline(commands, queues), [], []
        length = sum(times for _, times in plan.commands())
        for _ in range(rounds):
            baseline.append(resource_cycles_a_second(min(commands, 200_000)))
            ours.append(length / cpu_seconds(partial(simulate, plan, system, exact=True)))
        ratios.append(ratio := median(ours) / median(baseline))
        figure = f"{ratio:.2f}x: {median(ours):,.0f} against {median(baseline):,.0f}"
        yield Row(
            f"{commands:,} commands, {queues} queues",
            figure,
            f">= {MIN_RATIO}x",
            ratio >= MIN_RATIO,
        )
    spread = max(ratios) / min(ratios)
    yield Row(
        "linear: best over worst of these",
        f"{spread:.2f}",
        f"<= {MAX_SPREAD}",
        spread <= MAX_SPREAD,
    )
