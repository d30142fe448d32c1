"""How an operator computes a strip of its result, which is a range of one axis, from strips of its operands."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import singledispatch
from typing import Any, TypeAlias

import numpy as np

from passlens.engine import ops
from passlens.engine.ir import Builder, Operator, Ref, Tensor, dtypes, fields_of, known, require, sizes
from passlens.engine.ops.common.windows import pads_of
from passlens.engine.ops.kernels.windows import SlidingWindow

#: The first index of a strip and the one after its last.
Rows: TypeAlias = tuple[int, int]
Operands: TypeAlias = Sequence[Ref | None]
_SAME_ROWS = SlidingWindow(1, 1, 1, 0, 0)
#: The ways of a nearest Resize that repeat each element, if the scale is whole.
_REPEATING = {("asymmetric", "floor"), ("half_pixel", "round_prefer_floor"), ("half_pixel", "round_prefer_ceil")}


@dataclass(frozen=True)
class Access:
    """What a strip of a result needs of the operands."""

    #: By position, the axis of each operand that is read in strips. The others are read whole.
    axes: Mapping[int, int]
    #: How the rows of the result slide over those of the operands.
    window: SlidingWindow = _SAME_ROWS
    #: How many rows of the result each position of the window gives.
    grain: int = 1
    #: Stages the strip, given its operands, its length, and the window with the padding that it needs.
    rebuild: Callable[[Builder, Operands, int, SlidingWindow], Ref] | None = None
    #: Whether a Pad stands before each strip.
    is_padded_apart: bool = False
    #: By how much that Pad's other axes enlarge the strip.
    widening: float = 1
    #: How many more rows are computed for each strip, and sliced off.
    spare_rows: int = 0

    def computed(self, rows: Rows) -> Rows:
        """The rows that must be computed to have these."""
        return rows[0] - rows[0] % self.grain, rows[1] + -rows[1] % self.grain

    def reach(self, rows: Rows) -> Rows:
        """The rows of an operand that these need. They may stick out into the padding."""
        window = self.window
        start, last = rows[0] // self.grain * window.stride, (rows[1] // self.grain - 1) * window.stride
        return start - window.before, last - window.before + window.span


def access_of(ref: Ref, axis: int, pads_freely: bool) -> Access:
    """How a node is split along an axis of its results. Refuses if it cannot be."""
    op = ref.op
    require(op.computes and op.transparent, "{} [is|is not] an operator that passes may change", ref)
    require(op.outputs == 1 or isinstance(op, ops.Split), "{} [has|does not have] one result", ref)
    length = shape_of(ref)[axis]
    fixed = "axis {} of {} [has a fixed length|has no fixed length (fixing the sizes of the inputs may help)]"
    require(isinstance(length, int), fixed, axis, ref, found=length)
    access = _access(op, ref, axis, pads_freely)
    for position, along in access.axes.items():
        x = known(ref.input(position), "{} [has|lacks] its operand {}", ref, position)
        require(isinstance(x.shape[along], int), fixed, along, x, found=x.shape[along])
        quant = x.tensor_type.quant
        require(not quant or quant.axis is None, "{} [has one scale|has a scale for each channel]", x)
    return access


def shape_of(ref: Ref) -> tuple[Any, ...]:
    """The shape of a node's first result."""
    shape = getattr(fields_of(ref.type)[0], "shape", None) if ref.op.outputs else None
    return known(shape, "the rank of {} [is|is not] known", ref)


def _apart_from(ref: Ref, axis: int, mixed: Sequence[int]) -> None:
    rank = len(shape_of(ref))
    require(axis not in [each % rank for each in mixed], "{} [does not work|works] across its axis {}", ref, axis)


def _broadcast(ref: Ref, axis: int, positions: Sequence[int] | None = None) -> dict[int, int]:
    """The axis of each operand that broadcasts to this one of the result, unless that stretches it."""
    rank, inputs = ref.rank, ref.inputs
    operands = ((at, x) for at, x in enumerate(inputs) if x and (positions is None or at in positions))
    return {at: along for at, x in operands if (along := axis - rank + x.rank) >= 0 and x.shape[along] != 1}


def _plain_axis(ref: Ref, axis: int) -> int:
    """Where an axis is in ONNX's order."""
    way = ref.as_a(ops.LaidOut).result_way()
    return known(way.perm, "the layout of {} has [no blocks|blocks]", ref)[axis] if way else axis


