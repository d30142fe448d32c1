"""Models of several operators or subgraphs, stored forms, custom operators, and what Circle adds."""

import struct

import numpy as np
import pytest

from passlens.engine import formats
from passlens.engine.errors import ExecutionError, ExportError
from passlens.engine.execute import execute
from passlens.engine.formats.onnx import to_proto
from passlens.engine.formats.text import parse, to_text
from passlens.engine.formats.tflite import from_bytes
from support.flatbuffer_models import Graph, Model, assert_computes, const, drawn, fed, out, single, state, text, w, x
from support.oracle import assert_same, runtime_outputs
from support.rewriting import assert_results_hold, rewritten

STEP = {"strideH": 1, "strideW": 1}
POOLING = {"ksize": [1, 2, 2, 1], "strides": [1, 2, 2, 1], "padding": "SAME", "include_batch_in_index": False, "T": 0}


def labels(module):
    return [ref.op.label for ref in module if ref.op.computes]


def named(model, *arrays):
    return {
        model.main.raw.tensors[index].name: array for index, array in zip(model.main.raw.outputs, arrays, strict=True)
    }


@pytest.mark.parametrize("rounds", [0, 3])
def test_a_loop_whose_state_grows(rounds):
    model = Model()
    test, body = Graph(model), Graph(model)
    counter, _ = test.tensor(fed(0)), test.tensor(x(1))
    test.op("GREATER", [counter, const(0)], out("bool"))
    counter, items = body.tensor(fed(0)), body.tensor(x(1))
    body.raw.outputs = [
        body.op("SUB", [counter, const(1)], out("int32"), "Sub"),
        body.op("CONCATENATION", [items, [7.0]], kind="Concatenation"),
    ]
    model.op("WHILE", [fed(rounds), x(1)], [out("int32"), out()], "While", condSubgraphIndex=1, bodySubgraphIndex=2)
    assert_computes(model)


@pytest.mark.parametrize("condition", [False, True])
def test_branches(condition):
    model = Model()
    Graph(model).op("TANH", [x(2, 3)])
    Graph(model).op("MUL", [x(2, 3), w(3)], kind="Mul")
    model.op("IF", [fed([condition]), x(2, 3)], kind="If", thenSubgraphIndex=1, elseSubgraphIndex=2)
    assert_computes(model)


def test_a_call_is_inlined():
    model = Model()
    Graph(model).op("TANH", [x(2, 3)])
    model.op("CALL", [x(2, 3)], kind="Call", subgraph=1)
    assert labels(assert_computes(model, named(model, np.tanh(drawn(2, 3))))) == ["Tanh"]


def test_a_composite_is_its_decomposition():
    model = Model()
    Graph(model).op("TANH", [x(2, 3)], out(shape=(2, 3)))
    model.op("STABLEHLO_COMPOSITE", [x(2, 3)], kind="StableHLOComposite", name="odml.f", decompositionSubgraphIndex=1)
    assert labels(assert_computes(model, named(model, np.tanh(drawn(2, 3))))) == ["Tanh"]


@pytest.mark.parametrize(("part", "height"), [("COMPLEX_ABS", 1), ("REAL", 4), ("IMAG", 2)])
def test_a_spectrum(part, height):
    model = Model()
    spectrum = model.op("RFFT2D", [x(2, min(height, 3), 6), [height, 8]], out("complex64"))
    model.op(part, [model.op("RESHAPE", [spectrum, [-1, 5]], out("complex64"))])
    assert_computes(model)


def test_a_target_computed_from_a_dynamic_size():
    model = Model()
    data = model.main.tensor(x(3, 2, 4).having(name="x", shape=[1, 2, 4], shapeSignature=[-1, 2, 4]))
    shape = model.op("SHAPE", [data], out("int32"), "Shape", outType=2)
    batch = model.op("STRIDED_SLICE", [shape, [0], [1], [1]], out("int32"), "StridedSlice", shrinkAxisMask=1)
    model.op("RESHAPE", [data, model.op("PACK", [batch, const(8)], out("int32"), "Pack", valuesCount=2)])
    module = assert_computes(model)
    assert str(module.result.type) == "f32[x_dim0, 8]"
    assert labels(rewritten(module, "default").result) == ["Reshape"]


