"""A rectangle of the screen that shows a scene and answers gestures. A front end needs one widget for all of them."""

from __future__ import annotations

from collections.abc import Callable
from typing import ClassVar, TypeAlias

from passlens.engine.view.arguments import Argument
from passlens.engine.view.events import Change, Evented
from passlens.engine.view.models.selection import Selection
from passlens.engine.view.scene import Region, Scene
from passlens.engine.view.steps.picks import Pick

#: Carries out a command, as `Session.do` does. It is a panel's only way to change anything but itself.
Do: TypeAlias = Callable[[str, Argument], None]


class Surface(Evented):
    """The base of the graph, the minimap and the charts. Coordinates are pixels from its top left corner."""

    #: The changes after which a front end asks for the scene again.
    redrawn_on: ClassVar[Change]

    def __init__(self, selection: Selection) -> None:
        self._selection = selection
        self.width, self.height = 800.0, 560.0
        self._scene = Scene(0, 0)

    def resize(self, width: float, height: float) -> None:
        self.width, self.height = max(width, 1), max(height, 1)

    def scene(self) -> Scene:
        """What is visible now. Gestures are taken to be aimed at the last one."""
        self._scene = self.draw()
        return self._scene

    def draw(self) -> Scene:
        raise NotImplementedError

    def region_at(self, x: float, y: float) -> Region | None:
        return self._scene.region_at(x, y)

    def hover(self, x: float, y: float) -> Region | None:
        """Light the node under the pointer, wherever it is shown. The region has the tooltip."""
        region = self.region_at(x, y)
        names_node = region is not None and region.command in ("select", "live_at")
        self._selection.hover(Pick.parse(region.argument)[0] if region and names_node else None)
        return region

    def click(self, x: float, y: float, extend: bool = False) -> None:
        """A click. `extend` is true with Shift or Ctrl."""

    def drag(self, x: float, y: float, dx: float, dy: float) -> None:
        """The pointer has moved by (dx, dy) to (x, y) with its button down."""

    def wheel(self, x: float, y: float, dx: float, dy: float) -> None:
        """Scrolling by so many pixels."""

    def zoom(self, x: float, y: float, factor: float) -> None:
        """A pinch, or scrolling with Ctrl."""
