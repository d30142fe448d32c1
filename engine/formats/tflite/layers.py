"""Builtins with weights or windows: convolutions, pools, products, resizing and norms."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from typing import Any

import numpy as np

from passlens.engine.formats.tflite.operation import CUSTOMS, Operation, builtin
from passlens.engine.formats.tflite.operator_options import custom_bytes
from passlens.engine.ir import Array, Dim, Ref, Tensor, known, require, sizes
from passlens.engine.ops import Conv, Resize, Shuffled16x1, Transpose
from passlens.engine.ops.common.staging import reshape_to, size_of, swap_last_axes
from passlens.engine.ops.common.windows import pads_of
from passlens.engine.ops.quantisation import dequantised

_SAME, _SHUFFLED_16X1 = 0, 127
# The longest axis whose nearest neighbours are listed at import.
_LONGEST_LISTED = 1 << 16


def _window(n: Operation, extents: Sequence[Any], axes: str = "HW") -> dict[str, Any]:
    """ONNX's attributes for the strides, dilations and padding."""
    strides = tuple(n.option(f"Stride{axis}") for axis in axes)
    dilations = tuple(n.option(f"Dilation{axis}Factor", 1) for axis in axes)
    attrs: dict[str, Any] = {"strides": strides, "dilations": dilations, "layout": f"N{axes}C"}
    attrs = {name: value for name, value in attrs.items() if set(value) != {1}}
    if n.option("Padding") != _SAME or set(extents) == {1}:
        return attrs
    shape = n[0].tensor_type.shape or (None,) * 5
    lengths = [1 if stride == 1 else length for stride, length in zip(strides, shape[1:], strict=False)]
    # ONNX Runtime pads automatically only if the windows are not dilated and leave no gaps.
    is_plain = max(dilations) == 1 and all(map(sizes.at_most, strides, extents))
    if is_plain or not all(isinstance(size, int) for size in (*lengths, *extents)):
        return attrs | {"auto_pad": "SAME_UPPER"}
    windows = Conv(auto_pad="SAME_UPPER", **attrs).windows(lengths, extents)  # type: ignore[arg-type]
    return attrs | {"pads": pads_of(windows)}


def _bias(n: Operation, position: int, data: int = 0) -> Ref | None:
    """An integer bias is on the grid of the products, even if the file does not say so."""
    if not n.has(position) or n[position].tensor_type.quant or n[position].dtype.kind != "i":
        return n.optional(position)
    x, w = (known(n[each].tensor_type.quant, "an integer bias has quantised factors") for each in (data, 1))
    scale = tuple((np.float32(x.scale[0]) * np.array(w.scale, np.float32)).tolist())
    grid = w._replace(dtype=n[position].dtype, scale=scale, zero_point=(0,) * len(scale), axis=0 if scale[1:] else None)
    return dequantised(n.b, n[position], grid)


@builtin("CONV_2D", "DEPTHWISE_CONV_2D")
def _convolution(n: Operation) -> Ref:
    w, is_depthwise = n[1], n.name != "CONV_2D"
    channels = (n[0].tensor_type.shape or (None,))[-1]
    if not isinstance(channels, int):
        channels = w.static_shape[3] // max(n.option("DepthMultiplier"), 1)
    per_channel = getattr(w.tensor_type.quant, "axis", None) is not None
    return n.b.Conv(
        n.hybrid_input(n[0], 1, axes=3, asymmetric=per_channel or is_depthwise),
        n.real(1),
        _bias(n, 2),
        group=channels if is_depthwise else channels // w.static_shape[3],
        weight_layout="IHWO" if is_depthwise else "OHWI",
        activation=n.activation,
        **_window(n, w.shape[1:3]),
    )


@builtin("CONV_3D")
def _convolution_3d(n: Operation) -> Ref:
    window = _window(n, n[1].shape[:3], "DHW")
    return n.b.Conv(n.real(0), n.real(1), _bias(n, 2), weight_layout="DHWIO", activation=n.activation, **window)


def _transposed(
    n: Operation, x: Ref, bias: Ref | None, strides: Sequence[int], crops: Sequence[tuple[Dim, Dim]]
) -> Ref:
    """`crops` is what each axis loses at each end. At the far end it may gain instead."""
    before, after = zip(*crops, strict=True)
    require(all(isinstance(crop, int) for crop in before + after), "its padding is the same for every input size")
    pads, extra = (*before, *(max(crop, 0) for crop in after)), tuple(max(-crop, 0) for crop in after)
    return n.b.ConvTranspose(
        x,
        n.real(1),
        bias,
        strides=tuple(strides),
        pads=pads if any(pads) else (),
        output_padding=extra if any(extra) else (),
        layout="NHWC",
        weight_layout="OHWI",
        activation=n.activation,
    )


