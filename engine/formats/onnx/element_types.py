"""Checking the element types of a node against its schema, and against the kernels of ONNX Runtime."""

from __future__ import annotations

from functools import cache
from typing import NamedTuple

from passlens.engine.formats.onnx.schemas import Parameter, Schema, Spelling, schema_of, type_name
from passlens.engine.ir import Container, DType, Ref, TensorType, Type, dtypes, fields_of
from passlens.engine.targets import runtime_kernels

#: An element type inside its containers, as in ("sequence", float32). None if it is not known.
Kind = tuple[str | DType, ...] | None


class TypeMismatch(NamedTuple):
    """Why a node cannot be written as it is."""

    #: What would have to hold, as a condition of `require`.
    condition: str
    #: False if the file would be valid, and only ONNX Runtime could not load it.
    is_invalid: bool


def misfit(node: Spelling, ref: Ref, opset: int) -> TypeMismatch | None:
    operands = tuple([source and _kind(source.node.type) for source in node.inputs])
    return _misfit(node.op_type, opset, operands, tuple(map(_kind, fields_of(ref.node.type))))


def groups_of_operands(op_type: str, count: int) -> list[list[int]]:
    """The positions of the operands that must have one element type, for each type parameter."""
    schema, groups = schema_of(op_type), dict[str, list[int]]()
    for position in range(count) if schema and schema.inputs else ():
        groups.setdefault(_at(schema.inputs, position).constraint, []).append(position)  # type: ignore[union-attr]
    return list(groups.values())


def float16_operands(op_type: str, count: int, opset: int) -> list[int]:
    """The positions of the operands that may be float16. There are none unless the result may be, at this opset."""
    newest, half = schema_of(op_type), type_name((dtypes.dtype_of("f16"),))
    if not newest or not newest.inputs or half not in (schema_of(op_type, opset) or newest).outputs[0].types:
        return []
    return [position for position in range(count) if half in _at(newest.inputs, position).types]


def _kind(type_: Type) -> Kind:
    if type(type_) is TensorType:
        return (type_.dtype,)
    inner = _kind(type_.element) if isinstance(type_, Container) else None
    return inner and (type_.kind, *inner)  # type: ignore[union-attr]


@cache
def _misfit(op_type: str, opset: int, operands: tuple[Kind, ...], results: tuple[Kind, ...]) -> TypeMismatch | None:
    schema: Schema | None = schema_of(op_type, opset)
    if schema is None:
        return None
    bound: dict[str, str] = {}
    for parameters, kinds in ((schema.inputs, operands), (schema.outputs, results)):
        for position, kind in enumerate(kinds):
            if kind is None or not parameters:
                continue
            parameter, short = _at(parameters, position), dtypes.short_name(kind[-1])
            spelled = " of ".join([*kind[:-1], short])  # type: ignore[list-item]
            if type_name(kind) not in parameter.types:
                return TypeMismatch(f"the opset allows {spelled} as its {parameter.name}", True)
            if len(kind) == 1 and parameter.is_homogeneous and bound.setdefault(parameter.constraint, short) != short:
                return TypeMismatch(f"its {parameter.name} is {bound[parameter.constraint]} too, and not {short}", True)
    opset = min(opset, runtime_kernels.newest_opset())
    if schema is not schema_of(op_type, opset) or runtime_kernels.has_kernel(op_type, opset, bound):
        return None  # no release reads the newest opset yet, so there is nothing to go by
    elements = ", ".join(dict.fromkeys(bound.values())) if runtime_kernels.has_kernel(op_type, opset, {}) else ""
    return TypeMismatch(f"{op_type} on {elements}" if elements else op_type, False)


def _at(parameters: list[Parameter], position: int) -> Parameter:
    return parameters[min(position, len(parameters) - 1)]
