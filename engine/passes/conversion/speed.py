"""Spellings that are builtins either way, of which LiteRT runs one faster."""

from __future__ import annotations

from passlens.engine.ir import dtypes
from passlens.engine.ops import Gather
from passlens.engine.passes.conversion.staging import sliced
from passlens.engine.rewrite import ROUNDING, Ref, Rewriter, const, either, op, require, rule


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


_SHIFTED_RELU6 = either(op.Clip(op.Add("x", 3), 0, 6), op.Add("x", 3, activation="Relu6"))


@rule(op.Mul(_SHIFTED_RELU6, "x"), fidelity=ROUNDING)
def fuse_scaled_hard_swish(b: Rewriter, x: Ref) -> Ref:
    """x * Relu6(x + 3) becomes 6 * HardSwish(x), and the factor can move on into a layer."""
    return b.Mul(b.HardSwish(x), 6.0)


@rule(op.Gather("x", const("index"), axis=...))
def pick_by_slicing(b: Rewriter, root: Ref, x: Ref, index: Ref) -> Ref:
    """A Gather of one place becomes a Slice, which XNNPACK has."""
    axis, shape = root.as_a(Gather).axis, root.static_shape
    require(x.dtype == dtypes.FLOAT32 and not x.is_const and x.rank <= 5, "{} [is|is not] a float activation", x)
    require(
        0 not in x.static_shape and -x.static_shape[axis] <= index.scalar < x.static_shape[axis],
        "{} [lies|does not lie] in the axis",
        index,
    )
    start = index.scalar % x.static_shape[axis]
    part = sliced(b, x, axis, start, start + 1)
    return part if part.shape == shape else b.Reshape(part, list(shape))


RULES = (fuse_scaled_hard_swish, power_as_product.unavoidable(), put_bias_last, sum_as_add.unavoidable())
