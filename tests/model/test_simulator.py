"""Schedules solved by hand on the round system, and properties of any schedule."""

import random
from itertools import pairwise

import pytest

from hetsim.core.errors import InputError
from hetsim.core.plan import Copy, Host, Launch, Opaque, Plan, Wait, Work
from hetsim.model.attribution import critical_shares
from hetsim.model.costs.commands import cost
from hetsim.model.simulator.streams import simulate

MS = 1e-3


def copy(direction, ms, queue=0, **more):
    return Copy(name="x", queue=f"gpu.{queue}", direction=direction, bytes=ms * 1e7, **more)


def kernel(ms, queue=0, groups=1000, **more):
    work = Work(groups=groups, group_size=256, flops=ms * 1e9 * min(1, groups / 10))
    return Launch(name="k", queue=f"gpu.{queue}", work=work, **more)


def plan(*commands):
    queues = {c.queue for c, _ in Plan((commands,)).commands() if c.queue}
    return Plan(((*commands, Wait(name="wait", queues=tuple(sorted(queues)))),))


def ms(system, *commands):
    return simulate(plan(*commands), system).seconds / MS


def chunks(count, h2d, work, d2h):
    return [
        c for q in range(count) for c in (copy("h2d", h2d, q), kernel(work, q), copy("d2h", d2h, q))
    ]


def test_one_queue_is_a_sum(round_system):
    assert ms(round_system(), *chunks(1, 2, 3, 4)) == pytest.approx(9)


@pytest.mark.parametrize(("stages", "total"), [((1, 1, 1), 6), ((2, 1, 1), 10), ((1, 3, 1), 14)])
def test_a_pipeline_runs_at_its_slowest_stage(round_system, stages, total):
    assert ms(round_system(), *chunks(4, *stages)) == pytest.approx(total)


def test_copies_in_one_direction_take_turns(round_system):
    timeline = simulate(plan(copy("h2d", 2, 0), copy("h2d", 3, 1)), round_system())
    assert [span.end / MS for span in timeline.spans[:2]] == pytest.approx([2, 5])


def test_without_copy_engines_nothing_overlaps(round_system):
    system = round_system({"gpu.copies.engines": "0"})
    assert ms(system, *chunks(4, 1, 1, 1)) == pytest.approx(12)


def test_the_host_thread_can_be_the_bottleneck(round_system):
    system = round_system({"gpu.enqueue.launch": "1 ms"})
    timeline = simulate(plan(*[kernel(0.1)] * 10), system)
    assert timeline.seconds / MS == pytest.approx(10.1)
    assert next(iter(critical_shares(timeline))) == "host thread"


def test_latencies_add_where_they_apply(round_system):
    delays = {"start": "1 ms", "handoff": "10 ms", "wake": "100 ms"}
    system = round_system({f"gpu.latency.{key}": value for key, value in delays.items()})
    assert ms(system, copy("h2d", 1), copy("h2d", 1), kernel(1)) == pytest.approx(114)


def test_small_kernels_overlap_and_full_ones_do_not(round_system):
    assert ms(round_system(), kernel(2, 0, groups=5), kernel(2, 1, groups=5)) == pytest.approx(2)
    assert ms(round_system(), kernel(2, 0), kernel(2, 1)) == pytest.approx(4)


def test_one_group_more_than_a_wave_costs_a_wave(round_system):
    work = Work(groups=11, group_size=256, flops=11e8)
    assert ms(round_system(), Launch(name="k", queue="gpu.0", work=work)) == pytest.approx(2)


def test_pageable_directions_share_one_staging_thread(round_system):
    both = copy("h2d", 1, 0, pageable=True), copy("d2h", 1, 1, pageable=True)
    assert ms(round_system(), *both) == pytest.approx(10, rel=1e-3)


def test_a_blocking_copy_holds_the_host(round_system):
    assert ms(round_system(), copy("h2d", 2, 0, blocking=True), kernel(3, 1)) == pytest.approx(5)


