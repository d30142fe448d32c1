"""Splitting what another tool did into local changes, each of which is a rewrite like one of ours.

A change replaces one value by the nodes that the tool's result computes it with, back to values that both have. The
result is visited operands first, so those are in place by then. What is no such change, as in a signature or a loop
body, is left to the pass's last step, which takes over the whole result.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable

from passlens.engine.analysis.effects import has_effect
from passlens.engine.debug.comparing.matching import Matching
from passlens.engine.debug.comparing.value_matching import ValueMatching, could_be_one, is_computation
from passlens.engine.errors import IllTyped, PassError
from passlens.engine.ir import ANY, Const, Fn, If, Module, Node, Ref, Scope, Transaction, types
from passlens.engine.ir.module import is_counted, post_order
from passlens.engine.ir.node import encloses

_MOST_NAMED = 4


class LocalChanges:
    """Takes `matching.before` most of the way to `matching.after`. "Old" ids are the former's, "new" the latter's."""

    def __init__(self, matching: Matching) -> None:
        self._matching, self._values = matching, ValueMatching(matching)
        self._module, self._new = matching.before, matching.after.nodes
        self._position = {id: position for position, id in enumerate(self._module.post_order())}
        self._scopes = _shared_scopes(matching)
        self._old_scopes = set(self._scopes.values())
        #: Where the module holds each new value. `_made` are the new nodes that a change has staged.
        self._placed: dict[int, int] = {}
        self._made: set[int] = set()
        #: The new nodes that cannot be staged, since they need one that is no plain computation and has no old twin.
        self._blocked: set[int] = set()
        #: For a new value, the last position of an old node upstream of it that is not known to equal a new one.
        #: To replace a value before that position could make a cycle.
        self._doubted: defaultdict[int, int] = defaultdict(lambda: -1)

    def commit_all_but_last(self) -> Transaction | None:
        """Returns the change that was left, if no other node remains to be changed."""
        unchanged, holders = self._values.unchanged, defaultdict[int, list[int]](list)
        for old, new in self._values.heirs.items():
            holders[new].append(old)
        left = len(self._values.heirs) - len(unchanged)
        for new in self._matching.after.post_order():
            self._visit(new)
            for old in sorted(holders.get(new, ()), key=lambda old: (old not in unchanged, self._position[old])):
                left -= old not in unchanged
                if old not in self._module.nodes:
                    continue
                if old in unchanged or not (change := self._change(old, new)):
                    self._keep(old, new)
                    continue
                b, staged = change
                self._made.update(staged)
                if not left and self._is_all_that_remains(b, staged):
                    return b
                self._commit(b, old, new, staged)
        return None

    def lineage(self) -> dict[int, int]:
        """For the new nodes, the nodes of the module that they are or seem to be."""
        nodes = self._module.nodes
        known = {new: old for new, old in self._placed.items() if old in nodes}
        taken = set(known.values())
        return {new: old for new, old in self._matching.pairs.items() if old in nodes and old not in taken} | known

    def _visit(self, new: int) -> None:
        node = self._new[new]
        self._doubted[new] = max((self._doubted[source] for source in node.inputs), default=-1)
        is_plain = is_computation(node) and node.scope in self._scopes and not has_effect(self._matching.after, node)
        if not isinstance(node.op, Const) and not (is_plain and self._blocked.isdisjoint(node.inputs)):
            self._blocked.add(new)

    def _keep(self, old: int, new: int) -> None:
        """Let an old node stand for a new one."""
        if old not in self._values.unchanged or not is_computation(self._new[new]):
            self._doubted[new] = max(self._doubted[new], self._position[old])
        if not self._is_placed(new) and not isinstance(self._new[new].op, Const):
            self._placed[new] = old
            self._blocked.discard(new)

    def _is_placed(self, new: int) -> bool:
        return self._placed.get(new) in self._module.nodes

    def _change(self, old: int, new: int) -> tuple[Transaction, dict[int, Ref]] | None:
        """The transaction that replaces a value, and what it stages for each new node. None if it cannot be made."""
        root = self._module[old]
        if new in self._blocked or self._doubted[new] >= self._position[old] or root.scope not in self._old_scopes:
            return None
        b, staged = Transaction(self._module, "", root), dict[int, Ref]()
        for id in self._unplaced(new):
            if (made := self._stage(b, id, staged)) is None:
                return None
            staged[id] = made
        result = self._operand(b, new, staged)
        if not could_be_one(root.type, result.type) or not encloses(result.scope, root.scope):
            return None
        b.matched = _left_unread(b, old, result.id)
        gone = set(b.matched)
        b.derived_from = {ref.id: was for id, ref in staged.items() if (was := self._matching.pairs.get(id)) in gone}
        b.rule = _name([self._module.nodes[id] for id in b.matched], [ref.node for ref in staged.values()], result)
        b.replace(root, result)
        return b, staged

    def _unplaced(self, new: int) -> list[int]:
        """The new nodes from which a value is computed and which the module lacks, operands first."""
        if self._is_placed(new):
            return []
        return post_order(
            self._new, [new], inputs=lambda node: tuple(id for id in node.inputs if not self._is_placed(id))
        )

    def _operand(self, b: Transaction, new: int, staged: dict[int, Ref]) -> Ref:
        return staged.get(new) or b[self._placed[new]]

    def _stage(self, b: Transaction, new: int, staged: dict[int, Ref]) -> Ref | None:
        node = self._new[new]
        if isinstance(node.op, Const):
            return b.const(self._matching.constants[new], **node.labels)
        if not is_computation(node) or node.scope not in self._scopes:
            return None
        b.scope = self._scopes[node.scope]
        operands = [self._operand(b, source, staged) if source else None for source in node.inputs]
        if not all(encloses(each.scope, b.scope) for each in operands if each):
            return None
        try:
            made = b.add(node.op, *operands, **node.labels)
        except IllTyped:
            return None
        if made.type is ANY:  # an unknown operator has the element type that its file declares
            return b.update(made, type=types.map_sizes(node.type, lambda _: types.UNSIZED))
        return made

    def _commit(self, b: Transaction, old: int, new: int, staged: dict[int, Ref]) -> None:
        refuse_skip(self._module, b.rule, old)
        b.commit()
        self._placed.update({id: ref.id for id, ref in staged.items()})
        if new in staged:
            self._placed[new] = old

    def _is_all_that_remains(self, b: Transaction, staged: dict[int, Ref]) -> bool:
        kept = {self._values.heirs[old] for old in self._values.unchanged} | self._made
        wanted = [id for id, node in self._new.items() if is_counted(node)]
        nodes = self._module.nodes
        count = sum(map(is_counted, nodes.values())) + sum(is_counted(ref.node) for ref in staged.values())
        return kept.issuperset(wanted) and count - sum(is_counted(nodes[id]) for id in b.matched) == len(wanted)


def refuse_skip(module: Module, rule: str, root: int) -> None:
    """The tool's result has every change, so the run cannot leave one out."""
    if module.recorder and not module.recorder.allows(rule, root):
        raise PassError(f"its change {rule} cannot be skipped alone; switch off the whole pass")


