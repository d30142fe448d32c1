"""Copying and moving the nodes of a scope, as inlining and taking a branch do."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence

from passlens.engine.errors import IllTyped
from passlens.engine.ir import types
from passlens.engine.ir.builder import Builder
from passlens.engine.ir.node import Node, Scope, encloses
from passlens.engine.ir.operator import Operator
from passlens.engine.ir.ref import Ref
from passlens.engine.ir.structure import Fn, If, Let, OperatorValue, Structure, Var
from passlens.engine.ir.transaction import Transaction
from passlens.engine.ir.types import TupleType, carried_over


def reading_scopes(node: Node) -> tuple[Scope | None, ...]:
    """The scope from which a node reads each of its inputs."""
    if isinstance(node.op, If):
        return node.scope, *node.op.scopes
    return (node.op.scope if isinstance(node.op, Fn) else node.scope,) * len(node.inputs)


def common_scope(a: Scope | None, b: Scope | None) -> Scope | None:
    """The innermost scope that encloses both."""
    if a is not None and b is not None:
        a, b = a.at_depth(b.depth), b.at_depth(a.depth)
    while a is not b and a is not None and b is not None:
        a, b = (a.jump, b.jump) if a.depth and a.jump is not b.jump else (a.parent, b.parent)
    return a if a is b else None


def under_lets(ref: Ref) -> Ref:
    """The value that a chain of lets ends in."""
    while isinstance(ref.op, Let):
        ref = ref.operands[2]
    return ref


def let_values(nodes: Iterable[Node]) -> dict[int, int]:
    """For the variable of each let among these nodes, the id of its value."""
    return {node.inputs[1]: node.inputs[0] for node in nodes if isinstance(node.op, Let)}


def region(result: Ref, scope: Scope | None) -> list[Ref]:
    """The nodes in and under `scope` that `result` needs, in post-order. They may be staged or committed."""
    graph = result.graph
    found = []
    seen = set()
    stack = [(result, False)]
    while stack:
        ref, finished = stack.pop()
        if finished:
            found.append(ref)
        elif ref.id not in seen and encloses(scope, ref.scope):
            seen.add(ref.id)
            stack.append((ref, True))
            stack += [(graph[id], False) for id in reversed(ref.node.inputs) if id]
    return found


def inline(b: Builder, function: Ref, arguments: Sequence[Ref]) -> dict[int, Ref]:
    """Stage the body of `function` on `arguments` in the builder's scope, with fresh variables.

    Returns the copy of each node by its old id, the parameters and the body included.
    """
    *params, body = function.operands
    copies = {param.id: argument for param, argument in zip(params, arguments, strict=True)}
    bound = types.bind_sizes(TupleType(tuple(p.type for p in params)), TupleType(tuple(a.type for a in arguments)))
    passed = types.symbols_in(TupleType(tuple(p.type for p in params)))
    scopes = _Rescoping({function.as_a(Fn).scope: b.scope})
    _copy(b, region(body, function.as_a(Fn).scope), copies, scopes, lambda ref: carried_over(ref.type, bound, passed))
    copies.setdefault(body.id, body)
    return copies


def copy_function(b: Builder, function: Ref, param_types: Sequence[types.Type] | None = None) -> Ref:
    """Stage a copy of a `fn` in the builder's scope, typed anew if its parameters are given other types."""
    *old, body = function.operands
    with b.nested() as scope:
        pairs = zip(old, param_types or [param.type for param in old], strict=True)
        params = [b.var(type_, param.node.value_name, param.as_a(Var).default) for param, type_ in pairs]
        return b.fn(scope, params, inline(b, function, params)[body.id], **function.node.annotations)


def clone(b: Builder, expression: Ref, substitutions: Mapping[int, Ref]) -> Ref:
    """Stage a copy of all that `expression` needs in the builder's scope, with fresh variables for its binders.

    Free variables stay, unless `substitutions` has a value for their ids. It may come from another module.
    """
    nodes, copies = region(expression, None), dict(substitutions)
    foreign = expression.module is not b.module
    copies |= {ref.id: ref for ref in free_in(nodes) if ref.id not in copies}
    for ref in nodes:
        if not ref.node.inputs and ref.scope is None and not isinstance(ref.op, Var):
            copies[ref.id] = b.stage(ref.node) if foreign else ref
    opened = {scope for ref in nodes if isinstance(ref.op, Structure) for scope in ref.op.scopes}
    scopes = _Rescoping({ref.scope: b.scope for ref in nodes if ref.scope not in opened})
    _copy(b, nodes, copies, scopes, lambda ref: ref.type)
    return copies[expression.id]


def free_in(nodes: Sequence[Ref]) -> list[Ref]:
    """The variables among `nodes` that none of them binds."""
    bound = {id for ref in nodes for id in bound_by(ref.node)}
    return [ref for ref in nodes if isinstance(ref.op, Var) and ref.id not in bound]


def bound_by(node: Node) -> tuple[int, ...]:
    return node.inputs[:-1] if isinstance(node.op, Fn) else node.inputs[1:2] if isinstance(node.op, Let) else ()


def _copy(
    b: Builder, nodes: Sequence[Ref], copies: dict[int, Ref], scopes: _Rescoping, fallback: Callable[[Ref], types.Type]
) -> None:
    bound = let_values(ref.node for ref in nodes)
    for ref in nodes:
        if ref.id in copies:
            continue
        node = ref.node
        inputs = [source and copies.get(source.id, source) for source in ref.inputs]
        fields = node.labels
        with b.inside(scopes[node.scope]):
            if isinstance(ref.op, (Var, OperatorValue)):
                value = copies.get(bound.get(ref.id, 0))
                copies[ref.id] = b.add(node.op, type=value.type if value else fallback(ref), **fields)
                continue
            op = scopes.reopened(node.op)
            try:
                copies[ref.id] = b.add(op, *inputs, **fields)
            except IllTyped:  # a branch that these arguments never take
                copies[ref.id] = b.add(op, *inputs, type=fallback(ref), **fields)
            b.derived_from[copies[ref.id].id] = ref.id


def move_function(b: Transaction, function: Ref) -> Ref:
    """Move a `fn` and all that is in it into the transaction's scope. They keep their ids."""
    *params, body = function.operands
    with b.nested() as scope:
        hoist(b, body, function.as_a(Fn).scope)
    for param in params:
        b.update(param, scope=scope)
    return b.update(function, op=Fn(scope=scope), scope=b.scope, type=function.type)


def hoist(b: Transaction, result: Ref, scope: Scope) -> None:
    """Move the nodes of `scope` that `result` needs into the transaction's scope. They keep their ids."""
    scopes = _Rescoping({scope: b.scope})
    for ref in region(result, scope):
        b.update(ref, op=scopes.reopened(ref.op), scope=scopes[ref.scope], type=ref.type)


class _Rescoping(dict[Scope | None, Scope | None]):
    """Maps some scopes to others, and each scope under them to a new one."""

    def __missing__(self, scope: Scope) -> Scope:
        way = [scope]
        while (outer := way[-1].parent) not in self and outer is not None:
            way.append(outer)
        for inner in reversed(way):
            self[inner] = fresh = Scope(self.get(inner.parent))
        return fresh

    def reopened(self, op: Operator) -> Operator:
        if not isinstance(op, Structure) or not op.scopes:
            return op
        return op.replace(**{name: self[value] for name, value in op.attrs.items() if isinstance(value, Scope)})
