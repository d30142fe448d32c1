"""The record of a rewrite, and a cursor that moves along a list of them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from passlens.engine.ir.module import Header, Module, is_counted
from passlens.engine.ir.node import Node


class Rewrite(NamedTuple):
    """One committed transaction. `before` and `after` have the same ids; None means that there was no node."""

    rule: str
    #: The node at which the rule fired.
    root: int
    before: Mapping[int, Node | None]
    after: Mapping[int, Node | None]
    #: For each value that was replaced, the id that holds it now. That is often its own id.
    stands_for: Mapping[int, int]
    #: For each new node that is another version of an old one, such as a Conv with new weights, the old id.
    derived_from: Mapping[int, int]
    #: The nodes that the rule took in. New nodes that stand for no old value come from these.
    matched: tuple[int, ...]
    header_before: Header
    header_after: Header

    @property
    def added(self) -> list[int]:
        return [id for id, node in self.before.items() if node is None]

    @property
    def removed(self) -> list[int]:
        return [id for id, node in self.after.items() if node is None]

    @property
    def node_delta(self) -> int:
        return sum(map(is_counted, self.after.values())) - sum(map(is_counted, self.before.values()))


class Cursor:
    """A private copy of a module that can move to any step of a trace. The trace may still be growing."""

    def __init__(self, module: Module, trace: Sequence[Rewrite], step: int = 0) -> None:
        self.module = module.copy()
        self.step = step
        self._trace = trace

    def seek(self, step: int) -> Module:
        """Move to `step`, at the cost of the rewrites in between. The module is changed in place and returned."""
        if not 0 <= step <= len(self._trace):
            raise IndexError(f"there is no step {step}; the last is {len(self._trace)}")
        while self.step < step:
            self.module.redo(self._trace[self.step])
            self.step += 1
        while self.step > step:
            self.step -= 1
            self.module.undo(self._trace[self.step])
        return self.module
