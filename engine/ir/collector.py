"""Holding off the garbage collector. A model or a step makes so many objects that it would take half of the time.

It is made rare and never switched off, since the holds of several threads may overlap for good. A script or a kernel is
the user's, so it is left as it was found.
"""

from __future__ import annotations

import gc
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_OBJECTS_PER_COLLECTION = 200_000


class _Pause:
    """It lasts while any thread has a hold on it."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._holders: set[object] = set()
        #: The user's threshold, while ours stands in its place. 0 is theirs for never collecting.
        self._found: int | None = None

    def hold(self, holder: object, is_held: bool) -> None:
        with self._lock:
            (self._holders.add if is_held else self._holders.discard)(holder)
            if self._holders and self._found is None:
                self._found = gc.get_threshold()[0]
                gc.set_threshold(self._found and max(self._found, _OBJECTS_PER_COLLECTION))
            elif not self._holders and self._found is not None:
                gc.set_threshold(self._found)
                self._found = None

    @contextmanager
    def held(self) -> Iterator[None]:
        holder = object()
        try:
            self.hold(holder, True)
            yield
        finally:
            self.hold(holder, False)


PAUSE = _Pause()
