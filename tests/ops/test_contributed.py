import numpy as np
import pytest
from onnx import AttributeProto, TensorProto, ValueInfoProto, helper
from onnxruntime.capi.onnxruntime_pybind11_state import get_all_operator_schema

from passlens import engine
from passlens.engine import execute, formats
from passlens.engine.debug.verifying.feeds import inputs
from passlens.engine.errors import ExecutionError, NoKernel
from passlens.engine.formats.onnx import to_proto
from passlens.engine.ir import dtypes
from passlens.engine.ops import contributed  # noqa: F401
from passlens.engine.ops.definitions import DEFINITIONS, ML_DOMAIN
from passlens.engine.ops.onnx import tensors
from support.oracle import assert_same, runtime_outputs
from support.single import assert_typed, single_call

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
UNTYPED = {"QGemm", "DynamicQuantizeLSTM"} | {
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
    "QEmbedLayerNormalization": ("y", "lengths"),
    "GroupQueryAttention": ("y", "keys", "values"),
    "SkipLayerNormalization": ("y", "mean", "inverse", "sum"),
    "SimplifiedLayerNormalization": ("y", "inverse"),
    "LayerNormalization": ("y", "mean", "inverse"),
    "SkipSimplifiedLayerNormalization": ("y", "mean", "inverse", "sum"),
}
#: What ONNX Runtime's kernels take where its schemas state no default.
UNSTATED_DEFAULTS = {
    **dict.fromkeys(
        ["do_rotary", "interleaved", "rotary_interleaved", "rotary_embedding_dim", "is_packed_batching"], 0
    ),
    **dict.fromkeys(["past_present_share_buffer", "kv_cache_bit_width", "mask_index_type"], 0),
    **dict.fromkeys(["softcap", "scale", "activation_alpha", "activation_beta", "activation_gamma"], 0.0),
    **dict.fromkeys(["q_norm_epsilon", "k_norm_epsilon"], 1e-6),
    "mask_filter_value": -10_000.0,
    "axis": 1,
    "clip": 3e38,
    "activation": "",
    "tokenexp": "",
}
PACKED = {"K": 40, "N": 3, "block_size": 16}
HEADS, GROUPS = {"num_heads": 2}, {"num_heads": 4, "kv_num_heads": 2}
QKV, CACHES = [real(2, 3, 8), real(2, 5, 8), real(2, 5, 6)], [real(2, 2, 4, 4), real(2, 2, 4, 4)]
PROJECTION = [real(2, 3, 4), real(4, 24), real(24)]
ANGLES = [real(12, 8), real(12, 8)]


def decoding(new, past, lengths, *rest, packed=False, features=16):
    """The operands of a GroupQueryAttention, whose rows have these lengths once `new` positions are added."""
    batch = len(lengths)
    q, k, v = (real(batch, new, heads * features) for heads in (4, 2, 2))
    qkv = [np.concatenate([q, k, v], -1), None, None] if packed else [q, k, v]
    caches = [None if past is None else real(batch, 2, past, features) for _ in "kv"]
    return [*qkv, *caches, np.int32(lengths) - 1, np.array(max(lengths), np.int32), *rest]


def halved(operands):
    return [x.astype(np.float16) if x is not None and x.dtype == np.float32 else x for x in operands]


