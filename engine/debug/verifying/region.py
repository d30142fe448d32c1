"""The part of a module that must be run to check one rewrite."""

from __future__ import annotations

from typing import NamedTuple

from passlens.engine.analysis.effects import has_effect
from passlens.engine.debug.comparing.diff import reads_the_same
from passlens.engine.ir import Fn, FunctionType, Let, Module, Node, Rewrite, Scope, Structure, Var, encloses
from passlens.engine.ir.transaction import WIDE


class RewriteRegion(NamedTuple):
    """The nodes that one rewrite changed, and the values of it that the rest of the module reads."""

    #: The nodes after the rewrite that are new or do something else. A node that was only rewired or retyped is not.
    changed: set[int]
    #: The values that the rest of the module reads: for each id before the rewrite, the id after it.
    results: dict[int, int]

    @classmethod
    def of(cls, rewrite: Rewrite, before: Module, after: Module) -> RewriteRegion | None:
        """The region of a rewrite.

        None if it reaches beyond values, to functions, lets or effects, so that only a whole run can tell.
        """
        functions = rewrite.header_after.functions
        if any(functions.get(name, id) != id for name, id in rewrite.header_before.functions.items()):
            return None
        changed = set()
        for id, new in rewrite.after.items():
            old = rewrite.before[id]
            if old and new and old.op is new.op and old.scope is new.scope and reads_the_same(rewrite, old, new):
                continue
            if (old and _is_ordered(before, old)) or (new and _is_ordered(after, new)):
                return None
            if new:
                changed.add(id)
        in_place = {id: id for id in changed if rewrite.before[id]}
        root = after.nodes.get(rewrite.root)
        if root and root.op.computes and not changed.isdisjoint(root.inputs):
            # A rule may edit an operand in a way that makes no difference to its root.
            changed.add(rewrite.root)
            in_place[rewrite.root] = rewrite.root
        results = {
            old: new
            for old, new in (in_place | dict(rewrite.stands_for)).items()
            if new not in changed or not after.users[new] or not after.users[new] <= changed
        }
        results = _outside_each_other(results, before)
        nodes = [after.nodes[id] for id in results.values()]
        if any(isinstance(node.type, FunctionType) for node in nodes):
            return None
        return (
            None
            if any(isinstance(after.nodes[id].op, Var) for id in changed.intersection([*in_place, *results.values()]))
            else cls(changed, results)
        )

    @classmethod
    def of_values(cls, rewrite: Rewrite, before: Module, after: Module) -> RewriteRegion:
        """For a rewrite that `of` gives up on: the values that it replaced, with the lets and branches in them."""
        pairs = dict(rewrite.stands_for) or {rewrite.root: rewrite.root}
        results = {
            old: new
            for old, new in pairs.items()
            if old in before.nodes and new in after.nodes and not isinstance(after.nodes[new].type, FunctionType)
            if not isinstance(before.nodes[old].op, Var)
        }
        return cls({id for id, node in rewrite.after.items() if node and not rewrite.before[id]}, results)

    def upstream(self, rewrite: Rewrite) -> set[int]:
        """The nodes before the rewrite whose values follow from one another, as the rule saw them."""
        return {*rewrite.matched, *self.results, *self.results.values(), *self.changed, *rewrite.removed}

    def needs(self, rewrite: Rewrite, before: Module, after: Module) -> set[int]:
        """The values that a check may read. The operands of a wide node that stays as it is are too many to list."""
        own = self.upstream(rewrite)
        run = [
            id for id in own if id in rewrite.before or (id in before.nodes and len(before.nodes[id].inputs) <= WIDE)
        ]
        return own | _read_by(before, run) | _read_by(after, run)


def _outside_each_other(results: dict[int, int], before: Module) -> dict[int, int]:
    """Without the values that lay in a branch or a body of another result, through which they are compared."""
    ops = (before.nodes[id].op for id in results if id in before.nodes)
    opened = [scope for op in ops if isinstance(op, Structure) for scope in op.scopes]
    return {
        old: new
        for old, new in results.items()
        if old not in before.nodes or not any(encloses(scope, before.nodes[old].scope) for scope in opened)
    }


def _read_by(module: Module, ids: list[int]) -> set[int]:
    """The operands of some nodes, and all that their branches and bodies read."""
    nodes, found, opened = module.nodes, set[int](), set[Scope]()
    pending = [id for id in ids if id in nodes]
    while pending:
        node = nodes[pending.pop()]
        if isinstance(node.op, Structure):
            opened.update(node.op.scopes)
        for id in node.inputs:
            if id and id not in found and (source := nodes[id]).scope is not None:
                found.add(id)
                if source.scope in opened or isinstance(source.op, Fn):
                    pending.append(id)
    return found


def _is_ordered(module: Module, node: Node) -> bool:
    return isinstance(node.op, Let) or has_effect(module, node)
