"""Builtins that move, pick or generate elements."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce

import numpy as np

from passlens.engine.formats.tflite.operation import Operation, builtin
from passlens.engine.ir import Array, Ref, Tuple, dtypes
from passlens.engine.ops import Rare, SplitV
from passlens.engine.ops.common.axes import axis_in
from passlens.engine.ops.common.staging import as_int64
from passlens.engine.ops.slicing import OPEN_END

SYMMETRIC = 1


def _on_parts(n: Operation, move: Callable[[Ref], Ref]) -> list[Ref]:
    """`move` of the first operand, or of both its parts if it is complex."""
    return [n.b.tuple_(map(move, n.fields(n[0], 2))) if isinstance(n[0].op, Tuple) else move(n[0])]


@builtin("RESHAPE")
def _reshape(n: Operation) -> list[Ref]:
    if n.has(1) and n[1].tensor_type.rank in (1, None):
        target = n.sizes(1)
    else:
        listed = n.listed_option("NewShape")
        target = n.b.const([] if listed == [0] else listed)  # how old files spell a scalar
    values = target.tensor_type.values
    may_be_empty = values is None or not all(isinstance(size, int) and size for size in values)
    return _on_parts(n, lambda x: n.b.Reshape(x, target, allowzero=int(may_be_empty and -1 not in (values or ()))))


@builtin("SQUEEZE")
def _squeeze(n: Operation) -> list[Ref]:
    return _on_parts(n, lambda x: n.b.Squeeze(x, n.listed_option("SqueezeDims") or None))


@builtin("EXPAND_DIMS")
def _expand_dims(n: Operation) -> list[Ref]:
    return _on_parts(n, lambda x: n.b.Unsqueeze(x, n.sizes(1)))


@builtin("TRANSPOSE")
def _transpose(n: Operation) -> list[Ref]:
    perm = n[1].ints
    return _on_parts(n, lambda x: n.b.Transpose(x, perm=tuple(axis_in(axis, len(perm)) for axis in perm)))


def _joinable(n: Operation) -> list[Ref]:
    """The operands as they are stored if all have the result's grid, or else as real numbers."""
    return n.operands if all(x.tensor_type.quant == n.result.quant for x in n.operands) else n.reals


@builtin("CONCATENATION")
def _concatenate(n: Operation) -> Ref:
    return n.b.Concat(*(n.reals if n.activation else _joinable(n)), axis=n.option("Axis"), activation=n.activation)


@builtin("PACK")
def _pack(n: Operation) -> Ref:
    b, axis = n.b, n.option("Axis")
    parts = [b.Unsqueeze(x, [axis]) for x in _joinable(n)]
    return b.Concat(*(b.fold(part) if part.operands[0].is_const else part for part in parts), axis=axis)


@builtin("UNPACK")
def _unpack(n: Operation) -> list[Ref]:
    b, axis, count = n.b, n.option("Axis"), len(n.results)
    parts = b.Split(n[0], axis=axis, outputs=count)
    return [b.Squeeze(b.item(parts, index) if count > 1 else parts, [axis]) for index in range(count)]


@builtin("SPLIT")
def _split(n: Operation) -> Ref:
    return n.b.Split(n[1], axis=n.axis(0), outputs=len(n.results))


@builtin("SPLIT_V")
def _split_by_sizes(n: Operation) -> Ref:
    return SplitV(outputs=len(n.results)).lower(n.b, *n.operands)


@builtin("SLICE")
def _slice(n: Operation) -> Ref:
    b, starts, lengths = n.b, n.sizes(1), n.sizes(2)
    return b.Slice(n[0], starts, n.folded(b.Where(b.Less(lengths, 0), np.int64(OPEN_END), b.Add(starts, lengths))))