def test_sizes_can_be_fixed_and_the_ending_does_not_choose_the_dialect(tmp_path):
    path = tmp_path / "model.TFLITE"
    path.write_bytes(single("RELU", [x(1, 2).having(name="x", shapeSignature=[-1, 2])], circle=True).to_bytes())
    assert formats.load(path, dims={"x_dim0": 5}).result.shape == (5, 2)


def test_sparse_float16_weights():
    model = Model()
    rows = [model.new("Uint8Vector", values=[0, 1, 3]), model.new("Int32Vector", values=[1, 0, 1])]
    levels = [model.new("DimensionMetadata", denseSize=2) for _ in range(4)]
    levels[1] = model.new(
        "DimensionMetadata",
        format=1,
        arraySegmentsType=3,
        arraySegments=rows[0],
        arrayIndicesType=1,
        arrayIndices=rows[1],
    )
    sparsity = model.new("SparsityParameters", traversalOrder=[0, 1, 2, 3], blockMap=[0, 1], dimMetadata=levels)
    dense = model.op("DENSIFY", [w(12, dtype="float16").having(shape=[4, 4], sparsity=sparsity)], out("float16"))
    model.op("FULLY_CONNECTED", [x(3, 4), model.op("DEQUANTIZE", [dense]), None], kind="FullyConnected")
    module = assert_computes(model)
    assert len(rewritten(module, "FoldDensify").trace) == 1


def test_weights_of_four_bits():
    packed = w(8, dtype="uint8").q(0.1).having(shape=[3, 5], type=17)
    assert_computes(single("DEQUANTIZE", [packed]))


def test_a_table_of_strings():
    model = single("GATHER", [text("no", "yes"), fed([1, 0])], out().having(type=5), "Gather")
    assert [*execute(model.load(), model.feed).values()][0].tolist() == ["yes", "no"]  # noqa: RUF015


def test_weights_past_the_flatbuffer_are_views_of_the_file():
    model = single("ADD", [x(300), w(300)], kind="Add")
    want, buffer = model.litert(), model.raw.buffers[1]
    weights, buffer.data, buffer.offset, buffer.size = buffer.data.tobytes(), None, 4096, 1200
    data = memoryview(model.to_bytes().ljust(4096, b"\0") + weights)
    module = from_bytes(data)
    assert_same(execute(module, model.feed), want)
    assert np.shares_memory(module.result.operands[1].array, np.frombuffer(data, np.uint8))


def test_a_bias_with_the_axis_of_its_weights_or_no_grid_at_all():
    def model(bias):
        weights = w(1, 2, 2, 3, dtype="int8").q([0.01, 0.02, 0.03], axis=3)
        inputs = [x(1, 3, 3, 3, dtype="int8").q(0.5), weights, bias]
        return single("DEPTHWISE_CONV_2D", inputs, out("int8").q(2.0), "DepthwiseConv2D", depthMultiplier=1, **STEP)

    bias, scales = const([900, -700, 500]), [0.005, 0.01, 0.015]
    for odd in (bias.q(scales, axis=3), bias):
        assert_computes(model(odd), model(bias.q(scales)).litert())


def test_export_transposes_only_at_the_ends():
    model = Model()
    weights = model.op("DEQUANTIZE", [w(4, 3, 3, 2, dtype="float16")])
    y = model.op("CONV_2D", [x(1, 6, 6, 2), weights, w(4)], kind="Conv2D", **STEP)
    y = model.op("PAD", [model.op("PRELU", [y, w(1, 1, 4)]), [[0, 0], [1, 0], [0, 1], [0, 0]]])
    y = model.op("QUANTIZE", [model.op("RESIZE_BILINEAR", [y, [5, 5]], kind="ResizeBilinear")], out("int8").q(0.2, 1))
    model.op("MAX_POOL_2D", [y], out("int8").q(0.2, 1), "Pool2D", filterHeight=2, filterWidth=2, **STEP)
    assert [node.op_type for node in to_proto(assert_computes(model)).graph.node].count("Transpose") == 2


