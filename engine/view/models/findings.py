"""What has been found out about the run on show: verdicts, remarks, peaks and timings. It goes with that run."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from passlens.engine.debug.run import Run
from passlens.engine.ir.faults import first_fault
from passlens.engine.view.events import Action, Change, Evented, Notice
from passlens.engine.view.jobs import Job, Jobs, Task
from passlens.engine.view.models.document import Document
from passlens.engine.view.models.messages import Messages
from passlens.engine.view.steps.findings import Findings, peaks_are_cheap
from passlens.engine.view.steps.judging import Judging
from passlens.engine.view.steps.remarks import Remark, remarks_on
from passlens.engine.view.steps.weights import weights_around_passes

if TYPE_CHECKING:
    from passlens.engine.debug.explaining.latency import Latencies
    from passlens.engine.debug.verifying.crosschecking.result import Crosscheck
    from passlens.engine.debug.verifying.feeds.inputs import Inputs
    from passlens.engine.debug.verifying.finding import Finding
    from passlens.engine.view.steps.contrast import Contrast
    from passlens.engine.view.steps.losses import RunPrecision

_OF_ONE_RUN = (
    Task.INPUTS, Task.OUTCOME, Task.VERIFY, Task.CROSSCHECK, Task.REMARKS, Task.CONTRAST, Task.PEAKS, Task.TIMINGS,
    Task.LATENCY, Task.PRECISION,
)  # fmt: skip


class RunFindings(Evented):
    """Holds the `Findings` of the run on show, and starts the jobs that add to them."""

    def __init__(self, jobs: Jobs, messages: Messages, document: Document) -> None:
        self._jobs = jobs
        self._messages = messages
        self._document = document
        self.known = Findings()
        #: What the model is fed. None stands for seeded inputs.
        self.inputs: Inputs = None
        self.judging = Judging()
        #: The topics of the remarks that have been announced for this model.
        self._announced: set[str] = set()
        self._was_asked = False
        self._when_verified: Callable[[Finding], None] = lambda _: None
        document.changed.connect(self._on_change)
        document.opened.connect(self._forget)

    @property
    def is_verdict_wanted(self) -> bool:
        """Whether the user has asked for a verdict on this run, or has said how to verify."""
        is_stated = self.inputs is not None or self.judging != Judging()
        return is_stated or self._was_asked or self.known.finding is not None

    def of(self, run: Run) -> Findings:
        """The findings of `run`. They are empty for a replaced run, which stays on show for a moment."""
        return self.known if run is self._document.run else Findings()

    def use_inputs(self, inputs: Inputs) -> None:
        """Set the inputs, and drop the verdicts that were reached on others."""
        self.inputs = inputs
        self._jobs.drop(Task.VERIFY, Task.CROSSCHECK, Task.LATENCY, Task.PRECISION)
        self._update(self.known._replace(finding=None, crosscheck=None, latencies=None, precision=None))

    def use_judging(self, judging: Judging) -> None:
        """Set the judge and the tolerance, and drop the verdicts that were reached with others."""
        self.judging = judging
        self.use_inputs(self.inputs)

    def take(self, finding: Finding | None, is_of_export: bool = False) -> None:
        self._update(self.known._replace(finding=finding, is_of_export=is_of_export))

    def take_crosscheck(self, step: int, found: Crosscheck) -> None:
        self._update(self.known._replace(crosscheck=(step, found)))

    def take_precision(self, found: RunPrecision) -> None:
        self._update(self.known._replace(precision=found))

    def take_contrast(self, found: Contrast) -> None:
        self._update(self.known._replace(contrast=found))

    def verify(self, then: Callable[[Finding], None]) -> None:
        """Check the outputs and every rewrite, once the run has ended. Asking again does not begin again."""
        run = self._document.run
        self._when_verified = then
        self._was_asked = True

        def found(finding: Finding) -> None:
            self.take(finding)
            self._when_verified(finding)
            if not peaks_are_cheap(run):
                self._find_remarks()

        def start() -> None:
            work = partial(run.culprit, self.inputs, **self.judging.checking)
            if not self._jobs.running(Task.VERIFY):
                self._jobs.start(Task.VERIFY, "Verifying", lambda job: work(job.report), found)

        self._document.afterwards(start)

    def measure_peaks(self, again: bool = False) -> None:
        run, dims, order = self._document.run, self._document.dims, self._document.order
        if (self.known.peaks or self._jobs.running(Task.PEAKS)) and not again:
            return

        def measure(job: Job) -> Findings:
            job.unit = "step"
            peaks = run.peaks(dims, order)
            peaks.moves(job.report)
            known = {0: peaks[0]} | peaks.known
            sizes = [peak.known for peak in known.values()]
            swing = (max(sizes) - min(sizes)) / max(*sizes, 1)
            return Findings(peaks=known, peak_swing=swing, weights=weights_around_passes(run))

        def measured(found: Findings) -> None:
            known = self.known._replace(peaks=found.peaks, peak_swing=found.peak_swing, weights=found.weights)
            self._update(known._replace(awaits_peaks=False))

        def failed(error: Exception) -> None:
            measured(Findings())
            self._messages.fail(error)

        self._update(self.known._replace(peaks={}, awaits_peaks=True))
        self._document.afterwards(lambda: self._jobs.start(Task.PEAKS, "Measuring memory", measure, measured, failed))

    def measure_time(self, step: int) -> None:
        """Profile the nodes of a step."""
        work = partial(self._document.run.profile, self.inputs, self.judging.judge, step)
        self._jobs.start(
            Task.TIMINGS,
            "Timing",
            lambda _: work(),
            lambda found: self._update(self.known._replace(timings=(step, found))),
        )

    def measure_latency(self) -> None:
        work = partial(self._document.run.latencies, self.inputs, self.judging.judge)

        def measured(found: Latencies) -> None:
            self._update(self.known._replace(latencies=found))

        self._document.afterwards(
            lambda: self._jobs.start(Task.LATENCY, "Timing", lambda job: work(job.report), measured)
        )

    def _on_change(self, change: Change) -> None:
        is_cheap = peaks_are_cheap(self._document.run)
        if Change.RUN in change:
            self._jobs.drop(*_OF_ONE_RUN)
            self.known = Findings(awaits_peaks=is_cheap)
            self._was_asked = False
        if Change.ENDED in change and is_cheap:
            self.measure_peaks()
            self._find_remarks()

    def _find_remarks(self) -> None:
        run = self._document.run
        if not run.error and not first_fault(run.start):
            self._jobs.start(Task.REMARKS, "", lambda _: tuple(remarks_on(run)), self._remarked)

    def _remarked(self, remarks: tuple[Remark, ...]) -> None:
        """Keep the remarks. Announce each warning once per model, unless that would hide a verdict or a failure."""
        self._update(self.known._replace(remarks=remarks))
        notice = self._messages.notice
        new = [remark for remark in remarks if remark.is_warning and remark.topic not in self._announced]
        if new and (notice is None or notice.level == "accent"):
            self._announced |= {remark.topic for remark in new}
            more = f" (and {len(new) - 1:,} more)" if len(new) > 1 else ""
            self._messages.say(Notice(new[0].text + more, "warning", (Action("Details", "tab", "verdict"),)))

    def _forget(self) -> None:
        """Reset the judge and the tolerance, since what suited one model must not pass another."""
        self.judging = Judging()
        self._announced = set()

    def _update(self, known: Findings) -> None:
        self.known = known
        self.changed.emit(Change.FINDINGS)
