"""Each model is converted and run in LiteRT. ONNX Runtime, on the model as it was, is the judge."""

# ruff: noqa: E501

import random

import numpy as np
import pytest

from passlens import engine
from passlens.engine.errors import ExportError
from passlens.engine.formats.text import parse
from support.litert import assert_converts, run_in_litert

IMAGE = "f32[1, 4, 7, 6]"
OPEN_IMAGE = "f32[n, 4, h, w]"
#: The parameters of `main`, and its body.
MODELS = {
    "1-d conv": ("%x: f32[2, 4, n]", "Conv(%x, random f32[6, 2, 3], random f32[6], group=2, strides=[2], pads=[2, 1])"),
    "depthwise": (f"%x: {OPEN_IMAGE}", "Conv(%x, random f32[8, 1, 3, 3], group=4, pads=[2, 2, 2, 2], dilations=[2, 2])"),
    "3-d groups": ("%x: f32[1, 4, 3, 4, 5]", "Conv(%x, random f32[4, 2, 2, 2, 2], group=2, pads=[1, 0, 0, 0, 1, 0])"),
    "open deconv": (
        f"%x: {OPEN_IMAGE}",
        "ConvTranspose(%x, random f32[4, 3, 3, 3], random f32[3], strides=[2, 2], pads=[1, 0, 1, 0], output_padding=[1, 1])",
    ),
    "grouped deconv": (f"%x: {IMAGE}", "ConvTranspose(%x, random f32[4, 2, 3, 2], group=2, strides=[2, 3], dilations=[2, 1])"),
    "ceiled max": (f"%x: {OPEN_IMAGE}", "MaxPool(%x, kernel_shape=[3, 3], strides=[2, 2], pads=[1, 0, 0, 1], ceil_mode=1)"),
    "window wider than the data": ("%x: f32[1, 2, 7, 1]", "(MaxPool(%x, kernel_shape=[3, 2], strides=[1, 2]), MaxPool(%x, kernel_shape=[3, 2], strides=[1, 2], ceil_mode=1), AveragePool(%x, kernel_shape=[3, 2], strides=[1, 2], ceil_mode=1))"),
    "transposed scalar": ("%x: f32[3]", "Neg(Transpose(ReduceSum(%x, keepdims=0)))"),
    "norm over no axes": ("%x: f32[n, 2]", "ReduceL1(%x, noop_with_empty_axes=1)"),
    "open average": (f"%x: {OPEN_IMAGE}", "AveragePool(%x, kernel_shape=[3, 2], strides=[2, 1], pads=[1, 1, 1, 0])"),
    "counted padding": (f"%x: {IMAGE}", "AveragePool(%x, kernel_shape=[3, 3], pads=[1, 1, 1, 1], count_include_pad=1)"),
    "dilated pool": (f"%x: {IMAGE}", "MaxPool(%x, kernel_shape=[2, 2], dilations=[2, 3])"),
    "cubic": (f"%x: {IMAGE}", 'Resize(%x, _, f32[1, 1, 1.5, 0.7], mode="cubic")'),
    "open doubling": (f"%x: {OPEN_IMAGE}", "Resize(%x, _, f32[1, 1, 2, 2])"),
    "open nearest": (f"%x: {OPEN_IMAGE}", 'Resize(%x, _, f32[1, 1, 3, 1.5], coordinate_transformation_mode="asymmetric", nearest_mode="floor")'),
    "open linear": (f"%x: {OPEN_IMAGE}", 'Resize(%x, _, _, Concat(Shape(%x, end=2), [1, 9], axis=0), mode="linear", coordinate_transformation_mode="pytorch_half_pixel")'),
    "pixel shuffle": (f"%x: {IMAGE}", 'DepthToSpace(Concat(%x, Neg(%x), axis=1), blocksize=2, mode="CRD")'),
    "group norm": (f"%x: {OPEN_IMAGE}", "GroupNormalization(Conv(%x, random f32[6, 4, 1, 1]), random f32[6], random f32[6], num_groups=2)"),
    "negative index": ("%x: f32[n, 3], %i: i64[4]", "Gather(%x, Sub(%i, 2))"),
    "element picks": ("%x: f32[3, 4], %i: i64[2, 4]", "GatherElements(%x, Neg(%i))"),
    "scatter": ("%x: f32[4, 2], %i: i64[3, 1], %y: f32[3, 2]", 'ScatterND(%x, Neg(%i), %y, reduction="add")'),
    "repeated index": ("%x: f32[n, 3, 2], %i: i64[9, 2], %y: f32[9, 2]", "ScatterND(%x, Neg(%i), %y)"),
    "tied boxes": ("%x: f32[2, n, 4], %s: f32[2, 3, n]", 'Rare(%x, Round(%s), [2], f32[0.1], f32[-0.5], op_type="NonMaxSuppression")'),
    "defined by onnx": ("%x: f32[2, 2, 3]", 'Rare(%x, [2, 1, 3, 4], op_type="AffineGrid")'),
    "shape of a branch": ("%x: f32[n, 3], %i: i64[]", "Neg(if Less(%i, 1) { Shape(Tanh(%x)) } else { Add(Shape(Exp(%x)), 1) })"),
    "narrow shape of a branch": ("%x: f32[n, 3], %i: i64[]", "Cast(if Less(%i, 1) { Cast(Shape(Tanh(%x)), to=u16) } else { Cast(Shape(Exp(%x)), to=u16) }, to=i32)"),
    "reversed empty axis": ("%x: f32[n, h]", "Slice(Slice(%x, [3], [99], [0]), [99, -2], [-99, -99], [0, 1], [-2, -1])"),
    "empty slice": ("%x: f32[2, 1, n, 1, 2, 2]", "Slice(%x, [9, 1], [99, 2], [2, 0])"),
    "computed slice": ("%x: f32[n, 5], %i: i64[1]", "Slice(%x, Neg(%i), [9223372036854775807], [1], [2])"),
    "computed pad": ("%x: f32[n, 5], %i: i64[4]", "Pad(%x, Sub(%i, 1), 2.5)"),
    "backward range": ("%i: i64[]", "Range(3, %i, 1)"),
    "least": ("%x: f32[5, n]", "%v, %i = TopK(%x, [2], axis=0, largest=0, outputs=2)  (%v, Div(%i, 2))"),
    "seven axes": ("%x: f32[2, 3, 2, 3, 2, 3, 2]", "Less(Transpose(%x, perm=[6, 4, 2, 0, 5, 3, 1]), random f32[2, 1, 2, 1, 3, 1, 3])"),
    "einsum": ("%x: f32[n, 3, 3, 2], %y: f32[1, 2, 4]", 'Einsum(%x, %y, equation="biij,bjk->kbi")'),
    "halves": ("%x: f16[n, 4]", "Softplus(MatMul(%x, random f16[4, 3]))"),
    "bytes": ("%x: u8[2, 600]", "MatMulInteger(%x, Transpose(%x, perm=[1, 0]), u8(255), u8(255))"),
    "unrolled lstm": (
        "%x: f32[3, 2, 4]",
        '%y, %h, %c = LSTM(%x, random f32[2, 12, 4], random f32[2, 12, 3], random f32[2, 24], i32[3, 1], _, _, random f32[2, 9], hidden_size=3, direction="bidirectional", outputs=3)  (%y, %h, %c)',
    ),
    "looped gru": (
        "%x: f32[n, 2, 4]",
        '%y, %h = GRU(%x, random f32[1, 9, 4], random f32[1, 9, 3], random f32[1, 18], hidden_size=3, direction="reverse", linear_before_reset=1, outputs=2)  (%y, %h)',
    ),
    "backwards to the greatest end": ("%x: f32[n, 4]", "Slice(%x, [-1, 2], [2147483647, 9223372036854775807], [0, 1], [-1, -1])"),
    "sequence of halves": ("%x: f16[n, 2]", "SequenceAt(SequenceConstruct(%x, Neg(%x)), -1)"),
    "long rnn": ("%x: f32[12, 2, 4]", "RNN(%x, random f32[1, 3, 4], random f32[1, 3, 3], hidden_size=3)"),
    "counted loop": (
        "%x: f32[2], %n: i64[]",
        "%last, %all = Loop(%n, _, %x, fn(%i: i64[], %go: bool[], %s: f32[2]) { (%go, Add(%s, Cast(%i, to=f32)), %s) }, outputs=2)  (%last, %all)",
    ),
}  # fmt: skip


