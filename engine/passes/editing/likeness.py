"""Which nodes are alike: a pattern such as `Mul(_, 0.5)`, read from its spelling or taken from a node."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from passlens.engine.errors import PassError
from passlens.engine.ir import Module, Operator, Ref, dtypes
from passlens.engine.ops import Foreign
from passlens.engine.passes.editing.arguments import NOT_PLAIN, array_of, literal_text, plain, small_value
from passlens.engine.passes.spelling import parse_arguments

ANYTHING, CONSTANT = "_", "const"
_MOST_COMPARED = 8  # elements


class Likeness(NamedTuple):
    """An operator, with what its operands and attributes must be."""

    operator: str
    #: For each operand `_`, `const`, `none` or the value of a constant. Without them, any operands do.
    operands: Sequence[Any] = ()
    #: Those that are left out must have their defaults. With None, any attributes do.
    attributes: Mapping[str, Any] | None = None

    @classmethod
    def parse(cls, text: str) -> Self:
        operator, bracket, rest = text.strip().partition("(")
        if not bracket:
            return cls(operator)
        operands, attributes = parse_arguments(bracket + rest, text)
        if words := [each for each in operands if isinstance(each, str) and each not in (ANYTHING, CONSTANT)]:
            raise PassError(f"an operand in a pattern is _, const, none, a number or a list, and not {words[0][:80]}")
        return cls(operator.strip(), operands, attributes)

    @classmethod
    def of(cls, ref: Ref) -> Self:
        """The pattern of all nodes with this one's operator, attributes and small constants."""
        if isinstance(ref.op, Foreign):
            return cls(ref.op.label)
        values = {name: plain(value) for name, value in ref.op.attrs.items()}
        attributes = {name: ANYTHING if value is NOT_PLAIN else value for name, value in values.items()}
        return cls(ref.op.name, [*map(_operand_pattern, ref.inputs)], attributes)

    def places(self, module: Module) -> list[Ref]:
        """The nodes that match, in post-order."""
        return [ref for ref in module if ref.op.computes and self._matches(ref)]

    def _matches(self, ref: Ref) -> bool:
        op = ref.op
        if (op.label if isinstance(op, Foreign) else op.name) != self.operator or not self._has_attributes(op):
            return False
        operands = ref.inputs
        return not self.operands or (len(operands) == len(self.operands) and all(map(_fits, operands, self.operands)))

    def _has_attributes(self, op: Operator) -> bool:
        if (wanted := self.attributes) is None:
            return True
        if unknown := wanted.keys() - op.defaults.keys():
            raise PassError(op.no_such_attribute(min(unknown)))
        named = (value == ANYTHING or plain(value) == plain(getattr(op, name)) for name, value in wanted.items())
        return op.attrs.keys() <= wanted.keys() and all(named)

    def __str__(self) -> str:
        if self.attributes is None:
            return self.operator
        named = (f"{name}={literal_text(value)}" for name, value in self.attributes.items())
        return f"{self.operator}({', '.join([*map(literal_text, self.operands), *named])})"


def _operand_pattern(operand: Ref | None) -> Any:
    if operand is None or not operand.is_const:
        return operand and ANYTHING
    value = small_value(operand, _MOST_COMPARED)
    return CONSTANT if value is NOT_PLAIN or operand.dtype == dtypes.STRING else value


def _fits(operand: Ref | None, wanted: Any) -> bool:
    if operand is None or wanted is None:
        return operand is wanted
    if isinstance(wanted, str):
        return wanted == ANYTHING or operand.is_const
    try:
        array = array_of(wanted, operand.dtype) if operand.is_const else None
    except PassError:  # its type cannot hold that value
        return False
    return array is not None and array.shape == operand.shape and np.array_equal(array, operand.array)
