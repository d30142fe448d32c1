"""Which part of a picture a pane shows."""

from __future__ import annotations

from dataclasses import dataclass

from passlens.engine.view.scene import Box

_MARGIN = 20  # pixels
_MOST_ZOOM = 3.0


@dataclass
class Camera:
    """(x, y) is the point of the picture that lies in the middle of the pane."""

    x: float = 0
    y: float = 0
    zoom: float = 1

    def view(self, pane: Box) -> Box:
        width, height = pane.width / self.zoom, pane.height / self.zoom
        return Box(self.x - width / 2, self.y - height / 2, width, height)

    def pan(self, dx: float, dy: float) -> None:
        """Move the picture by so many pixels."""
        self.x, self.y = self.x - dx / self.zoom, self.y - dy / self.zoom

    def zoom_at(self, dx: float, dy: float, factor: float, least: float) -> None:
        """Zoom about the point that lies (dx, dy) pixels from the middle."""
        self.pan(-dx, -dy)
        self.zoom = min(max(self.zoom * factor, least), _MOST_ZOOM)
        self.pan(dx, dy)

    @staticmethod
    def fitting(box: Box, pane: Box) -> float:
        """The zoom at which `box` fills the pane."""
        return min(max(pane.width - 2 * _MARGIN, 1) / box.width, max(pane.height - 2 * _MARGIN, 1) / box.height)

    def frame(self, box: Box, pane: Box, least: float, most: float) -> None:
        self.x, self.y = box.centre
        self.zoom = min(max(self.fitting(box, pane), least), most)

    def take_in(self, wanted: Box, pane: Box) -> None:
        """Slide so that all of `wanted` is in view if it fits, and no height is wasted beyond it."""
        view = self.view(pane)
        if wanted.width <= view.width:
            self.x = wanted.centre[0]
        if wanted.height <= view.height:
            self.y = wanted.centre[1]
        else:
            self.y = min(max(self.y, wanted.y + view.height / 2), wanted.bottom - view.height / 2)

    def keep_near(self, bounds: Box) -> None:
        self.x, self.y = min(max(self.x, bounds.x), bounds.right), min(max(self.y, bounds.y), bounds.bottom)
