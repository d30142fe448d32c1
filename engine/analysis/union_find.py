"""Union-find over node ids."""

from __future__ import annotations


class UnionFind(dict[int, int]):
    """Each id that has joined a class maps to one nearer its leader. Any other id is a class of its own."""

    def find(self, id: int) -> int:
        while id in self:
            above = self[id]
            self[id] = id = self.get(above, above)
        return id
