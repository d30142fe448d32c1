"""Kernels: the primitive functions that fusion makes. A call of one counts as one node, and its body as none."""

from __future__ import annotations

from collections.abc import Iterable

from passlens.engine.ir.annotations import PRIMITIVE
from passlens.engine.ir.node import Node, Scope
from passlens.engine.ir.structure import Fn


class KernelBodies:
    """The scopes inside the primitive functions among `nodes`. It is false if there are none."""

    def __init__(self, nodes: Iterable[Node]) -> None:
        self._inside: dict[Scope | None, bool] = {
            node.op.scope: True for node in nodes if isinstance(node.op, Fn) and PRIMITIVE.of(node)
        }
        self._exist = bool(self._inside)
        self._inside[None] = False

    def __bool__(self) -> bool:
        return self._exist

    def __contains__(self, scope: Scope | None) -> bool:
        unknown = []
        while scope is not None and scope not in self._inside:
            unknown.append(scope)
            scope = scope.parent
        self._inside.update(dict.fromkeys(unknown, self._inside[scope]))
        return self._inside[scope]
