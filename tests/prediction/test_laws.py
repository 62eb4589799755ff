"""No physical bound is beaten, more hardware or less work is never slower, and commands agree.

Each law is tried on a few seeded pairs of a shipped system and a built-in workload. To try more,
set the pairs for each law (690 is all of them) and the seed:

    HETSIM_LAW_DRAWS=690 HETSIM_LAW_SEED=2 pytest tests/prediction/test_laws.py
"""

import os
import random

import pytest

import hetsim
from tests import laws

SEED = os.environ.get("HETSIM_LAW_SEED", "1")
DRAWS = {
    laws.bounds: 6,
    laws.faster: 10,
    laws.larger: 8,
    laws.nudged: 5,
    laws.tune: 2,
    laws.rewire: 2,
    laws.whatif: 2,
    laws.closed: 2,
    laws.mapping: 2,
    laws.bench: 2,
    laws.interfere: 20,
}
DRAWN = [
    (law, *pair)
    for law, count in DRAWS.items()
    for pair in laws.draws(law, SEED, int(os.environ.get("HETSIM_LAW_DRAWS", count)))
]
ONCE_BROKEN = [
    (laws.bounds, "k20m", "alignment"),
    (laws.bounds, "a10-7850k", "hashing"),
    (laws.bounds, "gh200", "mlp"),
    (laws.faster, "rtx5090", "winograd", "gpu.units"),
    (laws.faster, "strix-halo", "nbody", "memory.bandwidth"),
    (laws.faster, "strix-halo", "reduction", "gpu.cache.capacity"),
    (laws.faster, "jetson-orin", "lu", "gpu.units"),
    (laws.faster, "m1-pro", "weighted", "gpu.clock"),
    (laws.faster, "h100", "alignment", "gpu.fp32"),
    (laws.larger, "rtx4090", "pipeline", "intensity", 1 / 64, 1 / 16),
    (laws.larger, "a10-7850k", "cg", "rows", 0.5),
    (laws.larger, "h100", "mlp", "batch", 2),
    (laws.larger, "h100", "mlp", "batch", 4),
    (laws.nudged, "m4-max", "regression"),
    (laws.nudged, "gh200", "conv3d"),
    (laws.nudged, "gh200", "mlp"),
    (laws.interfere, "gh200", "mlp", "cg"),
    (laws.interfere, "m4-max", "nbody", "histogram"),
]


def name(case):
    return "-".join([case[0].__name__, *map(str, case[1:])])


@pytest.mark.parametrize("case", DRAWN, ids=name)
def test_a_law_holds(case):
    law, system, workload = case
    try:
        law(system, workload, random.Random(f"{SEED} {name(case)}"))
    except hetsim.HetsimError as refusal:
        pytest.skip(str(refusal))


@pytest.mark.parametrize("case", ONCE_BROKEN, ids=name)
def test_a_law_holds_where_it_is_easily_broken(case):
    law, system, workload, *more = case
    law(system, workload, random.Random(SEED), *more)
