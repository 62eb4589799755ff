import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hetsim.model.simulator.max_min import WAITING, place, share


def speeds(uses, weights=None, capacities=None):
    return [speed for speed, _ in share(uses, weights or [1.0] * len(uses), capacities or {})]


def test_commands_that_fit_run_at_full_speed():
    assert speeds([{"a": 0.4}, {"a": 0.6}, {"b": 1.0}]) == [1, 1, 1]


def test_two_on_one_resource_halve():
    assert share([{"a": 1.0}, {"a": 1.0}], [1, 1], {}) == [(0.5, "a"), (0.5, "a")]


def test_what_a_held_command_leaves_goes_to_the_others():
    # b holds the first two to 1/4 each; the third gets the 3/4 of a that is left.
    found = speeds([{"a": 1.0, "b": 1.0}, {"b": 1.0}, {"a": 1.0}], capacities={"b": 0.5})
    assert found == pytest.approx([0.25, 0.25, 0.75])


def test_a_waiting_kernel_gets_only_the_tail():
    assert speeds([{"units": 0.8}, {"units": 1.0}], [1.0, WAITING]) == pytest.approx([1, 0.2])


def test_slots_go_to_kernels_in_order():
    assert place([0.25, 1.5, 0.5]) == pytest.approx([1.0, 0.75, WAITING])


@settings(derandomize=True, max_examples=200, deadline=None)
@given(
    st.lists(
        st.tuples(
            st.dictionaries(st.sampled_from("abcd"), st.floats(0.01, 1), min_size=1),
            st.sampled_from([1.0, 0.3, WAITING]),
        ),
        min_size=1,
        max_size=6,
    )
)
def test_no_resource_is_overrun_and_none_is_wasted(commands):
    uses, weights = zip(*commands, strict=True)
    found = share(uses, weights, {})
    load = {r: sum(u.get(r, 0) * x for u, (x, _) in zip(uses, found, strict=True)) for r in "abcd"}
    assert max(load.values()) <= 1 + 1e-6
    for speed, limit in found:
        assert speed == pytest.approx(1) or load[limit] == pytest.approx(1, abs=1e-5)
