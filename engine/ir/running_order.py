"""The order in which the nodes of a module run, which is the order in which writers put them in a file.

Nodes take their turns by id. A reader gives out ids in the order of the file, and a node that replaces another takes
over its id, so rewrites keep that order at no cost. A node whose turn comes before that of an operand brings the
operand forward, so any other new node runs just before its first reader. `Node.turn` overrides the id.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping

from passlens.engine.ir.module import Module, is_counted
from passlens.engine.ir.node import Node, Scope
from passlens.engine.ir.structure import Call, Fn, If, Let


def running_order(module: Module, function: int, visit: Callable[[Node], tuple[int, ...]] | None = None) -> list[int]:
    """The nodes of `module.post_order([function])`, operands still first, with those of each scope in turn.

    Lets keep their own order: a scope whose lets run against the turns is in post-order. `visit` gives the
    inputs of a call in the order in which to visit them.
    """
    nodes, ids = module.nodes, module.post_order([function])
    scopes: dict[Scope | None, list[int]] = {}
    lets: dict[Scope | None, list[Node]] = {}
    for id in sorted(sorted(ids), key=lambda id: nodes[id].turn or id):
        if is_counted(node := nodes[id]):
            scopes.setdefault(node.scope, []).append(id)
        elif isinstance(node.op, Let):
            lets.setdefault(node.scope, []).append(node)
    #: A let's variable waits for its value, and for the variable of the let around it.
    waits: dict[int, tuple[int, ...]] = {}

    def block(scope: Scope, result: int) -> tuple[int, ...]:
        turns = scopes.get(scope, [])
        if scope not in lets:
            return *turns, result
        variables = let_chain(nodes, result)
        if len(variables) != len(lets[scope]) or list(variables) != [id for id in turns if id in variables]:
            return (result,)
        for value, earlier in zip(variables, (0, *variables.values()), strict=False):
            waits[variables[value]] = earlier, value
        return *(variables.get(id, id) for id in turns), result

    order: list[int] = []
    seen, stack = {0}, [function]
    while stack:
        if (id := stack.pop()) < 0:  # a negative id marks a node whose inputs are done
            order.append(-id)
        elif id not in seen:
            seen.add(id)
            op, inputs = nodes[id][:2]
            if isinstance(op, Fn):
                inputs = *inputs[:-1], *block(op.scope, inputs[-1])
            elif isinstance(op, If):
                inputs = inputs[0], *block(op.then_scope, inputs[1]), *block(op.else_scope, inputs[2])
            elif visit and isinstance(op, Call):
                inputs = visit(nodes[id])
            stack.append(-id)
            stack += (inputs or waits.get(id, ()))[::-1]
    return order


def let_chain(nodes: Mapping[int, Node], result: int) -> dict[int, int]:
    """The variable of each let around a result, by its value. The outermost is first."""
    variables = {}
    while isinstance(nodes[result].op, Let):
        value, variable, result = nodes[result].inputs
        variables[value] = variable
    return variables
