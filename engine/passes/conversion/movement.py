"""Operators that move, pad or generate elements."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from passlens.engine import ops
from passlens.engine.analysis.ranges import fits_int32, is_not_negative
from passlens.engine.formats.tflite.micro_kernels import MOST_JOINED, is_for_micro
from passlens.engine.ir import (
    Item,
    Node,
    Ref,
    Refusal,
    Tensor,
    TensorType,
    Tuple,
    dtypes,
    encloses,
    known,
    require,
    sizes,
)
from passlens.engine.ir.regions import under_lets
from passlens.engine.ir.tensor import Derivation
from passlens.engine.ops.common.staging import as_int64, cast, raised_to_rank
from passlens.engine.ops.movement import pad_widths
from passlens.engine.passes.conversion.lowering import comes_from_flatbuffer, lowers, require_builtin
from passlens.engine.passes.conversion.staging import length_of, positions, sliced, wrapped
from passlens.engine.rewrite import Rewriter, any_node, rule


def _is_empty(type_: object) -> bool:
    return isinstance(type_, TensorType) and type_.static_shape is not None and type_.size == 0


def touches_empty_tensor(nodes: Mapping[int, Node], node: Node) -> bool:
    return _is_empty(node.type) or any(id and _is_empty(nodes[id].type) for id in node.inputs[:1])


@rule(
    any_node(
        lambda kind: kind.computes and kind.transparent,
        touches_empty_tensor,
        "{} [reads or gives|neither reads nor gives] an empty tensor",
    ),
    proves_shape=True,
)
def fold_empty_tensor(b: Rewriter, root: Ref) -> Ref | None:
    """What is empty, or follows from empty tensors alone, becomes a constant. Many kernels refuse empty tensors."""
    require(not root.has_effect, "{} has [no|a] side effect", root)
    if root.tensor_type.size == 0:
        return b.const(np.empty(root.static_shape, root.dtype))
    tensors = [
        x and (Tensor(np.empty(x.static_shape, x.dtype)) if _is_empty(x.type) else x.tensor) for x in root.inputs
    ]
    try:
        with np.errstate(all="ignore"):  # unlike `fold`, this keeps the infinity that is the maximum of nothing
            return b.const(np.asarray(Derivation(root.op, tuple(tensors)).evaluate(), root.dtype))  # type: ignore[arg-type]
    except (ValueError, LookupError) as error:
        raise Refusal("{} [can|cannot] be evaluated", root, found=error) from error


@rule(
    any_node(
        lambda kind: kind is ops.Concat,
        lambda nodes, node: any(_is_empty(nodes[id].type) for id in node.inputs),
        "{} [has an|has no] empty operand",
    ),
    proves_shape=True,
)
def drop_empty_parts(b: Rewriter, root: Ref) -> Ref:
    """A Concat loses its empty operands."""
    parts = known([x for x in root.operands if not _is_empty(x.type)] or None, "{} [is not|is] empty", root)
    return b.like(root, *parts)


def _has_data_dependent_size(nodes: Mapping[int, Node], node: Node) -> bool:
    return any(sizes.unknowns(size) for size in getattr(node.type, "shape", None) or ())


@rule(
    any_node(
        lambda kind: kind is Item or (kind.computes and not kind.pointwise and kind is not ops.Concat),
        _has_data_dependent_size,
        "the size of {} [depends|does not depend] on the data",
    ),
    proves_shape=True,
)
def copy_output_that_may_be_empty(b: Rewriter, root: Ref) -> Ref:
    """An output whose size depends on the data is copied. LiteRT's Python API fails on an empty one that is not."""
    main = b.module.main
    result = under_lets(main.operands[-1])
    is_output = root in (result.operands if isinstance(result.op, Tuple) else [result])
    require(is_output and not comes_from_flatbuffer(b.module), "{} [is|is not] an output of an ONNX model", root)
    copy = b.Concat(root, axis=0)
    require_builtin(b, copy)
    return copy


@lowers(ops.Transpose)
def drop_scalar_transpose(b: Rewriter, root: Ref, x: Ref) -> Ref:
    """The Transpose of a scalar is removed."""
    require(x.rank == 0, "{} [is|is not] a scalar", x)
    return x


