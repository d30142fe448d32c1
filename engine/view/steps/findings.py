"""What has been found out about a run."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from passlens.engine.analysis.amounts import Amount
    from passlens.engine.debug.run import Run
    from passlens.engine.debug.verifying.finding import Finding
    from passlens.engine.debug.verifying.verdict import Verdict

#: The peak after each step is measured unasked for modules up to this many nodes.
_PEAKS_UNASKED = 20_000
VERDICT_ROLES = {"exact": "good", "within tolerance": "good", "not checked": "warning", "differs": "bad"}


class Findings(NamedTuple):
    """What is known of a run so far."""

    finding: Finding | None = None
    #: The peak of memory at each step where it was measured.
    peaks: Mapping[int, Amount] = {}
    #: The step that was profiled, and the seconds that each of its nodes took.
    timings: tuple[int, Mapping[int, float]] | None = None
    #: Whether the peaks are being measured, or will be once the run has ended.
    awaits_peaks: bool = False

    @property
    def verdicts(self) -> Mapping[int, Verdict]:
        return {} if self.finding is None else self.finding.verdicts


def peaks_are_cheap(run: Run) -> bool:
    return len(run.start.nodes) <= _PEAKS_UNASKED
