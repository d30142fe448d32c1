"""Elements as files store them: in row-major order, and several to a byte if they are narrower than one."""

from __future__ import annotations

import math

import numpy as np

from passlens.engine.ir import dtypes
from passlens.engine.ir.dtypes import Array, DType


def packed(array: Array) -> bytes:
    """The elements in row-major order. Those under 8 bits share bytes, the first in the lowest bits."""
    if (bits := dtypes.bits(array.dtype)) >= 8:
        return array.tobytes()
    codes = np.ascontiguousarray(array).reshape(-1).view(np.uint8) & (1 << bits) - 1
    return _regrouped(codes, bits, 8)[: dtypes.stored_bytes(array.dtype, array.size)].tobytes()


def unpacked(data: bytes | memoryview, dtype: DType, shape: tuple[int, ...]) -> Array:
    """The inverse of `packed`. It is a view, unless numpy has to give each element a byte of its own."""
    if (bits := dtypes.bits(dtype)) >= 8:
        return np.frombuffer(data, dtype).reshape(shape)
    return _regrouped(np.frombuffer(data, np.uint8), 8, bits)[: math.prod(shape)].view(dtype).reshape(shape)


def _regrouped(codes: Array, old: int, new: int) -> Array:
    """A stream of numbers of `old` bits as one of `new` bits, with zeros after its end."""
    period = math.lcm(old, new)
    rows = np.pad(codes, (0, -len(codes) % (period // old))).reshape(-1, period // old)
    words: Array = np.zeros(len(rows), np.uint8 if period == 8 else np.uint32)
    for at, column in enumerate(rows.T):
        words |= column.astype(words.dtype) << at * old
    parts = [(words >> shift & (1 << new) - 1).astype(np.uint8) for shift in range(0, period, new)]
    return np.stack(parts, 1).reshape(-1)