@lowers(ops.Pad)
def crop_by_slicing(b: Rewriter, root: Ref, x: Ref, pads: Ref, fill: Ref | None = None, *_: Ref) -> Ref:
    """Negative pads become a Slice."""
    widths = pad_widths(root)
    require(min(pads.ints, default=0) < 0, "{} [crops|does not crop]", root)
    outward = [max(width[end], 0) for end in (0, 1) for width in widths]
    crops_first = root.as_a(ops.Pad).mode != "constant"
    x = b.like(root, x, outward, fill) if any(outward) and not crops_first else x
    for axis, (before, after) in enumerate(widths):
        if min(before, after) < 0:
            x = sliced(b, x, axis, max(-before, 0), *([after] if after < 0 else []))
    return b.like(root, x, outward, fill) if any(outward) and crops_first else x


@lowers(ops.Pad)
def pad_every_axis(b: Rewriter, root: Ref, x: Ref, pads: Ref, fill: Ref | None = None, axes: Ref | None = None) -> Ref:
    """A Pad that names its axes gets pads for all of them."""
    named = [axis % x.rank for axis in known(axes, "{} [names|does not name] its axes", root).ints]
    places = [
        named.index(a) + end * len(named) if a in named else 2 * len(named) for end in (0, 1) for a in range(x.rank)
    ]
    return b.like(root, x, b.Gather(b.Concat(pads, [0], axis=0), places), fill)


@lowers(ops.Pad)
def pad_by_gathering(b: Rewriter, root: Ref, x: Ref, pads: Ref, *_: Ref | None) -> Ref:
    """A Pad that repeats elements picks them, one axis at a time."""
    mode = root.as_a(ops.Pad).mode
    require(mode != "constant" and min(pads.ints, default=0) >= 0, "{} [repeats|does not repeat] elements", root)
    for axis, (before, after) in enumerate(pad_widths(root)):
        if before or after:
            length = length_of(b, x, axis)
            places, last = b.Range(-before, b.Add(length, after), 1), b.Sub(length, 1)
            if mode == "reflect":
                places = b.Sub(last, b.Abs(b.Sub(b.Mod(places, b.Max(b.Mul(last, 2), 1)), last)))
            places = wrapped(b, places, length) if mode == "wrap" else b.Min(b.Max(places, 0), last)
            x = b.Gather(x, places, axis=axis)
    return x


@lowers(ops.Pad)
def crop_by_computed_slice(b: Rewriter, root: Ref, x: Ref, pads: Ref, fill: Ref | None = None, *axes: Ref) -> Ref:
    """Computed pads that may be negative become a Pad by those that are not, and a Slice."""
    is_open = pads.tensor_type.ints is None and not is_not_negative(pads) and not axes
    require(is_open and root.as_a(ops.Pad).mode == "constant", "{} [may|cannot] crop by computed pads", root)
    whole, crops = b.like(root, x, b.Max(pads, 0), fill), b.Min(pads, 0)
    return b.Slice(whole, b.Neg(sliced(b, crops, 0, 0, x.rank)), b.Add(b.Shape(whole), sliced(b, crops, 0, x.rank)))


@lowers(ops.Slice)
def bound_every_axis(b: Rewriter, root: Ref, x: Ref, starts: Ref, ends: Ref, *_: Ref | None) -> Ref:
    """A Slice with computed bounds gets bounds for every axis, within the range of int32."""
    cuts = known(ops.Slice.cuts(x.rank, *root.input_types[1:]), "the axes of {} [are|are not] known", root)
    steps = [cuts[axis].step if axis in cuts else 1 for axis in range(x.rank)]
    require(all(isinstance(step, int) and step > 0 for step in steps), "{} [runs|does not run] forwards", root)
    places = [list(cuts).index(axis) if axis in cuts else len(cuts) for axis in range(x.rank)]

    def whole(bounds: Ref, otherwise: int) -> Ref:
        bounds = as_int64(b, bounds)
        bounds = bounds if fits_int32(bounds) else b.Min(b.Max(bounds, -sizes.MAX_SIZE), sizes.MAX_SIZE)
        return b.Gather(b.Concat(bounds, [otherwise], axis=0), places)

    made = b.like(root, x, whole(starts, 0), whole(ends, sizes.MAX_SIZE), list(range(x.rank)), steps)
    require_builtin(b, made)
    return made


@lowers(ops.Random)
def scale_standard_noise(b: Rewriter, root: Ref, like: Ref | None = None) -> Ref:
    """Random numbers are drawn from the standard distribution, and are then scaled and shifted."""
    op = root.op
    shape = b.Shape(like) if like else b.const(list(root.static_shape))
    if isinstance(op, ops.RandomUniform | ops.RandomUniformLike):
        draw, scale, shift = b.RandomUniformLike, op.high - op.low, op.low
    elif isinstance(op, ops.RandomNormal | ops.RandomNormalLike):
        draw, scale, shift = b.RandomNormalLike, op.scale, op.mean
    else:
        raise Refusal("{} [is|is not] uniform or normal", root)
    require(root.dtype != dtypes.FLOAT64, "{} [does not give|gives] float64", root)
    noise = draw(b.ConstantOfShape(shape), seed=op.seed)
    require_builtin(b, noise)
    return cast(b, b.Add(b.Mul(noise, float(scale)), float(shift)), root.dtype)