@pytest.mark.parametrize("signature", [None, [-1, 3, 4, 2]])
def test_a_resize_is_written_for_an_opset_without_axes(signature):
    model = single("RESIZE_BILINEAR", [x(2, 3, 4, 2).having(shapeSignature=signature), [6, 5]], kind="ResizeBilinear")
    assert_same(runtime_outputs(to_proto(model.load(), 13), model.feed), model.litert())


def test_an_operator_that_nothing_reads_stays():
    model = Model()
    data = model.main.tensor(x(2))
    model.op("EXP", [data])
    model.op("RELU", [data])
    assert labels(assert_computes(model)) == ["Exp", "Relu"]


@pytest.mark.parametrize(
    ("model", "complaint"),
    [
        (
            single("Warp", [x(2)], out(shape=(2,)), custom={"gain": 1.5, "axes": [1, 2]}),
            "the custom operator Warp is not",
        ),
        (single("Warp", [x(2)], [out(), out()], custom=b"\xff\x00\x07"), "the custom operator Warp is not supported"),
        (single("STABLEHLO_CBRT", [x(2)]), "STABLEHLO_CBRT is not supported"),
        (
            single("TRANSPOSE", [x(2, 2), fed([1, 0])]),
            "TRANSPOSE is not supported: it is known only where the integers",
        ),
    ],
)
def test_an_unknown_operator_opens_and_steps_and_is_named_when_it_is_needed(model, complaint):
    module = parse(to_text(rewritten(model.load(), "luci-O1,default").result, whole=True))
    with pytest.raises(ExecutionError, match=complaint):
        execute(module, model.feed)
    with pytest.raises(ExportError, match=complaint):
        to_proto(module)


def test_flexbuffers_options_become_attributes():
    options = {"gain": 1.5, "axes": [1, 2], "mode": "fast", "on": True}
    assert dict(single("Warp", [x(2)], custom=options).load().result.op.attributes) == options | {"axes": (1, 2)}


def _pooled_places():
    image = drawn(1, 4, 2, 3)
    return image.reshape(1, 2, 1, 4, 3).max(3), np.int32(
        image.reshape(1, 2, 1, 4, 3).argmax(3) * 3 + np.arange(3) + [[[0]], [[12]]]
    )


@pytest.mark.parametrize("circle", [False, True])
@pytest.mark.parametrize(
    ("name", "code", "inputs", "options", "want", "after"),
    [
        ("ResolveCustomOpAdd", "AddV2", [x(2, 3), x(3)], {"T": 0}, [drawn(2, 3) + drawn(3)], "Add"),
        ("FoldAddV2", "AddV2", [[1.0], [2.0]], {}, [np.float32([3])], None),
        (
            "ResolveCustomOpBatchMatMul",
            "BatchMatMulV2",
            [x(2, 4, 3), x(4, 5)],
            {"adj_x": True, "adj_y": False},
            [drawn(2, 4, 3).mT @ drawn(4, 5)],
            "MatMul",
        ),
        (
            "ResolveCustomOpMatMul",
            "MatMul",
            [x(2, 3), x(4, 3)],
            {"transpose_b": True},
            [drawn(2, 3) @ drawn(4, 3).T],
            "Gemm",
        ),
        (
            "ResolveCustomOpMaxPoolWithArgmax",
            "MaxPoolWithArgmax",
            [x(1, 4, 2, 3)],
            POOLING,
            _pooled_places(),
            "MaxPool",
        ),
        (
            "ResolveCustomOpSplitV",
            "SplitV",
            [x(2, 5), np.array([2, -1]), const(1)],
            {"num_split": 2},
            np.split(drawn(2, 5), [2], 1),
            "Split",
        ),
        ("ResolveFormerCustomOp", "BroadcastTo", [x(3), [2, 3]], {}, [np.tile(drawn(3), (2, 1))], "Expand"),
    ],
)
def test_a_custom_operator_runs_and_is_resolved(circle, name, code, inputs, options, want, after):
    model = single(code, inputs, [out(each.dtype) for each in want], custom=options, circle=circle)
    run = rewritten(assert_computes(model, named(model, *want)), name)
    assert len(run.trace) == 1
    assert after in labels(run.result) if after else not labels(run.result)
    assert_results_hold(run)