@pytest.mark.parametrize("name", MODELS)
def test_a_converted_model_gives_onnx_runtimes_results(name, tmp_path):
    parameters, body = MODELS[name]
    assert_converts(
        parse(f"fn main({parameters}) {{ {body} }}"), tmp_path, [{"n": 3, "h": 5, "w": 8}, {"n": 2, "h": 6, "w": 3}]
    )


@pytest.mark.parametrize("name", ["Log1p", "Expm1"])
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_special_values(name, tmp_path):
    x = np.float32([-np.inf, -2, -1, -1e-8, 0, 1e-30, 0.5, 20, 100, np.inf])
    engine.save(parse(f"fn main(%x: f32[10]) {{ {name}(%x) }}"), path := tmp_path / "model.tflite")
    for delegates in (False, True):
        (found,) = run_in_litert(path, {"x": x}, delegates).values()
        np.testing.assert_allclose(found, getattr(np, name.lower())(x), rtol=1e-5)


def test_sums_of_integer_products_past_the_precision_of_float32_are_exact(tmp_path):
    numbers = np.random.default_rng(1)
    feed = {name: numbers.integers(250, 256, (1, 70, 3, 3), np.uint8) for name in "xw"}
    body = "(ConvInteger(%x, %w), MatMulInteger(Reshape(%x, [1, 630]), Reshape(%w, [630, 1])))"
    engine.save(parse(f"fn main(%x: u8[1, 70, 3, 3], %w: u8[1, 70, 3, 3]) {{ {body} }}"), path := tmp_path / "m.tflite")
    exact = (feed["x"].astype(int) * feed["w"]).sum()
    assert np.float32(exact).item() != exact
    for delegates in (False, True):
        assert [each.item() for each in run_in_litert(path, feed, delegates).values()] == [exact, exact]


