"""Parallel branches: convolutions or products (anchors) that read one value, and the elementwise work after each."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from itertools import accumulate, pairwise

from passlens.engine.analysis.fusion_kinds import op_pattern
from passlens.engine.errors import IllTyped
from passlens.engine.ir import Fusion, Ref, Refusal, Var, require
from passlens.engine.ops import Add, Mul
from passlens.engine.ops.common.staging import fold_staged, raised_to_rank
from passlens.engine.passes.simplify.guards import are_same
from passlens.engine.rewrite import Rewriter

#: What two anchors must share to be combined. It refuses an anchor that can be combined with none.
GroupKey = Callable[[Ref], Hashable]
#: Stages one operand for all branches from each branch's own.
Join = Callable[[Sequence[Ref]], Ref]


class Branches:
    """The anchors that can be combined with the root, which is the first of them in post-order."""

    def __init__(self, b: Rewriter, root: Ref, key_of: GroupKey, fewest: int) -> None:
        self.b, self._first = b, root.id
        group = _group_of(b, root, key_of)
        require(
            len(group) >= fewest,
            "[at least|fewer than] {} nodes like {} read {}",
            fewest,
            root,
            root.operands[0],
            found=len(group),
        )
        require(
            b.memo.setdefault((key_of, group[0]), root.id) == root.id, "{} [is|is not] the first of its branches", root
        )
        self._late = dict.fromkeys(group, True)
        self.anchors = [anchor for id in group if self._are_ready((anchor := b[id]).operands[1:])]
        require(len(self.anchors) >= fewest, "[at least|fewer than] {} weights are independent of the branches", fewest)
        #: The last node of each branch that has been taken in.
        self.ends = self.anchors
        b.matched += [anchor.id for anchor in self.anchors if anchor != root]

    def finish(self, combined: Ref, join: Join, restore: Callable[[Ref, int], Ref]) -> None:
        """Take in the following operators, level by level, and give each branch its part of the result."""
        with suppress(Refusal, IllTyped):
            while True:
                combined = self._take_level(combined, join)
        for index, end in enumerate(self.ends):
            self.b.replace(end, restore(combined, index))
        fold_staged(self.b)

    def _take_level(self, combined: Ref, join: Join) -> Ref:
        require(all(end.user_count == 1 for end in self.ends), "[each|not every] branch has one reader")
        readers = [end.users[0] for end in self.ends]
        first = readers[0]
        kind = op_pattern(first.op)
        require(
            first.op.pointwise and kind <= Fusion.BROADCAST and not first.op.quant, "{} [is|is not] elementwise", first
        )
        inputs = [_branch_first(reader, end) for reader, end in zip(readers, self.ends, strict=True)]
        places = [[x and x == end for x in each] for each, end in zip(inputs, self.ends, strict=True)]
        for reader, end, place in zip(readers, self.ends, places, strict=True):
            alike = (reader.op, reader.scope, reader.shape, place) == (first.op, end.scope, end.shape, places[0])
            require(alike, "{} [is|is not] like {}", reader, first)
        operands: list[Ref | None] = []
        for position, is_branch in enumerate(places[0]):
            if is_branch is not False:
                operands.append(is_branch and combined)
                continue
            others = [x for each in inputs if (x := each[position])]
            require(self._are_ready(others), "{} [does not depend|depends] on a branch", others[0])
            if others[0].tensor_type.size == 1 and others[0].rank <= 1 and all(are_same(x, others[0]) for x in others):
                operands.append(others[0])
            else:
                require(kind is Fusion.BROADCAST, "{} [broadcasts|does not broadcast] its operands", first)
                operands.append(join(others))
        result = self.b.like(first, *operands)
        self.ends = readers
        self.b.matched += [reader.id for reader in readers]
        return result

    def _are_ready(self, operands: Sequence[Ref]) -> bool:
        """Whether these can be had before any branch runs: they read no branch, and no variable that is bound later."""
        stack = [x.id for x in operands if not x.is_const]
        if not stack:
            return True
        late, nodes, order = self._late, self.b.module.nodes, _Order.of(self.b)
        settled = order.settled_before(self._first, stack)
        while stack:
            id = stack[-1]
            if id not in late:
                node = nodes[id]
                if order.positions.get(id, settled) < settled:
                    late[id] = False
                elif unknown := [source for source in node.inputs if source and source not in late]:
                    stack += unknown
                    continue
                else:
                    late[id] = isinstance(node.op, Var) or any(late[source] for source in node.inputs if source)
            stack.pop()
        return not any(late.get(x.id) for x in operands)


class _Order:
    """The post-order at the start of the pass, which bounds the search for nodes that depend on a branch.

    Combining makes early nodes read late weights, so the order is not to be trusted from `low` to `high`.
    """

    def __init__(self, order: list[int]) -> None:
        self.positions = {id: position for position, id in enumerate(order)}
        self.low = self.high = -1

    @classmethod
    def of(cls, b: Rewriter) -> _Order:
        if "order" not in b.memo:
            b.memo["order"] = cls(b.module.post_order())
        order: _Order = b.memo["order"]
        return order

    def settled_before(self, first: int, wanted_early: list[int]) -> int:
        """The position before which nothing depends on `first` or on anything after it."""
        if (position := self.positions.get(first, 0)) > self.high or position < self.low:
            self.low = position
        self.high = max(self.high, *(self.positions.get(id, self.high) for id in wanted_early))
        return self.low


def _group_of(b: Rewriter, root: Ref, key_of: GroupKey) -> list[int]:
    data, key = root.operands[0], (root.scope, key_of(root))
    groups: dict[Hashable, list[int]] = b.memo.setdefault((key_of, "readers", data.id), {})
    if not groups:
        for reader in data.users:
            if reader.node.inputs[0] == data.id and reader.op.quant is None:
                with suppress(Refusal):
                    groups.setdefault((reader.scope, key_of(reader)), []).append(reader.id)
    return groups.get(key, [])


def _branch_first(reader: Ref, end: Ref) -> list[Ref | None]:
    inputs = reader.inputs
    return inputs[::-1] if isinstance(reader.op, (Add, Mul)) and inputs[1] == end else inputs


def joined_along(b: Rewriter, operands: Sequence[Ref], axis: int, widths: Sequence[int]) -> Ref:
    """Broadcast operands side by side along `axis`, counted from the end, on which each takes up its width."""
    rank = max(-axis, *(x.rank for x in operands))
    parts = []
    for x, width in zip(operands, widths, strict=True):
        x = raised_to_rank(b, x, rank)
        parts.append(x if x.shape[axis] == width else b.Expand(x, [width] + [1] * (-axis - 1)))
    others = {part.shape[:axis] + part.shape[rank + axis + 1 :] for part in parts}
    require(len(others) == 1, "the operands differ only along the joined axis")
    return b.Concat(*parts, axis=rank + axis)


def side_by_side(branches: Branches, combined: Ref, axis: int, widths: Sequence[int]) -> None:
    """Finish branches whose results lie side by side along `axis`, counted from the end."""
    b, bounds = branches.b, list(pairwise(accumulate(widths, initial=0)))
    branches.finish(
        combined,
        lambda operands: joined_along(b, operands, axis, widths),
        lambda whole, index: b.Slice(whole, [bounds[index][0]], [bounds[index][1]], [axis]),
    )
