"""Typing one node."""

from __future__ import annotations

from itertools import count
from typing import Any

from passlens.engine.errors import IllTyped
from passlens.engine.ir import sizes
from passlens.engine.ir.operator import Operator
from passlens.engine.ir.types import UNSIZED, TensorType, TupleType, Type

# A longer expression proves little and makes each later one longer still.
_LONGEST_SIZE = 160
_UNSIZED_SYMBOL = next(iter(sizes.symbols(UNSIZED)))


def infer(id: int, op: Operator, operands: list[Any], name: str = "") -> Type:
    """The type of node `id`. A conflict is an error that names the node and its operands' types."""
    try:
        return name_unknowns(op.result_type(operands), id)
    except IllTyped as error:
        shown = ", ".join(str(operand or "_") for operand in operands[:8]) + ", ..." * (len(operands) > 8)
        raise IllTyped(f"{f'{op.label} {name}'.strip()} cannot take ({shown}): {error}") from error


def name_unknowns(type_: Type, id: int) -> Type:
    """Give each size that a type rule left open an unknown of its own, the same each time for one node."""
    if type(type_) is TensorType:
        for dim in type_.shape or ():
            if type(dim) is not int and _is_open(dim):
                break
        else:
            return type_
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


def _is_open(dim: sizes.Dim) -> bool:
    return isinstance(dim, sizes.Expr) and (_UNSIZED_SYMBOL in dim.symbols or len(dim.text) > _LONGEST_SIZE)
