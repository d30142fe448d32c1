"""What has been found out about the run on show: verdicts, the culprit, peaks and timings. It goes with that run."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

from passlens.engine.debug.run import Run
from passlens.engine.view.events import Change, Evented
from passlens.engine.view.jobs import Job, Jobs, Task
from passlens.engine.view.models.document import Document
from passlens.engine.view.models.messages import Messages
from passlens.engine.view.steps.findings import Findings, peaks_are_cheap
from passlens.engine.view.steps.snapshot import Snapshot

if TYPE_CHECKING:
    from passlens.engine.analysis.amounts import Amount
    from passlens.engine.debug.verifying.feeds.inputs import Inputs
    from passlens.engine.debug.verifying.finding import Finding


class RunFindings(Evented):
    def __init__(self, jobs: Jobs, messages: Messages, document: Document) -> None:
        self._jobs, self._messages, self._document = jobs, messages, document
        self.known = Findings()
        #: What the model is fed. None stands for seeded inputs.
        self.inputs: Inputs = None
        self._when_verified: Callable[[Finding], None] = lambda _: None
        document.changed.connect(self._on_change)

    def of(self, run: Run) -> Findings:
        """Nothing is known of an earlier run, whose step is on show until the playhead has arrived in this one."""
        return self.known if run is self._document.run else Findings()

    def use_inputs(self, inputs: Inputs) -> None:
        """Verdicts on other inputs no longer count."""
        self.inputs = inputs
        self._jobs.drop(Task.VERIFY)
        self.take(None)

    def take(self, finding: Finding | None) -> None:
        self._update(self.known._replace(finding=finding))

    def verify(self, then: Callable[[Finding], None]) -> None:
        """Check the outputs and every rewrite, once the run has ended. Asking again does not begin again."""
        run, self._when_verified = self._document.run, then

        def found(finding: Finding) -> None:
            self.take(finding)
            self._when_verified(finding)

        def start() -> None:
            inputs = self.inputs
            if not self._jobs.running(Task.VERIFY):
                self._jobs.start(Task.VERIFY, "Verifying", lambda job: run.culprit(inputs, job.report), found)

        self._document.afterwards(start)

    def measure_peaks(self, again: bool = False) -> None:
        run, dims = self._document.run, self._document.dims
        if (self.known.peaks or self._jobs.running(Task.PEAKS)) and not again:
            return

        def measure(job: Job) -> Mapping[int, Amount]:
            job.unit, peaks = "step", run.peaks(dims)
            peaks.moves(job.report)
            return {0: peaks[0]} | peaks.known

        def measured(peaks: Mapping[int, Amount]) -> None:
            self._update(self.known._replace(peaks=peaks, awaits_peaks=False))

        def failed(error: Exception) -> None:
            measured({})
            self._messages.fail(error)

        self._update(self.known._replace(peaks={}, awaits_peaks=True))
        self._document.afterwards(lambda: self._jobs.start(Task.PEAKS, "Measuring memory", measure, measured, failed))

    def measure_time(self, snapshot: Snapshot) -> None:
        from passlens.engine.debug.verifying.feeds.inputs import first_feed
        from passlens.engine.execute import prepare

        start, inputs = self._document.run.start, self.inputs

        def measure(job: Job) -> Mapping[int, float]:
            program, feed = prepare(snapshot.module), first_feed(start, inputs)
            job.check()
            return program.profile(feed).seconds

        def measured(seconds: Mapping[int, float]) -> None:
            self._update(self.known._replace(timings=(snapshot.step, seconds)))

        self._jobs.start(Task.TIMINGS, "Timing", measure, measured)

    def _on_change(self, change: Change) -> None:
        is_cheap = peaks_are_cheap(self._document.run)
        if Change.RUN in change:
            self._jobs.drop(Task.INPUTS, Task.OUTCOME, Task.VERIFY, Task.PEAKS, Task.TIMINGS)
            self.known = Findings(awaits_peaks=is_cheap)
        if Change.ENDED in change and is_cheap:
            self.measure_peaks()

    def _update(self, known: Findings) -> None:
        self.known = known
        self.changed.emit(Change.FINDINGS)
