"""JPEG's 8 x 8 cosine transform of an 8-bit image, scaled for quantisation."""

import numpy as np

from hetsim import Buffer, Kernel, Workload


def inputs(rng, params):
    frequency, place = np.indices((8, 8))
    cosines = np.cos((2 * place + 1) * frequency * np.pi / 16) / np.where(frequency, 2, 8**0.5)
    image = rng.integers(0, 256, (8 * params["down"], 8 * params["across"]), np.uint8)
    return {"image": image, "cosines": cosines}


def reference(inputs, params):
    blocks = inputs["image"].reshape(params["down"], 8, params["across"], 8) - 128.0
    cosines, scales = inputs["cosines"], inputs["scales"]
    return {"coefficients": np.einsum("vy,aybx,ux,vu->avbu", cosines, blocks, cosines, scales)}


workload = Workload(
    name="dct",
    params={"down": 540, "across": 640},
    sizes={"small": {"down": 5, "across": 7}},
    ranges={"down": (400, 700), "across": (480, 800)},
    buffers={
        "image": Buffer("uint8", ["8 * down", "8 * across"], "in"),
        "cosines": Buffer("float32", [8, 8], "in"),
        "scales": Buffer("float32", [8, 8], "in"),
        "coefficients": Buffer("float32", ["8 * down", "8 * across"], "out"),
    },
    steps=[
        Kernel(
            source="dct.cl",
            kernel="dct",
            args=["image", "cosines", "scales", "coefficients", "8 * across"],
            global_size=["8 * across", "8 * down"],
            local_size=[32, 8],
            flops="34 * 64 * down * across",
            bytes="5 * 64 * down * across",
        )
    ],
    inputs=inputs,
    reference=reference,
)
