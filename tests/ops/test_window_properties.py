"""Convolutions, pools and Resize against ONNX Runtime, over random attributes and shapes."""

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from passlens.engine.errors import PasslensError
from passlens.engine.execute import execute
from passlens.engine.formats.text import parse
from passlens.engine.ops import Conv
from passlens.engine.ops.kernels import convolution
from passlens.engine.ops.pools import AveragePool
from support.single import assert_like_runtime, integers, normal

flags = st.integers(0, 1)
batches = st.sampled_from([1, 1, 2, 3, 0])


@st.composite
def windows(draw, ranks=(1, 2, 2, 3)):
    """Window attributes, and the lengths of an image that the window fits into."""
    rank = draw(st.sampled_from(ranks))

    def each(low, high):
        return draw(st.lists(st.integers(low, high), min_size=rank, max_size=rank))

    attrs = {"kernel_shape": each(1, 4), "strides": each(1, 3)}
    attrs["auto_pad"] = draw(st.sampled_from(["NOTSET"] * 3 + ["VALID", "SAME_UPPER", "SAME_LOWER"]))
    if attrs["auto_pad"] == "NOTSET":
        attrs["dilations"] = each(1, 2)
        attrs["pads"] = [draw(st.integers(0, size - 1)) for size in attrs["kernel_shape"] * 2]
    elif attrs["auto_pad"] != "VALID":  # ONNX Runtime crops where a stride beyond the window asks for no padding
        attrs["strides"] = list(map(min, attrs["strides"], attrs["kernel_shape"]))
    spans = [
        (size - 1) * gap + 1
        for size, gap in zip(attrs["kernel_shape"], attrs.get("dilations", [1] * rank), strict=True)
    ]
    return attrs, [span + extra for span, extra in zip(spans, each(0, 6), strict=True)]


channels = st.tuples(st.integers(1, 3), st.integers(1, 3), st.integers(1, 3))


@given(windows(), batches, channels, flags, st.sampled_from([1, 100, 10**6]))
def test_conv(window, batch, channels, biased, budget):
    (attrs, lengths), (group, taken, made) = window, channels
    x, w = normal(batch, group * taken, *lengths), normal(group * made, taken, *attrs["kernel_shape"])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(convolution, "_COLUMN_ELEMENTS", budget)
        assert_like_runtime("Conv", [x, w, *[normal(len(w))] * biased], group=group, **attrs)


@given(st.lists(st.integers(0, 7), min_size=4, max_size=4), st.integers(1, 3), st.integers(1, 2))
def test_conv_whose_padding_exceeds_the_image(pads, length, stride):
    assume(length + min(pads[0] + pads[2], pads[1] + pads[3]) >= 3)
    assert_like_runtime("Conv", [normal(1, 2, length, length), normal(2, 2, 3, 3)], pads=pads, strides=[stride] * 2)


@given(windows(), batches, channels, st.data())
def test_conv_transpose(window, batch, channels, data):
    (attrs, lengths), (group, taken, made) = window, channels
    x, w = normal(batch, group * taken, *lengths), normal(group * taken, made, *attrs["kernel_shape"])
    if attrs["auto_pad"] == "NOTSET":
        attrs["output_padding"] = [data.draw(st.integers(0, stride - 1)) for stride in attrs["strides"]]
    if attrs["auto_pad"] == "VALID":
        axes = zip(lengths, attrs["strides"], attrs["kernel_shape"], strict=True)
        attrs["output_shape"] = [(n - 1) * stride + data.draw(st.integers(1, size)) for n, stride, size in axes]
        del attrs["auto_pad"]
    assert_like_runtime("ConvTranspose", [x, w, normal(group * made)], group=group, **attrs)


@given(windows(), channels)
def test_integer_convolutions(window, channels):
    (attrs, lengths), (group, taken, made) = window, channels
    x = integers(np.uint8, 2, group * taken, *lengths)
    w = integers(np.uint8, group * made, taken, *attrs["kernel_shape"])
    assert_like_runtime("ConvInteger", [x, w, np.uint8(100), np.uint8(7)], group=group, **attrs)
    scales, bias = 2 ** -(8 + np.arange(len(w), dtype=np.float32) % 3), np.arange(len(w), dtype=np.int32) * 50
    operands = [x, np.float32(0.5), np.uint8(120), w, scales, np.uint8(130), np.float32(0.25), np.uint8(99), bias]
    assert_like_runtime("QLinearConv", operands, constant=range(1, 9), group=group, **attrs)


