"""The inspector: its tabs, and the page that is open. Pages are made off the owning thread."""

from __future__ import annotations

from typing import TYPE_CHECKING

from passlens.engine.view.events import Change
from passlens.engine.view.pages.page import Page
from passlens.engine.view.tabs import PAGES

if TYPE_CHECKING:
    from passlens.engine.view.session import Session

_PATIENCE = 0.015  # seconds


class Inspector:
    def __init__(self, session: Session) -> None:
        self._session = session
        self.tab = "rewrite"
        self.page = Page()

    @property
    def tabs(self) -> dict[str, str]:
        return PAGES.titles(self._session.focus, self.tab)

    def show(self, tab: str) -> None:
        if PAGES[tab] is not PAGES[self.tab]:
            self.tab, self.page = tab, Page()
        self.refresh()
        self._session.emit(Change.VIEW | Change.PAGE)

    def on_change(self, change: Change) -> None:
        if change & (Change.MOMENT | PAGES[self.tab].follows):
            self.refresh()

    def refresh(self) -> None:
        if focus := self._session.focus:
            make = PAGES[self.tab].make
            self._session.jobs.start("page", "", lambda _: make(focus), self._arrived, self._failed, patience=_PATIENCE)

    def _arrived(self, page: Page) -> None:
        self.page = page
        self._session.emit(Change.PAGE)

    def _failed(self, error: Exception) -> None:
        self._session.fail(error)
        self._arrived(Page("This page cannot be made", str(error)))
