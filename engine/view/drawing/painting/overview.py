"""A large picture from afar: one labelled box for each group, or for each run of groups that would be too thin."""

from __future__ import annotations

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise
from posixpath import commonpath, dirname
from string import digits

from passlens.engine.view import wording
from passlens.engine.view.drawing.bands import Band
from passlens.engine.view.drawing.painting.card import Look
from passlens.engine.view.drawing.picture import Picture
from passlens.engine.view.drawing.side import Side
from passlens.engine.view.scene import Box, Rect, Region, Shape, Text
from passlens.engine.view.theme import MARKS

_WIDTH = 340
_LEAST_HEIGHT = 46
_STRIPE = 14
_MARKER = 8


def paint_overview(
    picture: Picture, sides: Sequence[Side], view: Box, zoom: float, look: Look
) -> tuple[list[Shape], list[Region]]:
    """The overview's shapes. It needs no layout. Sizes are in screen pixels, so the text stays readable."""
    layout = picture.layout
    pixel = 1 / zoom
    side = sides[-1]
    marks = sorted((layout.order.position[slot], mark) for each in sides for slot, mark in each.marked_slots())
    shapes: list[Shape] = []
    regions: list[Region] = []
    for group in _merged(picture, _LEAST_HEIGHT * pixel):
        top, bottom = layout.y_at(group.start), layout.y_at(group.end) - 4 * pixel
        box = Box(-_WIDTH * pixel / 2, top, _WIDTH * pixel, max(bottom - top, pixel))
        if not box.meets(view):
            continue
        shapes.append(Rect(box, "card", "edge", pixel, 5 * pixel))
        shapes += _stripe(picture, side, group, box, view, pixel)
        tally = Counter(
            mark for _, mark in marks[bisect_left(marks, (group.start,)) : bisect_left(marks, (group.end,))]
        )
        nodes, peak = picture.totals(side, group.start, group.end)
        facts = [wording.count(nodes, "node"), *(f"{MARKS[mark][0]}{number}" for mark, number in tally.items())]
        if peak:
            facts.append(f"peak {wording.brief_bytes(peak)}")
        x = box.x + (_STRIPE + 14) * pixel
        width = (_WIDTH - _STRIPE - 22) * pixel
        y = min(max(box.y, view.y) + 14 * pixel, box.bottom - 28 * pixel)
        shapes.append(
            Text(x, y, wording.elide_start(group.label, width / 1.06, 13 * pixel), width, 13 * pixel, bold=True)
        )
        shapes.append(Text(x, y + 16 * pixel, "  ·  ".join(facts), width, 11 * pixel, "muted"))
        regions.append(Region(box, "zoom_to", str(group.start), f"{group.label}\nClick to zoom in"))
    memory = side.snapshot.memory
    points = [(id, "hit") for id in look.hits] + ([(memory.peak_node, "peak")] if memory else [])
    found = [(layout.order.position[slot], colour) for id, colour in points[-2000:] if (slot := side.slot_of(id))]
    dotted = marks + found
    rows = (round(y * zoom / 3) for y in layout.ys_at([position for position, _ in dotted]))
    for row, colour in sorted(set(zip(rows, (colour for _, colour in dotted), strict=True))):
        column = {"hit": 2, "peak": 3}.get(colour, 1)
        dot = Box(-_WIDTH / 2 - column * (_MARKER + 4), row * 3, _MARKER, _MARKER)
        shapes.append(Rect(Box(*(length * pixel for length in dot)), colour, radius=_MARKER * pixel / 2))
    return shapes, regions


def _merged(picture: Picture, least: float) -> Iterator[Band]:
    layout = picture.layout
    groups = picture.groups or [Band("", start, end) for start, end in pairwise(layout.order.cuts)]
    tops = layout.ys_at([*(group.start for group in groups), groups[-1].end])
    first = 0
    for last, group in enumerate(groups):
        if last + 1 == len(groups) or least <= min(tops[last + 1] - tops[first], tops[-1] - tops[last + 1]):
            run = groups[first : last + 1]
            yield Band(
                _label(run) or f"part {first + 1}" + (f" to {last + 1}" if last > first else ""),
                run[0].start,
                group.end,
            )
            first = last + 1


def _label(run: Sequence[Band]) -> str:
    labels = list(dict.fromkeys(group.label for group in run if group.label))
    if len(labels) < 2:
        return "".join(labels)
    first, last = labels[0], labels[-1]
    number = last.removeprefix(first.rstrip(digits))
    shared = commonpath([dirname(first), dirname(last)])
    return f"{first} to {number if number.isdigit() else last.removeprefix(shared).lstrip('/')}"


def _stripe(picture: Picture, side: Side, group: Band, box: Box, view: Box, pixel: float) -> Iterator[Rect]:
    """The colours of the group's operators, sampled from top to bottom."""
    rows = max(min(int(box.height / pixel / 4) - 2, group.end - group.start), 1)
    height = (box.height - 8 * pixel) / rows
    for row in range(rows):
        y = box.y + 4 * pixel + row * height
        if view.y - height < y < view.bottom:
            slot = next(picture.layout.order.between(group.start + row * (group.end - group.start) // rows), 0)
            for id in side.ids(slot)[-1:]:
                family = side.snapshot.module.nodes[id].op.family.value
                yield Rect(Box(box.x + 5 * pixel, y, _STRIPE * pixel, height), family)
