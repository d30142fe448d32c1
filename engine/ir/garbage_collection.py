"""Pausing the garbage collector, which would take half of the time while a model is read or a step is made.

It is made rare and never switched off, since the holds of several threads may overlap for good. A script or a kernel is
the user's, so it is left as it was found.
"""

from __future__ import annotations

import gc
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_OBJECTS_PER_COLLECTION = 200_000
#: A threshold that is this high is left alone. A window sets it, since it cannot wait for a longer collection.
RARE_ENOUGH = 50_000


class _Pause:
    """A pause of the collector, which lasts while any thread holds it."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._holders: set[object] = set()
        #: The user's own threshold, saved while ours is set. 0 means that they had switched collection off.
        self._found: int | None = None

    def hold(self, holder: object, is_held: bool) -> None:
        with self._lock:
            (self._holders.add if is_held else self._holders.discard)(holder)
            if self._holders and self._found is None:
                self._found = gc.get_threshold()[0]
                gc.set_threshold(_OBJECTS_PER_COLLECTION if 0 < self._found < RARE_ENOUGH else self._found)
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
