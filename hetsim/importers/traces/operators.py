"""The FLOPs and bytes of a PyTorch operator, from the shapes and types of its inputs."""

import math
import re
from functools import lru_cache

import msgspec

from hetsim.core.trace import Operator

_ELEMENT_BYTES = {
    "double": 8,
    "long int": 8,
    "long": 8,
    "float": 4,
    "int": 4,
    "c10::Half": 2,
    "c10::BFloat16": 2,
    "short int": 2,
    "bool": 1,
    "signed char": 1,
    "unsigned char": 1,
}
_PRODUCTS = {
    **dict.fromkeys(("mm", "bmm", "mv", "matmul", "linear", "_scaled_mm", "_int_mm"), 0),
    **dict.fromkeys(("addmm", "baddbmm", "addmv", "_addmm_activation"), 1),
}
"""Matrix products, and which of their inputs is the left factor. The right factor follows it."""
_ATTENTION = re.compile(r"_(flash|efficient)_attention_forward|_scaled_dot_product_\w+_attention")
_ELEMENTWISE = re.compile(
    r"_?(add|sub|mul|div|neg|pow|exp|r?sqrt|tanh|sigmoid|relu|gelu|silu|clamp|threshold|where"
    r"|(log_)?softmax|(native_|cudnn_|miopen_)?(layer_norm|batch_norm|group_norm|dropout))"
    r"(_min|_backward(_data)?)?_?"
)
"""Operators that read all their inputs, and write a result as large as the largest."""
_READING = re.compile(r"copy_|sum|mean|\w*pool\dd\w*|\w*convolution\w*")
"""Operators that touch all their inputs. The size of their result is not worked out."""

Shape = list[int]


@lru_cache(maxsize=1 << 14)
def operator_of(name: str, dims: bytes, types: bytes) -> Operator | None:
    """The work, from the JSON of an event's `Input Dims` and `Input type`; None if unknown."""
    try:
        inputs = zip(
            msgspec.json.decode(dims, type=list[Shape]),
            msgspec.json.decode(types, type=list[str]),
            strict=True,
        )
        tensors = [(shape, _element_bytes(kind)) for shape, kind in inputs]
        found = _work(name.removeprefix("aten::"), tensors)
    except (ValueError, IndexError, ArithmeticError):  # such as a list of tensors as one input
        return None
    return found if found and 0 < found.bytes < 1e18 and 0 <= found.flops < 1e30 else None


def _element_bytes(kind: str) -> int:
    """Zero for an input that is not a tensor."""
    return 1 if kind.startswith("c10::Float8") else _ELEMENT_BYTES.get(kind, 0)


def _work(name: str, tensors: list[tuple[Shape, int]]) -> Operator | None:
    """`tensors` has each input's shape and its bytes per element."""
    sizes = [float(math.prod(shape) * width) for shape, width in tensors]
    if name in _PRODUCTS:
        first = _PRODUCTS[name]
        (left, width), (right, _) = tensors[first : first + 2]
        # (M x K) times (K x N) has M * N results and takes 2 * M * N * K FLOPs; K is the depth.
        depth = left[-1]
        batches = math.prod(left[:-2]), math.prod(right[:-2])
        results = math.prod(left) * math.prod(right) / min(batches) / depth**2
        return Operator(2 * results * depth, sizes[first] + sizes[first + 1] + results * width)
    if _ATTENTION.fullmatch(name):
        query, keys = tensors[0][0], tensors[1][0]
        if not len(query) == len(keys) == 4:  # a batch of sequences of different lengths
            return None
        length = keys[2 if name.startswith("_scaled") else 1]
        # Q K^T and the product with V take 2 * |Q| * length FLOPs each. A causal mask may skip
        # half of both, so only half is counted, as a lower bound.
        return Operator(2.0 * math.prod(query) * length, sizes[0] + sum(sizes[:3]))
    if _ELEMENTWISE.fullmatch(name):
        return Operator(0.0, sum(sizes) + max(sizes))
    return Operator(0.0, sum(sizes)) if _READING.fullmatch(name) else None
