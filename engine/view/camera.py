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

    def take_in(self, wanted: Box, kept: Box, pane: Box) -> None:
        """Slide so as to waste no room beside `wanted`, while `kept` stays in view."""
        view = self.view(pane)
        self.x = _slid(self.x, view.width, (wanted.x, wanted.right), (kept.x, kept.right))
        self.y = _slid(self.y, view.height, (wanted.y, wanted.bottom), (kept.y, kept.bottom))

    def keep_near(self, bounds: Box) -> None:
        self.x, self.y = min(max(self.x, bounds.x), bounds.right), min(max(self.y, bounds.y), bounds.bottom)


def _slid(middle: float, length: float, wanted: tuple[float, float], kept: tuple[float, float]) -> float:
    if wanted[1] - wanted[0] <= length:
        return (wanted[0] + wanted[1]) / 2
    if kept[1] - kept[0] > length:
        return middle
    return min(max(middle, wanted[0] + length / 2), wanted[1] - length / 2)
