"""Nodes that are a builtin which moves, picks or generates elements."""

from __future__ import annotations

import numpy as np

from passlens.engine import ops
from passlens.engine.formats.tflite.calls import Argument, BuiltinCall, Constant
from passlens.engine.formats.tflite.forms.table import (
    at_most_axes,
    axes_of,
    call,
    form,
    int32,
    listed,
)
from passlens.engine.formats.tflite.micro_kernels import is_for_micro
from passlens.engine.formats.tflite.movement import SYMMETRIC
from passlens.engine.formats.tflite.tensors import element_code
from passlens.engine.ir import UNSIZED, Ref, Tensor, TensorType, dtypes, require, types
from passlens.engine.ops.slicing import OPEN_END

_LONGEST = dtypes.integer_range(dtypes.INT32)[1]


def shape_of(x: Ref) -> Argument:
    if (shape := x.tensor_type.static_shape) is not None:
        return listed(shape)
    return shape_call(x.tensor_type.rank)._replace(operands=(x,))


def shape_call(rank: int | None) -> BuiltinCall:
    result = TensorType(dtypes.INT32, (UNSIZED if rank is None else rank,))
    return BuiltinCall("SHAPE", (), {"out_type": element_code(dtypes.INT32)}, (result,))


def _listed_shape(ref: Ref) -> Constant | None:
    """The shape of a node as RESHAPE takes it, if at most one size is open."""
    shape = ref.tensor_type.shape
    if shape is None:
        return None
    sizes = [size if isinstance(size, int) else -1 for size in shape]
    return listed(sizes, ref.input(1)) if sizes.count(-1) <= (0 not in sizes) else None


@form(ops.Reshape, "RESHAPE")
def _reshape(ref: Ref) -> BuiltinCall:
    x, target = ref.operands
    if target.is_const and 0 not in target.ints:
        return call("RESHAPE", x, int32(target))
    if shape := _listed_shape(ref):
        return call("RESHAPE", x, shape)
    values = target.tensor_type.values
    # A size that is read from a shape is 0 only if the data is empty.
    copies = values is None or any(value is None or value == 0 for value in values)
    require(ref.as_a(ops.Reshape).allowzero or not copies, "no 0 in {} stands for a size of the data", target)
    return call("RESHAPE", x, int32(target))


@form(ops.Identity, "RESHAPE")
def _identity(ref: Ref) -> BuiltinCall:
    return call("RESHAPE", ref.operands[0], shape_of(ref.operands[0]))


@form(ops.Squeeze, "SQUEEZE")
def _squeeze(ref: Ref) -> BuiltinCall:
    x, axes = ref.operands[0], ref.input(1)
    require(axes is None or axes.ints, "{} names an axis", ref)
    return call("SQUEEZE", x, squeeze_dims=list(axes.ints) if axes else [])


@form(ops.Unsqueeze, "EXPAND_DIMS")
def _expand_dims(ref: Ref) -> BuiltinCall:
    x, axes = ref.operands
    require(axes.tensor_type.size == 1, "{} adds one axis", ref)
    return call("EXPAND_DIMS", x, int32(axes))


@form(ops.Flatten, "RESHAPE")
@form(ops.Squeeze, "RESHAPE")
@form(ops.Unsqueeze, "RESHAPE")
def _to_known_shape(ref: Ref) -> BuiltinCall:
    shape = _listed_shape(ref)
    require(shape is not None, "at most one size of {} is open", ref, found=ref.type)
    return call("RESHAPE", ref.operands[0], shape)


@form(ops.Transpose, "TRANSPOSE")
def _transpose(ref: Ref) -> BuiltinCall:
    (x,) = ref.operands
    at_most_axes(6, x)
    require(x.rank, "{} [has|has no] axes", x)  # the kernel leaves the result of a scalar unwritten
    return call("TRANSPOSE", x, listed(ref.as_a(ops.Transpose).perm or range(x.rank)[::-1]))


@form(ops.Concat, "CONCATENATION")
def _concatenate(ref: Ref) -> BuiltinCall:
    """LiteRT has no fused activation here, though the schema has the option."""
    return call("CONCATENATION", *ref.operands, axis=ref.as_a(ops.Concat).axis)


