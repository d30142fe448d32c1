"""Arrays that are computed one block at a time, so that looking at a large tensor never copies it."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeAlias

import numpy as np

from passlens.engine.ir import Array, Quantisation, dtypes

Index: TypeAlias = tuple[int, ...]
Block: TypeAlias = tuple[int | slice, ...]

BLOCK_ELEMENTS = 1 << 20


class Elements(NamedTuple):
    """A shape, and a function that reads any block of it."""

    shape: tuple[int, ...]
    read: Callable[[Block], Array]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def at(self, index: Index) -> Array:
        return self.read(index)

    def unravel(self, position: int) -> Index:
        """The index of the element at a position in row-major order."""
        return tuple(map(int, np.unravel_index(position, self.shape)))

    def blocks(self) -> Iterator[tuple[int, Array]]:
        """All the elements in row-major order, as flat arrays of bounded size, each with the position of its first."""
        shape, position = self.shape, 0
        if self.size <= BLOCK_ELEMENTS:
            yield 0, self.read(()).ravel()
            return
        axis = next(axis for axis in range(len(shape)) if math.prod(shape[axis + 1 :]) <= BLOCK_ELEMENTS)
        rows = BLOCK_ELEMENTS // math.prod(shape[axis + 1 :])
        for leading in np.ndindex(shape[:axis]):
            for start in range(0, shape[axis], rows):
                block = self.read((*leading, slice(start, start + rows))).ravel()
                yield position, block
                position += block.size


def stored(array: Array) -> Elements:
    """The elements as they are, with narrow types widened to ones that numpy can compute with."""
    return Elements(array.shape, lambda block: as_numpy_type(array[(*block, ...)]))


def real(array: Array, quant: Quantisation) -> Elements:
    """The real numbers that quantised elements stand for."""
    along = () if quant.axis is None else (-1,) + (1,) * (array.ndim - quant.axis - 1)
    scale, zero_point = (
        np.broadcast_to(np.array(each, np.float32).reshape(along), array.shape)
        for each in (quant.scale, quant.zero_point)
    )

    def read(block: Block) -> Array:
        return np.asarray((np.asarray(array[block]).astype(np.float32) - zero_point[block]) * scale[block])

    return Elements(array.shape, read)


def difference(before: Elements, after: Elements) -> Elements:
    """After less before. It is 0 where both are the same NaN or infinity, and 1 where two strings differ."""

    def read(block: Block) -> Array:
        old, new = before.read(block), after.read(block)
        if not (is_numeric(old) and is_numeric(new)):
            return np.asarray(old != new, np.float64)
        with np.errstate(all="ignore"):
            change = np.array(np.subtract(new, old, dtype=np.float64))
        is_same = (old == new) | ((old != old) & (new != new))
        # float64 cannot tell large integers apart.
        return np.where(is_same, 0.0, np.where(change == 0, np.where(new > old, 1.0, -1.0), change))

    return Elements(after.shape, read)


def is_numeric(array: Array) -> bool:
    """Whether its elements have an order and a mean, which strings and complex numbers lack."""
    return array.dtype.kind in "biuf"


def index_text(index: Index) -> str:
    return f"[{', '.join(map(str, index))}]"


def exact_text(element: Array) -> str:
    """One element, in the fewest digits that tell it from every other of its type."""
    text = repr(element.item()) if element.dtype == dtypes.STRING else str(element[()])
    return "NaN" if text == "nan" else text


def as_numpy_type(array: Array) -> Array:
    """The array, widened if its type is one that numpy lacks, such as bfloat16 or int4."""
    if array.dtype.type.__module__ == "numpy":
        return array
    return array.astype(np.float32 if dtypes.is_float(array.dtype) else np.int8)
