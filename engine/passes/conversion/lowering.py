"""What the lowerings share: they apply only to nodes that are no builtins."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import TypeAlias

from passlens.engine.formats.tflite import selection
from passlens.engine.formats.tflite.marks import PART, SUBGRAPH
from passlens.engine.formats.tflite.origins import origin_of
from passlens.engine.formats.tflite_target import CIRCLE, ONERT
from passlens.engine.ir import Builder, Module, Operator, Ref, Refusal, TensorType, Tuple, require
from passlens.engine.ops import Add, DequantizeLinear, Mul, Sub
from passlens.engine.ops.common.staging import fold_staged
from passlens.engine.rewrite import ROUNDING, Rewriter, Rule, op, rest, rule
from passlens.engine.targets import Staged, target_of

#: Takes the builder, the node and its operands, and stages the node's result, or each of its results.
Lowering: TypeAlias = Callable[..., Staged]
#: A constant may be this much larger than those that it is computed from.
_FREE_BYTES = 1 << 16


def comes_from_flatbuffer(module: Module) -> bool:
    return SUBGRAPH.of(module.main.node) is not None


def _is_circle(module: Module) -> bool:
    return target_of(module).name in (CIRCLE.name, ONERT.name)


def why_not_builtin(ref: Ref) -> Refusal | None:
    """Why a committed node cannot be written as it is. None if it is a builtin, or part of one."""
    if ref.op.quant and isinstance(ref.op, Add | Mul | Sub):
        # Some files declare floats where LiteRT puts integers. That holds only while the same builtin gives them.
        # The inner nodes of a whole builtin, such as the Sub of a SQUARED_DIFFERENCE, are no tensors of the file.
        tensors = (x for x in ref.operands if not (PART.of(x.node) and origin_of(ref)))
        real = next((x for x in tensors if not x.tensor_type.quant and not origin_of(x)), None)
        if real is not None:
            return Refusal("{} [is|is not] quantised, as {} needs", real, ref)
    return selection.why_not(ref, _is_circle(ref.module))


def require_builtin(b: Builder, staged: Ref) -> None:
    selection.by_form(staged, _is_circle(b.module))


def is_builtin(b: Builder, staged: Ref) -> bool:
    try:
        require_builtin(b, staged)
    except Refusal:
        return False
    return True


def require_lacking(b: Rewriter, root: Ref) -> None:
    key = why_not_builtin, root.id, b.module.commits  # each lowering asks in turn
    if key not in b.sweep_memo:
        b.sweep_memo[key] = why_not_builtin(b.module[root.id])
    require(b.sweep_memo[key], "{} is [no builtin|a builtin already]", root)
    require(not root.misfits, "{} [fits|does not fit] its operands", root)


def _is_worth_folding(call: Ref) -> bool:
    """Weights stay in the type that they are stored in, and nothing large is written out."""
    size = call.type.size if isinstance(call.type, TensorType) else None
    if not isinstance(size, int) or call.has_effect or isinstance(call.op, DequantizeLinear):
        return False
    return size * call.dtype.itemsize <= _FREE_BYTES + sum(x.tensor.nbytes for x in call.operands)


def concluded(b: Rewriter, root: Ref, staged: Staged) -> Ref | None:
    """What a rule returns for these staged results, with the work on constants among them done."""
    results = (staged.operands if isinstance(staged.op, Tuple) else [staged]) if isinstance(staged, Ref) else staged
    fold_staged(b, _is_worth_folding)
    results = [b[each.id] for each in results]
    return results[0] if len(results) == 1 else b.unpacked(root, results)


def lowers(*kinds: type[Operator]) -> Callable[[Lowering], Rule]:
    """Make a rule that replaces those nodes of these classes that are no builtins.

    The function must refuse unless it makes the node plainer, so that lowering its result in turn comes to an end.
    A fused activation is moved to its result, and a quantised node is left to `expand_attributes`.
    """
    names = [kind.__name__ for kind in kinds]
    described = f"one of {', '.join(names)}" if 1 < len(names) < 6 else "an operator that this rule lowers"
    calls = op.where(lambda kind: kind.computes and issubclass(kind, kinds), described)
    pattern = calls(rest(), outputs=..., layout=..., weight_layout=...).any_attrs()

    def as_rule(lowering: Lowering) -> Rule:
        @wraps(lowering)
        def build(b: Rewriter, root: Ref) -> Ref | None:
            return concluded(b, root, lowering(b, root, *root.inputs))

        return rule(pattern, fidelity=ROUNDING, proves_shape=True)(build).unavoidable().only(require_lacking)

    return as_rule
