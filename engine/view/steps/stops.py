"""A breakpoint, as the front ends name it."""

from __future__ import annotations

from typing import Literal, NamedTuple

_UNNAMED = {"mismatch": "a mismatch", "peak": "a rising peak", "rewrite": "any rewrite"}


class Stop(NamedTuple):
    """A breakpoint. For one on a node, `name` is the node's key."""

    kind: Literal["pass", "rule", "node", "mismatch", "peak", "rewrite"]
    name: str = ""

    def __str__(self) -> str:
        return _UNNAMED.get(self.kind) or f"{self.kind} {self.name}"
