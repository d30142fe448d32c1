"""Nodes that change nothing."""

from __future__ import annotations

import math

import numpy as np

from passlens.engine.ir import Item, dtypes
from passlens.engine.ops import Add, Div, Gather, Mul, Pool, Reciprocal, Relu, Sub
from passlens.engine.passes.common.slices import cuts_of
from passlens.engine.passes.simplify.guards import are_same, near_readers, require_pure, require_same_shape
from passlens.engine.passes.simplify.patterns import fill_of, filled
from passlens.engine.rewrite import LOSSY, Ref, Rewriter, RulePass, const, known, op, optional, require, rest, rule


@rule(op.Identity("x"), proves_shape=True)
def remove_identity(x: Ref) -> Ref:
    """An Identity is removed."""
    return x


@rule(op["Concat", "Sum", "Mean", "Min", "Max"]("x").any_attrs(), proves_shape=True)
def remove_lone_operand(x: Ref) -> Ref:
    """A Concat, Sum, Mean, Min or Max of one tensor is removed."""
    return x


@rule(op.Split("x", optional("_"), axis=...), proves_shape=True)
def remove_lone_split(x: Ref) -> Ref:
    """A Split into one part is removed."""
    return x


@rule(op["Add", "Sub", "Or", "Xor"]("x", filled(0)), op["Mul", "Div", "Pow", "And"]("x", filled(1)))
def remove_neutral_operand(root: Ref, x: Ref) -> Ref:
    """x + 0, x - 0, x * 1, x / 1, x ** 1, And(x, true) and Or(x, false) become x."""
    require_same_shape(root, x)
    return x


@rule(op.Slice("x", rest()), proves_shape=True)
def remove_whole_slice(root: Ref, x: Ref) -> Ref:
    """A Slice that keeps every element, in order, is removed."""
    cuts = cuts_of(root)
    require(
        not cuts, "{} [keeps|does not keep] every element in order", root, found=f"it cuts axis {next(iter(cuts), 0)}"
    )
    return x


@rule(op.Pad("x", "pads", rest(), mode=...), proves_shape=True)
def remove_empty_pad(x: Ref, pads: Ref) -> Ref:
    """A Pad that adds nothing is removed."""
    require(not any(pads.ints), "[every|not every] amount in {} is 0", pads)
    return x


@rule(op["Expand", "Tile"]("x", "_"))
def remove_idle_repeat(root: Ref, x: Ref) -> Ref:
    """An Expand or a Tile that keeps the shape is removed."""
    require(root.shape == x.shape, "{} [has|does not have] the shape of {}", root, x, found=root.type)
    return x


@rule(
    op.Dropout("x", rest(), seed=...),
    op.Item(op.Dropout("x", rest(), seed=..., outputs=2).shared().named("dropout"), index=...),
)
def remove_dropout(b: Rewriter, root: Ref, x: Ref, dropout: Ref | None) -> Ref:
    """A Dropout outside training is removed."""
    require_pure(dropout or root)
    require(not isinstance(root.op, Item) or root.op.index == 0, "{} is [the data and not the mask|the mask]", root)
    return x


@rule(op.Where("condition", "x", "y"))
def remove_decided_where(b: Rewriter, root: Ref, condition: Ref, x: Ref, y: Ref) -> Ref:
    """A Where that always picks one operand becomes that operand."""
    holds = True if are_same(x, y) else known(fill_of(condition), "{} [is|is not] the same throughout", condition)
    require_same_shape(root, x if holds else y)
    return x if holds else y


@rule(op.Clip("x", optional("low"), optional("high")))
def remove_wide_clip(x: Ref, low: Ref | None, high: Ref | None) -> Ref:
    """A Clip to the whole range of its type is removed."""
    least, greatest = dtypes.integer_range(x.dtype) if dtypes.is_integer(x.dtype) else (-math.inf, math.inf)
    # An omitted bound is the greatest finite number, to which ONNX Runtime clips an infinity.
    require(dtypes.is_integer(x.dtype) or (low and high), "[both|not both] bounds are given")
    spans = (low is None or low.scalar <= least) and (high is None or high.scalar >= greatest)
    require(spans, "the bounds [span|do not span] the range of {}", dtypes.short_name(x.dtype))
    return x


# Not MaxPool, in which a runtime may turn NaN and -inf into the least finite number.
@rule(op.AveragePool("x").any_attrs())
def remove_idle_pool(root: Ref, x: Ref) -> Ref:
    """An average pool over single elements, with no stride and no padding, is removed."""
    pool = root.as_a(Pool)
    require(
        {*pool.kernel_shape, *pool.strides} == {1} and not any(pool.pads),
        "{} [visits|does not visit] each element alone",
        root,
    )
    return x


