"""Norms, Softmax, Dropout and RotaryEmbedding: kernels against ONNX Runtime, lowerings and layouts against kernels."""

import numpy as np
import pytest
from onnx import helper

from passlens.engine.errors import IllTyped
from passlens.engine.execute import execute
from passlens.engine.formats.onnx import from_proto, to_proto
from passlens.engine.formats.text import parse
from passlens.engine.ir import OPERATORS, TensorType
from passlens.engine.ops import LaidOut
from support.lowering import call_module, lowered
from support.oracle import assert_same, runtime_outputs
from support.single import single_call

RANDOM = np.random.default_rng(0)


def floats(*shape, low=-2):
    return RANDOM.uniform(low, 2, shape).astype(np.float32)


def per_channel(count):
    return [floats(4), floats(4), floats(4), floats(4, low=0.1)][:count]


IMAGE, POSITIONS = floats(2, 4, 3, 2), np.array([[0, 4, 2], [1, 1, 3]])
CALLS = [
    ("BatchNormalization", [IMAGE, *per_channel(4)], {"epsilon": 0.01}),
    ("BatchNormalization", [floats(5, 4), *per_channel(4)], {}),
    ("BatchNormalization", [IMAGE, *per_channel(4)], {"training_mode": 1, "outputs": 3, "momentum": 0.7}),
    ("InstanceNormalization", [IMAGE, *per_channel(2)], {}),
    ("InstanceNormalization", [IMAGE + 100, *per_channel(2)], {"epsilon": 0.5}),
    ("GroupNormalization", [IMAGE, *per_channel(2)], {"num_groups": 2}),
    ("LayerNormalization", [IMAGE, floats(3, 2), floats(3, 2)], {"axis": 2, "outputs": 3}),
    ("LayerNormalization", [IMAGE, floats(2)], {}),
    ("LayerNormalization", [(IMAGE * 200).astype("e"), floats(2).astype("e")], {}),
    ("RMSNormalization", [IMAGE, floats(3, 2)], {"axis": -2}),
    ("LpNormalization", [IMAGE * (IMAGE > 0)], {"p": 1}),
    ("LpNormalization", [IMAGE], {"axis": 1}),
    ("LRN", [IMAGE], {"size": 3, "alpha": 0.5, "beta": 0.5}),
    ("Softmax", [IMAGE * 100], {"axis": 1}),
    ("Softmax", [floats(0, 3)], {}),
    ("LogSoftmax", [IMAGE * 100], {}),
    ("Dropout", [IMAGE, np.float32(0.5)], {"outputs": 2}),
    ("RotaryEmbedding", [floats(2, 2, 3, 4), floats(5, 2), floats(5, 2), POSITIONS], {}),
    ("RotaryEmbedding", [floats(2, 3, 8), floats(2, 3, 2), floats(2, 3, 2)], {"num_heads": 2, "interleaved": 1}),
    ("RotaryEmbedding", [floats(2, 2, 3, 6), floats(5, 2), floats(5, 2), POSITIONS], {"rotary_embedding_dim": 4}),
]


def calls(test=lambda kind: True):
    chosen = [call for call in CALLS if test(OPERATORS[call[0]])]
    return pytest.mark.parametrize(("name", "arrays", "attrs"), chosen, ids=[call[0] for call in chosen])


def judged(name, arrays, attrs):
    attrs, feed = dict(attrs), {f"x{i}": np.asarray(array) for i, array in enumerate(arrays)}
    outputs = [f"y{i}" for i in range(attrs.pop("outputs", 1))]
    inputs = [
        helper.make_tensor_value_info(k, helper.np_dtype_to_tensor_dtype(a.dtype), a.shape) for k, a in feed.items()
    ]
    node = helper.make_node(name, list(feed), outputs, **attrs)
    graph = helper.make_graph([node], "g", inputs, list(map(helper.make_empty_tensor_value_info, outputs)))
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 23)], ir_version=10)
    return list(runtime_outputs(model, {k: a.copy() for k, a in feed.items()}).values())


@calls()
def test_the_kernel_agrees_with_onnx_runtime_and_with_the_type(name, arrays, attrs):
    module, feed = call_module(OPERATORS[name](**attrs), arrays)
    results = list(execute(module, feed).values())
    assert_same(results, judged(name, arrays, attrs))
    types = getattr(module.result.type, "fields", [module.result.type])
    assert [type_[:2] for type_ in types] == [TensorType.of(result)[:2] for result in results]


@pytest.mark.parametrize("symbolic", [False, True])
@calls(lambda kind: kind.lower)
def test_the_lowering_agrees_with_the_kernel(name, arrays, attrs, symbolic):
    module, feed = call_module(OPERATORS[name](**attrs), arrays, symbolic)
    assert_same(execute(lowered(module), feed), execute(module, feed))


@pytest.mark.parametrize("layout", ["NHWC", "NCHW2n2c"])
@calls(lambda kind: issubclass(kind, LaidOut))
def test_a_layout_changes_only_where_the_elements_are(name, arrays, attrs, layout):
    if arrays[0].ndim != 4:
        with pytest.raises(IllTyped, match="is not in layout"):
            call_module(OPERATORS[name](**attrs, layout=layout), arrays)
        return
    arranged = OPERATORS["LayoutTransform"](src="NCHW", dst=layout).run
    first, *others = judged(name, arrays, attrs)
    module, feed = call_module(OPERATORS[name](**attrs, layout=layout), [arranged(arrays[0]), *arrays[1:]])
    assert_same(list(execute(module, feed).values()), [arranged(first), *others])
    if name in ("BatchNormalization", "InstanceNormalization"):
        assert_same(execute(lowered(module), feed), execute(module, feed))


def test_dropout_has_an_effect_only_if_it_may_be_training():
    module = parse("fn main(%x: f32[2], %t: bool[]) { (Dropout(%x), Dropout(%x, _, false), Dropout(%x, _, %t)) }")
    effects = [ref.op.has_effect(*ref.input_types) for ref in module.result.operands]
    assert effects == [False, False, True]


def test_training_dropout_zeroes_a_share_and_scales_the_rest():
    y, mask = OPERATORS["Dropout"](seed=1, outputs=2).run(np.ones(4000, "f"), np.float32(0.75), np.True_)
    assert_same(y, mask * np.float32(4))
    assert 900 < mask.sum() < 1100


def test_parameters_must_suit_the_channels():
    with pytest.raises(IllTyped, match="one number for each of the 4 channels"):
        call_module(OPERATORS["InstanceNormalization"](), [IMAGE, floats(3), floats(4)])


@pytest.mark.parametrize("opset", [8, 9, 21])
def test_statistics_for_each_element(opset):
    statistics = [floats(4, 5), floats(4, 5), floats(4, 5), np.abs(floats(4, 5))]
    model, feed = single_call("BatchNormalization", [floats(2, 4, 5), *statistics], opset=8, spatial=0, epsilon=0.1)
    module, want = from_proto(model), runtime_outputs(model, feed)
    assert_same(execute(module, feed), want)
    assert_same(runtime_outputs(written := to_proto(module, opset), feed), want)
    assert (len(written.graph.node) == 1) == (opset == 8)


def test_statistics_for_each_channel_are_spatial_whatever_the_file_says():
    operands = [floats(2, 4, 3, 4), floats(4), floats(4), floats(4), np.abs(floats(4))]
    model, feed = single_call("BatchNormalization", operands, opset=8, spatial=0)
    want = runtime_outputs(*single_call("BatchNormalization", operands, opset=8))
    assert_same(execute(from_proto(model), feed), want)
