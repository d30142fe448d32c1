"""The inspector: its tabs, and the page that is open. Pages are made off the owning thread."""

from __future__ import annotations

from psygnal import Signal

from passlens.engine.view.events import Change, Evented
from passlens.engine.view.jobs import Jobs, Task
from passlens.engine.view.models.messages import Messages
from passlens.engine.view.models.subject import Subject
from passlens.engine.view.pages.page import Page
from passlens.engine.view.tabs import PAGES

_PATIENCE = 0.015  # seconds


class InspectorState(Evented):
    """The inspector's open tab and its page."""

    #: A page was asked for, other than that of the step, which stepping opens by itself.
    asked = Signal()

    def __init__(self, jobs: Jobs, messages: Messages, subject: Subject) -> None:
        self._jobs = jobs
        self._messages = messages
        self._subject = subject
        self.tab = "rewrite"
        self.page = Page()
        subject.changed.connect(self._on_change)

    @property
    def tabs(self) -> dict[str, str]:
        return PAGES.titles(self._subject.focus, self.tab)

    def show(self, tab: str) -> None:
        if PAGES[tab] is not PAGES[self.tab]:
            self.tab = tab
            self.page = Page()
        self._refresh()
        self.changed.emit(Change.VIEW | Change.PAGE)
        if tab != "rewrite":
            self.asked.emit()

    def _on_change(self, change: Change) -> None:
        # Pages speak of the passes and the steps to come, so the end of the run changes them too.
        if change & (Change.MOMENT | Change.ENDED | PAGES[self.tab].follows):
            self._refresh()

    def _refresh(self) -> None:
        if focus := self._subject.focus:
            make = PAGES[self.tab].make
            self._jobs.start(Task.PAGE, "", lambda _: make(focus), self._arrived, self._failed, patience=_PATIENCE)

    def _arrived(self, page: Page) -> None:
        self.page = page
        self.changed.emit(Change.PAGE)

    def _failed(self, error: Exception) -> None:
        self._messages.fail(error)
        self._arrived(Page("This page could not be shown", str(error)))