@rule(op.QuantizeLinear(op["Relu", "Clip"]("x", rest("bounds")).named("clip"), const("scale"), const("zero"), axis=...))
def remove_clip_before_quantising(
    b: Rewriter, root: Ref, clip: Ref, x: Ref, bounds: list[Ref | None], scale: Ref, zero: Ref
) -> Ref:
    """A Relu or a Clip is removed if the quantisation after it saturates at its bounds anyway."""
    require(root.dtype.kind in "iu" and scale.scalar > 0, "{} gives integers, by a positive scale", root)
    low, high = [*(bound and bound.scalar for bound in bounds), None, None][:2]
    limits = 0 if isinstance(clip.op, Relu) else low, high
    for limit, end in zip(limits, dtypes.integer_range(root.dtype), strict=True):
        stored = (
            end
            if limit is None
            else root.op.run(np.array(limit, x.dtype), scale.array.reshape(()), zero.array.reshape(()))
        )
        require(stored == end, "quantising [saturates|does not saturate] at {}", limit, found=f"it gives {stored}")
    return b.like(root, x, scale, zero)


@rule(
    op.Gather("x", op.Mod(op.Add("indices", const("offset")), const("modulus")).named("wrapped"), axis=...),
    fidelity=LOSSY,
)
def remove_index_wrapping(b: Rewriter, root: Ref, x: Ref, indices: Ref, offset: Ref, modulus: Ref, wrapped: Ref) -> Ref:
    """Gather(x, (i + n) mod n) becomes Gather(x, i), which is the same for i from -n up to n."""
    size = x.shape[root.as_a(Gather).axis]
    for constant in (offset, modulus):
        require(fill_of(constant) == size, "{} [is|is not] {}, the size of the gathered axis", constant, size)
    require(wrapped.shape == indices.shape, "{} [has|does not have] the shape of {}", wrapped, indices)
    return b.like(root, x, indices)


def require_no_later_division(root: Ref) -> None:
    """Refuse if a later node divides by the value.

    Adding 0 turns -0 into 0, which decides the sign of the infinity that a division by it gives.
    """
    if isinstance(root.op, (Add, Sub)) and dtypes.is_float(root.dtype):
        steps = near_readers(root, lambda ref: ref.op.keeps_zero)
        divides = (
            isinstance(user.op, Reciprocal) or (isinstance(user.op, Div) and user.operands[1] == x) for x, user in steps
        )
        require(not any(divides), "[nothing|a later node] divides by {}", root)


def _has_no_steps(root: Ref) -> None:
    require(root.input(4) is None or set(root.operands[-1].ints) <= {1}, "[every|not every] step of {} is 1", root)


class RemoveUnnecessaryAdd(RulePass):
    """Removes additions of zero."""

    rules = (remove_neutral_operand.at(Add),)
    example = "fn main(%x: f32[2, 3]) { Tanh(Add(%x, f32[0, 0, 0])) }"


class RemoveUnnecessaryMul(RulePass):
    """Removes multiplications by one."""

    rules = (remove_neutral_operand.at(Mul),)
    example = "fn main(%x: f32[2, 3]) { Tanh(Mul(f32[1, 1, 1], %x)) }"


class RemoveUnnecessaryDiv(RulePass):
    """Removes divisions by one."""

    rules = (remove_neutral_operand.at(Div),)
    example = "fn main(%x: f32[2, 3]) { Tanh(Div(%x, 1.0)) }"


class RemoveUnnecessarySlice(RulePass):
    """Removes each Slice that keeps everything."""

    rules = (remove_whole_slice,)
    example = "fn main(%x: f32[2, 3]) { Tanh(Slice(%x, [0, 0], [2, 3])) }"


class RemoveUnnecessaryStridedSlice(RulePass):
    """Removes each Slice that keeps everything, with steps of one."""

    rules = (remove_whole_slice.only(_has_no_steps),)
    example = "fn main(%x: f32[2, n]) { Tanh(Slice(%x, [0], [9223372036854775807], [-1], [1])) }"


class RemoveUnnecessarySplit(RulePass):
    """Removes each Split that has one output."""

    rules = (remove_lone_split,)
    example = "fn main(%x: f32[2, 3]) { Tanh(Split(%x, [3], axis=1)) }"


class RemoveGatherGuard(RulePass):
    """Removes the wrapping of a Gather's indices into range. It assumes that they are in range."""

    rules = (remove_index_wrapping,)
    example = "fn main(%i: i64[4]) { Gather(random f32[5, 3], Mod(Add(%i, 5), 5)) }"
