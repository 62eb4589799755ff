"""Small PyTorch traces, written by hand in microseconds, and a system to go with them."""

import json

from hetsim.core.system import parameters
from hetsim.core.system.files import load_system

MB = 1_000_000


def system(**changes):
    """10 GB/s pinned and 5 pageable, whatever else the shipped H100 has."""
    settings = {
        "name": "toy",
        "gpu.name": "NVIDIA Toy",
        "link.bandwidth": "10 GB/s",
        "link.duplex": "1",
        "host.bandwidth": "10 GB/s",
        "host.mapped_bandwidth": "10 GB/s",
        "link.mapped.bandwidth": "10 GB/s",
        "link.pageable.bandwidth": "5 GB/s",
        "gpu.memory.bandwidth": "1 TB/s",
        "gpu.memory.capacity": "16 GiB",
        "gpu.fp32": "10 TFLOP/s",
        "gpu.fp16": "100 TFLOP/s",
    }
    changed = {key.replace("__", "."): value for key, value in changes.items()}
    return parameters.assign(parameters.assign(load_system("h100"), settings), changed)


class Program:
    """Each method adds the events of one call; times are given, not worked out."""

    def __init__(self, gpu="NVIDIA Toy"):
        self.events, self.number, self.gpu = [], 0, gpu

    def span(self, category, name, start, end, thread=1, **args):
        args["correlation"] = self.number
        times = {"ts": 1e6 + start, "dur": end - start}
        self.events.append({"ph": "X", "cat": category, "name": name, "pid": 0, "tid": thread})
        self.events[-1] |= times | {"args": args}

    def call(self, name, start, end, thread=1, **sync):
        self.number += 1
        self.span("cuda_runtime", name, start, end, thread)
        if sync:
            self.span("cuda_sync", "Sync", start, end, **sync)
        return self.number

    def kernel(self, issued, start, end, name="mine", stream=7, thread=1, device=0):
        self.call("cudaLaunchKernel", issued, issued + 5, thread)
        shape = {"grid": [4096, 1, 1], "block": [256, 1, 1]}
        self.span("kernel", name, start, end, stream=stream, device=device, **shape)

    def copy(self, way, called, start, end, size, memory="Pageable", stream=7):
        self.call("cudaMemcpyAsync", *called)
        name = f"Memcpy {way} ({memory} -> Device)"
        self.span("gpu_memcpy", name, start, end, stream=stream, device=0, bytes=size)

    def write(self, folder, name="trace.json", **more):
        devices = [{"id": 0, "name": self.gpu}]
        text = json.dumps({"deviceProperties": devices, "traceEvents": self.events} | more)
        (folder / name).write_text(text)
        return folder / name


def loop(steps=10, kernel=3000, download=10 * MB):
    """Each step uploads 10 MB (2 ms), runs a kernel and downloads, all from pageable memory."""
    program, now = Program(), 0
    for _ in range(steps):
        program.copy("HtoD", (now, now + 2010), now + 10, now + 2010, 10 * MB)
        program.call("cudaStreamSynchronize", now + 2011, now + 2013)
        program.kernel(now + 2015, now + 2025, done := now + 2025 + kernel)
        end = done + 2 + download / 5000
        program.copy("DtoH", (now + 2030, end + 5), done + 2, end, download)
        now = end + 10
    return program
