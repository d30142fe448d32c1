"""Union-find over node ids."""

from __future__ import annotations


class UnionFind(dict[int, int]):
    """Disjoint sets of ids.

    An id that has joined a set maps to one nearer its leader; any other is a set of its own.
    """

    def find(self, id: int) -> int:
        while id in self:
            above = self[id]
            self[id] = id = self.get(above, above)
        return id
