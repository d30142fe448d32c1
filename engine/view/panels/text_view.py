"""The Text view: the module's IR text, or that before and after a step side by side."""

from __future__ import annotations

from passlens.engine.view.drawing.text.pairs import Fold, Pair, text_diff
from passlens.engine.view.drawing.text.rows import TextRow, text_rows
from passlens.engine.view.events import Change, Evented
from passlens.engine.view.jobs import Jobs, Task
from passlens.engine.view.models.display import Display
from passlens.engine.view.models.playhead import Playhead
from passlens.engine.view.steps.timeline import Moment

_PATIENCE = 0.08  # seconds


class TextView(Evented):
    """The text of the step on show, while the mode is Text."""

    def __init__(self, jobs: Jobs, playhead: Playhead, display: Display) -> None:
        self._jobs = jobs
        self._playhead = playhead
        self._display = display
        self._entries: list[Pair | Fold] = []
        #: The rows, and the number of letters for which they were laid out.
        self._rows: tuple[list[TextRow], int] = [], 0
        #: The folds that were opened at this step.
        self.opened: frozenset[int] = frozenset()
        self._of: Moment | None = None
        playhead.arrived.connect(self._refresh)
        display.mode_changed.connect(self._refresh)

    def rows(self, columns: int) -> list[TextRow]:
        """For a view that is so many letters wide."""
        if self._rows[1] != columns:
            self._rows = text_rows(self._entries, columns), columns
        return self._rows[0]

    def unfold(self, start: int) -> None:
        self.opened |= {start}
        self._make()

    def _refresh(self) -> None:
        if (moment := self._playhead.moment) is self._of:
            return
        self._of = moment if self._display.mode == "text" else None  # an old one would keep its model in memory
        self.opened = frozenset()
        self._make()

    def _make(self) -> None:
        moment, opened = self._of, self.opened
        if moment:
            self._jobs.start(Task.TEXT, "", lambda _: text_diff(moment, opened), self._arrived, patience=_PATIENCE)

    def _arrived(self, entries: list[Pair | Fold]) -> None:
        self._entries = entries
        self._rows = [], 0
        self.changed.emit(Change.TEXT)
