"""Writing the elements of tensors into files, for every format."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sized
from contextlib import suppress
from typing import IO

import numpy as np

from passlens.engine.ir import Array, Tensor, dtypes
from passlens.engine.ir.packing import packed

_PAGE = 4096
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
    pieces = list(pieces)
    if hasattr(os, "posix_fallocate"):
        with suppress(OSError):  # it only makes the writes faster, by a third on ext4
            os.posix_fallocate(file.fileno(), file.tell(), sum(map(len, pieces)))
    for piece in pieces:
        if isinstance(piece, TensorBytes):
            write_tensor(file, piece.tensor)
        else:
            file.write(piece)  # type: ignore[call-overload]


def _row_major(array: Array) -> Array:
    if array.ndim != 2 or array.flags.c_contiguous or not array.flags.f_contiguous:
        return np.ascontiguousarray(array)
    copy = np.empty(array.shape, array.dtype)
    width = max(_STRIP, _PAGE // len(array))
    for start in range(0, array.shape[1], width):
        copy[:, start : start + width] = array[:, start : start + width]
    return copy
