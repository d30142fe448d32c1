"""The strip that says which group is open, and leads to those around it and beside it."""

from __future__ import annotations

from passlens.engine.analysis.hierarchy.tree import NodeGroup
from passlens.engine.view import wording
from passlens.engine.view.drawing.bands import address
from passlens.engine.view.drawing.level import stack_of
from passlens.engine.view.scene import Box, Layer, Path, Rect, Region, Shape, Text

BREADCRUMB = 26
_SIZE, _ARROW, _GAP = 12, 24, 18


def breadcrumb(level: NodeGroup, width: float) -> Layer:
    shapes: list[Shape] = [Rect(Box(0, 0, width, BREADCRUMB), "panel")]
    shapes.append(Path([(0, BREADCRUMB - 0.5), (width, BREADCRUMB - 0.5)], stroke="rule"))
    regions: list[Region] = []
    y, right = BREADCRUMB / 2, width - 12
    groups = [level]
    while groups[0].parent:
        groups.insert(0, groups[0].parent)
    layer = next((group for group in reversed(groups) if len(stack_of(group)[0]) > 1), None)
    if layer:
        right = _stepper(layer, level, width - 4, shapes, regions)
    elif level.parent is None:
        hint = "Click a group to open it" if level.groups else "This model has no groups"
        shapes.append(Text(right, y, hint, 160, _SIZE, "muted", "end"))
        right -= 160
    x, room = 12.0, max((right - 12) / len(groups) - _GAP, 16)
    is_short = sum(wording.text_width(group.label or "Model", _SIZE) * 1.08 + _GAP for group in groups) > right - x
    for group in groups:
        label, is_open = group.label or "Model", group is level
        text = wording.elide(label, room / 1.08) if is_short else label
        length = wording.text_width(text, _SIZE) * (1.08 if is_open else 1) + 1
        shapes.append(Text(x, y, text, length, _SIZE, "text" if is_open else "accent", bold=is_open))
        if not is_open:
            regions.append(Region(Box(x - 4, 0, length + 8, BREADCRUMB), "open_group", address(group.trail), label))
            shapes.append(_chevron(x + length + _GAP / 2, y, 1, "muted"))
        x += length + _GAP
    return Layer(Box(0, 0, width, BREADCRUMB), shapes, regions)


def _stepper(layer: NodeGroup, level: NodeGroup, right: float, shapes: list[Shape], regions: list[Region]) -> float:
    """Arrows to the same place in the layers before and after. It returns where they start."""
    (stack, repeat), y = stack_of(layer), BREADCRUMB / 2
    at = stack.index(layer)
    alike = f", one of {len(repeat.groups)} alike" if repeat and repeat.is_exact else ""
    text = f"{layer.label}{alike}" if alike else f"{at + 1} of {len(stack)}"
    length = wording.text_width(text, _SIZE) + 4
    left = right - length - 2 * _ARROW
    shapes.append(Text(left + _ARROW + length / 2, y, text, length, _SIZE, "muted", "middle"))
    for direction, x in ((-1, left), (1, right - _ARROW)):
        exists = 0 <= at + direction < len(stack)
        shapes.append(_chevron(x + _ARROW / 2, y, direction, "accent" if exists else "rule"))
        if exists:
            other = stack[at + direction]
            trail = other.trail + level.trail[len(layer.trail) :]
            regions.append(Region(Box(x, 0, _ARROW, BREADCRUMB), "open_group", address(trail), other.label))
    return left


def _chevron(x: float, y: float, direction: int, colour: str) -> Path:
    points = [(x - 2 * direction, y - 4), (x + 2 * direction, y), (x - 2 * direction, y + 4)]
    return Path(points, stroke=colour, line=1.5)
