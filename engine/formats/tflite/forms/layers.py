"""Nodes that are a builtin layer without a window: products, resizing and norms."""

from __future__ import annotations

from typing import Any

import numpy as np

from passlens.engine import ops
from passlens.engine.formats.tflite.calls import Argument, BuiltinCall, Constant
from passlens.engine.formats.tflite.forms.maths import along_last_axis, stored_operand
from passlens.engine.formats.tflite.forms.table import at_most_axes, call, form, fused, listed
from passlens.engine.formats.tflite.layers import LONGEST_LISTED, SHUFFLED_16X1, picks_as_litert
from passlens.engine.ir import Quantisation, Ref, Tensor, dtypes, known, require

RESIZE_GRIDS = {
    "asymmetric": {},
    "align_corners": {"align_corners": True},
    "half_pixel": {"half_pixel_centers": True},
}


def factors(x: Ref, w: Ref, axes: int) -> tuple[Argument, Argument, bool | None]:
    """The data and the weights of a product. If it is hybrid, also whether it rounds its data asymmetrically."""
    if isinstance(x.op, ops.DynamicFakeQuant) and x.op.axes == axes and isinstance(w.op, ops.DequantizeLinear):
        stored = w.operands[0]
        if stored.is_const and stored.dtype == np.int8 and not (w.input(2) and w.operands[2].array.any()):
            return x.operands[0], stored_operand(w), bool(x.op.asymmetric)
    return x, w, None


def bias_for(ref: Ref, channels: Any, needed: bool = False) -> Argument:
    """The bias of a layer, as a vector. It is zeros if the layer has none and the builtin needs one."""
    (x, w), bias, grid = ref.operands[:2], ref.input(2), None
    if ref.op.quant:
        data, weights = (known(each.tensor_type.quant, "{} is quantised", each) for each in (x, w))
        scale = tuple((np.float32(data.scale[0]) * np.array(weights.scale, np.float32)).tolist())
        wide = dtypes.INT64 if x.dtype == np.int16 else dtypes.INT32
        grid = Quantisation(wide, scale, (0,) * len(scale), 0 if scale[1:] else None)
    if bias is None:
        require(not needed or isinstance(channels, int), "{} has a fixed number of channels", ref)
        return Constant(Tensor(np.zeros(channels, grid.dtype if grid else ref.dtype), grid)) if needed else None
    if grid:
        # The kernels add the stored integers to the products, whatever scale the file declares.
        own = known(bias.tensor_type.quant, "{} is quantised", bias)
        is_same = len(own.scale) in (1, len(scale)) and np.allclose(own.scale, scale, rtol=1e-3, atol=0)
        require(dtypes.bits(own.dtype) >= 32 and is_same, "{} is on the grid of the products", bias)
    if bias.shape == (channels,):
        return bias
    is_row = bias.is_const and not grid and set(bias.shape[:-1]) <= {1} and isinstance(channels, int)
    require(is_row, "{} is one number for each channel", bias, found=bias.type)
    return Constant(Tensor(np.broadcast_to(bias.array.ravel(), channels)), bias.node.value_name)


@form(ops.Gemm, "FULLY_CONNECTED")
def _fully_connected(ref: Ref) -> BuiltinCall:
    op, (x, w) = ref.as_a(ops.Gemm), ref.operands[:2]
    require(op.alpha == 1 and (op.beta == 1 or not ref.input(2)), "the alpha and the beta of {} are 1", ref)
    require(op.transB and not op.transA, "{} transposes its weights, and not its data", ref)
    rows, weights, asymmetric = factors(x, w, axes=1)
    options: dict[str, Any] = fused(ref) | {"asymmetric_quantize_inputs": bool(asymmetric)}
    storage = w.tensor.storage if w.is_const else None
    if storage and storage.op == ops.Shuffled16x1() and (shuffled := storage.operands[0]):
        weights, options["weights_format"] = Constant(shuffled, w.node.value_name), SHUFFLED_16X1
    return call("FULLY_CONNECTED", rows, weights, bias_for(ref, w.shape[0]), **options)


@form(ops.MatMul, "FULLY_CONNECTED")
def _by_constant_matrix(ref: Ref) -> BuiltinCall:
    x, w = ref.operands
    require(w.is_const and w.rank == 2 and not ref.op.quant, "{} is a constant matrix of floats", w)
    require(x.rank >= 2, "{} has at least two axes", x)
    turned = Tensor.derived(ops.Transpose(perm=(1, 0)), [w.tensor], w.tensor_type.with_shape(w.shape[::-1]))
    return call("FULLY_CONNECTED", x, Constant(turned, w.node.value_name), None, keep_num_dims=x.rank > 2, **fused(ref))


@form(ops.Add, "FULLY_CONNECTED", first=True)
def _biased_product(ref: Ref) -> BuiltinCall:
    product, bias = ref.operands
    require(
        isinstance(product.op, ops.MatMul) and product.user_count <= 1, "{} is a MatMul with no other reader", product
    )
    require(not (product.op.activation or ref.op.quant), "{} adds floats to the bare product", ref)
    require(bias.is_const and bias.shape == product.shape[-1:], "{} is a constant for each column", bias)
    layer = _by_constant_matrix(product)
    return layer._replace(operands=(*layer.operands[:2], bias), options={**layer.options, **fused(ref)})


