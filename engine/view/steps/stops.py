"""A breakpoint, as the front ends name it."""

from __future__ import annotations

from typing import Literal, NamedTuple

_UNNAMED = {"mismatch": "a mismatch", "peak": "a rising peak", "rewrite": "any rewrite"}


class Stop(NamedTuple):
    """A breakpoint. That on a node has the node's key as its `name`."""

    kind: Literal["pass", "rule", "node", "mismatch", "peak", "rewrite"]
    name: str = ""

    def __str__(self) -> str:
        return _UNNAMED.get(self.kind) or f"{self.kind} {self.name}"
