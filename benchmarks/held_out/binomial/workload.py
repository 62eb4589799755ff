"""American puts priced on a binomial tree in local memory."""

import numpy as np

from hetsim import Buffer, Kernel, Workload

STEPS = 127


def inputs(rng, params):
    """The spot price, the strike, the years to run and the volatility."""
    return {"options": rng.uniform((20, 20, 0.25, 0.15), (60, 60, 3, 0.5), (params["n"], 4))}


def reference(inputs, params):
    spot, strike, years, volatility = inputs["options"].astype(float).T
    up, growth = np.exp(volatility * np.sqrt(years / STEPS)), np.exp(params["rate"] * years / STEPS)
    chance, values = (growth - 1 / up) / (up - 1 / up), np.zeros((STEPS + 2, len(spot)))
    for step in range(STEPS, -1, -1):
        held = (chance * values[1:] + (1 - chance) * values[:-1]) / growth
        values = np.maximum(held, strike - spot * up ** np.arange(-step, step + 1, 2)[:, None])
    return {"prices": values}


workload = Workload(
    name="binomial",
    params={"n": 10000, "rate": 0.03},
    sizes={"small": {"n": 37}},
    ranges={"n": (6000, 16000)},
    buffers={
        "options": Buffer("float32", ["n", 4], "in"),
        "prices": Buffer("float32", ["n"], "out"),
    },
    steps=[
        Kernel(
            source="binomial.cl",
            kernel="binomial",
            args=["options", "prices", "rate"],
            global_size=["128 * n"],
            local_size=[128],
            flops="6 * n * 127 * 128 / 2",
            bytes="20 * n",
        )
    ],
    inputs=inputs,
    reference=reference,
    tolerance=1e-3,
)
