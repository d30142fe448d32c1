"""The search: its query, and the hits at the step on show."""

from __future__ import annotations

from passlens.engine.view.events import Change, Evented
from passlens.engine.view.jobs import Jobs, Task
from passlens.engine.view.models.playhead import Playhead
from passlens.engine.view.steps.query import Hits, search

_PATIENCE = 0.08  # seconds


class Search(Evented):
    """The search query, and its hits at the current step."""

    def __init__(self, jobs: Jobs, playhead: Playhead) -> None:
        self._jobs = jobs
        self._playhead = playhead
        self.query = ""
        self.hits: Hits | None = None
        self.ids: frozenset[int] = frozenset()
        playhead.changed.connect(self._on_change)

    def set_query(self, query: str) -> None:
        self.query = query.strip()
        self._refresh()
        self.changed.emit(Change.VIEW)

    def _on_change(self, change: Change) -> None:
        if Change.MOMENT in change and self.query:
            self._refresh()

    def _refresh(self) -> None:
        moment, query = self._playhead.moment, self.query
        if moment and query:
            self._jobs.start(Task.SEARCH, "", lambda _: search(moment, query), self._found, patience=_PATIENCE)
        else:
            self._jobs.drop(Task.SEARCH)
            self._found(None)

    def _found(self, hits: Hits | None) -> None:
        self.hits = hits
        self.ids = frozenset(hits.nodes if hits else ())
        self.changed.emit(Change.SEARCH)
