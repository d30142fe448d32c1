"""What the layout passes share."""

from __future__ import annotations

from collections.abc import Sequence

from passlens.engine.ir import Module, Ref, known
from passlens.engine.ir.forward import realised
from passlens.engine.layout.propagation import Propagation
from passlens.engine.rewrite import ROUNDING, Pass, Rewriter, Rule, rule
from passlens.engine.rewrite.patterns import any_call


class LayoutPass(Pass):
    """A pass that is one policy for carrying a layout through the graph."""

    fidelity, opt_level = ROUNDING, 3  # a kernel may sum in another order

    def policy(self, module: Module) -> Propagation:
        raise NotImplementedError

    def transform(self, module: Module) -> None:
        self.policy(module).run()

    def select(self) -> Sequence[Rule]:
        """The policy's decision at a single call, as a rule, so that a user can ask why a call was left alone."""

        @rule(any_call(), proves_shape=True)
        def convert_layout(b: Rewriter, root: Ref) -> Ref:
            """A call works in another layout, between transforms of its operands and of its result."""
            if self.name not in b.memo:
                b.memo[self.name] = self.policy(b.module)
            placed = b.memo[self.name].rewrite(root, root.inputs)
            return realised(b, known(placed, "{} is given a layout, or reads a value that has one", root))

        return (convert_layout,)