@pytest.mark.parametrize("body", ["ReduceMax(%x, %axes)", "MatMul(%x, random f32[0, 2])"])
def test_a_kernel_that_fails_on_an_empty_axis_is_not_written(body, tmp_path):
    with pytest.raises(ExportError, match="does not take an empty axis"):
        engine.save(parse(f"fn main(%x: f32[n, 0], %axes: i64[1]) {{ {body} }}"), tmp_path / "model.tflite")


def _random_window(rng):
    kind = rng.choice(["Conv", "ConvTranspose", "MaxPool", "AveragePool"])
    extents = [rng.randint(1, 3) for _ in range(rng.choice([1, 2, 2]))]
    attrs = f"strides={[rng.randint(1, 3) for _ in extents]}, pads={[rng.randrange(n) for n in extents * 2]}"
    if kind.endswith("Pool"):
        counts = f", count_include_pad={rng.randint(0, 1)}" if kind == "AveragePool" else ""
        return len(extents), f"{kind}(%x, kernel_shape={extents}, ceil_mode={rng.randint(0, 1)}, {attrs}{counts})"
    group = rng.choice([1, 2, 4])
    dilations = [rng.randint(1, 2) for _ in extents]
    return len(
        extents
    ), f"{kind}(%x, random f32{[4, 4 // group, *extents]}, group={group}, dilations={dilations}, {attrs})"


@pytest.mark.parametrize("seed", range(20))
def test_random_windows(seed, tmp_path):
    rank, call = _random_window(rng := random.Random(seed))
    shape = [2, 4, *(rng.randint(5, 9) for _ in range(rank))]
    assert_converts(parse(f"fn main(%x: f32{shape}) {{ {call} }}"), tmp_path)
