"""What holds for any schedule, and for any workload under any strategy."""

import random
from collections import Counter
from itertools import pairwise
from pathlib import Path

import numpy as np
from hypothesis import given, reject
from hypothesis import strategies as st

from hetsim import Buffer, HostStep, Kernel, Merge, NotApplicableError, Phase, Workload
from hetsim.core.plan import Copy, Fill, Host, Launch, Plan, Wait, Work
from hetsim.core.strategy import Strategy
from hetsim.core.system.files import load_system
from hetsim.model.costs.commands import cost
from hetsim.model.simulator.streams import simulate
from hetsim.strategies.partition import divide
from hetsim.strategies.planner import build_plan
from tests.plan_interpreter import Interpreter

SYSTEMS = [load_system(name) for name in ("h100", "k20m", "m4-max", "gh200", "uhd630")]
QUEUES = ("gpu.0", "gpu.1", "gpu.2", "gpu.3", "cpu.0")
SIZES = st.builds(lambda digit, power: digit * 10.0**power, st.integers(1, 9), st.integers(0, 9))


@st.composite
def commands(draw, index):
    queue, size = draw(st.sampled_from(QUEUES)), draw(SIZES)
    after = tuple(map(str, draw(st.sets(st.integers(0, index - 1), max_size=2)))) if index else ()
    common = {"name": "x", "label": str(index), "after": after}
    queued = common | {"queue": queue, "device": queue[:3]}
    match draw(st.sampled_from(["h2d", "d2h", "d2d", "kernel", "kernel", "fill", "host", "wait"])):
        case "kernel":
            groups = draw(st.sampled_from([1, 7, 300, 50_000]))
            work = Work(groups=groups, group_size=256, flops=100 * draw(SIZES), bytes=size)
            return Launch(work=work, **queued)
        case "fill":
            return Fill(bytes=size, **queued)
        case "host":
            return Host(bytes=size, **common)
        case "wait":
            return Wait(queues=(queue,), **common)
        case way:
            pageable, blocking = draw(st.booleans()), draw(st.integers(0, 5)) == 5
            return Copy(direction=way, bytes=size, pageable=pageable, blocking=blocking, **queued)


PROGRAMS = st.integers(1, 25).flatmap(lambda n: st.tuples(*map(commands, range(n))))


def simulated(program, system):
    if system.cpu is None and any(command.device == "cpu" for command in program):
        reject()
    timeline = simulate(Plan(((*program, Wait(name="end", queues=QUEUES)),)), system)
    assert timeline.seconds >= max(span.end for span in timeline.spans)
    return list(zip(program, timeline.spans, strict=False))


@given(PROGRAMS, st.sampled_from(SYSTEMS))
def test_nothing_starts_before_what_it_depends_on(program, system):
    runs = simulated(program, system)
    for command, span in runs:
        begun = span.end if isinstance(command, Wait) else span.start
        assert 0 <= span.issued <= span.start + 1e-12 <= span.end + 2e-12
        assert all(runs[int(label)][1].end <= begun + 1e-12 for label in command.after)
    for queue in QUEUES:
        own = [span for command, span in runs if command.queue == queue]
        assert all(first.end <= second.start + 1e-12 for first, second in pairwise(own))
    for (command, span), (_, following) in pairwise(runs):
        holds_host = not command.queue or getattr(command, "blocking", False)
        assert following.issued + 1e-12 >= (span.end if holds_host else span.issued)


@given(PROGRAMS, st.sampled_from(SYSTEMS))
def test_no_time_is_under_its_bound_and_no_resource_over_capacity(program, system):
    runs = [(cost(c, system), s) for c, s in simulated(program, system) if not isinstance(c, Wait)]
    for alone, span in runs:
        assert span.seconds >= alone.seconds * (1 - 1e-9) - 1e-12
        on_engine = [
            s for c, s in runs if c.engine == alone.engine and s.start <= span.start < s.end
        ]
        if " copy" in alone.engine:
            engines = system.processor(alone.engine[:3]).copies.engines
            assert len(on_engine) <= (engines if engines > 2 else 1)
    # Whatever lies wholly between two instants must fit into the time between them.
    for start in {span.start for _, span in runs}:
        needs = Counter()
        for alone, span in sorted(runs, key=lambda run: run[1].end):
            if span.start >= start:
                needs.update(alone.needs)
                assert max(needs.values(), default=0) <= (span.end - start) * (1 + 1e-6) + 1e-12


STRATEGIES = st.builds(
    Strategy,
    mode=st.sampled_from(["streams", "streams", "co-run", "co-run", "zero-copy", "cpu", "copy"]),
    host_memory=st.sampled_from(["pinned", "pageable"]),
    streams=st.integers(1, 4),
    chunks=st.integers(1, 7),
    order=st.sampled_from(["chunk", "stage"]),
    cpu_share=st.sampled_from([0.3, 0.5, 0.9, 0.05, 0.0, 1.0]),
    gpu_mode=st.sampled_from(["copy", "streams", "zero-copy"]),
    reuse=st.booleans(),
)
PRIME = 1_000_003