@builtin("STRIDED_SLICE")
def _strided_slice(n: Operation) -> Ref:
    b, x, steps = n.b, n[0], n[3].ints
    from_start, to_end, ellipsis, new, shrunk = (
        np.array([n.option(f"{mask}Mask") >> entry & 1 for entry in range(len(steps))], bool)
        for mask in ("Begin", "End", "Ellipsis", "NewAxis", "ShrinkAxis")
    )
    new &= ~ellipsis
    cut = ~(new | ellipsis)
    shrunk &= cut
    # How many axes of the data each entry stands for, and how many of the result.
    taken = np.where(ellipsis, x.rank - cut.sum(), cut) if ellipsis.any() else cut.astype(int)
    given = taken + new - shrunk
    axes, new_axes = taken.cumsum() - taken, given.cumsum() - given
    strides = np.where(shrunk, 1, steps)
    starts = b.Where(from_start, np.where(strides > 0, 0, -1), n.sizes(1))
    ends = b.Add(n.sizes(1), n.sizes(2)) if n.option("Offset") else n.sizes(2)
    ends = b.Where(to_end, np.where(strides > 0, OPEN_END, -OPEN_END), ends)
    if (backward := cut & (strides < 0)).any():
        ends = _backward_ends(n, backward & ~from_start, axes, starts, ends)
    if shrunk.any():
        ends = b.Where(shrunk, b.Where(b.Equal(starts, -1), np.int64(OPEN_END), b.Add(starts, 1)), ends)
    if cut.any():
        bounds = (n.folded(each if cut.all() else b.Gather(each, np.flatnonzero(cut))) for each in (starts, ends))
        x = b.Slice(x, *bounds, axes[cut], strides[cut])
    if shrunk.any():
        x = b.Squeeze(x, axes[shrunk])
    return b.Unsqueeze(x, new_axes[new]) if new.any() else x


def _backward_ends(n: Operation, given: Array, axes: Array, starts: Ref, ends: Ref) -> Ref:
    """`ends`, changed where a backward slice is empty in TFLite and not in ONNX. `given` marks the unmasked starts.

    ONNX moves a start before the front to the first element, and ONNX Runtime reads the greatest int32 as "to the end".
    """
    b, first = n.b, starts.tensor_type.ints
    is_empty = b.Equal(ends, dtypes.integer_range(dtypes.INT32)[1])
    if given.any() and (first is None or (np.array(first)[given] < -1).any()):
        lengths = b.Gather(b.Shape(n[0]), np.where(given, axes, 0))
        is_empty = b.Or(is_empty, b.And(given, b.Less(b.Add(starts, lengths), 0)))
    return b.Where(b.And(is_empty, np.array(n[3].ints) < 0), np.int64(-1), ends)


@builtin("REVERSE_V2")
def _reverse(n: Operation) -> Ref:
    axes = list(n[1].ints)
    return n.b.Slice(n[0], [-1] * len(axes), [-OPEN_END] * len(axes), axes, [-1] * len(axes))


@builtin("REVERSE_SEQUENCE")
def _reverse_sequence(n: Operation) -> Ref:
    """ONNX wants the time and the batch as the first two axes."""
    b, x, leading = n.b, n[0], (n.option("SeqDim"), n.option("BatchDim"))
    perm = (*leading, *(axis for axis in range(x.rank) if axis not in leading))
    if max(leading) == 1:
        attributes = ("batch_axis", leading[1]), ("time_axis", leading[0])
        return b.add(Rare(op_type="ReverseSequence", attributes=attributes), x, n.sizes(1))
    turned = b.add(Rare(op_type="ReverseSequence"), b.Transpose(x, perm=perm), n.sizes(1))
    return b.Transpose(turned, perm=tuple(np.argsort(perm).tolist()))


def _pads(n: Operation) -> Ref:
    return n.folded(n.b.Reshape(n.b.Transpose(as_int64(n.b, n[1]), perm=(1, 0)), [-1]))


@builtin("PAD", "PADV2")
def _pad(n: Operation) -> Ref:
    return n.b.Pad(n.real(0), _pads(n), n.optional(2))


@builtin("MIRROR_PAD")
def _mirror_pad(n: Operation) -> Ref:
    b, x = n.b, n[0]
    if n.option("Mode") != SYMMETRIC:
        return b.Pad(x, _pads(n), mode="reflect")
    widths = n[1].ints
    if max(widths, default=0) <= 1:
        return b.Pad(x, _pads(n), mode="edge")
    for axis, (before, after) in enumerate(zip(widths[::2], widths[1::2], strict=True)):
        front = [b.Slice(x, [before - 1], [-OPEN_END], [axis], [-1])] if before else []
        back = [b.Slice(x, [-1], [-after - 1], [axis], [-1])] if after else []
        x = b.Concat(*front, x, *back, axis=axis) if before or after else x
    return x


@builtin("TILE")
def _tile(n: Operation) -> Ref:
    return n.b.Tile(n[0], n.sizes(1))


