"""Moving some nodes of a scope into a function of their own."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

from passlens.engine.ir import Call, Const, Fn, FunctionType, Item, Module, Node, Scope, Transaction, Var
from passlens.engine.ops import Marker

T = TypeVar("T")
#: Given a reader, a position and the constant there: whether that constant is no argument.
StaysInside = Callable[[Node, int, Node], bool]
_CALL = Call()
_VARIABLE = Var()
_MAX_STEPS = 200


def outline(
    b: Transaction,
    members: Sequence[int],
    stays_inside: StaysInside,
    annotations: Mapping[str, Any],
    name: str = "",
) -> None:
    """Call a function in the place of `members`, which are in post-order and keep their ids where they can.

    With a `name` the function is a global.
    """
    nodes, users = b.module.nodes, b.module.users
    outer, inside = nodes[members[-1]].scope, set(members)
    scope = Scope(None if name else outer)
    params = {
        source: b.stage(Node(_VARIABLE, (), nodes[source].type, scope, "", f"p{index}")).id
        for index, source in enumerate(arguments_of(b.module, members, stays_inside))
    }
    # A value that is read outside gives its id to what the call returns, so that no reader has to change.
    leaving: dict[int, int] = {}
    for id in members:
        node = nodes[id]
        inputs = list(node.inputs)
        for position, source in enumerate(inputs):
            if source in inside:
                inputs[position] = leaving.get(source, source)
            elif source in params and not _stays(nodes[source], node, position, stays_inside):
                inputs[position] = params[source]
        if users[id] <= inside:
            b.move(id, inputs, scope)
        else:
            leaving[id] = b.stage(node._replace(inputs=tuple(inputs), scope=scope)).id
            b.derived_from[leaving[id]] = id
    b.matched += members
    with b.inside(scope):
        results = [b[id] for id in leaving.values()]
        body = b.one_or_tuple(results)
    type_ = FunctionType(tuple([nodes[source].type for source in params]), body.type)
    callee = b.stage(Node(Fn(scope=scope), (*params.values(), body.id), type_, scope.parent, annotations=annotations))
    if name:
        b.define(name, callee)
        callee = b.global_(name, type_)
    call = b.stage(Node(_CALL, (callee.id, *params), body.type, outer))
    for index, id in enumerate(leaving):
        value = call if len(leaving) == 1 else b.stage(Node(Item(index=index), (call.id,), nodes[id].type, outer))
        b.replace(b.module[id], value)


def arguments_of(module: Module, members: Sequence[int], stays_inside: StaysInside) -> list[int]:
    """What `members` read from outside, in the order in which a depth-first walk meets it, so effects keep theirs."""
    nodes, inside, found = module.nodes, set(members), list[int]()
    stack, seen = [id for id in reversed(members) if not module.users[id] <= inside], set[int]()
    while stack:
        if (id := stack.pop()) in seen:
            continue
        seen.add(id)
        if id not in inside:
            found.append(id)
            continue
        node = nodes[id]
        stack += [
            source
            for position, source in enumerate(node.inputs)
            if source and not _stays(nodes[source], node, position, stays_inside)
        ][::-1]
    return found


def _stays(source: Node, reader: Node, position: int, stays_inside: StaysInside) -> bool:
    return isinstance(source.op, Const) and stays_inside(reader, position, source)


def drop_markers(module: Module, markers: Sequence[int], rule: str) -> None:
    """One rewrite for them all, as a wide reader would else be rebuilt for each."""
    b = Transaction(module, rule, module[markers[0]] if markers else None)
    for marker in map(module.__getitem__, markers):
        assert isinstance(marker.op, Marker)
        b.replace(marker, marker.operands[0])
    b.commit()


def in_steps(items: Sequence[T]) -> Iterator[Sequence[T]]:
    """One item at a time, unless there are very many. A rewrite that defines a global copies the table of them all."""
    size = len(items) // _MAX_STEPS + 1
    return (items[start : start + size] for start in range(0, len(items), size))
