"""A scene: plain shapes in painting order. Qt, the browser and SVG only paint it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

Point: TypeAlias = tuple[float, float]
_PLAIN = (str, int, bool)


class Box(NamedTuple):
    """A rectangle, by its top left corner and its size."""

    x: float
    y: float
    width: float
    height: float

    @property
    def right(self) -> float:
        return self.x + self.width

    @property
    def bottom(self) -> float:
        return self.y + self.height

    @property
    def centre(self) -> Point:
        return self.x + self.width / 2, self.y + self.height / 2

    def moved(self, dx: float, dy: float) -> Box:
        return Box(self.x + dx, self.y + dy, self.width, self.height)

    def grown(self, margin: float) -> Box:
        return Box(self.x - margin, self.y - margin, self.width + 2 * margin, self.height + 2 * margin)

    def holds(self, x: float, y: float) -> bool:
        return self.x <= x <= self.right and self.y <= y <= self.bottom

    def meets(self, other: Box) -> bool:
        return self.x < other.right and other.x < self.right and self.y < other.bottom and other.y < self.bottom

    @classmethod
    def around(cls, boxes: Sequence[Box]) -> Box:
        x, y = min(box.x for box in boxes), min(box.y for box in boxes)
        return cls(x, y, max(box.right for box in boxes) - x, max(box.bottom for box in boxes) - y)


class Rect(NamedTuple):
    """Colours are roles of the theme, and an empty one is not painted."""

    box: Box
    fill: str = ""
    stroke: str = ""
    line: float = 1
    radius: float = 0
    dash: tuple[float, ...] = ()
    opacity: float = 1


class Path(NamedTuple):
    """Straight lines through the points, or if `curved` a start and three points for each cubic Bézier segment."""

    points: Sequence[Point]
    fill: str = ""
    stroke: str = ""
    line: float = 1
    curved: bool = False
    dash: tuple[float, ...] = ()
    opacity: float = 1


class Text(NamedTuple):
    """One line of plain text, centred on `y`. The painter keeps it within `width`, whatever its font."""

    x: float
    y: float
    text: str
    width: float
    size: float = 12
    fill: str = "text"
    anchor: str = "start"
    bold: bool = False


Shape: TypeAlias = Rect | Path | Text


class Region(NamedTuple):
    """A place that answers the pointer: a click runs `command` with `argument`."""

    box: Box
    command: str
    argument: str = ""
    tip: str = ""


class Layer(NamedTuple):
    """Shapes that are scaled by `zoom`, then moved by `offset`, and cut to `clip`. Later regions lie on top."""

    clip: Box
    shapes: Sequence[Shape]
    regions: Sequence[Region] = ()
    offset: Point = (0, 0)
    zoom: float = 1


class Scene(NamedTuple):
    width: float
    height: float
    layers: Sequence[Layer] = ()
    background: str = "canvas"
    #: Some of what is visible is still to be laid out: paint this, then ask again.
    pending: bool = False

    def region_at(self, x: float, y: float) -> Region | None:
        for layer in reversed(self.layers):
            if layer.clip.holds(x, y):
                inner = (x - layer.offset[0]) / layer.zoom, (y - layer.offset[1]) / layer.zoom
                if found := next((each for each in reversed(layer.regions) if each.box.holds(*inner)), None):
                    return found
        return None


def to_json(value: Any) -> Any:
    """A record of the view as JSON data: an object with its `type`, and the fields that are not at their default."""
    if isinstance(value, float):
        return round(value, 4) if -2 < value < 2 else round(value * 10) / 10
    if not isinstance(value, (tuple, list)):
        return value
    kind: Any = type(value)
    if kind in (list, tuple, Box):
        # Most of a scene is coordinates, so they are rounded here, without a call for each.
        return [round(item * 10) / 10 if type(item) is float and not -2 < item < 2 else to_json(item) for item in value]
    record, defaults = {"type": kind.__name__}, kind._field_defaults
    for name, field in zip(kind._fields, value, strict=True):
        if name not in defaults or field != defaults[name]:
            is_spelled = name == "argument"  # that of a command, whatever its type
            record[name] = str(field) if is_spelled else field if type(field) in _PLAIN else to_json(field)
    return record
