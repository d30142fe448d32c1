"""Applying rules until none fires."""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Hashable, Sequence
from typing import Any

from passlens.engine.errors import PassError
from passlens.engine.ir import Module, Operator, Rewrite
from passlens.engine.rewrite.rule import Rule

_REWRITES_PER_NODE = 20
_REWRITES_AT_ONE_ROOT = 100


class RuleIndex(dict[type[Operator], list[Rule]]):
    """The rules that may fire at each kind of node, in their order of priority."""

    def __init__(self, rules: Sequence[Rule]) -> None:
        self.rules = rules

    def __missing__(self, kind: type[Operator]) -> list[Rule]:
        self[kind] = found = [rule for rule in self.rules if rule.admits(kind)]
        return found


class Budget:
    """Stops rules that undo each other, and names them."""

    def __init__(self, module: Module) -> None:
        self._left = 1000 + _REWRITES_PER_NODE * len(module.nodes)
        self._at_root: Counter[int] = Counter()
        self._recent: deque[str] = deque(maxlen=40)

    def spend(self, rewrite: Rewrite) -> None:
        self._left -= 1
        self._recent.append(rewrite.rule)
        self._at_root[rewrite.root] += 1
        if (self._at_root[rewrite.root] > _REWRITES_AT_ONE_ROOT and rewrite.node_delta >= 0) or self._left < 0:
            names = sorted(set(self._recent))
            blame = f"the rule {names[0]} keeps firing" if len(names) == 1 else f"{' and '.join(names)} undo each other"
            raise PassError(f"stopped, because {blame}; a rule must refuse what it has already done")


def apply_rules(module: Module, rules: Sequence[Rule], once: bool = False) -> None:
    """Sweep the module in post-order until a sweep changes nothing. What a rewrite makes is tried at once.

    With `once`, there is one sweep, and each node is rewritten at most once.
    """
    index, budget, nodes = RuleIndex(rules), Budget(module), module.nodes
    memo: dict[Hashable, Any] = {}
    commits = -1
    while commits != module.commits:
        commits = module.commits
        pending = module.post_order()[::-1]
        while pending:
            id = pending.pop()
            if (node := nodes.get(id)) is None:
                continue
            for rule in index[type(node.op)]:
                staged = rule.attempt(module, id, memo)
                if staged is not None and (rewrite := staged.commit()) is not None:
                    budget.spend(rewrite)
                    if not once:
                        pending.append(id)
                        pending += reversed(rewrite.added)
                    break
        if once:
            return
