"""Canonical forms that later passes count on: a bias of its own, and a cast for each reader."""

from __future__ import annotations

from passlens.engine.analysis.fusion_kinds import op_pattern
from passlens.engine.ir import Fusion, Module, Ref, dtypes, require
from passlens.engine.ops import Cast, Gemm, LaidOut
from passlens.engine.ops.common.staging import with_constants_folded
from passlens.engine.passes.common.gemm import add_gemm_bias
from passlens.engine.rewrite import ROUNDING, Rewriter, RulePass, any_call, op, rule


@rule(op["Conv", "ConvTranspose"]("x", "w", "bias", layout=..., weight_layout=...).any_attrs(), fidelity=ROUNDING)
def split_bias_from_convolution(b: Rewriter, root: Ref, x: Ref, w: Ref, bias: Ref) -> Ref:
    """The bias of a convolution becomes an Add."""
    return with_constants_folded(b, b.Add(b.like(root, x, w), root.as_a(LaidOut).along_channels(b, bias, root.rank)))


@rule(op.Gemm("x", "w", "bias").any_attrs(), fidelity=ROUNDING)
def split_bias_from_gemm(b: Rewriter, root: Ref, x: Ref, w: Ref, bias: Ref) -> Ref:
    """The bias of a Gemm becomes an Add of beta * C."""
    return add_gemm_bias(b, b.like(root, x, w, beta=1.0), bias, root.as_a(Gemm))


class CanonicalizeOps(RulePass):
    """Takes the bias out of each convolution and Gemm, into an Add."""

    opt_level = 3
    rules = (split_bias_from_convolution, split_bias_from_gemm)
    example = """
    fn main(%x: f32[1, 2, 4, 4]) {
      %features = Conv(%x, random f32[3, 2, 3, 3], random f32[3])
      Gemm(Flatten(%features), random f32[12, 5], random f32[5], beta=0.5)
    }
    """


@rule(any_call())
def copy_widening_cast(b: Rewriter, root: Ref) -> None:
    """An elementwise reader gets its own copy of a shared Cast to more bits, which it can then fuse with."""
    require(op_pattern(root.op) <= Fusion.BROADCAST, "{} is [elementwise or|neither elementwise nor] a broadcast", root)
    casts = [x for x in dict.fromkeys(root.operands) if isinstance(x.op, Cast) and x.user_count > 1]
    require(casts, "{} reads [a|no] Cast that has other readers", root)
    copies = {x: b.copy(x) for x in casts if dtypes.bits(x.dtype) > dtypes.bits(x.operands[0].dtype)}
    require(copies, "{} [is|is not] a Cast to more bits", casts[0])
    b.derived_from |= {copy.id: cast.id for cast, copy in copies.items()}
    b.update(root, inputs=[x and copies.get(x, x) for x in root.inputs])


class CanonicalizeCast(RulePass):
    """Copies a widening Cast for each elementwise reader, so that the wide tensor need never be stored."""

    opt_level = 3
    rules = (copy_widening_cast,)
    example = """
    fn main(%x: f16[n, 3]) {
      %wide = Cast(%x, to=f32)
      Add(Tanh(%wide), Mul(%wide, f32[1, 2, 3]))
    }
    """

    def transform(self, module: Module) -> None:
        # The rule is tried at every call, which is wasted on the many models that share no Cast.
        if any(isinstance(node.op, Cast) and len(module.users[id]) > 1 for id, node in module.nodes.items()):
            super().transform(module)
