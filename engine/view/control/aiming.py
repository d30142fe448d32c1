"""Setting the run's opset and target."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from passlens.engine.errors import PasslensError
from passlens.engine.targets import TARGETS
from passlens.engine.view.control import editing
from passlens.engine.view.events import Action

if TYPE_CHECKING:
    from passlens.engine.view.session import Session

OWN_OPSET, NO_TARGET = "own", "none"


def set_opset(session: Session, text: str) -> None:
    if not (text := text.strip()).isdecimal() and text != OWN_OPSET:
        raise PasslensError(f"{text[:40]!r} is not an opset; give a number, or {OWN_OPSET} to keep the model's own")
    editing.reload(session, replace(session.document.recipe, opset=None if text == OWN_OPSET else int(text)))


def targets(_: Session) -> list[Action]:
    named = [Action(name, "set_target", name) for name in TARGETS]
    return [*named, Action("No target: lower nothing until export", "set_target", NO_TARGET)]


def set_target(session: Session, name: str) -> None:
    target = None if name == NO_TARGET else TARGETS.named(name).name
    editing.reload(session, replace(session.document.recipe, target=target))
