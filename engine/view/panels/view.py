"""One view of a session: surfaces with a size and a camera of their own."""

from __future__ import annotations

from typing import NamedTuple

from passlens.engine.view.panels.canvas import Canvas
from passlens.engine.view.panels.minimap import Minimap


class View(NamedTuple):
    """The step, the selection and the mode are the session's. The picture is the view's, since it is fitted to it."""

    canvas: Canvas
    minimap: Minimap
