"""Columns of integers that numpy computes and Python reads."""

from __future__ import annotations

from array import array
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import numpy as np


def plain(numbers: np.ndarray) -> array[int]:
    """Its items are Python's own integers, as in a list, and yet none is made or freed until it is read."""
    return array("q", numbers.astype(np.int64, copy=False).tobytes())


def mask_of(ids: Collection[int], size: int) -> np.ndarray:
    mask = np.zeros(size, bool)
    mask[np.fromiter(ids, np.int64, len(ids))] = True
    return mask


def resized(column: np.ndarray, size: int) -> np.ndarray:
    """A copy of a column that is indexed by id, cut or filled up with zeros."""
    copy = np.zeros(size, column.dtype)
    copy[: len(column)] = column[:size]
    return copy


class Numbering(Mapping[int, int]):
    """A number from 0 up for each of these ids, which keep their order."""

    def __init__(self, ids: np.ndarray, numbers: np.ndarray, size: int) -> None:
        self.ids = plain(ids)
        #: By id, with -1 for those that have none.
        self.column = np.full(size, -1)
        self.column[ids] = numbers
        self._numbers = self.column.data

    def get(self, id: int, default: Any = None) -> Any:
        return number if 0 <= id < len(self._numbers) and (number := self._numbers[id]) >= 0 else default

    def values(self) -> array[int]:  # type: ignore[override]
        return plain(self.column[np.asarray(self.ids)])

    def __getitem__(self, id: int) -> int:
        if (number := self.get(id)) is None:
            raise KeyError(id)
        return number

    def __contains__(self, id: object) -> bool:
        return isinstance(id, int) and self.get(id) is not None

    def __iter__(self) -> Iterator[int]:
        return iter(self.ids)

    def __len__(self) -> int:
        return len(self.ids)
