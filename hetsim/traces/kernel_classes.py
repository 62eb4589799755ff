"""Classifies a library's kernel by its name: matrix, memory-bound, collective or unknown."""

import re
from functools import lru_cache

from hetsim.core.plan import KernelClass
from hetsim.core.workload import Precision

_COLLECTIVE = re.compile(r"[nr]ccl|nvshmem|all_?reduce|all_?gather|reduce_?scatter|cross_device")
_STREAMING = re.compile(
    r"elementwise|reduce|reduction|softmax|norm|\bbn_|pool|copy|catarray|fill|transpose|permute"
    r"|n[ch]\w+ton[ch]|index|gather|scatter|embedding|multi_tensor|gemv|axpy|\bdot_|nrm2|\bscal"
    r"|dropout|upsample|im2col|col2im|radixsort|scan|triton_(poi|red|per)|vectoradd|vecadd"
    r"|padding|winograd\w*(data|filter|output|delta)|nll_loss|cupy_"
    r"|mul_mat_vec|paged_attention|decodewith|decode_att|masked_multihead"
)
_MATRIX = re.compile(
    r"gemm|cutlass|xmma|nvjet|cijk_|[sh]\d*cudnn|convolve|conv[23]d|[dw]grad|fprop|winograd"
    r"|matmul|fmha|flash|attn|attention|sdpa|triton_tem|miopen\w*conv|wmma"
)
_PRECISIONS: tuple[tuple[Precision, re.Pattern[str]], ...] = (
    ("bf16", re.compile(r"bf16|bfloat16|nvjet_t|cijk_\w{4}_\w{4}_b")),
    ("tf32", re.compile(r"tf32|tensorop_s\d+(gemm|fprop|[dw]grad)(?!\w*f16)|nvjet_s")),
    ("fp16", re.compile(r"fp?16|half|hgemm|_[hs](884|1688|16816)|hmma|nvjet_h|cijk_\w{4}_\w{4}_h")),
    ("fp64", re.compile(r"[dz]gemm|f64|double|_d884|cijk_\w{4}_\w{4}_d")),
    ("fp32", re.compile(r"[sc]gemm|scudnn|f32|simt|<float|cijk_\w{4}_\w{4}_s")),
)
_OPERANDS: dict[str, Precision] = {
    "c10::BFloat16": "bf16",
    "c10::Half": "fp16",
    "float": "fp32",
    "double": "fp64",
}
_EIGHT_BITS = re.compile(r"e4m3|e5m2|fp8|int8|_i8|_s8|imma|nvjet_[qr]")


@lru_cache(maxsize=1 << 16)
def classify(name: str, operands: str = "") -> tuple[KernelClass, Precision]:
    """The kernel's class and precision. `operands` is the element type of its operator's inputs.

    A matrix kernel is `unknown` if neither its name nor its operands give its precision.
    """
    name = re.sub(r"nvjet_sm\d+", "nvjet", name.lower())
    # Template arguments name types and helpers, which say nothing of the kernel's own work.
    function = re.split(r"[<(]", name.replace("(anonymous namespace)", ""))[0]
    if _COLLECTIVE.search(function):
        return "collective", "fp32"
    if (
        "gemm" not in function
        and _STREAMING.search(function)
        and not re.search(r"cijk_|fmha|cudnn_\d", function)
    ):
        return "memory", "fp32"
    if _MATRIX.search(function):
        if _EIGHT_BITS.search(name):
            return "unknown", "fp16"
        if re.search(r"convolve\w*_sgemm", function):  # it widens narrow operands
            return "matrix", "fp32"
        named = (precision for precision, pattern in _PRECISIONS if pattern.search(name))
        if precision := next(named, _OPERANDS.get(operands)):
            return "matrix", precision
    return "unknown", "fp32"


def is_eight_bit(name: str) -> bool:
    """Whether this is a matrix kernel on 8-bit numbers, for which no system has a rate."""
    return classify(name) == ("unknown", "fp16")


@lru_cache(maxsize=1 << 16)
def load_bytes(name: str) -> int:
    """The bytes that a memory-bound kernel's thread loads at a time: a vector or one element."""
    name = name.lower()
    if re.search(r"vectorized|multi_tensor|triton_|float4|_vec|gemv|att", name):
        return 16
    return 2 if re.search(r"b?float16|half", name) else 8 if "double" in name else 4
