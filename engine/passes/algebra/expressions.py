"""Algebra on small expressions."""

from __future__ import annotations

import math

import numpy as np

from passlens.engine.ir import Ref, dtypes, known, require
from passlens.engine.layout import from_source
from passlens.engine.ops import (
    Add,
    ConstantOfShape,
    Div,
    DynamicQuantizeLinear,
    Expand,
    LayoutTransform,
    Mul,
    Relayout,
    Reshape,
    Shape,
    Sub,
    Transpose,
)
from passlens.engine.passes.fusion.affine import Affine, as_float64
from passlens.engine.passes.fusion.factors import factorise, square_root
from passlens.engine.passes.fusion.scaling import merged_steps, require_accurate_near_zero
from passlens.engine.passes.simplify.broadcasts import drop_needless_expand
from passlens.engine.passes.simplify.casts import cast_like_to_cast, holds_integers, merge_casts, remove_idle_cast
from passlens.engine.passes.simplify.folding import make_operands_static
from passlens.engine.passes.simplify.identities import remove_neutral_operand, remove_wide_clip
from passlens.engine.passes.simplify.reshapes import merge_two_reshapes
from passlens.engine.passes.simplify.transposes import merge_transposes, remove_idle_transpose
from passlens.engine.rewrite import ROUNDING, Pattern, Rewriter, RulePass, const, op, optional, rule


@rule(op.Add("x", "x"))
def double_by_multiplying(b: Rewriter, x: Ref) -> Ref:
    """x + x becomes x * 2."""
    return b.Mul(x, 2)


@rule(op.Div("a", square_root("x")), fidelity=ROUNDING)
def multiply_by_rsqrt(b: Rewriter, a: Ref, x: Ref) -> Ref:
    """a / Sqrt(x) becomes a * Rsqrt(x)."""
    return b.Mul(a, b.Rsqrt(x))


_TRANSFORM = op["Transpose", "LayoutTransform"]


@rule(_TRANSFORM(_TRANSFORM("_").any_attrs().shared().named("inner")).any_attrs(), proves_shape=True)
def merge_layout_transforms(b: Rewriter, root: Ref, inner: Ref) -> Ref:
    """A LayoutTransform followed by another, or by a Transpose, becomes one transform or none."""
    if isinstance(root.op, LayoutTransform):
        way = root.op.way
    else:
        layout = inner.as_a(LayoutTransform).way.dst
        way = Relayout(layout, layout.take(root.as_a(Transpose).order(layout.rank)))
    x, whole = from_source(inner, way)
    require(x != inner, "{} [reads|does not read] the axes as {} gives them", root, inner)
    return whole.stage(b, x)


@rule(op.LayoutTransform("x").any_attrs())
def remove_idle_layout_transform(root: Ref, x: Ref) -> Ref:
    """A LayoutTransform from a layout to itself is its input."""
    require(
        root.as_a(LayoutTransform).src == root.as_a(LayoutTransform).dst, "{} [keeps|does not keep] the layout", root
    )
    return x


@rule(op.Mul(op.Add("x", const("shift")), const("scale")), fidelity=ROUNDING, takes_integers=True)
def distribute_scale(b: Rewriter, root: Ref, x: Ref, shift: Ref, scale: Ref) -> Ref:
    """(x + a) * b becomes x * b + a * b."""
    require(not x.is_const, "{} [is not|is] a constant", x)
    product = b.fold(b.Mul(shift, scale))
    if dtypes.is_float(x.dtype):
        require_accurate_near_zero(b, as_float64(product), root)
    return b.Add(b.Mul(x, scale), product)


@rule(
    op.Mul(op.Mul("x", const("first")), const("second")),
    op.Add(op.Add("x", const("first")), const("second")),
    fidelity=ROUNDING,
    takes_integers=True,
)
def join_constants(b: Rewriter, root: Ref, x: Ref, first: Ref, second: Ref) -> Ref:
    """(x * a) * b becomes x * (a * b), and the same for sums."""
    require(not x.is_const, "{} [is not|is] a constant", x)
    joined = b.fold(b.add(root.op, first, second))
    if isinstance(root.op, Mul) and dtypes.is_float(x.dtype):
        vanishes = np.abs(joined.array) < np.finfo(np.float16 if dtypes.bits(x.dtype) < 32 else x.dtype).tiny
        require(
            not (vanishes & (first.array != 0) & (second.array != 0)).any(), "the product [does not|would] underflow"
        )
    elif dtypes.is_float(x.dtype):
        merged_steps(b, Affine(shift=as_float64(first)), Affine(shift=as_float64(second)), root)
    return b.like(root, x, joined)


@rule(
    op["ArgMax", "ArgMin"](
        op.DequantizeLinear("q", const("scale"), optional("_")).any_attrs().shared().named("real")
    ).any_attrs()
)
def compare_quantised(b: Rewriter, root: Ref, real: Ref, q: Ref, scale: Ref) -> Ref:
    """ArgMax or ArgMin of dequantised numbers is taken on the quantised ones."""
    require(scale.scalar > 0, "{} [is|is not] positive", scale, found=scale.scalar)
    steps = np.asarray(np.arange(256) * np.float64(scale.scalar)).clip(max=1e39)
    with np.errstate(over="ignore"):
        steps = steps.astype(real.dtype).astype(np.float64)
    distinct = q.dtype.kind in "iu" and q.dtype.itemsize == 1 and steps[-1] < math.inf and (np.diff(steps) > 0).all()
    require(distinct, "{} has 8 bits, and no two of its values become one", q, found=q.type)
    return b.like(root, q)


_CLIPPED = op.Clip("_", optional(const("low")), optional(const("high"))).shared().named("clip")


