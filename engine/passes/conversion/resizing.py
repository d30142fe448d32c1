"""Resize, as one of the two builtins or as picks and weighted sums along each axis."""

from __future__ import annotations

from functools import reduce
from itertools import product
from typing import Any

import numpy as np

from passlens.engine.formats.tflite.layers import EXACT_FACTORS
from passlens.engine.ir import Array, Ref, dtypes, known, require
from passlens.engine.ops import Resize
from passlens.engine.ops.common.staging import cast
from passlens.engine.ops.resizing import Stretch
from passlens.engine.passes.conversion.lowering import is_builtin, lowers
from passlens.engine.passes.conversion.staging import along, as_float, length_of
from passlens.engine.rewrite import Rewriter

#: The grids of the builtins, with the way that the nearest neighbour is chosen on each.
_GRIDS = {"asymmetric": "floor", "half_pixel": "round_prefer_ceil", "align_corners": "round_prefer_ceil"}
#: Stands in for an open length, where a Resize by an exact factor is compared with a builtin.
_SOME_LENGTH = 5
#: Matrices for longer axes take too much memory.
_LONGEST = 8192


def _stretches(root: Ref, shape: tuple[int, ...]) -> list[Stretch]:
    """What it does to each axis that it resamples, if its data has this shape in ONNX's order."""
    settings = [each.array if each else None for each in root.inputs[1:]]
    stretches = root.as_a(Resize).stretches(shape, *settings)
    require(all(each.length is not None for each in stretches), "the scales of {} [are|are not] valid", root)
    if all(each.length == shape[each.axis] for each in stretches):
        return []
    return [each for each in stretches if each.length != shape[each.axis] or each.scale != 1]


def _matrix(op: Resize, old: int, stretch: Stretch) -> Array:
    """What each new element takes of each old one. For the nearest neighbour it is a vector of positions."""
    at = op.sources(old, stretch.length, np.float32(stretch.scale), *stretch.region)
    require(op.mode == "nearest" or old <= _LONGEST, "the axis [is|is not] short enough", found=old)
    return op.resampled(np.arange(old) if op.mode == "nearest" else np.eye(old, dtype=np.float32), 0, at, stretch.scale)


def _builtins_like(root: Ref, old: tuple[int, ...]) -> list[Resize]:
    """The operators in the form of a builtin that resample an image of this shape as `root` does."""
    op, stretches = root.as_a(Resize), _stretches(root, old)
    require(all(each.axis > 1 for each in stretches), "{} [resizes only|does not resize only] height and width", root)
    require(op.coordinate_transformation_mode != "tf_crop_and_resize", "{} [does not crop|crops]", root)
    found = []
    for grid, rounding in _GRIDS.items():
        plain = Resize(axes=(2, 3), layout="NHWC", coordinate_transformation_mode=grid)
        plain = plain.replace(nearest_mode=rounding) if op.mode == "nearest" else plain.replace(mode="linear")
        pairs = ((old[each.axis], each, each._replace(scale=each.length / old[each.axis])) for each in stretches)
        if all(np.abs(_matrix(op, n, ours) - _matrix(plain, n, theirs)).max() < 1e-5 for n, ours, theirs in pairs):
            found.append(plain)
    return found


def _first_builtin(b: Rewriter, root: Ref, candidates: list[Resize], wanted: Any) -> Ref:
    calls = (b.add(each, root.operands[0], None, None, wanted) for each in candidates)
    return known(
        next((call for call in calls if is_builtin(b, call)), None), "[a|no] builtin resamples as {} does", root
    )


