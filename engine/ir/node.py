"""Nodes, and the scopes that they live in."""

from __future__ import annotations

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

from passlens.engine.ir.operator import Operator
from passlens.engine.ir.types import Type

#: The id that stands for an omitted optional operand. Real ids start at 1.
ABSENT = 0
NO_ANNOTATIONS: Mapping[str, Any] = MappingProxyType({})


class Scope:
    """A function body or a branch.

    Constants, globals and global functions belong to no scope, and are visible in all.
    """

    __slots__ = ("depth", "jump", "parent")

    def __init__(self, parent: Scope | None) -> None:
        self.parent = parent
        self.depth: int = parent.depth + 1 if parent else 0
        #: A skew-binary jump pointer to an ancestor. Continuations nest scopes as deep as a program is long.
        self.jump: Scope = parent or self
        if parent and parent.depth - parent.jump.depth == parent.jump.depth - parent.jump.jump.depth:
            self.jump = parent.jump.jump

    def at_depth(self, depth: int) -> Scope:
        """The scope of that depth around this one, or this one if it is no deeper."""
        scope = self
        while scope.depth > depth and scope.parent:
            scope = scope.jump if scope.jump.depth >= depth else scope.parent
        return scope


def encloses(outer: Scope | None, inner: Scope | None) -> bool:
    """Whether a node of `outer` may be read from `inner`."""
    return outer is None or outer is inner or (inner is not None and inner.at_depth(outer.depth) is outer)


class Node(NamedTuple):
    """One immutable node of a program. Its id in the module always stands for the same value."""

    op: Operator
    inputs: tuple[int, ...]
    type: Type
    scope: Scope | None
    #: The node's name in the file, and the name of its result. Either may be empty or taken twice.
    name: str = ""
    value_name: str = ""
    span: str = ""
    #: Strings, numbers and tuples of them. On a function these are its attributes, such as `primitive`.
    annotations: Mapping[str, Any] = NO_ANNOTATIONS
    #: Its place in the `running_order` of its scope, if it was moved. 0 leaves that to its id.
    turn: float = 0

    @property
    def labels(self) -> dict[str, Any]:
        """The fields that a copy keeps, as keywords for `Builder.add`."""
        return {"name": self.name, "value_name": self.value_name, "span": self.span, "annotations": self.annotations}

    def describe(self, id: int) -> str:
        """The node as messages name it."""
        kind = {"Const": "constant", "Var": "input"}.get(self.op.name, self.op.label)
        return f"{kind} {self.name or self.value_name or f'%{id}'}"
