"""When the app collects garbage. A collection holds up every thread, for most of a second on a large model."""

from __future__ import annotations

import gc
import threading
import weakref

from passlens.engine.debug.run import Run
from passlens.engine.view.jobs import Task
from passlens.engine.view.session import Session

_RUNS_PER_COLLECTION = 8
_LONG_JOBS = Task.OPEN, Task.EDIT, Task.RUN, Task.WRITE
#: The panels let go of a model when they are next painted.
_LET_GO_WITHIN = 2  # seconds


class Collector:
    """Freezes the open run out of collections. A full one happens only where it is quick, or frees much."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._run: Run | None = None
        self._is_large = False
        self._replaced = 0

    def keep_survivors(self, phase: str, _: object) -> None:
        """A callback of the collector, so that what a long job has made is looked at once.

        Being Python, it also lets the window run while a parser that is written in C builds a large document.
        """
        if phase == "stop" and (self._is_large or self._session.jobs.running(*_LONG_JOBS)):
            gc.freeze()

    def follow(self) -> None:
        session, old = self._session, self._run
        if not session.has_arrived or session.jobs.running(Task.RUN) or session.run is old:
            return
        assert session.document.timeline
        takes_long = self._is_large or session.document.timeline.is_large
        self._run, self._is_large = session.run, session.document.timeline.is_large
        self._replaced += 1
        if old is not None and (old.start is not session.run.start or self._replaced > _RUNS_PER_COLLECTION):
            self._replaced = 0
            if takes_long and old.start is not session.run.start:
                _free_later(old)
            else:
                del old
                _collect_all()
        gc.freeze()


def _collect_all() -> None:
    gc.unfreeze()
    gc.collect()
    gc.freeze()


def _free_later(run: Run) -> None:
    """Free its parts one by one, since no other thread could run while Python freed them all at once."""
    parts: list[object] = [*run.trace]
    for module in run.start, run.result:
        parts += *module.nodes.values(), *module.users.values()
    is_gone = threading.Event()
    weakref.finalize(run, is_gone.set)

    def free() -> None:
        if not is_gone.wait(_LET_GO_WITHIN):  # a cycle holds it
            _collect_all()
        while parts:
            parts.pop()

    threading.Thread(target=free, name="passlens freeing", daemon=True).start()