def test_gelu_is_fused_across_a_custom_erf():
    model = Model()
    data = model.main.tensor(x(2, 3))
    erf = model.op("Erf", [model.op("MUL", [data, const(0.5**0.5)], kind="Mul")], custom={})
    product = model.op("MUL", [data, model.op("ADD", [erf, const(1.0)], kind="Add")], kind="Mul")
    model.op("MUL", [product, const(0.5)], kind="Mul")
    assert labels(rewritten(model.load(), "luci-O1").result) == ["Gelu"]


@pytest.mark.parametrize("padding", [1, 2])
def test_mediapipes_transposed_convolution(padding):
    inputs, options = [x(1, 4, 4, 2), w(4, 2, 2, 2), w(4)], struct.pack("<3i", padding, 2, 2)
    model = single("Convolution2DTransposeBias", inputs, custom=options)
    builtin = single(
        "TRANSPOSE_CONV",
        [[1, 8, 8, 4], inputs[1], inputs[0], inputs[2]],
        kind="TransposeConv",
        strideH=2,
        strideW=2,
    )
    assert_computes(model, named(model, *builtin.litert().values()))


@pytest.mark.parametrize(
    ("regular", "threshold"), [(False, 0.2), (True, 0.2), (False, 0.97), (True, 0.97), (False, 2.0)]
)
def test_detections(regular, threshold):
    options = {"max_detections": 6, "max_classes_per_detection": 1, "num_classes": 3, "use_regular_nms": regular}
    options |= {"nms_score_threshold": threshold, "nms_iou_threshold": 0.4, "detections_per_class": 3}
    options |= {"y_scale": 10.0, "x_scale": 9.0, "h_scale": 5.0, "w_scale": 4.0}
    inputs = [x(1, 30, 4), x(1, 30, 4, low=0, high=1), w(30, 4, low=0.2, high=0.6)]
    model = single("TFLite_Detection_PostProcess", inputs, [out()] * 4, custom=options)
    *found, count = model.litert().values()
    for array in found:
        array[:, int(count.item()) :] = 0  # LiteRT leaves the rest as it finds it
    assert_computes(model, named(model, *found, count))


def test_remove_fake_quant():
    model = Model()
    model.op("TANH", [model.op("FAKE_QUANT", [x(4)], kind="FakeQuant", min=-1, max=1, numBits=8)])
    assert labels(rewritten(model.load(), "remove_fakequant").result) == ["Tanh"]


def test_remove_quantisation_round_trips():
    model = Model()
    y = model.op("QUANTIZE", [model.op("QUANTIZE", [x(4)], out("int8").q(0.01))], out("int8").q(0.1, 3))
    model.op("TANH", [model.op("DEQUANTIZE", [y])])
    assert labels(rewritten(model.load(), "RemoveRedundantQuantize").result).count("QuantizeLinear") == 1
    assert labels(rewritten(model.load(), "remove_quantdequant").result) == ["Tanh"]


def test_the_activation_leaves_a_transposed_convolution():
    inputs = [[1, 4, 4, 3], w(3, 2, 2, 2), x(1, 4, 4, 2)]
    model = single("TRANSPOSE_CONV", inputs, kind="TransposeConv", fusedActivationFunction=3, **STEP)
    result = rewritten(model.load(), "XpSepActFromTransposeConv").result
    assert labels(result) == ["ConvTranspose", "Clip"]
    assert_same(execute(result, model.feed), model.litert())