@builtin("TRANSPOSE_CONV")
def _transposed_convolution(n: Operation) -> Ref:
    strides, crops = [n.option("StrideH"), n.option("StrideW")], []
    wanted = known(n[0].tensor_type.values, "the shape of its result follows from that of its data")[1:3]
    require(None not in wanted, "the shape of its result follows from that of its data")
    for result, length, extent, stride in zip(wanted, n[2].shape[1:3], n[1].static_shape[1:3], strides, strict=True):
        # What a convolution of the result would pad it by.
        padding = (result - 1) // stride * stride + extent - result if n.option("Padding") == _SAME else 0
        before = sizes.maximum(padding, 0) // 2
        crops.append((before, (length - 1) * stride + extent - result - before))
    return _transposed(n, n.hybrid_input(n[2], 1, axes=3, asymmetric=True), _bias(n, 3, data=2), strides, crops)


@builtin("Convolution2DTransposeBias", table=CUSTOMS)
def _mediapipe_transposed_convolution(n: Operation) -> Ref:
    """MediaPipe's, whose options are a C struct: the padding (1 is SAME), then the strides across and down."""
    options = custom_bytes(n.table)
    require(len(options) >= 12, "its options hold the padding and two strides")
    padding, *strides = struct.unpack_from("<3i", options)
    axes = zip(n[0].static_shape[1:3], n[1].static_shape[1:3], strides[::-1], strict=True)
    totals = [max(extent - (length - 1) % stride - 1, 0) * (padding == 1) for length, extent, stride in axes]
    return _transposed(n, n.real(0), n.optional(2), strides[::-1], [(t // 2, t - t // 2) for t in totals])


@builtin("AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D")
def _pool(n: Operation) -> Ref:
    b, x, extents = n.b, n.real(0), (n.option("FilterHeight"), n.option("FilterWidth"))
    attrs = {"kernel_shape": extents, **_window(n, extents)}
    if n.name == "L2_POOL_2D":
        return b.Sqrt(b.AveragePool(b.Mul(x, x), **attrs), activation=n.activation)
    return (b.MaxPool if n.name == "MAX_POOL_2D" else b.AveragePool)(x, activation=n.activation, **attrs)


@builtin("FULLY_CONNECTED")
def _fully_connected(n: Operation) -> Ref:
    b, x, w, bias, form = n.b, n[0], n[1], _bias(n, 2), n.option("WeightsFormat")
    require(form in (0, _SHUFFLED_16X1), "its weights are plain or SHUFFLED16x1FLOAT32")
    _, depth = w.shape
    if form:
        require(w.static_shape[0] % 16 == 0 and not w.tensor_type.quant, "shuffled weights are floats in rows of 16")
        w = b.const(
            Tensor.derived(Shuffled16x1(), [w.tensor], w.tensor_type.with_shape(w.shape)), value_name=w.node.value_name
        )
    keeps_axes = n.option("KeepNumDims") and x.rank != 2
    if keeps_axes and not w.tensor_type.quant and not n.result.quant:
        turned = b.add(Transpose(perm=(1, 0)), w)
        if w.is_const:
            turned = b.const(Tensor.derived(turned.op, [w.tensor], turned.tensor_type), value_name=w.node.value_name)
        if bias is None:
            return b.MatMul(x, turned, activation=n.activation)
        return b.Add(b.MatMul(x, turned), bias, activation=n.activation)
    is_matrix = x.tensor_type.rank == 2 and not sizes.differ(x.shape[1], depth)
    rows = x if is_matrix else reshape_to(b, x, [-1, size_of(b, w, 1)])
    rows = n.hybrid_input(rows, 1, axes=1, asymmetric=n.option("AsymmetricQuantizeInputs"))
    product = b.Gemm(rows, n.as_real(w), bias, transB=1, activation=n.activation)
    if not keeps_axes:
        return product
    shape = [*(size_of(b, x, axis) for axis in range(x.rank - 1)), size_of(b, w, 0)]
    return reshape_to(b, n.as_declared(product, n.result), shape)


@builtin("BATCH_MATMUL")
def _batch_matmul(n: Operation) -> Ref:
    x, y = (
        swap_last_axes(n.b, n[i]) if n.option(flag) else n[i] for i, flag in enumerate(("AdjointLhs", "AdjointRhs"))
    )
    return n.b.MatMul(n.hybrid_input(x, 1, axes=1, asymmetric=n.option("AsymmetricQuantizeInputs")), n.as_real(y))


@builtin("BCQ_FULLY_CONNECTED")
def _coded_fully_connected(n: Operation) -> Ref:
    hidden = n.option("WeightsHiddenSize")
    return n.b.BCQFullyConnected(n[0], n[1], n[2], n.optional(3), n[4], hidden_size=hidden, activation=n.activation)


@builtin("BCQ_GATHER")
def _coded_gather(n: Operation) -> Ref:
    return n.b.BCQGather(*n.operands, hidden_size=n.option("InputHiddenSize"), axis=n.option("Axis"))


@builtin("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR")
def _resize(n: Operation) -> Ref:
    b, corners, centres, wanted = n.b, n.option("AlignCorners"), n.option("HalfPixelCenters"), n.sizes(1)
    grid = "align_corners" if corners else "half_pixel" if centres else "asymmetric"
    resize = Resize(axes=(2, 3), coordinate_transformation_mode=grid, layout="NHWC")
    if n.name == "RESIZE_BILINEAR":
        return b.add(resize.replace(mode="linear"), n.real(0), None, None, wanted)
    resize = resize.replace(nearest_mode="round_prefer_ceil" if corners or centres else "floor")
    old: Any = (n[0].tensor_type.shape or ())[1:3]
    new = wanted.tensor_type.ints or ()
    if len(old) == len(new) == 2 and all(isinstance(size, int) and 0 < size <= _LONGEST_LISTED for size in old + new):
        n.table.file.spend(sum(new))
        rows, columns = (_nearest(*pair, corners, centres) for pair in zip(old, new, strict=True))
        # Where a pixel lies on a border, LiteRT's rounding may pick another neighbour than ONNX's.
        for picked, length in zip((rows, columns), old, strict=True):
            if (resize.replace(axes=(0,)).run(np.arange(length), sizes=np.array(picked.shape)) != picked).any():
                return b.Gather(b.Gather(n[0], rows, axis=1), columns, axis=2)
    return b.add(resize, n.real(0), None, None, wanted)


def _nearest(old: int, new: int, corners: bool, centres: bool) -> Array:
    ends = corners and new > 1
    at = (np.arange(new, dtype=np.float32) + np.float32(centres / 2)) * (
        np.float32(old - ends) / np.float32(new - ends)
    )
    return np.minimum((at.astype(np.float64) + corners / 2).astype(np.int64), old - 1)


@builtin("SOFTMAX")
def _softmax(n: Operation) -> Ref:
    beta = n.option("Beta", 0.0)
    return n.b.Softmax(n.real(0) if beta == 1 else n.b.Mul(n.real(0), beta))


@builtin("L2_NORMALIZATION")
def _l2_normalisation(n: Operation) -> Ref:
    return n.b.LpNormalization(n.real(0), activation=n.activation)


@builtin("LOCAL_RESPONSE_NORMALIZATION")
def _local_response(n: Operation) -> Ref:
    size = 2 * n.option("Radius") + 1
    alpha, beta, bias = (float(n.option(name)) for name in ("Alpha", "Beta", "Bias"))
    return n.b.LRN(n.real(0), size=size, alpha=alpha * size, beta=beta, bias=bias, layout="NHWC")


@builtin("INSTANCE_NORM")
def _instance_norm(n: Operation) -> Ref:
    b, x = n.b, n.real(0)
    # A size of 1 stands for every channel, and three axes are NCW, as ONE reads them.
    layout, channels = ("NHWC", x.static_shape[3]) if x.rank == 4 else ("", x.static_shape[1])
    scale, shift = (v if v.shape == (channels,) else b.Expand(b.Reshape(v, [-1]), [channels]) for v in n.reals[1:])
    return b.InstanceNormalization(x, scale, shift, epsilon=n.option("Epsilon"), layout=layout, activation=n.activation)


@builtin("RMS_NORM")
def _rms_norm(n: Operation) -> Ref:
    return n.b.RMSNormalization(n.real(0), n.real(1), epsilon=n.option("Epsilon"))


@builtin("ROPE")
def _rope(n: Operation) -> Ref:
    """Its tables have the full width, which RotaryEmbedding cannot take."""
    b, (x, sin, cos) = n.b, n.reals
    require(n.option("Mode") == 0, "its mode is GPT_NEOX")
    halves = b.Split(x, axis=-1, outputs=2)
    return b.Add(b.Mul(x, cos), b.Mul(b.Concat(b.Neg(b.item(halves, 1)), b.item(halves, 0), axis=-1), sin))
