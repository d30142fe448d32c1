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
from passlens.engine.view.events import Action, Change
from passlens.engine.view.session import Session
from passlens.widgets.live.cell_rules import CellRules

_TICK = 0.25  # seconds


class Listener(Protocol):
    def show(self, changes: Change) -> None:
        """Called with the session locked, after a burst of changes, and at each tick with none."""

    def publish(self) -> None:
        """Called next, without the lock, because it runs the user's observers."""


class KernelSession(Session):
    #: What last went wrong, for the cell that asked for the work to raise.
    failure: BaseException | None = None

    def fail(self, error: BaseException, actions: tuple[Action, ...] = ()) -> None:
        self.failure = error
        super().fail(error, actions)


class Link:
    """Cells, browser messages and finished jobs each come on a thread of their own, and take turns at the session."""

    def __init__(self) -> None:
        self.session = KernelSession()
        self._cell_rules = CellRules()
        self.listeners: list[Listener] = []
        self._lock = threading.RLock()
        self._pending = Change(0)
        self._woken = threading.Event()
        self._closed = False
        self.session.changed.connect(self._note)
        self.session.jobs.wake = self._woken.set
        self._pump = threading.Thread(target=self._keep_up, name="passlens link", daemon=True)
        self._pump.start()

    @contextmanager
    def turn(self) -> Iterator[KernelSession]:
        """The session, to read or to change. The listeners then hear what has changed."""
        with self._lock, PAUSE.held():
            if self._closed:
                raise PasslensError("this widget is closed, and has let go of its model")
            yield self.session
            changes, self._pending = self._pending, Change(0)
            for listener in list(self.listeners):
                listener.show(changes)
            if self._pending:
                self._woken.set()
            PAUSE.hold(self, any(map(self.session.jobs.running, ("moment", "figures"))))
        for listener in list(self.listeners):
            listener.publish()

    def wait(self, until: Callable[[Session], bool] = lambda _: False) -> None:
        """Block until this holds or all work has ended. The browser is answered meanwhile."""
        while True:
            with self._lock:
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
        with self._lock:
            self.session.close()
            self.session = KernelSession()
        PAUSE.hold(self, False)
        gc.collect()  # a session is full of cycles, and its weights are too large to wait

    def _note(self, change: Change) -> None:
        self._pending |= change

    def _follow_rules(self) -> None:
        self.session.rules.reload_if_saved()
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
                with self._lock:
                    self.session.fail(error)
