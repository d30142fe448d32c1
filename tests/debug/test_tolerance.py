"""Each element is held to the rounding that it could have suffered, whatever stands beside it."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from passlens import engine
from passlens.engine.debug.verifying.comparison import Tolerance, compare
from passlens.engine.errors import PasslensError
from passlens.engine.formats.text import parse
from passlens.engine.rewrite import ROUNDING, const, op, require, rule


def verdict(first, second, dtype="f32"):
    return engine.compare(*(parse(f"fn main(%x: {dtype}[4, 64]) {{ {body} }}") for body in (first, second))).verify()


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.floats(0, 30), st.floats(-3, 0), st.integers(1, 63))
def test_large_elements_hide_no_fault_in_small_ones(large, small, count):
    expected = np.array([-(10**large)] * (64 - count) + [10**small * 1.5] * count, "f")
    found = expected.copy()
    found[-1] *= 1.02
    assert compare({"y": expected}, {"y": found}).differs
    assert compare({"y": expected}, {"y": np.nextafter(expected, 0)}).holds


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("Concat(Mul(%x, 640.0), Sigmoid(%x), axis=1)", "Concat(Mul(%x, 640.0), Mul(Sigmoid(%x), 0.99), axis=1)"),
        ("Concat(Sin(Div(%x, 1e-5)), Tanh(%x), axis=1)", "Concat(Sin(Mul(%x, 1e5)), Mul(Tanh(%x), 0.99), axis=1)"),
        ("Concat(%x, Mul(%x, 1e-5), axis=1)", "Concat(%x, Mul(%x, -1e-5), axis=1)"),
        ("Mul(%x, 1e-20)", "Mul(%x, 1.01e-20)"),
    ],
)
def test_a_fault_is_seen_beside_large_or_noisy_values(first, second):
    assert verdict(first, second).differs


@pytest.mark.parametrize("dtype", ["f32", "f16"])
@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("ReduceMean(Sub(%x, ReduceMean(%x, [1])), [1])", "Sub(ReduceMean(%x, [1]), ReduceMean(%x, [1]))"),
        ("MatMul(MatMul(%x, {w}), {w})", "MatMul(%x, MatMul({w}, {w}))"),
        ("Sub(Mul(%x, %x), Mul(Tanh(%x), Tanh(%x)))", "Mul(Sub(%x, Tanh(%x)), Add(%x, Tanh(%x)))"),
    ],
)
def test_cancellation_is_no_difference(first, second, dtype):
    weights = f"random {dtype}[64, 64]"
    assert verdict(first.format(w=weights), second.format(w=weights), dtype).holds


def test_cancellation_among_floats_too_large_for_a_fraction_is_no_difference():
    rows, weights = "Mul(%x, 1e9)", "Concat(Add(random f32[32, 64], 9.0), Sub(random f32[32, 64], 9.0), axis=0)"
    products = f"MatMul(Add({rows}, 1e11), {weights})"
    assert verdict(f"Mul({products}, 1.1)", products.replace(weights, f"Mul({weights}, 1.1)")).holds


@pytest.mark.parametrize(("reader", "holds"), [("Neg", True), ("Log", False)])
def test_the_error_of_a_new_sigmoid_passes_unless_it_is_magnified(reader, holds, tmp_path):
    forms = {"spelled.onnx": "Reciprocal(Add(Exp(Neg(Sub(%x, 17.0))), 1.0))", "fused.onnx": "Sigmoid(Sub(%x, 17.0))"}
    for name, form in forms.items():
        engine.save(parse(f"fn main(%x: f32[4, 64]) {{ {reader}({form}) }}"), tmp_path / name)
    assert engine.compare(*(tmp_path / name for name in forms)).verify(judge="onnxruntime").holds == holds


@pytest.mark.parametrize(("shift", "differs"), [(30.0, False), (31.0, True)])
def test_a_saturated_sigmoid_hides_no_fault_of_a_rewrite(shift, differs):
    @rule(op.Sigmoid(op.Sub("x", const("c"))), fidelity=ROUNDING)
    def add_instead(b, x, c):
        return b.Sigmoid(b.Add(x, -shift))

    run = engine.run(parse("fn main(%x: f32[64]) { Add(%x, Sigmoid(Sub(Tanh(%x), 30.0))) }"), [add_instead])
    assert len(run) == 1 and run.verify().differs == differs


def test_a_weight_that_the_outputs_hide_is_not_green():
    def hidden(first, second):
        return verdict(*(f"Add(%x, Sigmoid(Sub(Tanh(%x), {shift})))" for shift in (first, second)))

    assert hidden(30.0, 31.0).holds and "input 1 of Sub" in str(hidden(30.0, 31.0).warnings)
    assert "input 1 of Sub" not in str(hidden(30.0, 30.00001).warnings)


def test_weights_that_make_up_for_each_other_are_no_difference():
    def scaled(scales):
        return f"Div(Relu(Mul(%x, f32{[[each] for each in scales]})), f32{[[each] for each in scales]})"

    assert verdict(scaled([1.1, 2.3, 3.7, 0.3]), scaled([7.3, 0.1, 1.9, 5.9])).holds


def test_the_complement_of_a_saturated_sigmoid_is_allowed_its_rounding():
    @rule(op.Sub(const("one"), op.Sigmoid("x")), fidelity=ROUNDING)
    def mirror(b, one, x):
        return b.Sigmoid(b.Neg(x))

    run = engine.run(parse("fn main(%x: f32[64]) { Add(%x, Sub(1.0, Sigmoid(Add(Tanh(%x), 30.0)))) }"), [mirror])
    assert len(run) == 1 and run.verify().holds


def test_a_fault_is_found_among_values_whose_squares_vanish():
    assert verdict(*(f"Sigmoid(Sub(Tanh(%x), {shift}))" for shift in (60.0, 61.0))).differs


def test_maps_are_compared_by_key():
    expected = {"y": [{1: 0.25, 2: 0.75}]}
    assert compare(expected, {"y": [{2: 0.75, 1: 0.25000001}]}).holds
    assert str(compare(expected, {"y": [{1: 0.75, 2: 0.25}]}).worst) == "y.0[1] is 0.75 instead of 0.25"
    assert compare(expected, {"y": [{1: 0.25, 3: 0.75}]}).differs


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.integers(0, 999), st.sampled_from([0, 1e-3, 0.1]), st.sampled_from([0, 1e-3, 0.1]))
def test_a_stated_tolerance_means_what_it_does_in_numpy(seed, rtol, atol):
    random = np.random.default_rng(seed)
    expected = random.standard_normal(3)
    found = expected + random.standard_normal(3) * 10.0 ** random.integers(-4, 0)
    assert compare({"y": expected}, {"y": found}, Tolerance(rtol, atol)).holds == np.allclose(
        found, expected, rtol, atol
    )


@pytest.mark.parametrize("stated", [{"rtol": -1}, {"atol": np.nan}, {"min_cosine": 99}, {"min_db": 30, "atol": 1}])
def test_a_senseless_tolerance_is_refused(stated):
    with pytest.raises(PasslensError):
        Tolerance(**stated)


def test_a_rewrite_is_allowed_the_rounding_that_its_operands_have_had():
    text = "fn main(%x: f32[2, 1]) { MatMul(Sub(Max(Add(%x, -122.3321), -122.3326), -122.3321), f32[[-1.41, 0.97]]) }"
    run = engine.run(parse(text))
    assert len(run) and run.verify({"x": np.array([[3.7], [-1.5]], "f")}).holds


def test_a_rewrite_that_looks_through_a_transpose_does_not_inherit_the_rounding_before_it():
    @rule(op.MatMul(op.MatMul("x", const("v")), const("w")), fidelity=ROUNDING)
    def regroup_and_transpose(b, x, v, w):
        return b.Transpose(b.MatMul(b.fold(b.Transpose(b.MatMul(v, w))), b.Transpose(x)))

    @rule(op.Neg("x"))
    def negate_first(b, x):
        require(x.op.name == "Transpose", "it is transposed")
        return b.Transpose(b.Neg(x.operands[0]))

    weights = "random(low=-9, high=9) f32[64, 64]"
    module = parse(f"fn main(%x: f32[512, 64]) {{ %p = MatMul(MatMul(%x, {weights}), {weights})  (Neg(%p), Abs(%p)) }}")
    run = engine.run(module, [regroup_and_transpose, negate_first])
    assert len(run) == 2 and run.verify().holds
