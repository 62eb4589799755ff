"""Small real programs, each written three ways, for `trace_accuracy.py`. None knows of hetsim.

naive: blocking copies from pageable memory. pinned: the same from pinned memory. overlapped: two
sets of buffers, uploads one batch ahead on a second stream, and downloads on a third.
"""

import argparse
import json
import random
import time
import traceback
from contextlib import contextmanager
from pathlib import Path

import numpy as np

BATCHES = 8
FORMS = ("naive", "pinned", "overlapped")
RECORDINGS = 5
LAUNCHES = 500
SOURCE = """
kernel void smooth(global const float *in, global float *out, int n, int radius) {
    int i = get_global_id(0);
    float sum = 0;
    for (int j = -radius; j <= radius; j++) sum += in[clamp(i + j, 0, n - 1)];
    out[i] = sum / (2 * radius + 1);
}
kernel void orbit(global const float *in, global float *out, int n, int steps) {
    float x = in[get_global_id(0)];
    for (int j = 0; j < steps; j++) x = 3.7f * x * (1 - x);
    out[get_global_id(0)] = x;
}
"""


class TorchProgram:
    """`step` takes a batch on the device. It returns a tensor to download, or a loss to print."""

    def __init__(self, torch, device, shape, step):
        self.device, self.step = device, step
        self.backend = getattr(torch, device)
        self.pageable = [torch.rand(shape) for _ in range(BATCHES)]
        self.pinned = [self.pin(batch) for batch in self.pageable]
        self.slots = [self.pageable[0].to(device, copy=True) for _ in range(2)]
        self.results = [self.pin(step(self.slots[0]).cpu()) for _ in range(BATCHES)]
        self.plain_results = [torch.ones(r.shape, dtype=r.dtype) for r in self.results]
        self.h2d, self.d2h = self.backend.Stream(), self.backend.Stream()

    def pin(self, tensor):
        return tensor.pin_memory() if self.device == "cuda" else tensor.clone()

    def naive(self):
        for batch, result in zip(self.pageable, self.plain_results, strict=True):
            self.keep(self.step(batch.to(self.device)), result)

    def pinned_form(self):
        for batch, result in zip(self.pinned, self.results, strict=True):
            self.keep(self.step(batch.to(self.device)), result)

    def keep(self, output, result):
        return output.item() if output.ndim == 0 else result.copy_(output)

    def overlapped(self):
        backend = self.backend
        arrived, used, saved = ([backend.Event() for _ in range(BATCHES)] for _ in range(3))
        outputs = []

        def upload(index):
            with backend.stream(self.h2d):
                if index >= 2:
                    used[index - 2].wait()
                self.slots[index % 2].copy_(self.pinned[index], non_blocking=True)
                arrived[index].record()

        upload(0)
        for index in range(BATCHES):
            if index + 1 < BATCHES:
                upload(index + 1)
            arrived[index].wait()
            outputs.append(output := self.step(self.slots[index % 2]))
            used[index].record()
            if output.ndim == 0:
                output.item()
                continue
            with backend.stream(self.d2h):
                used[index].wait()
                self.results[index].copy_(output, non_blocking=True)
                saved[index].record()
            if index:
                saved[index - 1].synchronize()
        backend.synchronize()

    def run(self, form):
        {"naive": self.naive, "pinned": self.pinned_form, "overlapped": self.overlapped}[form]()
        self.backend.synchronize()


class Launches:
    """Nothing but launches of a tiny kernel: what a profiler adds to this is its cost per call."""

    def __init__(self):
        import torch

        device = "cuda" if torch.cuda.is_available() else "cpu"
        self.number, self.backend = torch.ones(32, device=device), getattr(torch, device)

    def run(self, form):
        for _ in range(LAUNCHES):
            self.number.neg_()
        self.backend.synchronize()


