"""Guessing which node of one module is which node of another, when nothing recorded it.

Large weights that occur once on each side are anchors. From them and from the inputs, matches spread to nodes that
are the same in every way, then backwards to operands, and last to the likeliest node a few hops on. Names only break
ties, because optimisers renumber them.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Hashable, Iterator
from itertools import islice

from passlens.engine.ir import ABSENT, Const, Fn, If, Module, Node, Refusal, Tensor, Var, types

_ANCHOR_ELEMENTS = 16
_HOPS = 6
_CANDIDATES = 64
_HOMES = 4


class Matching:
    """An inferred correspondence between the nodes of two modules."""

    def __init__(self, before: Module, after: Module) -> None:
        self.before, self.after = before, after
        #: The id in `before` of each matched node of `after`.
        self.pairs: dict[int, int] = {}
        self._taken: set[int] = set()
        self._order, earlier = after.post_order(), before.post_order()
        first_of: dict[Tensor, Tensor] = {}
        #: For each constant of each side, one tensor that stands for all of its value; `before`'s, if it has one.
        self.old_constants, self.constants = (_constants(module, first_of) for module in (before, after))
        self._by_key: dict[Hashable, deque[int]] = {}
        self._readers: dict[int, deque[int]] = {}
        for id in earlier:
            self._by_key.setdefault(self._key(id, new=False), deque()).append(id)
            for source in before.nodes[id].inputs:
                self._readers.setdefault(source, deque()).append(id)
        self._match_signatures()
        self._match_anchors()
        for slack in (None, 1, _HOPS, _HOPS):
            self._forwards(slack)
            self._backwards()

    @property
    def is_identity(self) -> bool:
        """Whether the two are one program, but for names."""
        computed = [id for id in self._order if id not in self.constants]
        if len(computed) != len(self.before.nodes) - len(self.old_constants):
            return False
        return all(id in self.pairs and self._key(id, True) == self._key(self.pairs[id], False) for id in computed)

    def _pair(self, new: int, old: int) -> None:
        if new not in self.pairs and old not in self._taken:
            self.pairs[new] = old
            self._taken.add(old)

    def _key(self, id: int, new: bool) -> Hashable:
        """Equal for two nodes that do the same to the same operands."""
        node, constants = self._side(id, new)
        operands = (
            ("constant", _identity(constants[source])) if source in constants else self._as_old(source, new)
            for source in node.inputs
        )
        return (node.op.name if isinstance(node.op, (Fn, If, Const)) else node.op), tuple(operands)

    def _as_old(self, id: int, new: bool) -> int | None:
        return self.pairs.get(id) if new and id != ABSENT else id

    def _side(self, id: int, new: bool) -> tuple[Node, dict[int, Tensor]]:
        return (self.after.nodes[id], self.constants) if new else (self.before.nodes[id], self.old_constants)

    def _match_signatures(self) -> None:
        for name in self.before.functions.keys() & self.after.functions.keys():
            self._pair(self.after.functions[name], self.before.functions[name])
        by_name = {ref.node.value_name: ref.id for ref in self.before.inputs}
        for ref in self.after.inputs:
            if ref.node.value_name in by_name:
                self._pair(ref.id, by_name[ref.node.value_name])

    def _match_anchors(self) -> None:
        old, new = self._anchors(new=False), self._anchors(new=True)
        for key, ids in new.items():
            if len(ids) == 1 == len(old.get(key, ())):
                self._pair(ids[0], old[key][0])

    def _anchors(self, new: bool) -> dict[Hashable, list[int]]:
        found: dict[Hashable, list[int]] = {}
        for id in (self.after if new else self.before).nodes:
            node, constants = self._side(id, new)
            for tensor in (constants[source] for source in node.inputs if source in constants):
                if tensor.size >= _ANCHOR_ELEMENTS:
                    found.setdefault((node.op.label, _identity(tensor)), []).append(id)
        return found

    def _forwards(self, slack: int | None) -> None:
        """A guess may lie `slack` more hops from the last match on one side than on the other. None guesses nothing."""
        homes: dict[int, tuple[int, ...]] = {}  # the nearest matched nodes upstream, as ids of `before`
        hops: dict[int, int] = {}
        for id in self._order:
            node = self.after.nodes[id]
            if id in self.constants:
                continue
            if id not in self.pairs and not isinstance(node.op, Var):
                for old in islice(self._unmatched(self._by_key.get(self._key(id, new=True))), 1):
                    self._pair(id, old)
            if slack is None:
                continue
            if id not in self.pairs:
                upstream = (home for source in node.inputs for home in homes.get(source, ()))
                homes[id] = tuple(islice(dict.fromkeys(upstream), _HOMES))
                hops[id] = 1 + max((hops.get(source, 0) for source in node.inputs), default=0)
                self._guess(id, node, homes[id], min(hops[id] + slack, _HOPS))
            if id in self.pairs:
                homes[id], hops[id] = (self.pairs[id],), 0

    def _unmatched(self, ids: deque[int] | None) -> Iterator[int]:
        while ids and ids[0] in self._taken:  # dropped for good, so that a wide fan-out is not read again and again
            ids.popleft()
        return (id for id in islice(ids or (), _CANDIDATES) if id not in self._taken)

    def _guess(self, id: int, node: Node, homes: tuple[int, ...], reach: int) -> None:
        hops = dict.fromkeys(homes, 0)
        queue, best = list(homes), (0, ABSENT)
        for source in queue:
            if hops[source] == reach or len(queue) > _CANDIDATES:
                break
            for old in self._unmatched(self._readers.get(source)):
                if old not in hops:
                    hops[old] = hops[source] + 1
                    queue.append(old)
                    if (likeness := self._likeness(node, self.before.nodes[old], hops[old])) > best[0]:
                        best = likeness, old
        if best[1]:
            self._pair(id, best[1])

    def _likeness(self, new: Node, old: Node, hops: int) -> int:
        if new.op.label != old.op.label:
            return 0
        direct = sum(self.pairs.get(a) == b for a, b in zip(new.inputs, old.inputs, strict=False))
        fits = not types.conflict(new.type, old.type)
        if not fits and not direct:
            return 0
        score = _HOPS + 1 - hops + 2 * (direct + fits + (new.op == old.op)) + (new.name == old.name)
        for a, b in zip(new.inputs, old.inputs, strict=False):
            if a in self.constants and b in self.old_constants:
                ours, theirs = self.constants[a], self.old_constants[b]
                score += 3 * (ours is theirs) + 2 * (ours.shape == theirs.shape)
        return score

    def _backwards(self) -> None:
        for id in reversed(self._order):
            if id in self.pairs:
                theirs = self.before.nodes[self.pairs[id]].inputs
                for a, b in zip(self.after.nodes[id].inputs, theirs, strict=False):
                    new, old = self.after.nodes.get(a), self.before.nodes.get(b)
                    if new and old and new.op.label == old.op.label and not types.conflict(new.type, old.type):
                        self._pair(a, b)


def _constants(module: Module, first_of: dict[Tensor, Tensor]) -> dict[int, Tensor]:
    tensors = ((id, node.op.tensor) for id, node in module.nodes.items() if isinstance(node.op, Const))
    return {id: first_of.setdefault(_evaluated(tensor), tensor) for id, tensor in tensors}


def _evaluated(tensor: Tensor) -> Tensor:
    try:
        return Tensor(tensor.array, tensor.type.quant) if tensor.derivation else tensor
    except Refusal:  # its file is missing
        return tensor


def _identity(tensor: Tensor) -> int:
    """Equal constants are one object here, and are told apart without comparing their bytes again."""
    return id(tensor)