def test_a_clipped_lstm_unrolls():
    weights = [
        *(w(4, size, seed=i) for size in (3, 4) for i in range(4)),
        *[None] * 3,
        *(w(4, seed=i) for i in range(4)),
    ]
    inputs = [x(2, 6, 3), *weights, None, None, state(2, 4), state(2, 4)]
    model = single(
        "UNIDIRECTIONAL_SEQUENCE_LSTM",
        inputs,
        kind="UnidirectionalSequenceLSTM",
        fusedActivationFunction=4,
        cellClip=0.7,
    )
    result = rewritten(model.load(), "unroll_unidirseqlstm").result
    assert "SequenceLSTM" not in labels(result)
    assert_same(execute(result, model.feed), model.litert())


def _circle_cases():
    image, gain, shift = drawn(1, 3, 2, 4), w(4), w(4, seed=2)
    centred = image - image.mean((1, 2), keepdims=True)
    normal = centred / np.sqrt(centred.var((1, 2), keepdims=True) + 0.5) * gain.array + shift.array
    yield "INSTANCE_NORM", [fed(image), gain, shift], "InstanceNorm", {"epsilon": 0.5}, normal
    normal = image / np.sqrt((image**2).mean(-1, keepdims=True) + 0.5) * gain.array
    yield "RMS_NORM", [fed(image), gain], "RmsNorm", {"epsilon": 0.5}, normal
    turned = np.concatenate([-image[..., 2:], image[..., :2]], -1)
    yield "ROPE", [fed(image), gain, shift], "RoPE", {}, image * shift.array + turned * gain.array
    codes, clusters = [[1.0, 0.5, 2.0], [[5], [3], [12]]], [[2, 1], [1, 1]]
    matrix = np.float32([[1.5, -0.5, 0.5, -1.5], [-2, -2, 2, 2]])
    yield (
        "BCQ_FULLY_CONNECTED",
        [x(4, 3), *codes, None, clusters],
        "BCQFullyConnected",
        {"weightsHiddenSize": 4},
        matrix @ drawn(4, 3),
    )
    yield "BCQ_GATHER", [*codes, fed([1, 0]), clusters], "BCQGather", {"inputHiddenSize": 4}, matrix[::-1]
    shuffled = const(drawn(32, 3).reshape(2, 16, 3).transpose(0, 2, 1).reshape(32, 3))
    yield (
        "FULLY_CONNECTED",
        [x(2, 3), shuffled, None],
        "FullyConnected",
        {"weightsFormat": 127},
        drawn(2, 3) @ drawn(32, 3).T,
    )


@pytest.mark.parametrize(("name", "inputs", "kind", "options", "want"), list(_circle_cases()))
def test_what_circle_adds(name, inputs, kind, options, want):
    model = single(name, inputs, kind=kind, circle=True, **options)
    assert_computes(model, named(model, want))


def _sigmoid(z):
    return 1 / (1 + np.exp(-z))


@pytest.mark.parametrize(("features", "on_data", "sequences"), [(4, 0, False), (2, 0, True), (2, 1, False)])
def test_circles_gru(features, on_data, sequences):
    data, first = drawn(3, 1, features), w(1, 4)
    of_data, of_state = (w(12, features), w(12)), (w(12, 4, seed=2), w(12, seed=2))
    h, steps = first.array, []
    for row in data:
        (xz, xr, xn), (hz, hr, hn) = (
            np.split(v @ m.array.T + c.array, 3, 1) for v, (m, c) in ((row, of_data), (h, of_state))
        )
        z = _sigmoid(xz + hz)
        steps.append(h := z * h + (1 - z) * np.tanh(xn + _sigmoid(xr + hr) * hn))
    weights = [*of_state, *of_data] if on_data else [*of_data, *of_state]
    model = single("GRU", [fed(data), *weights, first], kind="GRU", circle=True, returnSequences=sequences)
    assert_computes(model, named(model, np.stack(steps if sequences else steps[-1:], 1)))