def torch_programs(scale, draw):
    import torch
    from torch import nn

    device = "cuda" if torch.cuda.is_available() else "cpu"
    torch.set_float32_matmul_precision("high")
    half = torch.bfloat16 if device == "cuda" else torch.float32

    def rows(low, high, step):
        return max(1, int(draw(low, high, step) * scale))

    def training(model):
        optimiser = torch.optim.SGD(model.to(device).parameters(), lr=1e-4, momentum=0.9)

        def step(batch):
            optimiser.zero_grad()
            loss = model(batch).square().mean()
            loss.backward()
            optimiser.step()
            return loss.detach()

        return step

    def inference(model):
        model = model.to(device, half).eval()
        return torch.no_grad()(lambda batch: model(batch.to(half)))

    def block(before, after, stride):
        return nn.Conv2d(before, after, 3, stride, 1), nn.BatchNorm2d(after), nn.ReLU()

    def perceptron(batch, width, depth):
        hidden = (layer for _ in range(depth) for layer in (nn.Linear(width, width), nn.ReLU()))
        return (batch, width), training(nn.Sequential(*hidden, nn.Linear(width, 16)))

    def convolutions(width, *head):
        body = *block(3, 32, 1), *block(32, width, 2), *block(width, width, 1)
        return nn.Sequential(*body, *head)

    def classifier(batch, side, width):
        head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, 10)
        return (batch, 3, side, side), training(convolutions(width, *head))

    def segmenter(batch, side, width):
        return (batch, 3, side, side), inference(convolutions(width, nn.Conv2d(width, 8, 1)))

    def encoder(batch, length, width):
        layer = nn.TransformerEncoderLayer(width, width // 64, 4 * width, batch_first=True)
        model = nn.TransformerEncoder(layer, 3, enable_nested_tensor=False)
        return (batch, length, width), inference(model)

    def made(kind, *sizes):
        return lambda: TorchProgram(torch, device, *kind(*sizes))

    makers = {
        "perceptron training": made(
            perceptron, rows(6144, 10240, 512), draw(1536, 2560, 256), draw(2, 4, 1)
        ),
        "convolution training": made(
            classifier, rows(48, 96, 8), draw(112, 160, 16), draw(48, 96, 16)
        ),
        "segmentation inference": made(
            segmenter, rows(48, 80, 8), draw(192, 256, 16), draw(48, 96, 16)
        ),
        "encoder inference": made(
            encoder, rows(24, 40, 4), draw(256, 512, 64), draw(768, 1280, 256)
        ),
        "small-batch training": made(
            perceptron, rows(1024, 3072, 256), draw(512, 1024, 256), draw(4, 8, 1)
        ),
    }
    return makers, torch.cuda.get_device_name() if device == "cuda" else "no GPU"


class OpenclProgram:
    def __init__(self, cl, context, kernel, count, amount):
        self.cl, self.kernel, self.count = cl, kernel, count
        self.numbers = np.int32(count), np.int32(amount)
        self.queue, self.h2d, self.d2h = (cl.CommandQueue(context) for _ in range(3))
        flags, size = cl.mem_flags, 4 * count
        self.slots = [[cl.Buffer(context, flags.READ_WRITE, size) for _ in "io"] for _ in range(2)]
        data = np.random.default_rng(0).random(count, np.float32)
        self.pageable = [(data.copy(), data.copy()) for _ in range(BATCHES)]

        def pinned():
            buffer, both = cl.Buffer(context, flags.ALLOC_HOST_PTR, size), 3
            array, _ = cl.enqueue_map_buffer(self.queue, buffer, both, 0, (count,), np.float32)
            array[:] = data
            return array

        self.pinned = [(pinned(), pinned()) for _ in range(BATCHES)]

    def launch(self, slot, wait_for=None):
        sizes = (self.count,), (256,)
        return self.kernel(self.queue, *sizes, *self.slots[slot], *self.numbers, wait_for=wait_for)

    def blocking(self, arrays):
        for batch, result in arrays:
            self.cl.enqueue_copy(self.queue, self.slots[0][0], batch)
            self.launch(0)
            self.cl.enqueue_copy(self.queue, result, self.slots[0][1])

    def overlapped(self):
        arrived, used, saved = [], [], []

        def copy(queue, target, source, after):
            event = self.cl.enqueue_copy(queue, target, source, is_blocking=False, wait_for=after)
            queue.flush()
            return event

        def upload(index):
            slot, free = self.slots[index % 2][0], used[index - 2 : index - 1] if index > 1 else []
            arrived.append(copy(self.h2d, slot, self.pinned[index][0], free))

        upload(0)
        for index in range(BATCHES):
            if index + 1 < BATCHES:
                upload(index + 1)
            used.append(self.launch(index % 2, [arrived[index]]))
            self.queue.flush()
            saved.append(copy(self.d2h, self.pinned[index][1], self.slots[index % 2][1], used[-1:]))
            if index:
                saved[index - 1].wait()
        saved[-1].wait()

    def run(self, form):
        if form == "overlapped":
            self.overlapped()
        else:
            self.blocking(self.pageable if form == "naive" else self.pinned)


def opencl_programs(scale, draw):
    import pyopencl as cl

    devices = [device for platform in cl.get_platforms() for device in platform.get_devices()]
    real = [device for device in devices if "Oclgrind" not in device.name]
    device = max(real, key=lambda each: bool(each.type & cl.device_type.GPU))
    context = cl.Context([device])
    built = cl.Program(context, SOURCE).build()

    def made(kernel, groups, amount):
        count = 256 * max(1, int(groups * scale))
        return lambda: OpenclProgram(cl, context, cl.Kernel(built, kernel), count, amount)

    makers = {
        "smoothing, transfer-bound": made("smooth", draw(24576, 40960, 512), draw(4, 12, 1)),
        "orbits, balanced": made("orbit", draw(12288, 20480, 512), draw(1800, 3600, 100)),
        "smoothing, kernel-bound": made("smooth", draw(6144, 10240, 512), draw(2400, 4000, 100)),
    }
    return makers, device.name


@contextmanager
def survived(name):
    """A program that fails is reported, and the others go on."""
    try:
        yield
    except Exception:
        print(f"{name} failed:\n{traceback.format_exc()}", flush=True)


def timed(program, form):
    start = time.perf_counter()
    program.run(form)
    return start, time.perf_counter()


def time_all(programs, rounds):
    """Every form of every program, in shuffled rounds."""
    cases = [(name, form) for name in programs for form in FORMS]
    times = {name: {form: [] for form in FORMS} for name in programs}
    for _ in range(rounds):
        for name, form in random.sample(cases, len(cases)):
            with survived(name):
                start, end = timed(programs[name], form)
                times[name][form].append(end - start)
    return times


def profiled(program, form, file, operators=False):
    """One run under PyTorch's profiler, which slows the host least without its `operators`."""
    from torch import cuda, profiler

    kinds = [profiler.ProfilerActivity.CUDA] if cuda.is_available() else []
    kinds += [profiler.ProfilerActivity.CPU] if operators or not kinds else []
    program.run(form)
    with profiler.profile(activities=kinds) as recording:
        # The GPU's clock may be off by milliseconds, and what falls outside is dropped.
        busy_until = time.perf_counter() + 0.01
        while time.perf_counter() < busy_until:
            pass
        start, end = timed(program, form)
        time.sleep(0.01)
    recording.export_chrome_trace(str(file))
    return {"file": file.name, "seconds": end - start}


def recordings():
    """What is recorded of each program: the key, form and whether operators are too.

    Only `traces` are scored. The others show why a prediction is off.
    """
    yield from [("traces", "naive", False)] * RECORDINGS
    yield from ((form, form, False) for form in FORMS[1:])
    yield "operators", "naive", True


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("job", choices=("torch", "opencl", "opencl-recorded"))
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rounds", type=int, default=11)
    parser.add_argument("--scale", type=float, default=1.0)
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    began, sizes, programs = time.perf_counter(), random.Random(given.seed), {}

    def draw(low, high, step):
        return sizes.randrange(low, high + 1, step)

    def save(step):
        (given.folder / f"{given.job}.result").write_text(json.dumps(result))
        print(f"{given.job}: {step} at {time.perf_counter() - began:.1f} s", flush=True)

    library = torch_programs if given.job == "torch" else opencl_programs
    makers, device = library(given.scale, draw)
    result = {"device": device, "seed": given.seed}
    for name, make in makers.items():
        with survived(name):
            programs[name] = make()
    time_all(programs, 2)
    save("warm")
    if given.job != "opencl-recorded":
        # Before any profiler, since that leaves the host slower.
        result["times"] = time_all(programs, given.rounds)
        if given.job == "torch":
            result["launches"] = time_all({"plain": Launches()}, 4)["plain"]["naive"]
        save("timed")
    if given.job == "opencl":
        return
    for number, (key, form, operators) in enumerate(recordings()):
        for index, (name, program) in enumerate(programs.items()):
            file = given.folder / f"torch-{index}-{number}.json"
            with survived(name):
                if given.job == "torch":
                    if number == index == 0:  # the profiler's first use sets it up
                        profiled(program, form, file)
                    entry = profiled(program, form, file, operators)
                elif operators:
                    continue
                else:
                    entry = {"file": "opencl.json", "window": timed(program, form)}
                result.setdefault(key, {}).setdefault(name, []).append(entry)
        save(f"recording {number}")
    if given.job == "torch":
        result["profiled launches"] = [
            profiled(Launches(), "naive", given.folder / f"launches-{number}.json", number > 2)
            for number in range(6)
        ]
    result["times after"] = time_all(programs, 3)
    save("done")


if __name__ == "__main__":
    main()
