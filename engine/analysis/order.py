"""Post-dfs indices, numbered as Relay numbers them, and the post-dominator of each node."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property
from heapq import heappop, heappush

from passlens.engine.analysis.dominators import PostDominatorTree
from passlens.engine.ir import ABSENT, Fn, Let, Module, OperatorValue


class PostDfs:
    """The nodes of one global function (`main` unless given), numbered from 0 in post-order.

    Each distinct operator takes an index too, before the operands of its first call, so the numbers have gaps.
    """

    def __init__(self, module: Module, function: int | None = None, numbered: Mapping[int, int] | None = None) -> None:
        """A function without lets may come with its `index` already `numbered`."""
        self.module = module
        self.function = function or module.main.id
        #: The index of each node by its id, in order.
        self.index = numbered or _number(module, self.function)
        self._may_have_lets = numbered is None
        self._walks_left = len(self.index) // 2

    @cached_property
    def dominator(self) -> dict[int, int]:
        """For each node, the id of the nearest node on every path to the root; ABSENT if it is the root or unused."""
        nodes, tree = self.module.nodes, PostDominatorTree()
        flows: dict[int, list[tuple[int, int]]] = {self.function: []}
        found = dict.fromkeys(self.index, ABSENT)
        for id in reversed([*self.index]):
            # Only users that come later and reach the root are listed by now, which leaves out recursive uses.
            if (edges := flows.pop(id, None)) is None:
                continue
            found[id] = tree.add(id, edges)
            node = nodes[id]
            sources, edge = node.inputs, (id, 0)
            if isinstance(node.op, Let):
                sources = sources[2:]
            elif isinstance(node.op, Fn):
                sources = sources[-1:]
            elif id in self._bound_values:
                sources = (self._bound_values[id],)
            for source in sources:
                flows.setdefault(source, []).append(edge)
        return found

    def dominator_of(self, id: int) -> int:
        """One entry of `dominator`. The paths from most nodes soon meet, so it follows them while that is cheaper."""
        index = self.index
        module = self.module
        ahead = [(0, id)]
        seen = {id}
        while self._walks_left > 0 and not self._bound_values:
            _, at = heappop(ahead)
            if at != id and not ahead:
                return at
            self._walks_left -= len(module.users[at])
            for user in module.users[at]:
                op, inputs = module.nodes[user][:2]
                if user in index and user not in seen and (not isinstance(op, Fn) or inputs[-1] == at):
                    seen.add(user)
                    heappush(ahead, (index[user], user))
            if not ahead:
                return ABSENT
        return self.dominator[id]

    def dominator_index(self, id: int) -> int:
        """The index of a node's immediate post-dominator, or -1."""
        return self.index.get(self.dominator[id], -1)

    @cached_property
    def _bound_values(self) -> dict[int, int]:
        nodes = map(self.module.nodes.__getitem__, self.index if self._may_have_lets else ())
        return {node.inputs[1]: node.inputs[0] for node in nodes if isinstance(node.op, Let)}


def _number(module: Module, function: int) -> dict[int, int]:
    nodes = module.nodes
    index: dict[int, int] = {}
    operators: set[str] = set()
    seen = {ABSENT}
    stack = [function]
    while stack:
        id = stack.pop()
        if id < 0:  # a negative id marks a node whose inputs are done
            index[-id] = len(index) + len(operators)
        elif id not in seen:
            seen.add(id)
            op, inputs = nodes[id][:2]
            if op.computes:
                operators.add(op.label)
            elif isinstance(op, OperatorValue):
                operators.add(op.operator.label)
                continue
            elif isinstance(op, Let):  # the variable follows its value, even if the value uses it
                seen.add(inputs[1])
                inputs = (inputs[0], -inputs[1], inputs[2])
            stack.append(-id)
            stack += inputs[::-1]
    return index
