"""Immediate post-dominators of an acyclic graph, in O(edges · log nodes) however deep or wide it is."""

from __future__ import annotations

from collections.abc import Iterable

from passlens.engine.ir import ABSENT


class PostDominatorTree:
    """A post-dominator tree, which is built backwards: add each node after all of its users.

    Edges carry a weight, such as a fusion kind. Besides its parent, each node keeps one long jump up the tree,
    in Myers' skew-binary pattern, so that a common ancestor is found in a logarithmic number of moves.
    """

    def __init__(self) -> None:
        #: The immediate post-dominator of each node, or ABSENT if it has none.
        self.parent: dict[int, int] = {ABSENT: ABSENT}
        #: The largest weight on any path from a node to its post-dominator.
        self.weight: dict[int, int] = {ABSENT: 0}
        self._depth = {ABSENT: 0}
        self._jump = {ABSENT: (ABSENT, 0)}

    def add(self, id: int, edges: Iterable[tuple[int, int]]) -> int:
        """Add a node with its (user, weight) edges, and return its post-dominator. With no edges it has none."""
        parent, weight = None, 0
        for user, own in edges:
            parent, climbed = (user, 0) if parent is None else self._meet(parent, user)
            weight = max(weight, own, climbed)
        parent = parent or ABSENT
        depth = self._depth
        near, near_weight = self._jump[parent]
        far, far_weight = self._jump[near]
        if depth[parent] - depth[near] == depth[near] - depth[far]:
            self._jump[id] = far, max(weight, near_weight, far_weight)
        else:
            self._jump[id] = parent, weight
        self.parent[id], self.weight[id], depth[id] = parent, weight, depth[parent] + 1
        return parent

    def _meet(self, a: int, b: int) -> tuple[int, int]:
        """The nearest common ancestor, and the largest weight on the way to it."""
        depth, jump, weight = self._depth, self._jump, 0
        while a != b:
            if depth[a] < depth[b]:
                a, b = b, a
            target, climbed = jump[a]
            if depth[a] == depth[b] and target != jump[b][0]:
                b, other = jump[b]
                a, weight = target, max(weight, climbed, other)
            elif depth[target] >= depth[b]:
                a, weight = target, max(weight, climbed)
            elif depth[a] == depth[b]:
                a, b, weight = self.parent[a], self.parent[b], max(weight, self.weight[a], self.weight[b])
            else:
                a, weight = self.parent[a], max(weight, self.weight[a])
        return a, weight