@builtin("BROADCAST_TO")
def _broadcast_to(n: Operation) -> Ref:
    return n.b.Expand(n[0], n.sizes(1))


@builtin("BROADCAST_ARGS")
def _broadcast_args(n: Operation) -> Ref:
    b, rank = n.b, max(n[side].static_shape[0] for side in (0, 1))
    left, right = (b.Pad(shape, [rank - shape.static_shape[0], 0], 1.0) for shape in n.operands)
    return b.Where(b.Equal(left, 1), right, left)


@builtin("DEPTH_TO_SPACE", "SPACE_TO_DEPTH")
def _blocks(n: Operation) -> Ref:
    move = n.b.DepthToSpace if n.name == "DEPTH_TO_SPACE" else n.b.SpaceToDepth
    return move(n.real(0), blocksize=n.option("BlockSize"), layout="NHWC")


@builtin("SPACE_TO_BATCH_ND", "BATCH_TO_SPACE_ND")
def _batch_blocks(n: Operation) -> Ref:
    block, margins = n[1].ints, n[2].ints
    move, name = (n.b.SpaceToBatchND, "pads") if n.name == "SPACE_TO_BATCH_ND" else (n.b.BatchToSpaceND, "crops")
    return move(n.real(0), block=block, layout=f"N{'HW'[-len(block) :]}C", **{name: margins[::2] + margins[1::2]})


def _indices(n: Operation, position: int) -> Ref:
    return n[position] if n[position].dtype == dtypes.INT32 else as_int64(n.b, n[position])


@builtin("GATHER")
def _gather(n: Operation) -> Ref:
    b = n.b
    x = n[0]
    indices = _indices(n, 1)
    axis = n.option("Axis")
    batch = n.option("BatchDims")
    batch += indices.rank if batch < 0 else 0
    if not batch:
        return b.Gather(x, indices, axis=axis)
    axis, picks = axis_in(axis, x.rank), indices.rank - batch
    between = list(range(batch, axis))
    if between:
        x = b.Transpose(x, perm=(*range(batch), axis, *between, *range(axis + 1, x.rank)))
    found = b.GatherND(x, b.Unsqueeze(as_int64(b, indices), [-1]), batch_dims=batch)
    perm = (*range(batch), *(each + picks for each in between), *range(batch, batch + picks))
    return b.Transpose(found, perm=(*perm, *range(len(perm), found.rank))) if between else found


@builtin("EMBEDDING_LOOKUP")
def _embedding_lookup(n: Operation) -> Ref:
    quant = n[1].tensor_type.quant
    # Gather moves whole bytes, and keeps one grid.
    as_stored = not n.declared(1).blocks and (not quant or (quant.axis is None and dtypes.bits(quant.dtype) >= 8))
    rows = n.b.Gather(n[1] if as_stored else n.real(1), _indices(n, 0))
    return rows if n.result.quant else n.as_real(rows)


@builtin("GATHER_ND")
def _gather_nd(n: Operation) -> Ref:
    return n.b.GatherND(n[0], as_int64(n.b, n[1]))


def _filled(n: Operation, shape: Ref, value: Ref) -> Ref:
    if value.is_const and not value.tensor_type.quant and value.dtype != dtypes.STRING:
        return n.b.ConstantOfShape(shape, value=n.b.fold(n.b.Reshape(value, [1])).tensor)
    return n.b.Expand(value, shape)


def _zero(n: Operation, like: Ref) -> Ref:
    return n.b.const(0, like.dtype)


@builtin("SCATTER_ND")
def _scatter_nd(n: Operation) -> Ref:
    updates = n.real(1)
    return n.b.ScatterND(_filled(n, n.sizes(2), _zero(n, updates)), as_int64(n.b, n[0]), updates, reduction="add")


@builtin("SPARSE_TO_DENSE")
def _sparse_to_dense(n: Operation) -> Ref:
    b, places, values = n.b, as_int64(n.b, n[0]), n.real(2)
    places = places if places.rank == 2 else n.folded(b.Reshape(places, [-1, 1]))
    if not values.rank:
        values = b.Expand(values, n.folded(b.Shape(places, end=1)))
        values = b.fold(values) if n[2].is_const and places.is_const else values
    return b.ScatterND(_filled(n, n.sizes(1), n.real(3)), places, values)


