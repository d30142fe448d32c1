"""Spellings that are builtins either way, of which LiteRT runs one faster."""

from __future__ import annotations

from passlens.engine.ir import dtypes
from passlens.engine.rewrite import ROUNDING, Ref, Rewriter, const, op, require, rule


@rule(op.Pow("x", const("exponent")), fidelity=ROUNDING)
def power_as_product(b: Rewriter, x: Ref, exponent: Ref) -> Ref:
    """A square or a cube becomes products. XNNPACK has no Pow."""
    power = exponent.scalar
    require(power in (2, 3) and dtypes.is_float(x.dtype), "the exponent [is|is not] 2 or 3", found=power)
    return b.Mul(x, x) if power == 2 else b.Mul(b.Mul(x, x), x)


@rule(op.Add(const("bias"), op.MatMul("x", const()).named("product")))
def put_bias_last(b: Rewriter, root: Ref, product: Ref, bias: Ref) -> Ref:
    """The bias of a product becomes the second operand, so that both are one FULLY_CONNECTED."""
    require(root.operands[0] == bias, "{} comes [first|last]", bias)
    return b.like(root, product, bias)


@rule(op.Sum("x", "y"), fidelity=ROUNDING)
def sum_as_add(b: Rewriter, x: Ref, y: Ref) -> Ref:
    """A Sum of two becomes an Add, which XNNPACK has and which takes an activation."""
    return b.Add(x, y)


RULES = (power_as_product.unavoidable(), put_bias_last, sum_as_add.unavoidable())
