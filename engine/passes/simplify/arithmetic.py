"""Small laws of arithmetic, logic and reductions. None of them regroups a sum."""

from __future__ import annotations

from passlens.engine.ir import dtypes
from passlens.engine.ops import Add, Comparison, Reduction, Unsqueeze
from passlens.engine.ops.common.axes import axes_in
from passlens.engine.ops.reductions import axes_reduced_by
from passlens.engine.passes.simplify.guards import require_same_shape, require_smooth_readers
from passlens.engine.passes.simplify.reshapes import reshaped
from passlens.engine.rewrite import ROUNDING, Ref, Rewriter, const, either, number, op, optional, require, rule

_inequality = op.where(lambda kind: issubclass(kind, Comparison) and bool(kind.opposite), "an inequality")
_reduction = op.where(lambda kind: issubclass(kind, Reduction), "a reduction")


@rule(op.Neg(op.Neg("x").shared()), op.Not(op.Not("x").shared()))
def cancel_negations(x: Ref) -> Ref:
    """A double negation is removed."""
    return x


@rule(*(op[name,](op[name,]("_").shared().named("once")) for name in ("Abs", "Ceil", "Floor", "Round", "Sign")))
def remove_repeat(once: Ref) -> Ref:
    """A repeated rounding, Abs or Sign is removed."""
    return once


@rule(op["And", "Or", "Min", "Max"]("x", "x"))
def remove_self_choice(x: Ref) -> Ref:
    """And(x, x), Or(x, x), Min(x, x) and Max(x, x) become x."""
    return x


@rule(op["Add", "Sub"]("x", op.Neg("y")))
def absorb_negation(b: Rewriter, root: Ref, x: Ref, y: Ref) -> Ref:
    """x + -y becomes x - y, and x - -y becomes x + y."""
    return b.Sub(x, y) if isinstance(root.op, Add) else b.Add(x, y)


@rule(op["Mul", "Div"](op.Neg("x"), const("factor")))
def negate_factor(b: Rewriter, root: Ref, x: Ref, factor: Ref) -> Ref:
    """-x * c becomes x * -c."""
    require(dtypes.is_float(x.dtype), "{} [is|is not] a float tensor", x)
    return b.like(root, x, b.fold(b.Neg(factor)))


@rule(
    op.Mul("x", either(op.Reciprocal("y").named("inverse"), op.Div(number(1), "y").named("inverse"))), fidelity=ROUNDING
)
def divide_directly(b: Rewriter, root: Ref, x: Ref, y: Ref, inverse: Ref) -> Ref:
    """x * (1 / y) becomes x / y."""
    require_same_shape(inverse, y)
    require_smooth_readers(root)
    return b.Div(x, y)


@rule(op.Where(op.Not("condition").shared(), "x", "y"))
def swap_negated_choice(b: Rewriter, root: Ref, condition: Ref, x: Ref, y: Ref) -> Ref:
    """Where(not c, x, y) becomes Where(c, y, x)."""
    return b.like(root, condition, y, x)


@rule(op.Not(_inequality("x", "y").named("comparison")))
def negate_comparison(b: Rewriter, comparison: Ref, x: Ref, y: Ref) -> Ref:
    """not x < y becomes x >= y, for integers. For floats that would be wrong at NaN."""
    require(x.dtype in (dtypes.INT32, dtypes.INT64), "{} [is|is not] int32 or int64", x, found=x.type)
    opposite = comparison.as_a(Comparison).opposite
    b.require_operator(opposite)
    return getattr(b, opposite)(x, y)


@rule(op["ReduceSum", "ReduceMean", "ReduceProd", "ReduceMin", "ReduceMax"]("x", optional("_")).any_attrs())
def remove_idle_reduction(b: Rewriter, root: Ref, x: Ref) -> Ref:
    """A reduction along axes of size 1 becomes a reshape."""
    require(
        all(x.shape[axis] == 1 for axis in axes_reduced_by(root)),
        "[every|not every] axis that {} reduces has size 1",
        root,
    )
    return reshaped(b, x, root.shape)


@rule(op["Unsqueeze", "Squeeze"](_reduction("x", optional("_")).any_attrs().named("reduction"), const("axes")))
def choose_keepdims(b: Rewriter, root: Ref, reduction: Ref, x: Ref, axes: Ref) -> Ref:
    """A node that only restores or drops the reduced axes becomes the reduction's `keepdims`."""
    keeps = isinstance(root.op, Unsqueeze)
    same = keeps != bool(reduction.as_a(Reduction).keepdims) and (root if keeps else reduction).rank == x.rank
    require(
        same and sorted(axes_in(axes.ints, x.rank)) == list(axes_reduced_by(reduction)),
        "{} [are|are not] the reduced axes",
        axes,
    )
    return b.like(reduction, *reduction.inputs, keepdims=int(keeps))
