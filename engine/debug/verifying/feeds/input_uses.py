"""What a model does with an input, and so which values make sense for it."""

from __future__ import annotations

import re
from typing import NamedTuple

from passlens.engine.ir import Call, Dim, Fn, Global, Let, Ref, TensorType

_PASS_THROUGH = frozenset({"Cast", "Identity", "Expand", "Tile", "Concat", "Slice", "Gather", "Item", "Split"})
_INDEXERS = frozenset({"Gather", "GatherElements", "GatherND", "ScatterElements", "ScatterND"})
_NEED_POSITIVE = frozenset({"Log", "Sqrt", "Rsqrt", "Pow"})
_LENGTH_OPERANDS = {"LSTM": 4, "GRU": 4, "RNN": 4, "ReverseSequence": 1}
#: For each operand of a fused operator that holds indices, the operand whose rows they index.
_ROW_TABLES = {
    "EmbedLayerNormalization": {0: 2, 1: 4, 8: 3},
    "QEmbedLayerNormalization": {0: 2, 1: 4},
    "GatherBlockQuantized": {1: 0},
    "GroupQueryAttention": {9: 7},
    "RotaryEmbedding": {1: 2, 3: 1},  # ONNX Runtime's, and ONNX's
}
_SETTING_NAME = re.compile("scale|temperature|speed|rate|sigma|variance")
_LENGTH_NAME = re.compile(r"len(gth)?s?($|_)")
_VISITS = 2000


class Use(NamedTuple):
    #: The sizes of the axes that it indexes.
    tables: tuple[Dim, ...]
    #: The constants that it is tested against, as a sample rate is.
    tested_against: tuple[int, ...]
    #: It is a shape, a count, a scale or the like, or goes where negative numbers cannot.
    positive: bool
    is_mask: bool
    is_length: bool


def use_of(parameter: Ref) -> Use:
    """Follows the input through whatever only moves or converts it. Its name is a hint too."""
    name = parameter.node.value_name.lower()
    tables: list[Dim] = []
    tested: list[int] = []
    positive, is_length = bool(_SETTING_NAME.search(name)), bool(_LENGTH_NAME.search(name))
    pending, seen = [parameter], {parameter}
    while pending and len(seen) < _VISITS:
        value = pending.pop()
        for user in value.users:
            kind, position = user.op.name, user.node.inputs.index(value.id)
            if kind in _INDEXERS and position == 1:
                indexed = _table_sizes(user.operands[0])
                tables += indexed if kind.endswith("ND") or len(indexed) == 1 else (indexed[user.op.axis],)
            elif position in (row_tables := _ROW_TABLES.get(user.op.label, {})):
                tables += _table_sizes(user.input(row_tables[position]))[:1]
            elif kind == "Equal":
                tested += getattr(user.operands[1 - position].type, "ints", None) or ()
            elif _LENGTH_OPERANDS.get(kind) == position:
                is_length = True
            elif kind in _NEED_POSITIVE or position in user.op.static_operands or kind in ("Loop", "OneHot"):
                positive = positive or not (kind == "Pow" and position == 0 and _is_whole(user.operands[1]))
            elif (onward := _onward(user, position)) and onward not in seen:
                seen.add(onward)
                pending.append(onward)
    return Use(tuple(tables), tuple(tested), positive, "mask" in name, is_length)


def _onward(user: Ref, position: int) -> Ref | None:
    """The node that holds the same numbers as one of `user`'s inputs."""
    if user.is_a(Let):
        return user.operands[1] if position == 0 else None
    if user.is_a(Call) and position:
        callee = user.operands[0]
        if callee.is_a(Global):
            callee = user.graph.function(callee.op.function)
        return callee.operands[position - 1] if callee.is_a(Fn) else None
    return user if user.op.rearranges or user.op.name in _PASS_THROUGH else None


def _table_sizes(table: Ref | None) -> tuple[Dim, ...]:
    return table.type.shape if table and isinstance(table.type, TensorType) and table.type.shape else (1,)


def _is_whole(exponent: Ref) -> bool:
    values = getattr(exponent.type, "values", None)
    return bool(values) and all(isinstance(value, int | float) and value % 1 == 0 for value in values or ())
