"""What a crosscheck found."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from passlens.engine.debug.verifying.reproducer import Candidate, Reproducer, write_reproducer
from passlens.engine.debug.verifying.verdict import Verdict
from passlens.engine.errors import PasslensError
from passlens.engine.ir import Ref


@dataclass(frozen=True, repr=False)
class Crosscheck:
    """The result of a crosscheck, in which the executor's values are the expected ones.

    It is true if a node is named.
    """

    #: Who was compared with the executor.
    subject: str
    verdict: Verdict
    #: The first node that is computed differently, and the verdict on the values that it gives.
    node: Ref | None = None
    effect: Verdict | None = None
    candidates: Callable[[], Iterator[Candidate]] | None = None

    def __bool__(self) -> bool:
        return self.node is not None

    def reproducer(self, folder: str | os.PathLike[str]) -> Reproducer:
        """Write the few nodes that show the fault, their inputs and the command. The command is run to make sure."""
        if self.candidates is None:
            raise PasslensError("no node is computed differently, so there is nothing to reproduce")
        return write_reproducer(self.candidates(), folder)

    def __repr__(self) -> str:
        if self.node is None:
            return f"{self.subject} against the executor: {self.verdict}"
        return f"{self.subject} first computes {self.node} differently; {self.effect}"
