"""Resource variables, which keep their values from call to call.

A function takes each variable that it uses as a last input, whose default is the first value, and gives its new value
as a last result. In between, a variable is only a name for the value that was last assigned to it.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import TypeAlias

import numpy as np

from passlens.engine.formats import limits
from passlens.engine.formats.tflite.operation import Operation, builtin
from passlens.engine.formats.tflite.tensors import with_named_sizes
from passlens.engine.ir import (
    Builder,
    Ref,
    Scope,
    Tensor,
    TensorType,
    Type,
    Var,
    dtypes,
    known,
    post_order,
    require,
    types,
)
from passlens.engine.ir.names import Namespace
from passlens.engine.ops import Unsupported

#: A variable's container and name.
Key: TypeAlias = tuple[str, str]
RUN_SUBGRAPHS = {
    "CALL", "CALL_ONCE", "IF", "WHILE", "STABLEHLO_CASE", "STABLEHLO_COMPOSITE", "STABLEHLO_WHILE",
    "STABLEHLO_REDUCE", "STABLEHLO_REDUCE_WINDOW", "STABLEHLO_SCATTER", "STABLEHLO_SORT",
}  # fmt: skip


class Variables:
    """The variables of one staging of a function."""

    def __init__(self, b: Builder, scope: Scope, names: Namespace, wider: dict[Key, Type]) -> None:
        self._b = b
        self._scope = scope
        self._names = names
        self._wider = wider
        self.inputs: dict[Key, Ref] = {}
        #: What was last assigned, on the path that is being staged.
        self.assigned: dict[Key, Ref] = {}
        #: An opaque operator that may have assigned to any of them. From there on no value is known.
        self.obstacle: Unsupported | None = None

    def __getitem__(self, key: Key) -> Ref:
        value = self.assigned.get(key) or self.inputs[key]
        if self.obstacle is None:
            return value
        return self._b.add(self.obstacle.replace(outputs=1), value, type=types.without_values(value.type))

    def declare(self, key: Key, first: Tensor | None, used_as: Type) -> None:
        """Give the function an input for the variable, unless it has one. Without a `first` value it starts at zero."""
        if key not in self.inputs:
            type_ = types.without_values(first.type if first else used_as)
            name = self._names.claim(key[1] or "variable")
            with self._b.inside(self._scope):
                named = with_named_sizes(name, self._wider.get(key, type_))
                self.inputs[key] = self._b.var(named, name, first or _zeros(type_))

    def is_parameter(self, value: Ref) -> bool:
        """Whether `value` is an input of the function."""
        return isinstance(value.op, Var) and value.scope is self._scope

    def outgrown(self) -> dict[Key, Type]:
        """Wider types for the inputs that could not take the variable's new value in the next call."""
        had = {key: self._wider.get(key, first.type) for key, first in self.inputs.items()}
        needed = {key: types.join(had[key], types.without_values(new.type)) for key, new in self.assigned.items()}
        return {key: type_ for key, type_ in needed.items() if _fixed_sizes(type_) != _fixed_sizes(had[key])}


def _fixed_sizes(type_: Type) -> list[int | None] | None:
    shape = getattr(type_, "shape", None)
    return None if shape is None else [size if isinstance(size, int) else None for size in shape]


def _zeros(type_: Type) -> Tensor | None:
    if not isinstance(type_, TensorType) or (shape := type_.static_shape) is None or type_.dtype == dtypes.STRING:
        return None
    require(np.prod(shape, dtype=float) * type_.dtype.itemsize <= limits.MAX_DENSE, "its variable fits in memory")
    zero = type_.quant.zero_point[0] if type_.quant else 0
    return Tensor(np.broadcast_to(np.array(zero, type_.dtype), shape), type_.quant)


def handle(n: Operation, key: Key) -> Ref:
    """What stands for a resource. The builtins that take it read only its key, so it stays out of the module."""
    attributes = ("container", key[0]), ("shared_name", key[1])
    reason = "the resource is used as a value"
    return n.b.add(Unsupported(op_type=n.name, domain="tflite", attributes=attributes, reason=reason))


def is_handle(value: Ref) -> bool:
    return isinstance(value.op, Unsupported) and value.op.op_type in ("VAR_HANDLE", "HASHTABLE")


def may_assign(n: Operation, operands: Iterable[Ref | None]) -> bool:
    """Whether an operator could change a variable: it takes a resource, or it runs a subgraph."""
    return n.name in RUN_SUBGRAPHS or any(operand and is_handle(operand) for operand in operands)


def key_of(n: Operation) -> Key:
    """That of the resource which is the first operand."""
    require(is_handle(n[0]), "its resource is the same in every run")
    (_, container), (_, name) = n[0].as_a(Unsupported).attributes
    return container, name


def constant_of(b: Builder, value: Ref) -> Tensor:
    cone = [b[id] for id in post_order(b.staged, [value.id])]
    is_fixed = all(ref.is_const or (ref.op.computes and ref.op.outputs == 1 and not ref.has_effect) for ref in cone)
    require(is_fixed, "what it stores is constant")
    return b.fold(value).tensor


@builtin("VAR_HANDLE")
def _var_handle(n: Operation) -> Ref:
    return handle(n, (n.text_option("Container"), n.text_option("SharedName")))


@builtin("CALL_ONCE")
def _call_once(n: Operation) -> list[Ref]:
    graph = n.graph.inner(n.option("InitSubgraphIndex"))
    graph.initialises = True
    graph.stage([])
    return []


@builtin("READ_VARIABLE")
def _read(n: Operation) -> Ref:
    key, first_values = key_of(n), n.graph.reader.first_values
    if n.graph.initialises:
        return n.b.const(known(first_values.get(key), "its variable has a value"))
    n.graph.variables.declare(key, first_values.get(key), n.result.type)
    return n.graph.variables[key]


@builtin("ASSIGN_VARIABLE")
def _assign(n: Operation) -> list[Ref]:
    key, first_values, variables = key_of(n), n.graph.reader.first_values, n.graph.variables
    if n.graph.initialises:
        first_values[key] = constant_of(n.b, n[1])
    else:
        variables.declare(key, first_values.get(key), n[1].type)
        require(variables.inputs[key].dtype == n[1].dtype, "its variable keeps its element type")
        variables.assigned[key] = n[1]
    return []
