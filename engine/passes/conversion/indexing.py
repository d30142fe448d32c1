"""Picking and scattering by indices. ONNX counts a negative index from the end, and TFLite refuses it."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from passlens.engine import ops
from passlens.engine.analysis.ranges import is_not_negative, range_of
from passlens.engine.formats.tflite.forms.computed import is_zeros
from passlens.engine.ir import Ref, dtypes, known, require
from passlens.engine.ops.common.staging import as_int64, cast, size_of, sizes_of
from passlens.engine.passes.conversion.lowering import comes_from_flatbuffer, lowers, require_builtin
from passlens.engine.passes.conversion.staging import along, as_scalar, length_of, positions, reshaped, sliced, wrapped
from passlens.engine.rewrite import Rewriter, op, rule


def _from_the_front(b: Rewriter, indices: Ref, lengths: Ref) -> Ref:
    return indices if is_not_negative(indices) else wrapped(b, indices, cast(b, lengths, indices.dtype))


def _indexed_lengths(b: Rewriter, x: Ref, indices: Ref, first: int = 0) -> Ref:
    """The lengths of the axes that the last axis of `indices` has a coordinate for."""
    depth = known(
        indices.shape[-1] if isinstance(indices.shape[-1], int) else None, "the depth of {} is known", indices
    )
    axes = range(first, first + depth)
    if all(isinstance(x.shape[axis], int) for axis in axes):
        return b.const([x.shape[axis] for axis in axes])
    return b.Gather(b.Shape(x), list(axes))


def differs_from_builtin(ref: Ref) -> bool:
    """Whether it has the form of a builtin, and may be given operands that ONNX takes and the builtin refuses."""
    if not isinstance(ref.op, ops.Gather | ops.GatherND | ops.Range) or comes_from_flatbuffer(ref.module):
        return False
    return _may_run_backwards(*ref.operands) if isinstance(ref.op, ops.Range) else not is_not_negative(ref.operands[1])


def _may_run_backwards(start: Ref, limit: Ref, step: Ref) -> bool:
    """Whether the limit of a Range may lie on the wrong side of its start."""
    if isinstance(limit.op, ops.Where) and all(start in each.operands for each in limit.operands[1:]):
        return False
    if not step.is_const:
        return True
    low, high, keeper = (start, limit, ops.Max) if step.scalar > 0 else (limit, start, ops.Min)
    return not (isinstance(limit.op, keeper) and start in limit.operands) and range_of(low)[1] > range_of(high)[0]


@rule(op.Range("start", "limit", "step").any_attrs(), proves_shape=True)
def keep_range_forwards(b: Rewriter, root: Ref, start: Ref, limit: Ref, step: Ref) -> Ref:
    """A Range whose limit may lie before its start is made empty then, where the builtin would fail."""
    require(differs_from_builtin(root), "{} [may|cannot] lie before {}", limit, start)
    require(b.target.has(ops.Range), "the target {} [has|lacks] RANGE", b.target)
    require(limit.rank <= 1, "{} [is|is not] one number", limit)
    if step.is_const:
        return b.like(root, start, (b.Max if step.scalar > 0 else b.Min)(limit, start), step)
    return b.like(root, start, b.Where(b.Greater(step, 0), b.Max(limit, start), b.Min(limit, start)), step)


@rule(op["Gather", "GatherND"]("x", "indices").any_attrs(), proves_shape=True)
def count_indices_from_the_front(b: Rewriter, root: Ref, x: Ref, indices: Ref) -> Ref:
    """An index that may be negative is taken modulo the length of its axis."""
    require(differs_from_builtin(root), "{} [may hold a|holds no] negative index", indices)
    if isinstance(root.op, ops.Gather):
        lengths = length_of(b, x, root.op.axis)
    else:
        lengths = _indexed_lengths(b, x, indices, root.as_a(ops.GatherND).batch_dims)
    counted = _from_the_front(b, indices, lengths)
    require(is_not_negative(counted), "the length of the indexed axis [is|is not] known to be a size")
    return b.like(root, x, b.fold(counted) if indices.is_const and lengths.is_const else counted)


def _coordinates(b: Rewriter, like: Ref, columns: Sequence[Ref]) -> Ref:
    """For each element of `like`, the value of each column at its place, along a new last axis."""
    shape = b.const(list(like.shape)) if like.tensor_type.static_shape is not None else b.Shape(like)
    whole = [each if each.shape == like.shape else b.Expand(each, shape) for each in columns]
    return b.Concat(*(b.Unsqueeze(as_int64(b, each), [like.rank]) for each in whole), axis=like.rank)


def _element_coordinates(b: Rewriter, x: Ref, indices: Ref, axis: int) -> Ref:
    picked = _from_the_front(b, indices, length_of(b, x, axis))
    return _coordinates(b, indices, [picked if a == axis % x.rank else positions(b, indices, a) for a in range(x.rank)])


@lowers(ops.GatherElements)
def gather_by_coordinates(b: Rewriter, root: Ref, x: Ref, indices: Ref) -> Ref:
    """GatherElements becomes a GatherND, with a coordinate for every axis."""
    return b.GatherND(x, _element_coordinates(b, x, indices, root.as_a(ops.GatherElements).axis))


@lowers(ops.ScatterElements)
def scatter_by_coordinates(b: Rewriter, root: Ref, x: Ref, indices: Ref, updates: Ref) -> Ref:
    """ScatterElements becomes a ScatterND, with a coordinate for every axis."""
    scatter = root.as_a(ops.ScatterElements)
    return b.ScatterND(x, _element_coordinates(b, x, indices, scatter.axis), updates, reduction=scatter.reduction)


@lowers(ops.GatherND)
def index_batch_axes(b: Rewriter, root: Ref, x: Ref, indices: Ref) -> Ref:
    """The batch axes of a GatherND get coordinates of their own."""
    batch = root.as_a(ops.GatherND).batch_dims
    require(batch, "{} [has|has no] batch axes", root)
    row = b.Gather(indices, 0, axis=-1)
    leading = _coordinates(b, row, [positions(b, row, axis) for axis in range(batch)])
    return b.GatherND(x, b.Concat(leading, as_int64(b, indices), axis=-1))


@lowers(ops.ScatterND)
def scatter_by_gathering(b: Rewriter, root: Ref, x: Ref, indices: Ref, updates: Ref) -> Ref:
    """A ScatterND with constant indices picks each row from the data or from the updates."""
    require(root.as_a(ops.ScatterND).reduction == "none", "{} [replaces|does not replace] elements", root)
    places, shape = indices.array, x.static_shape
    outer, row = shape[: places.shape[-1]], shape[places.shape[-1] :]
    require(((places >= np.negative(outer)) & (places < outer)).all(), "{} [lies|does not lie] in the data", indices)
    sources = np.arange(math.prod(outer), dtype=np.int32).reshape(outer)
    numbers = sources.size + np.arange(math.prod(places.shape[:-1])).reshape(places.shape[:-1])
    sources[tuple(np.moveaxis(places, -1, 0))] = numbers
    return b.Gather(b.Concat(b.Reshape(x, [-1, *row]), b.Reshape(updates, [-1, *row]), axis=0), sources)


@lowers(ops.ScatterND)
def scatter_into_zeros(b: Rewriter, root: Ref, x: Ref, indices: Ref, updates: Ref) -> Ref:
    """A ScatterND that adds becomes one that adds into zeros, as the builtin does, and an Add."""
    reduction = root.as_a(ops.ScatterND).reduction
    require(reduction == "add", "{} [adds|does not add]", root, found=reduction)
    require(not (is_zeros(x) and is_not_negative(indices)), "{} [does not add|adds] into zeros", root)
    places = _from_the_front(b, indices, _indexed_lengths(b, x, indices))
    shape = b.const(list(x.shape)) if x.tensor_type.static_shape is not None else b.Shape(x)
    made = b.ScatterND(_zeros(b, shape, x.dtype), places, updates, reduction="add")
    require_builtin(b, made)
    return b.Add(x, made)


@lowers(ops.ScatterND)
def scatter_by_sorting(b: Rewriter, root: Ref, x: Ref, indices: Ref, updates: Ref) -> Ref:
    """A ScatterND that replaces picks each row from the data or from the last update that names it."""
    require(root.as_a(ops.ScatterND).reduction == "none", "{} [replaces|does not replace] elements", root)
    lengths = _indexed_lengths(b, x, indices)
    (depth,), shape = lengths.static_shape, sizes_of(b, x)
    places = b.Reshape(_from_the_front(b, as_int64(b, indices), lengths), [-1, depth])
    keys = b.Gather(places, 0, axis=1)
    for axis in range(1, depth):
        keys = b.Add(b.Mul(keys, b.Gather(lengths, axis)), b.Gather(places, axis, axis=1))
    # Sorting brings equal keys together, in their order. The builtin can only add, so all but the last add 0.
    ordered = b.TopKV2(b.Cast(keys, to=dtypes.INT32), length_of(b, keys, 0))
    keys, numbers = b.item(ordered, 0), b.Add(b.item(ordered, 1), 1)
    is_repeated = b.Equal(keys, sliced(b, b.Concat(keys, np.array([-1], np.int32), axis=0), 0, 1))
    winners = b.Where(is_repeated, np.int32(0), numbers)
    rows = reshaped(b, x, [math.prod(shape[:depth]), *shape[depth:]])
    count = length_of(b, rows, 0)
    zeros = _zeros(b, b.Unsqueeze(count, [0]), dtypes.INT32)
    sources = as_int64(b, b.ScatterND(zeros, b.Unsqueeze(b.Max(keys, 0), [1]), winners, reduction="add"))
    sources = b.Where(b.Greater(sources, 0), b.Add(sources, b.Sub(count, 1)), b.Range(0, count, 1))
    both = b.Concat(rows, reshaped(b, updates, [size_of(b, places, 0), *shape[depth:]]), axis=0)
    return reshaped(b, b.Gather(both, b.Max(sources, 0)), shape)


def _zeros(b: Rewriter, shape: Ref, dtype: dtypes.DType) -> Ref:
    return b.ConstantOfShape(shape, value=b.const([0], dtype).tensor)


@lowers(ops.OneHot)
def one_hot_as_choice(b: Rewriter, root: Ref, indices: Ref, depth: Ref, values: Ref) -> Ref:
    """OneHot compares each index with every class."""
    axis, count = root.as_a(ops.OneHot).axis % root.rank, cast(b, as_scalar(b, depth), dtypes.INT64)
    picked = b.Unsqueeze(cast(b, indices, dtypes.INT64), [axis])
    picked = picked if is_not_negative(picked) else b.Where(b.Less(picked, 0), b.Add(picked, count), picked)
    is_hot = b.Equal(picked, along(b, b.Range(0, count, 1), axis, root.rank))
    return b.Where(is_hot, b.Gather(values, 1), b.Gather(values, 0))


@lowers(ops.Compress)
def compress_as_gather(b: Rewriter, root: Ref, x: Ref, condition: Ref) -> Ref:
    """Compress picks the positions at which its condition holds."""
    axis = root.as_a(ops.Compress).axis
    x = b.Reshape(x, [-1]) if axis is None else x
    if condition.shape != (x.shape[axis or 0],):
        condition = b.Slice(condition, [0], b.Unsqueeze(length_of(b, x, axis or 0), [0]))
    return b.Gather(x, b.Reshape(b.NonZero(condition), [-1]), axis=axis or 0)


RULES = (
    count_indices_from_the_front,
    keep_range_forwards,
    gather_by_coordinates,
    scatter_by_coordinates,
    index_batch_axes,
    scatter_by_gathering,
    scatter_into_zeros,
    scatter_by_sorting,
    one_hot_as_choice,
    compress_as_gather,
)