def test_a_label_orders_two_queues(round_system):
    first, second = copy("h2d", 2, 0, label="x"), kernel(3, 1, after=("x",))
    assert ms(round_system(), first, second) == pytest.approx(5)


def test_a_host_step_overlaps_the_gpu_and_takes_a_core_from_the_cpu(round_system):
    step = Host(name="step", seconds=4 * MS)
    assert ms(round_system(), kernel(3), step) == pytest.approx(4)
    work = Work(groups=400, group_size=256, flops=4e8)
    on_cpu = Launch(name="k", queue="cpu.0", device="cpu", work=work)
    assert ms(round_system(), on_cpu, step) == pytest.approx(5)


def test_copies_and_cpu_kernels_contend_for_host_memory(round_system):
    system = round_system({"host.memory.bandwidth": "10 GB/s", "cpu.bandwidth": "10 GB/s"})
    work = Work(groups=400, group_size=256, bytes=1e7, footprint=1e7)
    on_cpu = Launch(name="k", queue="cpu.0", device="cpu", work=work)
    assert ms(system, on_cpu, copy("h2d", 1)) == pytest.approx(2)


def test_a_thread_waits_for_what_another_has_yet_to_issue(round_system):
    producer = (Opaque(name="think", seconds=5 * MS), kernel(1, 0, label="made"))
    consumer = (kernel(2, 1, after=("made",)), Wait(name="wait", queues=("gpu.1",)))
    assert simulate(Plan((producer, consumer)), round_system()).seconds / MS == pytest.approx(8)


def test_a_plan_that_never_ends_is_refused(round_system):
    with pytest.raises(InputError, match="never ends"):
        ms(round_system(), kernel(1, after=("nothing",)))


def random_commands(rng, count):
    commands = []
    for index in range(count):
        more = {"label": str(index)}
        if index and rng.random() < 0.3:
            more["after"] = (str(rng.randrange(index)),)
        size, queue = rng.uniform(0.01, 1), rng.randrange(5)
        if rng.random() < 0.4:
            commands.append(kernel(size, queue, rng.choice([1, 7, 40, 999]), **more))
        else:
            way = rng.choice(["h2d", "d2h"])
            commands.append(copy(way, size, queue, pageable=rng.random() < 0.2, **more))
    return commands


def test_a_copys_fixed_time_grows_while_the_other_direction_is_busy(round_system):
    system = round_system({"gpu.overhead.copy": "1 ms", "link.duplex.d2h": "0.5"})
    commands = copy("h2d", 1e4, 0), copy("d2h", 2, 1)
    assert ms(system, commands[1]) == pytest.approx(1 + 2)
    assert simulate(plan(*commands), system).spans[1].end / MS == pytest.approx(2 + 4, rel=1e-3)


def busy_system(round_system, rng):
    return round_system(
        {
            "gpu.enqueue": "20 us",
            "gpu.latency": "15 us",
            "gpu.overhead": "5 us",
            "link.duplex": "0.7",
            "gpu.copies.engines": str(rng.randrange(3)),
            "gpu.copies.in_issue_order": rng.random() < 0.5,
        }
    )


@pytest.mark.parametrize("seed", range(30))
def test_any_schedule_respects_order_and_lower_bounds(round_system, seed):
    rng = random.Random(seed)
    system, commands = busy_system(round_system, rng), random_commands(rng, 40)
    timeline = simulate(plan(*commands), system)
    spans, needs = timeline.spans[:-1], {}
    for command, span in zip(commands, spans, strict=True):
        assert span.issued <= span.start
        assert span.seconds >= cost(command, system).seconds - 1e-12
        assert all(spans[int(label)].end <= span.start for label in command.after)
        for resource, seconds in cost(command, system).needs.items():
            needs[resource] = needs.get(resource, 0) + seconds
    for lane in timeline.lanes():
        assert all(a.end <= b.start for a, b in pairwise(s for s in spans if s.lane == lane))
    assert timeline.seconds >= max(needs.values())
    assert sum(critical_shares(timeline).values()) == pytest.approx(1)
