"""The fusions of `default`. They make only what the target opset has, and copy no large weight."""

from __future__ import annotations

from passlens.engine.formats.tflite_target import keeping_builtins
from passlens.engine.ir import OPERATORS, Module, Node
from passlens.engine.ops import Add, GlobalAveragePool, ReduceMean
from passlens.engine.passes.fusion import activations, clipping, matrices, means, norms, padding, rotary, scaling
from passlens.engine.passes.fusion.affine import data_operand
from passlens.engine.passes.fusion.into_producers import fold_affine_into_producer
from passlens.engine.passes.fusion.into_readers import fold_affine_into_readers, fold_scale_past_shift
from passlens.engine.rewrite import Ref, Rewriter, Rule, RulePass, apply_rules, either, require
from passlens.engine.targets import target_of


def _conservative(*rules: Rule) -> tuple[Rule, ...]:
    return tuple(rule.given(conservative=True) for rule in rules)


_SPELLED_OUT = either(activations.GELU, activations.TANH_GELU, norms.NORMALISED)


def _require_no_idiom(b: Rewriter, root: Ref) -> None:
    """Refuse inside a spelled-out Gelu or normalisation.

    Runtimes fuse a spelled-out Gelu or normalisation themselves, but only if its constants are in their places.
    """
    scaled = data_operand(root) if isinstance(root.op, Add) else root
    key = _SPELLED_OUT, scaled.id, b.module.commits  # several rules ask, in every sweep
    if key not in b.memo:
        b.memo[key] = b.matches(scaled, _SPELLED_OUT)
    require(not b.memo[key], "{} is [no part|part] of a Gelu or a normalisation", root)


#: The rules that make an operator which older opsets lack. Where they would only refuse, they are not tried.
_MAKES = {
    norms.fuse_layer_norm.name: "LayerNormalization",
    norms.fuse_rms_norm.name: "RMSNormalization",
    activations.fuse_gelu.name: "Gelu",
    activations.fuse_tanh_gelu.name: "Gelu",
    activations.fuse_swish.name: "Swish",
    activations.fuse_mish.name: "Mish",
    activations.fuse_hard_swish.name: "HardSwish",
    rotary.fuse_rotary_embedding.name: "RotaryEmbedding",
}


def _lacking_their_operator(module: Module) -> set[str]:
    return {rule for rule, operator in _MAKES.items() if not target_of(module).has(OPERATORS[operator])}


def _is_image_mean(node: Node) -> bool:
    """Only such a mean can be part of an InstanceNormalization, whose pattern every layer normalisation matches."""
    return isinstance(node.op, (ReduceMean, GlobalAveragePool)) and getattr(node.type, "rank", None) != 3


def _require_builtins(b: Rewriter) -> None:
    require(keeping_builtins(b.module), "the model and the target [are|are not] both TFLite or Circle")


_ACTIVATION_FUSIONS = clipping.fuse_activation, clipping.fuse_quantised_activation


class FuseOperators(RulePass):
    """Replaces subgraphs by the single operator that they compute, where the target opset has it."""

    rules = _conservative(
        norms.fuse_instance_norm,
        norms.fuse_layer_norm,
        norms.fuse_rms_norm,
        norms.absorb_casts_into_norm,
        norms.fuse_softmax,
        norms.fuse_log_softmax,
        rotary.fuse_rotary_embedding,
        activations.fuse_gelu,
        activations.fuse_tanh_gelu,
        activations.fuse_swish,
        activations.fuse_mish,
        activations.fuse_sigmoid,
        activations.fuse_hard_sigmoid,
        activations.fold_affine_into_hard_sigmoid,
        activations.fuse_hard_swish,
        activations.fuse_leaky_relu,
        activations.fuse_prelu,
        clipping.merge_clips,
        means.merge_means,
        means.drop_transpose_before_mean,
        padding.fuse_pad_into_conv,
        padding.fuse_pad_into_pool,
        padding.fuse_crop_into_conv_transpose,
        matrices.merge_summed_layers,
        matrices.fuse_add_into_gemm,
        matrices.fuse_transpose_into_gemm,
        *(rule.only(_require_builtins) for rule in _ACTIVATION_FUSIONS),
    )
    example = """
        opset 17
        fn main(%x: f32[n, 4]) {
          %centred = Sub(%x, ReduceMean(%x, [-1]))
          %y = Div(%centred, Sqrt(Add(ReduceMean(Pow(%centred, 2.0), [-1]), 0.001)))
          Div(Mul(%y, Clip(Add(%y, 3.0), 0.0, 6.0)), 6.0)
        }"""

    def transform(self, module: Module) -> None:
        lacking = _lacking_their_operator(module)
        if not any(_is_image_mean(node) for node in module.nodes.values()):
            lacking.add(norms.fuse_instance_norm.name)
        if not keeping_builtins(module):
            lacking.update(rule.name for rule in _ACTIVATION_FUSIONS)
        apply_rules(module, [rule for rule in self.select() if rule.name not in lacking])


def fuse_at_opset(module: Module, opset: int) -> Module:
    """A copy of a fused module at a higher opset, with the fusions that only this opset allows."""
    raised = module.copy()
    raised.info = raised.info._replace(opset=opset)
    names = _lacking_their_operator(module) - _lacking_their_operator(raised) | {norms.absorb_casts_into_norm.name}
    apply_rules(raised, [rule for rule in FuseOperators.rules if rule.name in names], once=True)
    return raised


class FoldAffine(RulePass):
    """Moves constant scales and shifts into the weights and biases on either side of them."""

    rules = _conservative(
        fold_affine_into_producer,
        scaling.merge_affine_steps,
        scaling.merge_mul_with_div,
        fold_affine_into_readers.only(_require_no_idiom),
        fold_scale_past_shift.only(_require_no_idiom),
        scaling.fold_scale_upstream.only(_require_no_idiom),
        scaling.merge_scales_of_factors,
    )
    example = """
        fn main(%x: f32[n, 3, 8, 8]) {
          %normalised = Div(Sub(%x, random f32[3, 1, 1]), 2.0)
          Mul(Relu(Add(Conv(%normalised, random f32[4, 3, 3, 3]), random f32[4, 1, 1])), 0.5)
        }"""
