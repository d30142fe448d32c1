"""Dissolving a batch normalisation that comes before a Relu and a convolution, as in ResNet v2."""

from __future__ import annotations

import numpy as np

from passlens.engine.ops import Add
from passlens.engine.passes.fusion.affine import Affine, as_float64, checked_constant, data_operand, is_small_shift
from passlens.engine.passes.fusion.into_readers import fold_along_paths, paths_to_linear_nodes
from passlens.engine.passes.fusion.linear import Linear
from passlens.engine.rewrite import (
    LOSSY,
    ROUNDING,
    Pattern,
    Ref,
    Refusal,
    Rewriter,
    RulePass,
    const,
    either,
    op,
    optional,
    require,
    rule,
)

_LEAST_SCALE = 1e-10


def _batch_norm(**attrs: str) -> Pattern:
    whole = op.BatchNormalization("x", const("gamma"), *[const()] * 3, training_mode=0, layout=..., **attrs)
    spelled = op.Add(op.Mul("x", const("gamma")).named("scaled"), const(), **attrs)
    return either(whole.any_attrs().named("norm"), spelled.named("norm"))


_BEFORE_RELU = op.Relu(_batch_norm(), activation=""), _batch_norm(activation="Relu")
_CONV = op.Conv("_", const(), optional(const()), layout=..., weight_layout=...).any_attrs()
_POOL = op.MaxPool("_", layout=...).any_attrs()


@rule(*_BEFORE_RELU, fidelity=ROUNDING)
def dissolve_batch_norm_before_relu(b: Rewriter, root: Ref, x: Ref, norm: Ref, scaled: Ref | None) -> None:
    """Relu(s * x + t) is s * Relu(x + t / s): s moves into the weights after it, and t / s into the bias before."""
    scale, shift = Affine.of(scaled).then(Affine.of(norm)) if scaled else Affine.of(norm)
    require((scale > 0).all(), "[every|not every] scale is positive", found=f"{scale.min():g}")
    paths = paths_to_linear_nodes(root)
    fold_along_paths(b, paths, b.Relu(_shifted(b, x, Affine(shift=shift / scale))), Affine(scale))


def _shifted(b: Rewriter, x: Ref, step: Affine) -> Ref:
    """`step` of `x`: from the bias of a convolution if one is in reach, or else from an Add."""
    if not step.shifts:
        return x
    if x.user_count == 1 and (moved := _from_bias(b, x, step)):
        return moved
    is_residual = isinstance(x.op, Add) and not x.op.activation and not x.op.quant and x.scope is b.scope
    if is_residual and (x.user_count == 1 or is_small_shift(step.shift, x.dtype)):
        for side, other in (x.operands, x.operands[::-1]):
            if side != other and side.user_count == 1 and (moved := _from_bias(b, side, step)):
                total = b.like(x, *(moved if each == side else other for each in x.operands))
                b.replace(x, b.Sub(total, checked_constant(b, step.shift, x.dtype)))
                return total
    return step.stage(b, x)


def _from_bias(b: Rewriter, value: Ref, step: Affine) -> Ref | None:
    """`step` of a convolution, or of a MaxPool of one, or None if its bias cannot take the step."""
    pooled = b.matches(value, _POOL)
    conv = value.operands[0] if pooled else value
    if conv.user_count > 1 or conv.scope is not b.scope or not b.matches(conv, _CONV):
        return None
    try:
        moved = Linear.of(conv).followed_by(b, step)
    except Refusal:
        return None
    b.matched += {conv.id, value.id}
    return b.like(value, moved) if pooled else moved


@rule(op.Add(op.Sub("x", const()).named("step"), _CONV.named("conv")), fidelity=ROUNDING)
def fold_shift_across_residual(b: Rewriter, root: Ref, x: Ref, step: Ref, conv: Ref) -> Ref:
    """(x - t) + Conv(y) becomes x + Conv(y), with t taken off the bias."""
    shift = Affine.of(step)
    require(is_small_shift(shift.shift, x.dtype), "the shift is [too small|large enough] to cancel the data")
    moved = Linear.of(conv).followed_by(b, shift)
    return b.like(root, *(x if each == step else moved for each in root.operands))


@rule(*_BEFORE_RELU, fidelity=LOSSY)
def make_scales_positive(b: Rewriter, root: Ref, gamma: Ref, norm: Ref, scaled: Ref | None) -> Ref:
    """Each negative scale of a batch normalisation before a Relu becomes a tiny positive one."""
    require(not data_operand(scaled or norm).is_const, "{} normalises [data that is computed|a constant]", norm)
    old = as_float64(gamma)
    require((old < 0).any(), "{} has [a|no] negative element", gamma)
    positive = checked_constant(b, np.where(old < 0, _LEAST_SCALE, old), gamma.dtype, is_factor=True)
    if scaled:
        product = b.like(scaled, data_operand(scaled), positive)
        changed = b.like(norm, *(product if each == scaled else each for each in norm.operands))
    else:
        changed = b.like(norm, norm.input(0), positive, *norm.inputs[2:])
    return changed if norm == root else b.like(root, changed)


def _example(scales: str) -> str:
    return f"""
        fn main(%x: f32[n, 2, 6, 6]) {{
          %normalised = Add(Mul(Conv(%x, random f32[2, 2, 1, 1]), f32{scales}), random f32[2, 1, 1])
          Conv(Relu(%normalised), random f32[4, 2, 3, 3], pads=[1, 1, 1, 1])
        }}"""


class FusePreActivationBatchNorm(RulePass):
    """Moves a batch normalisation before a Relu into the convolutions on both sides."""

    rules = (dissolve_batch_norm_before_relu, fold_shift_across_residual)
    example = _example("[[[1.5]], [[0.5]]]")


class MakeBatchNormGammaPositive(RulePass):
    """Replaces the negative scales of a batch normalisation before a Relu by 1e-10, so that it can be fused."""

    rules = (make_scales_positive,)
    example = _example("[[[1.5]], [[-0.001]]]")
