"""Where the boxes of the whole graph stood at each step that has been on show."""

from __future__ import annotations

from collections.abc import Hashable

from passlens.engine.debug.diff import successors
from passlens.engine.debug.run import Run
from passlens.engine.view.drawing.layout.in_place import Arrangement

_KEPT_STEPS = 500


class LayoutHistory:
    """A step starts from its own earlier places, and then from those of the step that was just left."""

    def __init__(self) -> None:
        self._run: Run | None = None
        #: For each step, its layout's own table, which grows as blocks come into view. The last is the latest.
        self._steps: dict[int, dict[int, Arrangement]] = {}

    def forget(self) -> None:
        self._steps.clear()

    def keep(self, run: Run, step: int, arrangements: dict[int, Arrangement]) -> None:
        if run is not self._run:
            self._run, self._steps = run, {}
        self._steps.pop(step, None)
        self._steps[step] = arrangements
        if len(self._steps) > _KEPT_STEPS:
            del self._steps[next(iter(self._steps))]

    def at(self, run: Run, step: int) -> list[Arrangement]:
        """A jump to a new step has none: so much changes that a fresh layout reads better."""
        if run is not self._run or not self._steps:
            return []
        own, left = list(self._steps.get(step, {}).values()), next(reversed(self._steps))
        if abs(step - left) != 1:
            return own
        pairs = [pair for pair in successors(run.trace[min(step, left)]).items() if pair[0] != pair[1]]
        heirs: dict[Hashable, Hashable] = dict(pairs if step > left else ((new, old) for old, new in pairs))
        # A survivor often takes the id of a node that went, and is not to take its place as well.
        heirs = {id: f"gone {id}" for id in heirs.values()} | heirs
        return own + [each.renamed(heirs) for each in self._steps[left].values()]