@singledispatch
def _access(op: Operator, ref: Ref, axis: int, pads_freely: bool) -> Access:
    require(op.pointwise, "{} [can|cannot] be computed in strips", ref)
    return Access(_broadcast(ref, axis))


@_access.register(ops.Exponentials)
@_access.register(ops.LpNormalization)
def _along_one_axis(op: Any, ref: Ref, axis: int, _: bool) -> Access:
    _apart_from(ref, axis, [op.axis])
    return Access({0: axis})


@_access.register(ops.Concat)
@_access.register(ops.Split)
def _joining(op: Any, ref: Ref, axis: int, _: bool) -> Access:
    _apart_from(ref, axis, [op.axis])
    return Access(dict.fromkeys(range(len(ref.inputs) if isinstance(op, ops.Concat) else 1), axis))


@_access.register(ops.LayerNormalization)
@_access.register(ops.RMSNormalization)
def _over_last_axes(op: Any, ref: Ref, axis: int, _: bool) -> Access:
    _apart_from(ref, axis, range(op.axis % ref.rank, ref.rank))
    return Access(_broadcast(ref, axis))


@_access.register
def _batch_normalisation(op: ops.BatchNormalization, ref: Ref, axis: int, _: bool) -> Access:
    require(not op.training_mode and _plain_axis(ref, axis) != 1, "{} [is|is not] pointwise along axis {}", ref, axis)
    return Access({0: axis})


@_access.register
def _quantisation(op: ops.LinearQuantisation, ref: Ref, axis: int, _: bool) -> Access:
    if ref.operands[1].tensor_type.size != 1:
        require(not op.block_size, "{} [has no|has] blocks", ref)
        _apart_from(ref, axis, [op.axis])
    return Access({0: axis})


@_access.register
def _reduction(op: ops.Reduction, ref: Ref, axis: int, _: bool) -> Access:
    rank, given = ref.operands[0].rank, ref.input(1)
    reduced = op.reduced_axes(rank, given.ints if given else ())
    along = axis if op.keepdims else [each for each in range(rank) if each not in reduced][axis]
    require(along not in reduced, "{} [does not work|works] across its axis {}", ref, axis)
    return Access({0: along})


@_access.register
def _transpose(op: ops.Transpose, ref: Ref, axis: int, _: bool) -> Access:
    return Access({0: op.order(ref.rank)[axis]})


@_access.register
def _slice(op: ops.Slice, ref: Ref, axis: int, _: bool) -> Access:
    cuts = known(op.cuts(ref.rank, *ref.input_types[1:]), "the axes of {} [are|are not] known", ref)
    _apart_from(ref, axis, list(cuts))
    return Access({0: axis})


@_access.register
def _gather(op: ops.Gather, ref: Ref, axis: int, _: bool) -> Access:
    table, indices = ref.operands
    along = axis - op.axis % table.rank
    require(0 <= along < indices.rank, "axis {} of {} [is|is not] one of its indices", axis, ref)
    return Access({1: along})


@_access.register
def _matmul(op: ops.MatMul, ref: Ref, axis: int, _: bool) -> Access:
    left, right = ref.operands
    require(min(left.rank, right.rank) >= 2, "both operands of {} [are|are not] matrices", ref)
    return Access(_broadcast(ref, axis, {ref.rank - 2: [0], ref.rank - 1: [1]}.get(axis)))


@_access.register
def _gemm(op: ops.Gemm, ref: Ref, axis: int, _: bool) -> Access:
    factor = {1: 0 if op.transB else 1} if axis else {0: 1 if op.transA else 0}
    return Access(factor | _broadcast(ref, axis, [2]))


@_access.register
def _attention(op: ops.Attention, ref: Ref, axis: int, _: bool) -> Access:
    q, k, _v, mask, *others = *ref.inputs, None
    assert q and k
    require(not any(others), "{} [has no|has a] past or lengths", ref)
    _apart_from(ref, axis, [-1])
    if is_rows := axis == ref.rank - 2:
        is_placed = op.is_causal or max(op.left_window_size, op.right_window_size) >= 0
        require(not is_placed, "what a query of {} sees [does not depend|depends] on its position", ref)
    elif axis:
        is_plain = q.shape[1] == k.shape[1] and not (op.q_num_heads or op.kv_num_heads)
        require(is_plain, "[each|not each] head of {} has keys of its own", ref)
    axes = dict.fromkeys([0] if is_rows else [0, 1, 2], axis)
    if mask and (along := mask.rank - (2 if is_rows else 4 - axis)) >= 0 and mask.shape[along] != 1:
        axes[3] = along
    return Access(axes)


