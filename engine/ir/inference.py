"""Typing one node."""

from __future__ import annotations

from itertools import count, repeat
from typing import Any

from passlens.engine.errors import IllTyped
from passlens.engine.ir import sizes
from passlens.engine.ir.operator import Operator
from passlens.engine.ir.types import MAX_RANK, UNIT, UNSIZED, Container, FunctionType, TensorType, TupleType, Type

# Limits on the text of a size. A longer expression proves little, and makes each later one longer still.
_LONGEST_SIZE = 160
_LONGEST_VALUE = 600
_LARGEST_SIZE = 2**63 - 1
# Limits on types. Each node can double the size of a type, so a short file could otherwise make a huge one.
MAX_TYPE_DEPTH = 100
MAX_TYPE_PARTS = 1 << 18
_UNSIZED_SYMBOL = next(iter(sizes.symbols(UNSIZED)))


def infer(id: int, op: Operator, operands: list[Any], name: str = "") -> Type:
    """The type of node `id`. A conflict is an error that names the node and its operands' types."""
    try:
        type_ = op.result_type(operands)
        # Every let of a chain has the type of the last body, which may be a wide tuple.
        return type_ if operands and type_ is operands[-1] else name_unknowns(type_, id)
    except IllTyped as error:
        raise cannot_take(op, operands, name, str(error)) from error


def cannot_take(op: Operator, operands: list[Any], name: str, reason: str) -> IllTyped:
    more = ", ..." if len(operands) > 8 else ""
    shown = ", ".join(str(operand or "_")[:200] for operand in operands[:8]) + more
    return IllTyped(f"{f'{op.label} {name}'.strip()} cannot take ({shown}): {reason}")


def name_unknowns(type_: Type, id: int) -> Type:
    """Give each size that a type rule left open an unknown of its own, the same each time for one node."""
    if type(type_) is TensorType:
        if type_.values and sizes.Expr in map(type, type_.values):
            type_ = type_._replace(values=tuple(None if _is_long(value) else value for value in type_.values))
        shape = type_.shape or ()
        for dim in shape:
            if dim > _LARGEST_SIZE if type(dim) is int else type(dim) is float or _is_open(dim):
                break
        else:
            if len(shape) <= MAX_RANK:
                return type_
    elif type_ is UNIT:
        return type_
    _check_extent(type_)
    serial = count()

    def named(part: Type) -> Type:
        if isinstance(part, TupleType):
            return TupleType(tuple(map(named, part.fields)))
        if not isinstance(part, TensorType) or not part.shape:
            return part
        # Numbered by position, so that a name means the same axis when the node is typed again with more known.
        pairs = zip(part.shape, serial, strict=False)
        dims = (sizes.unknown(f"{id}_{position}") if _is_open(dim) else dim for dim, position in pairs)
        return part._replace(shape=tuple(dim if isinstance(dim, sizes.Expr) else int(dim) for dim in dims))

    return named(type_)


def _check_extent(type_: Type) -> None:
    parts = [(type_, 0)]
    for part, depth in parts:
        if depth > MAX_TYPE_DEPTH or len(parts) > MAX_TYPE_PARTS:
            raise IllTyped(f"a type nests at most {MAX_TYPE_DEPTH} deep, and holds at most {MAX_TYPE_PARTS:,} others")
        match part:
            case TensorType():
                shape = part.shape or ()
                if len(shape) > MAX_RANK or any(type(dim) is int and dim > _LARGEST_SIZE for dim in shape):
                    raise IllTyped(f"a tensor has at most {MAX_RANK} axes, each shorter than 2**63")
                if float in map(type, shape):
                    raise IllTyped("it needs integers for sizes and positions")
            case TupleType(fields):
                parts += zip(fields, repeat(depth + 1))
            case FunctionType(params, result):
                parts += zip((*params, result), repeat(depth + 1))
            case Container(_, element):
                parts.append((element, depth + 1))


def _is_long(value: Any) -> bool:
    return type(value) is sizes.Expr and len(value.text) > _LONGEST_VALUE


def _is_open(dim: sizes.Dim) -> bool:
    return isinstance(dim, sizes.Expr) and (_UNSIZED_SYMBOL in dim.symbols or len(dim.text) > _LONGEST_SIZE)