WITH_CACHES = [
    ("Attention", [*PROJECTION, np.int32([[1] * 7, [1] * 6 + [0]]), np.stack(CACHES)], {**HEADS, "unidirectional": 1}),
    ("MultiHeadAttention", [*(real(2, 3, 8) for _ in "qkv"), real(24), None, real(1, 2, 3, 7), *CACHES], HEADS),
    ("MultiHeadAttention", [*(real(2, 3, 8) for _ in "qkv"), *[None] * 3, *CACHES], {**HEADS, "unidirectional": 1}),
    ("MultiHeadAttention", [*(real(2, 1, 8) for _ in "qkv"), *[None] * 3, *CACHES], {**HEADS, "unidirectional": 1}),
]
TEXTS = np.array([["Hello, wide  world", "a b"], ["", "été x-ray abc"]], object)
TOKENS = {"mark": 0, "mincharnum": 1, "pad_value": "#"}
WITHDRAWN = [
    ("Affine", [real(2, 3)], {"alpha": 2.0, "beta": 0.5}),
    ("Crop", [real(1, 2, 5, 6)], {"border": [1, 2, 0, 1]}),
    ("Crop", [real(1, 2, 5, 6)], {"border": [1, 2, 0, 1], "scale": [2, 3]}),
    ("DynamicSlice", [real(4, 5), np.int64([1]), np.int64([-1]), np.int64([1])], {}),
    ("ImageScaler", [real(2, 3, 2, 4)], {"scale": 0.5, "bias": [1.0, 2.0, 3.0]}),
    ("MeanVarianceNormalization", [real(2, 3, 2, 4)], {}),
    ("MeanVarianceNormalization", [real(2, 3, 2, 4)], {"across_channels": 1, "normalize_variance": 0}),
    ("ParametricSoftplus", [real(2, 3)], {"alpha": 2.0, "beta": 0.5}),
    ("Scale", [real(2, 3)], {"scale": 3.0}),
    ("ScaledTanh", [real(2, 3)], {"alpha": 2.0, "beta": 0.5}),
    ("ThresholdedRelu", [real(2, 3)], {"alpha": 0.2}),
]
CASES = [
    ("CDist", [real(4, 3), real(5, 3)], {"metric": "euclidean"}),
    ("CDist", [real(4, 3), real(5, 3)], {"metric": "sqeuclidean"}),
    ("Tokenizer", [TEXTS], {**TOKENS, "tokenexp": r"a|\w\w+", "mark": 1}),
    ("Tokenizer", [TEXTS], {**TOKENS, "separators": [" ", "[,-]"], "mincharnum": 2}),
    ("Tokenizer", [TEXTS[0]], {**TOKENS, "separators": [""]}),
    ("Tokenizer", [TEXTS[1]], {**TOKENS, "tokenexp": "."}),
    ("Tokenizer", [TEXTS[1]], {**TOKENS, "tokenexp": "q", "mark": 1}),
    ("MultiHeadAttention", QKV, {**HEADS, "unidirectional": 1}),
    ("MultiHeadAttention", [real(2, 6, 8), *QKV[1:]], {**HEADS, "unidirectional": 1}),
    ("MultiHeadAttention", [*QKV, None, np.int32([4, 2])], {**HEADS, "unidirectional": 1}),
    ("SkipLayerNormalization", halved([real(2, 3, 8), real(3, 8), real(8)]), {}),
    ("FusedGemm", [real(2, 3), real(3, 4)], {"activation": "Relu", "activation_alpha": 0.0}),
    ("Attention", [*PROJECTION, np.int32([3, 2, 1, 0])], HEADS),
    ("Attention", PROJECTION, {**HEADS, "unidirectional": 1}),
    (
        "QAttention",
        [stored(2, 3, 4), stored(4, 24), real(24), grid()[0], grid(0.004)[0], IDS % 2, grid()[1], grid()[1]],
        HEADS,
    ),
    ("MultiHeadAttention", QKV, HEADS),
    ("MultiHeadAttention", halved(QKV), HEADS),
    ("MultiHeadAttention", [*QKV, real(22), np.int32([5, 2])], {**HEADS, "scale": 0.2}),
    ("MultiHeadAttention", [*QKV, None, np.int32(real(2, 3, 5) > -1)], {**HEADS, "mask_filter_value": -2.0}),
    ("MultiHeadAttention", [QKV[0], *CACHES, real(24)], HEADS),
    ("GroupQueryAttention", decoding(3, None, [3, 3]), GROUPS),
    ("GroupQueryAttention", decoding(5, 0, [5, 3]), GROUPS),
    ("GroupQueryAttention", decoding(1, 4, [5, 3], packed=True), {**GROUPS, "scale": 0.1, "softcap": 1.5}),
    ("GroupQueryAttention", decoding(3, 4, [7]), {**GROUPS, "local_window_size": 2, "smooth_softmax": 1}),
    ("GroupQueryAttention", decoding(3, 9, [7]), {**GROUPS, "causal": 0}),
    ("GroupQueryAttention", decoding(3, 4, [7], None, None, None, real(1, 4, 3, 7), real(4)), GROUPS),
    ("GroupQueryAttention", decoding(1, 4, [5, 3], *ANGLES, features=32), {**GROUPS, "do_rotary": 1}),
    ("GroupQueryAttention", decoding(3, 4, [7], *ANGLES), {**GROUPS, "do_rotary": 1, "rotary_interleaved": 1}),
    ("GroupQueryAttention", decoding(3, 4, [7], *ANGLES, np.int64([[9, 2, 4]])), {**GROUPS, "do_rotary": 1}),
    ("GroupQueryAttention", decoding(3, 0, [3, 3], *ANGLES, np.int64(IDS)), {**GROUPS, "do_rotary": 1}),
    ("GroupQueryAttention", halved(decoding(3, 4, [7])), GROUPS),
    ("RotaryEmbedding", [real(2, 3, 32), np.int64(IDS), *ANGLES], {}),
    ("RotaryEmbedding", halved([real(2, 3, 32), np.int64([4]), *ANGLES]), {"interleaved": 1}),
    ("RotaryEmbedding", [real(2, 4, 3, 16), np.int64([4]), *ANGLES], {}),
    ("RotaryEmbedding", [real(2, 3, 40), np.int64(IDS), *ANGLES], {**HEADS, "rotary_embedding_dim": 16}),
    ("GatherBlockQuantized", [stored(9, 24), IDS, real(9, 3)], {"block_size": 16}),
    ("GatherBlockQuantized", [stored(9, 24), IDS, real(9, 3), stored(9, 2)], {"block_size": 16}),
    ("GatherBlockQuantized", [stored(9, 32), IDS, real(9, 2), stored(9, 2)], {"block_size": 16, "bits": 8}),
    (
        "QEmbedLayerNormalization",
        [
            IDS,
            IDS % 2,
            stored(9, 4),
            stored(5, 4),
            stored(2, 4),
            stored(4),
            stored(4),
            np.int32(IDS > 2).cumprod(1, np.int32),
        ]
        + [grid(0.01 * n)[0] for n in range(1, 6)]
        + [grid(1, 20 * n)[1] for n in range(5)],
        {},
    ),
    ("MatMulNBits", [real(2, 40), stored(3, 3, 16), real(3, 3), stored(3, 3)], {**PACKED, "bits": 8}),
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
    domain = "" if ("", op_type) in DEFINITIONS else "com.microsoft"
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
    (written,) = to_proto(engine.run(module, "default").result).graph.node
    assert helper.printable_node(written) == helper.printable_node(model.graph.node[0])
    assert written.domain == model.graph.node[0].domain
    if case[0] not in UNTYPED:
        assert_typed(module, feed, want, sized=case[0] not in ("GroupQueryAttention", "Tokenizer"))


@pytest.mark.parametrize("case", WITH_CACHES, ids=[case[0] for case in WITH_CACHES])
def test_attention_extends_its_cache_as_it_does_there(case):
    model, feed = model_of(*case, ("y", "present") if case[0] == "Attention" else ("y", "keys", "values"))
    module, want = formats.load(model), runtime_outputs(model, feed)
    assert_same(execute.execute(module, feed), want)
    assert_typed(module, feed, want, sized=False)


def test_attention_gives_its_scores():
    model, feed = model_of(*WITH_CACHES[1], ("y", "keys", "values", "scores"))
    model.graph.output[3].type.tensor_type.elem_type = TensorProto.FLOAT  # ONNX Runtime cannot infer it
    assert_same(execute.execute(formats.load(model), feed), runtime_outputs(model, feed))


@pytest.mark.parametrize("case", {case[0]: case for case in CASES}.values(), ids=lambda case: case[0])
def test_a_default_may_be_spelled_out(case):
    model, feed = model_of(*case, OUTPUTS.get(case[0], ("y",)))
    (node,), want = model.graph.node, runtime_outputs(model, feed)
    schema = next(s for s in get_all_operator_schema() if (s.domain, s.name) == (node.domain, node.op_type))
    unstated = UNSTATED_DEFAULTS | ({"scale": 1.0} if case[0] == "RotaryEmbedding" else {})
    for name in schema.attributes.keys() - case[2].keys():
        default, kind = AttributeProto.FromString(schema.attributes[name]._default_value), schema.attributes[name].type
        if not default.type:
            value = [] if int(kind) >= AttributeProto.FLOATS else unstated[name]
            default = helper.make_attribute(name, value, attr_type=int(kind))
        node.attribute.append(default)
        node.attribute[-1].name = name
    assert_same(execute.execute(module := formats.load(model), feed), want)
    assert module.result.type == formats.load(model_of(*case, node.output)[0]).result.type


@pytest.mark.parametrize("case", WITHDRAWN, ids=[case[0] for case in WITHDRAWN])
def test_a_withdrawn_operator_runs_and_is_written_at_any_opset(case):
    model, feed = single_call(*case[:2], opset=8, constant=(1, 2, 3), **case[2])
    module, want = formats.load(model), runtime_outputs(model, feed)
    assert_same(execute.execute(module, feed), want)
    assert_typed(module, feed, want, sized=True)
    assert [node.op_type for node in to_proto(module).graph.node] == [case[0]]
    for opset in (9, 10, 21):
        assert_same(runtime_outputs(to_proto(module, opset), feed), want)


def test_rows_are_gathered_from_a_table_of_four_bit_numbers():
    model, feed = model_of("GatherBlockQuantized", [None, IDS, real(9, 2)], {"block_size": 16})
    table = (stored(9, 32, dtype=np.int8) // 8).astype(dtypes.dtype_of("i4"))
    model.graph.initializer.append(tensors.to_proto(table, "table"))
    model.graph.node[0].input[0], model.ir_version = "table", 10
    assert_same(execute.execute(formats.load(model), feed), runtime_outputs(model, feed))


@pytest.mark.parametrize(
    ("option", "case"),
    [
        ("do_rotary", ("Attention", PROJECTION, {**HEADS, "do_rotary": 1})),
        ("packed_key_and_value", ("MultiHeadAttention", [real(2, 3, 2, 3, 4)], HEADS)),
        ("mask of shape", ("MultiHeadAttention", [*QKV, None, np.ones(8, np.int32)], HEADS)),
        ("k_quant_type", ("GroupQueryAttention", decoding(3, 4, [7]), {**GROUPS, "k_quant_type": "PER_TENSOR"})),
        ("k_scale", ("GroupQueryAttention", decoding(3, 4, [7], *[None] * 5, real(1)), GROUPS)),
        (
            "weight_prepacked",
            ("MatMulNBits", [real(2, 40), stored(3, 3, 8), real(3, 3)], {**PACKED, "weight_prepacked": 1}),
        ),
    ],
)
def test_an_option_that_has_no_kernel_is_refused_by_name(option, case):
    model, feed = model_of(*case)
    with pytest.raises(ExecutionError, match=f"{case[0]}.*{option}") as refusal:
        execute.execute(formats.load(model), feed)
    assert isinstance(refusal.value.__cause__, NoKernel)


def test_a_node_that_does_not_fit_its_type_rule_is_still_read():
    model, _ = model_of("FusedConv", [real(1, 2, 5, 5), real(4, 2, 3, 3)], {"novelty": 1})
    assert to_proto(formats.load(model)).graph.node == model.graph.node


def test_every_kernel_has_a_case():
    assert {name for domain, name in DEFINITIONS if domain != ML_DOMAIN} == {case[0] for case in CASES + WITHDRAWN}


def test_no_other_sizes_are_tried_once_a_kernel_is_found_missing():
    model, _ = model_of("Mystery", [real(2, 3)], {})
    model.graph.input[0].type.tensor_type.shape.dim[1].dim_param = "length"
    module, runs = formats.load(model), []
    (feed,) = inputs.seeded_feeds(module, attempt=lambda feed: runs.append(1) or execute.execute(module, feed))
    assert feed.keys() == {"x0"}
    assert len(runs) == 1


def test_seeded_positions_fit_the_table_of_angles():
    model, _ = model_of("RotaryEmbedding", [real(2, 3, 16), np.int64(IDS), real(2, 8), real(2, 8)], {})
    (feed,) = inputs.seeded_feeds(formats.load(model))
    assert set(feed["x1"].flat) == {0, 1}


def test_seeded_indices_fit_the_tables_of_a_fused_embedding():
    model, _ = model_of(*next(case for case in CASES if case[0] == "EmbedLayerNormalization"))
    (feed,) = inputs.seeded_feeds(formats.load(model))
    assert 0 <= feed["x0"].min() < feed["x0"].max() < 9
    assert set(feed["x1"].flat) == {0, 1}
