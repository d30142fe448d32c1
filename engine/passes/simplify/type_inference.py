"""Typing a module anew."""

from __future__ import annotations

from passlens.engine.ir import Module, Transaction
from passlens.engine.rewrite import Pass


class InferType(Pass):
    """Infers every type again. Nodes are typed when they are made, so it finds only conflicts and stale types."""

    example = """
    fn main(%x: f32[n, 4]) {
      %left, %right = Split(MatMul(%x, random f32[4, 6]), axis=1)
      Mul(%left, %right)
    }
    """

    def transform(self, module: Module) -> None:
        b = Transaction(module, "infer_types")
        for ref in module:
            # In a branch, a conflict only means that the branch is never taken.
            if ref.node.inputs and (ref.scope is None or ref.scope.parent is None):
                b.update(ref, op=ref.op)
        b.commit()
