"""Nodes whose operands have different float types, as a failed conversion to float16 leaves them."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache

from passlens.engine.errors import IllTyped
from passlens.engine.ir import DType, Operator, Ref, TensorType, Type, dtypes
from passlens.engine.ops.onnx.reference import find_schema


def float_conflict(op_type: str, opset: int, domain: str, inputs: Sequence[Ref | None]) -> str:
    """Why ONNX's schema refuses the float types of these operands.

    Our type rules allow more, since other formats do.
    """
    floats = _float_types(inputs) if len(inputs) > 1 else {}
    if len(floats) > 1 and len(set(floats.values())) > 1:
        variables, seen = _type_variables(op_type, opset, domain), dict[str, DType]()
        for position, dtype in floats.items() if variables else ():
            variable = variables[min(position, len(variables) - 1)]
            if variable and seen.setdefault(variable, dtype) != dtype:
                return "the element types differ"
    return ""


def type_once_converted(op: Operator, inputs: Sequence[Ref | None], declared: Type) -> Type | None:
    """The type that a node would have with operands of one float type, if it is plain which one is meant.

    That is the declared type, or else that of the operands which are computed.
    """
    floats = _float_types(inputs)
    meant = {floats[position] for position, x in enumerate(inputs) if x and position in floats and not x.is_const}
    if isinstance(declared, TensorType) and declared.dtype in floats.values():
        meant = {declared.dtype}
    if len(meant) != 1:
        return None
    (dtype,) = meant
    operands = [x and (TensorType(dtype, x.tensor_type.shape) if i in floats else x.type) for i, x in enumerate(inputs)]
    try:
        return op.result_type(operands)
    except IllTyped:
        return None


def _float_types(inputs: Sequence[Ref | None]) -> dict[int, DType]:
    return {
        position: type_.dtype
        for position, value in enumerate(inputs)
        if value and type(type_ := value.node.type) is TensorType and dtypes.is_float(type_.dtype)
    }


@cache
def _type_variables(op_type: str, opset: int, domain: str) -> list[str]:
    """Operands with the same one, such as T, have the same element type. It is empty for those that are free."""
    schema = find_schema(op_type, opset, domain)
    return [each.type_str if each.is_homogeneous else "" for each in schema.inputs] if schema else []
