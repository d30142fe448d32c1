"""The order in which the nodes of a module run, which is the order in which writers put them in a file.

Nodes take their turns by id. A reader gives out ids in the order of the file, and a node that replaces another takes
over its id, so rewrites keep that order at no cost. A node whose turn comes before that of an operand brings the
operand forward, so any other new node runs just before its first reader. `Node.turn` overrides the id.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise

from passlens.engine.ir.module import Module, is_counted, post_order
from passlens.engine.ir.node import Node, Scope
from passlens.engine.ir.structure import Call, Fn, If, Let
from passlens.engine.ir.transaction import Transaction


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


def reorder(b: Transaction, order: Sequence[int]) -> list[int]:
    """Stage the turns that make the counted nodes of one scope run in `order`, which has operands first.

    Few nodes get a turn of their own, and those are returned. The nodes may be staged ones.
    """
    nodes = {id: b[id].node for id in order}
    old = {id: b.module[id] for id in order if id in b.module.nodes} | {new.id: was for was, new in b.replacements}
    keys = [node.turn or (old[id].node.turn or old[id].id if id in old else id) for id, node in nodes.items()]
    settled = [position for position, id in enumerate(order) if id in old]
    staying = [settled[at] for at in _longest_rise([keys[position] for position in settled])]
    turns: dict[int, float] = {}
    for low, high in pairwise([-1, *staying, len(order)]):
        between = order[low + 1 : high]
        floor = keys[low] if low >= 0 else 0
        ceiling = keys[high] if high < len(order) else floor + len(between) + 1
        is_late = high < len(order) and all(key > ceiling for key in keys[low + 1 : high])
        if is_late and post_order({id: nodes[id] for id in (*between, order[high])}, [order[high]])[:-1] == [*between]:
            continue  # the next node brings them forward
        places = [floor + (ceiling - floor) * at / (len(between) + 1) for at in range(len(between) + 2)]
        if len(set(places)) < len(places):  # floats leave no room
            turns = {id: at + 1.0 for at, id in enumerate(order)}
            break
        turns.update(zip(between, places[1:], strict=False))
    for id, turn in turns.items():
        b.restage(id, nodes[id]._replace(turn=turn))
    return list(turns)


def _longest_rise(keys: Sequence[float]) -> list[int]:
    """The positions of a longest strictly increasing subsequence."""
    ends: list[int] = []
    previous = []
    for position, key in enumerate(keys):
        length = bisect_left(ends, key, key=keys.__getitem__)
        previous.append(ends[length - 1] if length else -1)
        ends[length : length + 1] = [position]
    rise = ends[-1:]
    while rise and previous[rise[-1]] >= 0:
        rise.append(previous[rise[-1]])
    return rise[::-1]
