"""Setting breakpoints and their conditions, and running to the next."""

from __future__ import annotations

from typing import TYPE_CHECKING

from passlens.engine.errors import PasslensError
from passlens.engine.view.events import Action, Notice
from passlens.engine.view.jobs import Job, Task
from passlens.engine.view.steps import query
from passlens.engine.view.steps.findings import Findings
from passlens.engine.view.steps.stops import Stop
from passlens.engine.view.steps.timeline import Timeline

if TYPE_CHECKING:
    from passlens.engine.debug.breakpoints import Breakpoint
    from passlens.engine.view.session import Session


def break_here(session: Session) -> None:
    """Set or clear a breakpoint on the selected node, or else on the rule of this step."""
    if pick := session.selection.first:
        session.breakpoints.toggle_at(pick)
    elif session.moment and session.moment.rewrite:
        session.breakpoints.toggle(Stop("rule", session.moment.rewrite.rule))
    else:
        raise PasslensError("there is nothing to break on; select a node, or go to a rewrite")


def chosen(session: Session) -> Stop:
    if (stop := session.breakpoints.chosen) is None:
        raise PasslensError("there is no breakpoint; press b to set one")
    return stop


def set_condition(session: Session, condition: str) -> None:
    """Set the chosen breakpoint's condition: a search that must find a node which the rewrite touches."""
    stop = chosen(session)
    if session.moment:
        query.touches(session.moment, condition)  # raises if the condition is not a valid search
    session.breakpoints.set_condition(stop, condition.strip())
    session.inspector.show("breakpoints")


def run_to_breakpoint(session: Session) -> None:
    run = session.run
    stops = dict(session.breakpoints.stops)
    after = session.step
    known, dims, order = session.findings.known, session.document.dims, session.document.order
    if known.finding is None and Stop("mismatch") in stops:
        session.findings.verify(lambda _: run_to_breakpoint(session))
        return

    def search(job: Job) -> tuple[int, list[Stop]]:
        timeline = Timeline(run, dims, order)  # a separate one, so that the shown steps stay cached
        tests = {stop: _conditional(_test(stop, timeline, known), stops[stop], timeline) for stop in stops}
        step = run.next_stop(*tests.values(), after=after, progress=job.report) if tests else None
        return (step.number, [stop for stop in stops if tests[stop](step)]) if step else (len(run), [])

    def stopped(found: tuple[int, list[Stop]]) -> None:
        step, met = found
        session.playhead.seek(step)
        condition = f", if {stops[met[0]]}" if met and stops[met[0]] else ""
        text = f"Stopped on {met[0]}{condition}." if met else "The run has reached its end."
        session.messages.say(Notice(text, actions=(Action("Breakpoints", "list_breakpoints"),)))

    session.document.afterwards(lambda: session.jobs.start(Task.CONTINUE, "Running to a breakpoint", search, stopped))


def _conditional(holds: Breakpoint, condition: str, timeline: Timeline) -> Breakpoint:
    if not condition:
        return holds
    return lambda step: holds(step) and query.touches(timeline.moment(step.number), condition)


def _test(stop: Stop, timeline: Timeline, known: Findings) -> Breakpoint:
    from passlens.engine.debug import breakpoints

    run = timeline.run
    match stop.kind:
        case "node" if origin := run.places().origins.get(stop.name):
            return breakpoints.on_node(run.history(origin[1], origin[0]))
        case "node":  # one that this run never makes
            return lambda _: False
        case "mismatch":
            return breakpoints.on_mismatch(known.verdicts)
        case "peak":
            return breakpoints.on_rising_peak(run.peaks(timeline.dims, timeline.order))
        case "pass":
            return breakpoints.on_pass(stop.name)
        case "rewrite":
            return lambda _: True
    return breakpoints.on_rule(stop.name)
