"""Asking about the run on show, and saying what was found: verdicts, the culprit, and the next breakpoint."""

from __future__ import annotations

import os
from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING

from passlens.engine.debug.run import Run
from passlens.engine.errors import PasslensError
from passlens.engine.view.arguments import Visit
from passlens.engine.view.control import navigation
from passlens.engine.view.events import Action, Notice
from passlens.engine.view.jobs import Job, Task
from passlens.engine.view.models.breakpoints import Stop
from passlens.engine.view.steps.findings import VERDICT_ROLES, Findings
from passlens.engine.view.steps.picks import Spot

if TYPE_CHECKING:
    from passlens.engine.debug.breakpoints import Breakpoint
    from passlens.engine.debug.verifying.feeds.inputs import Inputs
    from passlens.engine.debug.verifying.finding import Finding
    from passlens.engine.view.session import Session


def verify(session: Session, lead: str = "Verdict", actions: tuple[Action, ...] = ()) -> None:
    session.findings.verify(lambda finding: announce(session, finding, lead, actions))


def announce(session: Session, finding: Finding, lead: str = "Verdict", actions: tuple[Action, ...] = ()) -> None:
    role, inputs = VERDICT_ROLES[finding.verdict.status.value], session.findings.inputs
    offer = (Action("Find culprit", "find_culprit"),) if finding else ()
    on = f" on {os.path.basename(os.path.normpath(inputs))}" if isinstance(inputs, str | os.PathLike) else ""
    session.messages.say(Notice(f"{lead}{on}: {finding.verdict}", role, offer + actions))


def find_culprit(session: Session) -> None:
    finding = session.findings.known.finding
    if finding is None or session.jobs.running(Task.VERIFY):
        session.findings.verify(partial(_accuse, session))
    else:
        _accuse(session, finding)


def accused(session: Session) -> Finding:
    """The finding that names the culprit of the run on show."""
    finding = session.findings.known.finding
    if finding is None:
        raise PasslensError("find a culprit first; the reproducer shows its fault")
    if not finding:
        raise PasslensError("this run has no culprit; go back to a run that has one to export its fault")
    return finding


def _accuse(session: Session, finding: Finding) -> None:
    if finding.step is None:
        announce(session, finding, "No culprit. Verdict")
        return
    number = finding.step.number
    if finding.node:
        navigation.visit(session, Visit(Spot(number, finding.node.id), number))
    else:
        session.playhead.seek(number)
    session.inspector.show("rewrite")
    session.display.show_chart("numbers")
    verb = "Rounding adds up, and passes the tolerance at" if finding.is_drift else "The results first go wrong at"
    trace, rule = session.run.trace, finding.step.rewrite.rule
    alike = sum(verdict.differs and trace[step - 1].rule == rule for step, verdict in finding.verdicts.items())
    everywhere = [Action(f"Skip the rule ({alike:,} differ)", "skip_rule", number)] if alike > 1 else []
    actions = Action("Skip", "skip", number), *everywhere, Action("Export repro…", "export_repro")
    session.messages.say(Notice(f"{verb} {finding.node or finding.step}", "bad", actions))


def load_inputs(session: Session, path: str) -> None:
    from passlens.engine.debug.verifying.feeds.inputs import first_feed
    from passlens.engine.execute import checked_feed

    start = session.run.start
    session.jobs.start(
        Task.INPUTS,
        "Reading the inputs",
        lambda _: checked_feed(start, first_feed(start, path)),
        lambda _: use_inputs(session, path),
    )


def use_inputs(session: Session, inputs: Inputs) -> None:
    """Verify on these from now on. None stands for seeded ones."""
    session.findings.use_inputs(inputs)
    verify(session)


def show_heat(session: Session, kind: str) -> None:
    """Colour the nodes by this figure, and have it measured if need be."""
    if kind == "time" and session.moment:
        session.findings.measure_time(session.moment.after)
    elif kind == "error" and session.findings.known.finding is None:
        verify(session)
    session.heat.choose(kind)


def break_here(session: Session) -> None:
    """Set or clear a breakpoint on the selected node, or else on the rule of this step."""
    if pick := session.selection.first:
        session.breakpoints.toggle_at(pick)
    elif session.moment and session.moment.rewrite:
        session.breakpoints.toggle(Stop("rule", session.moment.rewrite.rule))
    else:
        raise PasslensError("select a node, or go to a rewrite, to break on it")


def run_to_breakpoint(session: Session) -> None:
    run, stops, after = session.run, list(session.breakpoints.stops), session.step
    known, dims = session.findings.known, session.document.dims
    if known.finding is None and Stop("mismatch") in stops:
        session.findings.verify(lambda _: run_to_breakpoint(session))
        return

    def search(job: Job) -> tuple[int, list[Stop]]:
        tests = {stop: _test(stop, run, known, dims) for stop in stops}
        step = run.next_stop(*tests.values(), after=after, progress=job.report) if tests else None
        return (step.number, [stop for stop in stops if tests[stop](step)]) if step else (len(run), [])

    def stopped(found: tuple[int, list[Stop]]) -> None:
        session.playhead.seek(found[0])
        session.messages.say(Notice(f"Stopped on {found[1][0]}." if found[1] else "The run has reached its end."))

    session.document.afterwards(lambda: session.jobs.start(Task.CONTINUE, "Running to a breakpoint", search, stopped))


def _test(stop: Stop, run: Run, known: Findings, dims: Mapping[str, int] | None) -> Breakpoint:
    from passlens.engine.debug import breakpoints

    match stop.kind:
        case "node" if origin := run.places().origins.get(stop.name):
            return breakpoints.on_node(run.history(origin[1], origin[0]))
        case "node":  # one that this run never makes
            return lambda _: False
        case "mismatch":
            return breakpoints.on_mismatch(known.verdicts)
        case "peak":
            return breakpoints.on_rising_peak(run.peaks(dims))
        case "pass":
            return breakpoints.on_pass(stop.name)
    return breakpoints.on_rule(stop.name)
