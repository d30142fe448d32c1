"""What a session does on opening a broken model."""

from __future__ import annotations

from typing import TYPE_CHECKING

from passlens.engine.ir.faults import faults, first_fault
from passlens.engine.view.arguments import Visit
from passlens.engine.view.control import navigation
from passlens.engine.view.events import Action, Notice
from passlens.engine.view.steps.faulty import card_of
from passlens.engine.view.steps.picks import Spot

if TYPE_CHECKING:
    from passlens.engine.view.session import Session


def point_out(session: Session) -> None:
    """Say that the model is broken, if it is, and select its first fault."""
    module = session.run.start
    if not (reason := first_fault(module)):
        return
    found = faults(module)
    actions = [Action("List the faults", "search", "is:faulty")] if len(found) > 1 else []
    if all(fault.is_missing_weight for fault in found):
        actions += [Action("Locate…", "locate_weights"), Action("Continue without weights", "without_weights")]
    session.messages.say(Notice(f"This model is broken, so no pass has run: {reason}", "bad", tuple(actions)))
    if found and not session.run.pipeline.passes:
        session.inspector.show("node")
        navigation.visit(session, Visit(Spot(0, card_of(module, found[0].id)), 0))
