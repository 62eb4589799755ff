"""The fast simulator gives the plain SimPy model's timeline wherever nothing is shared."""

import random

import pytest

import hetsim
from hetsim.core.errors import NotApplicableError
from hetsim.core.plan import Host, Plan, Repeat, Wait
from hetsim.core.strategy import Strategy
from hetsim.model.simulator.reference import simulate_reference
from hetsim.model.simulator.streams import simulate
from hetsim.strategies.planner import build_plan
from tests.model.test_simulator import MS, chunks, copy, kernel, plan

DELAYS = (
    *(f"enqueue.{name}" for name in ("copy", "launch", "wait", "first_use", "first_queue")),
    *(f"latency.{name}" for name in ("start", "handoff", "wake")),
    *(f"overhead.{name}" for name in ("launch", "copy", "switch")),
)


def drawn_system(round_system, rng):
    """Every delay is different, and running commands never slow each other."""
    engines = rng.choice([0, 1, 1, 2, 2])
    settings = {f"gpu.{name}": f"{rng.uniform(1, 80)} us" for name in DELAYS}
    if engines == 2:  # A copy's round trip is slowed by a copy in the other direction.
        settings["gpu.overhead.copy"] = "0 s"
    settings["gpu.copies.engines"] = str(engines)
    settings["gpu.copies.in_issue_order"] = rng.random() < 0.5
    settings["gpu.kernels.max_concurrent"] = "1"
    return round_system(settings)


def drawn_commands(rng, count, queues, labels, depth=0):
    commands = []
    for _ in range(count):
        draw, ms, queue = rng.random(), rng.uniform(0.01, 1), rng.randrange(queues)
        after = (rng.choice(labels),) if labels and rng.random() < 0.25 else ()
        more = {"after": after, "gap": rng.uniform(0, MS) if rng.random() < 0.1 else 0.0}
        if draw < 0.06 and depth < 2:
            body = drawn_commands(rng, rng.randint(1, 5), queues, labels, depth + 1)
            commands.append(Repeat(rng.randint(2, 5), tuple(body)))
        elif draw < 0.12:
            awaited = tuple(f"gpu.{q}" for q in range(queues) if rng.random() < 0.5)
            commands.append(Wait(name="wait", queues=awaited, **more))
        elif draw < 0.18:
            commands.append(Host(name="step", seconds=ms * MS, **more))
        else:
            labels.append(f"event {len(labels)}")
            more |= {"label": labels[-1], "first_uses": rng.randrange(3)}
            if draw < 0.5:
                commands.append(kernel(ms, queue, **more))
            else:
                direction = rng.choice(["h2d", "d2h"])
                commands.append(copy(direction, ms, queue, blocking=rng.random() < 0.1, **more))
    return commands


def assert_same_timeline(whole, system):
    fast, plain = simulate(whole, system, exact=True), simulate_reference(whole, system)
    spans = [span for span in fast.spans if span.kind != "wait"]
    assert [(s.kind, s.lane) for s in spans] == [(s.kind, s.lane) for s in plain.spans]
    ours, theirs = (
        [t for s in each for t in (s.issued, s.start, s.end)] for each in (spans, plain.spans)
    )
    assert ours == pytest.approx(theirs, rel=1e-9, abs=0)
    assert fast.seconds == pytest.approx(plain.seconds, rel=1e-9)


def test_drawn_plans_have_the_same_timeline_in_both_models(round_system):
    for seed in range(300):
        rng = random.Random(seed)
        system = drawn_system(round_system, rng)
        assert_same_timeline(plan(*drawn_commands(rng, 25, rng.randint(1, 5), [])), system)


def test_a_pipeline_solved_by_hand(round_system):
    timeline = simulate_reference(plan(*chunks(4, 1, 3, 1)), round_system())
    assert timeline.seconds / MS == pytest.approx(1 + 4 * 3 + 1)


@pytest.mark.parametrize(
    "strategy", [Strategy("copy"), Strategy("copy", "pageable"), Strategy("zero-copy")], ids=str
)
def test_a_real_plan_with_one_queue_has_the_same_timeline(strategy):
    whole = build_plan(hetsim.load_workload("pipeline"), strategy)
    assert_same_timeline(whole, hetsim.load_system("h100"))


def test_streams_overlap_on_a_real_system_but_share_no_bandwidth():
    system, workload = hetsim.load_system("h100"), hetsim.load_workload("pipeline")
    streamed = build_plan(workload, Strategy("streams", streams=4, chunks=4))
    plain = simulate_reference(streamed, system).seconds
    assert plain < 0.8 * simulate_reference(build_plan(workload, Strategy("copy")), system).seconds
    assert plain <= simulate(streamed, system).seconds


def test_several_host_threads_are_refused(round_system):
    with pytest.raises(NotApplicableError, match="one host thread"):
        simulate_reference(Plan(((), ())), round_system())