@_access.register
def _reshape(op: ops.Reshaping, ref: Ref, axis: int, _: bool) -> Access:
    old, new = ref.operands[0].shape, shape_of(ref)
    outer = sizes.product(new[:axis])
    starts = (at for at, size in enumerate(old) if size != 1 and sizes.product(old[:at]) == outer)
    along = known(next(starts, None), "axis {} of {} [starts|does not start] where one of its operand does", axis, ref)
    was, now = old[along], new[axis]
    is_regular = isinstance(was, int) and min(was, now) > 0 and max(was, now) % min(was, now) == 0
    require(is_regular, "axis {} of {} [divides or joins|neither divides nor joins] axes of its operand", axis, ref)
    assert isinstance(was, int)
    open_sizes = [at for at, size in enumerate(new) if not isinstance(size, int)]
    copied = [at for at in open_sizes if old[at : at + 1] == new[at : at + 1]]
    require(len(open_sizes) - len(copied) < 2, "the shape of a strip of {} [is|is not] a constant", ref)
    require(0 not in new, "{} [is not|is] empty", ref)
    shape = [0 if at in copied else -1 if at in open_sizes else size for at, size in enumerate(new)]

    def rebuild(b: Builder, operands: Operands, length: int, _: SlidingWindow) -> Ref:
        return b.add(ops.Reshape(quant=op.quant), operands[0], [*shape[:axis], length, *shape[axis + 1 :]])

    stride = max(was // now, 1)
    return Access({0: along}, SlidingWindow(stride, stride, 1, 0, 0), max(now // was, 1), rebuild)


@_access.register
def _pad(op: ops.Pad, ref: Ref, axis: int, _: bool) -> Access:
    widths = op.widths(ref.rank, ref.operands[1].tensor_type, *ref.input_types[3:])
    require(all(isinstance(n, int) for pair in widths for n in pair), "the pads of {} [are|are not] constant", ref)
    if widths[axis] == (0, 0):
        return Access({0: axis})
    require(op.mode == "constant" and min(widths[axis]) >= 0, "{} [adds|does not add] a constant", ref)

    def rebuild(b: Builder, operands: Operands, _: int, window: SlidingWindow) -> Ref:
        own = [*widths[:axis], (window.before, window.after), *widths[axis + 1 :]]
        return b.like(ref, operands[0], [pair[side] for side in (0, 1) for pair in own], *operands[2:3])

    return Access({0: axis}, SlidingWindow(1, 1, 1, *widths[axis]), rebuild=rebuild)


@_access.register
def _resize(op: ops.Resize, ref: Ref, axis: int, _: bool) -> Access:
    x, plain, given = ref.operands[0], _plain_axis(ref, axis), ref.input(3)
    given = given if given and given.tensor_type.size else None
    named = [each % ref.rank for each in op.axes or range(ref.rank)]
    was, now = x.shape[axis], shape_of(ref)[axis]
    way = op.coordinate_transformation_mode.removeprefix("pytorch_"), op.nearest_mode
    grain = now // was if isinstance(was, int) and was and not now % was else 0
    repeats = grain and op.mode == "nearest" and way in _REPEATING and op.keep_aspect_ratio_policy == "stretch"
    if repeats and not given and plain in named:
        repeats = ref.inputs[2] is not None and ref.inputs[2].array[named.index(plain)] == grain
    require(repeats, "{} [repeats|does not just repeat] each element along axis {}", ref, axis)
    if not given or plain not in named:
        return Access({0: axis}, grain=grain)
    lengths = given.ints

    def rebuild(b: Builder, operands: Operands, length: int, _: SlidingWindow) -> Ref:
        return b.like(ref, *operands[:3], [length if at == plain else n for at, n in zip(named, lengths, strict=True)])

    return Access({0: axis}, grain=grain, rebuild=rebuild)


@_access.register
def _windowed(op: ops.Windowed, ref: Ref, axis: int, pads_freely: bool) -> Access:
    x, spatial = ref.operands[0], _plain_axis(ref, axis) - 2
    require(spatial != -1, "axis {} of {} [is not|is] that of the channels", axis, ref)
    if spatial == -2:
        return Access({0: axis})
    extents: Any = op.kernel_shape
    if isinstance(op, ops.Convolution) and not extents:
        extents = op.plain_shape(op.weight_position, ref.operands[op.weight_position].static_shape)[2:]
    lengths: Any = op.plain_shape(0, x.shape)[2:]
    follows_lengths = op.pads_to_same or (isinstance(op, ops.ConvTranspose) and op.output_shape)
    require(not follows_lengths or all(type(n) is int for n in lengths), "the padding of {} [is|is not] known", ref)
    windows = op.windows(lengths, extents)
    window = windows[spatial]
    if isinstance(op, ops.ConvTranspose):
        tiles = window.span == window.size == window.stride and shape_of(ref)[axis] == lengths[spatial] * window.stride
        is_plain = tiles and not (op.output_shape or window.before or window.after)
        require(is_plain, "the windows of {} [lie|do not lie] side by side", ref)
        return Access({0: axis}, grain=window.stride)
    is_padded = any(pads_of(windows))
    is_apart = is_padded and not pads_freely
    if isinstance(op, ops.Pool):  # runtimes differ on such pools
        require(not (is_padded and set(op.dilations) - {1}), "{} [is not|is] both padded and dilated", ref)
        require(not op.ceil_mode or pads_freely, "the windows of {} [stay|do not stay] within its padding", ref)
    takes_pad = isinstance(op, ops.Conv | ops.MaxPool)
    if is_apart and op.pads_to_same and (window.stride > 1 or not takes_pad):
        return _with_spare_rows(ref, axis, window, lengths[spatial])
    require(takes_pad or not is_apart, "the target [can|cannot] pad a strip of {}", ref)

    def rebuild(b: Builder, operands: Operands, _: int, own: SlidingWindow) -> Ref:
        strip, *others = operands
        pads = pads_of([*windows[:spatial], own, *windows[spatial + 1 :]])
        if is_apart and any(pads):
            assert strip
            strip, pads = _padded(b, ref, strip, pads), ()
        return b.like(ref, strip, *others, auto_pad="NOTSET", pads=pads if any(pads) else ())

    across = [(n, each) for n, each in zip(lengths, windows, strict=True) if each is not window and type(n) is int]
    widening = math.prod(1 + (each.before + each.after) / max(n, 1) for n, each in across)
    return Access({0: axis}, window, 1, rebuild, is_apart, widening)


def _with_spare_rows(ref: Ref, axis: int, window: SlidingWindow, length: int) -> Access:
    """The operator keeps its SAME padding, on a strip so much longer that only rows to be dropped meet false padding.

    That spares a padded copy of the operand, which a stride makes larger than the result.
    """
    stride = window.stride
    before = window.before + -window.before % stride
    end = window.span - window.before
    end += (length - end) % stride  # SAME pads alike if the lengths differ by whole strides

    def rebuild(b: Builder, operands: Operands, rows: int, own: SlidingWindow) -> Ref:
        strip, start = b.like(ref, *operands), (before - own.before) // stride
        return strip if strip.shape[axis] == rows else b.Slice(strip, [start], [start + rows], [axis])

    spare = -(-(before + end) // stride) - 1
    return Access({0: axis}, SlidingWindow(before + end, stride, 1, before, end), rebuild=rebuild, spare_rows=spare)


def _padded(b: Builder, ref: Ref, x: Ref, pads: Sequence[int]) -> Ref:
    """`x` with the padding that `ref` would have given it: real zeros, or for a MaxPool the least value."""
    spatial, quant, fill = x.rank - 2, x.tensor_type.quant, None
    plain = [_plain_axis(ref, axis) for axis in range(x.rank)]
    widths = [pads[side * spatial + axis - 2] if axis >= 2 else 0 for side in (0, 1) for axis in plain]
    if isinstance(ref.op, ops.MaxPool):
        fill = Tensor(np.array(-np.inf if dtypes.is_float(x.dtype) else np.iinfo(x.dtype).min, x.dtype), quant)
    return b.add(ops.Pad(quant=quant), x, widths, fill)
