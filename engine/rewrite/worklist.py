"""Applying rules until none fires."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

from passlens.engine.driver import Budget, Strategy, drive
from passlens.engine.errors import IllTyped
from passlens.engine.ir import Module, Node, Operator, Refusal, Rewrite, Transaction
from passlens.engine.ir.transaction import WIDE
from passlens.engine.rewrite.rewriter import THIS_SWEEP
from passlens.engine.rewrite.rule import Rule


class RuleIndex(dict[type[Operator], list[Rule]]):
    """The rules that may fire at each kind of node, in their order of priority."""

    def __init__(self, rules: Sequence[Rule]) -> None:
        self.rules = rules
        self._fitting: dict[tuple[type[Operator] | None, ...], list[Rule]] = {}

    def at(self, node: Node, nodes: Mapping[int, Node]) -> list[Rule]:
        """The rules that may fire at this node. Most are ruled out by the operators of its first inputs alone."""
        kind, ids = type(node.op), node.inputs
        if not ids:
            return self[kind]
        first = type(nodes[ids[0]].op) if ids[0] else None
        second = type(nodes[ids[1]].op) if len(ids) > 1 and ids[1] else None
        if (found := self._fitting.get((kind, first, second))) is None:
            fitting = (rule for rule in self[kind] if rule.pattern.fits(kind, (first, second)))
            found = self._fitting[kind, first, second] = list(fitting)
        return found

    def __missing__(self, kind: type[Operator]) -> list[Rule]:
        self[kind] = found = [rule for rule in self.rules if rule.admits(kind)]
        return found


#: A pipeline comes back to each of its passes, and filling an index takes as long as a sweep of a small model.
_index_of = lru_cache(64)(RuleIndex)


def apply_rules(module: Module, rules: Sequence[Rule], once: bool = False, backward: bool = False) -> None:
    """Sweep the module in post-order until a sweep changes nothing. What a rewrite makes is tried at once.

    With `once`, there is one sweep, and each node is rewritten at most once. A `backward` sweep starts at the
    results, so that a rule which makes a whole chain of nodes unread does so in one rewrite.
    """
    drive([backward], _Worklist(module, rules, once).sweep, Strategy.ONCE if once else Strategy.SATURATE)


class _Worklist:
    """The nodes at which rules are still to be tried.

    A wide node, such as a Concat of thousands, would cost its width at each change to one of its inputs.

    So what is forwarded into one is held back, and goes in as one rewrite for each rule when the sweep gets there.
    """

    def __init__(self, module: Module, rules: Sequence[Rule], once: bool) -> None:
        self.module, self.once = module, once
        self.index, self.budget = _index_of(tuple(rules)), Budget(module, "rule")
        self.memo: dict[Hashable, Any] = {}
        self.held: dict[Rule, list[int]] = {}
        self.untyped: set[int] = set()

    def sweep(self, backward: bool) -> bool:
        """Returns whether it changed anything."""
        module = self.module
        nodes = self.module.nodes
        index = self.index
        memo = self.memo
        pending, commits = module.post_order()[:: 1 if backward else -1], module.commits
        memo[THIS_SWEEP] = {}
        while pending:
            id = pending.pop()
            if (node := nodes.get(id)) is None:
                continue
            if (self.held or self.untyped) and len(node.inputs) > WIDE:
                self.release()
                pending.append(id)
                continue
            for rule in index[type(node.op)] and index.at(node, nodes):
                try:
                    if not rule.pattern.may_match(nodes, node):
                        continue
                except Refusal:  # it asks about a weight that is missing
                    continue
                if (staged := rule.attempt(module, id, memo)) is None:
                    continue
                if staged.rewires_wide_node and (module.recorder is None or module.recorder.allows(rule.name, id)):
                    self.held.setdefault(rule, []).append(id)
                    break
                staged.untyped = self.untyped
                if (rewrite := self.commit(staged)) is not None:
                    if not self.once:
                        pending.append(id)
                        pending += reversed(rewrite.added)
                    break
        self.release()
        return module.commits != commits

    def commit(self, staged: Transaction) -> Rewrite | None:
        if (rewrite := staged.commit()) is not None:
            self.budget.spend(rewrite.rule, rewrite.root)
        return rewrite

    def release(self) -> None:
        module, held, untyped = self.module, self.held, self.untyped
        self.held, self.untyped = {}, set()
        for rule, roots in held.items():
            attempts = (rule.attempt(module, id, self.memo) for id in roots if id in module.nodes)
            if forwardings := [staged for staged in attempts if staged is not None and staged.rewires_wide_node]:
                for other in forwardings[1:]:
                    forwardings[0].include(other)
                self.commit(forwardings[0])
        for ref in [module[id] for id in sorted(untyped) if id in module.nodes]:
            b = Transaction(module, "infer_types", ref)
            with suppress(IllTyped):  # a branch that cannot run
                b.update(module[ref.id], op=ref.op)
            b.commit()
