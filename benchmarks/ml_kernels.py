"""Times the machine-learning kernels beside PyTorch and CuPy on one GPU, and against its roofline.

    python benchmarks/ml_kernels.py --bandwidth 3.0e12 --flops 64e12 --json ml_kernels.json

Everything is fp32 on data that is already on the device. Our time is the sum of the kernels' event
spans; a library's lies between two CUDA events. `--check` also compares every result with the
workload's reference. `--device cpu` tries the script without a GPU, with SciPy in place of CuPy.
"""

import argparse
import json
import statistics
import sys
import time
import traceback
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

from hetsim.core.plan import Launch, Plan
from hetsim.core.strategy import Strategy
from hetsim.core.workload import Arrays, DeviceKind, Params, Workload
from hetsim.core.workload.data import check_outputs, make_inputs
from hetsim.core.workload.files import load_workload
from hetsim.opencl.executor import Job
from hetsim.opencl.machine import Machine, open_machine
from hetsim.opencl.memory import Arena
from hetsim.strategies.planner import build_plan, solo_plan

torch: Any = import_module("torch")

Operation = Callable[[Arrays, Params], Arrays]
"""A workload written with a library. It may change its arrays in place."""
Row = dict[str, Any]


def regression(data: Arrays, params: Params) -> Arrays:
    x, y, n = data["x"], data["y"], params["points"]
    mean_x, mean_y = x.mean(), y.mean()
    covariance = x @ y / n - mean_x * mean_y
    slope = covariance / (x @ x / n - mean_x**2)
    explained = slope * covariance / (y @ y / n - mean_y**2)
    return {"fit": torch.stack([slope, mean_y - slope * mean_x, explained])}


def kmeans(data: Arrays, params: Params) -> Arrays:
    points, centroids = data["data"], data["centroids"]
    clusters = torch.arange(params["clusters"], device=points.device)[:, None]
    for _ in range(params["iterations"]):
        norms = centroids.square().sum(1, keepdim=True)
        labels = torch.addmm(norms, centroids, points.T, alpha=-2).argmin(0)
        # A product with a one-hot matrix avoids the contended atomics of `index_add_`.
        members = (labels == clusters).float()
        counts = members.sum(1, keepdim=True)
        centroids = torch.where(counts > 0, members @ points / counts, centroids)
    return {"labels": labels, "centroids": centroids}


def knn(data: Arrays, params: Params) -> Arrays:
    places = data["places"]
    north, east = places[:, 0] - params["latitude"], places[:, 1] - params["longitude"]
    distances, indices = torch.hypot(north, east).topk(params["k"], largest=False)
    return {"distances": distances, "indices": indices}


def backprop(data: Arrays, params: Params) -> Arrays:
    x, weights, changes, head = data["x"], data["weights"], data["changes"], data["head"]
    rate, momentum = params["rate"], params["momentum"]
    biases, output_weights, output_bias = head[0].split(weights.shape[1])
    hidden = torch.sigmoid(x @ weights + biases)
    output = torch.sigmoid(hidden @ output_weights + output_bias)
    delta = output * (1 - output) * (params["target"] - output)
    deltas = hidden * (1 - hidden) * output_weights * delta
    weights += changes.addr_(x, deltas, beta=momentum, alpha=rate)
    head[1].mul_(momentum).add_(torch.cat([deltas, delta * hidden, delta]), alpha=rate)
    head[0].add_(head[1])
    return {"weights": weights, "changes": changes, "head": head}


def convolve(data: Arrays, params: Params) -> Arrays:
    source = data["image" if "image" in data else "volume"]
    function = getattr(torch.nn.functional, f"conv{source.ndim}d")
    return {"result": function(source[None, None], data["filter"][None, None], padding=1)[0, 0]}


