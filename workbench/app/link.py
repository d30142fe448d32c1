"""The link between a session and Qt's event loop."""

from __future__ import annotations

from collections.abc import Callable

from PySide6.QtCore import QObject, Qt, QTimer, Signal

from passlens.engine.view.arguments import Argument
from passlens.engine.view.events import Change
from passlens.engine.view.session import Session

_TICK = 250  # milliseconds


class Link(QObject):
    """Connects a session to Qt. It polls on the UI thread, and refreshes each widget once per burst of changes."""

    #: A command with its argument. The window asks for an argument that is needed and missing.
    commanded = Signal(str, str)
    _woken = Signal()

    def __init__(self, session: Session, parent: QObject) -> None:
        super().__init__(parent)
        self.session = session
        self._pending = Change(0)
        self._watchers: list[tuple[Change, Callable[[], None]]] = []
        self._flusher = QTimer(self, singleShot=True, interval=0)
        self._flusher.timeout.connect(self.flush)
        self._ticker = QTimer(self, interval=_TICK)
        self._ticker.timeout.connect(self._tick)
        self._ticker.start()
        self._woken.connect(self._poll, Qt.ConnectionType.QueuedConnection)
        session.changed.connect(self._note)
        session.jobs.wake = self._woken.emit
        self._woken.emit()

    @property
    def is_flushed(self) -> bool:
        return not self._pending

    def watch(self, changes: Change, refresh: Callable[[], None]) -> None:
        """Call `refresh` now, and after each of these changes."""
        self._watchers.append((changes, refresh))
        refresh()

    def do(self, command: str, argument: Argument = "") -> None:
        self.commanded.emit(command, str(argument))

    def flush(self) -> None:
        changes = self._pending
        self._pending = Change(0)
        for watched, refresh in self._watchers:
            if watched & changes:
                refresh()

    def close(self) -> None:
        self._ticker.stop()
        self._watchers.clear()
        self.session.changed.disconnect(self._note)
        self.session.close()

    def _note(self, change: Change) -> None:
        self._pending |= change
        self._flusher.start()

    def _poll(self) -> None:
        self.session.poll()

    def _tick(self) -> None:
        self.session.follow_rule_files()
        if self.session.jobs.status:
            self.session.poll()