@lowers(ops.Reshape)
def resolve_copied_sizes(b: Rewriter, root: Ref, x: Ref, shape: Ref) -> Ref:
    """A 0 in a Reshape's target becomes the size that it copies."""
    require(not root.as_a(ops.Reshape).allowzero, "a 0 in the target of {} [copies|does not copy] a size", root)
    if root.tensor_type.static_shape is not None:
        return b.Reshape(x, list(root.static_shape), allowzero=1)
    # Sizes that are read from the model's inputs are the same nodes for every Reshape.
    inputs = [each for each in b.module.inputs if getattr(each.type, "shape", None) and encloses(each.scope, b.scope)]
    holders = {size: (each, axis) for each in reversed(inputs) for axis, size in enumerate(each.shape)}
    wanted = root.tensor_type.shape
    if wanted and all(isinstance(size, int) or size in holders for size in wanted):
        parts = ([n] if isinstance(n, int) else b.Gather(b.Shape(holders[n][0]), [holders[n][1]]) for n in wanted)
        return b.Reshape(x, b.Concat(*parts, axis=0), allowzero=1)
    (rank,), values = shape.static_shape, shape.tensor_type.values
    if values is None or None in values or 0 in values:
        own = b.Gather(b.Shape(x), [min(axis, x.rank - 1) for axis in range(rank)]) if x.rank else shape
        shape = b.Where(b.Equal(shape, 0), own, shape)
    return b.Reshape(x, shape, allowzero=1)


@lowers(ops.Flatten, ops.Squeeze, ops.Unsqueeze)
def reshape_directly(b: Rewriter, root: Ref, x: Ref, *_: Ref) -> Ref:
    """A Flatten, Squeeze or Unsqueeze becomes a Reshape."""
    shape = root.shape
    if sum(not isinstance(size, int) for size in shape) <= 1 and 0 not in shape:
        return b.Reshape(x, [size if isinstance(size, int) else -1 for size in shape])
    if isinstance(root.op, ops.Flatten):
        own, axis = b.Shape(x), root.op.axis + (x.rank if root.op.axis < 0 else 0)
        halves = [b.ReduceProd(sliced(b, own, 0, *ends), [0]) for ends in ((0, axis), (axis, x.rank))]
        return b.Reshape(x, b.Concat(*halves, axis=0), allowzero=1)
    places = [x.shape.index(size) if size != 1 and size in x.shape else x.rank for size in shape]
    require(all(size == 1 or size in x.shape for size in shape), "the sizes of {} [are|are not] known", root)
    return b.Reshape(x, b.Gather(b.Concat(b.Shape(x), [1], axis=0), places), allowzero=1)


@lowers(ops.Expand)
def expand_to_whole_shape(b: Rewriter, root: Ref, x: Ref, shape: Ref) -> Ref:
    """An Expand is given the shape of its result, since BROADCAST_TO broadcasts in one direction only."""
    require(shape.tensor_type.values != root.shape, "{} [is not|is] given the shape of its result", root)
    if root.tensor_type.static_shape is not None:
        return b.Expand(x, list(root.static_shape))
    return _tiled(b, x, shape, root.rank)


def _tiled(b: Rewriter, x: Ref, shape: Ref, rank: int) -> Ref:
    x, (given,) = raised_to_rank(b, x, rank), shape.static_shape
    wanted = b.Concat([1] * (rank - given), shape, axis=0) if given < rank else shape
    if all(size == 1 for size in x.shape):
        return b.Tile(x, wanted)
    return b.Tile(x, b.Where(b.Equal(b.Shape(x), 1), wanted, np.int64(1)))


@lowers(ops.Split)
def split_as_slices(b: Rewriter, root: Ref, x: Ref, given: Ref | None = None) -> list[Ref]:
    """A Split becomes Slices."""
    axis, count = root.as_a(ops.Split).axis, root.op.outputs
    part = b.Div(b.Add(b.Unsqueeze(length_of(b, x, axis), [0]), count - 1), count)
    parts, start = [], b.const([0])
    for index in range(count):
        end = b.Add(start, b.Gather(given, [index]) if given else part)
        parts.append(b.Slice(x, start, end, [axis]))
        start = end
    return parts


