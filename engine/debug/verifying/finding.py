"""The result of verifying a run."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from passlens.engine.debug.recording.recording import Step
from passlens.engine.debug.verifying.reproducer import Reproducer, Witness, reproduce_step
from passlens.engine.debug.verifying.verdict import Verdict
from passlens.engine.errors import PasslensError
from passlens.engine.execute.feeds import Feed
from passlens.engine.ir import Ref

if TYPE_CHECKING:
    from passlens.engine.debug.verifying.losses.report import Precision


@dataclass(frozen=True, repr=False)
class Finding:
    """The result of verifying a run: the verdicts, and the step at fault. It is true if there is such a step."""

    #: The verdict on the run as a whole.
    verdict: Verdict
    #: The verdict on each rewrite alone, by step.
    verdicts: Mapping[int, Verdict]
    step: Step | None = None
    witness: Witness | None = None
    #: If the step is another tool's work, the first node of its result that goes wrong.
    node: Ref | None = None
    #: In a run with edits, `step` as a step of the rewrites between two of them. The witness fits that run.
    step_as_checked: Step | None = None
    #: If the step is another tool's and lowers precision, what that costs. `node` is then the layer at fault, if any.
    precision: Precision | None = None

    def __bool__(self) -> bool:
        return self.step is not None

    @property
    def feed(self) -> Feed | None:
        """The inputs that show the fault."""
        return self.witness and self.witness.feed

    @property
    def is_drift(self) -> bool:
        """No rewrite is wrong, but their rounding adds up, and `step` takes the sum past the tolerance."""
        return self.step is not None and not self.verdicts[self.step.number].differs

    def reproducer(self, folder: str | os.PathLike[str]) -> Reproducer:
        """Write the few nodes that show the fault, their inputs and the command. The command is run to make sure."""
        if self.step is None:
            raise PasslensError("there is no culprit, so there is nothing to reproduce")
        if self.witness is None:
            raise PasslensError(f"the culprit is the edit {self.step}, and only a rewrite can be cut out of its model")
        return reproduce_step(self.step_as_checked or self.step, self.witness, self.is_drift, folder, self.node)

    def __repr__(self) -> str:
        if self.step is None:
            return f"no culprit; {self.verdict}"
        if self.precision:
            return f"{self.step} lowers the precision: {self.precision}"
        if self.is_drift:
            return f"rounding adds up, and passes the tolerance at {self.step}; {self.verdict}"
        return f"{self.step}{f', from {self.node} on' if self.node else ''}; {self.verdicts[self.step.number]}"
