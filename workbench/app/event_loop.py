"""The app's event loop, and `--screenshot`."""

from __future__ import annotations

import gc
import signal
import sys
from functools import partial
from pathlib import Path

from PySide6.QtCore import QAbstractEventDispatcher, QEventLoop, QObject, QSettings, QTimer
from PySide6.QtWidgets import QApplication

from passlens.engine.errors import PasslensError
from passlens.engine.formats import files
from passlens.engine.ir.garbage_collection import RARE_ENOUGH
from passlens.engine.view.events import Change
from passlens.engine.view.session import Session
from passlens.workbench.app.collector import Collector
from passlens.workbench.app.painting import as_png
from passlens.workbench.app.window import Window

#: Seconds for which a busy worker may keep the GIL from another thread. Painting asks for it thousands of times.
_WHILE_AWAKE, _WHILE_IDLE = 0.00005, 0.0005


def run_window(app: QApplication, session: Session, screenshot: Path | None, step: int | None) -> int:
    window = Window(session, None if screenshot else QSettings("passlens", "passlens"))
    keep_responsive(window)
    window.show()
    if screenshot:
        _wait_until_drawn(app, window, step)
        with files.writing(screenshot) as file:
            file.write(as_png(window.grab()))
        return 0
    signal.signal(signal.SIGINT, lambda *_: QTimer.singleShot(0, window.close))
    sys.excepthook = lambda _, error, __: session.messages.fail(error)
    return app.exec()


def keep_responsive(window: Window) -> None:
    """Tune the interpreter's thread switching and garbage collection for a window. It affects the whole process."""
    sys.setswitchinterval(_WHILE_IDLE)
    dispatcher = QAbstractEventDispatcher.instance()
    for event, interval in (dispatcher.awake, _WHILE_AWAKE), (dispatcher.aboutToBlock, _WHILE_IDLE):
        connection = event.connect(partial(sys.setswitchinterval, interval))
        window.destroyed.connect(partial(QObject.disconnect, connection))
    gc.set_threshold(RARE_ENOUGH)
    collector = Collector(window.session)
    gc.callbacks.append(collector.keep_survivors)
    window.destroyed.connect(lambda: gc.callbacks.remove(collector.keep_survivors))
    window.link.watch(Change.RUN | Change.PROGRESS, collector.follow)


def _wait_until_drawn(app: QApplication, window: Window, step: int | None) -> None:
    session = window.session
    while session.attempt and not window.is_drawn:
        app.processEvents(QEventLoop.ProcessEventsFlag.WaitForMoreEvents)
        failed = session.notice and session.notice.level == "bad"
        if session.notice and failed and not session.jobs.running() and not session.canvas.picture:
            raise PasslensError(session.notice.text)
    if session.attempt and step is not None and session.step != step:
        raise session.run.error or PasslensError(f"there is no step {step}; the last is {session.length:,}")
