"""Transactions, which are the only way to change a module."""

from __future__ import annotations

import heapq
from collections.abc import Iterable
from typing import Any

from passlens.engine.errors import IllTyped
from passlens.engine.ir import sizes
from passlens.engine.ir.builder import Builder
from passlens.engine.ir.inference import infer
from passlens.engine.ir.module import Module
from passlens.engine.ir.node import ABSENT, Node, Scope
from passlens.engine.ir.operator import Operator
from passlens.engine.ir.ref import Ref
from passlens.engine.ir.structure import Call, If, Tuple, Var
from passlens.engine.ir.trace import Rewrite
from passlens.engine.ir.types import UNSIZED, TensorType, Type, map_sizes, refine, symbols_in

#: A node with more inputs is wide: too costly to rewire or retype once for each of them.
WIDE = 128


class Transaction(Builder):
    """A builder whose nodes, replacements and edits are committed whole or not at all.

    Nodes are staged in the scope of `root`. Only one transaction on a module may be open at a time.
    """

    def __init__(self, module: Module, rule: str, root: Ref | None = None) -> None:
        super().__init__(module, root.node.scope if root else None)
        self.rule = rule
        self.root = root.id if root else ABSENT
        self.info = module.info
        #: The nodes that the rewrite takes in, for lineage and for the picture.
        self.matched: list[int] = [root.id] if root else []
        #: If set, wide nodes keep their types, which stay true, and are noted here to be typed later.
        self.untyped: set[int] | None = None
        self._replacements: dict[int, int] = {}
        self._stands_for: dict[int, int] = {}
        self._definitions: dict[str, int] = {}

    def replace(self, old: Ref, new: Ref) -> None:
        """Have every reader of `old`, staged ones too, read `new`, which holds the same value.

        A staged `new` takes over the id, the turn and the value name of `old`. To wrap a node, wrap `copy(old)`.
        """
        if old.id != new.id:
            self._replacements[old.id] = new.id

    def copy(self, ref: Ref) -> Ref:
        """The same node under a new id."""
        return self.stage(ref.node._replace(value_name="", turn=0))

    def update(self, ref: Ref, *, inputs: Iterable[Ref | None] | None = None, **fields: Any) -> Ref:
        """Change fields of a node where it stands. Its value stays the same."""
        if inputs is not None:
            fields["inputs"] = tuple(source.id if source else ABSENT for source in inputs)
        node = self[ref.id].node._replace(**fields)
        if node.inputs and "type" not in fields and ("op" in fields or "inputs" in fields):
            operands = [self[id].type if id else None for id in node.inputs]
            node = node._replace(type=refine(node.type, infer(ref.id, node.op, operands, node.name)))
        return self.restage(ref.id, node)

    def move(self, id: int, inputs: Iterable[int], scope: Scope | None, op: Operator | None = None) -> None:
        """Put a node in `scope`, on inputs that hold the same values as its own. It keeps its id and its type."""
        node = self.module.nodes[id]
        self._staged[id] = Node(op or node.op, tuple(inputs), node.type, scope, *node[4:])

    def annotate(self, ref: Ref, **annotations: Any) -> Ref:
        """Set annotations on a node; None removes one."""
        merged = {**self[ref.id].node.annotations, **annotations}
        return self.update(ref, annotations={key: value for key, value in merged.items() if value is not None})

    def stands_for(self, old: Ref, new: Ref) -> None:
        """Record that `new` holds the value of `old`, for a pass that rewires the readers itself."""
        self._stands_for[old.id] = new.id

    def define(self, name: str, function: Ref | None) -> None:
        """Add, replace or (with None) remove a global function."""
        self._definitions[name] = function.id if function else ABSENT

    @property
    def replacements(self) -> list[tuple[Ref, Ref]]:
        return [(self.module[old], self[new]) for old, new in self._replacements.items()]

    @property
    def has_edits(self) -> bool:
        """Whether it touches the module. New nodes that nothing is to read do not."""
        return bool(self._replacements or self._definitions) or any(id in self.module.nodes for id in self.staged)

    @property
    def rewires_wide_node(self) -> bool:
        """Whether it only forwards existing values, one of them into a node with very many inputs."""
        nodes, users = self.module.nodes, self.users
        if self.staged or self._definitions:
            return False
        return any(len(nodes[user].inputs) > WIDE for old in self._replacements for user in users[old])

    def include(self, other: Transaction) -> None:
        """Make the replacements of another transaction that stages nothing, too."""
        self._replacements.update(other._replacements)
        self.matched += other.matched

    def commit(self) -> Rewrite | None:
        """Apply everything and tell the module's recorder. None if nothing changed or the recorder skipped it."""
        module, recorder = self.module, self.module.recorder
        if recorder is not None and not recorder.allows(self.rule, self.root):
            return None
        edit = _Edit(module)
        try:
            moved = self._apply(edit)
        except BaseException:
            edit.roll_back()
            raise
        before, after = edit.net_change()
        if not before and module.header[:2] == edit.header[:2]:
            module.next_id = edit.header.next_id
            return None
        stands_for = {old: moved.get(new, new) for old, new in (self._stands_for | self._replacements).items()}
        stands_for = {old: new for old, new in stands_for.items() if new in module.nodes}
        derived_from = {id: old for new, old in self.derived_from.items() if after.get(id := moved.get(new, new))}
        rewrite = Rewrite(
            self.rule,
            self.root,
            before,
            after,
            stands_for,
            derived_from,
            tuple(self.matched),
            edit.header,
            module.header,
        )
        module.commits += 1
        module.file = None
        if recorder is not None:
            recorder.record(rewrite)
        return rewrite

    def preview(self) -> tuple[Module, set[int]]:
        """A copy of the module as the commit would leave it, and the ids of the nodes that would change."""
        trial = object.__new__(Transaction)
        vars(trial).update(vars(self), module=self.module.copy())
        trial._apply(edit := _Edit(trial.module))
        return trial.module, set(edit.net_change()[0])

    def _apply(self, edit: _Edit) -> dict[int, int]:
        """Make the change. Returns the final id of each node that was replaced."""
        module, staged = self.module, dict(self.staged)
        moved = self._settle_ids(staged)
        for id, node in staged.items():
            edit.put(id, _rewired(node, moved))
        for user in {user for old in moved for user in module.users.get(old, ())}:
            edit.put(user, _rewired(module.nodes[user], moved))
            edit.stale.add(user)
        unread = [*staged, *moved]
        if self._definitions or (moved and not moved.keys().isdisjoint(module.functions.values())):
            before, functions = module.functions, {**module.functions, **self._definitions}
            module.functions = {name: moved.get(id, id) for name, id in functions.items() if id}
            unread += set(before.values()).difference(module.functions.values())
        module.info, module.next_id = self.info, self.next_id
        edit.remove_unread(unread)
        edit.propagate_types(self.untyped)
        return moved

    def _settle_ids(self, staged: dict[int, Node]) -> dict[int, int]:
        moved: dict[int, int] = {}
        nodes = self.module.nodes
        for old, new in self._replacements.items():
            if (
                new in nodes
                or new in moved
                or new in self._replacements
                or old not in nodes
                or _is_variable(staged[new].op)
            ):
                staged.pop(old, None)
                moved[old] = new
            else:
                was, node = nodes[old], staged.pop(new)
                known = _without_own_unknowns(was.type, old) if isinstance(was.op, (Call, If)) else was.type
                name = was.value_name or node.value_name
                staged[old] = node._replace(type=refine(known, node.type), value_name=name, turn=node.turn or was.turn)
                moved[new] = old
        for id, target in moved.items():
            way = [id]
            while target in moved:
                way.append(target)
                target = moved[target]
                if len(way) > len(moved):
                    raise ValueError(f"{self.rule} replaces two nodes by each other")
            for passed in way:
                moved[passed] = target
        return moved


