"""Taking turns until none changes the module. A turn is a sweep of rules, or a whole pass."""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Callable, Hashable, Sequence
from enum import Enum
from typing import TypeVar

from passlens.engine.errors import PassError
from passlens.engine.ir import Module

T = TypeVar("T")

_CHANGES_PER_NODE = 20
_CHANGES_AT_ONE_PLACE = 100


class Strategy(Enum):
    """What the driver does after a turn has changed the module."""

    #: Go on down the list, and then through all of it again.
    SATURATE = "saturate"
    #: Go back to the first turn, so that earlier ones take priority.
    RESTART = "restart"
    #: Go round the list, and stop on coming back to the last that changed anything. Each must finish its own work.
    CYCLE = "cycle"
    #: Go on down the list, and stop at its end.
    ONCE = "once"


def drive(turns: Sequence[T], take: Callable[[T], bool], strategy: Strategy) -> None:
    """Call `take` on the turns until the strategy is done. `take` returns whether it changed the module."""
    position, left = 0, len(turns)
    while left:
        changed = take(turns[position])
        position, left = (position + 1) % len(turns), left - 1
        if changed and strategy is Strategy.RESTART:
            position, left = 0, len(turns)
        elif changed and strategy is Strategy.SATURATE:
            left = -position % len(turns) + len(turns)
        elif changed and strategy is Strategy.CYCLE:
            left = len(turns) - 1


class Budget:
    """Stops rules or passes that undo each other, and names them. `kind` is "rule" or "pass"."""

    def __init__(self, module: Module, kind: str) -> None:
        self._module, self._kind = module, kind
        self._size = self._smallest = len(module.nodes)
        self._left = 1000 + _CHANGES_PER_NODE * self._size
        self._changes: Counter[Hashable] = Counter()
        self._recent: deque[str] = deque(maxlen=40)

    def spend(self, name: str, place: Hashable) -> None:
        """Count a change that the rule or pass `name` has just made."""
        before, self._size = self._size, len(self._module.nodes)
        if self._size < self._smallest:  # progress, so what came before was no cycle
            self._smallest = self._size
            self._changes.clear()
        self._left -= 1
        self._changes[place] += 1
        self._recent.append(name)
        if self._left < 0 or (self._changes[place] > _CHANGES_AT_ONE_PLACE and self._size >= before):
            names, kind = sorted(set(self._recent)), self._kind
            blame = f"the {kind} {name} keeps firing" if len(names) == 1 else f"{' and '.join(names)} undo each other"
            raise PassError(f"stopped, because {blame}; a {kind} must refuse what it has already done")
