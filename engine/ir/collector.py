"""Holding off the garbage collector. A model or a step makes so many objects that it would take half of the time.

The command line raises its thresholds instead, but a script or a kernel is the user's, and is left as it was found.
"""

from __future__ import annotations

import gc
import threading
from collections.abc import Iterator
from contextlib import contextmanager


class _Pause:
    """It lasts while any thread has a hold on it."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._holders: set[object] = set()
        self._was_enabled = False

    def hold(self, holder: object, is_held: bool) -> None:
        with self._lock:
            if is_held:
                self._was_enabled |= gc.isenabled()
                self._holders.add(holder)
                gc.disable()
            else:
                self._holders.discard(holder)
            if self._was_enabled and not self._holders:
                self._was_enabled = False
                gc.enable()

    @contextmanager
    def held(self) -> Iterator[None]:
        holder = object()
        try:
            self.hold(holder, True)
            yield
        finally:
            self.hold(holder, False)


PAUSE = _Pause()
