import operator

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from passlens.engine.ir import sizes

n, m = sizes.named("n"), sizes.named("m")

STEPS = [
    (operator.add, operator.add),
    (operator.sub, operator.sub),
    (operator.mul, operator.mul),
    (operator.floordiv, operator.floordiv),
    (operator.mod, operator.mod),
    (sizes.minimum, min),
    (sizes.maximum, max),
]
trees = st.recursive(
    st.sampled_from(["n", "m"]) | st.integers(-6, 12),
    lambda smaller: st.tuples(st.sampled_from(STEPS), smaller, smaller),
    max_leaves=7,
)


def evaluate(tree, values, symbolic):
    if not isinstance(tree, tuple):
        return values.get(tree, tree)
    (ours, pythons), left, right = tree
    return (ours if symbolic else pythons)(evaluate(left, values, symbolic), evaluate(right, values, symbolic))


@settings(max_examples=400)
@given(trees, st.integers(0, 40), st.integers(0, 40))
def test_simplifying_keeps_the_value_and_bounds_hold_it(tree, a, b):
    values = {"n": a, "m": b}
    try:
        want = evaluate(tree, values, symbolic=False)
    except ZeroDivisionError:
        assume(False)
    expression = evaluate(tree, {"n": n, "m": m}, symbolic=True)
    low, high = sizes.bounds(expression)
    assert sizes.substitute(expression, values) == want
    assert low <= want <= high


@pytest.mark.parametrize(
    ("found", "expected"),
    [
        (n + m - n, m),
        (n * m * 12 // (m * 4), 3 * n),
        ((n * n + n) // (n + 1), n),
        (((n + 1) // 2 + 1) // 2, (n + 3) // 4),
        (4 * n % 2, 0),
        (sizes.minimum(n, n + 1), n),
        (sizes.maximum(n, 0), n),
        (sizes.broadcast(n, 1), n),
        (sizes.broadcast(n, 3), 3),
        (sizes.broadcast(sizes.minimum(n, 512), n), n),
        (sizes.broadcast(sizes.broadcast(n, m), n), sizes.broadcast(m, n)),
    ],
)
def test_equal_sizes_have_one_form(found, expected):
    assert found == expected


def test_nothing_is_assumed_of_two_symbols():
    assert sizes.broadcast(n, m) not in (n, m)
    assert not sizes.differ(n, m) and not sizes.differ(n, 0) and not sizes.differ(n, 1)
    assert not sizes.at_most(n, m)
    assert sizes.unknown("1_0") != sizes.unknown("2_0")


def test_a_name_that_looks_like_arithmetic_is_only_a_name():
    assert sizes.named("m + n") != m + n
    assert sizes.substitute(sizes.named("m + n"), {"m + n": 5}) == 5
