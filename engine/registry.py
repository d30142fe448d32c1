"""A table of named things that users and the engine both add to."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from operator import attrgetter
from typing import Generic, TypeVar

from passlens.engine.errors import PasslensError, did_you_mean

Entry = TypeVar("Entry")


class Registry(Mapping[str, Entry], Generic[Entry]):
    """Entries by name, in the order in which they were added. A name is given once, so nothing replaces an entry.

    `kind` is what messages call an entry, and `key` gives an entry's name.
    """

    def __init__(self, kind: str, key: Callable[[Entry], str] = attrgetter("name")) -> None:
        self.kind, self._key = kind, key
        self._entries: dict[str, Entry] = {}

    def add(self, entry: Entry) -> Entry:
        """Add an entry and return it, so that this can serve as a decorator."""
        name = self._key(entry)
        if name in self._entries:
            raise PasslensError(f"the {self.kind} name {name} is already taken; give the new {self.kind} another name")
        self._entries[name] = entry
        return entry

    def remove(self, name: str) -> None:
        del self._entries[name]

    def named(self, name: str) -> Entry:
        """The entry that a user asked for. For an unknown name, the error suggests known ones."""
        if name not in self._entries:
            hint = did_you_mean(name, self._entries, f"choose one of {', '.join(self._entries)}")
            raise PasslensError(f"there is no {self.kind} called {name}; {hint}")
        return self._entries[name]

    def __getitem__(self, name: str) -> Entry:
        return self._entries[name]

    def __contains__(self, name: object) -> bool:
        return name in self._entries

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    def __repr__(self) -> str:
        return f"<{self.kind} registry: {', '.join(self._entries)}>"