def correlate(data: Arrays, params: Params) -> Arrays:
    source = data["image" if "image" in data else "volume"]
    if not source.is_cuda:
        ndimage, view = import_module("scipy.ndimage"), torch.Tensor.numpy
    else:
        ndimage, view = import_module("cupyx.scipy.ndimage"), import_module("cupy").asarray
    result = torch.empty_like(source)
    ndimage.correlate(view(source), view(data["filter"]), view(result), mode="constant")
    return {"result": result}


def mlp(data: Arrays, params: Params) -> Arrays:
    units, functional = data["units"], torch.nn.functional
    pieces = units[:-1, :2], units[:-1, 2], units[:-1, 3], units[-1, 3]
    weights = inner, bias, outer, last = [piece.clone().requires_grad_() for piece in pieces]
    for step in range(params["epochs"] * params["batches"]):
        samples = data["samples"][:, step % params["batches"]]
        active = functional.linear(samples[:, :2].contiguous(), inner, bias).relu_()
        outputs = (active @ outer + last) * params["hidden"] ** -0.5
        loss = functional.mse_loss(outputs, samples[:, 2])
        gradients = torch.autograd.grad(loss, weights)
        with torch.no_grad():
            for weight, gradient in zip(weights, gradients, strict=True):
                weight.sub_(gradient, alpha=params["rate"] / 2)
    for piece, weight in zip(pieces, weights, strict=True):
        piece.copy_(weight.detach())
    return {"units": units, "loss": loss.detach()[None]}


CONVOLUTIONS: dict[str, Operation] = {"PyTorch": convolve, "CuPy": correlate}
LIBRARIES: dict[str, dict[str, Operation]] = {
    "regression": {"PyTorch": regression},
    "kmeans": {"PyTorch": kmeans},
    "knn": {"PyTorch": knn},
    "backprop": {"PyTorch": backprop},
    "conv2d": CONVOLUTIONS,
    "conv3d": CONVOLUTIONS,
    "winograd": CONVOLUTIONS,
    "mlp": {"PyTorch": mlp},
}


def elapsed(call: Callable[[], Any], device: DeviceKind) -> float:
    if device == "cpu":
        began = time.perf_counter()
        call()
        return time.perf_counter() - began
    # PyTorch and CuPy both use the default stream, so one pair of events serves either.
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    call()  # keeps the GPU busy while Python issues the timed call
    start.record()
    call()
    end.record()
    end.synchronize()
    return float(start.elapsed_time(end)) / 1e3


def rooflines(plan: Plan, bandwidth: float, flops: float) -> dict[str, float]:
    """The least time that each kernel's launches could take, by kernel name."""
    bounds: dict[str, float] = defaultdict(float)
    for command, times in plan.commands():
        if isinstance(command, Launch):
            work = command.work
            bounds[command.name] += times * max(work.bytes / bandwidth, work.flops / flops)
    return bounds


def time_ours(
    workload: Workload, inputs: Arrays, machine: Machine, options: argparse.Namespace
) -> Row:
    plan = solo_plan(workload, options.device)
    job = Job(plan, Arena(machine, inputs))
    job.trace()
    runs = [[s for s in job.trace().spans if s.kind == "kernel"] for _ in range(options.rounds)]
    kernels = {
        name: {
            "launches": sum(span.name == name for span in runs[0]),
            "seconds": statistics.median(
                sum(span.seconds for span in run if span.name == name) for run in runs
            ),
            "roofline_seconds": bound,
        }
        for name, bound in rooflines(plan, options.bandwidth, options.flops).items()
    }
    return {
        "seconds": statistics.median(sum(span.seconds for span in run) for run in runs),
        "roofline_seconds": sum(kernel["roofline_seconds"] for kernel in kernels.values()),
        "kernels": kernels,
    }