@form(ops.MatMul, "BATCH_MATMUL")
def _batch_matmul(ref: Ref) -> BuiltinCall:
    x, y = ref.operands
    require(min(x.rank, y.rank) >= 2, "the operands of {} have at least two axes", ref)
    at_most_axes(5, x, y)
    left, right, asymmetric = factors(x, y, axes=1)
    operands, options = [left, right], {"asymmetric_quantize_inputs": bool(asymmetric)}
    for position, (side, flag) in enumerate(((x, "adjoint_lhs"), (y, "adjoint_rhs"))):
        swapped = (*range(side.rank - 2), side.rank - 1, side.rank - 2)
        if isinstance(side.op, ops.Transpose) and side.op.perm == swapped and side.user_count <= 1:
            operands[position], options[flag] = side.operands[0], True
    return call("BATCH_MATMUL", *operands, **options)


@form(ops.BCQFullyConnected, "BCQ_FULLY_CONNECTED")
def _coded_fully_connected(ref: Ref) -> BuiltinCall:
    hidden = ref.as_a(ops.BCQFullyConnected).hidden_size
    return call("BCQ_FULLY_CONNECTED", *ref.inputs, weights_hidden_size=hidden, **fused(ref))


@form(ops.BCQGather, "BCQ_GATHER")
def _coded_gather(ref: Ref) -> BuiltinCall:
    op = ref.as_a(ops.BCQGather)
    return call("BCQ_GATHER", *ref.inputs, input_hidden_size=op.hidden_size, axis=op.axis)


@form(ops.Resize, "RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR")
def _resize(ref: Ref) -> BuiltinCall:
    op, x = ref.as_a(ops.Resize), ref.operands[0]
    require(op.layout == "NHWC", "the layout of {} is NHWC", ref)
    require(ref.shape[::3] == x.shape[::3], "{} keeps the batch and the channels", ref)
    require(op.mode in ("linear", "nearest") and not op.antialias, "{} is linear or nearest, with no antialiasing", ref)
    old, new = (
        x.tensor_type.with_shape(x.shape[1:3]).static_shape,
        ref.tensor_type.with_shape(ref.shape[1:3]).static_shape,
    )
    require(old and new, "the height and the width of {} are fixed", ref, found=ref.type)
    assert old and new
    if (scales := ref.input(2)) and scales.tensor.size:
        by_axis = dict(zip([axis % 4 for axis in op.axes] or range(4), scales.array.tolist(), strict=True))
        is_whole = all(was * by_axis.get(axis, 1) == now for axis, was, now in zip((2, 3), old, new, strict=True))
        require(is_whole, "the scales of {} give whole sizes", ref)
    require(op.keep_aspect_ratio_policy == "stretch", "{} stretches to its sizes", ref)
    if op.mode == "nearest":
        require(max(*old, *new) <= LONGEST_LISTED, "no axis of {} is longer than {}", ref, LONGEST_LISTED)
        grids = (each for each in RESIZE_GRIDS.values() if picks_as_litert(op, old, new, **each))
        options = next(grids, None)
        require(options is not None, "{} picks the pixels that LiteRT would", ref)
        return call("RESIZE_NEAREST_NEIGHBOR", x, listed(new), **options or {})
    grid = op.coordinate_transformation_mode
    grid = "half_pixel" if grid == "pytorch_half_pixel" and min(new) > 1 else grid
    require(grid in RESIZE_GRIDS, "the coordinates of {} are asymmetric, align_corners or half_pixel", ref, found=grid)
    return call("RESIZE_BILINEAR", x, listed(new), **RESIZE_GRIDS[grid])


@form(ops.Softmax, "SOFTMAX")
def _softmax(ref: Ref) -> BuiltinCall:
    along_last_axis(ref, ref.as_a(ops.Softmax).axis)
    return call("SOFTMAX", *ref.operands, beta=1.0)


@form(ops.L2Normalize, "L2_NORMALIZATION")
def _l2_normalisation(ref: Ref) -> BuiltinCall:
    require(not ref.op.attrs, "{} has LiteRT's epsilon, on floats and with no activation", ref)
    at_most_axes(4, ref)
    return call("L2_NORMALIZATION", *ref.operands)


@form(ops.LRN, "LOCAL_RESPONSE_NORMALIZATION")
def _local_response(ref: Ref) -> BuiltinCall:
    op = ref.as_a(ops.LRN)
    require(op.layout == "NHWC", "the layout of {} is NHWC", ref)
    require(op.size % 2, "the size of {} is odd", ref)
    options = {"radius": op.size // 2, "alpha": op.alpha / op.size, "beta": op.beta, "bias": op.bias}
    return call("LOCAL_RESPONSE_NORMALIZATION", *ref.operands, **options)


@form(ops.InstanceNormalization, "INSTANCE_NORM")
def _instance_norm(ref: Ref) -> BuiltinCall:
    op = ref.as_a(ops.InstanceNormalization)
    require((op.layout, ref.rank) in (("NHWC", 4), ("", 3)), "the layout of {} is NHWC or NCW", ref)
    return call("INSTANCE_NORM", *ref.operands, epsilon=op.epsilon, **fused(ref))


@form(ops.RMSNormalization, "RMS_NORM")
def _rms_norm(ref: Ref) -> BuiltinCall:
    op, (x, scale) = ref.as_a(ops.RMSNormalization), ref.operands
    along_last_axis(ref, op.axis)
    require(x.rank in (3, 4) and scale.rank == 1, "{} has 3 or 4 axes, and a vector of scales", ref)
    return call("RMS_NORM", x, scale, epsilon=op.epsilon)
