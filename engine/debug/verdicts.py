"""A verdict on each rewrite of a run.

The model runs once, and every value is kept under its id. A rewrite is then checked by running only the nodes that it
made, on the kept values. A value that was replaced keeps the numbers that it first had, so each rewrite is judged on
its own: it inherits neither the rounding of those before it nor their faults.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np

from passlens.engine.analysis.effects import has_effect
from passlens.engine.debug.comparison import (
    EXACT,
    STEP_TOLERANCE,
    Verdict,
    compare,
    is_identical,
    not_checked,
    over_feeds,
    worst_of,
)
from passlens.engine.debug.inputs import Inputs
from passlens.engine.debug.progress import Progress, part_of, silent
from passlens.engine.debug.region import Region
from passlens.engine.debug.trial import SEED, Trial, failure, trials_of
from passlens.engine.errors import ExecutionError
from passlens.engine.execute import evaluate
from passlens.engine.ir import Const, Module, Rewrite, Var
from passlens.engine.rewrite import LOSSY

if TYPE_CHECKING:
    from passlens.engine.debug.run import Run


def step_verdicts(
    run: Run, inputs: Inputs = None, progress: Progress = silent, into: dict[int, Verdict] | None = None
) -> dict[int, Verdict]:
    """The verdict on each step, by number. They are put `into` a dict as they come, so that a cancel loses none."""
    return verdicts_of(trials_of(run, inputs), progress, into)


def verdicts_of(trials: list[Trial], progress: Progress, into: dict[int, Verdict] | None = None) -> dict[int, Verdict]:
    found = {} if into is None else into
    for index, trial in enumerate(trials):
        checker, report = _Checker(trial), part_of(progress, index, len(trials))
        for step in range(1, len(trial.run) + 1):
            report(step - 1, len(trial.run))
            verdict = checker.check(step)
            found[step] = over_feeds((found[step], verdict)) if index else verdict
    return found


class _Checker:
    """Steps must be checked in order."""

    def __init__(self, trial: Trial) -> None:
        self._trial, self._run = trial, trial.run
        self._before, self._after = trial.run.cursor(), trial.run.cursor()
        self._values: dict[int, Any] | None = None
        #: The nodes whose kept value is not quite what their operands' kept values would now give.
        self._loose: set[int] = set()
        self._missing = ""

    def check(self, step: int) -> Verdict:
        rewrite, record = self._run.trace[step - 1], self._run.pass_at(step)
        before, after = self._before.seek(step - 1), self._after.seek(step)
        region = None if record.inferred else Region.of(rewrite, before, after)
        if region is None:
            self._values = None
            return self._trial.between(step - 1, step)
        if not region.results:
            return EXACT
        values = self._values if self._values is not None else self._run_whole(before)
        verdict = self._check_region(rewrite, region, values)
        for id in rewrite.removed:
            values.pop(id, None)
        return verdict.noting(f"{record.name} is lossy") if verdict.differs and record.fidelity is LOSSY else verdict

    def _run_whole(self, module: Module) -> dict[int, Any]:
        values = self._values = dict[int, Any]()
        self._loose.clear()
        outcome = self._trial.execute(module, _keeper(values))
        failed = isinstance(outcome, ExecutionError)
        self._missing = f"the model does not run this far: {outcome}" if failed else "these inputs never reach it"
        return values

    def _check_region(self, rewrite: Rewrite, region: Region, values: dict[int, Any]) -> Verdict:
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
            found = evaluate(after, results.values(), values, _keeper(values), SEED)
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


def _keeper(values: dict[int, Any]) -> Callable[[int, Any], None]:
    def keep(id: int, value: Any) -> None:
        if not _holds_function(value):  # it would go on running the body that it had
            values[id] = value

    return keep


def _holds_function(value: Any) -> bool:
    return type(value) is not np.ndarray and (
        any(map(_holds_function, value)) if type(value) is tuple else callable(value)
    )


@contextmanager
def _without(values: dict[int, Any], ids: list[int]) -> Iterator[None]:
    hidden = {id: values.pop(id) for id in ids}
    yield
    values.update(hidden)
