"""Normalisations as plain arithmetic."""

from __future__ import annotations

from passlens.engine.ir import Ref, dtypes, require
from passlens.engine.ops import GroupNormalization, LpNormalization
from passlens.engine.ops.common.staging import with_constants_folded
from passlens.engine.passes.fusion.affine import Affine
from passlens.engine.passes.simplify.identities import remove_dropout
from passlens.engine.rewrite import ROUNDING, Rewriter, RulePass, const, known, op, rest, rule

_NORM = op["BatchNormalization", "LayerNormalization", "InstanceNormalization", "GroupNormalization", "LpNormalization"]


@rule(op.BatchNormalization("x", *[const()] * 4, training_mode=0, layout=...).any_attrs(), fidelity=ROUNDING)
def expand_fixed_batch_norm(b: Rewriter, root: Ref, x: Ref) -> Ref:
    """A batch normalisation with constant parameters becomes a Mul and an Add."""
    require(dtypes.bits(x.dtype) >= 32, "{} has [at least|fewer than] 32 bits", x, found=x.type)
    return Affine.of(root).stage(b, x)


@rule(
    _NORM(rest(), layout=...).any_attrs().named("norm"),
    op.Item(_NORM(rest(), layout=..., outputs=...).any_attrs().named("norm"), index=0),
    fidelity=ROUNDING,
)
def expand_normalisation(b: Rewriter, norm: Ref) -> Ref:
    """A normalisation becomes its formula, with the constant parts folded."""
    require(not getattr(norm.op, "training_mode", 0), "{} [is not|is] in training mode", norm)
    if isinstance(norm.op, LpNormalization):
        b.require_operator("Where")
    alone = norm.op.replace(outputs=1)
    if isinstance(alone, GroupNormalization) and alone.layout:  # a group's elements are together only in ONNX's order
        return alone.in_plain_layout(b, *norm.inputs)
    lower = known(alone.lower, "{} [has|does not have] a formula", norm)
    return with_constants_folded(b, lower(b, *norm.inputs))


def _mask_is_unread(dropout: Ref | None) -> None:
    require(not dropout or dropout.user_count == 1, "[nothing|another node] reads the mask of {}", dropout)


class SimplifyInference(RulePass):
    """Turns normalisations into arithmetic and removes Dropout, outside training."""

    rules = (expand_fixed_batch_norm, expand_normalisation, remove_dropout.only(_mask_is_unread))
    example = """
    fn main(%x: f32[n, 3, 4, 4]) {
      %variance = random(low=0.5, high=2) f32[3]
      %normal = BatchNormalization(%x, random f32[3], random f32[3], random f32[3], %variance)
      LayerNormalization(Dropout(Relu(%normal), 0.3), random f32[4], random f32[4])
    }
    """
