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


class Port(NamedTuple):
    """One result or one operand of a node. A weight is named by its reader, whose lineage outlives it."""

    is_operand: bool = False
    position: int = 0


class Probe(NamedTuple):
    """A value of a node of one side."""

    pick: Pick
    port: Port = Port()

    def __str__(self) -> str:
        return f"{self.pick}:{self.port.is_operand:d}:{self.port.position}"

    @classmethod
    def parse(cls, text: str) -> Probe:
        side, id, is_operand, position = map(int, text.split(":"))
        return cls(Pick(side, id), Port(bool(is_operand), position))
