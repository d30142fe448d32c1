"""Asking which node of the step on show a runtime or a device computes differently from the executor."""

from __future__ import annotations

from typing import TYPE_CHECKING

from passlens.engine.errors import ExportError, PasslensError
from passlens.engine.formats import files
from passlens.engine.view.arguments import Visit
from passlens.engine.view.control import exports, inquiry, navigation
from passlens.engine.view.events import Action, Notice
from passlens.engine.view.jobs import Job, Task
from passlens.engine.view.steps.findings import role_of
from passlens.engine.view.steps.judging import usable_runners
from passlens.engine.view.steps.picks import Spot

if TYPE_CHECKING:
    from passlens.engine.debug.verifying.crosschecking.result import Crosscheck
    from passlens.engine.view.session import Session


def subjects(session: Session) -> list[Action]:
    from passlens.engine.runners import EXECUTOR

    file = files.current_file(session.run.start)
    runtimes = [
        Action(title, "crosscheck", name) for name, title in usable_runners(file).items() if name != EXECUTOR.name
    ]
    return [
        *runtimes,
        Action("A file of dumped tensors…", "crosscheck_file"),
        Action("A folder of dumped tensors…", "crosscheck_folder"),
    ]


def against_runtime(session: Session, name: str) -> None:
    _start(session, session.step, name, None)


def as_loaded(session: Session, name: str) -> None:
    _start(session, 0, name, None)


def against_dump(session: Session, path: str) -> None:
    files.protect(path, files.Role.FEED)
    _start(session, session.step, None, path)


def named_node(session: Session) -> Crosscheck:
    """The last crosscheck, provided that it names a node."""
    _, found = session.findings.known.crosscheck or (0, None)
    if not found:
        raise PasslensError("no crosscheck of this run has named a node, so there is nothing to reproduce")
    return found


def export_repro(session: Session, folder: str) -> None:
    exports.write_repro(session, folder, named_node(session).reproducer)


def _start(session: Session, step: int, runtime: str | None, dump: str | None) -> None:
    from passlens.engine.debug.verifying.crosschecking.crosscheck import crosscheck

    run = session.run
    inputs, tolerance = session.findings.inputs, session.findings.judging.tolerance

    def compare(job: Job) -> Crosscheck:
        module = run.module_at(step) if step else run.start  # step 0 runs from the model's own file
        return crosscheck(module, runtime, run.inputs_at(step, inputs), dump, job.report, **tolerance)

    def failed(error: Exception) -> None:
        """Report the error. If this step cannot be exported for the runtime, offer the model's own file instead."""
        offer = Action("Crosscheck the model as loaded", "crosscheck_as_loaded", runtime or "")
        session.messages.fail(error, (offer,) if step and runtime and isinstance(error, ExportError) else ())

    session.jobs.start(Task.CROSSCHECK, "Crosschecking", compare, lambda found: _announce(session, step, found), failed)


def _announce(session: Session, step: int, found: Crosscheck) -> None:
    session.findings.take_crosscheck(step, found)
    session.inspector.show("crosscheck")
    if found.node is None:
        text = f"At step {step:,}, {found.subject} against the executor: {inquiry.in_brief(found.verdict)}"
        session.messages.say(Notice(text, role_of(found.verdict)))
        return
    navigation.visit(session, Visit(Spot(step, found.node.id), step))
    text = f"At step {step:,}, {found.node} is the first node that {found.subject} computes differently."
    actions = Action("Export repro…", "export_crosscheck"), Action("Details", "tab", "crosscheck")
    session.messages.say(Notice(text, "bad", actions))
