"""Following nodes from one step to another."""

from __future__ import annotations

from collections.abc import Container

from passlens.engine.debug.comparing.diff import successors
from passlens.engine.debug.run import Run
from passlens.engine.ir import Rewrite
from passlens.engine.view.steps.picks import Spot


def follow(run: Run, spot: Spot, step: int) -> int | None:
    """The id that a node, or what took its place, has at an earlier or a later step."""
    id: int | None = spot.id
    for rewrite in run.trace[spot.step : step]:
        if id is not None and id in rewrite.before:
            id = _replacements(rewrite).get(id)
    for rewrite in reversed(run.trace[step : spot.step]):
        if id is not None and id in rewrite.after:
            earlier = {new: old for old, new in (*rewrite.stands_for.items(), *successors(rewrite).items())}
            id = earlier.get(id) or (rewrite.root if rewrite.root in rewrite.before else None)
    return id


def results_of(run: Run, steps: Container[int], step: int) -> dict[int, list[int]]:
    """For each node at `step` that holds the result of any of these earlier rewrites, their numbers."""
    return Results(run, steps).at(step)


class Results:
    """`results_of` at one step after another. Going forward costs only the rewrites between them."""

    def __init__(self, run: Run, steps: Container[int]) -> None:
        self._run = run
        self._steps = steps
        self._step = 0
        self._held: dict[int, list[int]] = {}

    def at(self, step: int) -> dict[int, list[int]]:
        """`results_of` at this step. The table is valid until the next call."""
        if step < self._step:
            self._step = 0
            self._held = {}
        held = self._held
        for number, rewrite in enumerate(self._run.trace[self._step : step], self._step + 1):
            moving = {id: held.pop(id) for id in rewrite.before if id in held}
            replacements = _replacements(rewrite) if moving else {}
            for id in moving.keys() & replacements.keys():
                held.setdefault(replacements[id], []).extend(moving[id])
            if number in self._steps:
                held.setdefault(rewrite.stands_for.get(rewrite.root, rewrite.root), []).append(number)
        self._step = step
        return held


def _replacements(rewrite: Rewrite) -> dict[int, int]:
    """For each node that a rewrite touched, the node that takes its place. The result takes that of inner nodes."""
    result = rewrite.stands_for.get(rewrite.root)
    return {**(dict.fromkeys(rewrite.matched, result) if result else {}), **rewrite.stands_for, **successors(rewrite)}
