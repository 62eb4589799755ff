import pytest

from hetsim.core.errors import InputError
from hetsim.prediction.bisection import crossovers


def test_every_change_between_the_ends_is_bracketed_by_neighbours():
    def answer(n):
        return "a" if n < 7 else "b" if n < 30 else "c"

    found = list(crossovers((1, "a"), (64, "c"), answer, 1.001, whole=True))
    assert found == [(6, 7, "a", "b"), (29, 30, "b", "c")]


@pytest.mark.parametrize("start", [0.0, 0.01])
def test_a_fraction_is_bracketed_to_the_precision(start):
    [(below, above, *_)] = crossovers((start, False), (1.0, True), (0.3).__lt__, 1.01, whole=False)
    assert below <= 0.3 < above <= below + 0.01


def test_an_invalid_value_leaves_the_bracket_wide():
    def refuse(_):
        raise InputError("not a power of two")

    assert list(crossovers((8, "a"), (16, "b"), refuse, 1.01, True)) == [(8, 16, "a", "b")]
