"""The app's real window, for the benchmarks that drive it."""

from __future__ import annotations

import gc
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from PySide6.QtCore import QEventLoop, Qt

from passlens.engine.view.session import Session
from passlens.workbench.app.event_loop import keep_responsive
from passlens.workbench.app.preflight import application
from passlens.workbench.app.window import Window


@contextmanager
def shown() -> Iterator[tuple[Session, Callable[..., float]]]:
    """A session in a window, and a function that times an action until its result is painted.

    Unless that is to be `whole`, it need have only its picture: a large model's indices and bytes follow later.
    """
    gc.set_threshold(200_000, 20, 50)  # as the command does
    app, session = application(needs_screen=False), Session()
    app.setEffectEnabled(Qt.UIEffect.UI_General, False)  # a fade starts once the step is drawn
    window = Window(session)
    keep_responsive(window)
    window.show()

    def has_picture() -> bool:
        picture = session.canvas.picture
        is_made = picture is not None and picture.after.snapshot.step == session.step
        return is_made and window.link.is_flushed and not window.graph.canvas.is_stale

    def timed(action: Callable[..., object], *arguments: object, whole: bool = True) -> float:
        began = time.perf_counter()
        action(*arguments)
        window.link.flush()
        app.processEvents()
        while not (window.is_drawn if whole else has_picture()):
            app.processEvents(QEventLoop.ProcessEventsFlag.WaitForMoreEvents)
        return time.perf_counter() - began

    yield session, timed
    window.close()
