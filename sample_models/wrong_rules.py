"""A rule with a bug, for trying Verify and Find culprit on `example:wrong_rewrite`."""

from passlens.engine.rewrite import Ref, Rewriter, const, op, rule


@rule(op.Mul(op.Relu("x"), const("gain")))
def move_gain_before_relu(b: Rewriter, x: Ref, gain: Ref) -> Ref:
    """Relu(x) * g becomes Relu(x * g), so that the gain can go into the weights."""
    # The bug: this holds only where the gain is not negative. The mend is one line:
    # require((gain.array >= 0).all(), "{} is not negative", gain)
    return b.Relu(b.Mul(x, gain))