@rule(op.Cast(op.Cast(_CLIPPED).any_attrs().shared().named("first")).any_attrs())
def drop_cast_after_clip(b: Rewriter, root: Ref, first: Ref, clip: Ref, low: Ref | None, high: Ref | None) -> Ref:
    """Of two Casts after a Clip of integers, the first goes if its type holds the range of the Clip."""
    require(dtypes.is_integer(clip.dtype), "{} [clips|does not clip] integers", clip, found=clip.type)
    limits = dtypes.integer_range(clip.dtype)
    span = sorted(bound.scalar if bound else limit for bound, limit in zip((low, high), limits, strict=True))
    require(holds_integers(first.dtype, *span), "the type of {} holds {}", first, span, found=first.type)
    defined = holds_integers(root.dtype, *span) or (dtypes.is_integer(first.dtype) and root.dtype.kind in "fiub")
    require(defined, "the type of {} holds {}", root, span, found=root.type)
    return clip if root.dtype == clip.dtype else b.like(root, clip)


def _term(name: str) -> Pattern:
    return op["Mul", "Pow"]("_", "_").named(name)


@rule(op.Add(op.Add(_term("first"), _term("second")), _term("third")), fidelity=ROUNDING)
def factor_quadratic(b: Rewriter, first: Ref, second: Ref, third: Ref) -> Ref:
    """a x² + b x y + c y² becomes a (x + p y) (x + q y)."""
    terms = dict(_monomial(b, term) for term in (first, second, third))
    mixed = known(next((pair for pair in terms if pair[0] != pair[1]), None), "one term [is|is not] a product x * y")
    x, y = mixed
    require(terms.keys() == {(x, x), mixed, (y, y)}, "the other terms are x * x and y * y")
    a, middle, c = terms[x, x], terms[mixed], terms[y, y]
    discriminant = middle * middle - 4 * a * c
    require(a != 0 and discriminant >= 0, "the quadratic has [real|no real] factors")
    # The root of greater size has no cancellation, and the other follows from their product.
    p = (middle + math.copysign(math.sqrt(discriminant), middle)) / (2 * a)
    q = c / (a * p) if p else 0.0
    left = b.Add(x, y if p == 1 else b.Mul(y, p))
    product = b.Mul(left, left if p == q else b.Add(x, y if q == 1 else b.Mul(y, q)))
    return product if a == 1 else b.Mul(product, a)


def _monomial(b: Rewriter, term: Ref) -> tuple[tuple[Ref, Ref], float]:
    """The two variables of a product, and the product of its scalar constants."""
    factors = factorise(b.module, term.id)
    quadratic = sorted(power for _, power in factors.powers) in ([2], [1, 1])
    require(quadratic, "{} [is|is not] a number times two variables", term)
    b.absorb(*(b.module[id] for id in factors.inner[1:]))
    variables = sorted(id for id, _ in factors.powers)
    return (b.module[variables[0]], b.module[variables[-1]]), factors.coefficient


def _reads_a_shape(root: Ref) -> None:
    require(isinstance(root.operands[-1].op, Shape), "{} [takes|does not take] the shape of another tensor", root)


def _reads_a_fill(root: Ref) -> None:
    require(
        any(isinstance(x.op, ConstantOfShape) for x in root.operands),
        "{} [reads|does not read] a ConstantOfShape",
        root,
    )


def _require_no_later_quantiser(b: Rewriter, root: Ref) -> None:
    """Refuse if a DynamicQuantizeLinear depends on the value.

    Such a quantiser turns a difference in the last place into a whole step, which each later one magnifies.
    """
    if "before quantisers" not in b.memo:
        quantisers = [id for id, node in b.module.nodes.items() if isinstance(node.op, DynamicQuantizeLinear)]
        b.memo["before quantisers"] = set(b.module.post_order(quantisers))
    require(root.id not in b.memo["before quantisers"], "[no|a] DynamicQuantizeLinear depends on {}", root)


_NEUTRAL = remove_neutral_operand.at(Add, Sub, Mul, Div)


class SimplifyExpr(RulePass):
    """Applies the algebra of small expressions until nothing changes."""

    rules = (
        make_operands_static.at(ConstantOfShape, Reshape, Expand).only(_reads_a_shape),
        cast_like_to_cast,
        double_by_multiplying,
        multiply_by_rsqrt.only(_require_no_later_quantiser),
        _NEUTRAL,
        merge_two_reshapes,
        merge_transposes,
        merge_layout_transforms,
        remove_idle_transpose,
        remove_idle_layout_transform,
        remove_idle_cast,
        merge_casts,
        drop_needless_expand.only(_reads_a_fill),
        distribute_scale.only(_require_no_later_quantiser),
        join_constants.only(_require_no_later_quantiser),
        compare_quantised,
        drop_cast_after_clip,
        remove_wide_clip,
        factor_quadratic.only(_require_no_later_quantiser),
    )
    example = """
    fn main(%x: f32[2, 3], %y: f32[2, 3]) {
      %same = Transpose(Transpose(Mul(%x, 1.0), perm=[1, 0]), perm=[1, 0])
      %scaled = Mul(Add(Add(%same, %same), 3.0), 0.25)
      Div(%scaled, Sqrt(Exp(%y)))
    }
    """


class SimplifyExprPostAlterOp(RulePass):
    """Applies those rules of SimplifyExpr that leave layouts as they are."""

    rules = (_NEUTRAL, merge_two_reshapes, remove_idle_cast, merge_casts, drop_cast_after_clip, remove_wide_clip)
    example = """
    fn main(%x: i32[2, 6]) {
      %bytes = Cast(Clip(Reshape(Reshape(%x, [12]), [3, 4]), 0, 255), to=u8)
      Add(Cast(%bytes, to=i32), 0)
    }
    """