def measure(name: str, machine: Machine, options: argparse.Namespace, row: Row) -> None:
    """Fill in `row`. A part that fails is recorded there, and the rest still runs."""
    workload = load_workload(name, size=options.size)
    inputs, params = make_inputs(workload, options.seed), workload.params
    row["params"] = dict(params)
    expected = workload.reference(inputs, params) if options.check and workload.reference else {}

    def check_ours() -> None:
        plan = build_plan(workload, Strategy("copy" if options.device == "gpu" else "cpu"))
        check_outputs(Job(plan, Arena(machine, inputs)).outputs(), expected, workload.tolerance)

    def time_library(library: str, operation: Operation) -> None:
        place = "cuda" if options.device == "gpu" else "cpu"
        data = {key: torch.from_numpy(array).to(place, copy=True) for key, array in inputs.items()}
        call = partial(operation, data, params)
        first = call()
        outputs = {key: first[key].to("cpu", copy=True).numpy() for key in expected}
        times = [elapsed(call, options.device) for _ in range(options.rounds)]
        row["libraries"][library] = statistics.median(times)
        check_outputs(outputs, expected, workload.tolerance)

    attempt(row, "hetsim", lambda: row.update(time_ours(workload, inputs, machine, options)))
    if expected:
        attempt(row, "hetsim's result", check_ours)
    for library, operation in LIBRARIES[name].items():
        attempt(row, library, partial(time_library, library, operation))


def attempt(row: Row, what: str, action: Callable[[], None]) -> None:
    try:
        action()
    except Exception as error:
        traceback.print_exc()
        row["errors"][what] = f"{type(error).__name__}: {error}"


def line(name: str, timed: Row) -> str:
    seconds, bound = timed["seconds"], timed["roofline_seconds"]
    return f"{name:<26}{seconds * 1e6:>11,.1f}{bound * 1e6:>13,.1f}{bound / seconds:>13.0%}"


def show(row: Row) -> None:
    if "seconds" in row:
        others = (
            f"{library} {seconds * 1e6:,.1f} ({seconds / row['seconds']:.2f}x ours)"
            for library, seconds in row["libraries"].items()
        )
        print(line(row["workload"], row), ", ".join(others), sep="   ")
        for name, kernel in row["kernels"].items():
            print(line(f"  {name} x{kernel['launches']}", kernel))
    for what, error in row["errors"].items():
        print(f"{row['workload']}: {what} failed: {error}")


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("workloads", nargs="*", help=f"any of {', '.join(LIBRARIES)}")
    parser.add_argument("--bandwidth", type=float, required=True, help="the roofline's bytes/s")
    parser.add_argument("--flops", type=float, required=True, help="the roofline's fp32 FLOP/s")
    parser.add_argument("--size", choices=["small", "default", "large"], default="large")
    parser.add_argument("--device", choices=["gpu", "cpu"], help="the GPU, if CUDA has one")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--check", action="store_true", help="compare results with the references")
    parser.add_argument("--json", type=Path, help="a file, rewritten after each workload")
    options = parser.parse_args()
    if unknown := set(options.workloads) - set(LIBRARIES):
        parser.error(f"unknown workload '{unknown.pop()}'; use any of {', '.join(LIBRARIES)}")
    options.device = options.device or ("gpu" if torch.cuda.is_available() else "cpu")
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False

    machine = open_machine()
    report = {key: getattr(options, key) for key in ("size", "rounds", "bandwidth", "flops")}
    report |= {"device": machine[options.device].device.name, "torch": str(torch.__version__)}
    print(f"{report['device']}, {options.size} size, PyTorch {report['torch']}")
    print(f"{'':<26}{'ours, µs':>11}{'roofline, µs':>13}{'of roofline':>13}   libraries, µs")
    rows: list[Row] = []
    for name in options.workloads or LIBRARIES:
        row: Row = {"workload": name, "libraries": {}, "errors": {}}
        attempt(row, "the workload", partial(measure, name, machine, options, row))
        rows.append(row)
        show(row)
        sys.stdout.flush()
        if options.json:
            options.json.write_text(json.dumps(report | {"results": rows}, indent=1) + "\n")
    return int(any(row["errors"] for row in rows))


if __name__ == "__main__":
    raise SystemExit(main())
