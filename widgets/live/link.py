"""The link between a session and a kernel's threads."""

from __future__ import annotations

import gc
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Protocol

from passlens.engine.errors import PasslensError
from passlens.engine.ir.collector import PAUSE
from passlens.engine.view.events import Change
from passlens.engine.view.jobs import Task
from passlens.engine.view.panels.view import View
from passlens.engine.view.session import Session
from passlens.widgets.live.cell_rules import CellRules

_TICK = 0.25  # seconds


class Listener(Protocol):
    def show(self, changes: Change) -> None:
        """Called with the session locked, after a burst of changes, and at each tick with none."""

    def publish(self) -> None:
        """Called next, without the lock, because it runs the user's observers."""


class Link:
    """Cells, browser messages and finished jobs each come on a thread of their own, and take turns at the session."""

    def __init__(self) -> None:
        self.session = Session()
        self._cell_rules = CellRules()
        #: The session's views of the graph that a browser shows. The first view exists before any browser does.
        self.views_in_use: list[View] = []
        self.listeners: list[Listener] = []
        self.lock = threading.RLock()
        self._pending = Change(0)
        self._woken = threading.Event()
        self._closed = False
        self.session.changed.connect(self._note)
        self.session.jobs.wake = self._woken.set
        self._pump = threading.Thread(target=self._keep_up, name="passlens link", daemon=True)
        self._pump.start()

    @contextmanager
    def turn(self) -> Iterator[Session]:
        """The session, to read or to change. The listeners then hear what has changed."""
        with self.lock, PAUSE.held():
            if self._closed:
                raise PasslensError("this widget is closed, and has let go of its model")
            yield self.session
            changes, self._pending = self._pending, Change(0)
            for listener in list(self.listeners):
                listener.show(changes)
            if self._pending:
                self._woken.set()
            PAUSE.hold(self, self.session.jobs.running(Task.MOMENT, Task.FIGURES))
        for listener in list(self.listeners):
            listener.publish()

    def wait(self, until: Callable[[Session], bool] = lambda _: False) -> None:
        """Block until this holds or all work has ended. The browser is answered meanwhile."""
        while True:
            with self.lock:
                self._follow_rules()
                self.session.jobs.quiet_until = 0
                self.session.poll()
                if until(self.session) or not self.session.jobs.running():
                    break
            time.sleep(0.01)
        with self.turn():
            return

    def close(self) -> None:
        """Stop the work and free the model, though a notebook's `Out` may hold the widget for good."""
        self._closed = True
        self._woken.set()
        if self._pump is not threading.current_thread():
            self._pump.join()
        with self.lock:
            self.session.close()
            self.session, self._cell_rules, self.views_in_use = Session(), CellRules(), []
        PAUSE.hold(self, False)
        gc.collect()  # a session is full of cycles, and its weights are too large to wait

    def _note(self, change: Change) -> None:
        self._pending |= change

    def _follow_rules(self) -> None:
        self.session.follow_rule_files()
        self._cell_rules.reload_if_redefined(self.session)

    def _keep_up(self) -> None:
        while not self._closed:
            woken = self._woken.wait(_TICK)
            self._woken.clear()
            try:
                with self.turn() as session:
                    self._follow_rules()
                    if woken or session.jobs.status:
                        session.poll()
            except Exception as error:  # no cell is there to show it
                with self.lock:
                    self.session.messages.fail(error)
