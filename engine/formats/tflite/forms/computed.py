"""Nodes that are a builtin whose sizes, bounds or indices are computed when the model runs."""

from __future__ import annotations

import numpy as np

from passlens.engine import ops
from passlens.engine.analysis.ranges import fits_int32, is_not_negative
from passlens.engine.formats.tflite.calls import BuiltinCall, Constant
from passlens.engine.formats.tflite.forms.layers import RESIZE_GRIDS, bias_for
from passlens.engine.formats.tflite.forms.movement import shape_of
from passlens.engine.formats.tflite.forms.table import at_most_axes, call, form, fused, int32, listed
from passlens.engine.formats.tflite.forms.windows import VALID
from passlens.engine.formats.tflite.layers import EXACT_FACTORS
from passlens.engine.ir import Ref, Tensor, TensorType, dtypes, known, require

_IMAGE_SHAPE = TensorType(dtypes.INT32, (4,))
_TESTED_FOR_ZERO = {"bool", "f32", "i8", "u8", "i32", "i64"}


@form(ops.Slice, "STRIDED_SLICE")
def _computed_slice(ref: Ref) -> BuiltinCall:
    (x, starts, ends), axes, steps = ref.operands[:3], ref.input(3), ref.input(4)
    at_most_axes(5, x)
    is_whole = starts.shape == (x.rank,) and (axes is None or axes.ints == tuple(range(x.rank)))
    require(is_whole, "{} [has|does not have] bounds for every axis", ref)
    require(steps is None or min(steps.ints) > 0, "{} [runs|does not run] forwards", ref)
    require(fits_int32(starts) and fits_int32(ends), "the bounds of {} [are|are not] known to fit in int32", ref)
    return call("STRIDED_SLICE", x, int32(starts), int32(ends), listed(steps.ints if steps else [1] * x.rank))


@form(ops.Pad, "PAD", "PADV2")
def _computed_pad(ref: Ref) -> BuiltinCall:
    (x, pads), value = ref.operands[:2], ref.input(2)
    at_most_axes(5, x)
    require(
        ref.as_a(ops.Pad).mode == "constant" and not ref.input(3),
        "{} [pads|does not pad] every axis with one value",
        ref,
    )
    require(is_not_negative(pads) and not x.tensor_type.quant, "the pads of {} [are not|may be] negative", ref)
    by_end = BuiltinCall(
        "RESHAPE", (int32(pads), listed([2, x.rank])), results=(TensorType(dtypes.INT32, (2, x.rank)),)
    )
    widths = BuiltinCall("TRANSPOSE", (by_end, listed([1, 0])), results=(TensorType(dtypes.INT32, (x.rank, 2)),))
    return call("PADV2", x, widths, value) if value else call("PAD", x, widths)


@form(ops.Resize, "RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR")
def _computed_resize(ref: Ref) -> BuiltinCall:
    op, x, wanted = ref.as_a(ops.Resize), ref.operands[0], known(ref.input(3), "{} [is|is not] given its sizes", ref)
    grid = op.coordinate_transformation_mode
    plain = ops.Resize(layout="NHWC", axes=(2, 3), coordinate_transformation_mode=grid, quant=op.quant)
    options = known(RESIZE_GRIDS.get(grid), "the coordinates of {} [are|are not] a builtin's", ref, found=grid)
    if op == plain.replace(mode="linear"):
        return call("RESIZE_BILINEAR", x, int32(wanted), **options)
    rounding = "floor" if grid == "asymmetric" else "round_prefer_ceil"
    require(
        grid != "align_corners" and op == plain.replace(nearest_mode=rounding),
        "{} [picks|does not pick] as a builtin does",
        ref,
    )
    is_exact = all(any(new == old * n for n in EXACT_FACTORS) for old, new in zip(x.shape, ref.shape, strict=True))
    require(is_exact, "{} [grows|is not known to grow] by powers of two", ref)
    return call("RESIZE_NEAREST_NEIGHBOR", x, int32(wanted), **options)


