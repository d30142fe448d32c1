"""Small signs that differ in shape as well as in colour, and the legend of the heat overlay."""

from __future__ import annotations

from passlens.engine.view import wording
from passlens.engine.view.scene import Box, Layer, Path, Rect, Shape, Text
from passlens.engine.view.theme import HEAT_LEVELS, heat

_SWATCH, _SIZE = 14, 11


def marker(role: str, box: Box) -> Shape:
    """A triangle for the peak, a square for a search hit, and else a dot, such as a breakpoint."""
    if role == "peak":
        box = box.grown(box.width / 6)
        return Path([(box.centre[0], box.y), (box.right, box.bottom), (box.x, box.bottom)], role)
    return Rect(box, role, radius=0 if role == "hit" else box.width / 2)


def barrier(box: Box) -> list[Shape]:
    """A cross in a disc, for the edge at which a pass stopped."""
    cross = box.grown(-box.width * 0.31)
    strokes = [(cross.x, cross.y), (cross.right, cross.bottom)], [(cross.x, cross.bottom), (cross.right, cross.y)]
    disc = Rect(box, "bad", radius=box.width / 2)
    return [disc, *(Path(points, stroke="canvas", line=box.width / 8) for points in strokes)]


def heat_legend(title: str, low: str, high: str, width: float, height: float) -> Layer:
    """The scale of colours between its two ends, in the bottom right corner of a view of this size."""
    scale = _SWATCH * HEAT_LEVELS
    box = Box(width - scale - 28, height - 62, scale + 20, 54)
    left, right = box.x + 10, box.right - 10
    shapes: list[Shape] = [
        Rect(box, "panel", "rule", radius=4),
        Text(left, box.y + 12, wording.elide(title, scale, _SIZE), scale, _SIZE, bold=True),
        *(
            Rect(Box(left + level * _SWATCH, box.y + 23, _SWATCH, 8), heat(level / (HEAT_LEVELS - 1)))
            for level in range(HEAT_LEVELS)
        ),
        Text(left, box.y + 42, low, scale / 2, _SIZE, "muted"),
        Text(right, box.y + 42, high, scale * 0.7, _SIZE, "muted", "end"),
    ]
    return Layer(Box(0, 0, width, height), shapes)
