"""Writing the elements of tensors into files, for every format."""

from __future__ import annotations

import io
import os
import threading
from collections.abc import Callable, Iterable, Sized
from contextlib import suppress
from itertools import accumulate
from typing import IO

import numpy as np

from passlens.engine.ir import Array, Tensor, dtypes
from passlens.engine.ir.allocator import keep_freed_memory
from passlens.engine.ir.packing import packed

_PAGE = 4096
_LARGE_FILE = 16 << 20
# Copying a transposed matrix so many columns at a time stays in the cache, and is several times faster.
_STRIP = 32


def write_tensor(file: IO[bytes], tensor: Tensor) -> None:
    """Write the elements of a tensor of numbers: dense, row-major, little-endian, and packed if under 8 bits.

    That takes `len(TensorBytes(tensor))` bytes. A weight that is still in its file is copied from file to file.
    """
    if tensor.stored:
        tensor.stored.file.copy_to(file, tensor.stored.offset, tensor.nbytes)
    elif dtypes.bits(tensor.dtype) < 8:
        file.write(packed(tensor.array))
    else:
        for array in tensor.chunks() if tensor.is_derived_by_rows else [tensor.array]:
            file.write(_row_major(array).reshape(-1).view(np.uint8).data)


class TensorBytes:
    """The bytes of a tensor, as a piece of a file. They are not made until they are written."""

    def __init__(self, tensor: Tensor) -> None:
        self.tensor = tensor

    def __len__(self) -> int:
        return dtypes.stored_bytes(self.tensor.dtype, self.tensor.size)


def write_pieces(file: IO[bytes], pieces: Iterable[Sized]) -> None:
    """Write pieces that are each bytes or `TensorBytes`."""
    pieces, start = list(pieces), file.tell()
    starts = list(accumulate(map(len, pieces), initial=start))
    if starts[-1] - start < _LARGE_FILE or not isinstance(file, io.BufferedRandom) or not hasattr(os, "pwrite"):
        for piece in pieces:
            _write_piece(file, piece)
        return
    file.flush()
    keep_freed_memory()
    with suppress(OSError, AttributeError):  # it only makes the writes faster, by a third on ext4
        os.posix_fallocate(file.fileno(), start, starts[-1] - start)
    _in_two_threads(lambda at: _write_piece(_FileAt(file.fileno(), starts[at]), pieces[at]), len(pieces))  # type: ignore[arg-type]
    file.seek(starts[-1])


def _write_piece(file: IO[bytes], piece: Sized) -> None:
    if isinstance(piece, TensorBytes):
        write_tensor(file, piece.tensor)
    else:
        file.write(piece)  # type: ignore[call-overload]


class _FileAt:
    """A position of its own in a file that another thread writes too."""

    def __init__(self, descriptor: int, position: int) -> None:
        self._descriptor, self._position = descriptor, position

    def write(self, data: bytes | memoryview) -> None:
        left = memoryview(data).cast("B")
        while left:
            count = os.pwrite(self._descriptor, left[: 1 << 30], self._position)
            left, self._position = left[count:], self._position + count


def _in_two_threads(work: Callable[[int], None], count: int) -> None:
    """One can read or derive a weight while the other writes. The first failure stops both, and is raised."""
    numbers, failures = iter(range(count)), list[BaseException]()

    def take_turns() -> None:
        try:
            while not failures and (number := next(numbers, None)) is not None:
                work(number)
        except BaseException as error:
            failures.append(error)

    (helper := threading.Thread(target=take_turns)).start()
    take_turns()
    helper.join()
    if failures:
        raise failures[0]


def _row_major(array: Array) -> Array:
    if array.ndim != 2 or array.flags.c_contiguous or not array.flags.f_contiguous:
        return np.ascontiguousarray(array)
    copy = np.empty(array.shape, array.dtype)
    width = max(_STRIP, _PAGE // len(array))
    for start in range(0, array.shape[1], width):
        copy[:, start : start + width] = array[:, start : start + width]
    return copy
