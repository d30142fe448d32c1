"""Abstract evaluation: running a program before its inputs are known.

The evaluator is an interpreter whose values may be nodes. It knows the structure of the program: which tuple holds
what, which closure is called, which cell was written. Whatever it cannot do now it stages, and those nodes are the
residual program. A known value becomes a node only when one is needed, such as a tuple that a function returns.

Export uses it to get rid of all that structure, and PartialEval to compute as much as it can. They differ in the few
methods that are left open here.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple, TypeAlias

from passlens.engine.analysis.dataflow import Dataflow
from passlens.engine.errors import IllTyped
from passlens.engine.ir import (
    ANY,
    Call,
    Deep,
    Dim,
    Fn,
    Global,
    If,
    Item,
    Module,
    Operator,
    OperatorValue,
    Ref,
    Scope,
    Transaction,
    Tuple,
    TupleType,
    Type,
    sizes,
    types,
)
from passlens.engine.ir.inference import infer
from passlens.engine.ir.types import carried_over
from passlens.engine.ops import Kill

_SPARE_STEPS = 200_000
_STEPS_PER_NODE = 20


class AbstractFrame(dict[int, Any]):
    """The values of one run of a function's body, by node id."""

    def __init__(self, parent: AbstractFrame | None, bound: dict[str, Dim] | None = None) -> None:
        self.parent = parent
        #: What the sizes in the parameters' types are at this call.
        self.sizes: dict[str, Dim] = {**(parent.sizes if parent is not None else {}), **(bound or {})}

    def __missing__(self, id: int) -> Any:
        way = [self]
        while (frame := way[-1].parent) is not None and id not in frame:
            way.append(frame)
        value = None if frame is None else frame[id]
        for passed in way:  # so that deeply nested functions do not all walk the whole way
            passed[id] = value
        return value


class ResidualScope(NamedTuple):
    """A scope of the residual program, and the lets that it has so far."""

    scope: Scope | None
    lets: list[tuple[Ref, Ref]]


class AbstractClosure:
    """A `fn` with the values that it captured. A global one has a `name`."""

    def __init__(self, function: Ref, frame: AbstractFrame | None, home: ResidualScope, name: str = "") -> None:
        self.function = function
        self.frame = frame
        self.home = home
        self.name = name
        self.type = function.type
        #: Its node in the residual program, once it has one.
        self.residual: Ref | None = None


class AbstractCell(NamedTuple):
    """A mutable cell during abstract evaluation. It is identified by its node."""

    ref: Ref

    @property
    def type(self) -> Type:
        return self.ref.type


#: A node, a Python tuple of values, a `AbstractClosure` or a `AbstractCell`.
Value: TypeAlias = Any


def type_of(value: Value) -> Type:
    return TupleType(tuple(map(type_of, value))) if type(value) is tuple else value.type


