import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from passlens.engine import formats
from passlens.engine.errors import ExportError, ModelError
from passlens.engine.execute import execute
from passlens.engine.formats.onnx import to_proto
from support.models import floats, model, op_types, round_trip
from support.oracle import runtime_outputs

FEED = {"x": floats(2, 4, 5, 3)}
STATISTICS = "float[4] c = {1, 2, 3, 4}"

# The opset, the constants, the nodes, the rank of the result, and the oldest opset that can say the same.
CASES = [
    (7, "", "y = Clip<min = -0.5>(x)", 4, 7),
    (7, "", "y = Pad<pads = [0, 0, 1, 0, 0, 0, 0, 2], value = 1.5>(x)", 4, 7),
    (7, "", "y = Slice<starts = [1], ends = [3], axes = [1]>(x)", 4, 7),
    (7, "", "y, i = TopK<k = 2>(x)", 4, 7),
    (7, "", "y = Upsample<scales = [1.0, 1.0, 2.0, 1.5]>(x)", 4, 7),
    (7, "", "y = Dropout<ratio = 0.3>(x)", 4, 7),
    (7, STATISTICS, "y = BatchNormalization<spatial = 1>(x, c, c, c, c)", 4, 7),
    (9, "float[4] s = {1, 1, 2, 3}", 'y = Upsample<mode = "linear">(x, s)', 4, 7),
    (9, "int64[1,1,1,1] i = {1}, float[1,1,1,1] u = {7}", "y = Scatter<axis = 2>(x, i, u)", 4, 9),
    (10, "float[4] s = {1, 1, 0.6, 0.7}", "y = Resize(x, s)", 4, 10),
    (10, "float[4] s = {1, 1, 0.6, 1.7}", "y = Resize(x, s)", 4, 10),
    (11, "float[0] e = {}, int64[4] s = {2, 4, 7, 7}", "y = Resize(x, e, e, s)", 4, 11),
    (11, "", "y = Softmax(x)", 4, 7),
    (11, "", "y = LogSoftmax<axis = 3>(x)", 4, 7),
    (11, "", "y = Hardmax<axis = -2>(x)", 4, 7),
    (11, "", "u = Unsqueeze<axes = [-1]>(x) y = Squeeze<axes = [-1]>(u)", 4, 7),
    (11, "", "y, z = Split<axis = 1, split = [1, 3]>(x)", 4, 7),
    (11, "", "y = ReduceSum<axes = [-1], keepdims = 0>(x)", 3, 7),
    (13, "", "y = Softmax<axis = 1>(x)", 4, 7),
    (13, "", "y, z = Split<axis = 1>(x)", 4, 7),
    (13, "", "f = Flatten(x) y = Gemm<transB = 1>(f, f)", 2, 7),
    (13, "", "y = ReduceMean(x)", 4, 7),
    (13, "", "m = ReduceMean<keepdims = 0>(x) y = Clip(x, m)", 4, 8),
    (16, "float[2,1,1,2] g = {0.1, 0.2, -0.4, 0.9}", 'y = GridSample<mode = "bicubic">(x, g)', 4, 16),
    (17, "", "y, mean = LayerNormalization<axis = 1>(x, x)", 4, 11),
    (18, "", "y, z = Split<axis = 2, num_outputs = 2>(x)", 4, 7),
    (18, "int64[2] p = {1, 2}, int64[1] a = {-2}", "y = Pad(x, p, , a)", 4, 7),
    (18, "", "y = ReduceMax<noop_with_empty_axes = 1>(x)", 4, 7),
    (18, "float[2] c = {1, 2}", "y = GroupNormalization<num_groups = 2>(x, c, c)", 4, 13),
    (20, "", "y = Gelu(x)", 4, 9),
]


def single(opset, constants, nodes, rank=4):
    constants = constants and f"<{constants}>"
    return model(f"g (float[2,4,5,3] x) => (float[{','.join('?' * rank)}] y) {constants} {{ {nodes} }}", opset)


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case[0]} {case[2][:30]}")
def test_a_node_means_the_same_at_every_opset(case):
    oldest = case[-1]
    original = single(*case[:4])
    if "GroupNormalization" not in case[2]:  # the checker no longer takes its first version
        assert op_types(round_trip(original, FEED)) == op_types(original)
    for target in sorted({oldest, 11, 13, 18, 22} - set(range(oldest))):
        assert round_trip(original, FEED, opset=target).opset_import[0].version == target


