"""The shapes of the part of a picture that is in view, at the level of detail that suits the zoom."""

from __future__ import annotations

import math
import time
from collections.abc import Collection, Sequence
from itertools import pairwise

from passlens.engine.view import wording
from passlens.engine.view.drawing.cards import HEADER, ROW_SIZE
from passlens.engine.view.drawing.layout.block import Block, FrameKey, Route, Stub
from passlens.engine.view.drawing.layout.partition import Edge, Key
from passlens.engine.view.drawing.layout.plan import FRAME_TOP
from passlens.engine.view.drawing.layout.routing import curve
from passlens.engine.view.drawing.layout.stack import BLOCK_GAP
from passlens.engine.view.drawing.painting.card import BLOCKS, CardPainter, Look
from passlens.engine.view.drawing.painting.overview import paint_overview
from passlens.engine.view.drawing.painting.signs import barrier
from passlens.engine.view.drawing.picture import Picture
from passlens.engine.view.drawing.side import Side
from passlens.engine.view.scene import Box, Path, Point, Rect, Region, Shape, Text
from passlens.engine.view.theme import MARKS

_ARROW = 6.5
_BARRIER = 17
_WIDEST_ARC = 150
#: Pixels by which the first group starts early, so that its label lies above the first node.
_LABEL_ROOM = 28


def prepare(picture: Picture, view: Box, zoom: float, seconds: float = math.inf) -> bool:
    """Lay out the blocks in view, from the middle outwards. False if some were still left after `seconds`."""
    layout, deadline = picture.layout, time.perf_counter() + seconds
    while not _is_overview(picture, zoom):
        middle = layout.block_at(view.centre[1])
        missing = [number for number in _blocks_in(picture, view) if layout.blocks[number] is None]
        if not missing:
            break
        if time.perf_counter() > deadline:
            return False
        layout.block(min(missing, key=lambda number: abs(number - middle)), middle)
    return True


def paint(
    picture: Picture, sides: Sequence[Side], view: Box, zoom: float, look: Look
) -> tuple[list[Shape], list[Region]]:
    """The shapes and regions of one pane. If it shows both sides, the before side is drawn only as ghosts."""
    if _is_overview(picture, zoom):
        return paint_overview(picture, sides, view, zoom, look)
    painter = _Painter(picture, sides, view, zoom, look)
    numbers = _blocks_in(picture, view)
    painter.groups(numbers)
    blocks = [(block, float(picture.layout.tops[n])) for n in numbers if (block := picture.layout.blocks[n])]
    painter.frames(numbers)
    for upper, lower in pairwise(blocks):
        painter.joints(*upper, *lower)
    for block, top in blocks:
        painter.routes(block, top)
    for block, top in blocks:
        painter.boxes(block, top)
    for block, top in blocks if look.dominators else ():
        painter.dominators(block, top)
    painter.shapes += painter.barriers
    for label in painter.group_labels:
        painter.group_label(*label)
    return painter.shapes, painter.regions


def _is_overview(picture: Picture, zoom: float) -> bool:
    return zoom < BLOCKS and picture.layout.is_long


def _blocks_in(picture: Picture, view: Box) -> range:
    return range(picture.layout.block_at(view.y - BLOCK_GAP), picture.layout.block_at(view.bottom + BLOCK_GAP) + 1)


