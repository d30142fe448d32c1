"""Operators that have no class of their own: rare ones of ONNX, and those of ONNX Runtime."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import reduce
from typing import Any, TypeAlias

import numpy as np

from passlens.engine import ops
from passlens.engine.errors import PasslensError
from passlens.engine.ir import Builder, Ref, Refusal, dtypes, fields_of, known, require
from passlens.engine.ir.module import DEFAULT_OPSET
from passlens.engine.ir.regions import clone
from passlens.engine.ops.common.staging import as_int64, cast, sizes_of
from passlens.engine.ops.definitions import stated_attributes
from passlens.engine.passes.conversion.lowering import lowers
from passlens.engine.passes.conversion.staging import (
    along,
    as_float,
    as_scalar,
    joined,
    length_of,
    moved,
    positions,
    reshaped,
    sliced,
)
from passlens.engine.passes.functional.inlining import Inline
from passlens.engine.rewrite import Rewriter
from passlens.engine.targets import Staged

#: Takes the builder, the operands, and the attributes by the file's names.
Formula: TypeAlias = Callable[..., Any]
_FORMULAS: dict[str, Formula] = {}


def _spells(*names: str) -> Callable[[Formula], Formula]:
    def add(formula: Formula) -> Formula:
        _FORMULAS.update(dict.fromkeys(names, formula))
        return formula

    return add


@lowers(ops.Foreign)
def spell_out_rare_operator(b: Rewriter, root: Ref, *operands: Ref | None) -> Staged:
    """A rare operator of ONNX, or one of ONNX Runtime's own, becomes the common operators that define it."""
    op = root.as_a(ops.Foreign)
    if isinstance(op, ops.Unknown) and (replaced := op.replacement(b, operands, DEFAULT_OPSET)):
        return replaced
    is_known = op.domain in ("", "com.microsoft") and not isinstance(op, ops.Unsupported)
    formula = known(_FORMULAS.get(op.op_type) if is_known else None, "{} [has a|has no] decomposition", root)
    attributes = {name: v.decode() if isinstance(v, bytes) else v for name, v in stated_attributes(op).items()}
    try:
        inspect.signature(formula).bind(b, *operands, **attributes)
    except TypeError as error:
        require(False, "{} [has only usual|has unusual] operands and attributes", root, found=error)
    made = formula(b, *operands, **attributes)
    results = made if isinstance(made, list) else [made]
    wanted = results[: op.outputs]
    require(len(wanted) == op.outputs, "{} [gives only its usual|gives further] results", root)
    declared = [getattr(type_, "dtype", None) for type_ in fields_of(root.type)]
    return [each if dtype is None else cast(b, each, dtype) for each, dtype in zip(wanted, declared, strict=True)]


@lowers(ops.Rare)
def inline_onnx_definition(b: Rewriter, root: Ref, *operands: Ref | None) -> Ref:
    """A rare operator that ONNX defines by a function becomes the body of that function."""
    from passlens.engine.formats.onnx import from_proto
    from passlens.engine.ops.onnx.reference import definition_as_model

    op = root.as_a(ops.Rare)
    model = None if op.domain or op.graphs else definition_as_model(op, root.input_types)
    model = known(model, "ONNX [defines|does not define] {} by a function", root)
    try:
        defined = Inline()(from_proto(model))
    except PasslensError as error:
        raise Refusal("the definition of {} [can|cannot] be read", root, found=error) from error
    *parameters, body = defined.main.operands
    return clone(b, body, {each.id: x for each, x in zip(parameters, root.operands, strict=True)})


@_spells("Hardmax")
def _hardmax(b: Builder, x: Ref, *, axis: int = -1) -> Ref:
    return b.Cast(b.Equal(b.ArgMax(x, axis=axis), positions(b, x, axis)), to=x.dtype)


@_spells("MeanVarianceNormalization")
def _standardised(b: Builder, x: Ref, *, axes: tuple[int, ...] = (0, 2, 3)) -> Ref:
    centred = b.Sub(x, b.ReduceMean(x, list(axes)))
    return b.Div(centred, b.Add(b.Sqrt(b.ReduceMean(b.Mul(centred, centred), list(axes))), 1e-9))


