"""A large table with a few changes, made at the cost of the changes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TypeVar

K = TypeVar("K")
V = TypeVar("V")


class Amended(Mapping[K, V]):
    """A shared `table` seen through some `changes`, without editing it. A value of None takes its key out."""

    def __init__(self, table: Mapping[K, V], changes: Mapping[K, V | None]) -> None:
        self._table: Mapping[K, V] = table._table if isinstance(table, Amended) else table
        self._changes: Mapping[K, V | None] = {**table._changes, **changes} if isinstance(table, Amended) else changes
        if len(self._changes) ** 2 > 16 * len(self._table):  # by now they cost more to carry than to merge
            merged = {**self._table, **self._changes}
            self._table = {key: value for key, value in merged.items() if value is not None}
            self._changes = {}

    def __getitem__(self, key: K) -> V:
        if (value := self._changes[key] if key in self._changes else self._table[key]) is None:
            raise KeyError(key)
        return value

    def __iter__(self) -> Iterator[K]:
        return filter(self.__contains__, {**self._table, **self._changes})

    def __len__(self) -> int:
        return sum(1 for _ in self)
