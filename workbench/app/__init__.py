"""The desktop app. It paints what `engine.view` gives it, and forwards gestures."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from passlens.engine.debug.verifying.feeds.inputs import Inputs
    from passlens.engine.view.control.opening import Opening


def launch(
    opening: Opening | None = None, step: int | None = None, inputs: Inputs = None, screenshot: Path | None = None
) -> int:
    """Show the window until it is closed, and return the exit status.

    With `screenshot`, it is saved once the graph is drawn, and the app quits. A `PasslensError` says what is wrong
    with the model then, or at any time what Qt lacks.
    """
    import click

    from passlens.engine.view.session import Session
    from passlens.engine.view.workspaces import Workspaces
    from passlens.workbench.app.preflight import application

    app = application(needs_screen=screenshot is None)
    session = Session()
    session.findings.inputs = inputs
    if screenshot is None:
        session.workspaces = Workspaces(Path(click.get_app_dir("passlens"), "workspaces"))
    if opening:
        session.open(opening, step, stay=screenshot is not None)  # it is read while the window is made
    try:
        from passlens.workbench.app.event_loop import run_window

        return run_window(app, session, screenshot, step)
    finally:
        session.close(0.2)