@_spells("NegativeLogLikelihoodLoss")
def _likelihood_loss(
    b: Builder,
    x: Ref,
    target: Ref,
    weight: Ref | None = None,
    *,
    reduction: str = "mean",
    ignore_index: int | None = None,
) -> Ref:
    target = as_int64(b, target)
    ignored = None if ignore_index is None else b.Equal(target, ignore_index)
    target = b.Where(ignored, np.int64(0), target) if ignored else target
    losses = b.Neg(b.Squeeze(b.GatherElements(x, b.Unsqueeze(target, [1]), axis=1), [1]))
    weights = b.Gather(weight, target) if weight else b.Expand(b.const(1, x.dtype), b.Shape(target))
    losses = b.Mul(losses, weights) if weight else losses
    if ignored:
        losses, weights = (b.Where(ignored, b.const(0, x.dtype), each) for each in (losses, weights))
    if reduction == "none":
        return losses
    total = b.ReduceSum(losses, keepdims=0)
    return total if reduction == "sum" else b.Div(total, b.ReduceSum(weights, keepdims=0))


@_spells("SoftmaxCrossEntropyLoss")
def _cross_entropy(b: Builder, scores: Ref, *others: Ref | None, **attributes: Any) -> list[Ref]:
    logarithms = b.LogSoftmax(scores, axis=1)
    return [_likelihood_loss(b, logarithms, *others, **attributes), logarithms]


@_spells("ReverseSequence")
def _reversed_sequences(b: Builder, x: Ref, lengths: Ref, *, batch_axis: int = 1, time_axis: int = 0) -> Ref:
    steps, ends = positions(b, x, time_axis), along(b, lengths, batch_axis, x.rank)
    sources = b.Max(b.Where(b.Less(steps, ends), b.Sub(b.Sub(ends, 1), steps), steps), 0)
    return b.GatherElements(x, b.Expand(sources, b.Shape(x)), axis=time_axis)


@_spells("GridSample")
def _sampled(
    b: Builder, x: Ref, grid: Ref, *, mode: str = "linear", padding_mode: str = "zeros", align_corners: int = 0
) -> Ref:
    require(mode in ("linear", "bilinear", "nearest"), "the mode [is|is not] linear or nearest", found=mode)
    require(padding_mode != "reflection", "the padding [is|is not] zeros or the border", found=padding_mode)
    require(dtypes.is_float(x.dtype), "{} [is|is not] a float tensor", x)
    channels = sizes_of(b, x)[1]
    # Each neighbour is a row of the data, with its channels last, and a weight.
    neighbours = [(positions(b, b.Gather(grid, 0, axis=-1), 0), b.const(1, x.dtype))]
    for axis in range(2, x.rank):
        length = length_of(b, x, axis)
        last = b.Sub(cast(b, length, x.dtype), 1.0)
        share = b.Mul(b.Add(cast(b, b.Gather(grid, x.rank - 1 - axis, axis=-1), x.dtype), 1.0), 0.5)
        at = b.Mul(share, last) if align_corners else b.Sub(b.Mul(share, b.Add(last, 1.0)), 0.5)
        at = b.Min(b.Max(at, 0.0), last) if padding_mode == "border" else at
        below = b.Round(at) if mode == "nearest" else b.Floor(at)
        taps = [(below, b.Sub(b.Add(below, 1.0), at)), (b.Add(below, 1.0), b.Sub(at, below))]
        steps = []
        for place, weight in [(below, b.const(1, x.dtype))] if mode == "nearest" else taps:
            inside = b.Min(b.Max(place, 0.0), last)
            steps.append((b.Cast(inside, to=dtypes.INT64), b.Where(b.Equal(inside, place), weight, 0.0)))
        neighbours = [(b.Add(b.Mul(row, length), i), b.Mul(w, v)) for row, w in neighbours for i, v in steps]
    rows = reshaped(b, moved(b, x, 1, -1), [-1, channels])
    terms = [b.Mul(b.Gather(rows, row), b.Unsqueeze(weight, [-1])) for row, weight in neighbours]
    return moved(b, reduce(b.Add, terms), -1, 1)


