"""Which nodes and branches of a module the feeds reach."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np

from passlens.engine.debug.verifying.verdict import Count
from passlens.engine.ir import If, Module, Scope

#: The id of an `if`, and the value of its condition that selects the branch.
Branch: TypeAlias = tuple[int, bool]


class ReachObserver:
    """An observer that notes what runs, over any number of feeds."""

    def __init__(self, module: Module) -> None:
        self.module = module
        self.ran: set[int] = set()
        self.taken: set[Branch] = set()
        self._ifs = {id: node for id, node in module.nodes.items() if isinstance(node.op, If)}
        #: The last value of each condition.
        self._conditions: dict[int, Any] = {node.inputs[0]: None for node in self._ifs.values()}

    def __call__(self, id: int, value: Any) -> None:
        self.ran.add(id)
        if id in self._ifs:
            condition = self.module[self._ifs[id].inputs[0]]
            self.taken.add(
                (id, bool(np.all(condition.array if condition.is_const else self._conditions[condition.id])))
            )
        if id in self._conditions:
            self._conditions[id] = value

    def scope_of(self, branch: Branch) -> Scope:
        op = self.module[branch[0]].as_a(If)
        return op.then_scope if branch[1] else op.else_scope

    def result_of(self, branch: Branch) -> int:
        return self._ifs[branch[0]].inputs[1 if branch[1] else 2]

    def possible(self) -> Iterator[Branch]:
        """The branches that some input could take, as far as the types tell, the outer ones first."""
        dead = set(self.dead_scopes())
        for id in reversed(self.module.post_order()):
            if id in self._ifs:
                yield from ((id, side) for side in (True, False) if self.scope_of((id, side)) not in dead)

    def dead_scopes(self) -> set[Scope]:
        """Those whose condition is known to be otherwise or that hold a node that must fail, and all within them."""
        module = self.module
        dead = (
            {node.scope for id, node in module.nodes.items() if node.scope and module[id].misfits}
            if self._ifs
            else set()
        )
        for id, node in self._ifs.items():
            if known := getattr(module.nodes[node.inputs[0]].type, "ints", None):
                dead.add(self.scope_of((id, not known[0])))
        opened = (scope for id in reversed(module.post_order()) for scope in getattr(module[id].op, "scopes", ()))
        for scope in opened if dead else ():
            if scope.parent in dead:
                dead.add(scope)
        return dead

    @property
    def count(self) -> Count:
        branches = self.taken.union(self.possible())
        return Count(len(self.taken), len(branches))