@builtin("DYNAMIC_UPDATE_SLICE")
def _update_slice(n: Operation) -> Ref:
    b, x, update = n.b, n.real(0), n.real(1)
    inside: list[Ref] = []
    for axis, (whole, part) in enumerate(zip(x.shape, update.shape, strict=True)):
        if whole != part:
            room, length = (n.folded(b.Gather(b.Shape(each), np.int64(axis))) for each in (x, update))
            start = b.Clip(b.Gather(n.sizes(2), np.int64(axis)), 0, n.folded(b.Sub(room, length)))
            wanted = b.Sub(positions_along(n, x, axis), start)
            nearest = b.Clip(wanted, 0, n.folded(b.Sub(length, 1)))
            update = b.Gather(update, nearest, axis=axis)
            inside.append(b.Reshape(b.Equal(wanted, nearest), [-1] + [1] * (x.rank - axis - 1)))
    return b.Where(reduce(b.And, inside), update, x) if inside else update


def positions_along(n: Operation, x: Ref, axis: int, scale: int = 1, less: int = 0, step: int = 1) -> Ref:
    """0, `step`, and so on, below the length of an axis times `scale`, less `less`."""
    b = n.b
    limit = n.folded(b.Sub(b.Mul(b.Gather(b.Shape(x), np.int64(axis)), scale), less))
    return b.Range(np.int64(0), limit, np.int64(step))


@builtin("MATRIX_DIAG", "MATRIX_SET_DIAG")
def _diagonal(n: Operation) -> Ref:
    b = n.b
    if n.name == "MATRIX_DIAG":
        diagonal, others = n.real(0), _zero(n, n.real(0))
        rows = columns = positions_along(n, diagonal, -1)
    else:
        others = n.real(0)
        rows, columns = (positions_along(n, others, axis) for axis in (-2, -1))
        diagonal = n.real(1)
        if diagonal.shape[-1] != others.shape[-1]:  # a wide matrix has columns past the end of its diagonal
            diagonal = b.Gather(diagonal, b.Min(columns, b.Sub(b.Shape(diagonal, start=-1), 1)), axis=-1)
    return b.Where(b.Equal(b.Unsqueeze(rows, [1]), columns), b.Unsqueeze(diagonal, [-2]), others)


@builtin("DILATE")
def _dilate(n: Operation) -> Ref:
    b, x, rank = n.b, n.real(0), n[0].rank
    for axis, factor in enumerate(n[1].ints):
        if factor > 1:
            places = positions_along(n, x, axis, factor, factor - 1)
            is_data = b.Reshape(b.Equal(b.Mod(places, factor), 0), [-1] + [1] * (rank - axis - 1))
            x = b.Where(is_data, b.Gather(x, b.Div(places, factor), axis=axis), n.real(2))
    return x


@builtin("WHERE")
def _where(n: Operation) -> Ref:
    return n.b.Transpose(n.b.NonZero(n[0]), perm=(1, 0))


@builtin("ONE_HOT")
def _one_hot(n: Operation) -> Ref:
    """ONNX's OneHot would count a negative index from the end, where this one gives no hot element."""
    b, indices = n.b, n[0]
    axis = axis_in(n.option("Axis"), indices.rank + 1)
    classes = b.Range(np.int64(0), n.folded(b.Squeeze(n.sizes(1), [0])), np.int64(1))
    if axis < indices.rank:
        classes = b.Unsqueeze(classes, list(range(1, 1 + indices.rank - axis)))
    return b.Where(b.Equal(b.Unsqueeze(as_int64(b, indices), [axis]), classes), n.real(2), n.real(3))


@builtin("SHAPE")
def _shape(n: Operation) -> Ref:
    return n.b.Shape(n.b.item(n[0], 0) if isinstance(n[0].op, Tuple) else n[0])


@builtin("RANK")
def _rank(n: Operation) -> Ref:
    return n.b.Size(n.b.Shape(n[0]))


@builtin("FILL")
def _fill(n: Operation) -> Ref:
    return _filled(n, n.sizes(0), n[1])


@builtin("ZEROS_LIKE")
def _zeros_like(n: Operation) -> Ref:
    return _filled(n, n.b.Shape(n[0]), _zero(n, n.real(0)))


@builtin("RANGE")
def _range(n: Operation) -> Ref:
    return n.b.Range(*n.operands)
