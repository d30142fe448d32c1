"""What has been found out about a run."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

from passlens.engine.rewrite import LOSSY

if TYPE_CHECKING:
    from passlens.engine.analysis.amounts import Amount
    from passlens.engine.debug.explaining.latency import Latencies, NodeTimes
    from passlens.engine.debug.run import Run
    from passlens.engine.debug.verifying.crosschecking.result import Crosscheck
    from passlens.engine.debug.verifying.finding import Finding
    from passlens.engine.debug.verifying.verdict import Verdict
    from passlens.engine.view.steps.contrast import Contrast
    from passlens.engine.view.steps.losses import RunPrecision
    from passlens.engine.view.steps.remarks import Remark

#: Peaks and remarks are computed automatically for modules of up to this many nodes.
_PEAKS_UNASKED = 20_000


class Findings(NamedTuple):
    """What is known of a run so far."""

    finding: Finding | None = None
    #: Whether the finding is of the result as an export writes it.
    is_of_export: bool = False
    remarks: tuple[Remark, ...] = ()
    #: The last crosscheck, and the step that it was of.
    crosscheck: tuple[int, Crosscheck] | None = None
    #: What lower precision costs, or would.
    precision: RunPrecision | None = None
    #: The last comparison with another run of the model.
    contrast: Contrast | None = None
    #: The peak of memory at each step where it was measured.
    peaks: Mapping[int, Amount] = {}
    #: The step that was profiled, and the seconds that each of its nodes took.
    timings: tuple[int, NodeTimes] | None = None
    latencies: Latencies | None = None
    #: Whether the peaks are being measured, or will be once the run has ended.
    awaits_peaks: bool = False
    #: How far the lowest of the peaks lies below the highest, as a share of it.
    peak_swing: float = 0
    #: The bytes of the weights at the steps between passes, which are measured with the peaks.
    weights: Mapping[int, int] = {}

    @property
    def verdicts(self) -> Mapping[int, Verdict]:
        return {} if self.finding is None else self.finding.verdicts


def role_of(verdict: Verdict) -> str:
    """A verdict's colour in the theme. Only one that left nothing unchecked is green."""
    return "good" if verdict.is_green else "bad" if verdict.differs else "warning"


def is_about_accuracy(run: Run, finding: Finding) -> bool:
    """Whether the verdict is about a loss of precision, and not about one wrong rewrite."""
    is_lossy = any(record.steps and record.fidelity is LOSSY for record in run.passes)
    return finding.precision is not None or (is_lossy and not finding)


def peaks_are_cheap(run: Run) -> bool:
    return len(run.start.nodes) <= _PEAKS_UNASKED