def _shared_scopes(matching: Matching) -> dict[Scope | None, Scope]:
    """The scope of `before` for that of `main` in `after`, and for the branches of the `if`s that both have there."""
    before, after = matching.before, matching.after
    scopes: dict[Scope | None, Scope] = {after.main.as_a(Fn).scope: before.main.as_a(Fn).scope}
    for id in reversed(after.post_order()):
        new, old = after.nodes[id], before.nodes.get(matching.pairs.get(id, 0))
        if old and isinstance(new.op, If) and isinstance(old.op, If) and scopes.get(new.scope) is old.scope:
            scopes.update(zip(new.op.scopes, old.op.scopes, strict=True))
    return scopes


def _left_unread(b: Transaction, replaced: int, result: int) -> list[int]:
    """The nodes that go when a value is replaced, readers first."""
    nodes, users = b.module.nodes, b.module.users
    read = {result, *(source for node in b.staged.values() for source in node.inputs)}
    gone, lost = [replaced], Counter[int]()
    for id in gone:
        for source in dict.fromkeys(filter(None, nodes[id].inputs)):
            lost[source] += 1
            if lost[source] == len(users[source]) and source not in read:
                gone.append(source)
    return gone


def _name(removed: list[Node], added: list[Node], result: Ref) -> str:
    """Such as `Conv+BatchNormalization > Conv`."""
    old, new = _listed(reversed(removed)) or "value", _listed(added)
    if not new:
        return f"{old} > constant" if result.is_const else f"remove {old}"
    return f"edit {old}" if old == new else f"{old} > {new}"


def _listed(nodes: Iterable[Node]) -> str:
    labels = [node.op.label for node in nodes if is_counted(node)]
    counts = Counter(labels)
    if len(counts) > _MOST_NAMED:
        return f"{labels[0]}+…+{labels[-1]} ({len(labels)} nodes)"
    return "+".join(label if count == 1 else f"{label}×{count}" for label, count in counts.items())
