"""One use of a builtin, as the writer is told of it. Forms and origins both give these."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias

from passlens.engine.ir import ANY, Ref, Tensor, TensorType, Type


class Constant(NamedTuple):
    """An operand that the module does not hold in this form, such as a permutation or int32 axes."""

    tensor: Tensor
    name: str = ""

    @property
    def type(self) -> TensorType:
        return self.tensor.type


class State(NamedTuple):
    """A tensor without data that belongs to one operator: the state of a recurrent layer, or an intermediate."""

    type: TensorType
    name: str = ""


class Blockwise(NamedTuple):
    """Weights with a scale, and perhaps a zero point, for each `size` elements of their last axis."""

    weights: Argument
    size: int
    scales: Argument
    zero_points: Argument

    @property
    def type(self) -> Type | None:
        return self.weights.type if self.weights else None


class HashTable(NamedTuple):
    """A table that is filled from two constants before the first call."""

    keys: Tensor
    values: Tensor

    @property
    def type(self) -> Type:
        return ANY


class BuiltinCall(NamedTuple):
    """A builtin with its operands and options.

    An operand need not be an input of the node. A node that is passed over like that is *absorbed*, and is not written.
    An operand may be a further call, with `results`, which is then written first.
    """

    #: The schema's name, or the code of a custom operator.
    name: str
    operands: tuple[Argument, ...]
    #: By the schema's names, such as `stride_w`.
    options: Mapping[str, Any] = {}
    #: The types of its results, unless they are those of the node.
    results: tuple[Type, ...] = ()
    #: The options of a custom operator. None for a builtin.
    custom: bytes | None = None
    intermediates: tuple[State, ...] = ()
    #: The version of an operator that passlens does not know. 0 has it worked out.
    version: int = 0
    #: The schema's table for the options, unless it is the usual one.
    table: str = ""
    #: For an operator that passlens does not know, the IR text of the subgraph that each option refers to.
    subgraphs: Mapping[str, str] = {}

    @property
    def type(self) -> Type:
        return self.results[0]

    def reads(self) -> Iterator[Ref]:
        """The nodes that it needs."""
        waiting: list[Argument] = [self]
        for each in waiting:
            if isinstance(each, Ref):
                yield each
            elif isinstance(each, BuiltinCall):
                waiting += each.operands
            elif isinstance(each, Blockwise):
                waiting += each.weights, each.scales, each.zero_points


#: An operand of a builtin. None is an omitted one.
Argument: TypeAlias = Ref | Constant | State | Blockwise | HashTable | BuiltinCall | None
