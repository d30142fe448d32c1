"""The kinds of node that give a program its structure. Inputs are listed in the order in which they run."""

from __future__ import annotations

from typing import Any

from passlens.engine.errors import IllTyped
from passlens.engine.ir import types
from passlens.engine.ir.node import Scope
from passlens.engine.ir.operator import Fusion, Operator
from passlens.engine.ir.tensor import Tensor
from passlens.engine.ir.types import ANY, UNIT, Container, FunctionType, TensorType, TupleType, Type


class Structure(Operator, abstract=True):
    """The base class of nodes that are not operator calls. Values pass through them with all that is known of them."""

    computes = False

    @property
    def scopes(self) -> tuple[Scope, ...]:
        """The scopes that this node opens."""
        return ()

    def result_type(self, operands: list[Any]) -> Type:
        return self.infer(*operands)


class Var(Structure):
    """A parameter or a let variable. An input with a `default` is still no constant: callers may override it."""

    default: Tensor | None = None


class Global(Structure):
    """A function of the module, by name."""

    function: str


class OperatorValue(Structure):
    """An operator used as a function value."""

    operator: Operator


class Const(Structure):
    """A tensor that is known before the model runs."""

    tensor: Tensor

    def infer(self) -> Type:
        return self.tensor.type


class Fn(Structure):
    """A function. Inputs: the parameters, then the body. Both live in `scope`."""

    scope: Scope

    @property
    def scopes(self) -> tuple[Scope, ...]:
        return (self.scope,)

    def infer(self, *inputs: Type) -> Type:
        return FunctionType(inputs[:-1], inputs[-1])


class Call(Structure):
    """A function call. Inputs: the callee, then the arguments.

    A call of an ONNX local function remembers the node that it was, as `domain`, `op_type` and `attributes`.
    """

    domain: str = ""
    op_type: str = ""
    attributes: tuple[tuple[str, Any], ...] = ()

    @property
    def label(self) -> str:
        return self.op_type or self.name

    def infer(self, callee: Type, *arguments: Type) -> Type:
        if callee is ANY:
            return ANY
        if not isinstance(callee, FunctionType) or len(callee.params) != len(arguments):
            raise IllTyped(f"{callee} is not a function of {len(arguments)} arguments")
        params, given = TupleType(callee.params), TupleType(arguments)
        if types.conflict(params, given):
            raise IllTyped(f"the function takes {params}, not {given}")
        bound = {} if params == given else types.bind_sizes(params, given)
        return types.carried_over(callee.result, bound, types.symbols_in(params))


class Let(Structure):
    """Runs a value, names it, and goes on. Inputs: the value, the variable, the body."""

    def infer(self, value: Type, variable: Type, body: Type) -> Type:
        if types.conflict(value, variable):
            raise IllTyped(f"the variable is {variable} but its value is {value}")
        return body


class If(Structure):
    """Runs one of two branches. Inputs: the condition, then each branch's result."""

    then_scope: Scope
    else_scope: Scope

    @property
    def scopes(self) -> tuple[Scope, ...]:
        return self.then_scope, self.else_scope

    def infer(self, condition: Type, then: Type, otherwise: Type) -> Type:
        if condition is not ANY and not (isinstance(condition, TensorType) and condition.dtype.kind == "b"):
            raise IllTyped(f"the condition is {condition}, not a boolean")
        if isinstance(condition, TensorType) and condition.ints:
            return then if condition.ints[0] else otherwise
        return types.join(then, otherwise)


class Tuple(Structure):
    """Several values as one."""

    fusion = Fusion.TUPLE

    def infer(self, *fields: Type) -> Type:
        return TupleType(fields)


class Item(Structure):
    """One field of a tuple."""

    fusion = Fusion.INJECTIVE
    index: int

    def infer(self, source: Type) -> Type:
        if source is ANY:
            return ANY
        if not isinstance(source, TupleType) or not 0 <= self.index < len(source.fields):
            raise IllTyped(f"{source} has no item {self.index}")
        return source.fields[self.index]


class Reference(Structure, abstract=True):
    """A node that makes, reads or writes a mutable cell."""

    def has_effect(self, *operands: Type | None) -> bool:
        return True

    @staticmethod
    def content(cell: Type) -> Type:
        if cell is ANY:
            return ANY
        if not isinstance(cell, Container) or cell.kind != "ref":
            raise IllTyped(f"{cell} is not a reference")
        return cell.element


class NewRef(Reference):
    """A new cell that holds its input. Later writes keep the shape."""

    def infer(self, value: Type) -> Type:
        return Container("ref", types.without_values(value))


class Read(Reference):
    """What a cell holds now."""

    def infer(self, cell: Type) -> Type:
        return self.content(cell)


class Write(Reference):
    """Puts a value in a cell. Inputs: the cell, the value."""

    def infer(self, cell: Type, value: Type) -> Type:
        if types.conflict(self.content(cell), value):
            raise IllTyped(f"{value} does not fit in {cell}")
        return UNIT
