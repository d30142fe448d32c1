"""Asking about the run on show, and saying what was found: verdicts, the culprit, and the next breakpoint."""

from __future__ import annotations

import os
from functools import partial
from typing import TYPE_CHECKING

from passlens.engine.errors import PasslensError
from passlens.engine.view import wording
from passlens.engine.view.arguments import Visit
from passlens.engine.view.control import losses, navigation
from passlens.engine.view.events import Action, Notice
from passlens.engine.view.jobs import Task
from passlens.engine.view.steps.findings import is_about_accuracy, role_of
from passlens.engine.view.steps.losses import RunPrecision
from passlens.engine.view.steps.picks import Spot

if TYPE_CHECKING:
    from passlens.engine.debug.verifying.finding import Finding
    from passlens.engine.debug.verifying.verdict import Verdict
    from passlens.engine.view.session import Session


def verify(session: Session, lead: str = "Verdict", actions: tuple[Action, ...] = ()) -> None:
    session.findings.verify(lambda finding: announce(session, finding, lead, actions))


def announce(session: Session, finding: Finding, lead: str = "Verdict", actions: tuple[Action, ...] = ()) -> None:
    inputs, judging = session.findings.inputs, session.findings.judging
    on = f" on {os.path.basename(os.path.normpath(inputs))}" if isinstance(inputs, str | os.PathLike) else ""
    at = f" at {judging.tolerance_text}" if judging.tolerance else ""
    said = f"differs in lower precision: {finding.precision}" if finding.precision else in_brief(finding.verdict)
    text = f"{lead}{on}{at}: {said}"
    session.messages.say(Notice(text, role_of(finding.verdict), (*offers(session, finding), *actions)))


def in_brief(verdict: Verdict) -> str:
    """A verdict in one line, for a notice. The Verdict page has the rest."""
    judge = f", judged by {verdict.coverage.judged_by}" if verdict.coverage and verdict.holds else ""
    warnings = f", with {wording.count(len(verdict.warnings), 'warning')}" if verdict.warnings else ""
    return verdict.summary + judge + warnings


def offers(session: Session, finding: Finding) -> tuple[Action, ...]:
    details = Action("Details", "tab", "verdict")
    if is_about_accuracy(session.run, finding):
        return Action("Rank the layers", "precision"), details
    return (Action("Find culprit", "find_culprit"), details) if finding else (details,)


def find_culprit(session: Session) -> None:
    finding = session.findings.known.finding
    if finding is None or session.jobs.running(Task.VERIFY):
        session.findings.verify(partial(_show_culprit, session))
    else:
        _show_culprit(session, finding)


def accused(session: Session) -> Finding:
    """The finding that names the culprit of the run on show."""
    finding = session.findings.known.finding
    if finding is None:
        raise PasslensError("there is no culprit to reproduce yet; choose Find culprit first")
    if not finding:
        raise PasslensError("this run has no culprit; go back to a run that has one to export its fault")
    return finding


def _show_culprit(session: Session, finding: Finding) -> None:
    if finding.step is None:
        announce(session, finding, "No culprit. Verdict")
        return
    number = finding.step.number
    if finding.precision:
        losses.show(session, RunPrecision(finding.step.whole_pass.previous, finding.step.record.end, finding.precision))
        return
    if finding.node:
        navigation.visit(session, Visit(Spot(number, finding.node.id), number))
    else:
        session.playhead.seek(number)
    session.inspector.show("rewrite")
    session.display.show_chart("numbers")
    verb = "Rounding adds up, and exceeds the tolerance at" if finding.is_drift else "The results first go wrong at"
    trace, rule = session.run.trace, finding.step.rewrite.rule
    alike = sum(verdict.differs and trace[step - 1].rule == rule for step, verdict in finding.verdicts.items())
    everywhere = [Action(f"Skip the rule ({alike:,} differ)", "skip_rule", number)] if alike > 1 else []
    skips, record = [Action("Skip", "skip", number), *everywhere], finding.step.record
    if record.inferred:  # a file that is compared, or a dump, is no pass that could run without
        from passlens.engine.debug.recording.other_tools import OtherTool

        skips = [Action("Skip the pass", "skip", number)] if isinstance(record.pass_, OtherTool) else []
    where = f"{finding.node}, in {record.name}" if finding.node else finding.step
    session.messages.say(Notice(f"{verb} {where}", "bad", (*skips, Action("Export repro…", "export_repro"))))


def measure_latency(session: Session) -> None:
    session.display.show_chart("latency")
    session.findings.measure_latency()


def show_heat(session: Session, kind: str) -> None:
    """Colour the nodes by this figure, and have it measured if need be."""
    if kind == "time" and session.moment:
        session.findings.measure_time(session.moment.after.step)
    elif kind == "error" and session.findings.known.finding is None:
        verify(session)
    elif kind == "harm" and session.findings.known.precision is None:
        losses.measure(session)
    session.heat.choose(kind)
