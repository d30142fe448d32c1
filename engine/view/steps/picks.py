"""Two ways to name a node: by the side of the diff that is on show, or by any step of the run."""

from __future__ import annotations

from typing import NamedTuple

#: The two sides of a step: the module before it, and the module after it.
BEFORE, AFTER = 0, 1


class Pick(NamedTuple):
    """A node of one side."""

    side: int
    id: int

    def __str__(self) -> str:
        return f"{self.side}:{self.id}"

    @classmethod
    def parse(cls, text: str) -> list[Pick]:
        """From the argument of a command: `1:17`, or for several nodes `1:17,18`."""
        side, _, ids = text.partition(":")
        return [cls(int(side), int(id)) for id in ids.split(",")]

    @classmethod
    def parse_first(cls, text: str) -> Pick:
        return cls.parse(text)[0]


class Spot(NamedTuple):
    """A node at a step."""

    step: int
    id: int
