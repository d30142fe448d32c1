"""What one pass decided about a node, in terms of the nodes of any step."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from passlens.engine.debug.recording.recording import PassRecord, Recording
from passlens.engine.driver import Outcome
from passlens.engine.ir import Fn, Module, Ref
from passlens.engine.ir.conditions import Condition, Fact, distinct


class PassDecisions:
    """The outcomes of the pass of `record`, seen from `module`, which is the run at `step`."""

    def __init__(self, run: Recording, record: PassRecord, step: int, module: Module) -> None:
        self.record, self._run, self._module = record, run, module
        self._outcomes = run.outcomes(record)
        since = run.trace[record.start : step]
        self._older = {new: old for rewrite in since for new, old in rewrite.derived_from.items() if new != old}
        self._newer = {old: new for new, old in self._older.items()}

    def at(self, node: Ref) -> Iterator[tuple[Outcome, int | None]]:
        """Those made at the node, and the refusals that involve it, each with the step that carries it out."""
        ids = _chain(node.node.inputs[-1] if isinstance(node.op, Fn) else node.id, self._older)
        for id in ids:
            for outcome in self._outcomes.get(id, ()):
                if outcome.nodes[0].id == id or outcome.failed:
                    yield self._translated(outcome, node), None if outcome.failed else self._step_of(outcome)

    def is_about(self, node: Ref, root: Ref) -> bool:
        """Whether `root` is the node itself, or what a call or a function was made around."""
        return (node.node.inputs[-1] if isinstance(node.op, Fn) else node.id) in _chain(root.id, self._older)

    def _step_of(self, outcome: Outcome) -> int | None:
        root, trace = outcome.nodes[0].id, self._run.trace
        steps = [step for step in self._run.steps_touching(root) if step in self.record.steps]
        own = (step for step in steps if root in trace[step - 1].matched)
        return next(own, next((step for step in steps if len(self.record.steps) == 1), None))

    def _translated(self, outcome: Outcome, asked: Ref) -> Outcome:
        root, *others = map(self._present, outcome.nodes)
        return outcome._replace(
            nodes=(root if isinstance(root, Ref) else asked, *(each for each in others if isinstance(each, Ref))),
            met=tuple(distinct(map(self._present, outcome.met))),
            failed=self._present(outcome.failed),
        )

    def _present(self, subject: Any) -> Any:
        """With each node as the step has it, or as text if the step has none like it."""
        if isinstance(subject, Condition):
            return Condition(
                subject.template, tuple(map(self._present, subject.subjects)), self._present(subject.found)
            )
        if isinstance(subject, Fact):
            return Fact(subject.template, *map(self._present, subject.subjects))
        if not isinstance(subject, Ref):
            return subject
        versions = (self._module[id] for id in _chain(subject.id, self._newer) if id in self._module.nodes)
        return next((ref for ref in versions if type(ref.op) is type(subject.op)), str(subject))


def _chain(id: int, links: dict[int, int]) -> list[int]:
    chain = [id]
    while chain[-1] in links and links[chain[-1]] not in chain:
        chain.append(links[chain[-1]])
    return chain
