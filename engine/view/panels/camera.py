"""Which part of a picture a pane shows."""

from __future__ import annotations

from dataclasses import dataclass

from passlens.engine.view.scene import Box

_MARGIN = 10  # pixels
_MOST_ZOOM = 3.0


@dataclass
class Camera:
    """The position and the zoom of a view. (x, y) is the point of the picture in the middle of the pane."""

    x: float = 0
    y: float = 0
    zoom: float = 1
    #: The user chose the zoom, so framing leaves it alone.
    is_users: bool = False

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
        self.is_users = True

    @staticmethod
    def room(pane: Box) -> Box:
        """The part of a pane that a picture may fill."""
        return Box(0, 0, max(pane.width - 2 * _MARGIN, 1), max(pane.height - 2 * _MARGIN, 1))

    def fitting(self, box: Box, pane: Box) -> float:
        """The zoom at which `box` fills the pane."""
        room = self.room(pane)
        return min(room.width / max(box.width, 1), room.height / max(box.height, 1))

    def frame(self, box: Box, pane: Box, least: float, most: float) -> None:
        self.x, self.y = box.centre
        if not self.is_users:
            self.zoom = min(max(self.fitting(box, pane), least), most)

    def take_in(self, wanted: Box, kept: Box, pane: Box) -> None:
        """Slide so that as much of `wanted` is in view as can be, without losing any of `kept`."""
        view, margin = self.view(pane), _MARGIN / self.zoom
        self.x = _slid(self.x, view.width, margin, (wanted.x, wanted.right), (kept.x, kept.right))
        self.y = _slid(self.y, view.height, margin, (wanted.y, wanted.bottom), (kept.y, kept.bottom))

    def bring(self, box: Box, pane: Box) -> None:
        """Centre `box`, unless it is in view already and clear of the edges."""
        clear = self.view(self.room(pane))
        if not clear.holds(box.x, box.y) or not clear.holds(box.right, box.bottom):
            self.x, self.y = box.centre

    def keep_near(self, bounds: Box) -> None:
        self.x, self.y = min(max(self.x, bounds.x), bounds.right), min(max(self.y, bounds.y), bounds.bottom)


def _slid(middle: float, length: float, margin: float, wanted: tuple[float, float], kept: tuple[float, float]) -> float:
    """The middle of a view of this length. If `kept` is longer, the view starts a margin before that does."""
    low, high = wanted[0] + length / 2, wanted[1] - length / 2
    middle = min(max(middle, low), high) if low < high else (low + high) / 2
    spare = length - (kept[1] - kept[0])
    reach = length / 2 - (min(margin, spare / 2) if spare >= 0 else margin)
    return min(max(middle, kept[1] - reach), kept[0] + reach)
