"""Exporting a model. As on the command line, a model that is verified is written only if its verdict holds."""

from __future__ import annotations

import os
import shlex
from dataclasses import replace
from typing import TYPE_CHECKING

from passlens.engine import formats
from passlens.engine.debug.run import Run
from passlens.engine.debug.verifying.verdict import Verdict
from passlens.engine.errors import Cancelled, ExportError, PasslensError
from passlens.engine.formats.signatures import left_out_of, signatures_of
from passlens.engine.ir import MAIN
from passlens.engine.view.arguments import StepFile
from passlens.engine.view.control import exports, inquiry
from passlens.engine.view.events import Action, Notice
from passlens.engine.view.jobs import Job, Stopping, Task

if TYPE_CHECKING:
    from passlens.engine.debug.verifying.finding import Finding
    from passlens.engine.view.session import Session


def export_result(session: Session, path: str) -> None:
    session.document.afterwards(lambda: export_model(session, path, session.length), exports.checked(session, path))


def export_model(session: Session, path: str, step: int) -> None:
    formats.format_to_write(exports.checked(session, path))  # a wrong name is refused before the work
    run, findings = session.run, session.findings
    is_whole = step == len(run) and run.ended and not run.error
    part = run if is_whole else _first_steps(run, step)
    if not (part.needs_verifying or findings.is_verdict_wanted):
        _write(session, run, step, path, [])
        return
    inputs, judging = findings.inputs, findings.judging
    options = ["--verify", *judging.options]
    if isinstance(inputs, str | os.PathLike) and not (run.recipe.source.feeds or run.recipe.calibrates):
        options.append(f"--inputs={os.fspath(inputs)}")

    def verify(job: Job) -> Finding:
        return part.execute().culprit(inputs, job.report, **judging.checking | {"exported": path})

    def refuse(reason: str, *actions: Action) -> None:
        insist = Action("Write it anyway", "export_unverified", StepFile(step, path))
        offers = (*actions, insist) if session.run is run else ()
        session.messages.fail(ExportError(f"{path} was not written. {reason}"), offers)

    def verified(finding: Finding) -> None:
        is_current = session.run is run and findings.inputs is inputs and findings.judging is judging
        if is_whole and is_current:
            findings.take(finding, is_of_export=True)
        offers = inquiry.offers(session, finding) if is_whole and is_current else ()
        if finding.verdict.holds:
            _write(session, run, step, path, options, finding.verdict, offers)
        else:
            refuse(f"Verdict: {inquiry.in_brief(finding.verdict)}", *offers)

    def failed(error: Exception) -> None:
        if isinstance(error, Cancelled):
            session.messages.fail(Cancelled(f"{error}, so {path} was not written"))
        elif isinstance(error, PasslensError) and not isinstance(error, ExportError):
            refuse(f"It could not be checked: {error}")
        else:
            session.messages.fail(error)

    if is_whole:
        session.jobs.drop(Task.VERIFY)  # this verdict takes the place of that one
    session.jobs.start(Task.VERIFY_EXPORT, "Verifying the export", verify, verified, failed, of=path)


def export_unverified(session: Session, wanted: StepFile) -> None:
    _write(session, session.run, wanted.step, exports.checked(session, wanted.path), ["--no-verify"], is_forced=True)


def _first_steps(run: Run, step: int) -> Run:
    """A run that ends at `step`, with nothing lowered after it."""
    part = run.fork(step, "none")
    part.recipe = replace(part.recipe, target=None)
    return part


def _write(
    session: Session,
    run: Run,
    step: int,
    path: str,
    options: list[str],
    verdict: Verdict | None = None,
    actions: tuple[Action, ...] = (),
    is_forced: bool = False,
) -> None:
    """Write the model at a step. `options` are added to the offered command, so that it makes the same check."""
    if command := run.command(path) if step == len(run) else None:
        command = " ".join([command, *map(shlex.quote, options)])
        actions = Action("Copy the command", "copy", command), *actions
        session.messages.note(command)
    part = f"the signature {signatures_of(run.start).get(MAIN)} alone" if left_out_of(run.start, path) else "the model"
    done = f"Wrote {part} at step {step:,} to {path}{', unverified' if is_forced else ''}"

    def write(_: Job) -> list[str]:
        target = formats.target_for(path, run.recipe.target)
        return target.obstacles(formats.save(run.module_at(step), path, target=target))

    def report(obstacles: list[str]) -> None:
        judged = [] if verdict is None else [f"Verdict: {inquiry.in_brief(verdict)}"]
        is_green = not (obstacles or is_forced) and (verdict is None or verdict.is_green)
        text = ". ".join([done, *obstacles, *judged])
        session.messages.say(Notice(text, "good" if is_green else "warning", actions))

    session.jobs.start(Task.WRITE, f"Writing {part}", write, report, stops=Stopping.NEVER, of=path)