@given(st.sampled_from(["Softmax", "LogSoftmax"]), st.integers(-4, 3), st.integers(11, 14), st.integers(7, 22))
def test_softmax_keeps_its_axes_between_any_two_opsets(name, axis, source, target):
    round_trip(single(source, "", f"y = {name}<axis = {axis}>(x)"), FEED, opset=target)


def test_a_float_attribute_on_doubles_keeps_its_value():
    original = model("g (double[2] x) => (double[2] y) { y = Clip<min = 0.1>(x) }", 9)
    exported = round_trip(original)  # as Max and Min, since ONNX Runtime has this Clip only for float32
    (found,) = runtime_outputs(exported, {"x": np.array([0.0, 1.0])}).values()
    assert found.tolist() == [float(np.float32(0.1)), 1.0]


@pytest.mark.parametrize(
    ("opset", "data", "mask"),
    [(7, "float", "float"), (9, "double", "double"), (11, "float", "bool"), (12, "float", "bool")],
)
def test_the_mask_of_dropout_has_the_type_of_its_opset_and_keeps_everything(opset, data, mask):
    """ONNX Runtime is no judge here: before opset 12 its mask is all zeros, though nothing is dropped."""
    dtypes = {"float": np.float32, "double": np.float64, "bool": np.bool_}
    original = model(f"g ({data}[2] x) => ({data}[2] y, {mask}[2] z) {{ y, m = Dropout(x) z = Identity(m) }}", opset)
    module = formats.load(original)
    found = execute(module, {"x": np.array([3, -4], dtypes[data])})
    assert (found["y"].tolist(), found["z"].tolist()) == ([3, -4], [1, 1])
    assert found["z"].dtype == module.result.type.fields[1].dtype == dtypes[mask]
    assert op_types(round_trip(original)) == op_types(original)


def test_float_attributes_equal_the_defaults_of_our_classes():
    assert not formats.load(single(16, "", "y = LeakyRelu<alpha = 0.01>(x)")).result.op.attrs


@pytest.mark.parametrize(
    ("opset", "constants", "nodes", "target", "named"),
    [
        (18, "", "y = MeanVarianceNormalization(x)", 8, "MeanVarianceNormalization y"),
        (19, "int64[8] p = {0, 0, 0, -1, 0, 0, 0, 1}", 'y = Pad<mode = "wrap">(x, p)', 18, "mode=wrap"),
        (13, "", "a = ArgMax<keepdims = 0>(x) y = ReduceSum(x, a)", 11, "axes is not a constant"),
        (13, "int64[1] i = {2}", "y = Slice(x, i, i, i, i)", 9, "every step"),
        (13, "", "y = Relu(x)", 99, "choose one from 7"),
    ],
)
def test_what_an_opset_cannot_say_is_refused_by_name(opset, constants, nodes, target, named):
    with pytest.raises(ExportError, match=named):
        to_proto(formats.load(single(opset, constants, nodes)), target)


def test_opsets_out_of_range_are_refused():
    with pytest.raises(ModelError, match="version_converter"):
        formats.load(single(6, "", "y = Add(x, x)"))
    with pytest.raises(ModelError, match="opset is 999"):
        formats.load(single(999, "", "y = Add(x, x)"))


def test_a_gemm_of_more_than_matrices_is_a_rare_operator():
    original = model("g (float[2,3,4] x, float[5,4] w) => (float[2,3,5] y) { y = Gemm<transB = 1>(x, w) }", 29, 14)
    assert formats.load(original).result.op.name == "Rare"
    assert op_types(round_trip(original)) == ["Gemm"]


def test_a_rare_operator_is_typed_and_run_by_onnx():
    original = model("g (float[n,2,2] x) => (float[n] y) { y = Det(x) }")
    assert str(formats.load(original).result.type) == "f32[n]"
    round_trip(original, {"x": floats(3, 2, 2)})


def test_an_operator_that_is_defined_by_a_function_runs():
    original = model("g (float[1,2,3,4] x) => (float[1,2,3,4] y) { y = Attention<is_causal = 1>(x, x, x) }", 23, 11)
    assert op_types(round_trip(original, {"x": floats(1, 2, 3, 4)})) == ["Attention"]
