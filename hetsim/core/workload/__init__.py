"""What a program does, free of hardware. TOML and Python workloads are both made of these."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from msgspec import Struct, field, structs

from hetsim.core.errors import InputError, located, unknown
from hetsim.core.expressions import Expression, Number, evaluate
from hetsim.core.workload.build_options import BuildOptions, parse_options
from hetsim.core.workload.kernel_source import KernelSource, read_source

DeviceKind = Literal["gpu", "cpu"]
Precision = Literal["fp32", "fp64", "int32", "fp16", "bf16", "tf32"]
ElementType = Literal[
    "float16", "float32", "float64",
    "int8", "int16", "int32", "int64",
    "uint8", "uint16", "uint32", "uint64",
]  # fmt: skip
Params = Mapping[str, Any]
Arrays = dict[str, Any]
"""NumPy arrays by buffer name."""


def element_size(element_type: str) -> int:
    return int(element_type.lstrip("floatuin")) // 8


class Buffer(Struct, frozen=True, forbid_unknown_fields=True):
    """An array. It is sliced along the axis that is a multiple of the dividing parameter.

    `halo` is how many units beyond its own a part reads of it.
    """

    type: ElementType
    shape: Sequence[Expression]
    role: Literal["in", "out", "inout", "scratch"]
    halo: Expression = 0

    @property
    def is_input(self) -> bool:
        return self.role in ("in", "inout")

    @property
    def is_output(self) -> bool:
        return self.role in ("out", "inout")


class Kernel(Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    """One launch. `args` are buffer names and expressions, in the kernel's order.

    `writes` defaults to every buffer that is not `in`, and `reads` to every buffer that holds
    data by then. A buffer that is written but not read must be overwritten whole.
    `bytes` is the traffic to memory. `traffic` gives, for a buffer that is reread, the bytes that
    work-groups fetch from it in all, which is what crosses a link under zero-copy. `runs` gives
    the bytes of one row of a buffer that a work-group touches at a time, where the grid does not.

    `defines` are macros: arithmetic on the parameters is evaluated, and any other text is kept.
    `options` are the compiler's, as one line or a list of words. `-I` folders are relative to the
    workload's file.
    """

    kernel: str
    args: Sequence[Expression]
    global_size: Sequence[Expression] = field(name="global")
    local_size: Sequence[Expression] | None = field(name="local", default=None)
    source: str | None = None
    defines: Mapping[str, Expression] = {}
    options: str | Sequence[str] = ""
    reads: Sequence[str] | None = None
    writes: Sequence[str] | None = None
    flops: Expression | None = None
    precision: Precision = "fp32"
    bytes: Expression | None = None
    traffic: Mapping[str, Expression] = {}
    runs: Mapping[str, Expression] = {}
    time: Mapping[DeviceKind, str] = {}
    timed_on: str | None = None
    index: Literal["int32", "int64"] = "int32"


class HostStep(Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    """Work on the host thread: `function(arrays, params)` changes the `writes` arrays in place."""

    name: str = field(name="host")
    function: Any = None
    reads: Sequence[str] = ()
    writes: Sequence[str] = ()
    time: str | None = None


class Merge(Struct, frozen=True, forbid_unknown_fields=True):
    """How the parts' copies of `buffer` become one result, which then goes to every part.

    For `sum`, `min` and `max` each part's copy starts the phase filled with the neutral value,
    unless `clear` is false because the kernels overwrite it. `concatenate` joins a sliced buffer
    `into` an unsliced one. In Python, `how` may be a function from the parts' copies, stacked
    along a new first axis, to the result.
    """

    buffer: str
    how: Any = "sum"
    into: str | None = None
    clear: bool = True


class Phase(Struct, frozen=True, forbid_unknown_fields=True):
    """Steps that run `repeat` times, each time followed by the merges.

    A `whole` phase is not divided. `counter` names the iteration, from 0, for the expressions
    inside.
    """

    steps: "Sequence[Kernel | HostStep | Phase]"
    repeat: Expression = 1
    counter: str | None = None
    whole: bool = False
    merge: Sequence[Merge] = ()


Step = Kernel | HostStep | Phase


class Workload(Struct, frozen=True, kw_only=True):
    """Parameters, buffers and steps.

    `inputs(rng, params)` makes the input arrays that should not be uniform in [0, 1), and
    `reference(inputs, params)` the expected outputs, which a run must match to within
    `tolerance` of their largest magnitude. `sizes` names sets of parameters, and `ranges` bounds
    those that validation draws. `origin` is the file that `source` paths are relative to.
    """

    name: str
    buffers: Mapping[str, Buffer]
    steps: Sequence[Step]
    params: Mapping[str, Number] = {}
    description: str = ""
    divide: str | None = None
    repeat: Expression = 1
    merge: Sequence[Merge] = ()
    sizes: Mapping[str, Mapping[str, Number]] = {}
    ranges: Mapping[str, tuple[Number, Number]] = {}
    inputs: Callable[[Any, Params], Arrays] | None = None
    reference: Callable[[Arrays, Params], Arrays] | None = None
    tolerance: float = 1e-4
    origin: Path | None = None

    @property
    def body(self) -> Phase:
        return Phase(self.steps, repeat=self.repeat, merge=self.merge)

    @property
    def where(self) -> str:
        """What to call the workload in a message."""
        return str(self.origin or self.name)

    def scope(self) -> dict[str, Number]:
        """The names that expressions see when nothing is divided."""
        totals = {f"total({name})": value for name, value in self.params.items()}
        return {**self.params, **totals, **{f"offset({name})": 0 for name in self.params}}

    @property
    def folder(self) -> Path:
        return self.origin.parent if self.origin else Path()

    def source_path(self, step: Kernel) -> Path | None:
        return None if step.source is None else self.folder / step.source

    def build_options(self, step: Kernel) -> BuildOptions:
        """The step's `options`. Headers are also looked for beside its source and the workload."""
        options, path = parse_options(step.options, self.folder), self.source_path(step)
        if path is None or path.parent == self.folder:
            return options
        return structs.replace(options, folders=(*options.folders, path.parent, self.folder))

    def source_of(self, step: Kernel) -> KernelSource | None:
        """The step's source and headers, as they are on disk now."""
        path, options = self.source_path(step), self.build_options(step)
        texts = [(name, value) for name, value in step.defines.items() if isinstance(value, str)]
        return read_source(path, options.defining(texts)) if path else None

    def walk(self) -> Iterator[tuple[str, Step]]:
        """Every step and phase with its key, such as `steps[0].steps[2]`, in order."""
        return _walk(self.steps, "")

    def kernels(self) -> dict[str, Kernel]:
        return {key: step for key, step in self.walk() if isinstance(step, Kernel)}

    def with_params(
        self, params: Mapping[str, Expression] | None = None, size: str | None = None
    ) -> "Workload":
        """The same workload at a named `size`, with `params` on top. Whole numbers stay whole."""
        values = dict(self.params)
        with located(self.where):
            if size not in (None, "default", *self.sizes):
                raise unknown("size", str(size), ["default", *self.sizes])
            for name, expression in {**self.sizes.get(size or "", {}), **(params or {})}.items():
                if name not in values:
                    raise unknown("parameter", name, values)
                with located(f"params.{name}"):
                    value = evaluate(expression, {})
                    if isinstance(values[name], int) and value != int(value):
                        raise InputError(f"{value} must be a whole number")
                values[name] = type(values[name])(value)
        return structs.replace(self, params=values)


def step_key(parent: str, position: int) -> str:
    return f"{parent}.steps[{position}]".lstrip(".")


def _walk(steps: Sequence[Step], parent: str) -> Iterator[tuple[str, Step]]:
    for position, step in enumerate(steps):
        key = step_key(parent, position)
        yield key, step
        if isinstance(step, Phase):
            yield from _walk(step.steps, key)
