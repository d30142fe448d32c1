"""A table of named things that users and the engine both add to."""

from __future__ import annotations

import sys
import traceback
from collections.abc import Callable, Iterator, Mapping
from importlib import import_module
from operator import attrgetter
from types import CodeType
from typing import Generic, NamedTuple, TypeVar

from passlens.engine.errors import PasslensError, did_you_mean

Entry = TypeVar("Entry")
Base = TypeVar("Base")

_FEW_ENTRIES = 10


class _Origin(NamedTuple):
    """One execution of a user's file or notebook cell."""

    #: The file, or the module of the cell.
    place: str
    code: CodeType


def _origin() -> _Origin | None:
    """The top-level code that is running now. None if that is a module of passlens."""
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if frame.f_code.co_name == "<module>":
            module = frame.f_globals.get("__name__", "")
            is_ours = module.startswith("passlens.")
            return None if is_ours else _Origin(frame.f_globals.get("__file__") or module, frame.f_code)
    return None


class Registry(Mapping[str, Entry], Generic[Entry]):
    """Entries by name, in the order in which they were added. A name that is taken is refused.

    Only a user's own entry is replaced, when the file or the notebook that added it runs again.
    `kind` is what messages call an entry, and `key` gives an entry's name.
    """

    def __init__(self, kind: str, key: Callable[[Entry], str] = attrgetter("name")) -> None:
        self.kind, self._key = kind, key
        self._entries: dict[str, Entry] = {}
        self._origins: dict[str, _Origin | None] = {}

    def add(self, entry: Entry) -> Entry:
        """Add an entry and return it, so that this can serve as a decorator."""
        name, origin = self._key(entry), _origin()
        old = self._origins.get(name)
        is_run_again = old and origin and old.place == origin.place and old.code is not origin.code
        if name in self._entries and not is_run_again:
            raise PasslensError(f"the {self.kind} name {name} is already taken; give the new {self.kind} another name")
        self._entries[name], self._origins[name] = entry, origin
        return entry

    def remove(self, name: str) -> None:
        del self._entries[name]

    def named(self, name: str) -> Entry:
        """The entry that a user asked for. For an unknown name, the error suggests known ones."""
        if name not in self._entries:
            choices = f"choose one of {', '.join(self._entries)}"
            hint = did_you_mean(name, self._entries, choices)
            if hint != choices and len(self) <= _FEW_ENTRIES:  # the nearest to `ort` is `onert`
                hint += f" Otherwise {choices}"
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


class ClassRegistry(Registry[type[Base]]):
    """Classes that register themselves as they are defined. Ours are those in the package `built_in`.

    A user's class may replace one only if it is the same definition run again, as in a notebook cell or a rule file.
    """

    def __init__(self, kind: str, built_in: str) -> None:
        super().__init__(kind)
        self._built_in = built_in
        self._files: dict[type, str | None] = {}

    def define(self, new: type[Base], *names: str) -> None:
        """Enter a class under each of `names`, or under none if one is taken."""
        is_ours = _is_ours(new)
        # One file may run under several module names: imported, as a script, and as a rule file.
        file = getattr(sys.modules.get(new.__module__), "__file__", None)
        if not is_ours:
            self.load_built_in()  # or the user's class would come first, and ours be refused
        for old in (self._entries[name] for name in names if name in self._entries):
            is_same_place = old.__module__ == new.__module__ or (file is not None and self._files.get(old) == file)
            if is_ours or not is_same_place or old.__name__ != new.__name__:
                owner = "passlens" if _is_ours(old) else old.__module__.removeprefix("passlens_rules_")
                raise PasslensError(
                    f"the name of the {self.kind} {new.__name__} is already taken by {old.__name__} of {owner}; "
                    f"give the new {self.kind} another name"
                )
        self._entries.update(dict.fromkeys(names, new))
        self._files[new] = file

    def load_built_in(self) -> None:
        import_module(self._built_in)


def _is_ours(kind: type) -> bool:
    return kind.__module__.startswith("passlens.")
