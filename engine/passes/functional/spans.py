"""Writing the order of the nodes into their spans."""

from __future__ import annotations

from passlens.engine.analysis.order import PostDfs
from passlens.engine.ir import Module, Transaction
from passlens.engine.rewrite import Pass


class CapturePostDfsIndexInSpans(Pass):
    """Sets each node's span to its post-dfs index and that of its post-dominator."""

    example = """
    fn main(%x: f32[n, 2]) {
      %a = MatMul(%x, f32[[1, 2], [3, 4]])
      Relu(Add(Relu(%a), Tanh(%a)))
    }
    """

    def transform(self, module: Module) -> None:
        for function in list(module.functions.values()):
            b, order = Transaction(module, "number_nodes", module[function]), PostDfs(module, function)
            for id, index in order.index.items():
                b.relabel(module[id], span=f"index:{index}:{order.dominator_index(id)}")
            b.commit()