@form(ops.Split, "SPLIT", "SPLIT_V")
def _split(ref: Ref) -> BuiltinCall:
    op, x, given = ref.as_a(ops.Split), ref.operands[0], ref.input(1)
    (axis,) = axes_of([op.axis], x)
    lengths = [part.shape[axis] for part in types.tensors_in(ref.type) if part.shape]
    if given is None and len(set(lengths)) == 1:
        return call("SPLIT", listed(axis), x, num_splits=op.outputs)
    are_known = len(lengths) == op.outputs and all(isinstance(length, int) for length in lengths)
    require(given or are_known, "the parts of {} have known sizes", ref)
    return call("SPLIT_V", x, int32(given) if given else listed(lengths), listed(axis), num_splits=op.outputs)


@form(ops.Slice, "SLICE", "STRIDED_SLICE")
def _slice(ref: Ref) -> BuiltinCall:
    x, starts, ends = ref.operands[:3]
    count, given_axes, given_steps = starts.static_shape[0], ref.input(3), ref.input(4)
    axes = axes_of(given_axes.ints if given_axes else range(count), x)
    steps = given_steps.ints if given_steps else (1,) * count
    at_most_axes(5, x)
    begin, end, strides = [0] * x.rank, [_LONGEST] * x.rank, [1] * x.rank
    for axis, start, stop, step in zip(axes, starts.ints, ends.ints, steps, strict=True):
        if step < 0 and stop in (_LONGEST, OPEN_END):  # ONNX Runtime reads these as "to the end" in either direction
            stop = -_LONGEST
        if isinstance(length := x.shape[axis], int):
            start = max(start, -length) if step < 0 else start  # ONNX moves it to the first element
            start, stop, _ = slice(start, stop, step).indices(length)
            stop = -_LONGEST if stop < 0 else stop
        else:
            require(step > 0 or start >= -1, "the start of {} cannot lie before the first element", ref)
        begin[axis], end[axis], strides[axis] = start, stop, step
    if set(strides) <= {1} and min(begin, default=0) >= 0:
        axes_kept = zip(x.shape, begin, end, strict=True)
        if all(isinstance(size, int) or (start == 0 and stop >= _LONGEST) for size, start, stop in axes_kept):
            lengths = [size if isinstance(size, int) else -1 for size in ref.shape]
            return call("SLICE", x, listed(begin), listed(lengths))
    is_open = [stop >= _LONGEST if step > 0 else stop <= -_LONGEST for stop, step in zip(end, strides, strict=True)]
    bounds = listed(begin), listed(np.where(is_open, 0, end)), listed(strides)
    return call("STRIDED_SLICE", x, *bounds, end_mask=sum(flag << axis for axis, flag in enumerate(is_open)))


@form(ops.Pad, "PAD", "PADV2", "MIRROR_PAD")
def _pad(ref: Ref) -> BuiltinCall:
    mode, (x, pads), value, axes = ref.as_a(ops.Pad).mode, ref.operands[:2], ref.input(2), ref.input(3)
    at_most_axes(5, x)
    widths = np.zeros((x.rank, 2), np.int64)
    widths[axes_of(axes.ints, x) if axes else slice(None)] = np.reshape(pads.ints, (2, -1)).T
    require(widths.min(initial=0) >= 0, "{} removes no elements", ref)
    if mode == "constant":
        is_zero = value is None or (value.is_const and not value.tensor_type.quant and not any(value.array.tobytes()))
        if (grid := x.tensor_type.quant) and not ref.op.quant:  # PAD fills with the zero point
            require(is_zero and not any(grid.zero_point), "{} pads with the zero point", ref)
        elif grid and value and not is_zero:
            require(value.tensor_type.quant == grid, "{} has the grid of {}", value, x)
        return call("PAD", x, listed(widths)) if is_zero else call("PADV2", x, listed(widths), value)
    if mode == "edge":
        require(widths.max(initial=0) <= 1, "{} repeats the edge at most once", ref)
        return call("MIRROR_PAD", x, listed(widths), mode=SYMMETRIC)
    require(mode == "reflect", "{} does not wrap", ref)
    fits = (not isinstance(size, int) or width < size for size, width in zip(x.shape, widths.max(1), strict=True))
    require(all(fits), "{} reflects at most once", ref)
    return call("MIRROR_PAD", x, listed(widths), mode=0)