@form(ops.ConvTranspose, "TRANSPOSE_CONV")
def _uncropped_transposed_convolution(ref: Ref) -> BuiltinCall:
    op, (x, w) = ref.as_a(ops.ConvTranspose), ref.operands[:2]
    require((op.layout, op.weight_layout) == ("NHWC", "OHWI"), "{} [is|is not] in NHWC, with weights in OHWI", ref)
    is_plain = op.group == 1 and set(op.dilations) <= {1} and not (op.output_shape or op.pads_to_same)
    require(
        is_plain and not any((*op.pads, *op.output_padding)), "{} [gives|does not give] its whole, plain result", ref
    )
    (channels, *extents, _), strides = w.static_shape, op.strides or (1, 1)
    strided = BuiltinCall("MUL", (shape_of(x), listed([1, *strides, 0])), results=(_IMAGE_SHAPE,))
    shape = BuiltinCall(
        "ADD", (strided, listed([0, *np.subtract(extents, strides), channels])), results=(_IMAGE_SHAPE,)
    )
    options = {"stride_h": strides[0], "stride_w": strides[1], "padding": VALID} | fused(ref)
    return call("TRANSPOSE_CONV", shape, w, x, *filter(None, [bias_for(ref, channels)]), **options)


@form(ops.TopKV2, "TOPK_V2")
def _top_k(ref: Ref) -> BuiltinCall:
    return call("TOPK_V2", ref.operands[0], int32(ref.operands[1]))


@form(ops.NonMaxSuppressionV4, "NON_MAX_SUPPRESSION_V4")
def _suppression(ref: Ref) -> BuiltinCall:
    return call("NON_MAX_SUPPRESSION_V4", *ref.operands, Constant(Tensor(np.zeros((), np.float32))))


@form(ops.NonZero, "TRANSPOSE")
def _non_zero(ref: Ref) -> BuiltinCall:
    (x,) = ref.operands
    require(x.rank and dtypes.short_name(x.dtype) in _TESTED_FOR_ZERO, "WHERE [has a|has no] kernel for {}", x.type)
    places = BuiltinCall("WHERE", (x,), results=(ref.tensor_type.with_shape(ref.shape[::-1]),))
    return call("TRANSPOSE", places, listed([1, 0]))


def is_zeros(x: Ref) -> bool:
    if x.is_const:
        return x.tensor.all(lambda part: part == 0)
    return isinstance(x.op, ops.ConstantOfShape) and not np.any(x.op.fill)


@form(ops.ScatterND, "SCATTER_ND")
def _scatter(ref: Ref) -> BuiltinCall:
    x, indices, updates = ref.operands
    require(ref.as_a(ops.ScatterND).reduction == "add" and is_zeros(x), "{} [adds|does not add] into zeros", ref)
    require(
        is_not_negative(indices) and updates.dtype != dtypes.BOOL, "{} [holds no|may hold a] negative index", indices
    )
    shape = listed(x.shape) if x.tensor_type.static_shape is not None else shape_of(x)
    return call("SCATTER_ND", int32(indices), updates, shape)


@form(ops.RandomUniformLike, "RANDOM_UNIFORM")
@form(ops.RandomNormalLike, "RANDOM_STANDARD_NORMAL")
def _random(ref: Ref) -> BuiltinCall:
    require(
        ref.op.attrs.keys() <= {"seed"} and ref.dtype == dtypes.FLOAT32, "{} [draws|does not draw] plain float32", ref
    )
    name = "RANDOM_UNIFORM" if isinstance(ref.op, ops.RandomUniformLike) else "RANDOM_STANDARD_NORMAL"
    seed = ref.op.attrs.get("seed")
    return call(name, shape_of(ref.operands[0]), **({} if seed is None else {"seed": int(seed), "seed2": 1}))
