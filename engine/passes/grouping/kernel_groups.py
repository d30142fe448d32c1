"""Which operators share a kernel.

An operator can share a kernel with its readers only if all of them, and everything between, are in that kernel too:
else its result has to reach memory anyway. The nearest node that all its paths meet is its post-dominator, so that is
the only node with which it may fuse. In a diamond the top joins the bottom and takes both sides along.

Whether it does is a matter of kinds. An anchor, such as a convolution, takes the elementwise work after it, but never
another anchor. Elementwise work joins whatever can compute it on the fly, a reduction included. Injective operators,
which only move elements, wait for a second sweep, so that anchors have the first pick of what is between.

Groups are a union-find forest whose roots are their last nodes. A group never has more than `max_depth` nodes, and the
walk towards a post-dominator gives up there too, which keeps the pass linear when the post-dominator is far away.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from itertools import islice

from passlens.engine.analysis.dominators import PostDominatorTree
from passlens.engine.analysis.fusion_kinds import op_pattern
from passlens.engine.analysis.union_find import UnionFind
from passlens.engine.driver import attempt, is_recording
from passlens.engine.ir import (
    Fn,
    Fusion,
    Item,
    Module,
    Node,
    Ref,
    Refusal,
    TensorType,
    Tuple,
    fields_of,
    require,
    types,
)
from passlens.engine.ir.conditions import Fact
from passlens.engine.ops import Marker, MemoryOperator
from passlens.engine.passes.grouping.outlining import arguments_of

ELEMENTWISE, BROADCAST, INJECTIVE, REDUCTION, ANCHOR, TUPLE, OPAQUE = Fusion
_NOUNS = {REDUCTION: "a reduction", ANCHOR: "an anchor", TUPLE: "a tuple"}
_WORDS = {kind: _NOUNS.get(kind, kind.name.lower()) for kind in Fusion}
#: The sweeps in which a group of each kind is tried. What a tuple post-dominates waits for the last.
_SWEEPS = {ELEMENTWISE: (0, 1), BROADCAST: (0, 1), INJECTIVE: (1,), TUPLE: (1,)}
_INTO_TUPLES = 2
_PATH_SHOWN = 4


def _takes_part(node: Node) -> bool:
    op = node.op
    return not isinstance(op, Marker | MemoryOperator) if op.computes else isinstance(op, (Tuple, Item))


def _kind(module: Module, node: Node) -> Fusion:
    return OPAQUE if node.op.computes and _shape_depends_on_data(module, node) else op_pattern(node.op)


def _shape_depends_on_data(module: Module, node: Node) -> bool:
    if node.op.pointwise or (type(node.type) is TensorType and node.type.static_shape is not None):
        return False
    given = types.TupleType(tuple(module.nodes[id].type for id in node.inputs if id))
    if any(tensor.shape is None for tensor in types.tensors_in(node.type)):
        return all(tensor.shape is not None for tensor in types.tensors_in(given))
    return any(symbol.kind == "unknown" for symbol in types.symbols_in(node.type) - types.symbols_in(given))


def stays_inside(reader: Node, position: int, constant: Node) -> bool:
    return position in reader.op.static_operands or constant.type.shape == ()  # type: ignore[union-attr]


class Groups:
    """The groups of one function's nodes, which `order` lists in post-order. `acting` are those with side effects."""

    def __init__(self, module: Module, order: Sequence[int], acting: Collection[int]) -> None:
        nodes = module.nodes
        self._module = module
        self._nodes = nodes
        self._users = module.users
        self._acting = acting
        kinds = {id: OPAQUE if id in acting else _kind(module, nodes[id]) for id in order if _takes_part(nodes[id])}
        #: The kind of each node, in post-order.
        self._kinds = kinds
        self._leader = UnionFind()
        self._find = self._leader.find
        self._group_kind = dict(kinds)
        self._members = {id: [id] for id in kinds}

    def members(self) -> list[list[int]]:
        """Each group in post-order, and the groups in that of their last nodes."""
        groups: dict[int, list[int]] = defaultdict(list)
        for id in self._kinds:
            groups[self._find(id)].append(id)
        return [groups[id] for id in self._kinds if id in groups]

    def fuse(self, level: int, max_depth: int, max_arguments: int) -> None:
        self._level, self._max_depth, self._max_arguments = level, max_depth, max_arguments
        self._tree = self._post_dominators()
        module = self._module
        parent = self._tree.parent
        find = self._find
        waiting = list(self._kinds)
        for sweep in range(_INTO_TUPLES + 2):  # one more finds the nodes that the last took along
            left = []
            for id in waiting:
                dominator = parent[id]
                if self._is_due(id, sweep) or (dominator and find(id) == find(dominator)):
                    answer = attempt(self.join_post_dominator, module[id], module[dominator] if dominator else None)
                    if not isinstance(answer, Refusal):
                        continue
                left += [id] if dominator else []
            waiting = left

    def join_post_dominator(self, node: Ref, dominator: Ref | None) -> None:
        """A node's group joins that of its post-dominator, with every node between the two."""
        if not self._level:
            raise Refusal("fuse_opt_level is [above 0|0, which switches fusion off]", found=0)
        if self._kinds[node.id] == OPAQUE:
            raise Refusal("{} [can|cannot] be fused", node, found=self._why_opaque(node))
        if dominator is None:
            found = is_recording() and self._why_it_escapes(node)
            raise Refusal("{} has [a|no] post-dominator that it could share a kernel with", node, found=found)
        require(True, "the post-dominator of {} is {}", node, dominator)
        own, target = self._find(node.id), self._find(dominator.id)
        if own == target:
            require(True, "{} has joined it already, along with a node above", node)
            return
        if is_recording():
            require(True, "the path to it is {}", self._path(node.id, dominator.id))
            for end in (node, dominator):
                require(True, "{}", self._kind_of(end.id))
        joining = self._between(node, dominator, self._highest_kind_between(node, dominator))
        if most := self._max_arguments:
            count = self._argument_count(target, joining)
            require(
                count <= most,
                "the kernel [has at most|would have more than] {} arguments (max_function_args)",
                most,
                found=count,
            )
        self._merge(joining, target)

    def _is_due(self, id: int, sweep: int) -> bool:
        if not (dominator := self._tree.parent[id]):
            return sweep == 0
        if self._kinds[dominator] == TUPLE:
            return sweep == _INTO_TUPLES
        return sweep in _SWEEPS.get(self._group_kind[self._find(id)], (0,))

    def _post_dominators(self) -> PostDominatorTree:
        """A node escapes if a reader could never share its group, for then it cannot join anything either."""
        tree = PostDominatorTree()
        for id in reversed(self._kinds):
            edges = [(user, self._edge_kind(id, user)) for user in self._users[id]]
            tree.add(id, () if any(kind == OPAQUE for _, kind in edges) else edges)
        return tree

    def _edge_kind(self, id: int, user: int) -> Fusion:
        node, reader, kind = self._nodes[id], self._nodes[user], self._kinds.get(user, OPAQUE)
        if reader.scope is not node.scope:
            return OPAQUE
        if kind == BROADCAST and getattr(node.type, "shape", 0) == getattr(reader.type, "shape", 1):
            return ELEMENTWISE
        return INJECTIVE if kind == TUPLE else kind

    def _highest_kind_between(self, node: Ref, dominator: Ref) -> Fusion:
        """The highest kind that the groups between the two may have. Refuses if their own kinds keep them apart."""
        kind = self._group_kind[self._find(node.id)]
        if self._kinds[dominator.id] == TUPLE:
            self._require_kind(node.id, INJECTIVE, "to join a tuple")
            self._require_kind(dominator.id, INJECTIVE, "since a tuple takes in its fields only once it has been fused")
        elif kind == ANCHOR:
            self._require_edges(node, dominator, ELEMENTWISE, "is elementwise, as an anchor needs")
            self._require_kind(dominator.id, BROADCAST, "since only such work may follow an anchor")
            return BROADCAST
        elif kind <= BROADCAST:
            self._require_edges(node, dominator, REDUCTION, "leads to a reduction or a simpler kind")
            self._require_kind(dominator.id, ANCHOR, "to take in elementwise work")
        elif kind == REDUCTION:
            raise Refusal(
                "the group of {} has [no|a] reduction, which ends a kernel", node, found=self._kind_of(node.id)
            )
        else:
            self._require_kind(dominator.id, INJECTIVE, "to take in injective work")
        return INJECTIVE

    def _require_kind(self, id: int, highest: Fusion, why: str) -> None:
        if self._group_kind[self._find(id)] > highest:
            fact = "the group of {} [is|must be] {} or simpler, {}"
            raise Refusal(fact, self._module[id], _WORDS[highest], why, found=is_recording() and self._kind_of(id))

    def _require_edges(self, node: Ref, dominator: Ref, highest: Fusion, fact: str) -> None:
        holds, found = self._tree.weight[node.id] <= highest, None
        for id, user in islice(self._edges(node.id, dominator.id), self._max_depth) if is_recording() else ():
            if (kind := self._edge_kind(id, user)) > highest:
                source, reader = self._module[id], self._module[user]
                found = Fact("on the edge {} → {}, the reader is {}", source, reader, _WORDS[kind])
                break
        require(holds, "[each|not every] edge on the path {}", fact, found=found)

    def _edges(self, start: int, dominator: int) -> Iterator[tuple[int, int]]:
        """Those on the paths from a node to its post-dominator, the nearest first."""
        seen, queue = {dominator}, [start]
        for id in queue:
            for user in self._users[id]:
                yield id, user
                if user not in seen:
                    seen.add(user)
                    queue.append(user)

    def _between(self, node: Ref, dominator: Ref, highest: Fusion) -> set[int]:
        """The groups that would join the dominator's. Refuses if one is of too high a kind, or they are too large."""
        own, target = self._find(node.id), self._find(dominator.id)
        joining, size = {own}, len(self._members[own]) + len(self._members[target])
        for _, user in self._edges(node.id, dominator.id):
            if size > self._max_depth:
                break
            if user != dominator.id:
                self._require_kind(user, highest, "as it lies on the path")
                if (group := self._find(user)) != target and group not in joining:
                    joining.add(group)
                    size += len(self._members[group])
        require(
            size <= self._max_depth,
            "the group [has at most|would have more than] {} nodes (max_depth)",
            self._max_depth,
            found="more",
        )
        return joining

    def _path(self, start: int, dominator: int) -> Fact:
        between = list(dict.fromkeys(u for _, u in islice(self._edges(start, dominator), 4 * _PATH_SHOWN)))
        between = [id for id in between if id != dominator]
        shown, more = between[:_PATH_SHOWN], " and more" if len(between) > _PATH_SHOWN else ""
        template = f"through {', '.join(['{}'] * len(shown))}{more}" if shown else "one edge"
        return Fact(template, *map(self._module.__getitem__, shown))

    def _kind_of(self, id: int) -> Fact:
        group, own = self._find(id), Fact("{} is {}", self._module[id], _WORDS[self._kinds[id]])
        if (kind := self._group_kind[group]) == self._kinds[id]:
            return own
        member = next(each for each in self._members[group] if self._kinds[each] == kind)
        return Fact("{}, in a group with {}, which is {}", own, self._module[member], _WORDS[kind])

    def _why_opaque(self, node: Ref) -> Fact:
        if node.id in self._acting:
            return Fact("{} is opaque, because it has side effects", node)
        is_own = op_pattern(node.op) == OPAQUE
        return Fact("{} is opaque" if is_own else "{} is opaque, because its shape depends on its data", node)

    def _why_it_escapes(self, node: Ref) -> Fact:
        for reader in node.users:
            if isinstance(reader.op, Fn):
                return Fact("it is the result of its function")
            if reader.scope is not node.scope:
                return Fact("its reader {} is in another scope", reader)
            if reader.id not in self._kinds:
                return Fact("its reader {} is never fused", reader)
            if self._kinds[reader.id] == OPAQUE:
                return Fact("its reader {}", self._why_opaque(reader))
        readers = node.users[:_PATH_SHOWN]
        listed = ", ".join(["{}"] * len(readers))
        return Fact(f"a path through {listed} reaches an opaque node or a result before they all meet", *readers)

    def _argument_count(self, target: int, groups: set[int]) -> int:
        inside = [id for group in (target, *groups) for id in self._members[group]]
        result = self._module.nodes[target].type
        outputs = len(fields_of(result))
        return len(arguments_of(self._module, inside, stays_inside)) + outputs

    def _merge(self, joining: set[int], target: int) -> None:
        for group in joining:
            self._leader[group] = target
            self._members[target] += self._members.pop(group)
            if self._group_kind[group] == ANCHOR:
                self._group_kind[target] = ANCHOR