class _Painter(CardPainter):
    """Adds groups, frames, edges and stubs to the cards of one pane."""

    def __init__(self, picture: Picture, sides: Sequence[Side], view: Box, zoom: float, look: Look) -> None:
        super().__init__(picture, zoom, look)
        self.sides = sides[::-1]
        self.view = view.grown(12)
        self.borrowed: Collection[Edge] = picture.borrowed[sides[0].number]
        self.barriers: list[Shape] = []
        self.group_labels: list[tuple[str, str, float, float]] = []

    def groups(self, numbers: range) -> None:
        layout = self.picture.layout
        first, last = layout.order.cuts[numbers[0]], layout.order.cuts[numbers[-1] + 1]
        for number, group in enumerate(self.picture.groups):
            if group.start < last and first < group.end:
                top, bottom = (layout.y_at(position) - BLOCK_GAP / 2 for position in (group.start, group.end))
                top -= _LABEL_ROOM / self.zoom if number == 0 else 0
                top, bottom = max(top, self.view.y), min(bottom, self.view.bottom)
                if number % 2 and top < bottom:
                    self.shapes.append(Rect(Box(self.view.x, top, self.view.width, bottom - top), "band"))
                if group.label:
                    self.group_labels.append((group.label, group.opens, top, bottom))

    def group_label(self, label: str, opens: str, top: float, bottom: float) -> None:
        """Draw a group's label, which stays in the pane's corner while the group is in view."""
        pixel = 1 / self.zoom
        y = max(top, self.view.y + 12) + 7 * pixel
        if y + 24 * pixel < bottom:
            text = wording.elide_start(label, 190)
            box = Box(self.view.x + 12 + 8 * pixel, y, (wording.text_width(text, 12) + 32) * pixel, 20 * pixel)
            self.shapes.append(Rect(box, "panel", "rule", pixel, 4 * pixel))
            self.chevron(box.x + 11 * pixel, box.centre[1], False, "muted", pixel)
            self.shapes.append(
                Text(box.x + 21 * pixel, box.centre[1], text, box.width - 24 * pixel, 12 * pixel, "muted")
            )
            self.regions.append(Region(box, "open_group", opens, f"{label}\nClick to see its parts in Groups"))

    def frames(self, numbers: range) -> None:
        """Draw the frames. One that spans blocks gets one outline around its pieces."""
        layout = self.picture.layout
        pieces: dict[FrameKey, list[Box]] = {}
        titled: set[FrameKey] = set()
        for number in numbers:
            block = layout.blocks[number]
            top = layout.tops[number]
            keys = layout.order.blocks
            shown = self._frames_of(keys[number]) if block and block.frames else ()
            for frame, box in block.frames if block else ():
                if frame in shown:
                    y, bottom = float(top + box.y), float(top + box.bottom)
                    if number and frame in self._frames_of(keys[number - 1][-1:]):
                        y = float(top) - BLOCK_GAP / 2
                    elif frame not in pieces:
                        titled.add(frame)
                    if number + 1 < len(keys) and frame in self._frames_of(keys[number + 1][:1]):
                        bottom = float(layout.tops[number + 1]) - BLOCK_GAP / 2
                    pieces.setdefault(frame, []).append(box._replace(y=y, height=bottom - y))
        for frame, boxes in pieces.items():
            if any(box.meets(self.view) for box in boxes):
                self._frame(boxes, frame[1] if frame in titled else "")

    def _frames_of(self, slots: Sequence[Key]) -> set[FrameKey]:
        return {frame for side in self.sides for slot in slots for frame in side.frames(slot)}

    def _frame(self, pieces: list[Box], title: str) -> None:
        box, line = pieces[0], self.thin(0.8)
        if len(pieces) == 1:
            self.shapes.append(Rect(box, "tint", opacity=0.35, radius=10))
            self.shapes.append(Rect(box, stroke="edge", line=line, radius=10, opacity=0.7))
        else:
            outline = [(each.x, y) for each in pieces for y in (each.y, each.bottom)]
            outline += [(each.right, y) for each in reversed(pieces) for y in (each.bottom, each.y)]
            self.shapes.append(Path(outline, "tint", opacity=0.35))
            self.shapes.append(Path([*outline, outline[0]], stroke="edge", line=line, opacity=0.7))
        if title and self.legible(ROW_SIZE) <= FRAME_TOP - 5:
            self.text(box.x + 10, box.y + 11, title, box.width / 2 - 10, fill="muted", bold=True)

    def joints(self, upper: Block, upper_top: float, lower: Block, lower_top: float) -> None:
        if lower_top - upper_top - upper.bounds.height < BLOCK_GAP + 1:
            for source, route in upper.exits.items():
                x, y = route.points[-1]
                to_x, to_y = lower.entries[source]
                self._route(route._replace(points=curve((x, y + upper_top), (to_x, to_y + lower_top))))

    def routes(self, block: Block, top: float) -> None:
        above, below = self.view.y - top, self.view.bottom - top
        for route in block.routes:
            ends = route.points[0][1], route.points[-1][1]
            if min(ends) < below and max(ends) > above:
                self._route(route._replace(points=[(x, y + top) for x, y in route.points]))
            if route.arrives and self._passes_through(route) and (empty := block.boxes.get(route.edges[0][1])):
                x, y = route.points[-1]
                end = (empty.centre[0], empty.bottom + top)
                self.shapes.append(Path(curve((x, y + top), end), "", "edge", self.thin(1.3), True, (2, 4)))

    def boxes(self, block: Block, top: float) -> None:
        view = self.view.moved(0, -top)
        for stub, box in block.stubs:
            if box.meets(view):
                self._stub(stub, box.moved(0, top))
        for slot, box in block.boxes.items():
            if box.meets(view) and (side := self._side_with(slot)):
                self.card(side, slot, box.moved(0, top), ghost=side is not self.sides[0])

    def dominators(self, block: Block, top: float) -> None:
        """The post-dominator tree, as arcs on the left of the boxes. A longer one swings out further."""
        side, layout = self.sides[0], self.picture.layout
        for slot, box in block.boxes.items():
            ids = side.ids(slot)
            parent = side.slot_of(side.snapshot.dominator(ids[-1])) if ids else None
            if parent is None or parent == slot or box.y + top > self.view.bottom:
                continue
            is_laid_out = layout.blocks[layout.order.block_of(parent)] is not None
            end = layout.box(parent) if is_laid_out else box._replace(y=layout.y_at(layout.order.position[parent]))
            x, y = (box.x, box.y + top + HEADER)
            to_x, to_y = (end.x - _ARROW, end.y + HEADER / 3)
            if to_y > self.view.y:
                out = min(x, to_x) - min(16 + abs(to_y - y) / 5, _WIDEST_ARC)
                line = self.thin(2.6 if slot == self.selected else 1.4)
                self.shapes.append(
                    Path([(x, y), (out, y), (out, to_y), (to_x, to_y)], "", "accent", line, True, (6, 3))
                )
                self.shapes.append(Path([(end.x, to_y), (to_x - 2, to_y - 4), (to_x - 2, to_y + 4)], "accent"))

    def _side_with(self, slot: Key) -> Side | None:
        return next((side for side in self.sides if slot in side.slots), None)

    def _passes_through(self, route: Route) -> bool:
        """Whether it leads to a slot that only the other side fills, and goes on beyond it."""
        return route.edges[0] in self.borrowed and route.edges[0][1] not in self.sides[0].slots

    def _route(self, route: Route) -> None:
        edges = route.edges
        side = next((side for side in self.sides if any(side.has(edge) for edge in edges)), None)
        if side is None and not any(edge in self.borrowed for edge in edges):
            return
        side = side or self.sides[0]
        source = edges[0][0]
        colour = "edge"
        line = self.edge_width(side, source)
        dash = MARKS["added"][1]
        if side.graph.wiring.only_orders(*map(side.key, edges[0])):  # type: ignore[arg-type]
            line, dash = 1.1, (2, 3)
        if side is not self.sides[0]:
            colour, dash = "removed", MARKS["removed"][1]
        elif len(self.sides) > 1 and not any(self.sides[1].has(edge) for edge in edges):
            colour = "added"
        if self.stopped in edges:
            colour, line = "bad", line + 1.5
            x, y = route.points[-1]
            size = max(_BARRIER, _BARRIER * 0.8 / self.zoom)
            self.barriers += barrier(Box(x - size / 2, y - size - _ARROW, size, size)) if route.arrives else []
        elif any(source in self.lit and reader in self.lit for _, reader in edges):
            colour, line = "hit", line + 1.5
        elif any(self.selected in edge for edge in edges):
            colour, line = "text" if colour == "edge" else colour, line + 1
        points = route.points
        if route.arrives and not self._passes_through(route) and self.is_named:
            x, y = points[-1]
            y -= 5 if side.key(edges[0][1]) in side.marks else 0  # it stops at the outline
            points = [*points[:-2], (points[-2][0], min(points[-2][1], y - _ARROW)), (x, y - _ARROW / 2)]
            self.shapes.append(Path(_arrowhead((x, y), line), colour))
        self.shapes.append(Path(points, stroke=colour, line=self.thin(line), curved=True, dash=dash))

    def _stub(self, stub: Stub, box: Box) -> None:
        side = next((side for side in self.sides if side.far_ends(stub)), None)
        if side is None:
            return
        if self.is_named and not self.is_full:  # it holds only a count
            width = min(26 / self.zoom, box.width)
            box = self.pill(box._replace(x=box.centre[0] - width / 2, width=width))
        self.shapes.append(Rect(box, "canvas", "edge", self.thin(0.8), box.height / 2, (3, 2)))
        label = side.stub_label(stub)
        if self.is_full:
            self.text(*box.centre, label, box.width - 8, 11.5, "muted", "middle")
        elif self.is_named:
            self.text(*box.centre, f"+{len(side.far_ends(stub))}", box.width, fill="muted", anchor="middle")
        ids = ",".join(str(key) for key in side.far_ends(stub)[:12] if isinstance(key, int))
        if ids:
            command, verb = ("expand", "show") if self.picture.is_excerpt else ("reveal", "go there")
            self.regions.append(Region(box, command, f"{side.number}:{ids}", f"{label}\nClick to {verb}"))


def _arrowhead(tip: Point, line: float) -> list[Point]:
    x, y = tip
    half = 3 + line / 2
    return [(x, y), (x - half, y - _ARROW), (x + half, y - _ARROW)]