def used(array, axis, extent):
    """A buffer that chunks take turns in may be larger than this one needs."""
    return array.ravel()[: 3 * extent].reshape([extent, 3][:: -1 if axis else 1])


def scale(source, weight, target, axis, extent, first):
    """Depends on a whole buffer, and on where each element is."""
    source, target = used(source, axis, extent), used(target, axis, extent)
    places = np.arange(first, first + source.shape[axis])
    target[...] = (3 * source + weight[0] + np.expand_dims(places, 1 - axis)) % PRIME


def smooth(source, target, axis, extent, reach):
    source, target = used(source, axis, extent), used(target, axis, extent)
    places = np.arange(source.shape[axis])
    before, behind = (source.take(places + by, axis, mode="clip") for by in (-reach, reach))
    target[...] = (before + 2 * source + 5 * behind) % PRIME


def add_up(source, total, axis, extent):
    total += used(source, axis, extent).sum()


def stir(source, weight):
    weight[...] = (7 * weight + source.ravel()[[0, -1]].sum()) % PRIME


def bump(arrays, params):
    for array in arrays.values():
        array += 1


KERNELS = {function.__name__: function for function in (scale, smooth, add_up, stir)}


def kernel(name, reads, writes, *numbers):
    args = list(dict.fromkeys([*reads, *writes])) + list(numbers)
    source = str(Path(__file__))
    return Kernel(
        kernel=name, source=source, args=args, global_size=["n"], reads=reads, writes=writes
    )


@st.composite
def workloads(draw):
    """Elementwise steps, stencils, merges, host steps and whole phases, in nested repeats."""
    axis, per_unit, halo = draw(st.integers(0, 1)), draw(st.integers(1, 2)), draw(st.integers(0, 2))

    layout = axis, f"{per_unit} * n"

    def shape(units):
        return [f"{per_unit} * {units}", 3][:: -1 if axis else 1]

    def there(source="x", target="y"):
        return kernel("scale", [source, "w"], [target], *layout, f"{per_unit} * offset(n)")

    def stirred(source):
        return Phase([kernel("stir", [source, "w"], ["w"])], whole=True)

    stencil = [kernel("smooth", [a], [b], *layout, halo * per_unit) for a, b in ("xy", "yx")]
    total = Phase([kernel("add_up", ["y", "total"], ["total"], *layout)], merge=[Merge("total")])
    joined = Phase([there()], merge=[Merge("y", "concatenate", into="all")])
    pieces = [[there()], [there("y", "x")], [joined, stirred("all")], [stirred("y")]]
    pieces += [stencil, stencil[:1]] if halo else [[total, stirred("total")]]
    pieces += [[HostStep(name="bump", function=bump, reads=[b], writes=[b])] for b in "xyw"]

    def steps(depth):
        chosen = [
            s for p in draw(st.lists(st.sampled_from(pieces), min_size=1, max_size=3)) for s in p
        ]
        if depth and draw(st.booleans()):
            inner = Phase(steps(depth - 1), repeat=draw(st.sampled_from([2, 3, 6])))
            chosen.insert(draw(st.sampled_from([0, len(chosen)])), inner)
        return chosen

    return Workload(
        name="drawn",
        params={"n": draw(st.integers(7, 40))},
        divide="n",
        buffers={
            "x": Buffer("int64", shape("n"), "inout", halo),
            "y": Buffer("int64", shape("n"), "out", halo),
            "w": Buffer("int64", [2], "inout"),
            "total": Buffer("int64", [1], "scratch"),
            "all": Buffer("int64", shape("total(n)"), "scratch"),
        },
        steps=[there(), *steps(2)],
    )


@given(workloads(), STRATEGIES, st.integers(0, 99))
def test_every_strategy_computes_what_the_plain_copy_does(workload, strategy, seed):
    try:
        plans = [build_plan(workload, each) for each in (Strategy("copy"), strategy)]
    except NotApplicableError:
        reject()
    shape = next(a.shape for a in plans[0].allocations.values() if a.buffer == "x")
    inputs = {"x": np.random.default_rng(0).integers(PRIME, size=shape), "w": np.array([5, 9])}
    plain, other = (Interpreter(p, inputs, KERNELS, random.Random(seed)).outputs() for p in plans)
    np.testing.assert_equal(other, plain)


@given(STRATEGIES, st.integers(7, 10**9), st.integers(0, 5))
def test_every_element_is_owned_once(strategy, n, halo):
    buffers = {"x": Buffer("int8", ["n"], "inout", halo)}
    workload = Workload(name="x", params={"n": n}, divide="n", buffers=buffers, steps=[])
    try:
        parts = divide(workload, strategy).parts
    except NotApplicableError:
        reject()
    edges = [0, *(part.owned[1] for part in parts)]
    assert [part.owned for part in parts] == list(pairwise(edges))
    assert (edges[-1], sorted(set(edges))) == (n, edges)
    assert all(p.seen == (max(0, p.owned[0] - halo), min(n, p.owned[1] + halo)) for p in parts)