def _is_variable(op: Operator) -> bool:
    # A variable gets its value from its binder, so it cannot take over the id of a computed node.
    return isinstance(op, Var)


def _without_own_unknowns(type_: Type, id: int) -> Type:
    """The type of an inlined call or `if`, without the unknown sizes that it introduced. Its body has its own."""
    return map_sizes(type_, lambda size: UNSIZED if id in map(sizes.maker, sizes.unknowns(size)) else size)


def _makes(node: Node | None, unknown: sizes.Atom) -> bool:
    """Whether the node that introduced an unknown size still has it in its type."""
    if node is None or isinstance(node.op, Tuple):
        return False
    return type(node.type) is not TensorType or unknown in symbols_in(node.type)


def _rewired(node: Node, moved: dict[int, int]) -> Node:
    if moved.keys().isdisjoint(node.inputs):
        return node
    return node._replace(inputs=tuple([moved.get(id, id) for id in node.inputs]))


class _Edit:
    """Changes to a module, with what they overwrote."""

    def __init__(self, module: Module) -> None:
        self.module = module
        self.header = module.header
        self.before: dict[int, Node | None] = {}
        #: Nodes whose operands' types may have changed.
        self.stale: set[int] = set()

    def put(self, id: int, node: Node | None) -> None:
        if id not in self.before:
            self.before[id] = self.module.nodes.get(id)
        self.module.put(id, node)

    def remove_unread(self, candidates: list[int]) -> None:
        nodes, users = self.module.nodes, self.module.users
        candidates += [source for node in self.before.values() if node for source in node.inputs]
        defined: set[int] = set()
        while candidates:
            id = candidates.pop()
            node = nodes.get(id)
            if node is None or users[id]:
                continue
            if node.scope is None and node.inputs and id in (defined := defined or {*self.module.functions.values()}):
                continue
            self.put(id, None)
            candidates += node.inputs

    def propagate_types(self, untyped: set[int] | None) -> None:
        nodes, users, waiting = self.module.nodes, self.module.users, self.stale
        for id, old in self.before.items():
            if old is not None and id in nodes and nodes[id].type != old.type:
                waiting |= users[id]
        queue = sorted(waiting)  # ids follow the order of the file, so most nodes are typed once
        while queue:
            id = heapq.heappop(queue)
            waiting.remove(id)
            if (node := nodes.get(id)) is None:
                continue
            if untyped is not None and len(node.inputs) > WIDE:
                untyped.add(id)
                continue
            try:
                inferred = infer(id, node.op, self.module.input_types(node))
            except IllTyped:
                continue  # a branch that cannot run with what is now known; its old type is still true
            if inferred != node.type and (better := self._refined(node.type, inferred)) != node.type:
                self.put(id, node._replace(type=better))
                for user in users[id] - waiting:
                    waiting.add(user)
                    heapq.heappush(queue, user)

    def _refined(self, old: Type, new: Type) -> Type:
        """Like `refine`, but it drops an unknown size that the node which introduced it no longer has."""
        nodes = self.module.nodes

        def unless_orphaned(size: sizes.Expr) -> sizes.Dim:
            return size if all(_makes(nodes.get(sizes.maker(s)), s) for s in sizes.unknowns(size)) else UNSIZED

        if type(old) is TensorType and type(new) is TensorType and old.rank == new.rank:
            old = map_sizes(old, unless_orphaned)
        return refine(old, new)

    def net_change(self) -> tuple[dict[int, Node | None], dict[int, Node | None]]:
        nodes = self.module.nodes
        after = {id: new for id, old in self.before.items() if (new := nodes.get(id)) != old}
        return {id: self.before[id] for id in after}, after

    def roll_back(self) -> None:
        for id, node in self.before.items():
            self.module.put(id, node)
        self.module.functions, self.module.info, self.module.next_id = self.header
