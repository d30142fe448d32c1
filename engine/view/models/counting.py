"""How memory is counted: in which order, and at typical sizes, the user's, or those of a feed."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from passlens.engine.analysis.amounts import Observed
from passlens.engine.analysis.cost import costs
from passlens.engine.analysis.input_sizes import input_symbols
from passlens.engine.analysis.memory import Memory, Order
from passlens.engine.debug.run import Run
from passlens.engine.view.events import Change
from passlens.engine.view.jobs import Job, Jobs, Task
from passlens.engine.view.models.document import Document
from passlens.engine.view.models.findings import RunFindings
from passlens.engine.view.models.messages import Messages
from passlens.engine.view.models.playhead import Playhead
from passlens.engine.view.steps.findings import peaks_are_cheap

#: A model is executed unasked, to learn its sizes, only up to this much known work.
_UNASKED_FLOPS = 1_000_000_000


class Counting:
    """Takes the sizes from the loaded feed, and executes the model where they depend on the data."""

    def __init__(
        self, jobs: Jobs, messages: Messages, document: Document, playhead: Playhead, findings: RunFindings
    ) -> None:
        self._jobs = jobs
        self._messages = messages
        self._document = document
        self._playhead = playhead
        self._findings = findings
        self._inputs: Any = None
        document.changed.connect(self._on_run)
        findings.changed.connect(self._on_findings)

    def count_at(self, dims: Mapping[str, int] | None) -> None:
        self._jobs.drop(Task.SIZES)
        self._recount(dims, self._document.order)

    def toggle_order(self) -> None:
        self._recount(self._document.dims, "post-dfs" if self._document.order == "file" else "file")

    def _recount(self, dims: Mapping[str, int] | None, order: Order) -> None:
        self._document.count_at(dims, order)
        awaited = self._playhead.awaited
        self._playhead.seek(self._playhead.step, self._playhead.base)
        self._playhead.awaited = awaited
        if self._findings.known.peaks or peaks_are_cheap(self._document.run):
            self._findings.measure_peaks(again=True)

    def observe(self, is_asked: bool = True) -> None:
        """Count at the sizes that the model has on the loaded feed, or on a seeded one."""
        from passlens.engine.debug.explaining.observed_sizes import observe_sizes

        run, inputs = self._document.run, self._findings.inputs

        # What was measured on another run's nodes does not hold for this one's.
        is_due = is_asked or isinstance(self._document.dims, Observed)

        def work(_: Job) -> Observed | None:
            is_worth_it = is_due or _is_worth_observing(run, inputs is not None)
            return observe_sizes(run.start, inputs, [run.result]) if is_worth_it else None

        def done(observed: Observed | None) -> None:
            if observed is not None:
                self.count_at(observed)

        def failed(error: Exception) -> None:
            self._messages.note(f"Some sizes stay unknown, since the model did not run: {error}")

        phase = "Executing the model" if is_asked else ""
        self._jobs.start(Task.SIZES, phase, work, done, None if is_asked else failed)

    def _on_run(self, change: Change) -> None:
        if Change.RUN in change:
            self._jobs.drop(Task.SIZES)
        dims = self._document.dims
        if Change.ENDED in change and not self._document.run.error and (dims is None or isinstance(dims, Observed)):
            self.observe(is_asked=False)

    def _on_findings(self, _: Change) -> None:
        if self._findings.inputs is not self._inputs and self._document.timeline:
            self._inputs = self._findings.inputs
            if self._document.dims is not None:
                self.count_at(None)
            self._document.afterwards(lambda: self.observe(is_asked=False))


def _is_worth_observing(run: Run, has_feed: bool) -> bool:
    start = run.start
    if not peaks_are_cheap(run) or not Memory(start).peak.unknown:
        return has_feed and bool(input_symbols(start))
    return has_feed or costs(start)[start.main.id].flops.known <= _UNASKED_FLOPS
