"""Questions about the open run that take work: verdicts, the culprit, peaks and timings."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

from passlens.engine.errors import PasslensError
from passlens.engine.view.control.jobs import Job
from passlens.engine.view.events import Action, Change, Notice
from passlens.engine.view.steps.findings import VERDICT_ROLES, Findings, peaks_are_cheap
from passlens.engine.view.steps.picks import Spot

if TYPE_CHECKING:
    from passlens.engine.analysis.amounts import Amount
    from passlens.engine.debug.verifying.culprit import Finding
    from passlens.engine.debug.verifying.feeds.inputs import Inputs
    from passlens.engine.view.session import Session


class Inquiry:
    def __init__(self, session: Session) -> None:
        self._session = session
        self.findings = Findings()
        #: The finding that accused a rewrite. It outlives a Skip, so that the reproducer can still be exported.
        self.accusation: Finding | None = None
        self._verified_on: Inputs = None
        self._when_verified: Callable[[Finding], None] = self.announce

    def forget(self) -> None:
        """Another run is open."""
        self._session.jobs.drop("inputs", "outcome", "verify", "peaks", "timings")
        self.findings = Findings(awaits_peaks=peaks_are_cheap(self._session.run))

    def verify(self, then: Callable[[Finding], None] | None = None) -> None:
        """Check the outputs and every rewrite, once the run has ended. Asking again does not begin again."""
        session = self._session
        run, inputs = session.run, session.inputs
        self._when_verified = then or self.announce

        def found(finding: Finding) -> None:
            self.accusation = finding or self.accusation
            self._update(finding=finding)
            self._when_verified(finding)

        def start() -> None:
            if not (session.jobs.running("verify") and inputs is self._verified_on):
                self._verified_on = inputs
                session.jobs.start("verify", "Verifying", lambda job: run.culprit(inputs, job.report), found)

        session.running.afterwards(start)

    def announce(self, finding: Finding, lead: str = "Verdict", actions: tuple[Action, ...] = ()) -> None:
        role = VERDICT_ROLES[finding.verdict.status.value]
        offer = (Action("Find culprit", "find_culprit"),) if finding else ()
        inputs = self._session.inputs
        on = f" on {os.path.basename(os.path.normpath(inputs))}" if isinstance(inputs, str | os.PathLike) else ""
        self._session.say(Notice(f"{lead}{on}: {finding.verdict}", role, offer + actions))

    def find_culprit(self) -> None:
        if self.findings.finding is None or self._session.jobs.running("verify"):
            self.verify(self._accuse)
        else:
            self._accuse(self.findings.finding)

    def accused(self) -> Finding:
        if not self.accusation:
            raise PasslensError("find a culprit first; the reproducer shows its fault")
        return self.accusation

    def _accuse(self, finding: Finding) -> None:
        session = self._session
        if finding.step is None:
            self.announce(finding, "No culprit. Verdict")
            return
        number = finding.step.number
        if finding.node:
            session.visit(Spot(number, finding.node.id), number)
        else:
            session.seek(number)
        session.inspector.show("rewrite")
        session.charts.show("numbers")
        verb = "Rounding adds up, and passes the tolerance at" if finding.is_drift else "The results first go wrong at"
        trace, rule = session.run.trace, finding.step.rewrite.rule
        alike = sum(verdict.differs and trace[step - 1].rule == rule for step, verdict in finding.verdicts.items())
        everywhere = [Action(f"Skip the rule ({alike:,} differ)", "skip_rule", str(number))] * (alike > 1)
        actions = Action("Skip", "skip", str(number)), *everywhere, Action("Export repro…", "export_repro")
        session.say(Notice(f"{verb} {finding.node or finding.step}", "bad", actions))

    def load_inputs(self, path: str) -> None:
        from passlens.engine.debug.verifying.feeds.inputs import first_feed
        from passlens.engine.execute import checked_feed

        session, start = self._session, self._session.run.start

        session.jobs.start(
            "inputs",
            "Reading the inputs",
            lambda _: checked_feed(start, first_feed(start, path)),
            lambda _: self.use_inputs(path),
        )

    def use_inputs(self, inputs: Inputs) -> None:
        """Verify on these from now on. None stands for seeded ones."""
        self._session.inputs = inputs
        self._update(finding=None)
        self.verify()

    def measure_peaks(self, asked: bool = True, again: bool = False) -> None:
        """Unless `asked`, only where it is cheap."""
        session = self._session
        run, dims = session.run, session.dims
        is_known = bool(self.findings.peaks) or session.jobs.running("peaks")
        if (is_known and not again) or not (asked or peaks_are_cheap(run)):
            return

        def measure(job: Job) -> Mapping[int, Amount]:
            job.unit, peaks = "step", run.peaks(dims)
            peaks.moves(job.report)
            return {0: peaks[0]} | peaks.known

        def measured(peaks: Mapping[int, Amount]) -> None:
            self._update(peaks=peaks, awaits_peaks=False)

        def failed(error: Exception) -> None:
            measured({})
            session.fail(error)

        self._update(peaks={}, awaits_peaks=True)
        session.running.afterwards(lambda: session.jobs.start("peaks", "Measuring memory", measure, measured, failed))

    def measure_time(self) -> None:
        from passlens.engine.debug.verifying.feeds.inputs import first_feed
        from passlens.engine.execute import prepare

        session = self._session
        if not session.moment:
            return
        start, snapshot, inputs = session.run.start, session.moment.after, session.inputs

        def measure(job: Job) -> Mapping[int, float]:
            program, feed = prepare(snapshot.module), first_feed(start, inputs)
            job.check()
            return program.profile(feed).seconds

        session.jobs.start("timings", "Timing", measure, lambda seconds: self._update(timings=(snapshot.step, seconds)))

    def _update(self, **found: object) -> None:
        self.findings = self.findings._replace(**found)  # type: ignore[arg-type]
        self._session.emit(Change.FINDINGS)
