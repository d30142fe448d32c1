"""Builtins that slide a window: convolutions, their transposes, and pools."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from typing import Any

import numpy as np

from passlens.engine.formats.tflite.layers import bias_of
from passlens.engine.formats.tflite.movement import positions_along
from passlens.engine.formats.tflite.operation import CUSTOMS, Operation, builtin
from passlens.engine.formats.tflite.operator_options import custom_bytes
from passlens.engine.ir import Builder, Ref, known, require, sizes
from passlens.engine.ops import Conv
from passlens.engine.ops.common.windows import pads_of

SAME = 0
#: By ReduceWindowFunction: what reduces a window, and what combines that with the initial value.
_WINDOW_FUNCTIONS = {
    1: ("ReduceSum", "Add"), 2: ("ReduceProd", "Mul"), 3: ("ReduceMin", "Min"), 4: ("ReduceMax", "Max"),
    5: ("ReduceMin", "And"), 6: ("ReduceMax", "Or"),
}  # fmt: skip


def _geometry(n: Operation, axes: str) -> dict[str, Any]:
    """ONNX's attributes for the strides, the dilations and the layout."""
    strides = tuple(n.option(f"Stride{axis}") for axis in axes)
    dilations = tuple(n.option(f"Dilation{axis}Factor", 1) for axis in axes)
    attrs: dict[str, Any] = {"strides": strides, "dilations": dilations, "layout": f"N{axes}C"}
    return {name: value for name, value in attrs.items() if set(value) != {1}}


def _strides_and_spans(attrs: dict[str, Any], extents: Sequence[Any]) -> tuple[list[int], list[Any]]:
    windows = Conv(**attrs).declared_windows(extents)
    return [window.stride for window in windows], [window.span for window in windows]


def _same_padding(b: Builder, lengths: Ref, strides: list[int], spans: list[int]) -> Ref:
    """What SAME adds to each axis at both ends together. It is negative where the last window ends early."""
    return b.Sub([span - 1 for span in spans], b.Mod(b.Sub(lengths, 1), strides))


def _windowed(n: Operation, x: Ref, extents: Sequence[Any], axes: str = "HW") -> tuple[Ref, dict[str, Any]]:
    """The data, and ONNX's attributes for the window."""
    b, attrs = n.b, _geometry(n, axes)
    if n.option("Padding") != SAME or set(extents) == {1}:
        return x, attrs
    strides, spans = _strides_and_spans(attrs, extents)
    shape = x.tensor_type.shape or (None,) * 5
    lengths = [1 if stride == 1 else length for stride, length in zip(strides, shape[1:], strict=False)]
    # ONNX Runtime pads automatically only if the windows are not dilated and leave no gaps.
    is_dilated, automatic = "dilations" in attrs, attrs | {"auto_pad": "SAME_UPPER"}
    if not all(isinstance(size, int) for size in extents) or (
        not is_dilated and all(map(sizes.at_most, strides, spans))
    ):
        return x, automatic
    if all(isinstance(size, int) for size in lengths):
        return x, attrs | {"pads": pads_of(Conv(**automatic).windows(lengths, extents))}  # type: ignore[arg-type]
    spatial, given = list(range(1, len(axes) + 1)), b.Shape(x, start=1, end=-1)
    padding = _same_padding(b, given, strides, spans)
    if not is_dilated:  # the tail that no window reaches is cut off
        return b.Slice(x, [0] * len(axes), b.Add(given, b.Min(padding, 0)), spatial), automatic
    padding = b.Max(padding, 0)
    before = b.Div(padding, 2)
    return b.Pad(x, b.Concat([0], before, [0, 0], b.Sub(padding, before), [0], axis=0)), attrs


@builtin("CONV_2D", "DEPTHWISE_CONV_2D")
def _convolution(n: Operation) -> Ref:
    w, is_depthwise = n[1], n.name != "CONV_2D"
    channels = (n[0].tensor_type.shape or (None,))[-1]
    if not isinstance(channels, int):
        channels = w.static_shape[3] // max(n.option("DepthMultiplier"), 1)
    per_channel = getattr(w.tensor_type.quant, "axis", None) is not None
    x, window = _windowed(n, n.hybrid_input(n[0], 1, axes=3, asymmetric=per_channel or is_depthwise), w.shape[1:3])
    return n.b.Conv(
        x,
        n.real(1),
        bias_of(n, 2),
        group=channels if is_depthwise else channels // w.static_shape[3],
        weight_layout="IHWO" if is_depthwise else "OHWI",
        activation=n.activation,
        **window,
    )


@builtin("CONV_3D")
def _convolution_3d(n: Operation) -> Ref:
    x, window = _windowed(n, n.real(0), n[1].shape[:3], "DHW")
    return n.b.Conv(x, n.real(1), bias_of(n, 2), weight_layout="DHWIO", activation=n.activation, **window)


