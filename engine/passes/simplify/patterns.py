"""Patterns that many simplifications share, and the tests behind them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from passlens.engine.ir import Const, Node, Operator, TensorType
from passlens.engine.ops import ConstantOfShape, Expand
from passlens.engine.rewrite import Pattern, Ref, any_node, op
from passlens.engine.rewrite.patterns import InputKinds, Match, MatchState


class only_constants(any_node):
    """A known operator whose operands are all constants."""

    def __init__(self) -> None:
        super().__init__(is_plain_call, reads_only_constants, "{} reads [only constants|a value that is not constant]")

    def fits(self, kind: type[Operator], inputs: InputKinds) -> bool:
        return self.admits(kind) and {*inputs} <= {Const, None}


class filled(Pattern):
    """A constant, a ConstantOfShape or an expanded constant whose every element is `value`."""

    def __init__(self, value: int) -> None:
        self.value = value

    def admits(self, kind: type[Operator]) -> bool:
        return kind in (Const, ConstantOfShape, Expand)

    def may_match(self, nodes: Mapping[int, Node], node: Node) -> object:
        if not isinstance(node.op, Const):
            return self.admits(type(node.op))
        values = node.op.tensor.type.values
        return not values or values[0] == self.value

    def match(self, search: MatchState, id: int, so_far: Match) -> list[Match]:
        if id and fill_of(search.module[id]) == self.value:
            return [so_far]
        return search.miss(so_far, id, "{} [is|is not] {} throughout", self.value)


def is_plain_call(kind: type[Operator]) -> bool:
    """An operator that we know, and that is no marker."""
    return kind.computes and kind.transparent


def is_elementwise(kind: type[Operator]) -> bool:
    return kind.pointwise and kind.transparent


elementwise = op.where(is_elementwise, "an elementwise operator")


def reads_only_constants(nodes: Mapping[int, Node], node: Node) -> bool:
    return all(isinstance(nodes[id].op, Const) for id in node.inputs if id)


def fill_of(ref: Ref) -> Any:
    """The number that every element of `ref` is, or None."""
    if isinstance(ref.op, Expand):
        ref = ref.operands[0]
    type_ = ref.type
    if not isinstance(type_, TensorType) or type_.quant or type_.size == 0:
        return None
    if isinstance(ref.op, ConstantOfShape):
        return ref.op.fill.item()
    if type_.values is not None:
        first = type_.values[0]
        return first if isinstance(first, int | float) and type_.values.count(first) == len(type_.values) else None
    if not ref.is_const or (ref.tensor.derivation and ref.tensor.size > 1 << 16):
        return None
    start = next(ref.tensor.chunks())
    first = start.item(0)
    is_uniform = isinstance(first, int | float) and start.item(-1) == first and ref.tensor.all(lambda a: a == first)
    return first if is_uniform else None
