"""Finds by bisection where an answer changes along one variable, such as a size or a bandwidth."""

import math
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from hetsim.core.errors import InputError

T = TypeVar("T")
Point = tuple[Any, T]
"""A value of the variable, which is an int or a float, and the answer at that value."""


def crossovers(
    low: Point[T], high: Point[T], answer_at: Callable[[Any], T], precision: float, whole: bool
) -> Iterator[tuple[Any, Any, T, T]]:
    """Yield `(below, above, answer below, answer above)` for each change found, in rising order.

    The two values bracket the change to within the factor `precision`, or are neighbours if the
    variable is `whole`. A range that starts at or below zero has no ratio, so there the bracket
    shrinks to the share `precision - 1` of the range. `answer_at` may raise `InputError` for a
    value that is not valid, which leaves that bracket as wide as it is.
    """
    least_width = (precision - 1) * (high[0] - low[0])
    by_ratio = low[0] > 0

    def bisect(low: Point[T], high: Point[T]) -> Iterator[tuple[Any, Any, T, T]]:
        (below, answer_below), (above, answer_above) = low, high
        if answer_below == answer_above:
            return
        if by_ratio:
            value, too_wide = math.sqrt(below * above), above > precision * below
        else:
            value, too_wide = (below + above) / 2, above - below > least_width
        if whole:
            value = round(value)
        if too_wide and below < value < above:
            try:
                middle = value, answer_at(value)
            except InputError:
                pass
            else:
                yield from bisect(low, middle)
                yield from bisect(middle, high)
                return
        yield below, above, answer_below, answer_above

    return bisect(low, high)
