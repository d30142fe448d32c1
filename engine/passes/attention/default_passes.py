"""The pass of `default` for attention. Its rules are imported only for a model and a target that can use them."""

from __future__ import annotations

from collections.abc import Sequence

from passlens.engine.ir import Module
from passlens.engine.ops import Attention, Softmax
from passlens.engine.rewrite import ROUNDING, Rule, RulePass
from passlens.engine.targets import target_of


class FuseAttention(RulePass):
    """Replaces attention, with its scale, masks, grouped heads and cache, by one Attention."""

    fidelity = ROUNDING
    example = """
        opset 23
        fn main(%q: f32[2, 4, n, 8], %k: f32[2, 4, n, 8], %v: f32[2, 4, n, 8], %keep: bool[2, 1, n, n]) {
          %scores = Mul(MatMul(%q, Transpose(%k, perm=[0, 1, 3, 2])), 0.35)
          MatMul(Softmax(Add(%scores, Where(%keep, 0.0, -10000.0))), %v)
        }"""

    def select(self) -> Sequence[Rule]:
        from passlens.engine.passes.attention import fusing, operands

        return fusing.fuse_attention, operands.share_heads, operands.take_in_cache, operands.take_in_head_split

    def transform(self, module: Module) -> None:
        if target_of(module).has(Attention) and any(
            isinstance(n.op, (Attention, Softmax)) for n in module.nodes.values()
        ):
            super().transform(module)
