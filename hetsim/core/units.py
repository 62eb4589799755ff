"""Parses and formats quantities such as "25 GB/s". Inside hetsim, all are in base units."""

import math
import re
from enum import Enum

from hetsim.core.errors import InputError, shortened, unknown

_DECIMAL = {"": 1.0} | {prefix: 1000.0 ** (i + 1) for i, prefix in enumerate("kMGTP")}
_BINARY = {f"{prefix}i": 1024.0 ** (i + 1) for i, prefix in enumerate("KMGTP")}
_QUANTITY = re.compile(r"([-+]?(?:\d++\.?\d*+|\.\d++)(?:[eE][-+]?\d++)?+)\s*+(.*)")


def _prefixed(unit: str, prefixes: dict[str, float], scale: float = 1.0) -> dict[str, float]:
    return {prefix + unit: factor * scale for prefix, factor in prefixes.items()}


class Dimension(Enum):
    """What a number measures. The value is its base unit."""

    TIME = "s"
    SIZE = "B"
    BANDWIDTH = "B/s"
    FLOPS = "FLOP/s"
    OPERATIONS = "OP/s"
    FREQUENCY = "Hz"
    POWER = "W"
    ENERGY = "J"
    PRICE = "USD"
    COUNT = "count"
    RATIO = "ratio"


# The units that hetsim prints, from smallest to largest, each with its size in base units.
_WRITTEN: dict[Dimension, dict[str, float]] = {
    dimension: _prefixed(dimension.value, _DECIMAL) for dimension in Dimension
} | {
    Dimension.TIME: {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1.0},
    Dimension.SIZE: {"B": 1.0} | _prefixed("B", _BINARY),
    Dimension.ENERGY: {"uJ": 1e-6, "mJ": 1e-3} | _prefixed("J", _DECIMAL),
    Dimension.PRICE: {"USD": 1.0},
    Dimension.COUNT: {"": 1.0},
    Dimension.RATIO: {"": 1.0},
}
# Further units that it accepts in input.
_ALSO_READ: dict[Dimension, dict[str, float]] = {
    Dimension.TIME: {"µs": 1e-6, "μs": 1e-6, "min": 60.0, "h": 3600.0},
    Dimension.SIZE: _prefixed("B", _DECIMAL) | {"KB": 1e3},
    Dimension.BANDWIDTH: _prefixed("B/s", _BINARY) | _prefixed("b/s", _DECIMAL, 1 / 8),
    Dimension.FLOPS: _prefixed("FLOPS", _DECIMAL),
    Dimension.OPERATIONS: _prefixed("OPS", _DECIMAL),
    Dimension.POWER: {"mW": 1e-3},
    Dimension.RATIO: {"%": 0.01},
}


def split_quantity(text: str) -> tuple[float, str]:
    """The number that starts `text`, and what follows it."""
    match, text = _QUANTITY.fullmatch(text.strip()), shortened(text)
    if not match or not math.isfinite(float(match[1])):
        raise InputError(f"'{text}' does not start with a finite number")
    if match[2].startswith(","):
        raise InputError(f"'{text}' has a comma; write decimals with a point and no separators")
    return float(match[1]), match[2]


def parse_quantity(text: str, dimension: Dimension) -> float:
    """`text` in base units. The unit is required, and its case matters: GB, GiB and Gb differ."""
    number, unit = split_quantity(text)
    units = _WRITTEN[dimension] | _ALSO_READ.get(dimension, {})
    text = shortened(text)
    if unit in units:
        if not math.isfinite(number * units[unit]):
            raise InputError(f"'{text}' is too large")
        return number * units[unit]
    if "" in units:
        raise InputError(f"'{text}' should be a plain number")
    if not unit:
        example = format_quantity(1e-3 if dimension is Dimension.TIME else 2**30, dimension)
        raise InputError(f"'{text}' needs a unit, such as '{text.strip()} {example.split()[1]}'")
    raise unknown(f"unit of {dimension.name.lower()}", unit, reversed(units))


def format_quantity(value: float, dimension: Dimension, digits: int = 3) -> str:
    """`value` in the largest unit that leaves at least 1, to `digits` significant digits."""
    if dimension is Dimension.COUNT:
        return f"{value:.0f}"
    units = _WRITTEN[dimension]
    fitting = [unit for unit, factor in units.items() if factor <= abs(value)]
    unit = fitting[-1] if fitting else next(iter(units))
    return f"{float(f'{value / units[unit]:.{digits}g}'):.12g} {unit}".rstrip()


def format_time(seconds: float) -> str:
    return format_quantity(seconds, Dimension.TIME)


def format_size(size: float) -> str:
    return format_quantity(size, Dimension.SIZE)
