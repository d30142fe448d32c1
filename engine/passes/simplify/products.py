"""Reshapes around matrix products."""

from __future__ import annotations

from passlens.engine.ops import Gemm, Reshaping
from passlens.engine.passes.simplify.guards import require_fewer_nodes
from passlens.engine.passes.simplify.reshapes import reshaping
from passlens.engine.rewrite import ROUNDING, Ref, Rewriter, const, op, optional, require, rest, rule

_FLATTENED = reshaping("x", rest()).any_attrs().shared().named("flat")


@rule(
    reshaping(op.MatMul(_FLATTENED, "w").named("product"), rest()).any_attrs(),
    reshaping(op.Gemm(_FLATTENED, const("w"), optional("bias"), transB=...).named("product"), rest()).any_attrs(),
    fidelity=ROUNDING,
    proves_shape=True,
)
def multiply_in_place(b: Rewriter, root: Ref, product: Ref, flat: Ref, x: Ref, w: Ref, bias: Ref | None) -> Ref:
    """Reshapes that flatten and then restore a MatMul's leading axes are removed, since it broadcasts."""
    restored = x.rank > 1 and flat.rank > 1 and root.shape == (*x.shape[:-1], product.shape[-1])
    require(
        restored and x.shape[-1] == flat.shape[-1], "{} [restores|does not restore] the leading axes of {}", root, x
    )
    if w.rank != 2:
        require(isinstance(w.op, Reshaping), "{} is a matrix, or is flattened likewise", w)
        batches, w = w, w.operands[0]
        alike = w.shape[:-2] == x.shape[:-2] and batches.shape[:-2] == flat.shape[:-2]
        same_matrices = (w.shape[-2:], x.shape[-2:]) == (batches.shape[-2:], flat.shape[-2:])
        require(alike and same_matrices, "both operands are flattened in their batch axes alone, and alike")
    if isinstance(product.op, Gemm) and product.op.transB:
        require(w.user_count == 1, "{} [is not|is] shared", w)
        w = b.fold(b.Transpose(w, perm=(1, 0)))
    result = b.MatMul(x, w)
    if bias:
        require(bias.rank <= 1, "{} [is|is not] the same for every row", bias, found=bias.type)
        result = b.Add(result, bias)
    require_fewer_nodes(b, root, result)
    return result
