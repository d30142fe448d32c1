"""Comparing the run on show with one that undo or redo leads to."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from passlens.engine.debug.run import Run
from passlens.engine.errors import PasslensError
from passlens.engine.view import wording
from passlens.engine.view.events import Action, Notice
from passlens.engine.view.jobs import Job, Task
from passlens.engine.view.steps.contrast import Contrast, contrast, edits

if TYPE_CHECKING:
    from passlens.engine.view.session import Session

_MOST_CHOICES = 8


def other_runs(session: Session) -> list[Action]:
    """A button for each other run, labelled with how its recipe differs from the current one."""
    choices: dict[str, int] = {}
    for number, other in enumerate(session.document.other_runs, 1):
        if said := "; ".join(edits(session.document.recipe, other.recipe)):
            choices.setdefault(f"With {said}", number)
    if not choices:
        raise PasslensError("there is no other run to compare with; make one first, for example by unticking a pass")
    return [Action(wording.elide(text, 480), "compare_runs", n) for text, n in choices.items()][:_MOST_CHOICES]


def compare(session: Session, number: int) -> None:
    """Compare the run with one of the document's `other_runs`, counted from 1."""
    others = session.document.other_runs
    if not 1 <= number <= len(others):
        raise PasslensError(f"there is no other run number {number}; there are {len(others):,}")
    other = others[number - 1]
    session.document.afterwards(
        lambda: _start(session, other, "Comparing the runs", lambda _: session.inspector.show("contrast"))
    )


def say_what_changed(session: Session, other: Run) -> None:
    """Say what an edit of the recipe changed, unless another notice is showing."""

    def say(found: Contrast) -> None:
        if session.notice is None:
            actions = Action("Details", "tab", "contrast"), *session.document.ways_back
            session.messages.say(Notice(found.summary, actions=actions))

    if other.ended and not other.error:
        _start(session, other, "", say)


def _start(session: Session, other: Run, phase: str, then: Callable[[Contrast], None]) -> None:
    run, dims, order = session.run, session.document.dims, session.document.order

    def work(job: Job) -> Contrast:
        # Undo may execute a run that has no steps, so this is done on a copy.
        whole = other if other.ended else Run(other.start, other.recipe).execute(lambda each: job.report(len(each)))
        if failure := whole.error or run.error:
            raise PasslensError(f"a run that did not finish cannot be compared: {failure}")
        return contrast(whole, run, dims, order)

    def done(found: Contrast) -> None:
        session.findings.take_contrast(found)
        then(found)

    session.jobs.start(Task.CONTRAST, phase, work, done)
