"""A store of arrays that spills to disk."""

from __future__ import annotations

import math
import os
import tempfile
from contextlib import ExitStack
from functools import cached_property
from typing import IO

import numpy as np

from passlens.engine.errors import PasslensError
from passlens.engine.ir import Array, DType

#: The bytes that stay in memory.
ROOM = 256 << 20


class SpillStore(ExitStack):
    """Arrays by id, for the length of a `with` block.

    Those that do not fit in memory go to a nameless temporary file.
    """

    def __init__(self) -> None:
        super().__init__()
        self._room = ROOM
        self._held: dict[int, Array] = {}
        self._filed: dict[int, tuple[int, DType, tuple[int, ...]]] = {}
        self.callback(self._held.clear)

    @cached_property
    def _file(self) -> IO[bytes]:
        return self.enter_context(tempfile.TemporaryFile(buffering=0))

    def __setitem__(self, id: int, array: Array) -> None:
        if array.nbytes <= self._room:
            self._held[id], self._room = array, self._room - array.nbytes
            return
        try:
            self._filed[id] = self._file.seek(0, os.SEEK_END), array.dtype, array.shape
            np.ascontiguousarray(array).tofile(self._file)
        except OSError as error:
            raise PasslensError(f"{tempfile.gettempdir()} has no room for the model's inner values: {error}") from error

    def __getitem__(self, id: int) -> Array:
        if id in self._held:
            return self._held[id]
        offset, dtype, shape = self._filed[id]
        self._file.seek(offset)
        return np.fromfile(self._file, dtype, math.prod(shape)).reshape(shape)