@builtin("AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D")
def _pool(n: Operation) -> Ref:
    b, extents = n.b, (n.option("FilterHeight"), n.option("FilterWidth"))
    x, attrs = _windowed(n, n.real(0), extents)
    attrs["kernel_shape"] = extents
    if n.name == "L2_POOL_2D":
        return b.Sqrt(b.AveragePool(b.Mul(x, x), **attrs), activation=n.activation)
    return (b.MaxPool if n.name == "MAX_POOL_2D" else b.AveragePool)(x, activation=n.activation, **attrs)


@builtin("REDUCE_WINDOW")
def _reduce_window(n: Operation) -> Ref:
    """One axis at a time, the windows are gathered and reduced."""
    b, x = n.b, n.real(0)
    reduce, combine = known(_WINDOW_FUNCTIONS.get(n.option("ReduceFunction")), "it names its function")
    for axis, (extent, stride, dilation) in enumerate(zip(n[2].ints, n[3].ints, n[4].ints, strict=True)):
        if (extent, stride) != (1, 1):
            starts = positions_along(n, x, axis, less=(extent - 1) * dilation, step=stride)
            places = b.Add(b.Unsqueeze(starts, [1]), b.Range(*np.array([0, extent * dilation, dilation])))
            x = getattr(b, reduce)(b.Gather(x, places, axis=axis), [axis + 1], keepdims=0)
    return getattr(b, combine)(x, b.Reshape(n.real(1), []))


def _transposed(n: Operation, x: Ref, bias: Ref | None, crops: Sequence[tuple[int, int]], **attrs: Any) -> Ref:
    """`crops` is what each axis loses at each end. At the far end it may gain instead."""
    before, after = zip(*crops, strict=True)
    pads, extra = (*before, *(max(crop, 0) for crop in after)), tuple(max(-crop, 0) for crop in after)
    attrs |= {"pads": pads if any(pads) else (), "output_padding": extra if any(extra) else ()}
    return n.b.ConvTranspose(x, n.real(1), bias, activation=n.activation, **attrs)


@builtin("TRANSPOSE_CONV", "CONV_3D_TRANSPOSE")
def _transposed_convolution(n: Operation) -> Ref:
    """The result has the shape in operand 0, and is cropped by what a convolution of it would pad."""
    b, is_3d, is_same = n.b, n.name == "CONV_3D_TRANSPOSE", n.option("Padding") == SAME
    attrs = _geometry(n, "DHW" if is_3d else "HW") | {"weight_layout": "DHWOI" if is_3d else "OHWI"}
    strides, spans = _strides_and_spans(attrs, n[1].static_shape[:3] if is_3d else n[1].static_shape[1:3])
    x, bias = n.hybrid_input(n[2], 1, axes=3, asymmetric=True), bias_of(n, 3, data=2)
    crops: list[Any] = []
    lengths = (x.tensor_type.shape or ())[1:-1]
    for result, length, span, stride in zip(n.symbolic_sizes(0)[1:-1], lengths, spans, strides, strict=False):
        if result is not None:
            before = sizes.maximum((result - 1) // stride * stride + span - result, 0) // 2 if is_same else 0
            after = (length - 1) * stride + span - result - before
            if isinstance(before, int) and isinstance(after, int) and -after < stride:
                crops.append((before, after))
    if len(crops) == len(spans):
        return _transposed(n, x, bias, crops, **attrs)
    # The crops differ from one input size to the next.
    whole, wanted = b.ConvTranspose(x, n.real(1), **attrs), b.Slice(n.sizes(0), [1], [-1])
    starts = b.Div(b.Max(_same_padding(b, wanted, strides, spans), 0), 2) if is_same else b.const([0] * len(spans))
    ends = b.Add(starts, wanted)
    lacking = b.Max(b.Sub(ends, b.Shape(whole, start=1, end=-1)), 0)
    whole = b.Pad(whole, b.Concat([0] * (len(spans) + 3), lacking, [0], axis=0))
    cropped = b.Slice(whole, starts, ends, list(range(1, len(spans) + 1)))
    if bias is not None:
        return b.Add(cropped, bias, activation=n.activation)
    return b.activated(cropped, n.activation) if n.activation else cropped


@builtin("Convolution2DTransposeBias", table=CUSTOMS)
def _mediapipe_transposed_convolution(n: Operation) -> Ref:
    """MediaPipe's, whose options are a C struct: the padding (1 is SAME), then the strides across and down."""
    options = custom_bytes(n.table)
    require(len(options) >= 12, "its options hold the padding and two strides")
    padding, *strides = struct.unpack_from("<3i", options)
    axes = zip(n[0].static_shape[1:3], n[1].static_shape[1:3], strides[::-1], strict=True)
    totals = [max(extent - (length - 1) % stride - 1, 0) if padding == 1 else 0 for length, extent, stride in axes]
    crops = [(total // 2, total - total // 2) for total in totals]
    attrs: dict[str, Any] = {"strides": tuple(strides[::-1]), "layout": "NHWC", "weight_layout": "OHWI"}
    return _transposed(n, n.real(0), n.optional(2), crops, **attrs)
