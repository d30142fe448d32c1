"""Builtins that are layers without a window: products, resizing and norms."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from passlens.engine.formats.tflite.operation import Operation, builtin
from passlens.engine.ir import Builder, Ref, Tensor, dtypes, known, require, sizes
from passlens.engine.ops import Resize, Shuffled16x1, Transpose
from passlens.engine.ops.common.eager import EAGER
from passlens.engine.ops.common.staging import reshape_to, size_of, swap_last_axes
from passlens.engine.ops.quantisation import dequantised

SHUFFLED_16X1 = 127
# The longest axis whose nearest neighbours are listed at import.
LONGEST_LISTED = 1 << 16
# Those by which an axis of any length can grow with no rounding.
EXACT_FACTORS = (1, 2, 4, 8, 16, 32)


def bias_of(n: Operation, position: int, data: int = 0) -> Ref | None:
    """The bias of a layer. An integer bias is on the grid of the products, even if the file does not say so."""
    if not n.has(position) or n[position].tensor_type.quant or n[position].dtype.kind != "i":
        return n.optional(position)
    x, w = (known(n[each].tensor_type.quant, "an integer bias has quantised factors") for each in (data, 1))
    scale = tuple((np.float32(x.scale[0]) * np.array(w.scale, np.float32)).tolist())
    grid = w._replace(dtype=n[position].dtype, scale=scale, zero_point=(0,) * len(scale), axis=0 if scale[1:] else None)
    return dequantised(n.b, n[position], grid)


def _rounds_asymmetrically(n: Operation) -> bool:
    """How a hybrid FULLY_CONNECTED rounds its data. With narrow weights XNNPACK runs it, and ignores the option."""
    weights = n.declared(1)
    if n.option("AsymmetricQuantizeInputs") or weights.blocks:
        return True
    grid = weights.quant
    return grid is not None and dtypes.bits(grid.dtype) in ((4,) if grid.axis is None else (4, 2))


@builtin("FULLY_CONNECTED")
def _fully_connected(n: Operation) -> Ref:
    b = n.b
    x = n[0]
    w = n[1]
    bias = bias_of(n, 2)
    form = n.option("WeightsFormat")
    require(form in (0, SHUFFLED_16X1), "its weights are plain or SHUFFLED16x1FLOAT32")
    _, depth = w.shape
    if form:
        require(w.static_shape[0] % 16 == 0 and not w.tensor_type.quant, "shuffled weights are floats in rows of 16")
        w = b.const(
            Tensor.derived(Shuffled16x1(), [w.tensor], w.tensor_type.with_shape(w.shape)), value_name=w.node.value_name
        )
    keeps_axes = n.option("KeepNumDims") and x.rank != 2
    if keeps_axes and not n.is_quantised(1) and not n.result.quant:
        turned = b.add(Transpose(perm=(1, 0)), w)
        if w.is_const:
            turned = b.const(Tensor.derived(turned.op, [w.tensor], turned.tensor_type), value_name=w.node.value_name)
        if bias is None:
            return b.MatMul(x, turned, activation=n.activation)
        return b.Add(b.MatMul(x, turned), bias, activation=n.activation)
    is_matrix = x.tensor_type.rank == 2 and not sizes.differ(x.shape[1], depth)
    rows = x if is_matrix else reshape_to(b, x, [-1, size_of(b, w, 1)])
    rows = n.hybrid_input(rows, 1, axes=1, asymmetric=_rounds_asymmetrically(n))
    product = b.Gemm(rows, w if form else n.real(1), bias, transB=1, activation=n.activation)
    if not keeps_axes:
        return product
    shape = [*(size_of(b, x, axis) for axis in range(x.rank - 1)), size_of(b, w, 0)]
    return reshape_to(b, n.as_declared(product, n.result), shape)


@builtin("BATCH_MATMUL")
def _batch_matmul(n: Operation) -> Ref:
    x, y = (
        swap_last_axes(n.b, n[i]) if n.option(flag) else n[i] for i, flag in enumerate(("AdjointLhs", "AdjointRhs"))
    )
    if x.dtype == np.int8 and n.result.dtype == dtypes.INT32:
        return n.b.MatMulInteger(x, y)  # the bare sums: LiteRT ignores scales here, and ignores or refuses zero points
    require(not n.declared(1).blocks, "its weights are not quantised by blocks")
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
    b = n.b
    corners = n.option("AlignCorners")
    centres = n.option("HalfPixelCenters")
    wanted = n.sizes(1)
    grid = "align_corners" if corners else "half_pixel" if centres else "asymmetric"
    resize = Resize(axes=(2, 3), coordinate_transformation_mode=grid, layout="NHWC")
    if n.name == "RESIZE_BILINEAR":
        return b.add(resize.replace(mode="linear"), n.real(0), None, None, wanted)
    resize = resize.replace(nearest_mode="round_prefer_ceil" if corners or centres else "floor")
    old: Any = (n[0].tensor_type.shape or (None,) * 4)[1:3]
    new: Any = tuple(n.symbolic_sizes(1))
    # Where a pixel lies on a border, LiteRT's rounding may pick another neighbour than ONNX's.
    if all(isinstance(size, int) and 0 < size <= LONGEST_LISTED for size in old + new):
        n.table.file.spend(sum(new))
        picks = [_nearest(EAGER, was, now, corners, centres) for was, now in np.array([old, new], np.int64).T]
        agrees = picks_as_litert(resize, old, new, corners, centres)
    else:
        lengths = [(b.Gather(b.Shape(n[0]), axis + 1), b.Gather(wanted, axis)) for axis in np.arange(2)]
        picks = [_nearest(b, *pair, corners, centres) for pair in lengths]
        agrees = not corners and all(
            was is not None and any(now == was * factor for factor in EXACT_FACTORS)
            for was, now in zip(old, new, strict=True)
        )
    if agrees:
        return b.add(resize, n.real(0), None, None, wanted)
    return b.Gather(b.Gather(n[0], picks[0], axis=1), picks[1], axis=2)


def picks_as_litert(
    resize: Resize,
    old: Sequence[int],
    new: Sequence[int],
    align_corners: bool = False,
    half_pixel_centers: bool = False,
) -> bool:
    """Whether a nearest Resize between these lengths picks the pixels that the builtin with these options picks."""
    along_axis = resize.replace(axes=(0,), layout="")
    return all(
        np.array_equal(
            _nearest(EAGER, was, now, align_corners, half_pixel_centers),
            along_axis.run(np.arange(was), sizes=np.array([now])),
        )
        for was, now in np.array([old, new], np.int64).T
    )


def _nearest(b: Builder, old: Any, new: Any, corners: bool, centres: bool) -> Any:
    """For each of `new` positions, which of `old` LiteRT picks. It computes them in float32."""
    zero, one = np.int64(0), np.int64(1)
    ends = b.Cast(b.Greater(new, one), to=dtypes.INT64) if corners else zero
    scale = b.Div(*(b.Cast(b.Sub(length, ends), to=dtypes.FLOAT32) for length in (old, new)))
    at = b.Mul(b.Add(b.Cast(b.Range(zero, new, one), to=dtypes.FLOAT32), centres / 2), scale)
    rounded = b.Add(b.Cast(at, to=np.dtype(np.float64)), np.float64(corners / 2))
    return b.Min(b.Cast(rounded, to=dtypes.INT64), b.Sub(old, one))


@builtin("SOFTMAX")
def _softmax(n: Operation) -> Ref:
    beta = n.option("Beta", 0.0)
    return n.b.Softmax(n.real(0) if beta == 1 else n.b.Mul(n.real(0), beta))


@builtin("L2_NORMALIZATION")
def _l2_normalisation(n: Operation) -> Ref:
    """Only the float kernel has a floor under the norm."""
    return (n.b.LpNormalization if n.result.quant else n.b.L2Normalize)(n.real(0), activation=n.activation)


@builtin("LOCAL_RESPONSE_NORMALIZATION")
def _local_response(n: Operation) -> Ref:
    size = 2 * n.option("Radius") + 1
    alpha, beta, bias = (float(n.option(name)) for name in ("Alpha", "Beta", "Bias"))
    return n.b.LRN(n.real(0), size=size, alpha=alpha * size, beta=beta, bias=bias, layout="NHWC")


@builtin("INSTANCE_NORM")
def _instance_norm(n: Operation) -> Ref:
    b, x = n.b, n.real(0)
    # A size of 1 stands for every channel, and three axes are NCW, as ONE reads them.
    layout, channels = ("NHWC", x.shape[3]) if x.rank == 4 else ("", x.shape[1])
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
    return rotated(b, x, sin, cos)


def rotated(b: Builder, x: Ref, sin: Ref, cos: Ref) -> Ref:
    """`x` under a rotary embedding that pairs the two halves of its last axis."""
    halves = b.Split(x, axis=-1, outputs=2)
    return b.Add(b.Mul(x, cos), b.Mul(b.Concat(b.Neg(b.item(halves, 1)), b.item(halves, 0), axis=-1), sin))
