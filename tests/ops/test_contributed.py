import numpy as np
import pytest
from onnx import ValueInfoProto, helper

from passlens.engine import execute, formats
from passlens.engine.debug import inputs
from passlens.engine.formats.onnx import to_proto
from passlens.engine.ops.kernels.contributed import KERNELS
from support.oracle import assert_same, runtime_outputs
from support.single import assert_typed

random = np.random.default_rng(0)


def real(*shape):
    return random.standard_normal(shape, np.float32)


def stored(*shape, dtype=np.uint8):
    return random.integers(-60 if dtype == np.int8 else 0, 64 if dtype == np.int8 else 256, shape).astype(dtype)


def grid(scale=0.031, zero_point=120):
    return np.array(scale, np.float32), np.array(zero_point, np.uint8)


def quantised(*shape):
    return stored(*shape), *grid()


COLUMNS = stored(8, 5, dtype=np.int8), np.abs(real(5)) / 50, np.zeros(5, np.int8)
UNTYPED = {"QuantizeLinear", "DequantizeLinear", "QGemm", "DynamicQuantizeLSTM", "EmbedLayerNormalization"} | {
    f"QLinear{name}" for name in ("AveragePool", "GlobalAveragePool", "Concat", "Where")
}
IDS = np.int32([[1, 7, 3], [5, 0, 8]])
LSTM_OPERANDS = [
    *(stored(2, 5, 16, dtype=np.int8), stored(2, 4, 16, dtype=np.int8), real(2, 32)),
    *(None, real(2, 2, 4), real(2, 2, 4), None),
    *(np.float32([0.01, 0.02]), np.zeros(2, np.int8), np.abs(real(2, 16)) / 50, np.zeros((2, 16), np.int8)),
]
OUTPUTS = {
    "DynamicQuantizeLSTM": ("y", "h", "c"),
    "EmbedLayerNormalization": ("y", "lengths"),
    "SkipLayerNormalization": ("y", "", "", "sum"),
    "SkipSimplifiedLayerNormalization": ("y", "", "", "sum"),
}
PACKED = {"K": 40, "N": 3, "block_size": 16}
CASES = [
    ("Attention", [real(2, 3, 4), real(4, 12), real(12), np.int32([3, 2])], {"num_heads": 2}),
    (
        "Attention",
        [real(2, 3, 4), real(4, 14), real(14), np.int32([[1, 1, 1], [0, 1, 0]]), None, real(1, 2, 3, 3)],
        {"num_heads": 2, "qkv_hidden_sizes": [4, 4, 6], "scale": 0.3},
    ),
    ("EmbedLayerNormalization", [IDS, IDS % 2, real(9, 4), real(5, 4), real(2, 4), real(4), real(4), IDS % 2], {}),
    ("DynamicQuantizeLSTM", [real(3, 2, 5), *LSTM_OPERANDS], {"hidden_size": 4, "direction": "bidirectional"}),
    ("Gelu", [real(2, 4)], {}),
    ("BiasGelu", [real(2, 4), real(4)], {}),
    ("FastGelu", [real(2, 4), real(4)], {}),
    ("QuickGelu", [real(2, 4)], {}),
    ("FusedConv", [real(1, 2, 5, 5), real(4, 2, 3, 3)], {"activation": "Clip", "activation_params": [0.0, 2.0]}),
    (
        "FusedConv",
        [real(1, 2, 5, 5), real(4, 1, 3, 3), real(4), real(1, 4, 5, 5)],
        {"activation": "HardSigmoid", "activation_params": [0.1, 0.4], "group": 2, "pads": [1, 1, 1, 1]},
    ),
    ("FusedGemm", [real(2, 3), real(4, 3), real(4)], {"activation": "LeakyRelu", "activation_alpha": 0.3, "transB": 1}),
    ("FusedMatMul", [real(2, 3, 4), real(5, 2, 3)], {"alpha": 0.5, "transA": 1, "transB": 1, "transBatchB": 1}),
    ("LayerNormalization", [real(2, 3, 4), real(4), real(4)], {"epsilon": 0.1}),
    ("SimplifiedLayerNormalization", [real(2, 3, 4), real(4)], {"epsilon": 0.1}),
    ("SkipLayerNormalization", [real(2, 3, 4), real(2, 3, 4), real(4), real(4), real(4)], {}),
    ("SkipSimplifiedLayerNormalization", [real(2, 3, 4), real(2, 3, 4), real(4), real(4)], {}),
    ("QuantizeLinear", [real(2, 3), *grid()], {}),
    ("DequantizeLinear", quantised(2, 3), {}),
    ("QLinearAdd", [*quantised(2, 3), *quantised(3), *grid(0.057)], {}),
    ("QLinearMul", [*quantised(2, 3), *quantised(3), *grid(0.057)], {}),
    ("QLinearSigmoid", [*quantised(2, 3), *grid(1 / 256, 0)], {}),
    ("QLinearLeakyRelu", [*quantised(2, 3), *grid(0.023)], {"alpha": 0.2}),
    ("QLinearAveragePool", [*quantised(1, 2, 4, 4), *grid(0.023)], {"kernel_shape": [2, 2], "strides": [2, 2]}),
    ("QLinearGlobalAveragePool", [*quantised(1, 3, 3, 2), *grid(0.023)], {"channels_last": 1}),
    ("QLinearSoftmax", [*quantised(2, 3, 4), *grid(1 / 256, 0)], {"opset": 13, "axis": 1}),
    ("QLinearSoftmax", [*quantised(2, 3, 4), *grid(1 / 256, 0)], {"opset": 11, "axis": 1}),
    ("QLinearConcat", [*grid(0.057), *quantised(2, 3), *quantised(2, 1)], {"axis": 1}),
    ("QLinearWhere", [real(2, 3) > 0, *quantised(2, 3), *quantised(3), *grid(0.057)], {}),
    ("QGemm", [*quantised(2, 8), *COLUMNS, np.arange(5, dtype=np.int32) * 99], {"alpha": 0.5}),
    ("QGemm", [*quantised(8, 2), *COLUMNS, None, *grid(0.11)], {"transA": 1}),
    ("DynamicQuantizeMatMul", [real(2, 8), *COLUMNS, real(5)], {}),
    ("MatMulIntegerToFloat", [stored(2, 8), COLUMNS[0], grid()[0], COLUMNS[1], grid()[1], COLUMNS[2], real(5)], {}),
    ("MatMulNBits", [real(2, 40), stored(3, 3, 8), real(3, 3)], PACKED),
    ("MatMulNBits", [real(2, 40), stored(3, 3, 8), real(3, 3), stored(3, 2), None, real(3)], PACKED),
]


