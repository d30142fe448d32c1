"""Values of weights and activations, against numpy and ONNX Runtime."""

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from passlens import engine
from passlens.engine.debug.values import elements
from passlens.engine.debug.values.elements import difference, real, stored
from passlens.engine.debug.values.reading import NoSuchValue, find_values, quantisation_of
from passlens.engine.debug.values.statistics import histogram_of, statistics_of
from passlens.engine.debug.values.weight_changes import changed_elements
from passlens.engine.errors import ExecutionError
from passlens.engine.formats.text import parse
from passlens.engine.ir import Tensor
from support.oracle import runtime_outputs

SHAPES = arrays.array_shapes(min_dims=0, max_dims=3, min_side=0, max_side=5)
QUANTISED = """<ir_version: 9, opset_import: ["" : 19]>
g (float[2, 2] x) => (float[2, 2] y) <int8[2, 2] w = {1, 2, 3, -4}, float[2] s = {0.5, 2}, int8[2] z = {1, 0}> {
  d = DequantizeLinear<axis = 0>(w, s, z)
  y = MatMul(x, d)
}"""


@settings(max_examples=120, derandomize=True, deadline=None)
@given(arrays.arrays(st.sampled_from([np.float32, np.float16, np.int8, np.uint64, np.bool_]), SHAPES))
def test_statistics_taken_in_blocks_are_numpys(array):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(elements, "BLOCK_ELEMENTS", 4)
        found = statistics_of(stored(array))
        counts = histogram_of(stored(array), found)
    finite = array[np.isfinite(array)]
    assert (found.nans, found.infinities) == (np.isnan(array).sum(), np.isinf(array).sum())
    assert found.zeros == (array == 0).sum()
    assert list(found.first_nonzero) == [tuple(index) for index in np.argwhere(array != 0)[:8]]
    assert found.first_nan == next(map(tuple, np.argwhere(np.isnan(array))), None)
    if finite.size:
        assert found.least == finite.min() == array[found.least_at]
        assert found.greatest == finite.max() == array[found.greatest_at]
        assert found.mean == pytest.approx(finite.mean(dtype=np.float64), abs=1e-9 * float(np.abs(finite * 1.0).max()))
        assert counts.sum() == (finite.size if found.least != found.greatest else 0)


def test_a_difference_counts_what_differs_and_nothing_else():
    old, new = np.array([np.nan, np.inf, 1, 2, 3], "f"), np.array([np.nan, np.inf, 1, 2.5, 0], "f")
    assert difference(stored(old), stored(new)).read(()).tolist() == [0, 0, 0, 0.5, -3]
    change = changed_elements(Tensor(old), Tensor(new))
    assert (str(change), str(change.worst)) == ("2 of 5 elements differ", "[4] 3.0 → 0.0")
    assert changed_elements(Tensor(np.array([2**62])), Tensor(np.array([2**62 + 1]))).differing == 1


def test_an_inner_value_is_what_onnx_runtime_computes():
    model = engine.to_onnx("example:convnet")
    (data,) = engine.load(model).signature
    feed = {data[0]: np.random.default_rng(0).normal(size=data[1].static_shape).astype("f")}
    names = [node.output[0] for node in model.graph.node[1:6:2]]
    got = engine.compute(model, feed, values=names)
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    for name, want in zip(names, list(runtime_outputs(model, feed).values())[-3:], strict=True):
        np.testing.assert_allclose(got[name], want, atol=1e-4)


def test_real_values_are_what_dequantising_gives():
    module = engine.load(onnx.parser.parse_model(QUANTISED))
    weight = module[find_values(module, ["w"])["w"]]
    got = engine.compute(module, values=["w", "d"])
    assert real(got["w"], quantisation_of(weight)).read(()).tolist() == got["d"].tolist() == [[0, 0.5], [6, -8]]


def test_a_value_before_an_unknown_operator_can_be_read_and_a_wrong_name_is_refused():
    model = onnx.parser.parse_model(
        """<ir_version: 9, opset_import: ["" : 19, "my" : 1]>
        g (float[2] x) => (float[2] y) {inner = Neg(x) y = my.F(inner)}"""
    )
    assert engine.compute(model, {"x": [1.0, 2.0]}, values="inner")["inner"].tolist() == [-1, -2]
    with pytest.raises(NoSuchValue, match="did you mean inner"):
        engine.compute(model, values="innr")


def test_a_value_in_a_branch_that_is_not_taken_is_refused():
    model = onnx.parser.parse_model(
        """<ir_version: 9, opset_import: ["" : 19]> g (bool c, float[1] x) => (float[1] y) {
        y = If(c) <then_branch = t () => (float[1] a) {a = Neg(x)}, else_branch = e () => (float[1] b) {b = Exp(x)}>}"""
    )
    assert engine.compute(model, {"c": True, "x": [2.0]}, values="a")["a"].tolist() == [-2]
    with pytest.raises(ExecutionError, match="b has no value"):
        engine.compute(model, {"c": True, "x": [2.0]}, values="b")


def test_the_origins_of_an_infinity_and_of_a_nan_are_told_from_what_only_passes_them_on():
    module = parse("fn main(%x: f32[3]) { %e = Abs(Exp(%x)) Neg(Div(%e, %e)) }")
    origins = engine.find_nan(module, {"x": [0.0, 100.0, 1.0]})
    assert [(each.node.op.name, each.kind, each.element) for each in origins] == [
        ("Exp", "infinity", (1,)),
        ("Div", "NaN", (1,)),
    ]
    assert engine.find_nan(module, {"x": [0.0, 1.0, 2.0]}) == []
    assert engine.find_nan(module, {"x": [0.0, 1.0, np.nan]})[0].node == module.inputs[0]
