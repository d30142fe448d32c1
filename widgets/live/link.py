"""The link between a session and a kernel's threads."""

from __future__ import annotations

import gc
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Protocol

from passlens.engine.errors import PasslensError
from passlens.engine.ir.garbage_collection import PAUSE
from passlens.engine.view.events import Change
from passlens.engine.view.jobs import Task
from passlens.engine.view.panels.view import CanvasView
from passlens.engine.view.session import Session
from passlens.widgets.live.cell_rules import CellRules

_TICK = 0.25  # seconds
_GESTURE_WAITS = 0.02  # seconds
#: Held while a trait changes and its observers run. A `link` breaks if another thread changes the trait meanwhile.
#: All widgets share it, since links may join any two. It is taken before a session's lock.
PUBLISHING = threading.RLock()


class Listener(Protocol):
    """A widget, as its link sees it."""

    def show(self, changes: Change) -> None:
        """Called with the session locked, after a burst of changes, and at each tick with none."""

    def update_still(self) -> None:
        """Bring the picture that it leaves in the notebook up to date."""

    def allow_saving(self) -> None:
        """Tell its views that every listener's picture is up to date, so the notebook may be saved."""

    def publish(self) -> None:
        """Called last, with `PUBLISHING` and without the lock, because it runs the user's observers."""


class KernelLink:
    """Owns a widget's session. Cells, browser messages and finished jobs each have a thread, and take turns at it."""

    def __init__(self) -> None:
        self.session = Session()
        self._cell_rules = CellRules()
        #: The session's views of the graph that a browser shows. The first view exists before any browser does.
        self.views_in_use: list[CanvasView] = []
        self.listeners: list[Listener] = []
        #: The user has asked to save the notebook, and the browser waits for the pictures of this step.
        self.is_being_saved = False
        self.lock = threading.RLock()
        self._pending = Change(0)
        self._woken = threading.Event()
        self._closed = False
        self.session.changed.connect(self._note)
        self.session.jobs.wake = self._woken.set
        self._pump = threading.Thread(target=self._keep_up, name="passlens link", daemon=True)
        self._pump.start()

    @contextmanager
    def turn(self, is_gesture: bool = False) -> Iterator[Session]:
        """The session, to read or to change. The views and then the traits hear what has changed.

        A gesture does not wait for observers that another thread is running. The traits catch up at the next tick.
        """
        with self._publishing(_GESTURE_WAITS if is_gesture else -1), self._changing() as session:
            yield session

    @contextmanager
    def _publishing(self, patience: float) -> Iterator[None]:
        if not PUBLISHING.acquire(timeout=patience):
            yield
            return
        try:
            yield
            for listener in list(self.listeners):
                listener.publish()
        finally:
            PUBLISHING.release()

    @contextmanager
    def _changing(self) -> Iterator[Session]:
        with self.lock, PAUSE.held():
            if self._closed:
                raise PasslensError("this widget is closed; make a new one to open the model again")
            yield self.session
            changes, self._pending = self._pending, Change(0)
            for listener in list(self.listeners):
                listener.show(changes)
            if self.is_being_saved and self.session.has_arrived:
                self._prepare_saving()
            if self._pending:
                self._woken.set()
            PAUSE.hold(self, self.session.jobs.running(Task.MOMENT, Task.FIGURES))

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
            self.session = Session()
            self._cell_rules = CellRules()
            self.views_in_use = []
        PAUSE.hold(self, False)
        gc.collect()  # a session is full of cycles, and its weights are too large to wait

    def _prepare_saving(self) -> None:
        self.is_being_saved = False
        for listener in self.listeners:
            listener.update_still()
        for listener in self.listeners:
            listener.allow_saving()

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
                with self._changing() as session:
                    self._follow_rules()
                    if woken or session.jobs.status:
                        session.poll()
                with self._publishing(0):
                    pass
            except Exception as error:  # no cell is there to show it
                with self.lock:
                    self.session.messages.fail(error)
