"""The search box: its query, the hits at the step on show, and going from one to the next."""

from __future__ import annotations

from typing import TYPE_CHECKING

from passlens.engine.view.events import Change
from passlens.engine.view.steps.picks import AFTER, Pick, Spot
from passlens.engine.view.steps.query import Hits, search

if TYPE_CHECKING:
    from passlens.engine.view.session import Session

_PATIENCE = 0.08  # seconds


class Search:
    def __init__(self, session: Session) -> None:
        self._session = session
        self.query = ""
        self.hits: Hits | None = None
        self.ids: frozenset[int] = frozenset()

    def on_change(self, change: Change) -> None:
        if Change.MOMENT in change and self.query:
            self._look()

    def clear(self) -> None:
        self.query, self.hits, self.ids = "", None, frozenset()

    def set_query(self, query: str) -> None:
        session, self.query = self._session, query.strip()
        self._look()
        if self.query or session.inspector.tab == "hits":
            session.inspector.show("hits" if self.query else "node")
        session.emit(Change.VIEW)

    def go(self, direction: int) -> None:
        """To the next hit after the selection, or the one before."""
        if self.hits is None:
            return
        session, (_, nodes, vanished, steps, _) = self._session, self.hits
        if nodes:
            here = next((nodes.index(pick.id) for pick in session.selection if pick.id in self.ids), min(-direction, 0))
            session.select([Pick(AFTER, nodes[(here + direction) % len(nodes)])], reveal=True)
        elif steps:
            ahead = [step for step in steps if (step - session.step) * direction > 0] or steps
            session.seek(ahead[min(direction, 0)])
        elif vanished:
            session.visit(Spot(vanished[0][0] - 1, vanished[0][1]), vanished[0][0])

    def _look(self) -> None:
        moment, query = self._session.moment, self.query
        if moment and query:
            self._session.jobs.start("search", "", lambda _: search(moment, query), self._found, patience=_PATIENCE)
        else:
            self._session.jobs.drop("search")
            self._found(None)

    def _found(self, hits: Hits | None) -> None:
        self.hits, self.ids = hits, frozenset(hits.nodes if hits else ())
        self._session.emit(Change.SEARCH)
