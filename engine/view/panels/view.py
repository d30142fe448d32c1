"""One view of a session: surfaces with a size and a camera of their own."""

from __future__ import annotations

from typing import NamedTuple

from passlens.engine.view.panels.canvas import Canvas
from passlens.engine.view.panels.minimap import Minimap


class CanvasView(NamedTuple):
    """One canvas and its minimap. The step, the selection and the mode are shared with the session's other views."""

    canvas: Canvas
    minimap: Minimap
