"""A phase: a list of passes that runs until none of them changes anything."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Sequence
from typing import Any

from passlens.engine.driver import Strategy
from passlens.engine.ir import Module, Operator
from passlens.engine.rewrite.passes import Group, Pass, RulePass, run_member, run_members
from passlens.engine.rewrite.worklist import RuleIndex


class ProgressReporter:
    """An observer of a phase, which hears of idle passes too. Override the events that you need."""

    def phase_begin(self, strategy: Strategy, module: Module) -> None:
        """The phase is about to run on `module`."""

    def pass_begin(self, name: str) -> None:
        """It is the turn of this pass."""

    def pass_end(self, name: str, changed: bool, module: Module) -> None:
        """The turn is over."""

    def phase_end(self) -> None:
        """No pass changes anything more."""


class Phase(Group):
    """Runs its members until none changes anything. A member whose rules match nowhere does not appear in a run."""

    passes: Sequence[Pass]
    strategy: Strategy
    reporter: ProgressReporter
    #: The members that would redo their own work, and so have only their first turn.
    once: Collection[str]

    def __init__(
        self,
        passes: Sequence[Pass],
        strategy: Strategy = Strategy.RESTART,
        reporter: ProgressReporter | None = None,
        once: Collection[str] = (),
    ) -> None:
        vars(self).update(passes=tuple(passes), strategy=strategy, reporter=reporter or ProgressReporter(), once=once)

    def members(self) -> Sequence[Pass]:
        return self.passes

    def transform(self, module: Module) -> None:
        self.reporter.phase_begin(self.strategy, module)
        candidates, spent = _Candidates(module), set[str]()

        def run(member: Pass, module: Module) -> bool:
            self.reporter.pass_begin(member.name)
            changed = member.name not in spent and candidates.has_work(member) and run_member(member, module)
            if member.name in self.once:
                spent.add(member.name)
            self.reporter.pass_end(member.name, changed, module)
            return changed

        run_members(self.passes, module, self.strategy, run)
        self.reporter.phase_end()

    def __str__(self) -> str:
        return ",".join(map(str, self.passes))


class _Candidates:
    """The nodes of a module by operator, from which to tell whether a pass's rules would fire anywhere."""

    def __init__(self, module: Module) -> None:
        self._module = module
        self._commits = -1
        self._by_kind: dict[type[Operator], list[int]] = {}

    def has_work(self, member: Pass) -> bool:
        if not isinstance(member, RulePass) or type(member).transform is not RulePass.transform:
            return True
        module = self._module
        if self._commits != module.commits:
            self._commits, self._by_kind = module.commits, {}
            for id, node in module.nodes.items():
                self._by_kind.setdefault(type(node.op), []).append(id)
        index, nodes = RuleIndex(member.select()), module.nodes
        memo: dict[Hashable, Any] = {}
        return any(
            rule.attempt(module, id, memo) is not None
            for kind, ids in self._by_kind.items()
            if index[kind]
            for id in ids
            for rule in index.at(nodes[id], nodes)
        )
