"""Fusing operators into primitive functions, each of which would be one kernel.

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

from passlens.engine.analysis.bindings import Bindings, open_functions, open_nodes
from passlens.engine.analysis.dominators import PostDominatorTree
from passlens.engine.analysis.effects import Effects
from passlens.engine.analysis.union_find import UnionFind
from passlens.engine.errors import PassError
from passlens.engine.ir import (
    Fn,
    Fusion,
    Item,
    Module,
    Node,
    Ref,
    TensorType,
    Transaction,
    Tuple,
    Var,
    fields_of,
    types,
)
from passlens.engine.ir.annotations import PRIMITIVE
from passlens.engine.ir.hooks import op_pattern
from passlens.engine.ir.regions import hoist, region
from passlens.engine.ops import Marker, MemoryOperator, StopFusion
from passlens.engine.passes.functional.dead_code import drop_unused_primitives
from passlens.engine.passes.functional.inlining import inlined_body
from passlens.engine.passes.grouping.outlining import arguments_of, drop_markers, outline
from passlens.engine.rewrite import Pass, PassContext

ELEMENTWISE, BROADCAST, INJECTIVE, REDUCTION, ANCHOR, TUPLE, OPAQUE = Fusion
_PRIMITIVE = PRIMITIVE.set_to(True)


class FuseOps(Pass):
    """Gathers the operators that could share a kernel into primitive functions."""

    #: -1 takes the context's level, and 0 gives each operator a function of its own.
    fuse_opt_level: int = -1
    example = """
    fn main(%x: f32[1, 3, 8, 8]) {
      %c = Conv(%x, random f32[4, 3, 3, 3])
      %r = Relu(Add(%c, Sigmoid(%c)))
      ReduceSum(Exp(Transpose(%r, perm=[0, 2, 3, 1])), [3])
    }
    """

    def check(self) -> None:
        if self.fuse_opt_level < -1:
            raise PassError(f"fuse_opt_level of FuseOps must be -1, 0 or a level above, not {self.fuse_opt_level}")

    def transform(self, module: Module) -> None:
        context, nodes = PassContext.current(), module.nodes
        level = context.opt_level if self.fuse_opt_level == -1 else self.fuse_opt_level
        acting = Effects(module).acting
        for function in open_functions(module):
            order = open_nodes(module, function)
            kinds = {id: OPAQUE if id in acting else _kind(module, nodes[id]) for id in order if _takes_part(nodes[id])}
            groups = _Groups(module, kinds)
            if level:
                groups.fuse(context.config["FuseOps.max_depth"], context.config["FuseOps.max_function_args"])
            for members in groups.members():
                if any(nodes[id].op.computes for id in members):
                    b = Transaction(module, "fuse_group", module[members[-1]])
                    outline(b, members, _stays_inside, _PRIMITIVE)
                    b.commit()
            drop_markers(module, [id for id in order if isinstance(nodes[id].op, StopFusion)], "drop_stop_fusion")


class DefuseOps(Pass):
    """Opens every primitive function again, which undoes FuseOps."""

    opt_level = 3
    example = """
    fn main(%x: f32[n, 3]) {
      %fused = fn(%p0: f32[n, 3]) <primitive=true> { Relu(Add(%p0, 1.0)) }
      Softmax(%fused(%x))
    }
    """

    def transform(self, module: Module) -> None:
        bindings, effects = Bindings(module), Effects(module)
        for function in open_functions(module):
            for id in open_nodes(module, function):
                if id in module.nodes and (callee := bindings.primitive(id)):
                    _open_call(
                        module,
                        module[id],
                        callee,
                        id in effects.ordered and not _keeps_order(callee, id in effects.acting),
                    )
        drop_unused_primitives(module)


def _open_call(module: Module, call: Ref, function: Ref, ordered: bool) -> None:
    b = Transaction(module, "open_primitive", call)
    *params, body = function.operands
    arguments = call.operands[1:]
    alone = module.users[function.id] == {call.id} and function.scope is not None
    if (
        alone
        and body.scope is not None
        and body.scope is function.as_a(Fn).scope
        and body not in params
        and not ordered
    ):
        # The nodes move back under their ids, and the last takes the call's.
        hoist(b, body, body.scope)
        for param, argument in zip(params, arguments, strict=True):
            b.replace(param, argument)
        result = b.stage(b[body.id].node)
        b.derived_from[result.id] = body.id
    else:
        result = inlined_body(b, function, arguments, ordered)
    b.replace(call, result)
    b.commit()


def _keeps_order(function: Ref, acts: bool) -> bool:
    """Whether the body reads every parameter, in order, before it does anything that could be told apart."""
    *params, body = function.operands
    nodes = region(body, function.as_a(Fn).scope)
    plain = all(isinstance(ref.op, (Var, Tuple, Item)) or ref.op.computes for ref in nodes)
    return plain and [ref for ref in (nodes[:-1] if acts else nodes) if acts or isinstance(ref.op, Var)] == params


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


def _stays_inside(reader: Node, position: int, constant: Node) -> bool:
    return position in reader.op.static_operands or constant.type.shape == ()  # type: ignore[union-attr]


class _Groups:
    def __init__(self, module: Module, kinds: dict[int, Fusion]) -> None:
        self._module, self._nodes, self._users = module, module.nodes, module.users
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

    def fuse(self, max_depth: int, max_arguments: int) -> None:
        tree, find = self._post_dominators(), self._find
        waiting = [id for id in self._kinds if tree.parent.get(id)]
        for phase in range(3):
            for id in waiting:
                own, target = find(id), find(tree.parent[id])
                if own == target:
                    continue
                limit = self._limit(phase, own, target, tree.parent[id], tree.weight[id])
                joining = None if limit is None else self._between(id, tree.parent[id], limit, max_depth)
                if joining and not (max_arguments and self._argument_count(target, joining) > max_arguments):
                    self._merge(joining, target)
            waiting = [id for id in waiting if find(id) != find(tree.parent[id])]

    def _post_dominators(self) -> PostDominatorTree:
        """A node escapes if a reader could never share its group, for then it cannot join anything either."""
        tree, nodes, kinds = PostDominatorTree(), self._nodes, self._kinds
        for id in reversed(kinds):
            node, edges = nodes[id], list[tuple[int, int]]()
            for user in self._users[id]:
                reader, kind = nodes[user], kinds.get(user, OPAQUE)
                if kind == OPAQUE or reader.scope is not node.scope:
                    edges.clear()
                    break
                if kind == BROADCAST and getattr(node.type, "shape", 0) == getattr(reader.type, "shape", 1):
                    kind = ELEMENTWISE
                edges.append((user, INJECTIVE if kind == TUPLE else kind))
            tree.add(id, edges)
        return tree

    def _limit(self, phase: int, own: int, target: int, dominator: int, path: int) -> Fusion | None:
        """The highest kind that the groups between may have, or None if the two may not merge in this phase."""
        kind, target_kind = self._group_kind[own], self._group_kind[target]
        if self._kinds[dominator] == TUPLE or phase == 2:
            into_tuple = phase == 2 and self._kinds[dominator] == TUPLE
            return INJECTIVE if into_tuple and max(kind, target_kind) <= INJECTIVE else None
        if kind == ANCHOR:
            return BROADCAST if phase == 0 and path == ELEMENTWISE and target_kind <= BROADCAST else None
        if kind <= BROADCAST:
            return INJECTIVE if path <= REDUCTION and target_kind <= ANCHOR else None
        return INJECTIVE if phase == 1 and kind in (INJECTIVE, TUPLE) and target_kind <= INJECTIVE else None

    def _between(self, start: int, dominator: int, limit: Fusion, max_depth: int) -> set[int] | None:
        """The groups that would join the dominator's, unless one is of too high a kind or they are too many nodes."""
        own, target = self._find(start), self._find(dominator)
        joining, size = {own}, len(self._members[own]) + len(self._members[target])
        seen, stack = {dominator}, [start]
        while stack and size <= max_depth:
            for user in self._users[stack.pop()]:
                if user in seen:
                    continue
                seen.add(user)
                stack.append(user)
                group = self._find(user)
                if self._group_kind[group] > limit or size > max_depth:
                    return None
                if group != target and group not in joining:
                    joining.add(group)
                    size += len(self._members[group])
        return joining if size <= max_depth else None

    def _argument_count(self, target: int, groups: set[int]) -> int:
        inside = [id for group in (target, *groups) for id in self._members[group]]
        result = self._module.nodes[target].type
        outputs = len(fields_of(result))
        return len(arguments_of(self._module, inside, _stays_inside)) + outputs

    def _merge(self, joining: set[int], target: int) -> None:
        for group in joining:
            self._leader[group] = target
            self._members[target] += self._members.pop(group)
            if self._group_kind[group] == ANCHOR:
                self._group_kind[target] = ANCHOR