@pytest.mark.parametrize("role", [fed, const])
def test_circles_attention_gives_its_caches_as_state(role):
    token, cos, sin, position = drawn(1, 1, 8), drawn(1, 1, 4), drawn(1, 1, 4, low=-1), 2
    weights = [w(8, 8, seed=seed, low=-0.5, high=0.5) for seed in range(4)]
    caches = [drawn(1, 5, 2, 4), drawn(1, 5, 2, 4, low=0)]
    query, key, value = ((each.array @ token.ravel()).reshape(2, 4) for each in weights[:3])
    query, key = (v * cos[0] + np.concatenate([-v[:, 2:], v[:, :2]], 1) * sin[0] for v in (query, key))
    keys, values = (each.copy() for each in caches)
    keys[0, position], values[0, position] = key, value
    shares = np.exp(np.einsum("hd,thd->ht", query, keys[0, :3]) / 2)
    mixed = np.einsum("ht,thd->hd", shares / shares.sum(1, keepdims=True), values[0, :3])
    mask = np.float32([[[[0, 0, 0, -np.inf, -np.inf]]]])
    held = [role(cache).having(name=name) for cache, name in zip(caches, "kv", strict=True)]
    inputs = [fed(token), *weights, fed(cos), fed(sin), fed(mask), *held, fed(np.array([position]))]
    model = single("ATTENTION", inputs, circle=True)
    result = (weights[3].array @ mixed.ravel()).reshape(1, 1, 8)
    assert_computes(model, named(model, result) | {"k_next": keys, "v_next": values})


@pytest.mark.parametrize(
    ("name", "mean", "spread"), [("RANDOM_UNIFORM", 0.5, 12**-0.5), ("RANDOM_STANDARD_NORMAL", 0, 1)]
)
def test_random_numbers_have_literts_distribution(name, mean, spread):
    model = single(name, [fed([50, 80])], kind="Random", seed=1, seed2=2)
    for results in (
        model.litert(),
        execute(model.load(), model.feed),
        runtime_outputs(to_proto(model.load()), model.feed),
    ):
        (draws,) = results.values()
        assert (draws.shape, draws.dtype) == ((50, 80), np.float32)
        assert (draws.mean(), draws.std()) == pytest.approx((mean, spread), abs=0.05)


@pytest.mark.parametrize("count", [const, fed])
def test_multinomial_draws_by_the_logits(count):
    model = single(
        "MULTINOMIAL", [fed(np.log(np.float32([[1, 3], [9, 1]]))), count(2000)], out("int64"), "Random", seed=1
    )
    for results in (
        model.litert(),
        execute(model.load(), model.feed),
        runtime_outputs(to_proto(model.load()), model.feed),
    ):
        (draws,) = results.values()
        assert (draws.shape, draws.dtype) == ((2, 2000), np.int64)
        assert draws.mean(1) == pytest.approx([0.75, 0.1], abs=0.04)


@pytest.mark.parametrize("name", ["quantised", "fused"])
@pytest.mark.parametrize("per_channel", [False, True])
def test_a_transpose_passes_quantised_and_fused_operators_whole(name, per_channel):
    def grid(spec, scale, **how):
        return spec.q(scale, **how) if name == "quantised" else spec

    model, dtype = Model(circle=True), "int8" if name == "quantised" else "float32"
    y = model.op("TRANSPOSE", [grid(x(1, 2, 3, 4, dtype=dtype), 0.02), [0, 3, 1, 2]], grid(out(dtype), 0.02))
    addend = grid(w(4, 1, 1, dtype=dtype), [0.01, 0.02, 0.03, 0.04] if per_channel else 0.01)
    y = model.op("ADD", [y, addend], grid(out(dtype), 0.04), "Add", fusedActivationFunction=1)
    model.op("ABS", [y], grid(out(dtype), 0.05, zero=5))
    run = rewritten(model.load(), "ForwardTransposeOp")
    assert labels(run.result) == ["Add", "Abs", "Transpose"]
    assert_same(execute(run.result, model.feed), execute(run.start, model.feed))
