"""The shapes of one box, with its figures and its states."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from typing import NamedTuple

from passlens.engine.view import wording
from passlens.engine.view.drawing.cards import CAPTION_SIZE, FOOTER, HEADER, PADDING, ROW, ROW_SIZE, TITLE_SIZE, Card
from passlens.engine.view.drawing.layout.partition import Key
from passlens.engine.view.drawing.painting.group_card import group_shapes
from passlens.engine.view.drawing.painting.signs import marker
from passlens.engine.view.drawing.picture import Picture
from passlens.engine.view.drawing.side import Side
from passlens.engine.view.scene import Box, Path, Rect, Region, Shape, Text
from passlens.engine.view.steps.picks import AFTER, Pick
from passlens.engine.view.theme import MARKS, heat

#: The least zoom for full cards, for the operator and index alone, and for coloured blocks.
FULL, BRIEF, BLOCKS = 0.7, 0.35, 0.15
#: An excerpt keeps its detail longer, with less text in it, so that more of a change can be read at once.
FULL_IN_EXCERPT, BRIEF_IN_EXCERPT = 0.58, 0.25
_SMALLEST_TEXT = 9
_MARKER = 8
_RADIUS = 6
_PILL = 12  # pixels
_NARROWEST = 0.82
_STRESSED = ("changed", "bad")


class Look(NamedTuple):
    """What is highlighted on a picture. The ids are those of the after side."""

    selected: Collection[Pick] = ()
    hovered: Pick | None = None
    hits: Collection[int] = ()
    #: Nodes that an explanation speaks of. The edges between them are lit too.
    lit: Collection[Pick] = ()
    breakpoints: Collection[int] = ()
    #: For each node, its share of the greatest figure and the figure in words.
    heat: Mapping[int, tuple[float, str]] | None = None
    #: The two ends of the edge at which the explanation says that a pass stopped.
    stopped: tuple[Pick, Pick] | None = None
    #: Whether an arrow leads from each node to its post-dominator.
    dominators: bool = False
    #: What the colours of `heat` stand for, and the figures at the two ends of their scale.
    legend: tuple[str, str, str] | None = None


class CardPainter:
    """Collects the shapes and the clickable regions of cards, at one zoom."""

    def __init__(self, picture: Picture, zoom: float, look: Look) -> None:
        self.picture = picture
        self.zoom = zoom
        self.look = look
        #: Whether boxes are full cards, and whether they have any text.
        self.is_full = zoom >= (FULL_IN_EXCERPT if picture.is_excerpt or picture.level else FULL)
        self.is_named = zoom >= (BRIEF_IN_EXCERPT if picture.is_excerpt else BRIEF)
        self.shapes: list[Shape] = []
        self.regions: list[Region] = []
        self.ringed = picture.slots_of(look.selected)
        self.selected = next(iter(self.ringed), None)
        self.hovered = picture.slots_of([look.hovered] if look.hovered else [])
        self.lit = picture.slots_of(look.lit)
        self.stopped = tuple(slot for pick in look.stopped or () for slot in picture.slots_of([pick]))

    def thin(self, line: float) -> float:
        """A line width that does not vanish when zoomed out."""
        return max(line, 0.8 / self.zoom)

    def legible(self, size: float) -> float:
        return max(size, _SMALLEST_TEXT / self.zoom)

    def text(
        self,
        x: float,
        y: float,
        text: str,
        width: float,
        size: float = ROW_SIZE,
        fill: str = "text",
        anchor: str = "start",
        bold: bool = False,
    ) -> None:
        # Text that is enlarged to stay legible is narrowed a little before it is cut.
        text = wording.elide(text, width / (1.06 if bold else 1), max(size, self.legible(size) * _NARROWEST))
        self.shapes.append(Text(x, y, text, width, self.legible(size), fill, anchor, bold))

    def pill(self, box: Box) -> Box:
        """The box, made high enough for a line of text at zooms that show any."""
        growth = max(_PILL / self.zoom - box.height, 0) if self.is_named and not self.is_full else 0
        return Box(box.x, box.y - growth / 2, box.width, box.height + growth)

    def chevron(self, x: float, y: float, is_open: bool, colour: str, scale: float = 1) -> None:
        corners = ((-4, -2), (0, 2), (4, -2)) if is_open else ((-2, -4), (2, 0), (-2, 4))
        self.shapes.append(Path([(x + a * scale, y + b * scale) for a, b in corners], stroke=colour, line=1.6 * scale))

    def edge_width(self, side: Side, slot: Key) -> float:
        key, memory = side.key(slot), side.snapshot.memory
        nbytes = memory.output(key).known if memory and key in side.snapshot.module.nodes else 0
        return 1.1 + min(max(math.log2(nbytes + 1) - 12, 0), 14) / 10

    def card(self, side: Side, slot: Key, place: Box, ghost: bool) -> None:
        card, key = side.card(slot).cropped(place.height), side.key(slot)
        box = place._replace(height=card.height)
        if not card.family:  # a pill may share its slot with a wider card
            spare = max(box.width - card.width - 40, 0)
            box = self.pill(box._replace(x=box.x + spare / 2, width=box.width - spare))
        radius = _RADIUS if card.family else min(box.height / 2, 12)
        mark = side.marks.get(key, "")
        if place.bottom > box.bottom:
            self._caption(side, slot, card, box, place, ghost)
        if card.is_faulty:
            reach = max(7, 4 / self.zoom)
            self.shapes.append(Rect(box.grown(reach), "alarm", "bad", max(2, 1.5 / self.zoom), radius + reach))
        if slot in self.lit or slot in self.hovered:
            colour = "hit" if slot in self.lit else "accent"
            self.shapes.append(Rect(box.grown(9), colour, radius=radius + 9, opacity=0.3))
        self.regions.append(self._region(side, key, card, box))
        if self.is_full and card.summary:
            self.shapes += group_shapes(card, card.summary, box, self.legible(0))
        elif self.is_full:
            self._full(side, key, card, box, radius, mark)
        else:
            self._brief(side, card, box, radius, mark)
        if ghost:
            self.shapes.append(Rect(box.grown(1), "canvas", radius=radius, opacity=0.4))
        if mark:
            dash = tuple(self.thin(length) for length in MARKS[mark][1])
            self.shapes.append(Rect(box.grown(3.5), "", mark, max(3, 1.5 / self.zoom), radius + 3.5, dash))
        for ring in (2, 4.5) if slot in self.ringed else ():
            ring = self.thin(ring) + (4.5 if mark else 0)
            self.shapes.append(Rect(box.grown(ring), "", "text", self.thin(1.3), radius + ring))
        self._markers(side, key, card, box, mark)

    def _region(self, side: Side, key: Key, card: Card, box: Box) -> Region:
        node = side.snapshot.module.nodes.get(card.id)
        lines = [wording.node_name(node), wording.type_text(node.type)] if node else [row.text for row in card.rows]
        tip = "\n".join(line[:200] for line in dict.fromkeys([card.title, *lines]) if line)
        tip = card.summary.tip if card.summary else tip
        if card.opens:
            return Region(box, "open_group", card.opens, f"{tip}\nClick to open")
        id = card.id or (side.graph.output(key) or ("", 0))[1]
        return Region(box, "select", str(Pick(side.number, id)), tip) if id else Region(box, "", "", tip)

    def _caption(self, side: Side, slot: Key, card: Card, box: Box, place: Box, ghost: bool) -> None:
        """The start of the edges that leave a box, with the type of the value across it."""
        if not side.readers(slot):
            return
        x, line = box.centre[0], self.thin(self.edge_width(side, slot))
        line += slot == self.selected
        colour = "removed" if ghost else "text" if slot == self.selected else "edge"
        if slot in self.lit and not self.lit.isdisjoint(side.readers(slot)):
            colour, line = "hit", line + 1
        labelled = self.is_full and card.caption
        for start, end in ((0, 9), (23, place.bottom - box.bottom)) if labelled else ((0, place.bottom - box.bottom),):
            self.shapes.append(Path([(x, box.bottom + start), (x, box.bottom + end)], stroke=colour, line=line))
        if labelled:
            self.text(x, box.bottom + 16.5, card.caption, box.width + 16, CAPTION_SIZE, "muted", "middle")

    def _full(self, side: Side, key: Key, card: Card, box: Box, radius: float, mark: str) -> None:
        shapes = self.shapes
        left = box.x + PADDING
        right = box.right - PADDING
        y = box.y + HEADER / 2 + 0.5
        shapes.append(Rect(box, "card", radius=radius))
        if card.family:
            shapes.append(Rect(box._replace(height=HEADER), card.family, radius=radius))
        if card.family and box.height > HEADER:
            shapes.append(Rect(Box(box.x, box.y + radius, box.width, HEADER - radius), card.family))
        if card.has_figures:
            self._footer(side, key, card, box)
        shapes.append(Rect(box, stroke="edge", line=self.thin(0.9), radius=radius))
        if card.open is not None:
            self.chevron(left + 4, y, card.open, "text")
            handle = Box(box.x, box.y, PADDING + 16, HEADER)
            if isinstance(key, int):
                self.regions.append(Region(handle, "toggle", str(key), "Close" if card.open else "Open in place"))
            left += 15
        if (index := side.snapshot.index.get(card.id)) is not None:
            rejoins = side.snapshot.index.get(side.snapshot.dominator(card.id)) if card.forks else None
            numbers = _index_text(side, index) + ("" if rejoins is None else f" › {rejoins}")
            self.text(right, y, numbers, 140, fill="text" if card.family else "muted", anchor="end")
            right -= wording.text_width(numbers, self.legible(ROW_SIZE)) + 7
        if card.badge:
            width = min(wording.text_width(card.badge, self.legible(11)) + 12, box.width / 3)
            shapes.append(Rect(Box(right - width, y - 8, width, 15), "band", radius=7.5))
            self.text(right - width / 2, y, card.badge, width - 2, 11, "muted", "middle")
            right -= width + 4
        self.text(left, y, _marked(card.title, mark), right - left, TITLE_SIZE, bold=True)
        for number, row in enumerate(card.rows):
            y = box.y + HEADER + (3 if card.family else -2) + ROW * (number + 0.5)
            self.text(box.x + PADDING, y, row.text, box.width - 2 * PADDING, fill=row.role, bold=row.role in _STRESSED)

    def _footer(self, side: Side, key: Key, card: Card, box: Box) -> None:
        """Output and live bytes over a bar of live against peak, or the figure of the heat overlay."""
        memory = side.snapshot.memory
        y = box.bottom - FOOTER + 7.5
        inner = box.width - 2 * PADDING
        lives = [each for id in side.graph.ids(key) if memory and (each := memory.live(id))]
        if not memory or not lives:
            return
        live = max(lives)
        first = f"out {wording.brief_bytes(memory.output(card.id))}"
        share = live.known / max(side.snapshot.peak, 1)
        second = f"live {wording.brief_bytes(live)}"
        colour = "peak" if share >= 1 else "edge"
        if figure := self._heat(side, card):
            share, second = figure
            colour = heat(figure[0])
        self.text(box.x + PADDING, y, first, inner / 2, 11, "muted")
        self.text(box.right - PADDING, y, second, inner / 2 + 8, 11, "muted", "end")
        bar = Box(box.x + PADDING, box.bottom - 7.5, inner, 4 if figure else 2.5)
        self.shapes += [Rect(bar, "rule", radius=1), Rect(bar._replace(width=inner * min(share, 1)), colour, radius=1)]

    def _heat(self, side: Side, card: Card) -> tuple[float, str] | None:
        return self.look.heat.get(card.id) if self.look.heat and side.number == AFTER else None

    def _brief(self, side: Side, card: Card, box: Box, radius: float, mark: str) -> None:
        figure = self._heat(side, card)
        if not self.is_named:
            self.shapes.append(Rect(box, heat(figure[0]) if figure else card.family or "rule", "edge", 0.6 / self.zoom))
            return
        self.shapes.append(Rect(box, card.family or "card", "edge", self.thin(1), radius))
        if figure:
            self.shapes.append(Rect(Box(box.x + 4, box.bottom - 13, box.width - 8, 9), heat(figure[0]), radius=2))
        size = min(11.5 / self.zoom, box.height * 0.8)
        x, y = box.centre
        changed = [row.text for row in card.rows if row.role in _STRESSED]
        second = changed[-1] if changed else _index_text(side, side.snapshot.index.get(card.id))
        if second and box.height > 2.4 * size:
            self.text(x, y + size * 0.6, second, box.width - 8, size * 0.85, anchor="middle")
            y -= size * 0.55
        title = _marked(card.title, mark)
        fitting = (box.width - 8) / (wording.text_width(title, 1) * 1.07 or 1)
        size = min(size, fitting)  # a long name shrinks before it is cut
        self.text(x, y, title, box.width - 8, size, anchor="middle", bold=bool(card.family))

    def _markers(self, side: Side, key: Key, card: Card, box: Box, mark: str) -> None:
        """Signs that keep their size at any zoom."""
        ids = side.graph.ids(key)
        memory, is_after = side.snapshot.memory, side.number == AFTER
        dots = [
            (mark if not self.is_named else "", "Changed by this step"),
            (
                "removed" if len(self.picture.sides) == 1 and not side.marks and key in side.scars else "",
                "This step removed a node that it read",
            ),
            ("hit" if is_after and any(id in self.look.hits for id in ids) else "", "Matches the search"),
            ("peak" if memory and memory.peak_node in ids else "", "Memory peaks here"),
            ("bad" if is_after and card.id in self.look.breakpoints else "", "Breakpoint"),
        ]
        size, x = max(_MARKER / self.zoom, _MARKER), box.x - 9
        for colour, tip in dots:
            if colour:
                x -= size * 1.3
                dot = Box(x, box.y + HEADER / 2 - size / 2, size, size)
                self.shapes.append(marker(colour, dot))
                self.regions.append(Region(dot.grown(2), "", "", tip))


def _index_text(side: Side, index: int | None) -> str:
    """Indices change at each step, so one from before it says so."""
    return "" if index is None else str(index) if side.number == AFTER else f"was {index}"


def _marked(title: str, mark: str) -> str:
    return f"{MARKS[mark][0]} {title}" if mark else title
