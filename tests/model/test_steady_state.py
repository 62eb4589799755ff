"""Long loops: within 0.1% of their full simulation, at a cost that does not follow their count."""

import random

import pytest
from msgspec import structs

import hetsim
from hetsim.core.errors import InputError, NotApplicableError
from hetsim.core.plan import Opaque, Plan, Repeat, Wait
from hetsim.core.strategy import Strategy
from hetsim.core.workload.files import suite
from hetsim.model.simulator import steady_state
from hetsim.model.simulator import streams as simulator
from hetsim.model.simulator.streams import simulate
from hetsim.strategies.planner import build_plan
from tests.model.test_simulator import MS, busy_system, chunks, copy, kernel, plan, random_commands

STRATEGIES = (
    Strategy("copy"),
    Strategy("copy", "pageable"),
    Strategy("streams", streams=2, chunks=3),
    Strategy("zero-copy"),
    Strategy("co-run", cpu_share=0.05, gpu_mode="copy"),
    Strategy("cpu"),
)


@pytest.fixture
def simulated(monkeypatch):
    """How many commands each run of the event loop has had."""
    lengths, run = [], simulator._Simulation.run

    def counting(self, threads):
        timeline = run(self, threads)
        lengths.append(len(timeline.spans))
        return timeline

    monkeypatch.setattr(simulator._Simulation, "run", counting)
    return lengths


def assert_close(looped, system):
    full = simulate(looped, system, exact=True).seconds
    assert simulate(looped, system).seconds == pytest.approx(full, rel=1e-3)


def random_loop(rng):
    if rng.random() < 0.4:
        body = chunks(rng.randint(1, 4), *(rng.uniform(0.01, 0.1) for _ in "ukd"))
    else:
        body = random_commands(rng, rng.randint(1, 10))
    if rng.random() < 0.4:
        queues = tuple(f"gpu.{queue}" for queue in range(5) if rng.random() < 0.8)
        body.insert(rng.randint(0, len(body)), Wait(name="wait", queues=queues))
    return Repeat(round(40 * 40 ** rng.random()), tuple(body))


@pytest.mark.parametrize("seed", [*range(60), 549, 1045, 2299, 2356, 3939])
def test_random_loops_match_their_full_simulation(round_system, seed):
    rng = random.Random(seed)
    system, before = busy_system(round_system, rng), copy("h2d", rng.uniform(1, 40), seed % 5)
    loops = [random_loop(rng) for _ in range(rng.choice([1, 1, 1, 2]))]
    assert_close(plan(before, *loops, copy("d2h", rng.uniform(1, 10))), system)


@pytest.mark.parametrize("name", suite())
def test_the_suite_matches_its_full_simulation_in_every_mode(name):
    system, workload = hetsim.load_system("h100"), hetsim.load_workload(name)
    if name == "cg":  # its loop is an inner one
        looped = workload.with_params({"iterations": 60})
    else:
        looped = structs.replace(workload, repeat=60)
    for strategy in STRATEGIES:
        try:
            whole = build_plan(looped, strategy)
        except NotApplicableError:
            assert strategy.mode in ("streams", "co-run")
        else:
            assert_close(whole, system)


@pytest.mark.parametrize("waits", [0, 1])
def test_a_steady_loop_is_exact_and_costs_the_same_at_any_count(round_system, simulated, waits):
    body = (*chunks(1, 1, 2, 3), *[Wait(name="wait", queues=("gpu.0",))] * waits, kernel(4))
    costs = []
    for count in (100, 100_000):
        simulated.clear()
        timeline = simulate(plan(copy("h2d", 50), Repeat(count, body)), round_system())
        assert timeline.seconds / MS == pytest.approx(50 + 10 * count, rel=1e-9)
        assert timeline.busy("kernel") / MS == pytest.approx(6 * count)
        costs.append(sum(simulated))
    assert costs[0] == costs[1] < 200


@pytest.mark.parametrize(("count", "total"), [(500, 1000), (990, 1000), (1010, 1010), (9000, 9000)])
def test_a_loop_races_with_a_long_copy(round_system, count, total):
    racing = plan(copy("h2d", 1000, 1), Repeat(count, (kernel(1),)))
    assert simulate(racing, round_system()).seconds / MS == pytest.approx(total, rel=1e-3)


@pytest.mark.parametrize("name", ["pipeline", "softmax"])
def test_queues_that_never_meet_cost_about_the_same_at_any_count(simulated, name):
    costs = []
    for count in (100, 100_000):
        simulated.clear()
        hetsim.predict(structs.replace(hetsim.load_workload(name), repeat=count))
        costs.append(sum(simulated))
    assert costs[1] < 1.5 * costs[0]


@pytest.mark.parametrize("seed", [33, 48, 81])
def test_queues_that_keep_pace_without_a_steady_state_need_one_run(round_system, simulated, seed):
    rng = random.Random(seed)
    system, body = busy_system(round_system, rng), random_loop(rng).body
    assert_close(plan(Repeat(1000, body)), system)
    iterations = [(length - 1) // len(body) for length in simulated]
    # The full run, three tries for a steady state, the run for the mean, and the timeline shown.
    assert iterations == [1000, 5, 6, 9, 100, 16]


def test_a_slow_host_uses_up_a_backlog(round_system):
    system = round_system({"gpu.enqueue.launch": "1.1 ms"})
    looped = plan(copy("h2d", 100), Repeat(5000, (kernel(1),)))
    assert simulate(looped, system).seconds / MS == pytest.approx(5501, rel=1e-3)


def test_nested_loops_and_several_threads(round_system):
    system = busy_system(round_system, random.Random(0))
    inner = Repeat(50, tuple(chunks(2, 0.02, 0.05, 0.03)))
    wait = Wait(name="wait", queues=("gpu.0", "gpu.1"))
    assert_close(plan(Repeat(50, (inner, wait))), system)
    assert_close(plan(Repeat(40, (inner, wait))), system)
    other = Repeat(300, (Opaque(name="think", seconds=1e-4), copy("h2d", 0.2, 2, blocking=True)))
    assert_close(Plan(((Repeat(700, (*inner.body, wait)),), (other,))), system)


def test_refining_stops_at_its_limit(round_system, simulated, monkeypatch):
    monkeypatch.setattr(steady_state, "STEADY_TOLERANCE", -1)
    monkeypatch.setattr(steady_state, "ESTIMATE_TOLERANCE", -1)
    monkeypatch.setattr(steady_state, "MAX_REFINED", 500)
    drifting = plan(copy("h2d", 1e3, 2), Repeat(10**6, (kernel(1), copy("d2h", 0.5, 1))))
    assert simulate(drifting, round_system()).seconds / MS == pytest.approx(1e6, rel=1e-3)
    assert 250 < max(simulated) <= 500


def test_too_many_commands_are_refused(round_system):
    with pytest.raises(InputError, match="the limit is 5,000,000"):
        simulate(plan(Repeat(10**7, (kernel(1),))), round_system(), exact=True)
