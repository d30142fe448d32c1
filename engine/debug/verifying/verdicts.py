"""A verdict on each rewrite of a run.

The model runs once, and the values that rewrites read are kept under their ids. A rewrite is then checked by running
only the nodes that it made, on the kept values. A value that was replaced keeps the numbers that it first had, so each
rewrite is judged on its own: it inherits neither the rounding of those before it nor their faults. If the values do not
all fit in memory, the model runs again whenever the next rewrite reads one that was left out.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from passlens.engine.analysis.effects import has_effect
from passlens.engine.debug.progress import Progress, part_of
from passlens.engine.debug.verifying.comparison import (
    EXACT,
    STEP_TOLERANCE,
    Verdict,
    compare,
    is_identical,
    not_checked,
    over_feeds,
    worst_of,
)
from passlens.engine.debug.verifying.kept_values import Agenda, KeptValues
from passlens.engine.debug.verifying.region import Region
from passlens.engine.debug.verifying.trial import SEED, Trial, failure
from passlens.engine.errors import ExecutionError
from passlens.engine.execute import evaluate
from passlens.engine.ir import Const, Module, Rewrite, Var
from passlens.engine.rewrite import LOSSY


def verdicts_of(trials: list[Trial], progress: Progress) -> dict[int, Verdict]:
    """The verdict on each step, by number."""
    run, found = trials[0].run, dict[int, Verdict]()
    agenda = Agenda(run, part_of(progress, 0, len(trials) + 1))
    for number, trial in enumerate(trials, 1):
        checker, report = _Checker(trial, agenda), part_of(progress, number, len(trials) + 1)
        for step in agenda.regions:
            report(step - 1, len(run))
            verdict = checker.check(step)
            found[step] = over_feeds((found[step], verdict)) if step in found else verdict
    return found


class _Checker:
    """Steps must be checked in order."""

    def __init__(self, trial: Trial, agenda: Agenda) -> None:
        self._trial, self._run, self._agenda = trial, trial.run, agenda
        self._before, self._after = trial.run.cursor(), trial.run.cursor()
        self._values: KeptValues | None = None
        #: The nodes whose kept value is not quite what their operands' kept values would now give.
        self._loose: set[int] = set()
        self._missing = ""

    def check(self, step: int) -> Verdict:
        region = self._agenda.regions[step]
        if self._values is not None and step >= self._values.horizon:
            self._values = None
        if region is None:
            return self._trial.between(step - 1, step)
        if not region.results:
            return EXACT
        self._before.seek(step - 1)
        self._after.seek(step)
        values = self._values if self._values is not None else self._run_whole(step)
        rewrite, record = self._run.trace[step - 1], self._run.pass_at(step)
        verdict = self._check_region(rewrite, region, values)
        for id in rewrite.removed:
            values.pop(id, None)
        values.move_past(step)
        return verdict.noting(f"{record.name} is lossy") if verdict.differs and record.fidelity is LOSSY else verdict

    def _run_whole(self, step: int) -> KeptValues:
        values = self._values = KeptValues(self._agenda, step, self._before.module)
        self._loose.clear()
        outcome = self._trial.execute(step - 1, values.collect)
        failed = isinstance(outcome, ExecutionError)
        self._missing = f"the model does not run this far: {outcome}" if failed else "these inputs never reach it"
        return values

    def _check_region(self, rewrite: Rewrite, region: Region, values: KeptValues) -> Verdict:
        before, after = self._before.module, self._after.module
        results = {
            old: new for old, new in region.results.items() if old in values or type(before.nodes[old].op) is Const
        }
        kept = {old: values[old] for old in results if old in values}
        for id in region.changed:
            values.pop(id, None)
        if not results:
            return not_checked(self._missing)
        try:
            found = evaluate(after, results.values(), values, values.keep, SEED)
        except ExecutionError:
            found = {}
        values.update((new, kept[old]) for old, new in results.items() if old in kept and new in region.changed)
        if found and all(old in kept and is_identical(kept[old], found[new]) for old, new in results.items()):
            return EXACT
        is_sound = found and len(kept) == len(results) and self._loose.isdisjoint(region.upstream(rewrite))
        self._loose.update(region.changed.intersection(results.values()))
        for heir in set(results.values()) - region.changed:
            self._loose.update(after.users[heir] & rewrite.after.keys())
        if is_sound and (verdict := _compare(before, results, kept, found)).holds:
            return verdict
        return self._check_afresh(rewrite, region, results, values)

    def _check_afresh(
        self, rewrite: Rewrite, region: Region, results: dict[int, int], values: dict[int, Any]
    ) -> Verdict:
        """Kept values may predate an earlier rewrite of these nodes, so run both sides from where the region begins."""
        before, after = self._before.module, self._after.module
        inside = [id for id in region.upstream(rewrite) if id in values and not _is_source(before, id)]
        with _without(values, inside):
            try:
                expected = evaluate(before, results, values, seed=SEED)
            except ExecutionError as error:
                return not_checked(error)
            try:
                return _compare(before, results, expected, evaluate(after, results.values(), values, seed=SEED))
            except ExecutionError as error:
                return failure(error)


def _compare(before: Module, results: dict[int, int], expected: dict[int, Any], found: dict[int, Any]) -> Verdict:
    return worst_of(
        compare(repr(before[old]), expected[old], found[new], STEP_TOLERANCE) for old, new in results.items()
    )


def _is_source(module: Module, id: int) -> bool:
    """Whether a node's value cannot be had again from its operands."""
    if (node := module.nodes.get(id)) is None:
        return False
    return type(node.op) is Var or has_effect(module, node)


@contextmanager
def _without(values: dict[int, Any], ids: list[int]) -> Iterator[None]:
    hidden = {id: values.pop(id) for id in ids}
    yield
    values.update(hidden)
