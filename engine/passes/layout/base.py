"""What the layout passes share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from passlens.engine.ir import Module, Ref, known
from passlens.engine.ir.forward import realised
from passlens.engine.layout import Arranged, Propagation
from passlens.engine.ops import LayoutTransform, Slice, Transpose
from passlens.engine.ops.common.layouts import to_plain
from passlens.engine.rewrite import ROUNDING, Pass, Rewriter, Rule, any_call, rule

TO_NHWC = to_plain("NHWC", "NC").inverse
Decision = Callable[[Propagation, Ref, list[Any]], Ref | Arranged | None]


class LayoutPass(Pass):
    """A pass that is one policy for carrying a layout through the graph."""

    fidelity, opt_level = ROUNDING, 3  # a kernel may sum in another order

    def policy(self, module: Module) -> Propagation:
        raise NotImplementedError

    def transform(self, module: Module) -> None:
        self.policy(module).run()

    def select(self) -> Sequence[Rule]:
        """The policy's two decisions at a single call, as rules, so that a user can ask why each went as it did."""

        def decide(b: Rewriter, root: Ref, decision: Decision, fact: str) -> Ref:
            if self.name not in b.memo:
                b.memo[self.name] = self.policy(b.module)
            policy = b.memo[self.name]
            operands = [x and _as_pending(x, policy) for x in root.inputs]
            return realised(b, known(decision(policy, root, operands), fact, root))

        @rule(any_call(), fidelity=ROUNDING, proves_shape=True, takes_integers=True)
        def convert_layout(b: Rewriter, root: Ref) -> Ref:
            """A call is given another layout, between transforms of its operands and of its result."""
            return decide(b, root, Propagation.convert, "{} is given a layout")

        @rule(any_call(), fidelity=ROUNDING, proves_shape=True, takes_integers=True)
        def follow_layout(b: Rewriter, root: Ref) -> Ref:
            """A call works in the layout that its operand has, and the transform back moves below it."""
            return decide(b, root, Propagation.follow, "{} reads a value in a new layout")

        return convert_layout, follow_layout


def _as_pending(x: Ref, policy: Propagation) -> Ref | Arranged:
    """What the sweep would have handed on, read back from the transform that it left."""
    transform = x.operands[0] if policy.pads and isinstance(x.op, Slice) else x
    if isinstance(transform.op, LayoutTransform):
        return Arranged(transform.operands[0], transform.op.way.inverse, x, policy)
    if policy.transposes and x.op == Transpose(perm=TO_NHWC.inverse.perm or ()):
        return Arranged(x.operands[0], TO_NHWC, x, policy)
    return x
