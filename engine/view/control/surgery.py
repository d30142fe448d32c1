"""Editing the model by hand. A form's answer becomes passes, which are inserted into the recipe at the step on show."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from passlens.engine.debug.recording.editing import insertion_point
from passlens.engine.debug.recording.stages import Insertion
from passlens.engine.debug.run import Run
from passlens.engine.errors import PasslensError
from passlens.engine.passes.editing.everywhere import Everywhere
from passlens.engine.rewrite import Pipeline
from passlens.engine.view.control import editing, inquiry
from passlens.engine.view.control.exports import write_bytes
from passlens.engine.view.events import Action, Notice, Request
from passlens.engine.view.forms.catalogue import EDITS
from passlens.engine.view.forms.form import Answer, EditForm
from passlens.engine.view.forms.like_places import edit_actions, like_places
from passlens.engine.view.forms.site import EditSite
from passlens.engine.view.jobs import Job, Task
from passlens.engine.view.steps.lineage import follow
from passlens.engine.view.steps.picks import AFTER, Pick, Spot

if TYPE_CHECKING:
    from passlens.engine.view.session import Session

_PATIENCE = 0.05  # seconds
_FORM = "form"


def offers(session: Session, picks: list[Pick]) -> list[Action]:
    """The edits that suit these nodes, or without any the whole model."""
    if not (moment := session.moment):
        return []
    side = picks[0].side if picks else AFTER
    try:
        site = EditSite(moment.side(side).module, [pick.id for pick in picks if pick.side == side])
    except PasslensError:  # such a model cannot be edited, which the Edit menu explains
        return []
    return [Action(f"{each.title}…", f"edit_{name}") for name, each in EDITS.items() if each.suits(site)]


def open_form(session: Session, name: str) -> None:
    run, moment, edit = session.run, session.moment, EDITS[name]
    if not moment:
        raise PasslensError("open a model first")
    picks = session.selection.picks if edit.needs else []
    spots = [moment.spot(pick) for pick in picks if pick.side == picks[0].side]
    step = insertion_point(run, spots[0].step if spots else moment.after.step)
    site = EditSite(run.module_at(step), [_still_there(run, spot, step) for spot in spots])
    if edit.needs and not (spots and edit.suits(site)):
        raise PasslensError(f"select {edit.needs} first")
    draft = edit.draft(site)
    subject = " ".join(map(str, (name, id(run), step, *(ref.id for ref in site.refs))))
    session.requested.emit(Request.FORM, EditForm(edit.title, draft.note, draft.fields, subject))


def _still_there(run: Run, spot: Spot, step: int) -> int:
    if (id := follow(run, spot, step)) is None:
        name = run.pass_at(step).name
        raise PasslensError(f"{name} cannot be interrupted, and it removes that node; edit it before that pass")
    return id


def submit(session: Session, answer: Answer) -> None:
    """Make the edit. If it is refused, the form comes back with the reason, and the run stays as it is."""
    name, *numbers = answer.subject.split()
    (identity, step, *ids), run = map(int, numbers), session.run
    if identity != id(run):
        session.requested.emit(Request.FORM, None)
        raise PasslensError("the run has changed since that form was opened; choose the edit again")
    site = EditSite(run.module_at(step), ids)
    draft = EDITS[name].draft(site)
    read = editing.reader(session)

    def tried(_: Job) -> tuple[Run, int]:
        if not (passes := draft.passes(answer)):
            raise PasslensError("nothing is changed yet")
        spelling = str(Pipeline(passes))  # what the command and the saved run will hold
        Pipeline(read(spelling))(site.module)
        return run.apply(step, spelling), len(passes)

    def accepted(made: tuple[Run, int]) -> None:
        session.requested.emit(Request.FORM, None)
        _show(session, made[0], step, made[1])

    def refused(error: Exception) -> None:
        if not isinstance(error, PasslensError):
            session.messages.fail(error)
            return
        fields = [field.holding(answer.values[field.name]) for field in draft.fields]
        problem = str(error)[:1].upper() + str(error)[1:]
        session.requested.emit(Request.FORM, EditForm(EDITS[name].title, draft.note, fields, answer.subject, problem))

    session.jobs.start(Task.EDIT, "Trying the edit", tried, accepted, refused, _PATIENCE, of=_FORM)


def withdraw(session: Session) -> None:
    """The user has closed the form, so an edit that is still being tried is not made."""
    session.jobs.drop(Task.EDIT, of=_FORM)


def apply_everywhere(session: Session, step: int) -> None:
    """Replace the edit of this step by the same edit at all like places."""
    run = session.run
    if not (found := like_places(run, step)):
        raise PasslensError(f"#{step} is not an edit of one node")
    record, recipe = run.pass_at(step), run.recipe
    if record.insertion is None:
        stages = list(recipe.stages)
        stages[record.stage] = found.edit
        recipe = recipe.with_stages(stages)
    else:
        insertions = list(recipe.insertions)
        after, passes = insertions[record.insertion]
        insertions[record.insertion] = Insertion(after, tuple(found.edit if p == record.pass_ else p for p in passes))
        recipe = replace(recipe, insertions=tuple(insertions))
    edit, module = found.edit, run.module_at(step - 1)

    def tried(_: Job) -> Run:
        edit(module)  # a refusal leaves the run as it is
        return run.rerun(recipe)

    session.jobs.start(Task.EDIT, "Trying the edit", tried, lambda new: _show(session, new, step - 1), None, _PATIENCE)


def _show(session: Session, run: Run, shared: int, count: int = 1) -> None:
    """Go to the last of the `count` edits that follow the `shared` steps, and verify the run."""
    step = shared + count

    def verify() -> None:
        actions = *edit_actions(run, step), Action("Undo", "previous_run")
        made = f"#{step} {run.pass_at(step).name}"
        session.messages.say(Notice(f"{made} is made. Verifying…", actions=actions))
        inquiry.verify(session, f"Verdict with {made}", actions)

    editing.show(session, run, step, shared, verify)
    session.inspector.show("rewrite")


def as_rule(session: Session) -> Everywhere:
    """The edit of the step on show, for all like places."""
    edit = session.run.pass_at(session.step).pass_ if session.step else None
    if isinstance(edit, Everywhere):
        return edit
    if not (found := like_places(session.run, session.step)):
        raise PasslensError("go to the step of an edit of one node first")
    return found.edit


def save_rule(session: Session, path: str) -> None:
    write_bytes(session, path, as_rule(session).rule_source().encode())
    session.messages.say(Notice(f"Wrote {path}. Apply it with --rules, or with Load rules.", "good"))