def model_of(op_type, operands, attributes, outputs=("y",)):
    feed = {f"x{i}": array for i, array in enumerate(operands) if array is not None}
    names = [f"x{i}" * (array is not None) for i, array in enumerate(operands)]
    domain = "" if ("", op_type) in KERNELS else "com.microsoft"
    node = helper.make_node(op_type, names, outputs, domain=domain, **attributes)
    given = [
        helper.make_tensor_value_info(k, helper.np_dtype_to_tensor_dtype(v.dtype), v.shape) for k, v in feed.items()
    ]
    graph = helper.make_graph([node], "g", given, [ValueInfoProto(name=name) for name in outputs if name])
    opsets = [helper.make_opsetid("", 14), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=8), feed


@pytest.mark.parametrize("case", CASES, ids=[case[0] for case in CASES])
def test_an_operator_of_onnx_runtime_computes_what_it_does_there(case):
    model, feed = model_of(*case, OUTPUTS.get(case[0], ("y",)))
    module, want = formats.load(model), runtime_outputs(model, feed)
    assert_same(execute.execute(module, feed), want)
    assert_same(runtime_outputs(to_proto(module), feed), want)
    if case[0] not in UNTYPED:
        assert_typed(module, feed, want, sized=True)


def test_a_node_that_does_not_fit_its_type_rule_is_still_read():
    model, _ = model_of("FusedConv", [real(1, 2, 5, 5), real(4, 2, 3, 3)], {"novelty": 1})
    assert to_proto(formats.load(model)).graph.node == model.graph.node


def test_every_kernel_has_a_case():
    assert {name for _, name in KERNELS} == {case[0] for case in CASES}


def test_no_other_sizes_are_tried_once_a_kernel_is_found_missing(monkeypatch):
    model, _ = model_of("Mystery", [real(2, 3)], {})
    model.graph.input[0].type.tensor_type.shape.dim[1].dim_param = "length"
    module, runs, run = formats.load(model), [], execute.program.TunedProgram.run
    monkeypatch.setattr(execute.program.TunedProgram, "run", lambda *arguments: runs.append(1) or run(*arguments))
    assert inputs.seeded_feeds(module)[0].keys() == {"x0"}
    assert len(runs) == 1


def test_seeded_indices_fit_the_tables_of_a_fused_embedding():
    model, _ = model_of(*next(case for case in CASES if case[0] == "EmbedLayerNormalization"))
    (feed,) = inputs.seeded_feeds(formats.load(model))
    assert 0 <= feed["x0"].min() < feed["x0"].max() < 9
    assert set(feed["x1"].flat) == {0, 1}
