"""Trading accuracy for speed in transcendental functions."""

from __future__ import annotations

from passlens.engine.ir import OPERATORS, Ref, dtypes, require
from passlens.engine.ops import OverTrailingAxes
from passlens.engine.ops.softmax import stage_softmax
from passlens.engine.rewrite import LOSSY, Rewriter, RulePass, op, rule


@rule(
    op["Exp", "Tanh", "Erf", "Softmax"]("x").any_attrs(),
    op.OverTrailingAxes("x", op_type="Softmax", axis=...),
    fidelity=LOSSY,
)
def approximate(b: Rewriter, root: Ref, x: Ref) -> Ref:
    """Exp, Tanh, Erf and Softmax become their Fast forms."""
    require(x.dtype == dtypes.FLOAT32, "{} [is|is not] float32", x, found=x.type)
    if isinstance(root.op, OverTrailingAxes):
        return stage_softmax(b, x, root.op.axes(x.rank), b.FastExp)
    return b.add(OPERATORS[f"Fast{root.op.name}"](**root.op.attrs), x)


class FastMath(RulePass):
    """Replaces Exp, Tanh, Erf and Softmax on float32 by approximations."""

    opt_level = 4
    rules = (approximate,)
    example = "fn main(%x: f32[n, 5]) { Softmax(Add(Tanh(%x), Erf(Exp(%x)))) }"
