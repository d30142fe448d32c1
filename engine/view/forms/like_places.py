"""The other places at which the edit of a step could be made."""

from __future__ import annotations

from typing import NamedTuple

from passlens.engine.debug.recording.recording import Recording
from passlens.engine.ir import Module
from passlens.engine.passes.editing.everywhere import Everywhere, generalised
from passlens.engine.passes.editing.likeness import Likeness
from passlens.engine.rewrite import Fidelity
from passlens.engine.view.events import Action


class LikePlaces(NamedTuple):
    """An edit for all like places, and the ids of those before its step."""

    edit: Everywhere
    ids: list[int]


def like_places(run: Recording, step: int, before: Module | None = None) -> LikePlaces | None:
    """None unless the step is an edit of one node, which the recipe itself lists. `before` is the module before it."""
    record = run.pass_at(step) if 0 < step <= len(run) else None
    if not record or record.fidelity is not Fidelity.EDIT or record.pass_ not in run.recipe.passes:
        return None
    module = run.module_at(step - 1) if before is None else before
    if (edit := generalised(record.pass_, module)) is None:
        return None
    return LikePlaces(edit, [ref.id for ref in Likeness.parse(edit.like).places(module)])


def edit_actions(run: Recording, step: int, before: Module | None = None) -> list[Action]:
    """What can follow the edit of this step."""
    if isinstance(run.pass_at(step).pass_, Everywhere):
        return [Action("Save as a rule…", "save_edit")]
    found = like_places(run, step, before)
    count = len(found.ids) if found else 0
    return [Action(f"Apply to all {count:,} like places", "edit_everywhere", step)] if count > 1 else []