@_spells("NonMaxSuppression")
def _suppressed(
    b: Builder,
    boxes: Ref,
    scores: Ref,
    most: Ref | None = None,
    overlap: Ref | None = None,
    least: Ref | None = None,
    *,
    center_point_box: int = 0,
) -> Ref:
    """One builtin for each image and class. It is given ranks for scores, so that of equals the first wins."""
    images, classes = b.Gather(scores, 0, axis=2).static_shape
    count, limit = length_of(b, scores, 2), as_scalar(b, overlap) if overlap else b.const(0, dtypes.FLOAT32)
    require(not overlap or not overlap.is_const or overlap.scalar < 1, "the overlap [is|is not] less than 1")
    # The builtin also drops a box whose overlap is just the limit.
    limit = b.Min(b.Add(b.Mul(limit, 1 + 2.0**-23), 1e-30), 1.0)
    room = b.Max(b.Min(as_scalar(b, most), count), 0) if most else b.const(0)
    if center_point_box:
        centres, halves = sliced(b, boxes, 2, 0, 2), b.Mul(sliced(b, boxes, 2, 2), 0.5)
        boxes = b.Concat(b.Sub(centres, halves), b.Add(centres, halves), axis=2)
    best = b.TopKV2(scores, count)
    ranks = as_float(b, b.Sub(count, b.Range(0, count, 1)))
    ranks = b.Where(b.Greater(b.item(best, 0), as_scalar(b, least) if least else -np.inf), ranks, 0.0)
    # One spare place keeps the builtin's results from being empty.
    places, rows, is_chosen = b.Add(room, 1), [], []
    slots, corners = b.Range(0, places, 1), [b.Gather(boxes, image) for image in range(images)]
    for image, kind in np.ndindex(images, classes):
        order, own = (b.GatherND(each, [image, kind]) for each in (b.item(best, 1), ranks))
        sorted_boxes = b.Gather(corners[image], order)
        found = b.NonMaxSuppressionV4(sorted_boxes, own, b.Cast(places, to=dtypes.INT32), limit)
        indices = b.Unsqueeze(as_int64(b, b.Gather(order, b.Max(b.item(found, 0), 0))), [1])
        rows.append(b.Add(b.Mul(indices, [0, 0, 1]), [image, kind, 0]))
        is_chosen.append(b.Less(slots, b.Min(as_int64(b, b.item(found, 1)), room)))
    return b.Gather(joined(b, rows, 0), b.Reshape(b.NonZero(joined(b, is_chosen, 0)), [-1]))


@_spells("FastGelu")
def _fast_gelu(b: Builder, x: Ref, bias: Ref | None = None) -> Ref:
    return b.Gelu(b.Add(x, bias) if bias else x, approximate="tanh")


@_spells("BiasGelu", "Gelu")
def _biased_gelu(b: Builder, x: Ref, bias: Ref | None = None) -> Ref:
    return b.Gelu(b.Add(x, bias) if bias else x)


@_spells("QuickGelu")
def _quick_gelu(b: Builder, x: Ref, *, alpha: float = 1.702) -> Ref:
    return b.Swish(x, alpha=alpha)


@_spells("LayerNormalization")
def _layer_norm(
    b: Builder, *operands: Ref | None, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> list[Ref]:
    """ONNX Runtime had it before opset 17."""
    norm = b.LayerNormalization(*operands, axis=axis, epsilon=epsilon, outputs=3)
    return [b.item(norm, index) for index in range(3)]


@_spells("SimplifiedLayerNormalization")
def _rms_norm(b: Builder, x: Ref, scale: Ref, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1) -> Ref:
    return b.RMSNormalization(x, scale, axis=axis, epsilon=epsilon)


@_spells("SkipLayerNormalization")
def _skip_norm(
    b: Builder,
    x: Ref,
    skip: Ref,
    scale: Ref,
    shift: Ref | None = None,
    bias: Ref | None = None,
    *,
    epsilon: float = 1e-12,
) -> list[Ref]:
    total = reduce(b.Add, filter(None, [x, skip, bias]))
    norm = b.LayerNormalization(total, scale, shift, epsilon=epsilon, outputs=3)
    return [*(b.item(norm, index) for index in range(3)), total]


@_spells("SkipSimplifiedLayerNormalization")
def _skip_rms_norm(
    b: Builder, x: Ref, skip: Ref, scale: Ref, bias: Ref | None = None, *, epsilon: float = 1e-12
) -> list[Ref]:
    total = reduce(b.Add, filter(None, [x, skip, bias]))
    inverse = b.Rsqrt(b.Add(b.ReduceMean(b.Mul(total, total), [-1]), epsilon))
    return [b.Mul(b.Mul(total, inverse), scale), as_float(b, b.Mul(inverse, 0.0)), as_float(b, inverse), total]
