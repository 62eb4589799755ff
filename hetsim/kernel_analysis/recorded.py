"""The features of a launch that `hetsim record` kept. This runs in a child process."""

from pathlib import Path

import numpy as np

from hetsim.core.errors import InputError
from hetsim.core.features import Features
from hetsim.core.plan import Allocation, Call
from hetsim.core.trace import Argument, Invocation
from hetsim.core.workload.build_options import BuildOptions
from hetsim.kernel_analysis.llvm.ir import Value
from hetsim.kernel_analysis.sampler import Sampler

EFFORT = 0.25
"""This fraction of the usual sample is enough, because only a ratio of times is used."""


class RecordedSampler(Sampler):
    def __init__(self) -> None:
        super().__init__({}, 1)

    def launch(
        self, path: Path, options: BuildOptions, launch: Invocation, seconds: float
    ) -> Features | None:
        """None if the contents of a buffer, which no recording has, decide a branch or address."""
        buffers = {argument.buffer: argument.bytes for argument in launch.arguments}
        self.allocations = {
            name: Allocation(name, name, "device", "gpu", "uint8", (size,))
            for name, size in buffers.items()
            if name
        }

        def call(args: tuple[str | float, ...]) -> Call:
            return Call(
                path, launch.kernel, (), args, launch.global_size, launch.local_size, options
            )

        untyped = call(tuple(argument.buffer or 0 for argument in launch.arguments))
        if self.deciding(untyped):
            return None
        params = self._mix(untyped).flow.function.params
        typed = call(tuple(map(_value, launch.arguments, params)))
        return self.sample(typed, {}, "unused", EFFORT, seconds)


def _value(argument: Argument, param: Value) -> str | float:
    if argument.buffer or argument.local:
        return argument.buffer or argument.bytes
    content = bytes.fromhex(argument.hex)
    if param.type.kind not in ("int", "float") or 8 * len(content) != param.type.bits:
        raise InputError("an argument is no buffer and no single number")
    value: float = np.frombuffer(content, param.type.dtype).item()
    return value
