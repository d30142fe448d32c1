"""The inspector: its tabs, and the page that is open. Pages are made off the owning thread."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from passlens.engine.view.events import Change
from passlens.engine.view.pages.page import Page

if TYPE_CHECKING:
    from passlens.engine.view.session import Session

TABS = {"node": "Node", "rewrite": "Rewrite", "why": "Why not", "live": "Live", "rules": "Rules", "hits": "Hits"}
#: What makes each page stale, beside another moment.
_DEPENDS_ON = {
    "node": Change.SELECTION,
    "rewrite": Change.FINDINGS,
    "why": Change.SELECTION,
    "live": Change.SELECTION,
    "rules": Change.FINDINGS,
    "hits": Change.SEARCH,
}
_PATIENCE = 0.015  # seconds


class Inspector:
    def __init__(self, session: Session) -> None:
        self._session = session
        self.tab = "rewrite"
        self.page = Page()

    @property
    def tabs(self) -> dict[str, str]:
        """Those that have something to say."""
        hidden = {"rules": self._session.rules.loaded is None, "hits": not self._session.search.query}
        return {name: title for name, title in TABS.items() if name == self.tab or not hidden.get(name)}

    def show(self, tab: str) -> None:
        if tab != self.tab:
            self.tab, self.page = tab, Page()
        self.refresh()
        self._session.emit(Change.VIEW | Change.PAGE)

    def on_change(self, change: Change) -> None:
        if change & (Change.MOMENT | _DEPENDS_ON[self.tab]):
            self.refresh()

    def maker(self) -> Callable[[], Page]:
        """A function that makes the open page from what holds now, on any thread."""
        from passlens.engine.view.pages import node as node_page
        from passlens.engine.view.pages import rewrite as rewrite_page
        from passlens.engine.view.pages import why as why_page

        session, moment = self._session, self._session.moment
        assert moment
        pick = next(iter(session.selection), None)
        match self.tab:
            case "rewrite" if moment.diff:
                return partial(rewrite_page.rewrite_page, moment, session.inquiry.findings)
            case "node" if pick:
                return partial(node_page.node_page, moment, pick)
            case "why":
                return partial(why_page.why_page, moment, pick)
            case "live":
                return partial(node_page.live_page, moment, pick)
            case "rules":
                return partial(why_page.rules_page, moment, session.rules.loaded)
            case "hits":
                return session.search.page
        return partial(node_page.model_page, moment)

    def refresh(self) -> None:
        if self._session.moment:
            make = self.maker()
            self._session.jobs.start("page", "", lambda _: make(), self._arrived, patience=_PATIENCE)

    def _arrived(self, page: Page) -> None:
        self.page = page
        self._session.emit(Change.PAGE)