@lowers(Resize)
def resize_to_sizes(b: Rewriter, root: Ref, x: Ref, *settings: Ref | None) -> Ref:
    """A Resize of an image becomes the builtin that weights the same neighbours."""
    op = root.as_a(Resize)
    require(op.layout == "NHWC", "{} [has|does not have] its channels last", root)
    shape = op.plain_shape(0, x.shape)
    if all(isinstance(size, int) for size in (*shape[2:], *root.shape[1:3])) and all(
        each is None or each.is_const for each in settings
    ):
        require(op.plain_shape(0, root.shape)[:2] == shape[:2], "{} [keeps|changes] the batch and the channels", root)
        old = tuple(size if isinstance(size, int) else 1 for size in shape)
        return _first_builtin(b, root, _builtins_like(root, old), list(root.shape[1:3]))
    if (given := root.input(3)) and given.tensor_type.size != 0:
        return _to_computed_sizes(b, root, given)
    scales = known(root.input(2), "{} has scales or sizes", root)
    factors = dict(zip([axis % 4 for axis in op.axes or range(4)], scales.array.tolist(), strict=True))
    is_exact = all(factor in EXACT_FACTORS for factor in factors.values())
    require(is_exact, "the sizes of {} are known, or it grows by a power of two", x, found=x.type)
    wanted = b.Mul(b.Gather(b.Shape(x), [1, 2]), [int(factors.get(axis, 1)) for axis in (2, 3)])
    agreeing = [_builtins_like(root, (1, 1, *lengths)) for lengths in product((1, _SOME_LENGTH), repeat=2)]
    return _first_builtin(b, root, [each for each in agreeing[0] if all(each in other for other in agreeing)], wanted)


def _to_computed_sizes(b: Rewriter, root: Ref, given: Ref) -> Ref:
    """With sizes that are known only when the model runs, the grid must be a builtin's own."""
    op, x = root.as_a(Resize), root.operands[0]
    axes = [axis % 4 for axis in op.axes or range(4)]
    kept = all(x.shape[axis] == root.shape[axis] for axis in (0, 3))
    require(kept and {2, 3} <= set(axes), "{} [is|is not] known to resize just height and width", root)
    grid = op.coordinate_transformation_mode
    is_plain = op.mode != "cubic" and not op.antialias and op.keep_aspect_ratio_policy == "stretch"
    require(is_plain, "the sizes of {} are known, or it is a plain Resize", x, found=x.type)
    plain = Resize(axes=(2, 3), layout="NHWC", coordinate_transformation_mode=grid, mode=op.mode)
    plain = plain.replace(nearest_mode=op.nearest_mode) if op.mode == "nearest" else plain
    require(plain != op, "{} [is not|is] in the form of a builtin", root)
    return _first_builtin(b, root, [plain], b.Gather(given, [axes.index(2), axes.index(3)]))


@lowers(Resize)
def resize_each_axis(b: Rewriter, root: Ref, x: Ref, *_: Ref | None) -> Ref:
    """Any other Resize gathers the neighbours along each axis, and sums them with their weights."""
    op = root.as_a(Resize)
    require(not op.layout or op.layout.isupper(), "{} [has no|has a] blocked axis", root)
    order, shape = op.plain_shape(0, tuple(range(x.rank))), op.plain_shape(0, x.shape)
    is_open = any(not isinstance(old, int) and old != new for old, new in zip(x.shape, root.shape, strict=True))
    require(not is_open, "the sizes of {} [are|are not] known (fixing the inputs' may help)", x, found=x.type)
    old = tuple(size if isinstance(size, int) else 1 for size in shape)
    result, inside = x if op.mode == "nearest" or dtypes.is_float(x.dtype) else as_float(b, x), []
    for stretch in _stretches(root, old):
        axis, length = order[stretch.axis], old[stretch.axis]
        matrix = _matrix(op, length, stretch)
        result = b.Gather(result, matrix, axis=axis) if op.mode == "nearest" else _blended(b, result, axis, matrix)
        at = op.sources(length, stretch.length, np.float32(stretch.scale), *stretch.region)
        inside.append(along(b, b.const((at >= 0) & (at <= length - 1)), axis, x.rank))
    if op.coordinate_transformation_mode == "tf_crop_and_resize" and inside:
        result = b.Where(reduce(b.And, inside), result, b.const(op.extrapolation_value, result.dtype))
    if result.dtype != x.dtype:
        return cast(b, b.Clip(b.Round(result), *map(float, dtypes.integer_range(x.dtype))), x.dtype)
    return result


