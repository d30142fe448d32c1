"""Which rewrites a report draws."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

from passlens.engine.debug.run import Run
from passlens.engine.view.steps.effects import effect

PER_RULE = 20


def chosen_steps(run: Run, wanted: Iterable[int] = ()) -> list[int]:
    """The `wanted` steps and the first of each pass; then, up to `PER_RULE` for a rule, one of each effect first."""
    chosen = {*wanted, *(record.steps[0] for record in run.passes if record.steps)} - {0}
    taken = Counter(run.trace[step - 1].rule for step in chosen)
    firsts: dict[tuple[int, str, str], int] = {}
    for record in run.passes:
        for step in record.steps:
            firsts.setdefault((record.start, run.trace[step - 1].rule, effect(run.trace[step - 1])), step)
    for step in (*firsts.values(), *range(1, len(run) + 1)):
        rule = run.trace[step - 1].rule
        if step not in chosen and taken[rule] < PER_RULE:
            chosen.add(step)
            taken[rule] += 1
    return sorted(chosen)