class Evaluator:
    """Evaluates the functions of `source` as far as possible, and stages the residual program.

    `source` must not change.
    """

    def __init__(self, source: Module) -> None:
        self.flow, self.source, self.nodes = Dataflow(source), source, source.nodes
        #: Inlining can grow a program without bound, so it stops when these budgets run out.
        self.steps_left = _SPARE_STEPS + _STEPS_PER_NODE * len(source.nodes)
        self._copied: set[int] = set()

    def call(self, id: int, callee: Value, arguments: list[Value], frame: AbstractFrame) -> Deep[Value]:
        raise NotImplementedError

    def branch(self, id: int, condition: Value, frame: AbstractFrame) -> Deep[Value]:
        raise NotImplementedError

    def operate(self, id: int, op: Operator, operands: list[Value], frame: AbstractFrame) -> Deep[Value]:
        raise NotImplementedError

    def residual_function(self, closure: AbstractClosure) -> Deep[Ref]:
        raise NotImplementedError

    def needs_let(self, ref: Ref) -> bool:
        return ref.has_effect

    def rebuild(self, b: Transaction, function: Ref) -> Deep[Ref]:
        """Stage the residual form of a global function."""
        self.b, self.place = b, ResidualScope(None, [])
        self.store: dict[AbstractCell, Value] = {}
        self._leaves: dict[int, Value] = {}
        self._outermost = frame = AbstractFrame(None)
        return (yield self.function(function, frame))

    def function(self, function: Ref, frame: AbstractFrame) -> Deep[Ref]:
        """Stage a `fn` whose arguments are unknown. It may be called at any time, so it starts with no known cell."""
        b, outer, store = self.b, self.place, self.store
        self.enter(ResidualScope(scope := Scope(outer.scope), []))
        self.store, params = {}, []
        for param in function.operands[:-1]:
            type_ = types.map_sizes(param.type, lambda dim: sizes.substitute(dim, frame.sizes))
            params.append(b.add(param.op, type=type_, **param.node.labels))
            self._assign(frame, param.id, params[-1])
        result = yield self.block(function.as_a(Fn).scope, function.node.inputs[-1], frame)
        body = yield self.close(result)
        self.enter(outer)
        self.store = store
        return b.add(Fn(scope=scope), *params, body, **function.node.labels)

    def inline(self, closure: AbstractClosure, arguments: Sequence[Value]) -> Deep[Value]:
        *params, body = closure.function.node.inputs
        if len(params) != len(arguments):
            raise IllTyped(f"a function of {len(params)} parameters is called with {len(arguments)} arguments")
        wanted, given = TupleType(tuple(self.nodes[id].type for id in params)), type_of(tuple(arguments))
        frame = AbstractFrame(closure.frame, None if wanted == given else types.bind_sizes(wanted, given))
        frame.update(zip(params, arguments, strict=True))
        return (yield self.block(closure.function.as_a(Fn).scope, body, frame))

    def block(self, scope: Scope, result: int, frame: AbstractFrame) -> Deep[Value]:
        steps = self.flow.steps[scope]
        self.steps_left -= len(steps) + 1
        for id in steps:
            op, inputs = self.nodes[id][:2]
            if isinstance(op, Fn):
                value: Value = AbstractClosure(self.source[id], frame, self.place)
            elif isinstance(op, If):
                value = yield self.branch(id, self.read(inputs[0], frame), frame)
            elif isinstance(op, OperatorValue):
                value = self.b.add(op, type=ANY)
            else:
                operands = [self.read(source, frame) if source else None for source in inputs]
                if isinstance(op, Tuple):
                    value = tuple(operands)
                elif isinstance(op, Item) and type(operands[0]) is tuple:
                    value = operands[0][op.index]
                elif not isinstance(op, Call):
                    value = yield self.operate(id, op, operands, frame)
                elif type(operands[0]) is Ref and isinstance(operands[0].op, OperatorValue):
                    value = yield self.operate(id, operands[0].op.operator, operands[1:], frame)
                else:
                    value = yield self.call(id, operands[0], operands[1:], frame)
            self._assign(frame, id, value)
        return self.read(result, frame)

    def arm(self, id: int, taken: bool, frame: AbstractFrame) -> Deep[Value]:
        """Evaluate one branch of an `if` in the present place."""
        op, inputs = self.source[id].as_a(If), self.nodes[id].inputs
        return self.block(op.then_scope, inputs[1], frame) if taken else self.block(op.else_scope, inputs[2], frame)

    def arms(self, id: int, frame: AbstractFrame) -> Deep[list[tuple[ResidualScope, Value]]]:
        """Evaluate each branch in a new place, on a copy of the store."""
        outer, store, found = self.place, self.store, []
        for taken in (True, False):
            self.enter(place := ResidualScope(Scope(outer.scope), []))
            self.store = dict(store)
            found.append((place, (yield self.arm(id, taken, frame))))
        self.enter(outer)
        self.store = store
        return found

    def joined(
        self, id: int, condition: Value, arms: Sequence[tuple[ResidualScope, Value]], frame: AbstractFrame
    ) -> Deep[Ref]:
        """Stage the `if` of two evaluated branches."""
        outer, results = self.place, []
        for place, value in arms:
            self.enter(place)
            results.append((yield self.close(value)))
        self.enter(outer)
        op = If(then_scope=arms[0][0].scope, else_scope=arms[1][0].scope)  # type: ignore[arg-type]
        return (yield self.emit(id, op, [condition, *results], frame))

    def emit(self, id: int, op: Operator, operands: Sequence[Value], frame: AbstractFrame) -> Deep[Ref]:
        """Stage what is left of node `id`."""
        inputs = []
        for value in operands:
            inputs.append(value if value is None or type(value) is Ref else (yield self.residual(value)))
        return self.bound(self.copy(id, op, inputs, frame))

    def copy(self, id: int, op: Operator, inputs: Sequence[Ref | None], frame: AbstractFrame) -> Ref:
        b, node = self.b, self.nodes[id]
        before = self.source.input_types(node)
        # An unknown size in the old type can stand for one copy only.
        if id not in self._copied and not frame.sizes and before == [ref and ref.type for ref in inputs]:
            made = b.add(op, *inputs, type=node.type, **node.labels)
        else:
            type_: Type = ANY
            with suppress(IllTyped):  # a branch that these arguments never take
                type_ = infer(b.next_id, op, [ref and ref.type for ref in inputs])
            type_ = carried_over(node.type, frame.sizes, set()) if type_ is ANY else type_
            made = b.add(op, *inputs, type=type_, **node.labels)
        self._copied.add(id)
        b.derived_from[made.id] = id
        return made

    def bound(self, ref: Ref, variable: Ref | None = None) -> Ref:
        if variable is None and not self.needs_let(ref):
            return ref
        variable = variable or self.b.var(ref.type, ref.node.value_name)
        self.place.lets.append((variable, ref))
        return variable

    def residual(self, value: Value) -> Deep[Ref]:
        if type(value) is tuple:
            fields = []
            for field in value:
                fields.append((yield self.residual(field)))
            return self.bound(self.b.tuple_(fields))
        if type(value) is AbstractClosure:
            return (yield self.residual_function(value))
        return value.ref if type(value) is AbstractCell else value

    def close(self, result: Value) -> Deep[Ref]:
        """The result of the present place, under its lets."""
        body = yield self.residual(result)
        return self.b.lets(self.place.lets, body)

    def enter(self, place: ResidualScope) -> None:
        self.place, self.b.scope = place, place.scope

    def read(self, id: int, frame: AbstractFrame) -> Value:
        id = self.flow.source(id)
        node = self.nodes[id]
        if node.scope is not None:
            return () if isinstance(node.op, Kill) else frame[id]
        if id not in self._leaves:
            if isinstance(node.op, Global):
                name = node.op.function
                self._leaves[id] = AbstractClosure(self.source.function(name), None, ResidualScope(None, []), name)
            else:
                self._leaves[id] = self.b[id] if self.b.module.nodes.get(id) is node else self.b.stage(node)
        return self._leaves[id]

    def _assign(self, frame: AbstractFrame, id: int, value: Value) -> None:
        frame[id] = value
        if frame is self._outermost and type(value) is Ref and id in self.b.module.nodes:
            lets = self.place.lets
            computed = lets[-1][1] if lets and lets[-1][0] == value else value
            self.b.stands_for(self.b.module[id], computed)
