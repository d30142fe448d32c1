"""A file that stays open, so that the weights in it can be read when they are needed.

It is read and never memory-mapped: a mapped file that is truncated kills the process, and one that is overwritten
changes arrays in use. Here each read is followed by a check that the file is still as it was.
"""

from __future__ import annotations

import errno
import io
import os
import time
import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import IO, TypeAlias

import numpy as np

from passlens.engine.errors import FileChanged, ModelError

#: Windows cannot replace a file that is open, so there a file is read whole.
CAN_STAY_OPEN = hasattr(os, "preadv")

_WINDOW = 1 << 12
_COPIED_AT_ONCE = 1 << 20
# A model may have a file for each weight, and a process may have as few as 256 open. Further ones are opened per read.
_MAX_OPEN = 128
# File times advance in ticks. A write in the same tick as the one before it would not show.
_TICK_NS = 20_000_000

_kept_open: weakref.WeakSet[OpenFile] = weakref.WeakSet()


class OpenFile:
    """The bytes that a file had when it was opened. Reading gives exactly those, or raises `FileChanged`.

    Deleting the file, or renaming another onto it, does no harm, since the open file lives on without a name.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.name = os.fspath(path)
        self._path = os.path.realpath(path)
        self._kept: int | None = None
        self._window = 0, memoryview(b"")
        self._has_changed = False
        descriptor = os.open(path, os.O_RDONLY)
        self._status = os.fstat(descriptor)
        self._was_named = True
        if len(_kept_open) < _MAX_OPEN:
            self._kept = descriptor
            _kept_open.add(self)
            weakref.finalize(self, os.close, descriptor)
        else:
            os.close(descriptor)
        if 0 <= (age := time.time_ns() - self._status.st_ctime_ns) < _TICK_NS:
            time.sleep((_TICK_NS - age) / 1e9)

    def __len__(self) -> int:
        return self._status.st_size

    def __getitem__(self, part: slice) -> memoryview:
        """As a slice of a memoryview. Short ones that follow each other share a read."""
        start, end, _ = part.indices(self._status.st_size)
        first, window = self._window
        if first <= start and end <= first + len(window):
            return window[start - first : max(start, end) - first]
        if end - start > _WINDOW:
            return self.read(start, end - start)
        window = self.read(start, min(_WINDOW, len(self) - start))
        self._window = start, window
        return window[: max(end - start, 0)]

    def read(self, start: int, length: int) -> memoryview:
        try:
            buffer = np.empty(length, np.uint8).data  # numpy asks for huge pages, which halves the time
        except MemoryError as error:
            raise ModelError(f"cannot read {length:,} bytes of {self.name}: they do not fit in memory") from error
        self.read_into(buffer, start)
        return buffer.toreadonly()

    def read_into(self, buffer: memoryview, start: int) -> None:
        def fill(descriptor: int) -> bool:
            done = 0
            while done < len(buffer) and (count := os.preadv(descriptor, [buffer[done:][: 1 << 30]], start + done)):
                done += count
            return done == len(buffer)

        if not self._checked(fill):
            raise self._changed()

    def copy_to(self, file: IO[bytes], start: int, length: int) -> None:
        """Write a part to `file`, through a buffer that stays in the cache.

        That takes half the time of `copy_file_range`, since a weight seldom starts at a page in either file.
        """
        buffer = np.empty(min(length, _COPIED_AT_ONCE), np.uint8).data
        for done in range(0, length, _COPIED_AT_ONCE):
            self.read_into(part := buffer[: length - done], start + done)
            file.write(part)

    def is_hole(self, start: int, length: int) -> bool:
        """Whether the file system stores nothing for a part, which then is all zeros."""
        if self._status.st_blocks * 512 >= len(self):
            return False

        def has_no_data(descriptor: int) -> bool:
            try:
                return os.lseek(descriptor, start, os.SEEK_DATA) >= start + length
            except OSError as error:
                return error.errno == errno.ENXIO  # no data follows

        return self._checked(has_no_data)

    def check(self) -> None:
        """Raise `FileChanged` unless the bytes can still be read."""
        self._checked(bool)

    def _checked(self, read: Callable[[int], bool]) -> bool:
        """Call `read` with a descriptor. The check comes afterwards, so it also sees a write during the read."""
        descriptor = self._kept
        try:
            if descriptor is None:
                descriptor = os.open(self._path, os.O_RDONLY | os.O_NONBLOCK)
            result = read(descriptor)
            if self._has_changed or not self._is_intact(os.fstat(descriptor)):
                raise self._changed()
            return result
        except OSError as error:
            raise FileChanged(f"cannot read {self.name} any more: {error.strerror}") from error
        finally:
            if self._kept is None and descriptor is not None:
                os.close(descriptor)

    def _is_intact(self, now: os.stat_result) -> bool:
        old = self._status
        if (now.st_ino, now.st_size, now.st_mtime_ns) != (old.st_ino, old.st_size, old.st_mtime_ns):
            return False
        if now.st_ctime_ns == old.st_ctime_ns:
            return True
        # `cp -p` can write other bytes under the old mtime. Only the ctime tells, but it also moves harmlessly.
        is_named = False
        with suppress(OSError):
            is_named = os.path.samestat(os.stat(self._path), now)
        is_explained = (is_named, *_bookkeeping(now)) != (self._was_named, *_bookkeeping(old))
        self._status, self._was_named = now, is_named
        return is_explained

    def _changed(self) -> FileChanged:
        self._has_changed = True
        return FileChanged(
            f"{self.name} was changed after it was opened, so its weights can no longer be read; open the model again"
        )


def _bookkeeping(status: os.stat_result) -> tuple[int, ...]:
    return status.st_nlink, status.st_mode, status.st_uid, status.st_gid


#: The bytes of a file, in memory or not. Both kinds have a length, and give a memoryview for a slice.
Bytes: TypeAlias = memoryview | OpenFile


class Stream(io.RawIOBase):
    """`Bytes` as a file object, for a library that reads only a part of them."""

    def __init__(self, data: Bytes) -> None:
        self._data, self._position = data, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        if (position := offset + (0, self._position, len(self._data))[whence]) < 0:
            raise OSError(errno.EINVAL, "a position lies before the start")
        self._position = position
        return position

    def read(self, size: int | None = -1) -> bytes:
        """No more is allocated than there is, whatever `size` a damaged file asks for."""
        part = self._data[self._position : None if size is None or size < 0 else self._position + size]
        self._position += len(part)
        return bytes(part)
