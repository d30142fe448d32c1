"""The last passes of `default`, for ONNX Runtime. Their rules are imported only where they can fire."""

from __future__ import annotations

from collections.abc import Sequence

from passlens.engine.formats.onnx_target import OnnxRuntimeTarget
from passlens.engine.ir import Module
from passlens.engine.ops import MatMulInteger
from passlens.engine.rewrite import ROUNDING, Rule, RulePass, apply_rules
from passlens.engine.targets import target_of


class KeepResidualsApart(RulePass):
    """Spells the residual Add before a normalisation as Sum, as ONNX Runtime's fusion of the two is slow on a CPU."""

    example = """
        opset 17
        fn main(%x: u8[2, n, 4], %skip: f32[2, n, 3]) {
          %product = Cast(MatMulInteger(%x, i8[[1, 2, 3], [4, 5, 6], [7, 8, 9], [0, 1, 2]]), to=f32)
          LayerNormalization(Add(Mul(%product, 0.01), %skip), random f32[3])
        }"""

    def select(self) -> Sequence[Rule]:
        from passlens.engine.passes.runtime_operators.residuals import keep_residual_apart

        return (keep_residual_apart,)

    def transform(self, module: Module) -> None:
        is_aimed = isinstance(target_of(module), OnnxRuntimeTarget)
        if is_aimed or any(isinstance(node.op, MatMulInteger) for node in module.nodes.values()):
            super().transform(module)


class UseRuntimeOperators(RulePass):
    """Writes ONNX Runtime's own operators for attention, activations and normalisations."""

    fidelity = ROUNDING
    #: Do so only if the target is onnxruntime, as `default` does.
    if_targeted: bool = False
    example = """
        opset 23
        fn main(%x: f32[2, n, 8]) {
          %y = Attention(%x, %x, %x, q_num_heads=2, kv_num_heads=2, is_causal=1)
          Gelu(Add(MatMul(%y, random f32[8, 4]), random f32[4]))
        }"""

    def select(self) -> Sequence[Rule]:
        from passlens.engine.passes.runtime_operators import attention, layers
        from passlens.engine.passes.runtime_operators.contributed import require_float, require_target

        rules = (  # a mask may need -inf, which the guards on rounding would refuse
            attention.use_attention_with_projection.unavoidable(),
            attention.use_group_query_attention.unavoidable(),
            attention.use_multi_head_attention.unavoidable(),
            layers.use_bias_gelu,
            layers.use_runtime_gelu,
            layers.use_quick_gelu,
            layers.use_runtime_norm.only(require_target),  # onnx's checker refuses these
            layers.use_runtime_rotary,
        )
        guarded = [rule.only(require_float) for rule in rules]
        return [rule.only(require_target) for rule in guarded] if self.if_targeted else guarded

    def transform(self, module: Module) -> None:
        if not self.if_targeted or isinstance(target_of(module), OnnxRuntimeTarget):
            apply_rules(module, self.select(), backward=True)  # so that an attention still sees what lies before it
