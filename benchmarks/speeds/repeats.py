"""The cost of `predict` at 100,000 iterations against 100, and the error of shortening loops."""

from collections.abc import Iterator
from functools import partial

from msgspec import structs

import hetsim
from hetsim.core.system.target import choose_target
from hetsim.kernel_costs.timings import timings_for
from hetsim.model.simulator.streams import simulate
from hetsim.prediction.predictor import WorkloadPredictor

from .timing import Row, cpu_seconds

COUNTS = {"cg": "iterations", "kmeans": "iterations", "mlp": "epochs", "nbody": "steps"}
COUNTS |= {"pagerank": "rounds", "stencil": "rounds"}
"""The suite's loops, and the parameter that counts each."""
UNSTEADY = ("pipeline", "softmax")
"""Repeated, these have queues that never wait for one another."""
FEW, MANY, CHECKED = 100, 100_000, 500
MAX_COST_RATIO, MAX_ERROR = 1.25, 1e-3


def looped(name: str, count: int) -> hetsim.Workload:
    if name in COUNTS:
        return hetsim.load_workload(name, {COUNTS[name]: count})
    return structs.replace(hetsim.load_workload(name), repeat=count)


def errors(workload: hetsim.Workload) -> Iterator[float]:
    """The relative error against a full simulation, in each mode that `predict` shows."""
    target = choose_target(None, None, None, None)
    predictor = WorkloadPredictor(workload, target.system, timings_for(workload, workload, target))
    for result in hetsim.predict(workload).results:
        plan, timeline = predictor.simulated(result.strategy)
        yield abs(timeline.seconds / simulate(plan, target.system, exact=True).seconds - 1)


def rows() -> Iterator[Row]:
    for name in (*COUNTS, *UNSTEADY):
        calls = [partial(hetsim.predict, looped(name, count)) for count in (FEW, MANY)]
        rounds = [[cpu_seconds(call) for call in calls] for _ in range(3)]
        few, many = map(min, zip(*rounds, strict=True))
        figure = f"{many / few:.2f}x: {many:.2f} s against {few:.2f} s"
        yield Row(f"{name}, cost", figure, f"<= {MAX_COST_RATIO}x", many / few <= MAX_COST_RATIO)
        worst = max(errors(looped(name, CHECKED)))
        yield Row(
            f"{name}, error at {CHECKED}", f"{worst:.4%}", f"<= {MAX_ERROR:.1%}", worst <= MAX_ERROR
        )
