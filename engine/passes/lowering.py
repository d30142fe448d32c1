"""The last step of a run: what export changes, as rewrites that can be stepped through and verified."""

from __future__ import annotations

from typing import TYPE_CHECKING

from passlens.engine.errors import ExportError
from passlens.engine.formats.tflite_target import TFLiteTarget
from passlens.engine.ir import Builder, Module, Tuple
from passlens.engine.ir.conditions import checklist
from passlens.engine.ir.faults import first_fault
from passlens.engine.ops.common.layout_operators import has_layout
from passlens.engine.rewrite import ROUNDING, Pass, Ref, Refusal, Rewriter, RulePass, any_node, known, rule
from passlens.engine.targets import Staged, Target, kinds_of_calls, target_of

if TYPE_CHECKING:
    from passlens.engine.passes.conversion.pipeline import ConvertToBuiltins

_OPERATOR = any_node(lambda kind: kind.computes, lambda nodes, node: True, "{} [is|is not] an operator")


@rule(_OPERATOR, fidelity=ROUNDING, proves_shape=True)
def lower_for_target(b: Rewriter, root: Ref) -> Ref | None:
    """A node that the target lacks is replaced by nodes that it has."""
    staged = known(
        _lowered(b, root, b.target),
        "the target {} [lacks {}, and can replace it|accepts {} as it is, or has no replacement]",
        b.target,
        root,
    )
    if not isinstance(staged, Ref):
        return b.unpacked(root, staged)
    if isinstance(staged.op, Tuple):
        return b.unpacked(root, staged.operands)
    # Its readers take the scale from its type.
    if getattr(staged.type, "quant", None) != getattr(root.type, "quant", None):
        raise Refusal("the result [stays|would no longer be] {}", root.type, found=staged.type)
    return staged


def _lowered(b: Builder, ref: Ref, target: Target) -> Staged | None:
    """What replaces a node for the target, or None.

    What cannot be lowered stays. The writer will say why, and the run is still worth looking at.
    """
    try:
        with checklist():  # keeps the writer's own checks out of the conditions of the rule
            return None if ref.misfits else target.lower(b, ref)
    except ExportError:
        return None


class LowerForTarget(RulePass):
    """Replaces the operators and element types that the target lacks, as export does."""

    rules = (lower_for_target.unavoidable(),)
    example = "opset 13 fn main(%x: f32[n, 4], %mask: bool[n, 4]) { (Gelu(%x), ArgMax(%mask, axis=1)) }"

    def transform(self, module: Module) -> None:
        from passlens.engine.layout.restoring import restore_onnx_order

        target = target_of(module)
        if any(has_layout(node.op) and not target.has(node.op) for node in module.nodes.values()):
            restore_onnx_order(module)  # for the whole graph at once, which needs far fewer Transposes
        super().transform(module)

    @staticmethod
    def has_work(module: Module) -> bool:
        """Whether the target lacks anything. Only one node of each kind is tried, so this is quick."""
        target, b = target_of(module), Builder(module)
        return any(_lowered(b, ref, target) is not None for ref in kinds_of_calls(b))


def lowering_for(target: Target) -> LowerForTarget | ConvertToBuiltins:
    if not isinstance(target, TFLiteTarget):
        return LowerForTarget()
    from passlens.engine.passes.conversion.pipeline import ConvertToBuiltins

    return ConvertToBuiltins()


def final_lowering(module: Module) -> Pass | None:
    """The pass with which a run ends, if the target that it aims at lacks anything."""
    lowering = lowering_for(target_of(module))
    return lowering if lowering.has_work(module) and not first_fault(module) else None