@lowers(ops.Slice)
def slice_by_gathering(b: Rewriter, root: Ref, x: Ref, starts: Ref, ends: Ref, *_: Ref | None) -> Ref:
    """A Slice picks the elements in a range of positions, one axis at a time."""
    cuts = known(ops.Slice.cuts(x.rank, *root.input_types[1:]), "the axes of {} [are|are not] known", root)
    for index, (axis, cut) in enumerate(cuts.items()):
        step = known(cut.step if isinstance(cut.step, int) else None, "the steps of {} [are|are not] known", root)
        length = length_of(b, x, axis)
        start, end = (cast(b, b.Gather(bound, index), length.dtype) for bound in (starts, ends))
        least, greatest = (0, length) if step > 0 else (-1, b.Sub(length, 1))
        if step < 0:  # ONNX Runtime reads the greatest integers as "to the end" in either direction
            end = b.Where(b.Less(end, sizes.MAX_SIZE), end, np.int64(-sizes.MAX_SIZE))
        first, stop = (b.Where(b.Less(each, 0), b.Add(b.Min(each, 0), length), each) for each in (start, end))
        first, stop = b.Min(b.Max(first, 0), greatest), b.Min(b.Max(stop, least), greatest)
        x = b.Gather(x, b.Range(first, (b.Max if step > 0 else b.Min)(stop, first), step), axis=axis)
    return x


@lowers(ops.DepthToSpace, ops.SpaceToDepth)
def reorder_block_channels(b: Rewriter, root: Ref, x: Ref) -> Ref:
    """Blocks in the order CRD become blocks in the builtin's order, with their channels picked."""
    op = root.op
    assert isinstance(op, ops.DepthToSpace | ops.SpaceToDepth)
    require(op.mode == "CRD" and op.layout == "NHWC", "{} [has|does not have] the mode CRD and channels last", root)
    if isinstance(op, ops.DepthToSpace):
        order = np.arange(x.static_shape[3]).reshape(-1, op.blocksize**2).T.ravel()
        return b.like(root, b.Gather(x, order, axis=3), mode="DCR")
    order = np.arange(root.static_shape[3]).reshape(op.blocksize**2, -1).T.ravel()
    return b.Gather(b.like(root, x, mode="DCR"), order, axis=3)


@lowers(ops.Concat)
def join_in_groups(b: Rewriter, root: Ref, *parts: Ref) -> Ref:
    """A Concat of more operands than TensorFlow Lite Micro takes joins them in groups."""
    require(is_for_micro(b.module) and len(parts) > MOST_JOINED, "{} [has|does not have] too many operands", root)
    groups = (parts[at : at + MOST_JOINED] for at in range(0, len(parts), MOST_JOINED))
    return b.like(root, *(b.like(root, *group) if group[1:] else group[0] for group in groups))


@lowers(ops.EyeLike)
def eye_from_positions(b: Rewriter, root: Ref, x: Ref) -> Ref:
    """An identity matrix compares the positions of its rows and its columns."""
    return b.Cast(b.Equal(b.Add(positions(b, x, 0), root.as_a(ops.EyeLike).k), positions(b, x, 1)), to=root.dtype)


@lowers(ops.Size)
def size_from_shape(b: Rewriter, root: Ref, x: Ref) -> Ref:
    """The number of elements becomes the product of the shape."""
    return b.ReduceProd(b.Shape(x), [0], keepdims=0)


@lowers(ops.Tile)
def tile_by_gathering(b: Rewriter, root: Ref, x: Ref, repeats: Ref) -> Ref:
    """A Tile picks each element as often as it is repeated."""
    for axis, count in enumerate(repeats.ints):
        if count != 1:
            length = length_of(b, x, axis)
            x = b.Gather(x, wrapped(b, b.Range(0, b.Mul(length, count), 1), length), axis=axis)
    return x


RULES = (
    drop_scalar_transpose,
    crop_by_slicing,
    pad_every_axis,
    pad_by_gathering,
    crop_by_computed_slice,
    bound_every_axis,
    scale_standard_noise,
    resolve_copied_sizes,
    reshape_directly,
    expand_to_whole_shape,
    reorder_block_channels,
    join_in_groups,
    eye_from_positions,
    size_from_shape,
)
#: These work for more nodes, and give slower code.
LAST_RESORTS = (split_as_slices, slice_by_gathering, tile_by_gathering)