@form(ops.Tile, "TILE")
def _tile(ref: Ref) -> BuiltinCall:
    return call("TILE", ref.operands[0], int32(ref.operands[1]))


@form(ops.Expand, "BROADCAST_TO")
def _broadcast_to(ref: Ref) -> BuiltinCall:
    x, target = ref.operands
    at_most_axes(8, ref)
    if (shape := ref.tensor_type.static_shape) is not None:
        return call("BROADCAST_TO", x, listed(shape, target))
    is_result = target.tensor_type.values == ref.shape or (set(x.shape) <= {1} and target.shape == (ref.rank,))
    require(is_result, "{} is the whole shape of the result", target)
    return call("BROADCAST_TO", x, int32(target))


@form(ops.DepthToSpace, "DEPTH_TO_SPACE")
@form(ops.SpaceToDepth, "SPACE_TO_DEPTH")
def _blocks(ref: Ref) -> BuiltinCall:
    attrs = ref.op.attrs
    require(attrs.get("layout") == "NHWC", "the layout of {} is NHWC", ref)
    require(attrs.get("mode", "DCR") == "DCR", "the mode of {} is DCR", ref)
    name = "DEPTH_TO_SPACE" if isinstance(ref.op, ops.DepthToSpace) else "SPACE_TO_DEPTH"
    return call(name, *ref.operands, block_size=attrs["blocksize"])


@form(ops.SpaceToBatchND, "SPACE_TO_BATCH_ND")
@form(ops.BatchToSpaceND, "BATCH_TO_SPACE_ND")
def _batch_blocks(ref: Ref) -> BuiltinCall:
    attrs, name = ref.op.attrs, "SPACE_TO_BATCH_ND" if isinstance(ref.op, ops.SpaceToBatchND) else "BATCH_TO_SPACE_ND"
    require(attrs.get("layout") in ("NHWC", "NWC"), "the layout of {} is NHWC or NWC", ref)
    margins = attrs.get("pads") or attrs.get("crops") or (0, 0) * len(attrs["block"])
    return call(name, *ref.operands, listed(attrs["block"]), listed(np.reshape(margins, (2, -1)).T))


def _from_the_front(indices: Ref, lengths: object) -> Argument:
    """LiteRT stops with an error at a negative index. Those that are constant are counted from the front here."""
    if not indices.is_const or indices.array.min(initial=0) >= 0:
        return int32(indices) if is_for_micro(indices.module) else indices
    require(np.asarray(lengths).dtype.kind == "i", "the sizes that {} counts back from are fixed", indices)
    return listed(np.where(indices.array < 0, indices.array + np.asarray(lengths), indices.array), indices)


@form(ops.Gather, "GATHER")
def _gather(ref: Ref) -> BuiltinCall:
    axis, (x, indices) = ref.as_a(ops.Gather).axis, ref.operands
    return call("GATHER", x, _from_the_front(indices, x.shape[axis]), axis=axis)


@form(ops.GatherND, "GATHER_ND")
def _gather_nd(ref: Ref) -> BuiltinCall:
    x, indices = ref.operands
    require(not ref.as_a(ops.GatherND).batch_dims, "{} has no batch axes", ref)
    depth = indices.shape[-1]
    return call("GATHER_ND", x, _from_the_front(indices, x.shape[:depth] if isinstance(depth, int) else None))


@form(ops.Shape, "SHAPE")
def _shape(ref: Ref) -> BuiltinCall:
    op, (x,) = ref.as_a(ops.Shape), ref.operands
    require(not op.attrs or ref.shape == (x.rank,), "{} gives the whole shape", ref)
    return call("SHAPE", x, out_type=element_code(ref.dtype))


@form(ops.ConstantOfShape, "FILL")
def _fill(ref: Ref) -> BuiltinCall:
    value = ref.as_a(ops.ConstantOfShape).value
    scalar = value.array.reshape(()) if value else np.zeros((), ref.dtype)
    return call("FILL", int32(ref.operands[0]), Constant(Tensor(scalar)))


@form(ops.Range, "RANGE")
def _range(ref: Ref) -> BuiltinCall:
    require(all(x.rank == 0 for x in ref.operands), "the operands of {} are scalars", ref)
    return call("RANGE", *ref.operands)
