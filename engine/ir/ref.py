"""A handle on a node, for walking the graph and asking about values."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, TypeVar

from passlens.engine.errors import IllTyped
from passlens.engine.ir.conditions import Refusal
from passlens.engine.ir.dtypes import Array, DType
from passlens.engine.ir.node import Node, Scope
from passlens.engine.ir.operator import Operator
from passlens.engine.ir.structure import Const, Var
from passlens.engine.ir.tensor import Tensor
from passlens.engine.ir.types import Shape, TensorType, Type

if TYPE_CHECKING:
    from passlens.engine.ir.builder import Builder
    from passlens.engine.ir.module import Module

OperatorT = TypeVar("OperatorT", bound=Operator)


class Ref:
    """A handle on a node, which shows the node as it was when the handle was made. Handles on one id are equal.

    `dtype`, `shape`, `rank`, `tensor`, `ints` and their kin raise a `Refusal` when the answer is not known,
    so a rule may just ask. Code that must not refuse reads `type` and `node`.
    """

    __slots__ = ("graph", "id", "node", "op")

    def __init__(self, graph: Module | Builder, id: int, node: Node) -> None:
        self.graph = graph
        self.id = id
        self.node = node
        #: The operator. `isinstance` tells which one it is, and `as_a` gives the attributes of one that is known.
        self.op = node.op

    @property
    def module(self) -> Module:
        """The module that holds the node, or will if it is only staged."""
        return getattr(self.graph, "module", self.graph)  # type: ignore[arg-type]

    def as_a(self, kind: type[OperatorT]) -> OperatorT:
        if not isinstance(self.op, kind):
            raise Refusal("{} [is|is not] a {}", self, kind.name)
        return self.op

    @property
    def type(self) -> Type:
        return self.node.type

    @property
    def scope(self) -> Scope | None:
        return self.node.scope

    @property
    def inputs(self) -> list[Ref | None]:
        """The inputs by position, with None for an omitted one."""
        graph = self.graph
        return [graph[id] if id else None for id in self.node.inputs]

    @property
    def operands(self) -> list[Ref]:
        """The inputs that are present."""
        graph = self.graph
        return [graph[id] for id in self.node.inputs if id]

    @property
    def input_types(self) -> list[Any]:
        """The types of `inputs`, as a type rule takes them."""
        return [source and source.type for source in self.inputs]

    @property
    def has_effect(self) -> bool:
        """Whether its own operator is impure on these operands."""
        return self.op.has_effect(*self.input_types)

    @property
    def misfits(self) -> bool:
        """Whether it is an operator whose type rule refuses its operands, or an integer division by 0.

        Only a branch or a function that need not run can hold one.
        """
        op, operands = self.op, self.input_types
        if not op.computes or not all(each is None or type(each) is TensorType for each in operands):
            return False
        try:
            op.result_type(operands)
        except IllTyped:
            return True
        return op.divides and 0 in (operands[1].ints or ())

    def input(self, position: int) -> Ref | None:
        inputs = self.node.inputs
        return self.graph[inputs[position]] if position < len(inputs) and inputs[position] else None

    @property
    def users(self) -> list[Ref]:
        """The committed nodes that read this one, each once."""
        return [self.graph[id] for id in sorted(self.graph.users.get(self.id, ()))]

    @property
    def user_count(self) -> int:
        return len(self.graph.users.get(self.id, ()))

    @property
    def tensor_type(self) -> TensorType:
        type_ = self.node.type
        if type(type_) is not TensorType:
            raise Refusal("{} [is|is not] a tensor", self, found=type_)
        return type_

    @property
    def dtype(self) -> DType:
        return self.tensor_type.dtype

    @property
    def shape(self) -> Shape:
        shape = self.tensor_type.shape
        if shape is None:
            raise Refusal("the rank of {} is [known|unknown]", self)
        return shape

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def static_shape(self) -> tuple[int, ...]:
        shape = self.tensor_type.static_shape
        if shape is None:
            raise Refusal(
                "the shape of {} [is static|is not static (fixing the sizes of the inputs may help)]",
                self,
                found=self.type,
            )
        return shape

    @property
    def is_const(self) -> bool:
        return isinstance(self.op, Const)

    @property
    def has_default(self) -> bool:
        """Whether it is an input that a caller may leave out."""
        return isinstance(self.op, Var) and self.op.default is not None

    @property
    def tensor(self) -> Tensor:
        op = self.op
        if not isinstance(op, Const):
            raise Refusal("{} [is|is not] a constant", self)
        return op.tensor

    @property
    def array(self) -> Array:
        return self.tensor.array

    @property
    def ints(self) -> tuple[int, ...]:
        """The elements of a small integer tensor, whether it is a constant or inference knows them."""
        ints = self.tensor_type.ints
        if ints is None:
            raise Refusal("the integers in {} [are known|are not known before the model runs]", self)
        return ints

    @property
    def scalar(self) -> Any:
        """The one element of a constant, of any rank, as a Python number."""
        if self.tensor.size != 1:
            raise Refusal("{} [is|is not] one number", self, found=self.type)
        return self.array.item()

    def __eq__(self, other: object) -> bool:
        return type(other) is Ref and self.id == other.id

    def __hash__(self) -> int:
        return self.id

    def __repr__(self) -> str:
        return self.node.describe(self.id)
