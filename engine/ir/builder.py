"""Staging new nodes. Nothing that is staged touches the module until a transaction commits it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from passlens.engine.ir import dtypes, folding
from passlens.engine.ir.dtypes import Array, DType
from passlens.engine.ir.inference import infer, name_unknowns
from passlens.engine.ir.kernels import ACTIVATIONS
from passlens.engine.ir.module import Module, post_order
from passlens.engine.ir.node import ABSENT, Node, Scope
from passlens.engine.ir.operator import Operator, OperatorMethods
from passlens.engine.ir.ref import Ref
from passlens.engine.ir.structure import Const, Fn, Global, If, Item, Let, Tuple, Var
from passlens.engine.ir.tensor import Tensor
from passlens.engine.ir.types import TensorType, Type

#: What an operand may be given as. A number takes the type of its neighbours; a list of integers is int64.
Value: TypeAlias = Ref | Tensor | Array | np.generic | float | Sequence[int] | None


class Builder(OperatorMethods):
    """Stages typed nodes in `scope`. Every operator is a method: `b.Transpose(x, perm=(1, 0))`."""

    def __init__(self, module: Module, scope: Scope | None = None) -> None:
        self.module = module
        self.users = module.users
        self.scope = scope
        self._staged: dict[int, Node] = {}
        #: The nodes staged so far, in order. Only methods change it.
        self.staged: Mapping[int, Node] = self._staged
        self.next_id = module.next_id
        #: For a staged node that is another version of an old one, the old one's id.
        self.derived_from: dict[int, int] = {}

    def __getitem__(self, id: int) -> Ref:
        return Ref(self, id, self._staged.get(id) or self.module.nodes[id])

    if TYPE_CHECKING:  # a real one would slow down the reading of every attribute

        def __getattr__(self, name: str) -> Callable[..., Ref]: ...

    def add(self, op: Operator, *inputs: Value, type: Type | None = None, **fields: Any) -> Ref:
        """Stage a node. Its type is inferred unless given; `fields` are those of `Node`, such as `name`."""
        refs = [v if v is None or isinstance(v, Ref) else self._literal(v, op, inputs) for v in inputs]
        while refs and refs[-1] is None:
            refs.pop()
        id = self.next_id
        if type is None:
            type = infer(id, op, [ref and ref.node.type for ref in refs], fields.get("name", ""))
        else:
            type = name_unknowns(type, id)
        return self.stage(Node(op, tuple([ref.id if ref else ABSENT for ref in refs]), type, self.scope, **fields))

    def stage(self, node: Node) -> Ref:
        """Stage a finished node under a new id."""
        id = self.next_id
        self.next_id += 1
        self._staged[id] = node
        return Ref(self, id, node)

    def restage(self, id: int, node: Node) -> Ref:
        """Stage a finished node in the place of the one with this id. Nothing is inferred."""
        self._staged[id] = node
        return Ref(self, id, node)

    def relabel(self, ref: Ref, **labels: Any) -> Ref:
        """Change the `name`, `value_name`, `span` or `annotations` of a node where it stands."""
        return self.restage(ref.id, self[ref.id].node._replace(**labels))

    def graft(self, nodes: Mapping[int, Node]) -> None:
        """Stage finished nodes under the ids that they already use for each other."""
        self._staged.update(nodes)
        self.next_id = max(self.next_id, max(nodes, default=0) + 1)

    def like(self, model: Ref, *inputs: Value, **attrs: Any) -> Ref:
        """A node with the operator, attributes, name and annotations of `model`, on other inputs."""
        node = model.node
        op = node.op.replace(**attrs) if attrs else node.op
        made = self.add(op, *inputs, name=node.name, span=node.span, annotations=node.annotations)
        self.derived_from[made.id] = self.derived_from.get(model.id, model.id)
        return made

    def const(
        self, value: Tensor | Array | np.generic | float | Sequence[Any], dtype: DType | None = None, **fields: Any
    ) -> Ref:
        if not isinstance(value, Tensor):
            if dtype is None and isinstance(value, list | tuple) and not value:
                dtype = dtypes.INT64
            with np.errstate(over="ignore"):
                value = Tensor(np.asarray(value, dtype))
        return self.stage(Node(Const(tensor=value), (), value.type, None, **fields))

    def known_constant(self, ref: Ref) -> Ref:
        """The integers that inference knows `ref` to hold, as a constant."""
        return self.const(Tensor(np.array(ref.ints, ref.dtype).reshape(ref.static_shape), ref.tensor_type.quant))

    def fold(self, expression: Ref) -> Ref:
        """The constant that a staged expression over constants gives. Refuses if it would not be finite."""
        folded: dict[int, Tensor] = {}
        for id in post_order(self.staged, [expression.id], lambda node: not isinstance(node.op, Const)):
            ref = self[id]
            operands = [(folded.get(source.id) or source.tensor) if source else None for source in ref.inputs]
            (folded[id],) = folding.fold(ref.op, operands, ref.type)
        return expression if expression.is_const else self.const(folded.get(expression.id) or expression.tensor)

    def fold_in_place(self, call: Ref) -> None:
        """Turn a staged call on constants into its `fold`, under the same id."""
        self._staged[call.id] = self._staged.pop(self.fold(call).id)

    def activated(self, x: Ref, activation: str) -> Ref:
        """`x` under a node that does what this fused activation does."""
        return self.Relu(x) if activation == "Relu" else self.Clip(x, *ACTIVATIONS[activation])

    def var(self, type: Type, name: str = "", default: Tensor | None = None) -> Ref:
        return self.add(Var(default=default), type=type, value_name=name)

    def global_(self, name: str, type: Type | None = None) -> Ref:
        """A use of a global function. A function that is not committed yet needs its `type`."""
        return self.stage(Node(Global(function=name), (), type or self.module.function(name).type, None))

    def item(self, source: Ref, index: int) -> Ref:
        return self.add(Item(index=index), source)

    def results(self, call: Ref) -> list[Ref]:
        """Each result of an operator call: the call itself, or its items."""
        return [call] if call.op.outputs == 1 else [self.item(call, index) for index in range(call.op.outputs)]

    def tuple_(self, fields: Iterable[Value]) -> Ref:
        return self.add(Tuple(), *fields)

    def one_or_tuple(self, results: Sequence[Ref]) -> Ref:
        """The results of a function or a branch as one value."""
        return results[0] if len(results) == 1 else self.tuple_(results)

    def lets(self, bindings: Sequence[Any], body: Ref) -> Ref:
        """`body` under a let for each (variable, value), the first outermost."""
        for variable, value in reversed(bindings):
            body = self.add(Let(), value, variable, body)
        return body

    def fn(self, scope: Scope, params: Sequence[Ref], body: Ref, **annotations: Any) -> Ref:
        """A function whose parameters and body were staged in `scope`."""
        with self.inside(scope.parent):
            return self.add(Fn(scope=scope), *params, body, annotations=annotations)

    def if_(self, condition: Ref, then: Callable[[], Ref], otherwise: Callable[[], Ref]) -> Ref:
        """An `if`. Each callable stages one branch and returns its result."""
        with self.nested() as then_scope:
            first = then()
        with self.nested() as else_scope:
            second = otherwise()
        return self.add(If(then_scope=then_scope, else_scope=else_scope), condition, first, second)

    @contextmanager
    def inside(self, scope: Scope | None) -> Iterator[None]:
        outer, self.scope = self.scope, scope
        try:
            yield
        finally:
            self.scope = outer

    @contextmanager
    def nested(self) -> Iterator[Scope]:
        """Stage in a new scope under the present one."""
        scope = Scope(self.scope)
        with self.inside(scope):
            yield scope

    def _literal(self, value: Any, op: Operator, neighbours: Sequence[Value]) -> Ref:
        takes_their_type = type(value) is float or (type(value) is int and op.pointwise)
        for other in neighbours if takes_their_type else ():
            if isinstance(other, Ref) and isinstance(other.type, TensorType) and other.dtype != dtypes.BOOL:
                return self.const(value, other.dtype)
        return self.const(value, dtypes.FLOAT32 if type(value) is float else None)
