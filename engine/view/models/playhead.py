"""The playhead: the step that was asked for, and the state of the run there."""

from __future__ import annotations

import math

from psygnal import Signal

from passlens.engine.view.events import Change, Evented
from passlens.engine.view.jobs import Jobs, Task
from passlens.engine.view.models.document import Document
from passlens.engine.view.steps.timeline import Moment

_PATIENCE = 0.1  # seconds
#: In a large model, work that takes longer than this takes much longer, and the window should not wait for it.
_PATIENCE_IF_LARGE = 0.02


class Playhead(Evented):
    """The current step, and the one that it is compared with."""

    #: Before and after `Change.MOMENT`. Models catch up at the first, so that panels are made once for each step.
    arriving = Signal()
    arrived = Signal()

    def __init__(self, jobs: Jobs, document: Document) -> None:
        self._jobs = jobs
        self._document = document
        #: The step that was asked for, and the one that it is compared with. `moment` follows them.
        self.step = self.base = 0
        self.moment: Moment | None = None
        #: A step that was asked for and that the run has yet to make.
        self.awaited: int | None = None
        document.changed.connect(self._on_change)

    def seek(self, step: int, base: int | None = None) -> None:
        """Show `step` against `base`, by default the step before. Both are kept within the run."""
        timeline = self._document.timeline
        length = self._document.length
        self.awaited = None
        if timeline is None:
            return
        step = min(max(step, 0), length)
        base = max(step - 1, 0) if base is None else min(max(base, 0), length)
        self.base, self.step = base, step = sorted((base, step))
        self._jobs.most_patience = _PATIENCE_IF_LARGE if timeline.is_large else math.inf
        self.changed.emit(Change.STEP)
        self._jobs.start(Task.MOMENT, "", lambda _: timeline.moment(step, base), self._arrive, patience=_PATIENCE)

    def seek_when_made(self, step: int) -> None:
        """Show `step`; or, if the run has yet to get there, its latest step until it does or ends."""
        self.seek(step)
        is_to_come = step > self.step and (not self._document.run.ended or self._document.length > self.step)
        self.awaited = step if is_to_come else None

    def catch_up(self) -> None:
        """Go to the awaited step, if the run has made it by now."""
        if self.awaited is not None and self.awaited <= self._document.length:
            self.seek(self.awaited)

    def _on_change(self, change: Change) -> None:
        if Change.RUN in change:
            self._jobs.drop(Task.MOMENT, Task.FIGURES)
        if Change.ENDED in change and self.awaited is not None:
            self.seek(self.awaited)

    def _arrive(self, moment: Moment) -> None:
        self.moment = moment
        is_announced = False
        self.arriving.emit()

        def measured(_: None) -> None:
            if is_announced:
                self.changed.emit(Change.FINDINGS)

        self._jobs.start(Task.FIGURES, "", lambda _: moment.measure(), measured, patience=_PATIENCE)
        is_announced = True
        self.changed.emit(Change.MOMENT)
        self.arrived.emit()
