"""Turning what is done to the scores into the scale, the soft cap and the mask of one Attention."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from passlens.engine.ir import Ref, Refusal, dtypes, require, sizes
from passlens.engine.ops import (
    Cast,
    ConstantOfShape,
    Expand,
    Greater,
    GreaterOrEqual,
    Less,
    LessOrEqual,
    Not,
    Range,
    Trilu,
    Where,
)
from passlens.engine.ops.attention_masks import bounds_of, may_hide_a_row, with_nan_rows
from passlens.engine.ops.common.staging import raised_to_rank
from passlens.engine.passes.attention.input_sizes import shape_from, size_along
from passlens.engine.passes.attention.spelled import ScoreAction, ScoreStep
from passlens.engine.passes.attention.views import StridedView, origins
from passlens.engine.rewrite import Rewriter

#: A float32 at most this low stays as it is when a score is added.
_ABSORBING = -1e30
#: No softmax tells scores this low apart, since float32 counts in steps of 64 there.
_BELOW_ANY_SCORE = -1e9


class Scoring(NamedTuple):
    """The scores are softcap * tanh(scale * product / softcap) + mask."""

    scale: float
    softcap: float
    mask: Ref | None


def scoring_of(b: Rewriter, steps: list[ScoreStep]) -> Scoring:
    scale, softcap, mask = 1.0, 0.0, None
    masks = sum(step.masks for step in steps)
    for position, step in enumerate(steps):
        if mask and step.kind is ScoreAction.RESHAPE and any(later.masks for later in steps[position:]):
            mask = restacked(b, mask, step.scores, step.node)
        if step.kind is ScoreAction.SCALE:
            scale, softcap, mask = scale * step.operand, softcap * step.operand, mask and b.Mul(mask, step.operand)
        elif step.kind is ScoreAction.TANH:
            require(not mask and not softcap, "the soft cap {} comes [before every|after a] mask or cap", step.node)
            softcap = 1.0
        elif step.kind is ScoreAction.ADD:
            mask = b.Add(mask, step.operand) if mask else step.operand
        elif step.kind is ScoreAction.SUBTRACT:
            mask = b.Sub(mask, step.operand) if mask else b.Neg(step.operand)
        elif step.kind is not ScoreAction.RESHAPE:
            factor = math.prod(each.operand for each in steps[position:] if each.kind is ScoreAction.SCALE)
            kept, fill = mask or b.const(0, step.node.dtype), _fill(b, step, factor, is_alone=masks == 1)
            mask = b.Where(step.operand, *((kept, fill) if step.kind is ScoreAction.KEEP else (fill, kept)))
    return Scoring(scale, softcap, mask)


def restacked(b: Rewriter, x: Ref, old: Ref, new: Ref) -> Ref:
    """`x`, which has a matrix for each of `old` or one for all, with the leading axes of `new`."""
    x = raised_to_rank(b, x, 2)
    matrix = [size_along(b, x, -2), size_along(b, x, -1)]
    if all(size == 1 for size in x.shape[:-2]) and old.shape[:-2] != x.shape[:-2]:
        return b.Reshape(x, shape_from(b, matrix))
    is_whole = x.shape[:-2] == old.shape[:-2] and sizes.product(x.shape[:-2]) == sizes.product(new.shape[:-2])
    require(is_whole, "{} [is not|is] broadcast before a Reshape", x, found=x.type)
    heads = new.shape[1:-2]
    require(all(isinstance(size, int) for size in heads), "the heads of {} [are|are not] static", new, found=new.type)
    return b.Reshape(x, shape_from(b, [*([-1, *heads] if new.rank > 2 else []), *matrix]))


def _fill(b: Rewriter, step: ScoreStep, factor: float, is_alone: bool) -> Ref:
    """The number that, if added to a score, hides it as the Where does. The `factor` scales both afterwards."""
    fill = step.node.operands[2 if step.kind is ScoreAction.KEEP else 1]
    require(fill.is_const and fill.tensor.size == 1, "{} fills in [one|more than one] number", step.node, found=fill)
    number = float(fill.scalar)
    require(
        number <= (_BELOW_ANY_SCORE if is_alone else _ABSORBING) and number * factor <= _BELOW_ANY_SCORE / 1000,
        "{} fills in a number that [is|is not] low enough to stand for a mask that is added",
        step.node,
        found=f"{number:g}",
    )
    return fill if number <= _ABSORBING else b.const(np.full(fill.static_shape, _ABSORBING, fill.dtype))


def keeping_hidden_rows(b: Rewriter, mask: Ref, is_guarded: bool) -> Ref:
    """The mask with which Attention gives what the Softmax did, also for a query from which every key is hidden."""
    lowest = -dtypes.greatest_float(mask.dtype)
    needs_nan = not is_guarded and may_hide_a_row(mask)
    # ONNX Runtime takes the lowest finite number for -inf, and gives zeros where a Softmax gives equal weights.
    if b.info.opset >= 23 and _may_hold(mask, lowest):
        above = np.nextafter(np.array(lowest, mask.dtype), np.array(0, mask.dtype))
        mask = b.Where(b.Equal(mask, lowest), above, mask)
    return with_nan_rows(b, mask) if needs_nan else mask


def _may_hold(mask: Ref, lowest: float) -> bool:
    if mask.op == Where() and all(x.is_const for x in mask.operands[1:]):
        return any(_may_hold(x, lowest) for x in mask.operands[1:])
    return bool((mask.array == lowest).any()) if mask.is_const else bounds_of(mask)[0] <= lowest


def is_causal(mask: Ref, length: object) -> bool:
    """Whether the mask only hides from each of `length` queries the keys after its own."""
    mask = _unrepeated(mask)
    if mask.shape[-2:] != (length, length):
        return False
    if mask.is_const:
        numbers, seen = mask.array.astype(np.float64), np.tri(mask.static_shape[-1], dtype=bool)
        return bool(np.where(seen, numbers == 0, numbers <= _ABSORBING).all())
    if mask.op == Where():
        condition, first, second = mask.operands
        kept, hidden = (second, first) if _is_filled(second, 0, 0) else (first, second)
        return (
            _is_filled(kept, 0, 0)
            and _is_filled(hidden, -np.inf, _ABSORBING)
            and _is_triangle(condition, kept == first)
        )
    return _is_cut_from(mask, -np.inf, _ABSORBING, lower=False)


def _unrepeated(x: Ref) -> Ref:
    """The matrices that `x` only repeats or puts under further axes."""
    for source, view, factor, _ in origins(x):
        shape = source.shape
        is_matrix = len(shape) >= 2 and shape[-2:] == x.shape[-2:] and all(size == 1 for size in shape[:-2])
        if is_matrix and factor == 1 and view.axes[-2:] == StridedView.whole(shape).axes[-2:] and view.offset == 0:
            return source
    return x


def _is_filled(x: Ref, low: float, high: float) -> bool:
    if isinstance(x.op, ConstantOfShape):
        return bool(low <= x.op.run(np.zeros(0, np.int64)).item() <= high)
    least, greatest = bounds_of(x.operands[0] if isinstance(x.op, Expand) else x)
    return low <= least <= greatest <= high


def _is_cut_from(x: Ref, low: float, high: float, lower: bool) -> bool:
    """Whether it is the triangle up to the diagonal, or that above it, of numbers within these bounds."""
    if not isinstance(x.op, Trilu) or bool(x.op.upper) == lower:
        return False
    diagonal = x.operands[1].tensor_type.ints if len(x.operands) > 1 else (0,)
    return diagonal == (0 if lower else 1,) and _is_filled(x.operands[0], low, high)


def _is_triangle(x: Ref, lower: bool) -> bool:
    """Whether square matrices of booleans hold exactly up to their diagonal, or exactly above it."""
    x = _unrepeated(x)
    op = x.op
    if x.rank < 2 or x.shape[-1] != x.shape[-2]:
        return False
    if x.is_const:
        return bool(((x.array != 0) == (np.tri(x.static_shape[-1], dtype=bool) == lower)).all())
    if isinstance(op, Not) or (isinstance(op, Cast) and x.dtype == dtypes.BOOL):
        return _is_triangle(x.operands[0], lower != isinstance(op, Not))
    if isinstance(op, (LessOrEqual, GreaterOrEqual) if lower else (Greater, Less)):
        keys, queries = x.operands if isinstance(op, (LessOrEqual, Greater)) else x.operands[::-1]
        return _counts_along(keys, -1, x) and _counts_along(queries, -2, x)
    return _is_cut_from(x, 1, 1, lower)


def _counts_along(x: Ref, axis: int, whole: Ref) -> bool:
    """Whether each element is its own index along this axis of `whole`."""
    source, view, factor, _ = next(origins(x), (x, None, 0, []))
    if not isinstance(source.op, Range) or factor != 1 or x.rank < -axis or source.shape != (whole.shape[axis],):
        return False
    try:
        start, _, step = source.operands
        counts = start.ints == (0,) and step.ints == (1,)
    except Refusal:
        return False
    return counts and x.shape[axis] == whole.shape[axis] and view == StridedView.whole(x.shape)
