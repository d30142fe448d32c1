"""What the user is told: the notice on show, and the log."""

from __future__ import annotations

import time
import traceback
from collections import deque

from psygnal import Signal

from passlens.engine.errors import Cancelled, ModelError, PasslensError
from passlens.engine.view.events import Action, Change, Evented, Notice

HINT = Notice("Press s to step to the next rewrite, and n to skip to the next pass.")
_LONGEST_NOTICE = 600  # letters
_LOG_ENTRIES = 200


class Messages(Evented):
    """The current notice, and the log of all of them."""

    failed = Signal(BaseException)

    def __init__(self) -> None:
        self.notice: Notice | None = None
        self.log: deque[str] = deque(maxlen=_LOG_ENTRIES)
        #: Whether the log can be shown, which it cannot before a model is open.
        self.offers_log = False

    def say(self, notice: Notice | None) -> None:
        self.notice = notice and notice._replace(text=notice.text[:_LONGEST_NOTICE])
        if notice and notice is not HINT:
            self.note(notice.text)
        self.changed.emit(Change.NOTICE)

    def note(self, text: str) -> None:
        self.log.append(f"{time.strftime('%H:%M:%S')}  {text}")

    def fail(self, error: BaseException, actions: tuple[Action, ...] = ()) -> None:
        cause: BaseException | None = error
        while isinstance(cause, PasslensError):
            cause = cause.__cause__
        if cause is not None and not isinstance(cause, OSError) and not isinstance(error, ModelError):
            self.note("".join(traceback.format_exception(cause)))
            actions += (Action("Traceback", "chart", "log"),) if self.offers_log else ()
        is_expected = isinstance(error, PasslensError | OSError)
        text = str(error) if is_expected else f"passlens itself failed: {type(error).__name__}: {error}"
        self.say(Notice(text, "warning" if isinstance(error, Cancelled) else "bad", actions))
        self.failed.emit(error)
