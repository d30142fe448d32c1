"""Which builtin a node is, or why it is none."""

from __future__ import annotations

from typing import TYPE_CHECKING

from passlens.engine import ops
from passlens.engine.errors import IllTyped
from passlens.engine.formats.tflite.calls import BuiltinCall
from passlens.engine.formats.tflite.forms import FORMS
from passlens.engine.formats.tflite.kernels import CIRCLE_ONLY, WITH_ACTIVATION, check_kernel, takes
from passlens.engine.formats.tflite.layers import SHUFFLED_16X1
from passlens.engine.formats.tflite.marks import PART
from passlens.engine.formats.tflite.origins import BuiltinOrigin, origin_of
from passlens.engine.formats.tflite.runtimes import kernels_for
from passlens.engine.ir import DType, Operator, Ref, Refusal, require
from passlens.engine.ir.conditions import checklist
from passlens.engine.targets import target_of

if TYPE_CHECKING:
    from passlens.engine.formats.tflite_target import TFLiteTarget

#: The operators that a form may pass over. A form that absorbs another must add it.
ABSORBABLE = (ops.Cast, ops.DequantizeLinear, ops.DynamicFakeQuant, ops.MatMul, ops.Transpose)
_DEEPEST_GROUP = 50


def by_form(ref: Ref, is_circle: bool) -> BuiltinCall:
    """The builtin that a node is by itself. If several forms refuse, the last that came to a call gives the reason."""
    if isinstance(ref.op, ops.Unsupported):
        raise Refusal("[it|it cannot be written back, and] {}", ref.op.complaint)
    refusal, came_to_call = Refusal("a builtin [does|does not] exist for {}", ref.op.label), False
    with checklist():  # keeps these conditions out of those of the rule that asks
        for form in FORMS.get(type(ref.op), ()):
            call = None
            try:
                call = form.spell(ref)
                require(is_in_format(call, is_circle), "the format [has|lacks] this {}", call.name)
                has_activation = "fused_activation_function" in call.options
                require(has_activation or not ref.op.activation, "{} [takes a|takes no] fused activation", call.name)
                check_kernel(call, ref)
                kernels_for(target_of(ref.module)).check(call, ref.type)
            except Refusal as error:
                if call or not came_to_call:
                    refusal, came_to_call = error, call is not None
            except (IllTyped, ValueError, TypeError, LookupError, ArithmeticError):  # as in a damaged file
                refusal = Refusal("the operands of {} [are|are not] those that it takes", ref)
            else:
                return call
    raise refusal


def may_be_builtin(op: Operator | type[Operator], dtype: DType | None, target: TFLiteTarget) -> bool:
    """Whether nodes of this operator can be builtins, as far as that shows without their operands."""
    kind = type(op) if isinstance(op, Operator) else op
    if kind is ops.Loop:
        return True
    names = [name for form in FORMS.get(kind, ()) for name in form.builtins]
    names = [name for name in names if target.is_circle or name not in CIRCLE_ONLY]
    names = [name for name in names if kernels_for(target).has(name)]
    if isinstance(op, Operator) and op.activation:
        names = [name for name in names if name in WITH_ACTIVATION]
    return any(dtype is None or takes(name, dtype) for name in names)


def require_while(ref: Ref) -> None:
    """Refuse unless a Loop is a WHILE."""
    require(ref.input(0) is None, "{} [has no|has a] trip count", ref)
    require(ref.op.outputs == len(ref.node.inputs) - 3, "{} stacks no results", ref)


def _origin_in_format(ref: Ref, is_circle: bool) -> BuiltinOrigin | None:
    if (origin := origin_of(ref)) is None:
        return None
    record = origin.record
    call = BuiltinCall(record["name"], (), record["options"], custom=record["custom"] and b"")
    if call.custom is None and not kernels_for(target_of(ref.module)).has(call.name):
        return None
    return origin if is_in_format(call, is_circle) else None


def is_in_format(call: BuiltinCall, is_circle: bool) -> bool:
    is_circles = call.name in CIRCLE_ONLY or call.options.get("weights_format") == SHUFFLED_16X1
    return is_circle or call.custom is not None or not is_circles


def why_not(ref: Ref, is_circle: bool = False) -> Refusal | None:
    """Why a committed operator cannot be written as it is. None if it is a builtin, or part of one."""
    if _origin_in_format(ref, is_circle):
        return None
    try:
        require_while(ref) if isinstance(ref.op, ops.Loop) else by_form(ref, is_circle)
    except Refusal as refusal:
        return None if is_absorbed(ref, is_circle) else refusal
    return None


def is_absorbed(ref: Ref, is_circle: bool = False) -> bool:
    """Whether the builtins that come after a node do its work, so that it is not written itself."""
    known: dict[int, set[int] | None] = {}

    def read_after(node: Ref, depth: int) -> set[int] | None:
        """What the builtins that absorb a node read. None if it is not absorbed."""
        if not (PART.of(node.node) or isinstance(node.op, ABSORBABLE)) or depth > _DEEPEST_GROUP:
            return None
        if node.id not in known:
            reads = [read_after(user, depth + 1) or read_by(user) for user in node.users]
            every = set[int]().union(*filter(None, reads))
            known[node.id] = every if reads and None not in reads and node.id not in every else None
        return known[node.id]

    def read_by(node: Ref) -> set[int] | None:
        if origin := _origin_in_format(node, is_circle):
            return {0, *(each.id for each in origin.found.values() if isinstance(each, Ref))}
        try:
            return {0, *(each.id for each in by_form(node, is_circle).reads())}
        except Refusal:
            return None

    return read_after(ref, 0) is not None
