"""Breakpoints: setting them, and running to the next."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from passlens.engine.debug.run import Run
from passlens.engine.errors import PasslensError
from passlens.engine.view.control.jobs import Job
from passlens.engine.view.events import Change, Notice
from passlens.engine.view.steps.lineage import follow
from passlens.engine.view.steps.picks import Spot

if TYPE_CHECKING:
    from passlens.engine.debug.breakpoints import Breakpoint
    from passlens.engine.view.session import Session


class Stop(NamedTuple):
    """A breakpoint. `kind` is pass, rule, node, mismatch or peak."""

    kind: str
    name: str = ""
    spot: Spot | None = None

    def __str__(self) -> str:
        return {"mismatch": "a mismatch", "peak": "a rising peak"}.get(self.kind) or f"{self.kind} {self.name}"


class Breakpoints:
    def __init__(self, session: Session) -> None:
        self._session = session
        self.stops: list[Stop] = []
        #: The nodes on show that have one.
        self.nodes: set[int] = set()

    def on_change(self, change: Change) -> None:
        moment = self._session.moment
        if moment and change & (Change.MOMENT | Change.FINDINGS):
            spots = (stop.spot for stop in self.stops if stop.spot)
            self.nodes = {follow(moment.run, spot, moment.after.step) or 0 for spot in spots} - {0}

    def forget_nodes(self) -> None:
        """Another run is open, whose nodes are others."""
        self._session.jobs.drop("continue")
        self.stops = [stop for stop in self.stops if stop.spot is None]

    def toggle(self, stop: Stop) -> None:
        self.stops = [each for each in self.stops if each != stop] + [stop] * (stop not in self.stops)
        self._session.emit(Change.FINDINGS)

    def toggle_here(self) -> None:
        """On the selected node, or else on the rule of this step."""
        session, moment = self._session, self._session.moment
        if moment and session.selection:
            pick = session.selection[0]
            same = (stop for stop in self.stops if stop.spot and moment.pick(stop.spot) == pick)
            self.toggle(next(same, Stop("node", moment.side(pick.side).title(pick.id), moment.spot(pick))))
        elif moment and moment.rewrite:
            self.toggle(Stop("rule", moment.rewrite.rule))
        else:
            raise PasslensError("select a node, or go to a rewrite, to break on it")

    def clear(self) -> None:
        self.stops = []
        self._session.emit(Change.FINDINGS)

    def run_to_next(self) -> None:
        session = self._session
        run, stops = session.run, list(self.stops)
        if session.inquiry.findings.finding is None and Stop("mismatch") in stops:
            session.inquiry.verify(lambda _: self.run_to_next())
            return

        def search(job: Job) -> tuple[int, list[Stop]]:
            tests = {stop: self._test(run, stop) for stop in stops}
            step = run.next_stop(*tests.values(), after=after, progress=job.report) if tests else None
            return (step.number, [stop for stop in stops if tests[stop](step)]) if step else (len(run), [])

        def stopped(found: tuple[int, list[Stop]]) -> None:
            session.seek(found[0])
            session.say(Notice(f"Stopped on {found[1][0]}." if found[1] else "The run has reached its end."))

        after = session.step
        session.running.afterwards(lambda: session.jobs.start("continue", "Running to a breakpoint", search, stopped))

    def _test(self, run: Run, stop: Stop) -> Breakpoint:
        from passlens.engine.debug import breakpoints

        if stop.spot:
            return breakpoints.on_node(run.history(stop.spot.id, stop.spot.step))
        if stop.kind == "mismatch":
            return breakpoints.on_mismatch(self._session.inquiry.findings.verdicts)
        if stop.kind == "peak":
            return breakpoints.on_rising_peak(run.peaks(self._session.dims))
        return (breakpoints.on_pass if stop.kind == "pass" else breakpoints.on_rule)(stop.name)
