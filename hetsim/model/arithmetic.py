"""Arithmetic that works on floats and on NumPy arrays alike. Only an array loads NumPy.

Costs are written with these functions, so a sweep can price a system whose parameters are arrays
in one call. For the same reason, costs multiply by a comparison where other code would branch.
"""

import math
from functools import cache
from importlib import import_module
from typing import Any

TINY = 1e-30
"""Keeps a ratio finite where a time or an amount may be zero."""
_SCALARS = (float, int)


@cache
def _numpy() -> Any:
    return import_module("numpy")


def larger(a: Any, b: Any) -> float:
    if isinstance(a, _SCALARS) and isinstance(b, _SCALARS):
        return a if a >= b else b
    value: float = _numpy().maximum(a, b)
    return value


def smaller(a: Any, b: Any) -> float:
    if isinstance(a, _SCALARS) and isinstance(b, _SCALARS):
        return a if a <= b else b
    value: float = _numpy().minimum(a, b)
    return value


def logarithm(a: Any) -> float:
    value: float = math.log(a) if isinstance(a, _SCALARS) else _numpy().log(a)
    return value


def ceiling(a: float) -> float:
    return -(-a // 1)


def norm(a: float, b: float, exponent: float) -> float:
    """The time of two activities that partly overlap: (a^p + b^p)^(1/p), with p the `exponent`.

    That is their sum at p = 1, and approaches the longer of the two as p grows.
    """
    longer = larger(a, b)
    ratio = smaller(a, b) / larger(longer, TINY)
    value: float = longer * (1 + ratio**exponent) ** (1 / exponent)
    return value


def remainder(whole: float, part: float, exponent: float) -> float:
    """The time t for which `norm(part, t, exponent)` is `whole`, or zero if `part` is longer."""
    ratio = smaller(part / larger(whole, TINY), 1)
    value: float = whole * (1 - ratio**exponent) ** (1 / exponent)
    return value
