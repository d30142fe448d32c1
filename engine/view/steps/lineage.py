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
            id = _heirs(rewrite).get(id)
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
        self._run, self._steps, self._step = run, steps, 0
        self._held: dict[int, list[int]] = {}

    def at(self, step: int) -> dict[int, list[int]]:
        """It holds until the next call."""
        if step < self._step:
            self._step, self._held = 0, {}
        held = self._held
        for number, rewrite in enumerate(self._run.trace[self._step : step], self._step + 1):
            moving = {id: held.pop(id) for id in rewrite.before if id in held}
            heirs = _heirs(rewrite) if moving else {}
            for id in moving.keys() & heirs.keys():
                held.setdefault(heirs[id], []).extend(moving[id])
            if number in self._steps:
                held.setdefault(rewrite.stands_for.get(rewrite.root, rewrite.root), []).append(number)
        self._step = step
        return held


def _heirs(rewrite: Rewrite) -> dict[int, int]:
    """An inner node of the pattern lives on in the rewrite's result."""
    result = rewrite.stands_for.get(rewrite.root)
    return {**(dict.fromkeys(rewrite.matched, result) if result else {}), **rewrite.stands_for, **successors(rewrite)}
