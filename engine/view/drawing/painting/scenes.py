"""A whole picture as one scene, for a file or a notebook cell."""

from __future__ import annotations

from passlens.engine.view import wording
from passlens.engine.view.drawing.painting.card import BLOCKS, Look
from passlens.engine.view.drawing.painting.pane import paint
from passlens.engine.view.drawing.picture import Picture
from passlens.engine.view.drawing.side import Side
from passlens.engine.view.scene import Box, Layer, Path, Rect, Scene, Shape, Text

HEADING = 26
_MARGIN, _LABEL_ROOM = 28, 230
_OVERVIEW_WIDTH, _OVERVIEW_HEIGHT = 440, 640
_PLAIN = Look()


def panes_of(picture: Picture, overlay: bool) -> list[list[Side]]:
    return [list(picture.sides)] if overlay else [[side] for side in picture.sides]


def headings(
    panes: list[list[Side]], width: float, height: float, names: tuple[str, str] = ("Before", "After")
) -> Layer:
    """The strip that names two panes, each `width` wide, and the line between them."""
    shapes: list[Shape] = [Rect(Box(0, 0, 2 * width, HEADING), "panel")]
    for number, (name, (side,)) in enumerate(zip(names, panes, strict=True)):
        nodes = wording.count(side.snapshot.node_count, "node")
        room = width - wording.text_width(nodes, 12) - 36
        shapes.append(Text(number * width + 12, HEADING / 2, wording.elide(name, room / 1.06), room, bold=True))
        shapes.append(Text((number + 1) * width - 12, HEADING / 2, nodes, 100, fill="muted", anchor="end"))
    shapes.append(Path([(0, HEADING), (2 * width, HEADING)], stroke="rule"))
    shapes.append(Rect(Box(round(width) - 2.5, -1, 5, height + 2), "panel", "rule"))
    return Layer(Box(0, 0, 2 * width, height), shapes)


def full_scene(
    picture: Picture, overlay: bool = False, zoom: float = 1, max_boxes: int | None = None, look: Look = _PLAIN
) -> Scene:
    """The whole picture as a scene. `zoom` sets the level of detail. Beyond `max_boxes` it is the overview."""
    layout = picture.layout
    if max_boxes is not None and len(layout.order) > max_boxes and layout.is_long:
        zoom = min(_OVERVIEW_HEIGHT / layout.bounds.height, BLOCKS * 0.99)
        width = _OVERVIEW_WIDTH / zoom
        view = layout.bounds._replace(x=-width / 2, width=width).grown(10 / zoom)
    else:
        layout.complete()
        view = layout.bounds.grown(_MARGIN)
        room = _LABEL_ROOM / zoom if picture.groups else 0
        view = view._replace(x=view.x - room, width=view.width + room)
    panes = panes_of(picture, overlay)
    width = view.width * zoom
    height = view.height * zoom
    top = HEADING if len(panes) > 1 else 0
    layers = [
        Layer(
            Box(number * width, top, width, height),
            *paint(picture, sides, view, zoom, look),
            (number * width - view.x * zoom, top - view.y * zoom),
            zoom,
        )
        for number, sides in enumerate(panes)
    ]
    return Scene(width * len(panes), height + top, layers + ([headings(panes, width, height + top)] if top else []))