def _blended(b: Rewriter, x: Ref, axis: int, matrix: Array) -> Ref:
    count = int(np.count_nonzero(matrix, axis=1).max(initial=1))
    places = np.argsort(-np.abs(matrix), axis=1, kind="stable")[:, :count]
    weights = np.take_along_axis(matrix, places, axis=1).astype(x.dtype)
    places = np.where(weights == 0, places[:, :1], places)  # so that a far infinity is not read
    terms = (
        b.Mul(b.Gather(x, place.copy(), axis=axis), along(b, b.const(weight.copy()), axis, x.rank))
        for place, weight in zip(places.T, weights.T, strict=True)
    )
    return reduce(b.Add, terms)


@lowers(Resize)
def resize_by_computed_positions(b: Rewriter, root: Ref, x: Ref, *settings: Ref | None) -> Ref:
    """A Resize of open sizes computes where its neighbours lie, and gathers them along each axis."""
    op, (_, scales, wanted) = root.as_a(Resize), (*settings, None, None)[:3]
    wanted = wanted if wanted and wanted.tensor_type.size != 0 else None
    is_plain = op.mode == "nearest" or (op.mode == "linear" and dtypes.is_float(x.dtype) and not op.antialias)
    is_plain = is_plain and op.keep_aspect_ratio_policy == "stretch" and (not op.layout or op.layout.isupper())
    require(is_plain, "the sizes of {} are known, or {} is plainly nearest or linear", x, root, found=x.type)
    order = op.plain_shape(0, tuple(range(x.rank)))
    for index, axis in enumerate(order[each] for each in op.axes or range(x.rank)):
        if x.shape[axis] == root.shape[axis] and (wanted or (scales and scales.is_const and scales.array[index] == 1)):
            continue
        old = as_float(b, length_of(b, x, axis))
        scale = b.Div(as_float(b, b.Gather(wanted, index)), old) if wanted else b.Gather(scales, index)
        new = as_float(b, b.Gather(wanted, index)) if wanted else b.Floor(b.Mul(old, scale))
        steps = as_float(b, b.Range(0, b.Cast(new, to=dtypes.INT64), 1))
        at = b.Where(b.Equal(scale, 1.0), steps, _positions(b, op, steps, old, new, scale))
        x = _sampled(b, op, x, axis, b.Min(b.Max(at, 0.0), b.Sub(old, 1.0)))
    return x


def _positions(b: Rewriter, op: Resize, steps: Ref, old: Ref, new: Ref, scale: Ref) -> Ref:
    """`Resize.sources`, as nodes."""
    grid = op.coordinate_transformation_mode
    if grid == "asymmetric":
        return b.Div(steps, scale)
    if grid == "align_corners":
        return b.Div(b.Mul(steps, b.Sub(old, 1.0)), b.Max(b.Sub(new, 1.0), 1.0))
    require(grid.endswith("half_pixel"), "the coordinates [are|are not] usual ones, for open sizes", found=grid)
    centred = b.Sub(b.Div(b.Add(steps, 0.5), scale), 0.5)
    return centred if grid == "half_pixel" else b.Where(b.Greater(new, 1.0), centred, steps)


def _sampled(b: Rewriter, op: Resize, x: Ref, axis: int, at: Ref) -> Ref:
    def picked(place: Ref) -> Ref:
        return b.Gather(x, b.Max(b.Cast(place, to=dtypes.INT32), 0), axis=axis)

    if op.mode == "nearest":
        rounds_up = op.nearest_mode in ("ceil", "round_prefer_floor")
        half = 0.5 if op.nearest_mode.startswith("round") else 0.0
        return picked(b.Ceil(b.Sub(at, half)) if rounds_up else b.Floor(b.Add(at, half)))
    share = along(b, cast(b, b.Sub(at, b.Floor(at)), x.dtype), axis, x.rank)
    return b.Add(b.Mul(picked(b.Floor(at)), b.Sub(1.0, share)), b.Mul(picked(b.Ceil(at)), share))


RULES = (resize_to_sizes, resize_each_axis, resize_by_computed_positions)
