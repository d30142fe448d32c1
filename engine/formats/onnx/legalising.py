"""Legalising one node: whether an opset can hold it as it is, and what replaces it if not."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial

from passlens.engine.errors import ExportError, IllTyped
from passlens.engine.formats.onnx import element_types
from passlens.engine.formats.onnx.downgrade import downgrade
from passlens.engine.formats.onnx.schemas import Spelling
from passlens.engine.ir import Builder, Ref, Refusal, TensorType, dtypes
from passlens.engine.ir.inference import infer
from passlens.engine.ops import Foreign, Unknown, Unsupported
from passlens.engine.targets import Staged
from passlens.engine.targets.expansions import Operands, expanded
from passlens.engine.targets.lowering import decompositions
from passlens.engine.targets.widening import widened, wider_types

_MAX_EXPANSION = 100_000


def legalised(b: Builder, ref: Ref, inputs: Operands, opset: int) -> Spelling | Staged:
    """How `opset` spells a node, or staged nodes that give its value and have to be legalised in their turn."""
    try:
        return _legalised(b, ref, inputs, opset)
    except (Refusal, IllTyped) as error:
        raise ExportError(f"{ref} cannot be written at opset {opset}: {error}") from error
    except (AttributeError, TypeError, LookupError, ValueError, ArithmeticError):
        # Expansions are written for well-typed nodes, but a branch may hold one that could never run.
        infer(ref.id, ref.op, ref.input_types, ref.node.name)
        raise


def missing_kernel(b: Builder, ref: Ref, opset: int) -> str | None:
    """What ONNX Runtime lacks to load a node once it is legalised. Raises `ExportError` if it cannot be written."""
    waiting = [ref]
    for each in waiting:
        if len(waiting) > _MAX_EXPANSION:
            raise ExportError(f"{ref} cannot be written at opset {opset}: its expansion never ends")
        start = b.next_id
        result = legalised(b, each, each.inputs, opset)
        if not isinstance(result, Spelling):
            waiting += _made_since(b, start, result)
        elif found := _misfit(result, each, opset):
            return found.condition
    return None


def loads(b: Builder, ref: Ref, opset: int) -> bool:
    """Whether a node can be written, and then loads in ONNX Runtime."""
    try:
        return missing_kernel(b, ref, opset) is None
    except (ExportError, IllTyped):
        return False


def _legalised(b: Builder, ref: Ref, inputs: Operands, opset: int) -> Spelling | Staged:
    op = ref.node.op
    if isinstance(op, Unknown) and not isinstance(op, Unsupported):
        return op.replacement(b, inputs, opset) or Spelling(op.op_type, dict(op.attributes), inputs, op.outputs)
    if plainer := expanded(b, ref, inputs):
        return plainer
    if op.custom:
        from passlens.engine.formats.custom_operators import as_opaque

        return Spelling(op.custom.op_type, dict(as_opaque(op).attributes), inputs, op.outputs)
    try:
        node = downgrade(b, ref, inputs.copy(), opset)
        if not isinstance(node, Spelling) or not (found := _misfit(node, ref, opset)) or ref.misfits:
            return node
        if found.is_invalid:
            raise Refusal(found.condition)
    except Refusal:
        if result := _widened(b, ref, inputs, opset):
            return result
        if result := _first(b, decompositions(b, ref, inputs), lambda made: True):
            return result
        if op.lower is not None:
            op.lower(b, *inputs)  # its own reason for refusing tells more
        raise
    # The node is valid, and only ONNX Runtime lacks it. A model in bfloat16 is meant for other hardware.
    if any(dtypes.short_name(x.dtype) == "bf16" for x in inputs if x and _is_tensor(x)):
        return node
    return (
        _widened(b, ref, inputs, opset)
        or _first(b, decompositions(b, ref, inputs), lambda made: loads(b, made, opset))
        or node
    )


def _misfit(node: Spelling, ref: Ref, opset: int) -> element_types.TypeMismatch | None:
    op = ref.node.op
    is_standard = not isinstance(op, Foreign) or not (op.domain or isinstance(op, Unknown))
    return element_types.misfit(node, ref, opset) if is_standard and not op.custom else None


def _is_tensor(x: Ref) -> bool:
    return isinstance(x.type, TensorType)


def _widened(b: Builder, ref: Ref, inputs: Operands, opset: int) -> Staged | None:
    return _first(b, _widenings(b, ref, inputs), partial(_loads_as_it_is, b, opset))


def _widenings(b: Builder, ref: Ref, inputs: Operands) -> Iterator[Callable[[], Staged]]:
    for positions in element_types.groups_of_operands(ref.op.label, len(inputs)):
        given = {x.dtype for position in positions if (x := inputs[position]) and _is_tensor(x)}
        for wide in wider_types(ref.op, given.pop()) if len(given) == 1 else ():
            yield partial(widened, b, ref, inputs, positions, wide)


def _first(b: Builder, candidates: Iterator[Callable[[], Staged]], suits: Callable[[Ref], bool]) -> Staged | None:
    """The first replacement of which every node `suits`."""
    for stage in candidates:
        start = b.next_id
        with suppress(Refusal, IllTyped):
            result = stage()
            if all(map(suits, _made_since(b, start, result))):
                return result
    return None


def _loads_as_it_is(b: Builder, opset: int, ref: Ref) -> bool:
    node = downgrade(b, ref, ref.inputs, opset)
    return isinstance(node, Spelling) and not _misfit(node, ref, opset)


def _made_since(b: Builder, start: int, result: Staged) -> list[Ref]:
    """The staged operator calls that `result` needs. Others were candidates that did not load."""
    waiting, found = [result] if isinstance(result, Ref) else list(result), {}
    while waiting:
        if (ref := waiting.pop()).id >= start and ref.id not in found:
            found[ref.id] = ref
            waiting += ref.operands
    return [ref for ref in found.values() if ref.op.computes]
