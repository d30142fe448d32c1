"""Questions about the open run that take work: verdicts, the culprit, peaks, timings and breakpoints."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, NamedTuple

from passlens.engine.debug.run import Run
from passlens.engine.errors import PasslensError
from passlens.engine.view.control.jobs import Job
from passlens.engine.view.events import Action, Change, Notice
from passlens.engine.view.steps.findings import VERDICT_ROLES, Findings, peaks_are_cheap
from passlens.engine.view.steps.lineage import follow
from passlens.engine.view.steps.picks import Spot

if TYPE_CHECKING:
    from passlens.engine.analysis.amounts import Amount
    from passlens.engine.debug.breakpoints import Breakpoint
    from passlens.engine.debug.culprit import Finding
    from passlens.engine.debug.inputs import Inputs
    from passlens.engine.view.session import Session


class Stop(NamedTuple):
    """A breakpoint. `kind` is pass, rule, node, mismatch or peak."""

    kind: str
    name: str = ""
    spot: Spot | None = None

    def __str__(self) -> str:
        return {"mismatch": "a mismatch", "peak": "a rising peak"}.get(self.kind) or f"{self.kind} {self.name}"


class Inquiry:
    def __init__(self, session: Session) -> None:
        self._session = session
        self.findings = Findings()
        self.stops: list[Stop] = []
        #: The nodes on show that have a breakpoint.
        self.stopped_nodes: set[int] = set()
        #: The finding that accused a rewrite. It outlives a Skip, so that the reproducer can still be exported.
        self.accusation: Finding | None = None
        self._verified_on: Inputs = None
        self._when_verified: Callable[[Finding], None] = self.announce

    def on_change(self, change: Change) -> None:
        moment = self._session.moment
        if moment and change & (Change.MOMENT | Change.FINDINGS):
            spots = (stop.spot for stop in self.stops if stop.spot)
            self.stopped_nodes = {follow(moment.run, spot, moment.after.step) or 0 for spot in spots} - {0}

    def forget(self) -> None:
        """Another run is open."""
        self._session.jobs.drop("inputs", "outcome", "verify", "peaks", "timings", "continue")
        self.findings = Findings(awaits_peaks=peaks_are_cheap(self._session.run))
        self.stops = [stop for stop in self.stops if stop.spot is None]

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
        on = f" on {os.path.basename(inputs)}" if isinstance(inputs, str | os.PathLike) else ""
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
        from passlens.engine.debug.inputs import first_feed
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
        from passlens.engine.debug.inputs import first_feed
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

    def toggle_stop(self, stop: Stop) -> None:
        self.stops = [each for each in self.stops if each != stop] + [stop] * (stop not in self.stops)
        self._update()

    def toggle_stop_here(self) -> None:
        """On the selected node, or else on the rule of this step."""
        session, moment = self._session, self._session.moment
        if moment and session.selection:
            pick = session.selection[0]
            same = (stop for stop in self.stops if stop.spot and moment.pick(stop.spot) == pick)
            self.toggle_stop(next(same, Stop("node", moment.side(pick.side).title(pick.id), moment.spot(pick))))
        elif moment and moment.rewrite:
            self.toggle_stop(Stop("rule", moment.rewrite.rule))
        else:
            raise PasslensError("select a node, or go to a rewrite, to break on it")

    def clear_stops(self) -> None:
        self.stops = []
        self._update()

    def run_to_stop(self) -> None:
        session = self._session
        run, stops = session.run, list(self.stops)
        if self.findings.finding is None and Stop("mismatch") in stops:
            self.verify(lambda _: self.run_to_stop())
            return

        def search(job: Job) -> tuple[int, list[Stop]]:
            tests = {stop: self._breakpoint(run, stop) for stop in stops}
            step = run.next_stop(*tests.values(), after=after, progress=job.report) if tests else None
            return (step.number, [stop for stop in stops if tests[stop](step)]) if step else (len(run), [])

        def stopped(found: tuple[int, list[Stop]]) -> None:
            session.seek(found[0])
            session.say(Notice(f"Stopped on {found[1][0]}." if found[1] else "The run has reached its end."))

        after = session.step
        session.running.afterwards(lambda: session.jobs.start("continue", "Running to a breakpoint", search, stopped))

    def _breakpoint(self, run: Run, stop: Stop) -> Breakpoint:
        from passlens.engine.debug import breakpoints

        if stop.spot:
            return breakpoints.on_node(run.history(stop.spot.id, stop.spot.step))
        if stop.kind == "mismatch":
            return breakpoints.on_mismatch(self.findings.verdicts)
        if stop.kind == "peak":
            return breakpoints.on_rising_peak(run.peaks(self._session.dims))
        return (breakpoints.on_pass if stop.kind == "pass" else breakpoints.on_rule)(stop.name)

    def _update(self, **found: object) -> None:
        self.findings = self.findings._replace(**found)  # type: ignore[arg-type]
        self._session.emit(Change.FINDINGS)
