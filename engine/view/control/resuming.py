"""Resuming a model where the user left it. Rule files are not run for that unless the user asks."""

from __future__ import annotations

import os
from dataclasses import replace
from enum import Enum, auto
from typing import TYPE_CHECKING, NamedTuple

from passlens.engine.debug.recording.recipe import Recipe
from passlens.engine.debug.run import Run
from passlens.engine.errors import PasslensError
from passlens.engine.ir.faults import first_fault
from passlens.engine.view import wording
from passlens.engine.view.events import Action, Notice
from passlens.engine.view.steps.contrast import edits
from passlens.engine.view.workspaces import Workspace, Workspaces, recipe_row

if TYPE_CHECKING:
    from passlens.engine.view.session import Session


class Restoring(Enum):
    """How much of a model's workspace is wanted."""

    NOTHING = auto()
    #: All but the user's rule files, other people's tools, and passes that read or write files.
    OUR_PASSES = auto()
    ALL = auto()


class Resumed(NamedTuple):
    """The run that a model opens with, and the workspace that it was restored from."""

    run: Run
    #: None if it could not be restored, so that `run` is the one that a model has at first.
    workspace: Workspace | None
    notice: Notice | None
    is_whole: bool = True


def resumed(fresh: Run, workspaces: Workspaces, restoring: Restoring) -> Resumed | None:
    """The restored run that replaces `fresh`, or None if the model has no workspace."""
    path = _file_of(fresh)
    if restoring is Restoring.NOTHING or path is None or (workspace := workspaces.read(path)) is None:
        return None
    try:
        withheld = [] if restoring is Restoring.ALL else workspace.withheld
        recipe = workspace.recipe_for(fresh.recipe.source, restoring is Restoring.ALL)
        is_read_alike = recipe.source.loading == fresh.recipe.source.loading
        run = fresh.rerun(replace(recipe, source=fresh.recipe.source) if is_read_alike else recipe)
    except (PasslensError, LookupError, TypeError, ValueError) as error:
        if restoring is Restoring.ALL:
            raise
        return Resumed(fresh, None, Notice(f"Your last recipe for this model no longer fits it: {error}", "warning"))
    return Resumed(run, workspace, _notice(fresh.recipe, recipe, workspace, withheld), not withheld)


def remember(session: Session) -> None:
    """Keep where the user is in the open model. A comparison with another file is not kept."""
    if session.workspaces is None or session.document.timeline is None or (path := _file_of(session.run)) is None:
        return
    recipe, last = session.run.recipe, session.resumed
    if any(each.inferred for each in recipe.passes) and session.document.compared:
        return
    # Rules that were left out stay on offer, until the recipe is edited without them.
    withheld = last.workspace if last and not last.is_whole and last.run.recipe == recipe else None
    step = session.step if session.run.ended or session.playhead.awaited is None else session.playhead.awaited
    try:
        row = withheld.recipe if withheld else recipe_row(recipe)
        session.workspaces.write(path, Workspace(row, step, session.breakpoints.stops))
    except (OSError, PasslensError) as error:
        session.messages.note(f"Could not save your place in {path}: {error}")


def _file_of(run: Run) -> str | None:
    """The model's file, unless it is a sample, a saved run, broken, or read with other weights than its own."""
    source = run.recipe.source
    is_plain = source.has_own_weights and not source.is_saved_run
    is_file = source.name and source.path and str(source.path) == os.path.abspath(source.name)
    return str(source.path) if is_file and is_plain and not first_fault(run.start) else None


def _notice(fresh: Recipe, recipe: Recipe, workspace: Workspace, withheld: list[str]) -> Notice | None:
    changes = [*edits(fresh, recipe)]
    facts = changes + ([wording.count(len(workspace.stops), "breakpoint")] if workspace.stops else [])
    if not (facts or withheld or workspace.step > 1):
        return None
    text = "Restored where you left off" + (f", with {'; '.join(facts)}." if facts else ".")
    afresh = Action("Start afresh", "start_afresh")
    if not withheld:
        return Notice(text, "warning" if changes else "accent", (afresh,))
    text = f"Not run again until you ask: {', '.join(withheld)}. {text}"
    return Notice(text, "warning", (Action("Run them again", "restore_all"), afresh))
