"""What a session does on opening a model with several signatures."""

from __future__ import annotations

from typing import TYPE_CHECKING

from passlens.engine.formats.signatures import signatures_of
from passlens.engine.ir import MAIN
from passlens.engine.view.events import Action, Notice

if TYPE_CHECKING:
    from passlens.engine.view.session import Session

_MOST_BUTTONS = 4


def point_out(session: Session) -> None:
    """Say which signature is `main`, and offer the others."""
    keys = signatures_of(session.run.start)
    if others := [key for name, key in keys.items() if name != MAIN]:
        text = f"Only the signature {keys.get(MAIN, MAIN)} is verified and exported, and not {', '.join(others)}."
        actions = tuple(Action(f"Open {key[:30]}", "signature", key) for key in others[:_MOST_BUTTONS])
        session.messages.say(Notice(text, "warning", actions))


def choose(session: Session, key: str) -> None:
    """Open the model again at another signature, without the sizes that were fixed for this one's inputs."""
    assert session.attempt
    session.open(session.attempt._replace(signature=key, dims=None, shapes=None))