def test_integer_convolution_is_exact_beyond_float32():
    x, w = integers(np.uint8, 1, 900, 3, 3) | 0xC0, integers(np.uint8, 2, 900, 3, 3) | 0xC0
    assert_like_runtime("ConvInteger", [x, w])


@given(windows(), batches, flags, flags)
def test_pools(window, batch, ceil_mode, option):
    attrs, lengths = window
    x, attrs = normal(batch, 2, *lengths), {**attrs, "ceil_mode": ceil_mode}
    assert_like_runtime("MaxPool", [x], outputs=2, storage_order=option, **attrs)
    assert_like_runtime("MaxPool", [integers(np.int8, *x.shape)], **attrs)
    assert_like_runtime("AveragePool", [x], count_include_pad=option, **attrs)
    assert_like_runtime("LpPool", [x], p=2 + option, **attrs)


@pytest.mark.parametrize("op_type", ["GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool"])
@pytest.mark.parametrize("shape", [(2, 3, 5), (0, 3, 4, 2), (1, 2, 3, 1, 2)])
def test_global_pools(op_type, shape):
    assert_like_runtime(op_type, [normal(*shape)], opset=21)


@given(
    st.sampled_from(["nearest", "linear", "cubic"]),
    st.sampled_from(["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"]),
    st.sampled_from(["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]),
    st.tuples(st.integers(3, 9), st.integers(3, 9)),
    st.tuples(*[st.sampled_from([0.4, 0.5, 0.7, 1.5, 2, 2.3, 3])] * 2),
    flags,
    flags,
)
def test_resize(mode, transformation, rounding, lengths, factors, by_sizes, exclude_outside):
    scales, x = np.array([1, 1, *factors], np.float32), normal(2, 2, *lengths)
    sizes = (x.shape * scales).astype(np.int64)
    assume(all(sizes[2:] != lengths))
    attrs = {"mode": mode, "coordinate_transformation_mode": transformation, "nearest_mode": rounding}
    operands = [x, None, None, sizes] if by_sizes else [x, None, scales]
    assert_like_runtime(
        "Resize", operands, constant=(2, 3), exclude_outside=exclude_outside * (mode == "cubic"), **attrs
    )


def test_a_window_far_larger_than_the_data_costs_only_what_it_meets():
    pool = AveragePool(kernel_shape=(10**9, 10**9), strides=(10**9, 10**9), ceil_mode=1)
    x = normal(1, 2, 3, 3)
    np.testing.assert_allclose(pool.run(x), x.mean((2, 3), keepdims=True), 1e-5)


@pytest.mark.parametrize("name", ["Conv", "ConvTranspose"])
@pytest.mark.parametrize("length", [1, 3])
def test_a_bias_of_the_wrong_length_is_refused(name, length):
    text = f"fn main(%x: f32[1, 2, 4], %w: f32[2, 2, 1], %b: f32[n]) {{ {name}(%x, %w, %b) }}"
    complaint = f"the bias has length {length}, and the result has 2 channels"
    shapes = {"x": (1, 2, 4), "w": (2, 2, 1), "b": length}
    with pytest.raises(PasslensError, match=complaint):
        execute(parse(text), {key: np.ones(shape, np.float32) for key, shape in shapes.items()})
    with pytest.raises(PasslensError, match=complaint):
        parse(text.replace("[n]", f"[{length}]"))


@given(windows((2, 2, 3)), st.integers(1, 2), channels, st.sampled_from([1, 10**6]))
def test_conv_that_shares_rows(window, batch, channels, budget):
    (attrs, lengths), (group, taken, made) = window, channels
    attrs["strides"][0] = 1
    x, w = normal(batch, group * taken, *lengths), normal(group * made, taken, *attrs["kernel_shape"])
    op = Conv(group=group, **{name: tuple(v) if isinstance(v, list) else v for name, v in attrs.items()})
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(convolution, "_SHARED_ELEMENTS", budget)
        shared = convolution.RowSharingConvolver(x.shape, w.shape, op.windows(lengths, w.shape[2:]), group)
    np.testing.assert_allclose(shared(x, w), op.run(x, w), atol=1e-4)


@pytest.mark.parametrize(("group", "weight"), [(4, (4, 1, 5, 5)), (1, (2, 4, 3, 3))])
def test_an_infinity_reaches_only_its_own_windows(group, weight):
    x = normal(1, 4, 32, 33)
    x[0, 1, 7, 0] = x[0, 2, 31, 32] = np.inf
    assert_like_runtime("Conv", [x, np.abs(normal(*weight))], group=group, pads=[weight[2] // 2] * 4)
